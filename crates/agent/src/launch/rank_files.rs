//! The files of `run --output`, `--error` and `--input`. As with `srun`, a file that is named after
//! a rank or a node is opened on that node, and any other by the command itself.

use std::fs::{File, OpenOptions};

use anyhow::{Context, Result};
use wikigate_core::{byte_string::ByteString, job::FilePattern};
use wikigate_pmi::Rank;
use wikigate_wire::launch::{Launch, Work};

#[derive(Default)]
pub(super) struct Writer<'a> {
    pub rank: Rank,
    pub node: &'a str,
    pub position: u32,
}

/// Whether a pattern gives ranks or nodes files of their own.
pub fn is_per_rank(pattern: &[u8]) -> bool {
    let another = FilePattern {
        rank: 1,
        node_index: 1,
        node: "another",
        ..FilePattern::default()
    };
    another.expand(pattern) != FilePattern::default().expand(pattern)
}

pub(super) fn name(pattern: &[u8], launch: &Launch, writer: Option<Writer>) -> ByteString {
    let writer = writer.unwrap_or_default();
    let Work::Ranks(ranks, _) = &launch.work else {
        return pattern.into();
    };

    // A task of an array has a number of its own.
    let mut variables = launch.details.variables.iter();
    let own_number = variables
        .find(|(name, _)| name == "SLURM_JOB_ID")
        .and_then(|(_, number)| number.to_str()?.parse().ok());

    let values = FilePattern {
        array: launch.attempt.job,
        task: launch.attempt.task,
        job: own_number.unwrap_or(launch.attempt.job),
        step: Some(ranks.options.number),
        rank: writer.rank,
        node_index: writer.position,
        node: writer.node,
        user: &launch.user,
        name: &launch.job_name,
    };
    let directory = launch.context.directory.as_path();
    directory.join(values.expand(pattern).as_path()).into()
}

/// Output is always appended, so two names for one file do not overwrite each other.
pub(super) fn open(name: &ByteString, keeps_content: bool) -> Result<File> {
    let opening = || {
        let file = OpenOptions::new()
            .create(true)
            .append(true)
            .open(name.as_path())?;
        if !keeps_content && file.metadata()?.is_file() {
            file.set_len(0)?;
        }
        std::io::Result::Ok(file)
    };
    opening().with_context(|| format!("cannot open {name}"))
}
