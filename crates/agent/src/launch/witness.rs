//! Keeping jobs running without a gateway: this agent as a witness, and as one that asks them.

use std::{sync::Mutex, time::Duration};

use futures_util::future::join_all;
use wikigate_core::hostlist::Name;
use wikigate_host::lock;
use wikigate_wire::{
    AgentRequest, Endpoint,
    link::{Orders, Panel, Testimony},
    within,
};

use super::clock::{Uptime, uptime};
use crate::membership::Membership;

/// Orders come once in each interval. After so many without any, the gateway is taken to be away.
const SILENT_INTERVALS: u32 = 2;
const LONGEST_ANSWER: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Witness(Mutex<State>);

#[derive(Default)]
struct State {
    testimony: Testimony,
    has_gateway_until: Uptime,
}

impl Witness {
    /// Whether this agent has no gateway. The gateway learns of each yes, and then waits longer.
    pub(crate) fn vouch(&self) -> bool {
        let mut state = lock(&self.0);
        let has_no_gateway = uptime() > state.has_gateway_until;
        state.testimony.vouches += u64::from(has_no_gateway);
        has_no_gateway
    }

    pub(super) fn note_new_link(&self) {
        lock(&self.0).testimony.heard = Duration::ZERO;
    }

    pub(super) fn note_orders(&self, orders: &Orders) {
        let silence = orders.interval.saturating_mul(SILENT_INTERVALS);
        let mut state = lock(&self.0);
        state.testimony.heard = orders.sent_at;
        state.has_gateway_until = uptime().saturating_add(silence);
    }

    /// The gateway may forget older panels then, so the next agent must find this one too.
    /// Returns whether it is a new one.
    pub(super) fn note_saved_panel(&self, number: u64) -> bool {
        std::mem::replace(&mut lock(&self.0).testimony.panel, number) != number
    }

    pub(super) fn testimony(&self) -> Testimony {
        lock(&self.0).testimony
    }

    /// Whether a majority of the panel has no gateway.
    pub(super) async fn ask(
        &self,
        panel: &Panel,
        interval: Duration,
        membership: &Membership,
    ) -> bool {
        let ask = async |(name, endpoint): &(Name, Endpoint)| {
            if name == membership.name() {
                return self.vouch();
            }

            let asking = async {
                membership
                    .connect(endpoint)
                    .await?
                    .call(&AgentRequest::Vouch)
                    .await
            };
            let answer = within(interval.saturating_mul(2).min(LONGEST_ANSWER), asking).await;
            answer
                .inspect_err(|error| tracing::debug!("the witness {name} is away: {error}"))
                .unwrap_or(false)
        };

        let answers = join_all(panel.witnesses.iter().map(ask)).await;
        let vouches = answers
            .into_iter()
            .filter(|has_vouched| *has_vouched)
            .count();
        vouches >= Panel::majority(panel.witnesses.len())
    }
}
