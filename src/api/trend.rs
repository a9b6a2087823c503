use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The cluster's use over an hour, a day or a week.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Trend {
    #[schema(value_type = String, format = DateTime)]
    pub from: Timestamp,
    #[schema(value_type = String, format = DateTime)]
    pub to: Timestamp,
    pub interval_seconds: i64,
    /// Oldest first. There is none for a time at which no gateway had current data.
    pub samples: Vec<Sample>,
}

/// The cluster as it was last seen in one interval, with the extremes before that. Its JSON form is a store format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Sample {
    /// The start of the interval.
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    /// When the figures were read. Null in a sample that release 0.2 took.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub read_at: Option<Timestamp>,
    pub nodes: u64,
    pub draining: u64,
    pub drained: u64,
    pub down: u64,
    pub cpus: Utilisation,
    pub memory_mb: Utilisation,
    pub gpus: Utilisation,
    /// The highest and the lowest value of each measure that changed in the interval, oldest first.
    #[serde(default)]
    pub extremes: Vec<Extreme>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Extreme {
    /// When the value was read: for one that a change brought, just after that change.
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    pub measure: Measure,
    pub value: f64,
}

/// The nodes in a state, or the part of a resource that jobs hold.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    Draining,
    Drained,
    Down,
    CpusPercent,
    MemoryPercent,
    GpusPercent,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Utilisation {
    pub total: u64,
    /// Held by jobs.
    pub allocated: u64,
}

#[derive(Debug, Clone, Copy, Default, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Period {
    Hour,
    #[default]
    Day,
    Week,
}
