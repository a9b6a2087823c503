//! Where the command itself reads the ranks' input, and writes their output.

use std::{
    fs::File,
    io,
    os::fd::{AsFd, BorrowedFd},
};

use anyhow::{Context, Result};
use wikigate_core::byte_string::ByteString;
use wikigate_wire::launch::Launch;

use crate::launch::rank_files;

/// Patterns for files, in place of the command's own streams.
#[derive(Default)]
pub struct Redirections {
    pub input: Option<ByteString>,
    pub output: Option<ByteString>,
    pub error: Option<ByteString>,
    pub appends: bool,
}

pub(super) struct Streams {
    pub input: File,
    pub output: File,
    pub errors: File,
}

impl Redirections {
    pub(super) fn open(&self, launch: &Launch) -> Result<Streams> {
        let name = |pattern: &ByteString| rank_files::name(pattern, launch, None);
        let own = |stream: BorrowedFd| Ok(File::from(stream.try_clone_to_owned()?));
        let for_writing = |pattern: &Option<ByteString>, stream| match pattern {
            Some(pattern) => rank_files::open(&name(pattern), self.appends),
            None => own(stream),
        };

        let (output, errors) = (io::stdout(), io::stderr());
        Ok(Streams {
            input: match self.input.as_ref().map(name) {
                Some(name) => {
                    File::open(name.as_path()).with_context(|| format!("cannot open {name}"))?
                }
                None => own(io::stdin().as_fd())?,
            },
            output: for_writing(&self.output, output.as_fd())?,
            errors: for_writing(&self.error, errors.as_fd())?,
        })
    }
}
