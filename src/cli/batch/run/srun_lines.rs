//! Finds what `srun` would refuse, before a script is queued. Only words in which the shell replaces
//! nothing are judged.

use std::collections::BTreeSet;

use clap::{
    ArgMatches, Command,
    error::{ContextKind, Error, ErrorKind},
};

use super::shell;

/// A sweep may have thousands of lines, with few distinct options.
const MAX_PARSES: usize = 10_000;
/// Words that take a command after them.
const PREFIXES: [&str; 15] = [
    "!",
    "/usr/bin/time",
    "command",
    "do",
    "elif",
    "else",
    "env",
    "eval",
    "exec",
    "if",
    "nohup",
    "then",
    "time",
    "until",
    "while",
];

struct Judge {
    srun: Command,
    parses: usize,
    problems: BTreeSet<String>,
}

/// `check` judges the options of one command together.
pub(super) fn problems(
    srun: Command,
    script: &[u8],
    check: impl Fn(&ArgMatches) -> anyhow::Result<()>,
) -> Vec<String> {
    let mut judge = Judge {
        srun,
        parses: 0,
        problems: BTreeSet::new(),
    };

    let commands = shell::commands(&String::from_utf8_lossy(script));
    for arguments in commands.iter().filter_map(|words| srun_arguments(words)) {
        let accepted = judge.accepted_words(arguments);
        let problem = match judge.parse(&accepted) {
            Some(Ok(matches)) => check(&matches).err().map(|error| format!("{error:#}")),
            Some(Err(error)) => conflict(&error),
            None => None,
        };
        judge
            .problems
            .extend(problem.map(|problem| format!("srun: {problem}")));
    }
    judge.problems.into_iter().collect()
}

fn srun_arguments(words: &[String]) -> Option<&[String]> {
    let is_prefix =
        |word: &String| PREFIXES.contains(&&**word) || word == "{" || word.contains('=');
    let program = words.iter().position(|word| !is_prefix(word))?;
    (words[program] == "srun").then(|| &words[program + 1..])
}

fn conflict(error: &Error) -> Option<String> {
    let option = error.get(ContextKind::InvalidArg)?;
    let other = error.get(ContextKind::PriorArg)?;
    Some(format!("{option} cannot be used with {other}"))
}

fn is_literal(text: &str) -> bool {
    !text.contains(['$', '{'])
}

impl Judge {
    /// Notes each option that is refused by itself. Returns the others, and the program's words.
    fn accepted_words<'a>(&mut self, mut rest: &'a [String]) -> Vec<&'a String> {
        let mut accepted = Vec::new();

        while let Some(first) = rest.first().filter(|it| it.starts_with('-') && *it != "--") {
            let mut error = self.error_of(&rest[..1]);
            let lacks_value = error == Some(ErrorKind::InvalidValue) && !first.contains('=');
            // The rest may come later, as with `launch=(srun -n)`.
            let Some((option, after)) = rest.split_at_checked(1 + usize::from(lacks_value)) else {
                return accepted;
            };
            if lacks_value {
                error = self.error_of(option);
            }
            rest = after;

            let text = option.join(" ");
            let name = first.split('=').next().unwrap_or_default();
            match error {
                Some(ErrorKind::UnknownArgument) if is_literal(name) && !lacks_value => {
                    self.refuse(name)
                }
                _ if !is_literal(&text) => {}
                Some(
                    ErrorKind::InvalidValue | ErrorKind::ValueValidation | ErrorKind::TooManyValues,
                ) => self.refuse(&text),
                _ => accepted.extend(option),
            }
        }

        accepted.extend(rest);
        accepted
    }

    fn refuse(&mut self, option: &str) {
        self.problems
            .insert(format!("srun {option} is not supported"));
    }

    fn error_of(&mut self, words: &[String]) -> Option<ErrorKind> {
        let parsed = self.parse(&Vec::from_iter(words))?;
        parsed.err().map(|error| error.kind())
    }

    fn parse(&mut self, words: &[&String]) -> Option<Result<ArgMatches, Error>> {
        self.parses += 1;
        let words = ["srun"].into_iter().chain(words.iter().map(|it| &***it));
        (self.parses <= MAX_PARSES).then(|| self.srun.try_get_matches_from_mut(words))
    }
}
