//! The two copies of each part: making them after a round's saves, and finding one after a restart.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use tokio::time::{Instant, sleep};
use wikigate_channel::{Part, Saved};
use wikigate_core::hostlist::Name;
use wikigate_pmi::Rank;
use wikigate_wire::checkpoint::{CheckpointAccess, Origin, Restore, RoundOrder, Source};

use super::{Channel, peers::NoGateway, until};
use crate::launch::checkpoints::{self, Restored};

const ASK_AGAIN: Duration = Duration::from_millis(500);

impl Channel {
    pub(super) async fn store_and_copy(self: Arc<Self>, round: RoundOrder, saves: Vec<Saved>) {
        let storing = async {
            let mut parts = Vec::with_capacity(saves.len());
            for saved in saves {
                parts.push(self.store_and_copy_part(&round, saved).await?);
            }
            anyhow::Ok(parts)
        };

        let parts = storing.await.map_err(|error| format!("{error:#}"));
        self.apply(|node| node.stored(round.rounds.number, parts));
    }

    async fn store_and_copy_part(&self, round: &RoundOrder, saved: Saved) -> Result<Part> {
        let rank = saved.rank;
        let sealed = self.store.seal(round.access.id, saved).await;
        let part = sealed.with_context(|| format!("rank {rank}'s part cannot be stored"))?;

        let copying = async {
            let connection = self.connect(&round.partner).await?;
            checkpoints::put(
                &self.store,
                connection,
                round.access.clone(),
                rank,
                part.clone(),
            )
            .await
        };
        let copied = copying.await;
        copied
            .with_context(|| format!("rank {rank}'s part cannot be copied to {}", round.partner))?;
        Ok(part)
    }

    /// `None` if the job starts from the beginning. Without a sound copy this never returns: other
    /// ranks may have their states already, so the gateway is told, and stops them all.
    pub(super) async fn restore(&self, rank: Rank) -> Option<Restored> {
        until(&self.origin, Option::is_some).await;
        let (access, source, timeout) = match self.origin.borrow().as_ref()? {
            Origin::Beginning => return None,
            Origin::Checkpoint {
                access,
                sources,
                timeout,
            } => {
                let source = sources.iter().find(|source| source.rank == rank);
                (access.clone(), source.cloned(), *timeout)
            }
        };

        let _turn = self.fetches.acquire().await;
        let found = match source {
            Some(source) => self.find_copy(&access, &source, timeout).await,
            None => Err(Restore::Lost(format!("it has no part for rank {rank}"))),
        };
        match found {
            Ok(restored) => Some(restored),
            Err(problem) => {
                self.report.send_modify(|report| report.restore = problem);
                std::future::pending().await
            }
        }
    }

    async fn find_copy(
        &self,
        access: &CheckpointAccess,
        source: &Source,
        timeout: Duration,
    ) -> Result<Restored, Restore> {
        let rank = source.rank;
        let mut deadline = Instant::now() + timeout;
        let mut holders = source.holders.to_vec();

        loop {
            let mut problems = Vec::new();
            for holder in std::mem::take(&mut holders) {
                match self.fetch(access, source, &holder).await {
                    Ok(Some(restored)) => return Ok(restored),
                    Ok(None) => tracing::warn!(
                        "{holder} has no sound copy of rank {rank}'s part of checkpoint {}",
                        access.id
                    ),
                    Err(error) => {
                        if error.is::<NoGateway>() {
                            deadline = Instant::now() + timeout;
                        }
                        problems.push(format!("{holder} ({error:#})"));
                        holders.push(holder);
                    }
                }
            }

            if problems.is_empty() {
                let [first, second] = &source.holders;
                let problem = format!(
                    "rank {rank}'s part is missing or damaged on both {first} and {second}"
                );
                return Err(Restore::Lost(problem));
            }

            // The fault may lie with this node or with any of those, so all are named.
            if Instant::now() >= deadline {
                let node = self.membership.name();
                let holders = problems.join(" or from ");
                return Err(Restore::OutOfReach(format!(
                    "{node} cannot fetch rank {rank}'s part from {holders}"
                )));
            }
            sleep(ASK_AGAIN).await;
        }
    }

    /// `None` if the holder's copy is missing or damaged. An error leaves that open.
    async fn fetch(
        &self,
        access: &CheckpointAccess,
        source: &Source,
        holder: &Name,
    ) -> Result<Option<Restored>> {
        let part = source.part.clone();
        if holder == self.membership.name() {
            return self.store.read(access.id, source.rank, part).await;
        }

        let connection = self.connect(holder).await?;
        self.store
            .get(connection, access.clone(), source.rank, part)
            .await
    }
}
