//! What comes along when a command's output is copied from a terminal or a ticket.

use std::borrow::Cow;

use super::text::{filled_lines, offset_in};

/// The commands whose output can be imported.
const COMMANDS: [&str; 5] = ["scontrol", "sinfo", "pbsnodes", "wikigate", "cat"];
const MAX_PROMPT_BYTES: usize = 1000;
const CONTROL_SEQUENCE: &str = "\x1b[";

/// Removes the colours and cursor movements that `grep --color` or a terminal's log leave behind.
pub(super) fn without_colours(text: &str) -> Cow<'_, str> {
    let Some((plain, rest)) = text.split_once(CONTROL_SEQUENCE) else {
        return Cow::Borrowed(text);
    };

    let mut plain = plain.to_owned();
    for piece in rest.split(CONTROL_SEQUENCE) {
        let after_parameters = piece.trim_start_matches(|character| matches!(character, '0'..='?'));
        let after_sequence = after_parameters.strip_prefix(|last: char| last.is_ascii_alphabetic());
        plain.push_str(after_sequence.unwrap_or(piece));
    }
    Cow::Owned(plain)
}

/// Empties the shell prompts and Markdown fences around the text. Every line keeps its number.
pub(super) fn without_prompts(text: &str) -> Cow<'_, str> {
    let leading = filled_lines(text)
        .take_while(|(_, line)| is_prompt(line))
        .last();
    let (blank_lines, mut body) = match leading {
        Some((number, line)) => (number - 1, &text[offset_in(text, line) + line.len()..]),
        None => (0, text),
    };

    while let Some((before, last)) = split_short_last_line(body.trim_end()) {
        if !is_waiting_prompt(last) {
            break;
        }
        body = before;
    }

    match blank_lines {
        0 => Cow::Borrowed(body),
        _ => Cow::Owned("\n".repeat(blank_lines) + body),
    }
}

/// `None` if the last line is the only one, or is too long to be a prompt.
fn split_short_last_line(text: &str) -> Option<(&str, &str)> {
    let tail_start = text.ceil_char_boundary(text.len().saturating_sub(MAX_PROMPT_BYTES));
    let line_end = tail_start + text[tail_start..].rfind(['\n', '\r'])?;

    Some((&text[..line_end], &text[line_end + 1..]))
}

/// A prompt with or without a command, or a command by itself.
pub(super) fn is_prompt(line: &str) -> bool {
    let line = line.trim();
    if line.len() > MAX_PROMPT_BYTES {
        return false;
    }

    match split_prompt(line) {
        _ if is_waiting_prompt(line) => true,
        Some((prompt, command)) => prompt.contains('@') || command.split(' ').any(is_command),
        None => line
            .split_once(' ')
            .is_some_and(|(first, _)| is_command(first) && first != "cat"),
    }
}

/// A prompt at which nothing has been typed.
fn is_waiting_prompt(line: &str) -> bool {
    let is_indented = line.starts_with(char::is_whitespace);
    let is_bare = split_prompt(line).is_some_and(|(_, command)| command.is_empty());

    line.starts_with("```") || (is_bare && !is_indented)
}

/// Splits `[root@head ~]# sinfo` or `(venv) head:~$ sinfo` into the prompt and the command.
fn split_prompt(line: &str) -> Option<(&str, &str)> {
    let (prompt, command) = line.split_once(['$', '#', '%', '>', '❯'])?;
    let is_data = prompt.contains(['=', ',', ';', '|', '\t', '"', '<', '{']);
    if is_data || !(command.is_empty() || command.starts_with(' ')) {
        return None;
    }

    let mut words = prompt
        .split_whitespace()
        .skip_while(|word| word.starts_with('('));
    let first = words.next().unwrap_or_default();
    let is_prompt = first.contains(['@', ':']) || first.starts_with('[') || words.next().is_none();

    is_prompt.then(|| (prompt, command.trim()))
}

fn is_command(word: &str) -> bool {
    word.rsplit('/')
        .next()
        .is_some_and(|program| COMMANDS.contains(&program))
}

#[cfg(test)]
mod tests {
    use super::{without_colours, without_prompts};

    #[test]
    fn colours_go_and_the_text_between_them_stays() {
        let coloured = "n1\n\x1b[01;31m\x1b[K     np = 8\x1b[m\x1b[K\n\x1b[?2004hn2 [0m";
        assert_eq!(without_colours(coloured), "n1\n     np = 8\nn2 [0m");
    }

    #[test]
    fn prompts_go_and_lines_keep_their_numbers() {
        for prompt in [
            "[root@head ~]# scontrol show nodes",
            "(venv) ops@head:~/x$ sudo /opt/bin/report",
            "$ sinfo -N",
            "head:~ # pbsnodes -a",
            "pbsnodes -a",
            "```console",
        ] {
            let copied = format!("\n{prompt}\ndata\n[root@head ~]# \n");
            assert_eq!(without_prompts(&copied), "\n\ndata", "{prompt}");
        }
    }

    #[test]
    fn data_that_resembles_a_prompt_stays() {
        for text in [
            "# our nodes\nNodeName=a1",
            "NODELIST STATE\nn1 idle#",
            "NODELIST REASON\nn1 ask ops@example.org >",
            "<Data>\n</Data>",
            "name,reason\nn1,100%",
        ] {
            assert_eq!(without_prompts(text), text);
        }
    }
}
