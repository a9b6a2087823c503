//! The one task that owns the queue. Nothing is sent, published or answered before it is stored.

use std::{
    collections::BTreeSet,
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{
    sync::mpsc,
    task::block_in_place,
    time::{sleep, timeout},
};
use tracing::{debug, info, warn};
use wikigate_core::{hostlist::Name, job::JobId};
use wikigate_host::{lock, now};
use wikigate_queue::{Effects, Input, Payload, Queue, Timing};
use wikigate_wire::{Generation, Identity, launch::Start, link::ToAgent};

use super::{
    QueueBackend, nodes,
    request::{BATCH, Request},
    session::{NotStored, Session, restored},
};
use crate::service::{Error, Result, fleet::FleetError};

const TICK: Duration = Duration::from_millis(500);
/// The pause after a failure, and while this replica stands by.
const TRY_AGAIN: Duration = Duration::from_millis(100);
/// Without a scheduler, nodes' use is written no more often than this, since it is only for show.
const SHOW_USAGE_EVERY: Duration = Duration::from_millis(100);
/// Nor is it written sooner than this after a change, so that it does not hold up a launch.
const SHOW_USAGE_AFTER: Duration = Duration::from_millis(25);
/// A client that submits job after job would wait for two commits each time, if the ends of its
/// earlier jobs did not share the next submission's.
const NEXT_SUBMISSION_WITHIN: Duration = Duration::from_millis(1);

struct Driver<'a> {
    backend: &'a QueueBackend,
    session: Session,
    /// The term of the lease in which the links were opened.
    term: u64,
    /// Those that have been received and not yet applied.
    requests: Vec<Request>,
    ticked_at: Instant,
    usage_due_at: Instant,
    unshown_usage: BTreeSet<Name>,
    /// The scripts that could not be read from the database when they were due.
    unsent_scripts: BTreeSet<JobId>,
    is_refused: bool,
    /// The roster that the jobs have been compared with.
    generation: Option<Generation>,
}

/// Never returns. The queue stays in memory through a failure, and is read again only if the
/// database has changed under it.
pub(super) async fn drive(backend: &QueueBackend) {
    let mut inbox = backend.inbox.lock().await;
    let mut driver = None;
    loop {
        let began = Instant::now();

        // The fleet has the same lease, and names its term once it knows the agents' keys.
        if let Some(term) = backend.fleet.term() {
            let serving = async {
                resume(backend, &mut driver, term)
                    .await?
                    .serve(&mut inbox)
                    .await
            };
            let failed = serving.await;
            lock(&backend.health).note("the queue", began, &failed);
        } else if backend.handles.journal.term().is_none() {
            driver.iter_mut().for_each(Driver::close_links);
            lock(&backend.health).note("the queue", began, &Ok(()));
        }

        // A link on which anything but a status is lost would never be set right.
        while let Ok(request) = inbox.try_recv() {
            let is_about_link = match &request {
                Request::FromLink { input, .. } => !matches!(input, Input::Status(..)),
                other => matches!(other, Request::Unlink { .. }),
            };
            if let Some(driver) = driver.as_mut().filter(|_| is_about_link) {
                driver.session.apply(request);
            }
        }
        sleep(TRY_AGAIN).await;
    }
}

async fn resume<'a, 'b>(
    backend: &'a QueueBackend,
    slot: &'b mut Option<Driver<'a>>,
    term: u64,
) -> Result<&'b mut Driver<'a>> {
    // A write comes after any commit of an earlier active replica, and after one that seemed lost.
    let mut writing = backend.handles.journal.write().await?;
    let version = writing.queue_version().await?;

    let kept = slot
        .take()
        .filter(|driver| driver.session.version == version);
    let is_published = kept.as_ref().is_some_and(|driver| driver.term == term);
    let mut driver = match kept {
        Some(driver) => driver,
        None => {
            let stored = writing.queue().await?;
            let timing = Timing {
                interval: backend.settings.report_interval.0,
                checkpoint_timeout: backend.settings.checkpoint_timeout.0,
                starts_in_order: !backend.has_scheduler,
            };
            let queue =
                block_in_place(|| Queue::new(stored, timing, backend.handles.nodes.snapshot()));
            Driver::new(backend, Session::new(queue, version), term)
        }
    };
    drop(writing);

    if !is_published {
        driver.term = term;
        driver.close_links();
        driver.session.queue.listen_anew();

        let queue = &driver.session.queue;
        let jobs = queue.records().map(|record| Arc::new(queue.job(record)));
        block_in_place(|| backend.handles.board.publish_all(jobs, term));
    }
    Ok(slot.insert(driver))
}

impl<'a> Driver<'a> {
    fn new(backend: &'a QueueBackend, session: Session, term: u64) -> Self {
        Self {
            backend,
            session,
            term,
            requests: Vec::new(),
            ticked_at: Instant::now(),
            usage_due_at: Instant::now(),
            unshown_usage: BTreeSet::new(),
            unsent_scripts: BTreeSet::new(),
            is_refused: false,
            generation: None,
        }
    }

    fn close_links(&mut self) {
        self.requests.clear();
        self.session.links.clear();
        lock(&self.backend.ready_nodes).edit().clear();
    }

    async fn serve(&mut self, inbox: &mut mpsc::Receiver<Request>) -> Result<Infallible> {
        loop {
            let began = Instant::now();
            let has_submission = self.requests.iter().any(Request::is_submission);
            self.apply_requests().await?;
            let is_stored = self.carry_out().await?;
            lock(&self.backend.health).note("the queue", began, &Ok(()));

            let wait = match self.session.queue.has_work() {
                true if is_stored => Duration::ZERO,
                _ if is_stored && !self.unshown_usage.is_empty() => SHOW_USAGE_AFTER,
                _ => TICK,
            };
            if has_submission && !wait.is_zero() {
                let _none_came = timeout(NEXT_SUBMISSION_WITHIN, self.gather_statuses(inbox)).await;
            }
            if self.requests.is_empty() {
                let _no_request = timeout(wait, inbox.recv_many(&mut self.requests, BATCH)).await;
            }
        }
    }

    /// Receives requests until there is one that somebody waits for.
    async fn gather_statuses(&mut self, inbox: &mut mpsc::Receiver<Request>) {
        while self.requests.len() < BATCH && self.requests.iter().all(Request::is_status) {
            if inbox.recv_many(&mut self.requests, BATCH).await == 0 {
                return;
            }
        }
    }

    async fn apply_requests(&mut self) -> Result<()> {
        let handles = &self.backend.handles;
        self.require_term()?;

        // After a restore, agents link that the queue in memory would tell to kill their jobs.
        let is_tick_due = self.ticked_at.elapsed() >= TICK;
        let has_new_link = self
            .requests
            .iter()
            .any(|request| matches!(request, Request::Link { .. }));
        if (is_tick_due || has_new_link)
            && handles.journal.store().queue_version().await? != self.session.version
        {
            return Err(restored());
        }

        self.session.feed(Input::Nodes(handles.nodes.snapshot()));
        self.follow_roster();
        for request in self.requests.drain(..) {
            self.session.apply(request);
        }
        if is_tick_due {
            // While this process was stopped or waited for its database, it could not hear agents.
            let awake = self.ticked_at.elapsed().min(2 * TICK);
            self.ticked_at = Instant::now();
            self.session.feed(Input::Tick(awake));
        }
        Ok(())
    }

    fn follow_roster(&mut self) {
        let fleet = &self.backend.fleet;
        let generation = fleet.generation();
        if self.generation.replace(generation) == Some(generation) {
            return;
        }

        let is_enrolled = |name: &Name, identity: &Identity| match fleet.member(name) {
            Ok((endpoint, _)) => endpoint.identity == *identity,
            Err(error) => !matches!(error, FleetError::NoAgent(_)),
        };
        self.session.queue.follow_roster(is_enrolled, now());
    }

    /// Returns whether the effects were stored. If not, they are undone, and agents still get their
    /// orders, so that a full disk pauses no job.
    async fn carry_out(&mut self) -> Result<bool> {
        let mut effects = self.session.queue.settle(now());
        let stored = self.store(&mut effects).await;
        self.note_readiness(&effects);

        let (NotStored::Refused(error) | NotStored::Diverged(error)) = match &stored {
            Err(failure) => failure,
            Ok(()) => {
                let sent = self.send(&effects).await;
                self.publish(effects).await;
                self.session.answer(None);
                return sent.map(|()| true);
            }
        };

        self.generation = None;
        if !std::mem::replace(&mut self.is_refused, true) {
            warn!("the queue cannot store its changes: {error}");
        }
        self.session.answer(Some(&error.to_string()));
        if let Err(NotStored::Diverged(error)) = stored {
            return Err(error);
        }

        effects.messages.clear();
        self.send(&effects).await?;
        self.publish(effects).await;
        Ok(false)
    }

    async fn store(&mut self, effects: &mut Effects) -> Result<(), NotStored> {
        let handles = &self.backend.handles;

        // A node is drained first, since its fault is forgotten once the job's end is stored.
        if let Err(error) = nodes::drain(&handles.nodes, &effects.drains).await {
            self.session.roll_back();
            return Err(NotStored::Refused(error));
        }

        self.session.store(&handles.journal, effects).await?;
        if effects.has_anything_to_store() && std::mem::take(&mut self.is_refused) {
            info!("the queue stores its changes again");
        }
        if !effects.ended_attempts.is_empty() {
            self.backend.job_ended.notify_one();
        }
        for &id in &effects.scripts {
            let job = handles.board.job(id);
            if job.is_none_or(|job| !job.phase.is_active()) {
                handles.board.note_started(id);
            }
        }

        if self.session.withdraw_unawaited() {
            let withdrawals = self.session.queue.settle(now());
            match self.session.store(&handles.journal, &withdrawals).await {
                Ok(()) => effects.extend(withdrawals),
                // The rest is stored, and must be answered so. A difference shows at the next tick.
                Err(NotStored::Refused(error) | NotStored::Diverged(error)) => {
                    warn!("a job whose client has hung up is not withdrawn: {error}");
                }
            }
        }
        Ok(())
    }

    fn note_readiness(&self, effects: &Effects) {
        for node in &effects.readiness {
            let mut ready = lock(&self.backend.ready_nodes);
            match self.session.queue.is_ready(node) {
                true => ready.edit().insert(node.clone()),
                false => ready.edit().remove(node),
            };
        }
    }

    async fn send(&mut self, effects: &Effects) -> Result<()> {
        self.require_term()?;

        let fleet = &self.backend.fleet;
        let locate = |name: &Name| Some(fleet.member(name).ok()?.0);
        for node in &effects.orders {
            if let Some(orders) = self.session.queue.orders(node, locate) {
                self.session.send(node, ToAgent::Orders(orders));
            }
        }

        self.unsent_scripts.extend(&effects.scripts);
        while let Some(&id) = self.unsent_scripts.first() {
            self.send_script(id).await?;
            self.unsent_scripts.remove(&id);
        }

        for (node, message) in &effects.messages {
            self.session.send(node, message.clone());
        }
        // The agent links again at once, and is called back then.
        for node in &effects.probes {
            self.session.unlink(node);
        }
        Ok(())
    }

    async fn send_script(&mut self, id: JobId) -> Result<()> {
        if !self.session.queue.awaits_script(id) {
            return Ok(());
        }

        let QueueBackend {
            fleet, settings, ..
        } = self.backend;
        let Some(payload) = self.payload(id.number).await? else {
            self.session.feed(Input::ScriptUnreadable(id));
            return Ok(());
        };

        let plan = self.session.queue.plan_script(id, payload);
        match plan.and_then(|plan| plan.seal(fleet.generation(), |node| fleet.member(node).ok())) {
            Ok((launch, hops)) => {
                for hop in hops {
                    let start = Start {
                        launch: launch.clone(),
                        ticket: hop.ticket,
                        below: Vec::new(),
                        width: settings.tree_width,
                        allows_hand_over: false,
                    };
                    self.session.send(&hop.name, ToAgent::Script(start));
                }
            }
            // The agent has just been revoked, so its node will be given up.
            Err(error) => warn!(job = %id, %error, "a script was not sent"),
        }
        Ok(())
    }

    async fn payload(&mut self, number: u32) -> Result<Option<Payload>> {
        let recent = &mut self.session.recent_payloads;
        if recent.get(number).is_none() {
            let json = self
                .backend
                .handles
                .journal
                .store()
                .payload_json(number)
                .await?;
            if let Some(payload) = json.and_then(|json| serde_json::from_str(&json).ok()) {
                recent.keep(number, payload);
            }
        }
        Ok(recent.get(number).cloned())
    }

    /// Nodes come first, so that a scheduler that hears of a job's end finds its nodes free.
    async fn publish(&mut self, effects: Effects) {
        let queue = &self.session.queue;
        let handles = &self.backend.handles;

        if self.unshown_usage.is_empty() {
            self.usage_due_at = self.usage_due_at.max(Instant::now() + SHOW_USAGE_AFTER);
        }
        self.unshown_usage.extend(effects.usage);

        let is_due = self.backend.has_scheduler || Instant::now() >= self.usage_due_at;
        if is_due && !self.unshown_usage.is_empty() {
            let usage = self
                .unshown_usage
                .iter()
                .map(|name| (name.clone(), queue.usage(name)));
            match nodes::show_usage(&handles.nodes, usage.collect()).await {
                Ok(()) => self.unshown_usage.clear(),
                Err(error) => debug!("the nodes' use is not shown yet: {error}"),
            }
            self.usage_due_at = Instant::now() + SHOW_USAGE_EVERY;
        }

        let mut jobs = Vec::new();
        let mut removed = Vec::new();
        for &id in effects.jobs.union(&effects.views) {
            match queue.record(id) {
                Ok(record) => jobs.push(Arc::new(queue.job(record))),
                Err(_) => removed.push(id),
            }
        }
        if !jobs.is_empty() || !removed.is_empty() {
            handles.board.publish(jobs, &removed);
            self.backend.published.send_replace(());
        }
    }

    /// An agent's lease must not be renewed once another replica may give its jobs away.
    fn require_term(&self) -> Result<()> {
        match self.backend.handles.journal.require_term()? == self.term {
            true => Ok(()),
            false => Err(Error::Unavailable(
                "this replica's lease was interrupted".into(),
            )),
        }
    }
}
