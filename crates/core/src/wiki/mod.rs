//! The Wiki protocol, as bytes in and bytes out.

pub mod checksum;
pub mod frame;
pub mod jobs;
pub mod nodes;
mod offer;
pub mod request;

use std::fmt;

use serde::Deserialize;

/// Which attributes a client is sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Dialect {
    /// Only attributes of the Wiki specification, and nothing folded.
    Maui,
    /// What Slurm's `sched/wiki2` sent.
    Moab,
}

/// What is folded for Moab: `USEHOSTEXP`, and `HostFormat` in `wiki.conf`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HostFormat {
    /// `F`, or 0: every host is listed.
    List,
    /// `T`, or 1: task lists are folded.
    Tasks,
    /// `N`, or 2: task lists and node records are folded.
    Nodes,
}

impl HostFormat {
    pub fn letter(self) -> &'static str {
        match self {
            Self::List => "F",
            Self::Tasks => "T",
            Self::Nodes => "N",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Code {
    TooBig = -236,
    BadFrame = -240,
    BadLength = -244,
    CutShort = -246,
    Malformed = -300,
    Stale = -350,
    NotAllowed = -420,
    BadChecksum = -422,
    Failed = -700,
    Unavailable = -730,
    NotSupported = -810,
}

/// An answer other than success. It prints as the reply's data.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Refusal {
    pub code: Code,
    pub text: String,
}

impl Code {
    pub fn because(self, text: impl fmt::Display) -> Refusal {
        Refusal {
            code: self,
            text: text.to_string(),
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Clients search a reply for `SC=` and `ARG=`, and the text may quote the request.
        let text: String = blanked(&self.text)
            .replace(['#', '='], " ")
            .chars()
            .take(600)
            .collect();
        write!(f, "SC={} RESPONSE={text}", self.code as i32)
    }
}

/// Free text that cannot end the quotes around it.
fn blanked(text: &str) -> String {
    text.replace(|c: char| c == '"' || c == '\\' || c.is_control(), " ")
}

/// A name that needs no quotes. `None` without a letter or digit, since Maui reads past the end of such a value.
fn word(text: &str) -> Option<String> {
    let plain = text.replace(
        |c: char| !c.is_ascii_alphanumeric() && !matches!(c, '_' | '-' | '.'),
        "_",
    );
    plain
        .contains(|c: char| c.is_ascii_alphanumeric())
        .then_some(plain)
}

fn feature(text: &str) -> Option<String> {
    word(text).map(|word| word.replace('.', "_"))
}

/// The `KEY=value;` pairs of a record.
#[derive(Debug, Default)]
struct Record(String);

impl Record {
    fn put(&mut self, key: &str, value: impl fmt::Display) {
        let value = value.to_string();
        if !value.is_empty() {
            self.0.extend([key, "=", &value, ";"]);
        }
    }

    fn maybe(&mut self, key: &str, value: Option<impl fmt::Display>) {
        value.into_iter().for_each(|value| self.put(key, value));
    }

    fn list(&mut self, key: &str, separator: &str, items: impl Iterator<Item = String>) {
        self.put(key, items.collect::<Vec<_>>().join(separator));
    }

    fn quoted(&mut self, key: &str, text: Option<&str>) {
        self.maybe(
            key,
            text.filter(|text| !text.is_empty())
                .map(|text| format!("\"{}\"", blanked(text))),
        );
    }
}

/// What comes before the records of a reply, each of which starts with `#`.
pub fn records_head(count: usize) -> String {
    format!("SC=0 ARG={count}{}", if count == 0 { "#" } else { "" })
}
