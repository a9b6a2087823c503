use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use wikigate_core::inventory::Change;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct History {
    /// Newest first.
    pub entries: Vec<Entry>,
    /// The `before` that gives the next page, if there may be one.
    pub next: Option<i64>,
}

/// Something that somebody did. Its JSON form is a store format.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct Entry {
    pub id: i64,
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    /// A token's name, a scheduler as `AUTH@address`, or one of `(startup)`, `(gateway)`, `(slurm)`
    /// and `(agents)`.
    pub actor: String,
    /// What was done, such as `drain`, `import` or `start-job`.
    pub action: String,
    /// Why, or with what.
    pub reason: Option<String>,
    /// The revision that it made, if it changed the inventory.
    pub revision: Option<i64>,
    pub job: Option<String>,
    /// Why it failed, if it did.
    pub error: Option<String>,
    /// The hostlist of the nodes concerned.
    pub nodes: Option<String>,
    // The HTTP reply adds the changes one by one, so they must stay the last member.
    pub changes: Vec<Change>,
}
