//! How a command of Slurm's fails.

const SIGNS_OF_ABSENCE: [&str; 7] = [
    "timed out",
    "Unable to contact",
    "Zero Bytes",
    "Communication",
    "Connection refused",
    "Connection reset",
    "standby mode",
];

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// Whether the command took effect is not known.
    #[error("Slurm is not answering: {0}")]
    Away(String),
    #[error("Slurm's {what} cannot be read: {why}")]
    Unreadable { what: &'static str, why: String },
    #[error("Slurm refused: {0}")]
    Refused(String),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub fn no_reply() -> Self {
        Self::Away("no reply in time".to_owned())
    }

    /// From what a command printed as it failed.
    pub(crate) fn from_output(text: &str) -> Self {
        let message = summary(text);
        if SIGNS_OF_ABSENCE.iter().any(|sign| message.contains(sign)) {
            Self::Away(message)
        } else {
            Self::Refused(message)
        }
    }

    pub(crate) fn unreadable(what: &'static str, why: impl ToString) -> Self {
        Self::Unreadable {
            what,
            why: why.to_string(),
        }
    }

    pub(crate) fn is_unknown_job(&self) -> bool {
        matches!(self, Self::Refused(message) if message.contains("Invalid job id"))
    }
}

/// The last line. The ones before it are complaints about slurm.conf, which matter only when they are fatal.
fn summary(text: &str) -> String {
    let mut lines = text.lines().rev().filter(|line| !is_noise(line));
    let last = lines
        .next()
        .or(text.lines().next())
        .unwrap_or("the command failed without a word");
    let cause = lines
        .next()
        .filter(|_| last.contains("Unable to process configuration"));
    cause.unwrap_or(last).chars().take(300).collect()
}

/// After a hold or a release has failed, scontrol adds a line about suspending, which may even say that all is well.
fn is_noise(line: &str) -> bool {
    line.trim().is_empty() || line.starts_with('*') || line.starts_with("slurm_suspend error")
}
