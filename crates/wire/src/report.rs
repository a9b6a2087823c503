//! What an agent says about its node, sealed so that no collector can alter it, and what that does to the node.

use serde::{Deserialize, Serialize};

use wikigate_core::{
    actor::Actor,
    hostlist::Name,
    inventory::{Base, Info, Label, Owner, Text, flag},
    time::UnixSeconds,
};

const SILENT: &str = "Not responding";
const MAX_TEXT_BYTES: usize = 255;

/// A secret that one agent shares with the gateway alone.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct NodeKey(pub [u8; 32]);

impl NodeKey {
    /// `purpose` keeps a seal made for one thing from passing for another. Hashes compare in constant time.
    pub fn seal(&self, purpose: &str, content: &impl Serialize) -> blake3::Hash {
        blake3::keyed_hash(
            &self.0,
            &postcard::to_stdvec(&(purpose, content)).unwrap_or_default(),
        )
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Hardware {
    pub cpus: u32,
    pub memory_mb: u32,
    pub disk_mb: u32,
    pub arch: String,
    pub os: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Report {
    pub name: Name,
    /// It rises with each report, so an old one cannot be sent again.
    pub sequence: u64,
    pub hardware: Hardware,
    pub load: f64,
    pub free_memory_mb: u32,
}

/// A sequence starts from the clock, so it goes on rising across restarts.
pub fn sequence_at(time: jiff::Timestamp) -> u64 {
    time.as_millisecond().unsigned_abs()
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Sealed {
    pub report: Report,
    seal: blake3::Hash,
}

impl Sealed {
    pub fn new(report: Report, key: &NodeKey) -> Self {
        Self {
            seal: key.seal("report", &report),
            report,
        }
    }

    pub fn is_small(&self) -> bool {
        self.report
            .hardware
            .arch
            .len()
            .max(self.report.hardware.os.len())
            <= MAX_TEXT_BYTES
    }

    pub fn is_from(&self, key: &NodeKey) -> bool {
        self.is_small() && key.seal("report", &self.report) == self.seal
    }
}

impl Hardware {
    /// The node responds. An operator's drain or down stays, and a node that falls short of its size is drained.
    pub fn apply(&self, info: &mut Info, now: UnixSeconds) {
        if info.owner != Owner::Agent {
            let is_configured = info.cpus.or(info.memory_mb).or(info.disk_mb).is_some();
            info.owner = Owner::Agent;
            info.sized_by_agent = !is_configured;
        }
        info.set_flag(flag::NOT_RESPONDING, false);
        if (info.reason.as_deref(), info.reason_by.as_deref())
            == (Some(SILENT), Some(&Actor::Agents.to_string()))
        {
            info.clear_reason();
        }
        if info.base == Base::Unknown {
            info.base = Base::Idle;
        }
        info.arch = Some(Label::cut(&self.arch)).filter(|text| !text.trim().is_empty());
        info.os = Some(Text::cut(&self.os)).filter(|text| !text.trim().is_empty());
        let is_discovered = info.sized_by_agent;
        let mut shortfalls = Vec::new();
        for (what, unit, known, found) in [
            ("CPUs", "", &mut info.cpus, self.cpus),
            ("memory", " MB", &mut info.memory_mb, self.memory_mb),
            ("disk", " MB", &mut info.disk_mb, self.disk_mb),
        ] {
            let found = u64::from(found);
            match *known {
                // A new kernel takes a little more memory, which is no fault in a size that nobody set.
                Some(size)
                    if found
                        < size
                            - if is_discovered && !unit.is_empty() {
                                size / 50
                            } else {
                                0
                            } =>
                {
                    shortfalls.push(format!("{what} {found}{unit} of {size}{unit}"));
                }
                Some(_) if !is_discovered => {}
                _ => *known = Some(found),
            }
        }
        if !shortfalls.is_empty()
            && !info.has_flag(flag::DRAIN)
            && !matches!(info.base, Base::Down | Base::Future)
        {
            info.set_flag(flag::DRAIN, true);
            info.set_reason(
                Text::cut(&format!(
                    "Less hardware than configured: {}",
                    shortfalls.join(", ")
                )),
                &Actor::Agents,
                now,
            );
        }
    }
}

pub fn mark_silent(info: &mut Info, now: UnixSeconds) {
    info.set_flag(flag::NOT_RESPONDING, true);
    if info.reason.is_none() {
        info.set_reason(Text::cut(SILENT), &Actor::Agents, now);
    }
}
