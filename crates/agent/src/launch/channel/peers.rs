//! The connections between the nodes of a step.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use tokio::{
    sync::mpsc::UnboundedReceiver,
    time::{Instant, sleep},
};
use wikigate_channel::Transit;
use wikigate_core::hostlist::{Name, sorted_names};
use wikigate_host::lock;
use wikigate_rank::MAX_MESSAGE_BYTES;
use wikigate_wire::{
    self as wire, AgentRequest, Connection, Endpoint, GatewayRequest, Refusal, SMALL_MESSAGE_BYTES,
    checkpoint::ChannelCall, is_same_secret, within,
};

use super::Channel;
use crate::launch::{Launcher, budgets::counted};

const CONNECT_WITHIN: Duration = Duration::from_secs(10);
/// The step may reach the other node later than this one.
const PEER_READY_WITHIN: Duration = Duration::from_secs(60);
const FIRST_RETRY: Duration = Duration::from_millis(10);
const LONGEST_RETRY: Duration = Duration::from_secs(1);

impl Launcher {
    /// Takes a connection from another node of a step.
    pub(crate) async fn answer_channel_call(
        &self,
        mut connection: Connection,
        call: ChannelCall,
    ) -> wire::Result<()> {
        let channel = self.channel(call.attempt, call.step);
        let channel =
            channel.filter(|channel| is_same_secret(&channel.introduction.secret, &call.secret));
        let channel =
            channel.ok_or_else(|| Refusal::unavailable("the step does not run on that node"));

        let channel = connection.refuse_on_error(channel).await?;
        connection.answer(Ok(())).await?;

        let queue = lock(&channel.node).ports.add_peer(call.position);
        channel.spawn(channel.clone().carry(call.position, connection, queue));
        Ok(())
    }
}

impl Channel {
    pub(super) fn dial(self: &Arc<Self>, position: u32, queue: UnboundedReceiver<Transit>) {
        let channel = self.clone();
        self.spawn(async move {
            match channel.call(position).await {
                Ok(connection) => {
                    channel.dialling.send_modify(|count| *count -= 1);
                    channel.carry(position, connection, Some(queue)).await;
                }
                Err(error) => channel.fail_step(error),
            }
        });
    }

    /// Waits for a gateway for as long as it takes, as the job itself does.
    async fn call(&self, position: u32) -> Result<Connection> {
        let name = self.name_at(position)?;
        let request = AgentRequest::Channel(self.introduction.clone());
        let mut deadline = Instant::now() + PEER_READY_WITHIN;
        let mut retry = FIRST_RETRY;

        loop {
            let calling = async {
                let mut connection = self.connect(name).await?;
                within(CONNECT_WITHIN, connection.call::<()>(&request)).await?;
                anyhow::Ok(connection)
            };
            match calling.await {
                Ok(connection) => return Ok(connection),
                Err(error) if error.is::<NoGateway>() => {
                    deadline = Instant::now() + PEER_READY_WITHIN
                }
                Err(error) if Instant::now() > deadline => {
                    return Err(error.context(format!("the channel cannot reach {name}")));
                }
                Err(error) => tracing::debug!("the channel has not reached {name} yet: {error:#}"),
            }

            sleep(retry).await;
            retry = (retry * 2).min(LONGEST_RETRY);
        }
    }

    /// Connects to the agent of any node. The gateway is asked where it listens, and again after a
    /// failure.
    pub(super) async fn connect(&self, node: &Name) -> Result<Connection> {
        let known = lock(&self.endpoints).get(node).cloned();
        let endpoint = match known {
            Some(endpoint) => endpoint,
            None => self.locate(node).await?,
        };

        let connected = within(CONNECT_WITHIN, self.membership.connect(&endpoint)).await;
        match connected {
            Ok(_) => lock(&self.endpoints).insert(node.clone(), endpoint),
            Err(_) => lock(&self.endpoints).remove(node),
        };
        Ok(connected?)
    }

    async fn locate(&self, node: &Name) -> Result<Endpoint> {
        let request = GatewayRequest::Locate {
            sender: self.membership.name().clone(),
            node: node.clone(),
        };
        let answer = self.membership.open_to_gateway(&request).await;

        let (_, endpoint): (_, Option<Endpoint>) = answer.map_err(NoGateway)?;
        endpoint.context("it has no enrolled agent")
    }

    /// Messages that are lost with a connection cannot be told from those that arrived, so the step
    /// fails with it.
    async fn carry(
        self: Arc<Self>,
        position: u32,
        connection: Connection,
        queue: Option<UnboundedReceiver<Transit>>,
    ) {
        let Connection {
            mut sender,
            mut receiver,
            ..
        } = connection;

        let sending = async {
            if let Some(mut queue) = queue {
                while let Some(transit) = queue.recv().await {
                    sender.send(&transit).await?;
                }
            }
            std::future::pending().await
        };
        let receiving = async {
            loop {
                let mut transit = receiver
                    .receive(MAX_MESSAGE_BYTES + SMALL_MESSAGE_BYTES)
                    .await?;
                if let Transit::Message(envelope) = &mut transit {
                    let grant = self.room_for_message(envelope.data.len()).await;
                    envelope.data = counted(std::mem::take(&mut envelope.data), grant);
                }
                self.apply(|node| node.take(position, transit));
            }
        };
        let Err(error): wire::Result<Infallible> = tokio::select! {
            failed = sending => failed,
            failed = receiving => failed,
        };

        let error = match self.name_at(position) {
            Ok(name) => anyhow::Error::new(error).context(format!("the channel has lost {name}")),
            Err(unknown) => unknown,
        };
        self.fail_step(error);
    }

    fn name_at(&self, position: u32) -> Result<&Name> {
        let names = self.node_names.get_or_init(|| sorted_names(&self.hostlist));
        names
            .get(position as usize)
            .context("the step has no such node")
    }
}

#[derive(Debug, thiserror::Error)]
#[error("no gateway says where its agent is: {0}")]
pub(super) struct NoGateway(wire::Error);
