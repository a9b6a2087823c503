//! slurm.conf's syntax: comments, continuations, quotes and `Include`.

use std::fmt::Write;

use crate::{
    hostlist::excerpt,
    import::{Error, MAX_IMPORT_BYTES, numbered_lines, strip_prefix_in_any_case},
    inventory::Invalid,
};

const MAX_INCLUDE_DEPTH: usize = 16;
const MAX_INCLUDES: usize = 10_000;
/// `#wikigate-origin 12 nodes.conf` says where the next line came from, so that errors can name it.
const ORIGIN: &str = "#wikigate-origin ";

/// Where a line starts.
#[derive(Debug, Clone, Copy)]
pub(super) struct Origin<'a> {
    file: Option<&'a str>,
    pub line: usize,
}

impl Origin<'_> {
    pub fn error(self, message: impl ToString) -> Error {
        Error {
            file: self.file.map(excerpt_path),
            ..Error::at(self.line, message)
        }
    }
}

fn excerpt_path(path: &str) -> String {
    path[path.ceil_char_boundary(path.len().saturating_sub(200))..].replace(char::is_control, " ")
}

/// Lines without their comments, joined where one ends in a backslash.
pub(super) fn logical_lines(text: &str) -> impl Iterator<Item = (Origin<'_>, String)> {
    let mut lines = numbered_lines(text).map(|(_, line)| line);
    let mut next = Origin {
        file: None,
        line: 1,
    };
    std::iter::from_fn(move || {
        let (mut joined, mut start) = (String::new(), None);
        for line in lines.by_ref() {
            let marked = line
                .strip_prefix(ORIGIN)
                .and_then(|rest| rest.split_once(' '));
            if let Some((Ok(line), file)) =
                marked.map(|(number, file)| (number.parse::<u32>(), file))
            {
                next = Origin {
                    file: Some(file),
                    line: line as usize,
                };
                continue;
            }
            start.get_or_insert(next);
            next.line += 1;
            if !append(&mut joined, line) {
                break;
            }
        }
        Some((start?, joined))
    })
}

/// Returns whether the line goes on in the next.
fn append(joined: &mut String, line: &str) -> bool {
    let mut chars = line.chars();
    while let Some(c) = chars.next() {
        match c {
            '#' => break,
            '\\' => {
                let rest = chars.as_str();
                if rest.trim_start().is_empty()
                    || (rest.trim_start().starts_with('#') && !rest.starts_with('#'))
                {
                    return true;
                }
                joined.extend(chars.next());
            }
            c => joined.push(c),
        }
    }
    false
}

/// The `Key=value` pairs of a line, with the keys in lower case.
pub(super) fn pairs(line: &str) -> Result<Vec<(String, &str)>, Invalid> {
    let (mut pairs, mut rest) = (Vec::new(), line.trim());
    while !rest.is_empty() {
        let stray = || {
            Invalid(format!(
                "expected Key=value at {:?}; a value with blanks needs double quotes",
                excerpt(rest)
            ))
        };
        let (key, after) = rest.split_once('=').ok_or_else(stray)?;
        let key = key.trim_end();
        if key.is_empty()
            || !key
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
            || pairs.len() > 200
        {
            return Err(stray());
        }
        let after = after.trim_start();
        let (value, after) = match after.strip_prefix('"') {
            Some(quoted) => quoted
                .split_once('"')
                .ok_or_else(|| Invalid(format!("the quote after {key} is not closed")))?,
            None => after.split_once(char::is_whitespace).unwrap_or((after, "")),
        };
        if value.contains(['\u{201c}', '\u{201d}']) && !key.eq_ignore_ascii_case("reason") {
            return Err(Invalid(format!(
                "{key} is in typographic quotes; use plain ones"
            )));
        }
        pairs.push((key.to_ascii_lowercase(), value));
        rest = after.trim_start();
    }
    Ok(pairs)
}

pub(super) fn included_path(line: &str) -> Option<&str> {
    let rest = strip_prefix_in_any_case(line.trim(), "include")?;
    rest.starts_with(char::is_whitespace)
        .then(|| rest.trim().trim_matches('"'))
}

pub fn has_include(text: &str) -> bool {
    numbered_lines(text).any(|(_, line)| included_path(line).is_some())
}

/// Takes the path as written, with `%c` filled in, and gives the name and text of each file that it matches.
type Open<'a> = dyn FnMut(&str) -> Result<Vec<(String, String)>, String> + 'a;

/// Writes a configuration out with each `Include` replaced by what it names.
pub fn resolve_includes(name: &str, text: &str, open: &mut Open<'_>) -> Result<String, Error> {
    let mut resolver = Resolver {
        open,
        out: String::new(),
        cluster: String::new(),
        opened: 0,
    };
    resolver.copy(name, text, 0)?;
    Ok(resolver.out)
}

struct Resolver<'a> {
    open: &'a mut Open<'a>,
    out: String,
    cluster: String,
    opened: usize,
}

impl Resolver<'_> {
    fn copy(&mut self, name: &str, text: &str, depth: usize) -> Result<(), Error> {
        let mut expected = 0;
        for (origin, line) in logical_lines(text) {
            let fail = |message: String| origin.error(message).in_file(name);
            if let Some(path) = included_path(&line) {
                if depth == MAX_INCLUDE_DEPTH {
                    return Err(fail(format!(
                        "Include is nested past the limit of {MAX_INCLUDE_DEPTH}; does a file include itself?"
                    )));
                }
                for (name, text) in (self.open)(&path.replace("%c", &self.cluster)).map_err(fail)? {
                    self.opened += 1;
                    if self.opened > MAX_INCLUDES {
                        return Err(fail(format!(
                            "more files are included than the limit of {MAX_INCLUDES}"
                        )));
                    }
                    self.copy(&name, &text, depth + 1)?;
                }
                expected = 0;
                continue;
            }
            if let Some([(key, value), ..]) = pairs(&line).ok().as_deref()
                && key == "clustername"
            {
                self.cluster = value.to_ascii_lowercase();
            }
            if origin.line != expected {
                let _ = writeln!(self.out, "{ORIGIN}{} {}", origin.line, excerpt_path(name));
            }
            expected = origin.line + 1;
            self.out
                .extend([&line.replace('\\', "\\\\").replace('#', "\\#"), "\n"]);
            if self.out.len() > MAX_IMPORT_BYTES {
                return Err(fail(
                    "with its included files, the import is over the limit of 512 MiB".into(),
                ));
            }
        }
        Ok(())
    }
}
