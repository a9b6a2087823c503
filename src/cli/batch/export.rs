//! `--export`: which of the caller's variables a job or a step gets.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

use wikigate_core::byte_string::ByteString;
use wikigate_wire::launch::Context;

pub(super) struct Export {
    text: ByteString,
    keeps_all: bool,
    names: Vec<ByteString>,
    values: Vec<(ByteString, ByteString)>,
}

impl Export {
    /// Reads `ALL`, `NONE`, or a list of `ALL`, `NAME` and `NAME=VALUE`.
    pub fn parse(text: &OsStr) -> Self {
        let mut export = Self {
            text: text.as_bytes().into(),
            keeps_all: false,
            names: Vec::new(),
            values: Vec::new(),
        };

        for item in items(text.as_bytes()) {
            match item.iter().position(|&byte| byte == b'=') {
                Some(at) => export
                    .values
                    .push((item[..at].into(), item[at + 1..].into())),
                None if item.eq_ignore_ascii_case(b"ALL") => export.keeps_all = true,
                None => export.names.push(item.into()),
            }
        }
        export
    }

    /// With anything but a plain `ALL`, Slurm adds what a login on the node would give.
    pub fn wants_login_environment(&self) -> bool {
        !self.text.eq_ignore_ascii_case(b"ALL")
    }

    /// Slurm's own variables are always passed on.
    pub fn apply(&self, context: &mut Context) {
        let is_kept = |name: &ByteString| {
            self.keeps_all || name.starts_with(b"SLURM_") || self.names.contains(name)
        };
        context.environment.retain(|(name, _)| is_kept(name));

        // Of two values for one name, the later counts.
        context.environment.extend(self.values.iter().cloned());
        if self.wants_login_environment() {
            let setting = ("SLURM_EXPORT_ENV".into(), self.text.clone());
            context.environment.push(setting);
        }
    }
}

/// A comma between quotes separates nothing. The quotes stay, as they do with Slurm.
fn items(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut quote = None;
    text.split(move |&byte| {
        match quote {
            Some(open) if open == byte => quote = None,
            None if matches!(byte, b'"' | b'\'') => quote = Some(byte),
            _ => {}
        }
        byte == b',' && quote.is_none()
    })
}
