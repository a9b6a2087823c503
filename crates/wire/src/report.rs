//! What an agent says about its node, sealed so that no collector can alter it.

use serde::{Deserialize, Serialize};
use wikigate_core::{hostlist::Name, time::UnixMicros};

use crate::{NodeKey, Result, Sealable, Sealed};

/// Collectors and the gateway drop a report that is larger.
pub const MAX_REPORT_BYTES: usize = 4096;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Report {
    pub sequence: Sequence,
    pub hardware: Hardware,
    pub load: f64,
    pub free_memory_mb: u32,
    /// What the node's health check said, if it failed.
    #[serde(default)]
    pub health_failure: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Hardware {
    pub cpus: u32,
    pub memory_mb: u32,
    pub disk_mb: u32,
    pub arch: String,
    pub os: String,
}

/// The name chooses the key, so a report that is passed off as another node's does not open.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SealedReport {
    pub name: Name,
    pub report: Sealed<Report>,
}

/// Rises with each report of a node, so that a collector cannot send an old one again.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Sequence(pub u64);

/// A fingerprint of the tree and the generation. An agent that hears of another one checks in.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Epoch(pub u64);

impl Sealable for Report {
    const PURPOSE: &'static str = "report";
}

impl SealedReport {
    pub fn new(name: Name, report: &Report, key: &NodeKey) -> Result<Self> {
        let report = Sealed::new(report, key)?;
        Ok(Self { name, report })
    }

    /// The bytes that it takes in a message, apart from field names.
    pub fn size(&self) -> usize {
        self.name.len() + self.report.content.bytes().len() + self.report.seal.bytes().len()
    }
}

impl Sequence {
    /// A sequence follows the clock, so that it goes on rising across restarts.
    pub fn at(time: UnixMicros) -> Self {
        Self(time.0.unsigned_abs())
    }

    pub fn next(self, now: UnixMicros) -> Self {
        Self(self.0.saturating_add(1)).max(Self::at(now))
    }
}
