//! Which nodes a reader wants, and what in that the inventory does not have.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    Expression, ExpressionError, Info, Operand, Owner, Snapshot, State, missing::unknown_names,
};
use crate::hostlist::Hostlist;

/// A node must pass every part that is given: one of the states, one of the partitions, and every feature.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Filter {
    pub nodes: Option<Hostlist>,
    pub expression: Option<Expression>,
    pub states: Vec<State>,
    pub partitions: Vec<String>,
    pub features: Vec<String>,
    pub owner: Option<Owner>,
}

/// What a filter names that the inventory lacks.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Unknown {
    /// The hostlist of the names that `nodes` gave and the inventory lacks. Past 64 KiB it ends in `,...`.
    #[serde(rename = "unknown")]
    pub nodes: Option<String>,
    /// The partitions that were asked for and that no node is in.
    #[serde(
        rename = "unknown_partitions",
        default,
        skip_serializing_if = "Vec::is_empty"
    )]
    pub partitions: Vec<String>,
    /// The features that were asked for and that no node has.
    #[serde(
        rename = "unknown_features",
        default,
        skip_serializing_if = "Vec::is_empty"
    )]
    pub features: Vec<String>,
}

impl Filter {
    /// The nodes of a hostlist, or of an [`Expression`].
    pub fn of_nodes(text: &str) -> Result<Self, ExpressionError> {
        if Expression::is_in(text) {
            return Ok(Self {
                expression: Some(text.parse()?),
                ..Self::default()
            });
        }
        Ok(Self {
            nodes: Some(text.parse()?),
            ..Self::default()
        })
    }

    /// Whether a node's name plays a part. If not, [`Self::admits`] is all there is to it.
    pub fn goes_by_name(&self) -> bool {
        self.nodes.is_some() || self.expression.is_some()
    }

    pub fn names_a_job(&self) -> bool {
        self.operands()
            .any(|operand| matches!(operand, Operand::Job(_)))
    }

    pub fn names_a_state(&self) -> bool {
        self.operands()
            .any(|operand| matches!(operand, Operand::State(_)))
    }

    /// Whether a description passes the states, partitions, features and owner.
    pub fn admits(&self, info: &Info) -> bool {
        let has_state = self.states.is_empty() || self.states.contains(&info.state());
        let has_partition = self.partitions.is_empty()
            || self
                .partitions
                .iter()
                .any(|name| info.partitions.contains(name));
        let has_features = self
            .features
            .iter()
            .all(|feature| info.features.contains(feature));
        has_state
            && has_partition
            && has_features
            && self.owner.is_none_or(|owner| owner == info.owner)
    }

    /// How many names it holds, which is what looking it up costs.
    pub fn name_count(&self) -> usize {
        self.hostlists().map(Hostlist::count).sum()
    }

    /// Roughly the memory that it takes.
    pub fn bytes(&self) -> usize {
        const EACH: usize = 64;
        let words = self
            .all_partitions()
            .chain(self.all_features())
            .map(String::as_str);
        let texts = words.chain(self.hostlists().map(Hostlist::as_str));
        texts.map(|text| text.len() + EACH).sum::<usize>() + self.operands().count() * EACH
    }

    pub fn unknown(&self, snapshot: &Snapshot) -> Unknown {
        Unknown {
            nodes: unknown_names(snapshot, self.hostlists()),
            partitions: self
                .all_partitions()
                .filter(|name| !snapshot.has_partition(name))
                .cloned()
                .collect(),
            features: self
                .all_features()
                .filter(|name| !snapshot.has_feature(name))
                .cloned()
                .collect(),
        }
    }

    fn operands(&self) -> impl Iterator<Item = &Operand> {
        self.expression.iter().flat_map(Expression::operands)
    }

    fn hostlists(&self) -> impl Iterator<Item = &Hostlist> {
        self.nodes
            .iter()
            .chain(self.operands().filter_map(|operand| match operand {
                Operand::Names(hostlist) => Some(hostlist),
                _ => None,
            }))
    }

    fn all_partitions(&self) -> impl Iterator<Item = &String> {
        self.partitions
            .iter()
            .chain(self.operands().filter_map(|operand| match operand {
                Operand::Partition(name) => Some(name),
                _ => None,
            }))
    }

    fn all_features(&self) -> impl Iterator<Item = &String> {
        self.features
            .iter()
            .chain(self.operands().filter_map(|operand| match operand {
                Operand::Feature(name) => Some(name),
                _ => None,
            }))
    }
}

impl Unknown {
    /// A line for each kind of thing that is unknown.
    pub fn messages(&self) -> Vec<String> {
        let kinds = [
            ("node", self.nodes.clone().unwrap_or_default()),
            ("partition", self.partitions.join(",")),
            ("feature", self.features.join(",")),
        ];

        let unknown = kinds.into_iter().filter(|(_, names)| !names.is_empty());
        unknown
            .map(|(kind, names)| format!("no such {kind}: {}", crate::hostlist::excerpt(&names)))
            .collect()
    }
}
