use std::fmt;

/// Why a start is undone.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Failure {
    /// Slurm left the job pending, for this reason.
    NotStarted(String),
    /// Slurm refused to let the job through.
    Refused(String),
    /// Slurm did not answer.
    NoAnswer,
    /// The gateway stopped in the middle.
    Interrupted,
    /// Its owner or an administrator held the job.
    Held,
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
        }
    }
}

pub(super) fn sort_of(reason: &str) -> &'static str {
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
