//! Lines of text for a terminal.

use std::{
    fmt::Display,
    io::{self, Write},
};

use anyhow::Result;

/// Unlike `println!`, this does not panic on a closed pipe.
pub(super) fn line(text: impl Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{text}")?)
}

pub(super) fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}
