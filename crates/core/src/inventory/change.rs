//! What a plan does, in the form that the history and the reply to a write give it.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    hash::{Hash, Hasher},
    sync::Arc,
};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::{Field, Info, Json, Step, batch::Numbering, step::address};
use crate::hostlist::{Name, fold};

/// Nodes that changed in the same way.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Change {
    pub nodes: String,
    pub count: usize,
    pub kind: ChangeKind,
    /// Changes that were made together share their equal values.
    #[schema(value_type = BTreeMap<String, FieldChange>)]
    pub fields: BTreeMap<Cow<'static, str>, Arc<FieldChange>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ChangeKind {
    Added,
    Changed,
    Removed,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
pub struct FieldChange {
    #[schema(value_type = Value)]
    pub from: Value,
    #[schema(value_type = Value)]
    pub to: Value,
}

/// The steps of a plan, sorted into groups that change in the same way.
///
/// A [`Change`] is much larger than a step, so changes are made a page at a time.
pub struct Changes<'a> {
    /// Each step with the number of its group, sorted by that number.
    steps: Vec<(u32, &'a Step)>,
}

impl<'a> Changes<'a> {
    /// Leaves out the steps that `is_notable` turns down, and those that change nothing that users see.
    pub fn of(steps: impl Iterator<Item = &'a Step>, is_notable: impl Fn(&Step) -> bool) -> Self {
        let mut groups = Numbering::default();
        let mut group_by_addresses = HashMap::default();

        let mut numbered = Vec::new();
        for step in steps {
            let addresses = (address(step.before.as_ref()), address(step.after.as_ref()));
            let group = group_by_addresses.entry(addresses).or_insert_with(|| {
                let difference = Difference(step);
                let is_shown = is_notable(step) && difference.members().next().is_some();
                is_shown.then(|| groups.number(difference))
            });
            numbered.extend(group.map(|group| (group, step)));
        }

        numbered.sort_by_key(|(group, _)| *group);
        Self { steps: numbered }
    }

    /// The changes, `size` at a time. Each page comes with the hostlist of all its nodes.
    pub fn pages(&self, size: usize) -> impl Iterator<Item = (String, Vec<Change>)> + Send {
        let mut groups = self.steps.chunk_by(|a, b| a.0 == b.0).peekable();
        std::iter::from_fn(move || {
            groups.peek()?;
            let page: Vec<_> = groups.by_ref().take(size).collect();
            Some(make_page(&page))
        })
    }
}

fn make_page(groups: &[&[(u32, &Step)]]) -> (String, Vec<Change>) {
    let mut shared = HashMap::default();
    let mut changes = Vec::with_capacity(groups.len());
    for steps in groups {
        let (_, example) = steps[0];
        let fields = Difference(example).members().map(|key @ (member, ..)| {
            let change = shared
                .entry(key)
                .or_insert_with(|| Arc::new(member.change(example)));
            (member.name().into(), change.clone())
        });

        changes.push(Change {
            nodes: fold(steps.iter().map(|(_, step)| &step.name)),
            count: steps.len(),
            kind: kind(example),
            fields: fields.collect(),
        });
    }

    let mut names: Vec<&Name> = groups
        .iter()
        .copied()
        .flatten()
        .map(|(_, step)| &step.name)
        .collect();
    names.sort();
    (fold(names), changes)
}

fn kind(step: &Step) -> ChangeKind {
    match (&step.before, &step.after) {
        (None, _) => ChangeKind::Added,
        (_, None) => ChangeKind::Removed,
        _ => ChangeKind::Changed,
    }
}

/// Something that users see of a node.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Member {
    State,
    Field(Field),
}

impl Member {
    fn name(self) -> &'static str {
        match self {
            Self::State => "state",
            Self::Field(field) => field.name(),
        }
    }

    /// `None` where there is no node.
    fn identity(self, info: Option<&Info>) -> Option<u64> {
        match self {
            Self::State => Some(info?.state() as u64),
            Self::Field(field) => Some(info?.value(field).identity()),
        }
    }

    fn is_blank(self, info: Option<&Info>) -> bool {
        match self {
            Self::State => info.is_none(),
            Self::Field(field) => info.is_none_or(|info| info.value(field).is_blank()),
        }
    }

    fn change(self, step: &Step) -> FieldChange {
        let json = |info: &Option<Arc<Info>>| match (self, info) {
            (_, None) => Value::Null,
            (Self::State, Some(info)) => info.state().to_json(),
            (Self::Field(field), Some(info)) => info.value(field).to_json(),
        };
        FieldChange {
            from: json(&step.before),
            to: json(&step.after),
        }
    }
}

/// A step, compared by what it changes and not by what it leaves.
#[derive(Clone, Copy)]
struct Difference<'a>(&'a Step);

impl Difference<'_> {
    /// Each member that changes, with the identities of its old and new values.
    fn members(self) -> impl Iterator<Item = (Member, Option<u64>, Option<u64>)> {
        let before = self.0.before.as_deref();
        let after = self.0.after.as_deref();

        let all = [Member::State]
            .into_iter()
            .chain(Field::shown().map(Member::Field));
        let known = all.filter(move |member| !(member.is_blank(before) && member.is_blank(after)));
        let compared =
            known.map(move |member| (member, member.identity(before), member.identity(after)));
        compared.filter(|(_, from, to)| from != to)
    }
}

impl PartialEq for Difference<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.members().eq(other.members())
    }
}

impl Eq for Difference<'_> {}

impl Hash for Difference<'_> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.members().for_each(|member| member.hash(hasher));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        actor::Actor,
        inventory::{Owner, Text},
        time::UnixSeconds,
    };

    fn step(name: &str, cpus: u64, change: impl Fn(&mut Info)) -> Step {
        let before = Info {
            cpus: Some(cpus),
            ..Info::default()
        };
        let mut after = before.clone();
        change(&mut after);

        Step {
            name: name.parse().unwrap(),
            before: Some(Arc::new(before)),
            after: Some(Arc::new(after)),
            gauges: None,
            updated_at: UnixSeconds(0),
        }
    }

    #[test]
    fn different_nodes_that_change_alike_are_one_change_with_the_reasons_author() {
        let blame = |info: &mut Info| {
            info.set_reason(
                Text::cut("fan"),
                &Actor::Token("ops".into()),
                UnixSeconds(60),
            )
        };
        let steps = [
            step("n1", 4, blame),
            step("n2", 4, |info| info.cpus = Some(2)),
            step("n3", 8, blame),
            step("n4", 8, |info| info.owner = Owner::Agent),
        ];

        let pages: Vec<_> = Changes::of(steps.iter(), |_| true).pages(10).collect();
        let [(nodes, changes)] = &pages[..] else {
            panic!("expected one page")
        };
        assert_eq!(nodes, "n[1-3]");
        assert_eq!(
            json!(changes),
            json!([
                {"nodes": "n[1,3]", "count": 2, "kind": "changed", "fields": {
                    "reason": {"from": null, "to": "fan"},
                    "reason_by": {"from": null, "to": "ops"},
                    "reason_at": {"from": null, "to": "1970-01-01T00:01:00Z"},
                }},
                {"nodes": "n2", "count": 1, "kind": "changed", "fields": {"cpus": {"from": 4, "to": 2}}},
            ])
        );
    }
}
