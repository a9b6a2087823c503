//! A node as Slurm describes it, whether in `scontrol`'s text or in JSON.

use jiff::{Timestamp, civil::DateTime, tz::TimeZone};

use super::{Cause, Source, rows::Description, values::Values};
use crate::inventory::{Edit, Gauges, GresList};

/// An empty text is a value that Slurm does not have.
#[derive(Debug)]
pub(super) struct SlurmNode<'a> {
    /// Its words, with `+` between them.
    pub state: &'a str,
    pub reason: &'a str,
    pub reason_by: &'a str,
    pub reason_at: Option<Timestamp>,
    pub cpus: Option<u64>,
    /// The CPUs less those that are kept for the system.
    pub effective_cpus: Option<u64>,
    pub cpus_allocated: Option<u64>,
    pub sockets: Option<u64>,
    pub threads_per_core: Option<u64>,
    pub memory_mb: Option<u64>,
    /// `MemSpecLimit`.
    pub system_memory_mb: Option<u64>,
    pub memory_allocated_mb: Option<u64>,
    pub disk_mb: Option<u64>,
    pub arch: &'a str,
    pub os: &'a str,
    pub features: &'a str,
    pub partitions: &'a str,
    pub gres: GresList,
    pub gres_allocated: Option<GresList>,
    pub gauges: Gauges,
}

impl SlurmNode<'_> {
    pub fn describe(self, values: &mut Values) -> Result<Description, Cause> {
        let (base, flags) = values.slurm_state(self.state)?;
        let mut edit = Edit {
            base: Some(base),
            flags: Some(flags),
            reason: Some(values.text("reason", self.reason)?),
            reason_by: Some(values.label("reason_by", self.reason_by)?),
            reason_at: Some(self.reason_at),
            cpus: Some(self.cpus),
            cpus_allocated: Some(self.cpus_allocated),
            memory_mb: Some(self.memory_mb),
            memory_allocated_mb: Some(self.memory_allocated_mb),
            disk_mb: Some(self.disk_mb),
            arch: Some(values.label("arch", self.arch)?),
            os: Some(values.text("os", self.os.trim())?),
            features: Some(values.words("features", self.features)?),
            partitions: Some(values.words("partitions", self.partitions)?),
            gres: Some(self.gres),
            gres_allocated: Some(self.gres_allocated),
            ..Edit::default()
        };

        // A scheduler will place jobs on a live node, so its size must be what jobs can have.
        if values.source == Source::Live {
            let system_memory = self.system_memory_mb.unwrap_or(0);
            edit.cpus = Some(self.effective_cpus.filter(|&cpus| cpus > 0).or(self.cpus));
            edit.memory_mb = Some(self.memory_mb.map(|all| all.saturating_sub(system_memory)));
            edit.sockets = Some(self.sockets);
            edit.threads_per_core = Some(self.threads_per_core);
        }

        Ok(Description {
            edit,
            gauges: Some(self.gauges),
        })
    }
}

/// A time as Slurm prints it by default, or in seconds since 1970. Any other `SLURM_TIME_FORMAT`
/// may lack the year or swap day and month, so it gives no time.
pub(super) fn printed_time(text: &str, zone: &TimeZone) -> Option<Timestamp> {
    if let Ok(seconds) = text.parse() {
        return unix_time(seconds);
    }
    if let Ok(with_offset) = text.parse() {
        return Some(with_offset);
    }

    let local: DateTime = text.parse().ok()?;
    zone.to_timestamp(local).ok()
}

/// Slurm writes 0 for "never".
pub(super) fn unix_time(seconds: u64) -> Option<Timestamp> {
    let seconds = i64::try_from(seconds).ok().filter(|&seconds| seconds > 0)?;
    Timestamp::from_second(seconds).ok()
}
