//! The gate: each job asks for a licence that a reservation keeps from everyone, and a start takes that licence off it.
//!
//! A hold would also stop a job, but it erases the job's eligible time, and `sacct` and `sreport` then pass over the job.

use wikigate_core::{
    hostlist::Name,
    job::{JobId, Licence, Reservation},
    time::UnixSeconds,
};

use crate::{Result, Slurm};

/// The name of both the licence and its reservation.
pub const NAME: &str = "wikigate";

/// The version of `deploy/slurm/job_submit.lua`.
pub const RULES_VERSION: u32 = 3;

/// A start gives its job a priority from here up, above all of Slurm's own.
pub const LOWEST_START_PRIORITY: u32 = u32::MAX - 65_000;
pub const HIGHEST_START_PRIORITY: u32 = u32::MAX - 15;

/// An "infinite" reservation lasts a year, so it is renewed once it has less than this left.
const RENEW_WITHIN_SECONDS: i64 = 300 * 24 * 3600;

const FENCE_PREFIX: &str = "wikigate-fence-";

/// Splits a job's list of licences into its own and whether it has the gate.
pub(crate) fn split(licences: &str) -> (String, bool) {
    let items = licences.split([',', ';']);
    let (gates, own): (Vec<_>, Vec<_>) = items
        .filter(|item| !matches!(*item, "" | "(null)"))
        .partition(|item| item.split([':', '=', '*']).next() == Some(NAME));

    let is_gated = gates.iter().any(|gate| !gate.ends_with(":0"));
    (own.join(","), is_gated)
}

/// The argument of `scontrol update` that makes a job with these licences wait for the scheduler.
pub fn closing_field(own_licences: &str) -> String {
    let separator = if own_licences.is_empty() { "" } else { "," };
    format!("Licenses={own_licences}{separator}{NAME}")
}

/// The argument of `scontrol update` that lets Slurm start the job.
pub fn opening_field(own_licences: &str) -> String {
    format!("Licenses={own_licences}")
}

/// The job whose start a reservation fences, if it is a fence.
pub fn fenced_job(reservation: &str) -> Option<JobId> {
    let (job, _node) = reservation.strip_prefix(FENCE_PREFIX)?.split_once('-')?;
    job.parse().ok()
}

/// Whether a reservation is the gate's or a fence, and so none of the site's.
pub fn is_own(reservation: &Reservation) -> bool {
    reservation.name == NAME || fenced_job(&reservation.name).is_some()
}

/// How the gate stands in Slurm.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    /// slurm.conf lacks the licence.
    NotConfigured,
    /// Without the reservation, one job at a time takes the licence and starts.
    Open,
    EndsSoon,
    Closed,
}

impl State {
    pub fn of(licences: &[Licence], reservations: &[Reservation], now: UnixSeconds) -> Self {
        let reservation = reservations
            .iter()
            .find(|reservation| reservation.name == NAME);
        match reservation {
            _ if !licences.iter().any(|licence| licence.name == NAME) => Self::NotConfigured,
            None => Self::Open,
            Some(gate) if gate.ends_at.seconds_since(now) < RENEW_WITHIN_SECONDS => Self::EndsSoon,
            Some(_) => Self::Closed,
        }
    }
}

impl Slurm {
    /// Makes or renews the reservation if it needs that. Returns how the gate stood before.
    pub async fn close_gate(
        &self,
        licences: &[Licence],
        reservations: &[Reservation],
        now: UnixSeconds,
    ) -> Result<State> {
        let name = format!("ReservationName={NAME}");
        let gate = licences.iter().find(|licence| licence.name == NAME);
        let all = format!(
            "Licenses={NAME}:{}",
            gate.map_or(1, |licence| licence.total)
        );

        let state = State::of(licences, reservations, now);
        match state {
            State::NotConfigured | State::Closed => {}
            State::Open => {
                self.reserve(&[&name, &all, "Flags=ANY_NODES", "Duration=infinite"])
                    .await?
            }
            State::EndsSoon => {
                self.scontrol(&["update", &name, "EndTime=now+365days"])
                    .await?
            }
        }
        Ok(state)
    }

    /// Keeps some of a node's free cores from a job that is about to start, since Slurm cannot be told an uneven layout.
    /// Returns the reservation's name. It ends by itself if nobody deletes it.
    pub async fn fence(&self, job: JobId, node: &Name, cores: u64) -> Result<String> {
        let name = format!("{FENCE_PREFIX}{job}-{node}");
        let fields = [
            &format!("ReservationName={name}"),
            &format!("Nodes={node}"),
            &format!("CoreCnt={cores}"),
            "Duration=2",
        ];
        self.reserve(&fields).await?;
        Ok(name)
    }

    pub async fn delete_reservation(&self, name: &str) -> Result<()> {
        self.scontrol(&["delete", &format!("ReservationName={name}")])
            .await
    }

    async fn reserve(&self, fields: &[&str]) -> Result<()> {
        let common = ["create", "reservation", "StartTime=now", "Users=root"];
        self.scontrol(&[&common, fields].concat()).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{original::ANY_NODE_COUNT, reading::RULES_QUESTION};

    #[test]
    fn the_gate_is_told_from_a_jobs_own_licences() {
        assert_eq!(split("solver:2,wikigate:1"), ("solver:2".to_owned(), true));
        assert_eq!(
            split("wikigate2;wikigate:0"),
            ("wikigate2".to_owned(), false)
        );
        assert_eq!(split("(null)"), (String::new(), false));
    }

    #[test]
    fn the_script_and_the_gateway_agree_on_their_names() {
        let path = concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/../../deploy/slurm/job_submit.lua"
        );
        let script = std::fs::read_to_string(path).unwrap();
        for definition in [
            format!("VERSION = {RULES_VERSION}\n"),
            format!("DOCTOR = \"{RULES_QUESTION}\""),
            format!("GATE = \"{NAME}\""),
            format!("ANY_NODE_COUNT = {ANY_NODE_COUNT}\n"),
        ] {
            assert!(script.contains(&definition), "{definition}");
        }
    }
}
