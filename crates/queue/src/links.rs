//! What has been heard from each agent. All times are by the queue's uptime.

use std::{ops::Range, time::Duration};

use foldhash::HashMap;
use wikigate_core::hostlist::Name;
use wikigate_wire::{
    Identity,
    launch::Incarnation,
    link::{Hello, Status, Testimony, Users},
};

/// After this long without a word, an agent is given no new job.
const QUIET_INTERVALS: u32 = 3;
/// An agent that has no job and is no witness sends its status this many times less often.
pub(crate) const IDLE_STRETCH: u32 = 4;

/// The time that an agent needs to come back, or to find a new gateway. Until then a job that needs
/// its node keeps its turn.
pub(crate) const LINKED_WITHIN: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Links(HashMap<Name, Link>);

pub(crate) struct Link {
    pub identity: Identity,
    pub incarnation: Incarnation,
    pub users: Users,
    /// The agent's own time in the last status on its present link. `None` without a link.
    pub last_status: Option<Duration>,
    pub heard_at: Duration,
    /// Unless it is heard again by then, the agent counts as quiet.
    due_at: Option<Duration>,
    /// Until when a ready agent whose link has closed is expected back.
    expected_until: Option<Duration>,
    /// The gateway has connected to the address at which steps will call it.
    is_reachable: bool,
    pub testimony: Option<Testimony>,
    /// A time in which the agent is known not to have vouched for anybody.
    pub without_vouching: Range<Duration>,
}

impl Links {
    pub fn get(&self, node: &Name) -> Option<&Link> {
        self.0.get(node)
    }

    /// The link of a node, if the node can be given a job now.
    pub fn ready(&self, node: &Name) -> Option<&Link> {
        self.get(node).filter(|link| link.is_ready())
    }

    pub fn all_ready(&self) -> impl Iterator<Item = (&Name, &Link)> {
        self.0.iter().filter(|(_, link)| link.is_ready())
    }

    /// Whether the node is ready, or is expected to be in a moment.
    pub fn is_available(&self, node: &Name) -> bool {
        self.get(node)
            .is_some_and(|link| link.is_ready() || link.expected_until.is_some())
    }

    /// Whether the agent is linked, and not overdue.
    pub fn is_heard(&self, node: &Name) -> bool {
        self.get(node).is_some_and(|link| link.due_at.is_some())
    }

    /// For a node that has not been heard at all, silence counts from the queue's start.
    pub fn heard_at(&self, node: &Name) -> Duration {
        self.get(node).map_or(Duration::ZERO, |link| link.heard_at)
    }

    pub fn open(&mut self, hello: Hello, identity: Identity) {
        let link = Link {
            identity,
            incarnation: hello.incarnation,
            users: hello.users,
            last_status: None,
            heard_at: self.heard_at(&hello.name),
            due_at: None,
            expected_until: self.get(&hello.name).and_then(|link| link.expected_until),
            is_reachable: false,
            testimony: self.get(&hello.name).and_then(|link| link.testimony),
            without_vouching: Range::default(),
        };
        self.0.insert(hello.name, link);
    }

    pub fn close(&mut self, node: &Name, uptime: Duration) {
        if let Some(link) = self.0.get_mut(node) {
            if link.is_ready() {
                link.expected_until = Some(uptime + LINKED_WITHIN);
            }
            link.last_status = None;
            link.due_at = None;
        }
    }

    pub fn set_reachable(&mut self, node: &Name, is_reachable: bool) {
        if let Some(link) = self.0.get_mut(node) {
            link.is_reachable = is_reachable;
        }
    }

    /// Returns whether this is the first status on its link. `None` if the node has never linked.
    pub fn hear(&mut self, node: &Name, status: &Status, uptime: Duration) -> Option<bool> {
        let link = self.0.get_mut(node)?;
        let is_first = link.last_status.replace(status.sent_at).is_none();
        link.heard_at = uptime;

        // Any vouching was before this status arrived. If the count has not risen since, there was
        // none up to the sending of the orders that a later status names. Neither bound depends on
        // how long a message takes.
        let vouches = |testimony: Option<Testimony>| testimony.map(|it| it.vouches);
        if is_first || vouches(link.testimony) != vouches(status.testimony) {
            link.without_vouching = uptime..uptime;
        } else if let Some(testimony) = status.testimony {
            link.without_vouching.end = testimony.heard.min(uptime);
        }

        link.testimony = status.testimony;
        Some(is_first)
    }

    /// Notes how often the agent has been told to send its status.
    pub fn expect_every(&mut self, node: &Name, interval: Duration) {
        if let Some(link) = self.0.get_mut(node) {
            let allowed = interval.saturating_mul(QUIET_INTERVALS);
            link.due_at = Some(link.heard_at.saturating_add(allowed));
        }
    }

    /// Returns the agents that have just become quiet, or are no longer expected back.
    pub fn take_overdue(&mut self, uptime: Duration) -> Vec<Name> {
        let mut overdue = Vec::new();
        for (node, link) in &mut self.0 {
            let is_quiet = link.due_at.take_if(|time| uptime > *time).is_some();
            let is_given_up = link.expected_until.take_if(|time| uptime > *time).is_some();
            if is_quiet || is_given_up {
                overdue.push(node.clone());
            }
        }
        overdue
    }
}

impl Link {
    fn is_ready(&self) -> bool {
        self.due_at.is_some() && self.is_reachable
    }
}
