//! Readers for the files in which people keep inventories. Each turns text into an [`Import`].

mod csv;
mod format;
mod json;
mod native;
mod pbsnodes;
mod rows;
mod scontrol;
pub mod slurm_conf;
pub mod slurm_json;
mod slurm_state;

use std::borrow::Cow;

pub use csv::spreadsheet_cell;
pub use format::Format;
use jiff::tz::TimeZone;
use rows::Rows;
pub use rows::{Import, Row};
pub use slurm_state::read_slurm_state;

use crate::{
    hostlist::excerpt,
    inventory::{FieldError, Invalid, Label, Text},
};

pub const MAX_IMPORT_BYTES: usize = 512 << 20;

/// Why a file cannot be imported, and where.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}{}{message}", file.as_ref().map_or(String::new(), |file| format!("{file}: ")), line.map_or(String::new(), |line| format!("line {line}: ")))]
pub struct Error {
    pub file: Option<String>,
    pub line: Option<usize>,
    pub message: String,
}

impl Error {
    fn new(message: impl ToString) -> Self {
        Self {
            file: None,
            line: None,
            message: message.to_string(),
        }
    }

    fn at(line: usize, message: impl ToString) -> Self {
        Self {
            line: Some(line),
            ..Self::new(message)
        }
    }

    /// Names the file, unless the error is in one that it includes.
    pub fn in_file(self, file: &str) -> Self {
        Self {
            file: self.file.or_else(|| Some(file.to_owned())),
            ..self
        }
    }
}

/// UTF-8, or UTF-16 after a byte order mark. Other bytes become U+FFFD, and the flag says so.
pub fn decode(bytes: &[u8]) -> (Cow<'_, str>, bool) {
    let (text, _, damaged) = encoding_rs::UTF_8.decode(bytes);
    (text, damaged)
}

/// Reads a file. Times that carry no zone are taken to be in `zone`.
pub fn read(bytes: &[u8], format: Option<Format>, zone: &TimeZone) -> Result<Import, Error> {
    let (text, damaged) = decode(bytes);
    let format = format.map_or_else(|| Format::detect(&text), Ok)?;
    read_text(&text, format, Rows::new(format, damaged), zone)
}

/// Reads what a running Slurm prints, where a stray byte in a reason must not hide the cluster.
pub fn read_live(text: &str, format: Format) -> Result<Import, Error> {
    read_text(text, format, Rows::live(format), &TimeZone::UTC)
}

fn read_text(text: &str, format: Format, mut rows: Rows, zone: &TimeZone) -> Result<Import, Error> {
    match format {
        Format::SlurmConf => slurm_conf::read(text, &mut rows),
        Format::Scontrol => scontrol::read(text, zone, &mut rows),
        Format::SlurmJson if rows.live => slurm_json::read_live(text, &mut rows),
        Format::SlurmJson => json::for_each_node(text, |line, node| {
            slurm_json::read_node(line, node, &mut rows)
        }),
        Format::Json => {
            json::for_each_node(text, |line, node| json::read_node(line, node, &mut rows))
        }
        Format::Pbsnodes => pbsnodes::read_text(text, &mut rows),
        Format::PbsnodesXml => pbsnodes::read_xml(text, &mut rows),
        Format::Native => native::read(text, &mut rows),
        Format::Csv => csv::read(text, &mut rows),
    }?;
    rows.finish()
}

/// Lines with their numbers, whether they end in LF, CRLF or CR.
fn numbered_lines(text: &str) -> impl Iterator<Item = (usize, &str)> + Clone {
    (1..).zip(text.lines().flat_map(|line| line.split('\r')))
}

/// Turns byte offsets, given in rising order, into line numbers.
struct LineCounter<'a> {
    text: &'a [u8],
    offset: usize,
    line: usize,
}

impl<'a> LineCounter<'a> {
    fn new(text: &'a str) -> Self {
        Self {
            text: text.as_bytes(),
            offset: 0,
            line: 1,
        }
    }

    fn at(&mut self, offset: usize) -> usize {
        let passed = self.text.get(self.offset..offset).unwrap_or_default();
        self.line += passed.iter().filter(|&&byte| byte == b'\n').count();
        self.offset += passed.len();
        self.line
    }
}

fn strip_prefix_in_any_case<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    text.split_at_checked(prefix.len())
        .filter(|(start, _)| start.eq_ignore_ascii_case(prefix))
        .map(|(_, rest)| rest)
}

/// One entry past the limit is kept, so that the list is refused and not cut.
fn list(text: &str, separators: &[char]) -> Vec<String> {
    let words = text
        .split(separators)
        .map(str::trim)
        .filter(|word| !word.is_empty());
    words
        .take(crate::inventory::MAX_LIST + 1)
        .map(str::to_owned)
        .collect()
}

fn text(text: Option<&str>) -> Result<Option<Text>, FieldError> {
    text.map(Text::new).transpose()
}

fn label(text: Option<&str>) -> Result<Option<Label>, FieldError> {
    text.map(Label::new).transpose()
}

/// A stray long reason in a running Slurm must not hide the cluster.
fn reason(reason: Option<&str>, live: bool) -> Result<Option<Text>, FieldError> {
    if live {
        Ok(reason.map(Text::cut))
    } else {
        text(reason)
    }
}

fn whole_number(key: &str, text: &str) -> Result<u64, Invalid> {
    text.parse().map_err(|_| {
        Invalid(format!(
            "{key} is {:?}, which is not a whole number",
            excerpt(text)
        ))
    })
}

/// Slurm writes these for "not set" and "no limit".
fn unless_sentinel(number: u64) -> Option<u64> {
    (!matches!(number, 0xffff_fffe | 0xffff_ffff) && number < u64::MAX - 1).then_some(number)
}
