//! Finds the options that `srun` would refuse, before a script is queued. Only lines that begin with
//! `srun` are read, and only words in which the shell replaces nothing are judged.

use std::collections::BTreeSet;

use clap::{Command, error::ErrorKind};

/// A sweep may have thousands of lines, with few distinct options.
const MAX_JUDGED_OPTIONS: usize = 10_000;

pub(super) fn problems(mut srun: Command, script: &[u8]) -> Vec<String> {
    let script = String::from_utf8_lossy(script).replace("\\\n", " ");
    let mut refused = BTreeSet::new();
    let mut judged = 0;

    let mut error_of = |words: &[&str]| {
        judged += 1;
        let words = ["srun"].iter().chain(words);
        let outcome = (judged <= MAX_JUDGED_OPTIONS).then(|| srun.try_get_matches_from_mut(words));
        outcome?.err().map(|error| error.kind())
    };
    for line in script.lines() {
        // The reading stops at a quotation that goes on past its word.
        let is_whole = |word: &&str| {
            ['"', '\'']
                .iter()
                .all(|&quote| word.matches(quote).count() % 2 == 0)
        };
        let mut words = line
            .split_ascii_whitespace()
            .take_while(is_whole)
            .map(str::to_owned);
        if words.next().as_deref() == Some("srun") {
            refused.extend(refused_options(words, &mut error_of));
        }
    }

    let problem = |option| format!("srun {option} is not supported");
    refused.into_iter().map(problem).collect()
}

fn refused_options(
    mut words: impl Iterator<Item = String>,
    error_of: &mut impl FnMut(&[&str]) -> Option<ErrorKind>,
) -> Vec<String> {
    let is_literal =
        |text: &str| !text.contains(|character| "$`'\"\\;|&<>(){}".contains(character));
    let mut refused = Vec::new();

    while let Some(mut option) = words
        .next()
        .filter(|word| word.starts_with('-') && word != "--")
    {
        let mut error = error_of(&[&option]);
        let lacks_value = error == Some(ErrorKind::InvalidValue) && !option.contains('=');
        if lacks_value {
            let value = words.next().unwrap_or_default();
            error = error_of(&[&option, &value]);
            option = format!("{option} {value}");
        }

        let name = option.split('=').next().unwrap_or_default();
        match error {
            Some(ErrorKind::UnknownArgument) if is_literal(name) && !lacks_value => {
                refused.push(name.to_owned());
            }
            Some(ErrorKind::InvalidValue | ErrorKind::ValueValidation) if is_literal(&option) => {
                refused.push(option);
            }
            _ => {}
        }
    }
    refused
}
