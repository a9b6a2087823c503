use jiff::Timestamp;
use serde::{Deserialize, Deserializer};
use utoipa::ToSchema;

use super::{Base, Edit, Gauges, Gres, Invalid, State};

/// A node's fields as they are written in a request or an export. All are optional; null means unknown.
#[derive(Debug, Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
#[schema(as = NodeFields, example = json!({"state": "idle", "cpus": 64, "memory_mb": 256000, "features": ["ib"]}))]
pub struct Fields {
    /// In a request, it must be the name in the path.
    pub name: Option<String>,
    pub state: Option<State>,
    pub base_state: Option<Base>,
    pub flags: Option<Vec<String>>,
    #[serde(deserialize_with = "present")]
    pub reason: Option<Option<String>>,
    #[serde(deserialize_with = "present")]
    pub reason_by: Option<Option<String>>,
    #[serde(deserialize_with = "present")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub reason_at: Option<Option<Timestamp>>,
    #[serde(deserialize_with = "present")]
    pub cpus: Option<Option<u64>>,
    #[serde(deserialize_with = "present")]
    pub cpus_allocated: Option<Option<u64>>,
    #[serde(deserialize_with = "present")]
    pub memory_mb: Option<Option<u64>>,
    #[serde(deserialize_with = "present")]
    pub memory_allocated_mb: Option<Option<u64>>,
    #[serde(deserialize_with = "present")]
    pub disk_mb: Option<Option<u64>>,
    #[serde(deserialize_with = "present")]
    pub arch: Option<Option<String>>,
    #[serde(deserialize_with = "present")]
    pub os: Option<Option<String>>,
    pub features: Option<Vec<String>>,
    pub partitions: Option<Vec<String>>,
    pub gres: Option<Vec<Gres>>,
    #[serde(deserialize_with = "present")]
    pub gres_allocated: Option<Option<Vec<Gres>>>,
    /// Kept in memory only. It is set together with `free_memory_mb`.
    #[serde(deserialize_with = "present")]
    #[schema(minimum = 0)]
    pub load: Option<Option<f64>>,
    #[serde(deserialize_with = "present")]
    pub free_memory_mb: Option<Option<u64>>,
    /// Ignored, so that a node that was read can be written back.
    pub updated_at: Option<String>,
}

/// Tells a null from a field that is left out.
fn present<'de, T: Deserialize<'de>, D: Deserializer<'de>>(input: D) -> Result<Option<T>, D::Error> {
    T::deserialize(input).map(Some)
}

impl Fields {
    pub fn into_edit(self) -> Result<(Edit, Option<Gauges>), Invalid> {
        let (load, free) = (self.load.flatten(), self.free_memory_mb.flatten());
        let gauges = Gauges::new(load, free);
        if (load.is_some(), free.is_some()) != (gauges.load.is_some(), gauges.free_memory_mb.is_some()) {
            return Err(Invalid("load or free_memory_mb is negative, or too large to be real".into()));
        }
        let edit = Edit {
            state: self.state,
            base: self.base_state,
            flags: self.flags,
            reason: self.reason,
            reason_by: self.reason_by,
            reason_at: self.reason_at.map(|time| time.map(Timestamp::as_second)),
            cpus: self.cpus,
            cpus_allocated: self.cpus_allocated,
            memory_mb: self.memory_mb,
            memory_allocated_mb: self.memory_allocated_mb,
            disk_mb: self.disk_mb,
            arch: self.arch,
            os: self.os,
            features: self.features,
            partitions: self.partitions,
            gres: self.gres,
            gres_allocated: self.gres_allocated,
        };
        Ok((edit, (self.load.is_some() || self.free_memory_mb.is_some()).then_some(gauges)))
    }
}
