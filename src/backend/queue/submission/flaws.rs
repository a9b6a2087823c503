//! What is wrong with a submission. Checks note a flaw and go on, so that all are named at once.

use std::fmt::Display;

use wikigate_core::byte_string::ByteString;

pub(super) const MAX_NAME_BYTES: usize = 255;
pub(super) const MAX_PATH_BYTES: usize = 4096;

#[derive(Default)]
pub(super) struct Flaws(pub Vec<String>);

impl Flaws {
    pub fn add(&mut self, flaw: impl Display) {
        self.0.push(flaw.to_string());
    }

    pub fn add_if(&mut self, is_flawed: bool, flaw: impl Display) {
        if is_flawed {
            self.add(flaw);
        }
    }

    pub fn take<T>(&mut self, field: &str, result: Result<T, impl Display>) -> Option<T> {
        let noted = result.inspect_err(|error| self.add(format!("{field}: {error}")));
        noted.ok()
    }

    /// It is empty if the text is missing or flawed.
    pub fn text(&mut self, field: &str, text: Option<&str>, limit: usize) -> String {
        match text {
            Some(text)
                if text.is_empty() || text.len() > limit || text.contains(char::is_control) =>
            {
                self.add_bad_text(field, limit);
                String::new()
            }
            text => text.unwrap_or_default().to_owned(),
        }
    }

    pub fn path(&mut self, field: &str, path: &ByteString) -> ByteString {
        if path.is_empty() || path.len() > MAX_PATH_BYTES || path.iter().any(u8::is_ascii_control) {
            self.add_bad_text(field, MAX_PATH_BYTES);
        }
        path.clone()
    }

    pub fn positive(&mut self, field: &str, count: Option<u32>) -> Option<u64> {
        self.add_if(count == Some(0), format_args!("{field} must be at least 1"));
        count.filter(|&count| count > 0).map(u64::from)
    }

    fn add_bad_text(&mut self, field: &str, limit: usize) {
        self.add(format!(
            "{field} must have 1 to {limit} bytes, and no control characters"
        ));
    }
}
