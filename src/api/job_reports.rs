//! What the API reports about jobs, beyond each job's own fields.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use wikigate_core::{inventory::Unknown, job, time::UnixSeconds};

use super::Job;

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct JobPage {
    /// How many match, before paging.
    pub total: usize,
    /// With `records`: jobs that ended earlier may match too, and are neither given nor counted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub more_records: bool,
    #[serde(flatten)]
    pub unknown: Unknown,
    pub jobs: Vec<TimedJob>,
}

/// A job, with the two times that grow by themselves. Both include holds and suspensions.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct TimedJob {
    #[serde(flatten)]
    pub job: Job,
    /// From its submission to its start, or else to its end, or else to now.
    #[serde(default)]
    pub waiting_seconds: u64,
    /// From its start to its end, or else to now. Null if it has not started.
    pub elapsed_seconds: Option<u64>,
}

impl TimedJob {
    pub fn new(job: &job::Job, list: &job::JobList, now: UnixSeconds) -> Self {
        Self {
            job: Job::new(job, list),
            waiting_seconds: waiting_seconds(job, now),
            elapsed_seconds: elapsed_seconds(job, now),
        }
    }
}

pub fn waiting_seconds(job: &job::Job, now: UnixSeconds) -> u64 {
    let end = job.started_at.or(job.ended_at).unwrap_or(now);
    seconds_between(job.submitted_at, end)
}

pub fn elapsed_seconds(job: &job::Job, now: UnixSeconds) -> Option<u64> {
    Some(seconds_between(
        job.started_at?,
        job.ended_at.unwrap_or(now),
    ))
}

/// The back end's clock may be a little ahead of the gateway's.
pub fn seconds_between(start: UnixSeconds, end: UnixSeconds) -> u64 {
    end.seconds_since(start).max(0).unsigned_abs()
}

/// The jobs that have not ended, summed up. In each list, the largest comes first.
#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Usage {
    pub users: Vec<UsageRow>,
    pub accounts: Vec<UsageRow>,
    pub qos: Vec<UsageRow>,
    pub pending: Vec<PendingJobs>,
}

/// The jobs of one user, account or QOS.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct UsageRow {
    /// Empty for the jobs that have no account or QOS.
    pub name: String,
    /// Jobs that have nodes, suspended ones included.
    pub running: u64,
    pub pending: u64,
    /// Held by the running jobs. A suspended job holds none.
    pub cpus: u64,
    pub memory_mb: u64,
    pub gpus: u64,
}

#[derive(Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PendingJobs {
    /// One word from a fixed set.
    #[schema(example = "Dependency")]
    pub reason: String,
    /// What that means for each of the jobs.
    #[serde(default)]
    #[schema(example = "it waits for another job")]
    pub description: String,
    pub jobs: u64,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ReservationList {
    pub reservations: Vec<Reservation>,
}

/// Nodes that Slurm keeps for some users for a time.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Reservation {
    pub name: String,
    /// A hostlist. Null for a reservation that has only licences.
    pub nodes: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    pub starts_at: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    pub ends_at: Timestamp,
    pub users: Vec<String>,
    pub accounts: Vec<String>,
    pub flags: Vec<String>,
}

impl From<&job::Reservation> for Reservation {
    fn from(reservation: &job::Reservation) -> Self {
        Self {
            name: reservation.name.clone(),
            nodes: Some(reservation.nodes.clone()).filter(|nodes| !nodes.is_empty()),
            starts_at: reservation.starts_at.timestamp(),
            ends_at: reservation.ends_at.timestamp(),
            users: reservation.users.clone(),
            accounts: reservation.accounts.clone(),
            flags: reservation.flags.clone(),
        }
    }
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct LicenseList {
    pub licenses: Vec<License>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct License {
    pub name: String,
    pub total: u64,
    pub used: u64,
    pub free: u64,
}

impl From<&job::Licence> for License {
    fn from(licence: &job::Licence) -> Self {
        Self {
            name: licence.name.clone(),
            total: licence.total,
            used: licence.used,
            free: licence.free,
        }
    }
}
