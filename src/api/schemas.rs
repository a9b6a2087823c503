//! The OpenAPI schemas of nodes, whose JSON is written by hand for speed. None of these types is ever made.

use serde_json::{Map, Value, json};
use utoipa::{
    PartialSchema, ToSchema,
    openapi::{RefOr, schema::Schema},
};
use wikigate_core::inventory::{Base, Field, Gres, Info, State, Unknown};

#[derive(ToSchema)]
pub struct NodeList {
    pub revision: i64,
    /// How many match, before paging.
    pub total: usize,
    #[schema(inline)]
    #[serde(flatten)]
    pub unknown: Unknown,
    pub nodes: Vec<Node>,
}

#[derive(ToSchema)]
pub struct GroupList {
    pub revision: i64,
    /// How many groups there are, before paging.
    pub total: usize,
    #[schema(inline)]
    #[serde(flatten)]
    pub unknown: Unknown,
    pub groups: Vec<Group>,
}

/// The data of a `change` event.
#[derive(ToSchema)]
pub struct Event {
    pub revision: i64,
    /// Nodes that were added or changed, as they are now.
    pub groups: Vec<Group>,
    /// A hostlist.
    pub removed: Option<String>,
}

pub struct Node;
pub struct Group;
pub struct NodeFields;

impl PartialSchema for Node {
    fn schema() -> RefOr<Schema> {
        let mut members = stored_members();
        members.extend(own_members());
        members.insert("name".into(), json!({"type": "string"}));
        members.insert(
            "updated_at".into(),
            json!({"type": "string", "format": "date-time"}),
        );

        schema(json!({
            "description": "Unknown is null. Only `fields=` leaves a field out.",
            "type": "object", "required": ["name"], "properties": members,
        }))
    }
}

impl PartialSchema for Group {
    fn schema() -> RefOr<Schema> {
        let mut members = stored_members();
        members.insert(
            "nodes".into(),
            json!({"type": "string", "example": "tux[001-004]"}),
        );
        members.insert("count".into(), json!({"type": "integer", "minimum": 0}));

        schema(json!({
            "description": "Nodes, with what they have in common. Without `fields=`, all but `reason_by` and `reason_at` are given.",
            "type": "object", "required": ["nodes", "count"], "properties": members,
        }))
    }
}

impl PartialSchema for NodeFields {
    fn schema() -> RefOr<Schema> {
        let mut members = stored_members();
        members.extend(own_members());
        members.insert(
            "name".into(),
            json!({"type": "string", "description": "It must be the name in the path."}),
        );
        members.insert("updated_at".into(), json!({"type": "string", "description": "Ignored, so that a node can be written back."}));
        for member in members.values_mut() {
            *member = json!({"anyOf": [{"type": "null"}, member.take()]});
        }

        schema(json!({
            "description": "A node's fields in a request. All are optional, and null means unknown.",
            "type": "object", "properties": members, "additionalProperties": false,
            "example": {"state": "idle", "cpus": 64, "memory_mb": 256000, "features": ["ib"]},
        }))
    }
}

macro_rules! refers_to_the_field_types {
    ($($type:ty),+) => {$(
        impl ToSchema for $type {
            fn schemas(schemas: &mut Vec<(String, RefOr<Schema>)>) {
                schemas.push((State::name().into(), State::schema()));
                schemas.push((Base::name().into(), Base::schema()));
                schemas.push((Gres::name().into(), Gres::schema()));
            }
        }
    )+};
}

refers_to_the_field_types!(Node, Group, NodeFields);

/// The state, and the fields of the table.
fn stored_members() -> Map<String, Value> {
    let example = Info::default();
    let mut members = Map::new();
    members.insert(
        "state".into(),
        json!({"$ref": "#/components/schemas/State"}),
    );
    for field in Field::shown() {
        let mut schema = example.value(field).schema();
        schema["description"] = field.description().into();
        members.insert(field.name().into(), schema);
    }
    members
}

/// The gauges.
fn own_members() -> [(String, Value); 2] {
    let gauge = |kind: &str| json!({"type": [kind, "null"], "minimum": 0, "description": "Kept in memory only."});
    [
        ("load".into(), gauge("number")),
        ("free_memory_mb".into(), gauge("integer")),
    ]
}

/// The test of the committed document would show a schema that did not convert.
fn schema(json: Value) -> RefOr<Schema> {
    serde_json::from_value(json).unwrap_or_default()
}
