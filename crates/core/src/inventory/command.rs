//! What an operator does to nodes: drain, down and resume.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    Base, FieldError, Filter, Gauges, Info, Node, Owner, Selection, Snapshot, State, Text, flag,
};
use crate::{
    actor::Actor,
    hostlist::{Folder, Name},
    time::UnixSeconds,
};

/// A reply names at most this many groups of nodes that were left as they were.
const MAX_KEPT_GROUPS: usize = 1000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Drain,
    Down,
    Resume,
}

impl Verb {
    pub fn name(self) -> &'static str {
        match self {
            Self::Drain => "drain",
            Self::Down => "down",
            Self::Resume => "resume",
        }
    }
}

/// A verb with its arguments.
#[derive(Debug, Clone)]
pub struct NodeCommand {
    verb: Verb,
    reason: Option<Text>,
    conditions: Conditions,
    /// What chose the nodes, if it went by their states.
    selection: Option<Filter>,
}

/// What an operator saw of the nodes. A command spares a node that no longer meets all of them, and
/// so undoes nothing that a colleague has done since.
#[derive(Debug, Clone, Default)]
pub struct Conditions {
    /// An empty one stands for the nodes that have no reason.
    pub reason: Option<String>,
    /// Who gave the reason. An empty one stands for the nodes of which that is not known.
    pub reason_by: Option<String>,
    /// The node has got no reason after this time.
    pub reason_until: Option<Timestamp>,
    /// Any of these.
    pub states: Option<Vec<State>>,
}

impl Conditions {
    fn are_met_by(&self, info: &Info) -> bool {
        let is_as_wanted = |wanted: &Option<String>, actual: Option<&str>| {
            wanted
                .as_deref()
                .is_none_or(|wanted| wanted == actual.unwrap_or_default())
        };
        let is_old_enough = |until| info.reason_at.is_none_or(|given_at| given_at <= until);

        is_as_wanted(&self.reason, info.reason.as_deref())
            && is_as_wanted(&self.reason_by, info.reason_by.as_deref())
            && self.reason_until.is_none_or(is_old_enough)
            && self
                .states
                .as_ref()
                .is_none_or(|states| states.contains(&info.state()))
    }
}

/// What a command does to one of the nodes that it names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Effect {
    /// The node changes its state, and takes the command's reason or loses its own.
    Whole,
    /// The node changes its state. It was out of service already, and keeps the reason for that.
    KeepsReason,
    /// The node is left as it is.
    Nothing,
}

/// Nodes that kept their own reason, or that a command left out of service as they were.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Kept {
    pub nodes: String,
    pub count: usize,
    pub reason: Option<String>,
}

impl NodeCommand {
    pub fn new(verb: Verb, reason: &str, conditions: Conditions) -> Result<Self, FieldError> {
        let reason = match reason.trim() {
            "" => None,
            _ => Some(Text::new(reason).map_err(|error| error.in_field("reason"))?),
        };

        if verb != Verb::Resume && reason.is_none() {
            return Err(FieldError::NoReason(verb.name()));
        }
        if conditions.states.as_ref().is_some_and(Vec::is_empty) {
            return Err(FieldError::NoStates);
        }

        Ok(Self {
            verb,
            reason,
            conditions,
            selection: None,
        })
    }

    /// Spares the nodes that the filter no longer selects when the command is carried out. A node
    /// that was idle at the last poll may have a job by then, which a `down` would end.
    pub fn for_selection(self, filter: Filter) -> Self {
        Self {
            selection: Some(filter).filter(Filter::names_a_state),
            ..self
        }
    }

    pub fn verb(&self) -> Verb {
        self.verb
    }

    pub fn reason(&self) -> Option<&str> {
        self.reason.as_deref()
    }

    /// The effect on each of the named nodes, in their order.
    ///
    /// A command on a whole rack must not hide that one of its nodes is broken, nor deliver a node
    /// that is still to come. Naming only such nodes, or their reason, shows that the operator means them.
    pub fn effects(&self, named: &[(&Name, &Info)]) -> Vec<Effect> {
        let has_one_reason = self.conditions.reason.is_some()
            || named
                .windows(2)
                .all(|pair| pair[0].1.reason == pair[1].1.reason);
        let are_all_future = named.iter().all(|(_, info)| info.base == Base::Future);
        let still_selected = self
            .selection
            .as_ref()
            .map(|selection| selected(selection, named));

        let effect = |&(name, info): &(&Name, &Info)| match self.verb {
            _ if still_selected
                .as_ref()
                .is_some_and(|names| !names.contains(name)) =>
            {
                Effect::Nothing
            }
            _ if info.base == Base::Future && !are_all_future => Effect::Nothing,
            _ if !self.conditions.are_met_by(info) => Effect::Nothing,
            Verb::Resume => Effect::Whole,
            _ if has_one_reason || info.reason == self.reason => Effect::Whole,
            // A check's reason would go, and the drain with it, as soon as the check passed.
            _ if info.reason.is_some() && info.awaits_resume() => Effect::KeepsReason,
            _ => Effect::Whole,
        };
        named.iter().map(effect).collect()
    }

    /// Changes one node.
    pub fn apply(&self, effect: Effect, info: &mut Info, actor: &Actor, now: UnixSeconds) {
        if effect == Effect::Nothing {
            return;
        }

        match self.verb {
            Verb::Drain => info.set_flag(flag::DRAIN, true),
            Verb::Down => mark_down(info),
            Verb::Resume => return resume(info),
        }

        if let (Effect::Whole, Some(reason)) = (effect, &self.reason) {
            // A colleague who gives the same reason has their own cause to keep the node out.
            if info.reason_by.as_deref() != Some(&actor.to_string()) {
                info.clear_reason();
            }
            info.set_reason(reason.clone(), actor, now);
        }
    }
}

impl Kept {
    /// Folds the nodes that an operator should be told about by their reasons.
    pub fn fold<'a>(nodes: impl Iterator<Item = (&'a Name, &'a Info, Effect)>) -> Vec<Self> {
        let mut by_reason: BTreeMap<Option<&str>, Folder> = BTreeMap::new();
        for (name, info, effect) in nodes {
            let is_out = info.is_taken_out() || info.base == Base::Future;
            let reason = info.reason.as_deref();
            let has_room = by_reason.len() < MAX_KEPT_GROUPS || by_reason.contains_key(&reason);
            if effect != Effect::Whole && is_out && has_room {
                by_reason.entry(reason).or_default().push(name);
            }
        }

        let group = |(reason, names): (Option<&str>, Folder)| Self {
            count: names.count(),
            nodes: names.finish(),
            reason: reason.map(str::to_owned),
        };
        by_reason.into_iter().map(group).collect()
    }
}

/// Those of the nodes that the filter selects as they are now.
fn selected(filter: &Filter, nodes: &[(&Name, &Info)]) -> BTreeSet<Name> {
    let as_node = |&(name, info): &(&Name, &Info)| Node {
        name: name.clone(),
        info: Arc::new(info.clone()),
        gauges: Gauges::default(),
        updated_at: UnixSeconds::default(),
    };
    let mut nodes: Vec<Node> = nodes.iter().map(as_node).collect();
    nodes.sort_by(|a, b| a.name.cmp(&b.name));

    let snapshot = Snapshot::of_nodes(nodes.iter());
    let selection = Selection::new(&snapshot, filter);
    selection
        .nodes(&snapshot)
        .map(|node| node.name.clone())
        .collect()
}

fn mark_down(info: &mut Info) {
    info.base = Base::Down;
    for flag in [flag::DRAIN, flag::FAIL, flag::COMPLETING] {
        info.set_flag(flag, false);
    }
}

fn resume(info: &mut Info) {
    for flag in [flag::DRAIN, flag::FAIL, flag::INVALID_REG] {
        info.set_flag(flag, false);
    }

    // Where an agent reports, only its next report shows that the node responds.
    if info.owner != Owner::Agent {
        info.set_flag(flag::NOT_RESPONDING, false);
    }

    if matches!(info.base, Base::Down | Base::Unknown | Base::Future) {
        let has_jobs = info.cpus_allocated > Some(0);
        info.base = if has_jobs { Base::Running } else { Base::Idle };
    }
    info.clear_reason();
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(nodes: &mut [Info], verb: Verb, reason: &str, only_reason: Option<&str>) {
        let conditions = Conditions {
            reason: only_reason.map(str::to_owned),
            ..Conditions::default()
        };
        carry_out(&NodeCommand::new(verb, reason, conditions).unwrap(), nodes);
    }

    fn carry_out(command: &NodeCommand, nodes: &mut [Info]) {
        let names: [Name; 3] = ["n1", "n2", "n3"].map(|name| name.parse().unwrap());
        let effects = command.effects(&names.iter().zip(&*nodes).collect::<Vec<_>>());
        for (info, effect) in nodes.iter_mut().zip(effects) {
            command.apply(effect, info, &Actor::Token("ops".into()), UnixSeconds(1));
        }
    }

    fn rack(bases: [Base; 3]) -> [Info; 3] {
        bases.map(|base| Info {
            base,
            ..Info::default()
        })
    }

    fn reasons(nodes: &[Info]) -> Vec<&str> {
        nodes
            .iter()
            .map(|info| info.reason.as_deref().unwrap_or("-"))
            .collect()
    }

    #[test]
    fn a_broken_node_keeps_its_reason_through_the_drain_and_resume_of_its_rack() {
        let mut nodes = rack([Base::Idle; 3]);
        run(&mut nodes[..1], Verb::Drain, "bad DIMM", None);
        run(&mut nodes[1..2], Verb::Down, "no boot", None);

        run(&mut nodes, Verb::Drain, "PDU swap", None);
        assert_eq!(reasons(&nodes), ["bad DIMM", "no boot", "PDU swap"]);
        assert!(nodes.iter().all(|info| info.has_flag(flag::DRAIN)));

        run(&mut nodes, Verb::Resume, "", Some("PDU swap"));
        assert_eq!(
            nodes.each_ref().map(Info::state),
            [State::Drained, State::Drained, State::Idle]
        );
    }

    #[test]
    fn nodes_that_all_have_one_reason_take_the_new_one() {
        let mut nodes = rack([Base::Idle; 3]);
        run(&mut nodes, Verb::Drain, "PDU swpa", None);
        run(&mut nodes, Verb::Drain, "PDU swap", None);
        assert_eq!(reasons(&nodes), ["PDU swap"; 3]);
    }

    #[test]
    fn a_drain_replaces_the_reason_that_it_names_and_no_other() {
        let mut nodes = rack([Base::Idle; 3]);
        run(&mut nodes[..2], Verb::Drain, "PDU swpa", None);
        run(&mut nodes[..1], Verb::Drain, "smoke", None);

        run(&mut nodes, Verb::Drain, "PDU swap", Some("PDU swpa"));
        assert_eq!(reasons(&nodes), ["smoke", "PDU swap", "-"]);
    }

    #[test]
    fn a_silent_node_takes_the_operators_reason() {
        let mut nodes = rack([Base::Idle; 3]);
        nodes[0].set_flag(flag::NOT_RESPONDING, true);
        nodes[0].set_reason(Text::cut("Not responding"), &Actor::Agents, UnixSeconds(0));

        run(&mut nodes, Verb::Drain, "PDU swap", None);
        assert_eq!(reasons(&nodes), ["PDU swap"; 3]);
    }

    #[test]
    fn a_node_that_got_a_job_since_it_was_selected_as_idle_is_spared() {
        let mut nodes = rack([Base::Idle, Base::Running, Base::Running]);
        let filter = Filter::of_nodes("@state:idle,n3").unwrap();
        let command = NodeCommand::new(Verb::Down, "power", Conditions::default()).unwrap();

        carry_out(&command.for_selection(filter), &mut nodes);
        assert_eq!(reasons(&nodes), ["power", "-", "power"]);
    }

    #[test]
    fn a_future_node_stays_so_through_the_down_and_resume_of_its_rack() {
        let mut nodes = rack([Base::Idle, Base::Idle, Base::Future]);
        run(&mut nodes, Verb::Down, "PDU swap", None);
        run(&mut nodes, Verb::Resume, "", None);
        assert_eq!(nodes[2].state(), State::Future);
    }

    #[test]
    fn future_nodes_are_resumed_only_when_named_alone() {
        let mut nodes = rack([Base::Down, Base::Future, Base::Future]);
        run(&mut nodes, Verb::Resume, "", None);
        assert_eq!(
            nodes.each_ref().map(Info::state),
            [State::Idle, State::Future, State::Future]
        );

        run(&mut nodes[1..], Verb::Resume, "", None);
        assert_eq!(nodes.each_ref().map(Info::state), [State::Idle; 3]);
    }

    #[test]
    fn a_reason_that_a_colleague_gives_again_becomes_theirs() {
        let drain = NodeCommand::new(Verb::Drain, "PDU", Conditions::default()).unwrap();
        let mut info = Info::default();
        let mut author_and_time_after = |token: &str, now| {
            drain.apply(
                Effect::Whole,
                &mut info,
                &Actor::Token(token.into()),
                UnixSeconds(now),
            );
            let author = info.reason_by.as_deref().unwrap().to_owned();
            (author, info.reason_at.unwrap().as_second())
        };

        assert_eq!(author_and_time_after("day", 1), ("day".into(), 1));
        assert_eq!(author_and_time_after("day", 2), ("day".into(), 1));
        assert_eq!(author_and_time_after("night", 3), ("night".into(), 3));
    }
}
