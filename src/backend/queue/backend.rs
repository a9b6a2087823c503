use std::sync::Arc;

use async_trait::async_trait;
use wikigate_core::{
    actor::Actor,
    hostlist::{Hostlist, Name},
    inventory::{Node, Owner},
    job::{Command, Forecast, Job},
    time::UnixSeconds,
};
use wikigate_host::{lock, now};
use wikigate_queue::{Holder, has_agent};

use super::{Queue, number_of};
use crate::service::{
    database::Health,
    jobs::{Backend, JobError, Order},
};

#[async_trait]
impl Backend for Queue {
    fn owner(&self) -> Owner {
        Owner::Agent
    }

    fn runs_jobs_on(&self, node: &Node) -> bool {
        has_agent(&node.info) && lock(&self.ready_nodes).contains(&node.name)
    }

    fn health(&self) -> Health {
        lock(&self.health).clone()
    }

    async fn run(self: Arc<Self>) {
        tokio::join!(self.drive(), self.take_calls());
    }

    async fn command(&self, order: &mut Order<'_>) -> Result<(), JobError> {
        let id = number_of(order.id)?;
        let command = order.command.clone();
        let entry = order.entry();
        let by = match order.actor {
            Actor::User(_) => Holder::Owner,
            _ => Holder::Administrator,
        };

        let board = self.handles.board.clone();
        let done = self.ask(move |session| {
            session
                .rules
                .command(id, &command, by, &session.nodes, now())?;
            session.entries.push(entry);
            if matches!(command, Command::Start { .. }) {
                board.note_started(id.into());
            }
            Ok(())
        });
        done.await??;

        order.is_recorded = true;
        Ok(())
    }

    async fn forecast(
        &self,
        job: &Job,
        not_before: Option<UnixSeconds>,
        nodes: Option<Hostlist>,
    ) -> Result<Forecast, JobError> {
        let id = number_of(job.id)?;
        let is_offered = move |name: &Name| nodes.as_ref().is_none_or(|nodes| nodes.contains(name));

        let forecast = self.ask(move |session| {
            session
                .rules
                .forecast(id, not_before, is_offered, &session.nodes, now())
        });
        Ok(forecast.await??)
    }
}
