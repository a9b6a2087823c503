//! Writing records so that no user's text can end a value, a field or a record.

use std::fmt::{Display, Write};

use crate::job::{Job, JobId};

/// What comes before the records of a reply, each of which starts with `#`.
pub fn records_head(count: usize) -> String {
    let end = if count == 0 { "#" } else { "" };
    format!("SC=0 ARG={count}{end}")
}

/// The `KEY=value;` pairs of a record. A pair with an empty value is left out.
#[derive(Debug)]
pub(super) struct Record(pub String);

impl Default for Record {
    fn default() -> Self {
        const USUAL_BYTES: usize = 320;
        Self(String::with_capacity(USUAL_BYTES))
    }
}

impl Record {
    pub fn put(&mut self, key: &str, value: impl Display) {
        let start = self.0.len();
        self.0.extend([key, "="]);

        let value_start = self.0.len();
        // Writing to a string cannot fail.
        let _ = write!(self.0, "{value}");
        if self.0.len() == value_start {
            self.0.truncate(start);
        } else {
            self.0.push(';');
        }
    }

    pub fn maybe(&mut self, key: &str, value: Option<impl Display>) {
        if let Some(value) = value {
            self.put(key, value);
        }
    }

    pub fn list(
        &mut self,
        key: &str,
        separator: &str,
        items: impl Iterator<Item = impl AsRef<str>>,
    ) {
        let mut text = String::new();
        for item in items {
            if !text.is_empty() {
                text.push_str(separator);
            }
            text.push_str(item.as_ref());
        }
        self.put(key, text);
    }

    pub fn quoted(&mut self, key: &str, text: Option<&str>) {
        if let Some(text) = text.filter(|text| !text.is_empty()) {
            self.put(key, format_args!("\"{}\"", blanked(text)));
        }
    }

    /// The fields of a job that both dialects send, in the same order.
    pub fn size_and_times(
        &mut self,
        job: &Job,
        tasks: u64,
        nodes: Option<u64>,
        cpus: impl Display,
    ) {
        let seconds = job.limit_seconds_or_year();

        self.put("UPDATETIME", job.updated_at.0);
        self.put("WCLIMIT", seconds.min(i32::MAX as u64));
        self.put("TASKS", tasks);
        self.maybe("NODES", nodes);
        self.put("DPROCS", cpus);
        self.put("QUEUETIME", job.submitted_at.0);
        self.put("STARTTIME", job.started_at.map_or(0, |time| time.0));
    }
}

/// The records of a GETJOBS reply.
#[derive(Debug, Default)]
pub(super) struct JobRecords {
    pub text: String,
    count: usize,
}

impl JobRecords {
    pub fn push(&mut self, id: JobId, fields: &str) {
        // Writing to a string cannot fail.
        let _ = write!(self.text, "#{id}:{fields}");
        self.count += 1;
    }

    pub fn append(&mut self, later: Self) {
        self.text.push_str(&later.text);
        self.count += later.count;
    }

    pub fn into_reply(self) -> String {
        records_head(self.count) + &self.text
    }
}

/// Free text that cannot end the quotes around it.
pub(super) fn blanked(text: &str) -> String {
    text.replace(|c: char| c == '"' || c == '\\' || c.is_control(), " ")
}

/// A name that needs no quotes. `None` without a letter or digit, since Maui reads past the end of such a value.
pub(super) fn word(text: &str) -> Option<String> {
    let is_odd = |c: char| !c.is_ascii_alphanumeric() && !matches!(c, '_' | '-' | '.');
    let plain = text.replace(is_odd, "_");
    plain
        .contains(|c: char| c.is_ascii_alphanumeric())
        .then_some(plain)
}

pub(super) fn feature(text: &str) -> Option<String> {
    word(text).map(|word| word.replace('.', "_"))
}
