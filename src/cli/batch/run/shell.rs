//! Splits a shell script into its simple commands, well enough to find those that start `srun`.
//!
//! Quotes are taken off, and what the shell would replace keeps a `$`. A redirection ends a command.

use std::{iter::Peekable, mem, str::Chars};

/// The script, or a part of it between parentheses or backquotes.
#[derive(Default)]
struct Level {
    words: Vec<String>,
    word: Option<String>,
    is_quoted: bool,
    closer: Option<char>,
}

struct Reader<'a> {
    rest: Peekable<Chars<'a>>,
    level: Level,
    outer_levels: Vec<Level>,
    /// The last lines of the here-documents that begin on the next line.
    delimiters: Vec<String>,
    commands: Vec<Vec<String>>,
}

pub(super) fn commands(script: &str) -> Vec<Vec<String>> {
    let mut reader = Reader {
        rest: script.chars().peekable(),
        level: Level::default(),
        outer_levels: Vec::new(),
        delimiters: Vec::new(),
        commands: Vec::new(),
    };

    while let Some(character) = reader.rest.next() {
        reader.read(character);
    }
    reader.end_command();
    reader.commands
}

impl Reader<'_> {
    fn read(&mut self, character: char) {
        let is_quoted = self.level.is_quoted;
        match character {
            '\\' => {
                if let Some(escaped) = self.rest.next().filter(|&next| next != '\n') {
                    self.word().push(escaped);
                }
            }
            '"' => {
                self.word();
                self.level.is_quoted = !is_quoted;
            }
            _ if !is_quoted && self.level.closer == Some(character) => self.leave_level(),
            '`' => self.enter_level('`'),
            '$' if self.rest.next_if_eq(&'(').is_some() => self.enter_level(')'),
            _ if is_quoted => self.word().push(character),
            _ => self.read_unquoted(character),
        }
    }

    fn read_unquoted(&mut self, character: char) {
        match character {
            '\'' => {
                let text = self.text_before(|next| next == '\'');
                self.rest.next();
                self.word().push_str(&text);
            }
            '#' if self.level.word.is_none() => drop(self.text_before(|next| next == '\n')),
            '(' => self.enter_level(')'),
            '<' | '>' if self.rest.next_if_eq(&'(').is_some() => self.enter_level(')'),
            '<' if self.rest.next_if_eq(&'<').is_some() => {
                self.end_command();
                self.note_delimiter();
            }
            '\n' => {
                self.end_command();
                self.skip_here_documents();
            }
            ';' | '&' | '|' | '<' | '>' | ')' => self.end_command(),
            ' ' | '\t' => self.level.words.extend(self.level.word.take()),
            _ => self.word().push(character),
        }
    }

    fn word(&mut self) -> &mut String {
        self.level.word.get_or_insert_default()
    }

    fn text_before(&mut self, is_end: impl Fn(char) -> bool) -> String {
        std::iter::from_fn(|| self.rest.next_if(|&next| !is_end(next))).collect()
    }

    fn end_command(&mut self) {
        self.level.words.extend(self.level.word.take());
        if !self.level.words.is_empty() {
            self.commands.push(mem::take(&mut self.level.words));
        }
    }

    fn enter_level(&mut self, closer: char) {
        self.word().push('$');
        self.outer_levels.push(mem::take(&mut self.level));
        self.level.closer = Some(closer);
    }

    fn leave_level(&mut self) {
        self.end_command();
        self.level = self.outer_levels.pop().unwrap_or_default();
    }

    /// There is none after `<<<`, or in arithmetic such as `1<<20`.
    fn note_delimiter(&mut self) {
        if self.rest.next_if_eq(&'<').is_some() {
            return;
        }

        self.text_before(|next| !"- \t".contains(next));
        let delimiter = self.text_before(|next| " \t\n;&|<>)".contains(next));
        if !delimiter.starts_with(|first: char| first.is_ascii_digit() || first == '$') {
            self.delimiters
                .push(delimiter.replace(['\'', '"', '\\'], ""));
        }
    }

    fn skip_here_documents(&mut self) {
        for delimiter in mem::take(&mut self.delimiters) {
            loop {
                let line = self.text_before(|next| next == '\n');
                if self.rest.next().is_none() || line.trim_start_matches('\t') == delimiter {
                    break;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn joined(script: &str) -> Vec<String> {
        Vec::from_iter(commands(script).iter().map(|words| words.join("/")))
    }

    #[test]
    fn commands_are_found_wherever_the_shell_would_run_them() {
        assert_eq!(
            joined("cd x && a 'b c'\"d;\" \\\n e | f # it's g\nh \"$(i \"j\")\" `k`"),
            ["cd/x", "a/b cd;/e", "f", "i/j", "k", "h/$/$"]
        );
    }

    #[test]
    fn text_in_quotes_and_here_documents_is_no_command() {
        assert_eq!(
            joined("a <<-'END' | b\nit's\n\tEND\nc \"\nd\" <<<e\nf"),
            ["a", "b", "c/\nd", "e", "f"]
        );
    }
}
