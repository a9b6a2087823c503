use std::{fmt, time::Duration};

/// Slurm decides once a second, or every three seconds without `batch_sched_delay=0`.
const PATIENCE_FOR_ROOM: Duration = Duration::from_secs(4);
/// A busy Slurm can take several passes to reach a job.
const PATIENCE_FOR_A_PASS: Duration = Duration::from_secs(20);

/// Why a start is undone.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Failure {
    /// Slurm left the released job pending, for this reason.
    NotStarted(String),
    /// Slurm refused the tie or the release.
    Refused(String),
    /// Slurm did not answer the tie or the release.
    NoAnswer,
    /// The gateway stopped in the middle.
    Interrupted,
    /// Its owner or an administrator held the job.
    Held,
    /// The job was changed between the steps, and started on these other nodes.
    Moved(String),
}

impl Failure {
    /// One word from a bounded set, for metrics.
    pub fn label(&self) -> &'static str {
        match self {
            Self::NotStarted(reason) => sort_of(reason),
            Self::Refused(_) => "refused",
            Self::NoAnswer => "no_answer",
            Self::Interrupted => "interrupted",
            Self::Held => "held",
            Self::Moved(_) => "moved",
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotStarted(reason) => write!(f, "Slurm did not start the job: {reason}"),
            Self::Refused(why) => f.write_str(why),
            Self::NoAnswer => f.write_str("Slurm gave no reply in time"),
            Self::Interrupted => f.write_str("the gateway stopped during the start"),
            Self::Held => f.write_str("the job was held as it started"),
            Self::Moved(nodes) => write!(
                f,
                "the job was moved to {nodes} as it started, and has been stopped"
            ),
        }
    }
}

/// How long a released job may stay pending for one of Slurm's reasons.
pub(super) fn patience(reason: &str) -> Duration {
    match sort_of(reason) {
        "not_reached" => PATIENCE_FOR_A_PASS,
        "resources" | "dependency" | "other" => PATIENCE_FOR_ROOM,
        _ => Duration::ZERO,
    }
}

fn sort_of(reason: &str) -> &'static str {
    const SORTS: [(&str, &[&str]); 8] = [
        ("not_reached", &["None", "Priority", "Cleaning"]),
        (
            "resources",
            &["Resources", "ReqNodeNotAvail", "Nodes required"],
        ),
        (
            "limit",
            &[
                "QOS",
                "Assoc",
                "Max",
                "JobArrayTaskLimit",
                "AccountingPolicy",
            ],
        ),
        ("licences", &["Licenses"]),
        ("reservation", &["Reservation"]),
        ("partition", &["Partition"]),
        ("dependency", &["Dependency"]),
        ("bad_constraints", &["BadConstraints"]),
    ];

    let matches = |prefixes: &[&str]| prefixes.iter().any(|prefix| reason.starts_with(prefix));
    SORTS
        .iter()
        .find(|(_, prefixes)| matches(prefixes))
        .map_or("other", |(sort, _)| sort)
}
