//! One job's record for Maui, which depends on what Maui has kept of the earlier ones.
//!
//! Maui must not be made to forget a job, since it would lose the job's holds and its system priority. So an attribute
//! that no longer applies is sent as 0, and a change of state that Maui would take badly goes by way of a third state.

use super::{limits::short_word, offer::Offer};
use crate::{
    job::{Job, JobState, Phase},
    wiki::{
        checksum::Crc,
        ledger::{Description, Told},
        record::Record,
    },
};

/// The bits of [`Description::attributes`]. They are part of a store format.
mod sent {
    pub const HOSTS: u8 = 1;
    pub const FEATURES: u8 = 1 << 1;
    pub const MIN_DISK: u8 = 1 << 2;
    pub const MIN_MEMORY: u8 = 1 << 3;
    pub const SWAP: u8 = 1 << 4;
    pub const MEMORY: u8 = 1 << 5;
    pub const NODES: u8 = 1 << 6;
    pub const DISK: u8 = 1 << 7;
}

/// Maui picks how to read a record by its first state, and then takes on the last. A job that comes from `Deferred` is
/// not punished for having stopped, and one that comes from `SystemHold` keeps its age.
const BY_WAY_OF_DEFERRED: &str = "STATE=Hold;STATE=Deferred;";
const BY_WAY_OF_SYSTEM_HOLD: &str = "STATE=Hold;STATE=SystemHold;";
const FORGET: &str = "STATE=Vacated;";

/// What Maui has of a job before it reads the job's record.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Recollection {
    told: Option<Told>,
    /// Maui must read the job anew. It has just tried to start the job, so it has no hold on it.
    must_forget: bool,
}

impl Recollection {
    pub fn of(job: &Job, told: Option<Told>) -> Self {
        let must_forget = match told {
            Some(Told::Started(earlier)) => earlier.is_outdated && job.phase == Phase::Pending,
            // A start whose answer was lost has made Maui defer the job.
            Some(Told::Idle(earlier)) => earlier.tries < tries(job) && job.phase == Phase::Pending,
            Some(Told::Active) => job.phase == Phase::Pending,
            _ => false,
        };
        Self {
            told: told.filter(|_| !must_forget),
            must_forget,
        }
    }

    /// Whether Maui believes that the job has nodes.
    pub fn is_started(self) -> bool {
        self.told.is_some_and(Told::is_started)
    }

    pub fn has_hosts(self) -> bool {
        self.attributes() & sent::HOSTS != 0
    }

    /// A record that must come before the one that gives the job this state.
    pub fn prelude(self, state: JobState) -> Option<&'static str> {
        match (self.told, state) {
            _ if self.must_forget => Some(FORGET),
            (Some(Told::Started(_)), JobState::Idle | JobState::Hold) => Some(BY_WAY_OF_DEFERRED),
            (Some(Told::HeldBack(_)), JobState::Idle) => Some(BY_WAY_OF_SYSTEM_HOLD),
            _ => None,
        }
    }

    /// What Maui has of the job once it has read this offer too.
    pub fn with(self, job: &Job, offer: &Offer<'_>) -> Description {
        let credentials = [offer.class.as_deref().unwrap_or_default(), &job.account].join(" ");
        let credentials = Crc::of(credentials.as_bytes()).value();
        let first_credentials = self
            .description()
            .map_or(credentials, |earlier| earlier.credentials);

        // Maui notes the number of a running job's nodes by itself.
        let has_nodes = if job.phase.is_active() {
            sent::NODES
        } else {
            0
        };
        Description {
            attributes: self.attributes() | attributes(offer) | has_nodes,
            credentials: first_credentials,
            is_outdated: credentials != first_credentials,
            tries: tries(job),
        }
    }

    /// A record up to its list of nodes.
    pub fn begin(self, job: &Job, state: JobState, offer: &Offer<'_>) -> Record {
        let attributes = attributes(offer);
        let amount = |bit: u8, amount: u64| match attributes & bit {
            0 => (self.attributes() & bit != 0).then_some(0),
            _ => Some(amount.min(i32::MAX as u64)),
        };

        let mut record = Record::default();
        record.put("STATE", state.title());
        record.size_and_times(
            job,
            offer.tasks,
            amount(sent::NODES, offer.tasks),
            offer.task.cpus.min(i32::MAX as u64),
        );
        record.maybe("RCLASS", offer.class.as_ref());
        record.maybe("DMEM", amount(sent::MEMORY, offer.task.memory_mb));
        record.maybe("DSWAP", amount(sent::SWAP, offer.task.swap));
        record.maybe("DDISK", amount(sent::DISK, offer.disk()));
        record.maybe("RMEM", amount(sent::MIN_MEMORY, offer.min_memory_mb));
        record.maybe("RDISK", amount(sent::MIN_DISK, offer.min_disk_mb));

        record.list("RFEATURES", ":", offer.features.iter());
        if self.attributes() & !attributes & sent::FEATURES != 0 {
            // Maui passes over an empty value, and reads this as an empty list.
            record.put("RFEATURES", ":");
        }
        record.maybe("TASKPERNODE", amount(sent::NODES, 1));
        record
    }

    fn attributes(self) -> u8 {
        self.description().map_or(0, |earlier| earlier.attributes)
    }

    fn description(self) -> Option<Description> {
        self.told?.description()
    }
}

/// The last fields of a record.
pub(super) fn put_credentials(job: &Job, record: &mut Record) {
    record.maybe("ACCOUNT", short_word(&job.account));
    record.maybe("UNAME", short_word(&job.user));
    record.maybe("GNAME", short_word(&job.group));
    // Maui checks a QOS against the user and group that it has read so far.
    record.maybe("QOS", short_word(&job.qos));
}

fn attributes(offer: &Offer<'_>) -> u8 {
    let all = [
        (sent::NODES, offer.is_per_node),
        (sent::MEMORY, offer.task.memory_mb > 0),
        (sent::SWAP, offer.task.swap > 0),
        (sent::DISK, offer.disk() > 0),
        (sent::MIN_MEMORY, offer.min_memory_mb > offer.task.memory_mb),
        (sent::MIN_DISK, offer.min_disk_mb > 0),
        (sent::FEATURES, !offer.features.is_empty()),
        (sent::HOSTS, !offer.hosts.is_empty()),
    ];
    let applying = all.into_iter().filter(|(_, applies)| *applies);
    applying.map(|(bit, _)| bit).sum()
}

fn tries(job: &Job) -> u64 {
    let failures = job.failed_start.as_ref().map_or(0, |failed| failed.count);
    job.restarts + u64::from(failures)
}
