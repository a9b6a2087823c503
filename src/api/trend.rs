use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The cluster's use over a day or a week.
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

/// The cluster as it was last seen in one interval. Its JSON form is a store format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Sample {
    /// The start of the interval.
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    pub nodes: u64,
    pub draining: u64,
    pub drained: u64,
    pub down: u64,
    pub cpus: Utilisation,
    pub memory_mb: Utilisation,
    pub gpus: Utilisation,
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
    #[default]
    Day,
    Week,
}
