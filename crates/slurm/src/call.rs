//! One run of a command, and what runs it.

use async_trait::async_trait;

use crate::{Error, Result};

/// One run of one of Slurm's commands.
#[derive(Debug, Clone, Copy, Default)]
pub struct Call<'a> {
    pub program: &'a str,
    pub arguments: &'a [&'a str],
    /// squeue's `--Format`. It goes in the environment, since every user can read a command's arguments.
    pub format: Option<&'a str>,
}

#[derive(Debug, Default)]
pub struct Output {
    pub succeeded: bool,
    pub text: String,
    pub errors: String,
}

impl Output {
    pub(crate) fn into_text(self) -> Result<String> {
        match self.errors.trim() {
            _ if self.succeeded => Ok(self.text),
            "" => Err(Error::from_output(&self.text)),
            errors => Err(Error::from_output(errors)),
        }
    }
}

/// What runs Slurm's commands.
#[async_trait]
pub trait Commands: Send + Sync {
    async fn run(&self, call: Call<'_>) -> Result<Output>;
}
