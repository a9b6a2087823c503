//! A job script, and the words of the `#SBATCH` lines at its top.

use anyhow::{Result, ensure};

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

#[derive(Debug, Default)]
pub(super) struct Script {
    pub text: Vec<u8>,
    /// Each with the number of its line.
    pub words: Vec<(usize, Vec<u8>)>,
    pub problems: Vec<String>,
    /// Its options for other batch systems, which sbatch would translate.
    pub foreign_lines: Vec<String>,
}

impl Script {
    pub fn read(bytes: &[u8]) -> Result<Self> {
        ensure!(
            !bytes.contains(&0),
            "it is a binary or is saved as UTF-16: save it as UTF-8, or use --wrap"
        );

        let mut script = Self::default();
        let text = script.with_unix_line_ends(bytes);
        if !text.starts_with(b"#!") {
            let problem = "its first line must name an interpreter, as in #!/bin/sh";
            script.problems.push(problem.into());
        }

        for (number, line) in (1..).zip(text.split(|&byte| byte == b'\n')) {
            // As with sbatch, the options end at the first command.
            if line.trim_ascii().first().is_some_and(|&byte| byte != b'#') {
                break;
            }
            script.read_comment(number, line);
        }
        Ok(Self { text, ..script })
    }

    /// Takes off what an editor on Windows adds. In a script with both kinds of line end, nobody
    /// can tell which carriage returns are meant.
    fn with_unix_line_ends(&mut self, bytes: &[u8]) -> Vec<u8> {
        let bytes = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes);
        let mut text = Vec::with_capacity(bytes.len());
        let mut first_dos_line = None;
        let mut has_unix_line = false;

        for (number, line) in (1..).zip(bytes.split_inclusive(|&byte| byte == b'\n')) {
            let bare = line.strip_suffix(b"\r\n");
            if number == 1 && bare.unwrap_or(line).contains(&b'\r') {
                let problem = "its lines end in CR alone: save it with LF";
                self.problems.push(problem.into());
            }

            text.extend(bare.unwrap_or(line));
            match bare {
                Some(_) => {
                    text.push(b'\n');
                    first_dos_line.get_or_insert(number);
                }
                None => has_unix_line |= line.ends_with(b"\n"),
            }
        }

        if let Some(number) = first_dos_line.filter(|_| has_unix_line) {
            let problem = "it ends in CR LF, and other lines in LF: save the script with LF";
            self.problems.push(format!("line {number}: {problem}"));
        }
        text
    }

    /// A directive counts only at the very start of its line.
    fn read_comment(&mut self, number: usize, line: &[u8]) {
        for system in ["#PBS", "#BSUB"] {
            if line.starts_with(system.as_bytes()) {
                self.foreign_lines.push(format!(
                    "line {number}: {system} options are not read: write this one as #SBATCH"
                ));
            }
        }

        let rest = line.strip_prefix(b"#SBATCH");
        match rest.or(line.strip_prefix(b"#SLURM")).map(words) {
            Some(Some(words)) => self.words.extend(words.into_iter().map(|it| (number, it))),
            Some(None) => self
                .problems
                .push(format!("line {number}: a quote is not closed")),
            None => {}
        }
    }
}

/// Splits a line as sbatch does, which is not quite as a shell does: a `#` begins a comment even
/// inside a word, a backslash works inside both kinds of quote and does not protect a blank, and
/// an empty word ends the line.
fn words(mut rest: &[u8]) -> Option<Vec<Vec<u8>>> {
    let mut words = Vec::new();
    loop {
        rest = rest.trim_ascii_start();
        let mut word = Vec::new();
        let mut quote = None;
        let mut is_escaped = false;

        while let Some((&byte, after)) = rest.split_first() {
            match byte {
                _ if quote.is_none() && byte.is_ascii_whitespace() => break,
                _ if std::mem::take(&mut is_escaped) => word.push(byte),
                b'\\' => is_escaped = true,
                _ if quote == Some(byte) => quote = None,
                b'"' | b'\'' if quote.is_none() => quote = Some(byte),
                b'#' if quote.is_none() => break,
                _ => word.push(byte),
            }
            rest = after;
        }

        if word.is_empty() || quote.is_some() {
            return quote.is_none().then_some(words);
        }
        words.push(word);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words_of(lines: &str) -> Vec<String> {
        let script = Script::read(format!("#!/bin/sh\n{lines}\n").as_bytes()).unwrap();
        let words = script.words.into_iter();
        words
            .map(|(_, it)| String::from_utf8(it).unwrap())
            .collect()
    }

    #[test]
    fn options_are_read_up_to_the_first_command() {
        let lines = "\n # A note\n#SBATCH -n4 -J 'two words' # why\n##SBATCH -N9\n #SBATCH -N8\ntrue\n#SBATCH -c2";

        assert_eq!(words_of(lines), ["-n4", "-J", "two words"]);
    }

    #[test]
    fn words_are_split_as_sbatch_splits_them() {
        assert_eq!(words_of("#SBATCH -n 2# two"), ["-n", "2"]);
        assert_eq!(
            words_of(r#"#SBATCH a\#b 'c\d' e" #"f g\ h"#),
            ["a#b", "cd", "e #f", "g", "h"]
        );
        assert_eq!(words_of(r#"#SBATCH-J "" -H"#), ["-J"]);
    }

    #[test]
    fn a_script_saved_on_windows_reads_as_a_clean_one() {
        let script = Script::read(b"\xef\xbb\xbf#!/bin/sh\r\n#SBATCH -n4\r\ntrue\r\n").unwrap();

        assert_eq!(script.text, b"#!/bin/sh\n#SBATCH -n4\ntrue\n");
        assert!(script.problems.is_empty());
    }

    #[test]
    fn what_cannot_be_run_is_refused_with_its_cause() {
        let problems = |script: &[u8]| Script::read(script).unwrap().problems.join("\n");

        assert!(problems(b"#!/bin/sh\ntrue\r\n").starts_with("line 2: it ends in CR LF"));
        assert!(problems(b"#!/bin/sh\r\ntrue\n").starts_with("line 1: it ends in CR LF"));
        assert!(problems(b"#!/bin/sh\rtrue\r").contains("CR alone"));
        assert!(problems(b"#!/bin/sh\n#SBATCH -J 'a\n").contains("line 2: a quote"));
        assert!(problems(b"hostname\n").contains("#!/bin/sh"));
        assert_eq!(problems(b"#!/bin/sh\n# caf\xe9\n"), "");
        assert!(Script::read(b"\xff\xfe#\0!\0").is_err());
    }
}
