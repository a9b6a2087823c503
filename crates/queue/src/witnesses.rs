//! The agents without whose word no silent node's job is given away.
//!
//! An agent without a gateway keeps its jobs running for as long as a majority of its panel vouch
//! that they have none either. Once its lease has lapsed, only the gateway can renew it. So a
//! silent node's jobs are paused for certain after any stretch, longer than a lease, in which too
//! few witnesses were left to vouch.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use wikigate_core::hostlist::Name;
use wikigate_wire::link::Panel;

use crate::links::Links;

const MAX_WITNESSES: usize = 5;

/// Every panel that a node with jobs may still be asking, with the newest last. Its JSON form is a
/// store format.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Witnesses(Vec<Members>);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Members {
    pub number: u64,
    pub names: Vec<Name>,
}

impl Witnesses {
    pub(crate) fn newest(&self) -> Option<&Members> {
        self.0.last()
    }

    pub(crate) fn number(&self) -> u64 {
        self.newest().map_or(0, |panel| panel.number)
    }

    pub(crate) fn has(&self, node: &Name) -> bool {
        self.0.iter().any(|panel| panel.names.contains(node))
    }

    pub(crate) fn has_older_panels(&self) -> bool {
        self.0.len() > 1
    }

    pub(crate) fn forget_before(&mut self, number: u64) {
        let number = number.min(self.number());
        self.0.retain(|panel| panel.number >= number);
    }

    /// Replaces witnesses that have been silent since `cutoff`, and fills empty seats. Returns
    /// whether there is a new panel.
    pub(crate) fn review(&mut self, links: &Links, cutoff: Option<Duration>) -> bool {
        let seated = self
            .newest()
            .map(|panel| &panel.names[..])
            .unwrap_or_default();
        let is_alive = |name: &&Name| cutoff.is_none_or(|cutoff| links.heard_at(name) > cutoff);
        let mut names: Vec<_> = seated.iter().filter(is_alive).cloned().collect();
        if names.len() == MAX_WITNESSES {
            return false;
        }

        let able = links
            .all_ready()
            .filter(|(_, link)| link.testimony.is_some());
        let mut candidates: Vec<_> = able.map(|(name, _)| name).collect();
        // A gateway that hears nobody is more likely the one that is cut off.
        if candidates.is_empty() {
            return false;
        }
        candidates.retain(|name| !names.contains(name));
        candidates.sort_unstable();

        // Nodes with neighbouring names tend to share a switch and a power supply.
        let stride = candidates.len().div_ceil(MAX_WITNESSES).max(1);
        let newcomers = candidates.into_iter().step_by(stride).cloned();
        names.extend(newcomers.take(MAX_WITNESSES - names.len()));
        if names == seated {
            return false;
        }

        let number = self.number() + 1;
        self.0.push(Members { number, names });
        true
    }

    /// Whether a node that was last heard at `since` has been unable to renew its lease for longer
    /// than `length`, whichever panel from `oldest` on it asks.
    pub(crate) fn have_refused(
        &self,
        oldest: u64,
        links: &Links,
        since: Duration,
        length: Duration,
    ) -> bool {
        let mut panels = self.0.iter().filter(|panel| panel.number >= oldest);
        panels.all(|panel| panel.has_refused(links, since, length))
    }
}

impl Members {
    fn has_refused(&self, links: &Links, since: Duration, length: Duration) -> bool {
        let needed = self.names.len() + 1 - Panel::majority(self.names.len());
        let known = self.names.iter().filter_map(|name| links.get(name));
        let stretches = known.map(|link| &link.without_vouching);

        stretches.clone().any(|first| {
            let start = first.start.max(since);
            let end = start.saturating_add(length);
            let covering = stretches
                .clone()
                .filter(|it| it.start <= start && it.end > end);
            covering.count() >= needed
        })
    }
}
