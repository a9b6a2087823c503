//! slurm.conf's syntax: comments, continued lines, escapes and `Key=value` pairs.

use std::borrow::Cow;

use crate::{
    hostlist::excerpt,
    import::{
        Cause, ConfError, Error,
        text::{numbered_lines, strip_prefix_in_any_case},
    },
};

/// `#wikigate-origin 12 nodes.conf` says where the next line came from. These comments are written
/// when `Include` is resolved, so that the server's errors can name files that it never saw.
pub(super) const ORIGIN_COMMENT: &str = "#wikigate-origin ";
const MAX_PATH_BYTES: usize = 200;

/// Where a line starts.
#[derive(Debug, Clone, Copy)]
pub(in crate::import) struct Origin<'a> {
    file: Option<&'a str>,
    pub line: usize,
}

impl<'a> Origin<'a> {
    pub fn error(self, cause: impl Into<Cause>) -> Error {
        Error {
            file: self.file.map(printable_path),
            ..Error::at(self.line, cause)
        }
    }

    /// A note for the person who imports, placed as an error would be.
    pub fn note(self, text: &str) -> String {
        let file = self.file.map(|file| printable_path(file) + ": ");
        format!("{}line {}: {text}", file.unwrap_or_default(), self.line)
    }

    fn from_comment(line: &'a str) -> Option<Self> {
        let (number, file) = line.strip_prefix(ORIGIN_COMMENT)?.split_once(' ')?;
        let line = number.parse::<u32>().ok()? as usize;

        Some(Self {
            file: Some(file),
            line,
        })
    }
}

/// The end of a path, on one line.
pub(super) fn printable_path(path: &str) -> String {
    let start = path.ceil_char_boundary(path.len().saturating_sub(MAX_PATH_BYTES));
    path[start..].replace(char::is_control, " ")
}

/// Lines without their comments and escapes, joined where one ends in a backslash.
pub(in crate::import) fn logical_lines(
    text: &str,
) -> impl Iterator<Item = (Origin<'_>, Cow<'_, str>)> {
    let mut lines = numbered_lines(text);
    let mut next = Origin {
        file: None,
        line: 1,
    };

    std::iter::from_fn(move || {
        let mut joined = String::new();
        let mut start = None;

        for (_, line) in lines.by_ref() {
            if let Some(origin) = Origin::from_comment(line) {
                next = origin;
                continue;
            }
            let origin = *start.get_or_insert(next);
            next.line += 1;

            if joined.is_empty() && !line.contains('\\') {
                let content = line.split_once('#').map_or(line, |(content, _)| content);
                return Some((origin, Cow::Borrowed(content)));
            }

            let is_continued = append_unescaped(&mut joined, line);
            if !is_continued {
                break;
            }
        }

        Some((start?, Cow::Owned(joined)))
    })
}

/// Returns whether the line goes on in the next one.
fn append_unescaped(joined: &mut String, line: &str) -> bool {
    let mut chars = line.chars();
    while let Some(c) = chars.next() {
        match c {
            '#' => break,
            '\\' if only_a_comment_follows(chars.as_str()) => return true,
            '\\' => joined.extend(chars.next()),
            c => joined.push(c),
        }
    }
    false
}

/// A `#` right after a backslash is escaped, and starts no comment.
fn only_a_comment_follows(rest: &str) -> bool {
    let trimmed = rest.trim_start();
    trimmed.is_empty() || (trimmed.starts_with('#') && !rest.starts_with('#'))
}

/// The `Key=value` pairs of a logical line. They end after the first error.
pub(in crate::import) fn pairs(line: &str) -> impl Iterator<Item = Result<(&str, &str), Cause>> {
    let mut rest = line.trim();

    std::iter::from_fn(move || {
        let text = std::mem::take(&mut rest);
        if text.is_empty() {
            return None;
        }

        Some(first_pair(text).map(|(key, value, after)| {
            rest = after.trim_start();
            (key, value)
        }))
    })
}

/// The key, the value, and the text after them.
fn first_pair(text: &str) -> Result<(&str, &str, &str), Cause> {
    let is_key_byte = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    let (key, after_key) = text.split_at(text.bytes().take_while(is_key_byte).count());
    let Some(rest) = after_key
        .trim_start()
        .strip_prefix('=')
        .filter(|_| !key.is_empty())
    else {
        return Err(Cause::NotAPair(excerpt(text)));
    };

    let rest = rest.trim_start();
    let (value, after) = match rest.strip_prefix('"') {
        Some(quoted) => quoted.split_once('"').ok_or(Cause::OpenQuote)?,
        None => rest.split_once(char::is_whitespace).unwrap_or((rest, "")),
    };

    let has_typographic_quotes = !value.is_ascii() && value.contains(['\u{201c}', '\u{201d}']);
    if has_typographic_quotes && !key.eq_ignore_ascii_case("Reason") {
        return Err(ConfError::TypographicQuotes(excerpt(key)).into());
    }
    Ok((key, value, after))
}

/// The path of an `Include` line.
pub(in crate::import) fn included_path(line: &str) -> Option<&str> {
    let rest = strip_prefix_in_any_case(line.trim(), "include")?;
    rest.starts_with(char::is_whitespace)
        .then(|| rest.trim().trim_matches('"'))
}
