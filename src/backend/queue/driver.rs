//! The one task that owns the queue. Nothing is sent, published or answered before it is stored.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashMap;
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};
use tracing::warn;
use wikigate_core::{actor::Actor, hostlist::Name, inventory::Snapshot};
use wikigate_host::{lock, now};
use wikigate_queue::{
    self as rules, Changes, Event, Payload, Record, has_agent, show_usage, shows_usage,
};
use wikigate_wire::{launch::Start, link::ToAgent};

use super::{BATCH, Queue};
use crate::{
    api::Entry,
    service::{Error, Result, database::Cause},
};

const TICK: Duration = Duration::from_millis(500);
/// Without a scheduler, nodes' use is written no more often than this, since it is only for show.
const SHOW_USAGE_EVERY: Duration = Duration::from_millis(100);

/// Acts on the queue, and returns what sends the answer. An answer that is dropped is a failure.
pub(super) type Request = Box<dyn FnOnce(&mut Session) -> Box<dyn FnOnce() + Send> + Send>;

/// The queue as it was loaded in one term. Any failure ends the session, and closes its links.
pub(super) struct Session {
    pub rules: rules::Queue,
    /// The inventory as of this batch.
    pub nodes: Arc<Snapshot>,
    pub links: HashMap<Name, mpsc::Sender<ToAgent>>,
    /// The scripts and the entries of the history that the next commit must store.
    pub payloads: BTreeMap<u32, Payload>,
    pub entries: Vec<Entry>,
    stored_last_id: u32,
    ticked_at: Instant,
    usage_shown_at: Instant,
    unshown_usage: BTreeSet<Name>,
}

impl Queue {
    pub(super) async fn drive(&self) {
        let mut inbox = self.inbox.lock().await;
        loop {
            let began = Instant::now();
            // The fleet has the same lease, and names its term once it knows the agents' keys.
            let outcome = match self.fleet.term() {
                Some(term) => self
                    .serve_term(term, &mut inbox)
                    .await
                    .map(|never| match never {}),
                None => Ok(()),
            };
            lock(&self.health).note("the queue", began, &outcome);
            lock(&self.ready_nodes).clear();

            while inbox.try_recv().is_ok() {}
            sleep(TICK / 5).await;
        }
    }

    async fn serve_term(
        &self,
        term: u64,
        inbox: &mut mpsc::Receiver<Request>,
    ) -> Result<Infallible> {
        let mut session = self.load(term).await?;
        let mut requests = Vec::new();
        loop {
            // An agent's lease must not be renewed once another replica may give its jobs away.
            if self.handles.journal.require_term()? != term {
                return Err(Error::Unavailable(
                    "this replica's lease was interrupted".into(),
                ));
            }
            let began = Instant::now();
            session.nodes = self.handles.nodes.snapshot();

            let answers: Vec<_> = requests
                .drain(..)
                .map(|request: Request| request(&mut session))
                .collect();
            if session.ticked_at.elapsed() >= TICK {
                self.tick(&mut session);
            }
            session.rules.follow_checkpoints(&session.nodes, now());
            if !self.has_scheduler {
                session.rules.start_in_order(&session.nodes, now());
            }

            let changes = session.rules.take_changes();
            self.store(&mut session, &changes).await?;
            self.send(&mut session, &changes).await?;
            self.publish(&mut session, changes).await?;
            lock(&self.health).note("the queue", began, &Ok(()));
            answers.into_iter().for_each(|answer| answer());

            let is_behind = !session.unshown_usage.is_empty();
            let wait = if is_behind {
                SHOW_USAGE_EVERY / 4
            } else {
                TICK
            };
            let _no_request = timeout(wait, inbox.recv_many(&mut requests, BATCH)).await;
        }
    }

    async fn load(&self, term: u64) -> Result<Session> {
        let (records, last_id) = self.handles.journal.write().await?.queue().await?;
        let jobs = records.iter().map(Record::job).map(Arc::new);
        self.handles.board.publish_all(jobs, term);

        let rules = rules::Queue::new(records, last_id, self.settings.report_interval.0);
        Ok(Session {
            rules: rules.with_checkpoint_timeout(self.settings.checkpoint_timeout.0),
            nodes: self.handles.nodes.snapshot(),
            links: HashMap::default(),
            payloads: BTreeMap::new(),
            entries: Vec::new(),
            stored_last_id: last_id,
            ticked_at: Instant::now(),
            usage_shown_at: Instant::now(),
            unshown_usage: BTreeSet::new(),
        })
    }

    fn tick(&self, session: &mut Session) {
        // While this process was stopped or waited for its database, it could not hear agents.
        let awake = session.ticked_at.elapsed().min(2 * TICK);
        session.ticked_at = Instant::now();
        session.rules.tick(awake, &session.nodes, now());
        lock(&self.ready_nodes).retain(|node| session.rules.is_ready(node));

        // A crash, an import, a restore or a resume may have left a node with another use than it
        // has.
        for node in session.nodes.nodes().filter(|node| has_agent(&node.info)) {
            if !shows_usage(&node.info, &session.rules.usage(&node.name)) {
                session.unshown_usage.insert(node.name.clone());
            }
        }
    }

    async fn store(&self, session: &mut Session, changes: &Changes) -> Result<()> {
        session.entries.extend(changes.events.iter().map(entry_of));
        if changes.jobs.is_empty() && session.entries.is_empty() {
            return Ok(());
        }

        let mut writing = self.handles.journal.write().await?;
        for (id, payload) in &session.payloads {
            writing.put_payload(*id, payload).await?;
        }
        for &id in &changes.jobs {
            let Ok(record) = session.rules.record(id) else {
                writing.remove_job(id).await?;
                continue;
            };
            writing.put_job(record).await?;
            if record.has_script && record.phase().is_over() {
                writing.remove_payload(id).await?;
            }
        }

        if session.stored_last_id != session.rules.last_id() {
            session.stored_last_id = session.rules.last_id();
            writing.set_last_job_id(session.stored_last_id).await?;
        }
        for entry in std::mem::take(&mut session.entries) {
            writing.record(entry).await?;
        }
        Ok(writing.commit().await?)
    }

    async fn send(&self, session: &mut Session, changes: &Changes) -> Result<()> {
        for node in &changes.orders {
            if let Some(orders) = session.rules.orders(node) {
                session.send(node, ToAgent::Orders(orders));
                lock(&self.ready_nodes).insert(node.clone());
            }
        }
        for &id in &changes.scripts {
            self.send_script(session, id).await?;
        }
        for (node, message) in &changes.messages {
            session.send(node, message.clone());
        }

        session.payloads.clear();
        Ok(())
    }

    async fn send_script(&self, session: &mut Session, id: u32) -> Result<()> {
        if !session.rules.awaits_script(id) {
            return Ok(());
        }

        let mut payload = session.payloads.remove(&id);
        if payload.is_none() {
            let json = self.handles.journal.store().payload_json(id).await?;
            payload = json.and_then(|json| serde_json::from_str(&json).ok());
        }
        let Some(payload) = payload else {
            session
                .rules
                .fail(id, "its stored script cannot be read".into());
            return Ok(());
        };

        let plan = session.rules.plan_script(id, payload);
        match plan.and_then(|plan| plan.seal(|node| self.fleet.member(node).ok())) {
            Ok((launch, hops)) => {
                for hop in hops {
                    let start = Start {
                        launch: launch.clone(),
                        ticket: hop.ticket,
                        below: Vec::new(),
                        width: self.settings.tree_width,
                    };
                    session.send(&hop.name, ToAgent::Script(start));
                }
            }
            // The agent has just been revoked, so its node will be given up.
            Err(error) => warn!(job = id, %error, "a script was not sent"),
        }
        Ok(())
    }

    /// Nodes come first, so that a scheduler that hears of a job's end finds its nodes free.
    async fn publish(&self, session: &mut Session, changes: Changes) -> Result<()> {
        session.unshown_usage.extend(changes.usage);
        let is_due = self.has_scheduler || session.usage_shown_at.elapsed() >= SHOW_USAGE_EVERY;
        if is_due && !session.unshown_usage.is_empty() {
            self.show_usage(session).await?;
        }

        let changed: BTreeSet<u32> = changes.jobs.into_iter().chain(changes.views).collect();
        let mut jobs = Vec::new();
        let mut removed = Vec::new();
        for &id in &changed {
            match session.rules.record(id) {
                Ok(record) => jobs.push(Arc::new(record.job())),
                Err(_) => removed.push(id.into()),
            }
        }

        self.handles.board.publish(jobs, &removed);
        if !changed.is_empty() {
            self.published.send_replace(());
        }
        Ok(())
    }

    async fn show_usage(&self, session: &mut Session) -> Result<()> {
        let names = std::mem::take(&mut session.unshown_usage).into_iter();
        let usage: Vec<_> = names
            .map(|name| (session.rules.usage(&name), name))
            .collect();

        let cause = Cause::new(&Actor::Gateway, "allocate");
        let shown = self.handles.nodes.publish(cause, move |planner| {
            let snapshot = planner.snapshot();
            for (rule, (used, name)) in usage.iter().enumerate() {
                if snapshot.get(name).is_some_and(|node| has_agent(&node.info)) {
                    planner.set(name, None, rule, |info, _| show_usage(info, used));
                }
            }
            Ok(())
        });
        shown.await?;

        session.usage_shown_at = Instant::now();
        Ok(())
    }
}

impl Session {
    /// An agent that does not keep up loses its link. It is told everything again on its next one.
    fn send(&mut self, node: &Name, message: ToAgent) {
        let was_sent = self
            .links
            .get(node)
            .map(|link| link.try_send(message).is_ok());
        if was_sent == Some(false) {
            self.links.remove(node);
            self.rules.unlink(node);
        }
    }
}

fn entry_of(event: &Event) -> Entry {
    let cause = Cause {
        reason: event.reason.clone(),
        ..Cause::new(&Actor::Gateway, event.action)
    };
    Entry {
        job: Some(event.job.to_string()),
        nodes: Some(event.nodes.clone()),
        ..cause.entry()
    }
}
