//! The queue in memory, and its way to and from the database.

use std::collections::BTreeMap;

use foldhash::HashMap;
use wikigate_core::{
    actor::Actor,
    hostlist::Name,
    job::{Command, JobId},
};
use wikigate_host::now;
use wikigate_queue::{self as rules, Effects, Event, HeldBy, Input, Payload, Plan, Queue};
use wikigate_wire::{
    launch::{Attempt, StepRequest},
    link::ToAgent,
};

use super::{
    payloads::RecentPayloads,
    request::{LinkSender, Reply, Request},
};
use crate::{
    api::Entry,
    service::{Error, database::Cause, jobs::Journal},
    store,
};

pub(super) struct Session {
    pub queue: Queue,
    /// That of the stored queue, which this one equals after each commit or roll-back.
    pub version: i64,
    pub links: HashMap<Name, LinkSender>,
    pub recent_payloads: RecentPayloads,
    /// The scripts and the entries of the history that the next commit must store.
    payloads: BTreeMap<u32, Payload>,
    entries: Vec<Entry>,
    replies: Vec<Reply>,
}

pub(super) enum NotStored {
    /// The database is as it was.
    Refused(Error),
    /// The database may differ from the queue in memory.
    Diverged(Error),
}

impl Session {
    pub fn new(queue: Queue, version: i64) -> Self {
        Self {
            queue,
            version,
            links: HashMap::default(),
            recent_payloads: RecentPayloads::default(),
            payloads: BTreeMap::new(),
            entries: Vec::new(),
            replies: Vec::new(),
        }
    }

    /// What changes nothing in the database is answered at once.
    pub fn apply(&mut self, request: Request) {
        match request {
            // What nobody waits for any more must not happen long after it was given up.
            Request::Change { answer, .. } if answer.is_closed() => {}
            Request::Submit { answer, .. } if answer.is_closed() => {}

            Request::Input(input) => self.feed(input),
            Request::Change {
                input,
                entry,
                answer,
            } => {
                let done = self.queue.apply(input, now());
                self.entries
                    .extend(entry.filter(|_| done.is_ok()).map(|entry| *entry));
                self.replies.push(Reply::Changed(answer, done));
            }
            Request::Check { job, answer } => {
                drop(answer.send(Ok(Ok(self.queue.refusals(&job, now())))));
            }
            Request::Submit {
                job,
                payload,
                cause,
                answer,
            } => {
                let submitted = self.queue.submit(*job, now());
                if let Ok(id) = submitted {
                    self.payloads
                        .extend(payload.map(|payload| (id.number, *payload)));
                    self.entries.push(entry_about(id, &cause));
                }
                self.replies.push(Reply::Submitted(answer, submitted));
            }
            Request::Link {
                hello,
                identity,
                sender,
                answer,
            } => {
                let node = hello.name.clone();
                let linked = self.queue.apply(Input::Link(hello, identity), now());
                if linked.is_ok() {
                    self.links.insert(node, sender);
                }
                drop(answer.send(Ok(linked)));
            }
            // Only the session holds a link's sender, so the link counts for as long as that exists.
            Request::FromLink { link, input } if link.strong_count() > 0 => self.feed(input),
            Request::Unlink { link, node } if link.strong_count() > 0 => self.unlink(&node),
            Request::FromLink { .. } | Request::Unlink { .. } => {}

            Request::CheckSecret {
                attempt,
                secret,
                answer,
            } => {
                drop(answer.send(Ok(self.queue.check_secret(attempt, &secret))));
            }
            Request::Step {
                job,
                proof,
                request,
                answer,
            } => {
                let plan = self.plan_step(job, proof, *request);
                self.replies
                    .push(Reply::Planned(answer, plan.map(Box::new)));
            }
        }
    }

    /// For an input that nobody can be refused.
    pub fn feed(&mut self, input: Input) {
        if let Err(error) = self.queue.apply(input, now()) {
            tracing::debug!(%error, "the queue has passed over an input");
        }
    }

    fn plan_step(
        &mut self,
        job: JobId,
        proof: Option<(Attempt, String)>,
        request: StepRequest,
    ) -> rules::Result<Plan> {
        // The job may have been requeued and started again since the caller was first checked.
        if let Some((attempt, secret)) = proof {
            self.queue.check_secret(attempt, &secret)?;
        }

        let twin = request.ranks.name.filter(|_| request.ranks.has_twin);
        let plan = self.queue.plan_ranks(job, request)?;
        self.feed(Input::StepPermitted { job, twin });
        Ok(plan)
    }

    /// Cancels the new jobs whose clients have hung up meanwhile, and so will never learn their
    /// ids. Returns whether there were any.
    pub fn withdraw_unawaited(&mut self) -> bool {
        let is_unawaited = |reply: &mut Reply| matches!(reply, Reply::Submitted(answer, Ok(_)) if answer.is_closed());
        let unawaited: Vec<_> = self.replies.extract_if(.., is_unawaited).collect();

        for reply in &unawaited {
            if let Reply::Submitted(_, Ok(job)) = *reply {
                let command = Command::Cancel {
                    timed_out: false,
                    comment: None,
                };
                let cause = Cause {
                    reason: Some("its client hung up before the answer".into()),
                    ..Cause::new(&Actor::Gateway, command.action())
                };
                self.entries.push(entry_about(job, &cause));
                self.feed(Input::Command {
                    job,
                    command,
                    by: HeldBy::Administrator,
                });
            }
        }
        !unawaited.is_empty()
    }

    /// Stores the effects, or else rolls the queue back.
    pub async fn store(&mut self, journal: &Journal, effects: &Effects) -> Result<(), NotStored> {
        let stored = self.write(journal, effects).await;
        match stored {
            Ok(()) => self.queue.commit(),
            Err(_) => self.roll_back(),
        }
        stored
    }

    pub fn roll_back(&mut self) {
        self.queue.roll_back();
        self.payloads.clear();
        self.entries.clear();
    }

    async fn write(&mut self, journal: &Journal, effects: &Effects) -> Result<(), NotStored> {
        if !effects.has_anything_to_store() && self.entries.is_empty() {
            return Ok(());
        }

        let queue = &self.queue;
        let mut writing = journal.write().await.map_err(NotStored::Refused)?;
        if !writing
            .advance_queue(self.version, queue.last_number(), queue.witnesses())
            .await?
        {
            return Err(NotStored::Diverged(restored()));
        }

        for (&number, payload) in &self.payloads {
            writing.put_payload(number, payload).await?;
        }

        let mut records = Vec::new();
        for &id in &effects.jobs {
            match queue.record(id) {
                Ok(record) => records.push(record),
                Err(_) => writing.remove_job(id).await?,
            }
        }
        writing.put_jobs(&records).await?;

        let with_scripts = records.iter().filter(|record| record.has_script);
        let mut spent: Vec<_> = with_scripts.map(|record| record.number).collect();
        spent.dedup();
        spent.retain(|&number| !queue.needs_payload(number));
        for &number in &spent {
            writing.remove_payload(number).await?;
            self.recent_payloads.forget(number);
        }

        let mut entries = std::mem::take(&mut self.entries);
        entries.extend(effects.events.iter().map(entry_of));
        writing.record_attempts(&effects.ended_attempts).await?;
        writing.record_all(entries).await?;

        writing.commit().await?;
        self.version += 1;

        for (number, payload) in std::mem::take(&mut self.payloads) {
            if !spent.contains(&number) {
                self.recent_payloads.keep(number, payload);
            }
        }
        Ok(())
    }

    pub fn answer(&mut self, failure: Option<&str>) {
        for reply in self.replies.drain(..) {
            reply.send(failure);
        }
    }

    /// An agent that does not keep up loses its link. It is told everything again on its next one.
    pub fn send(&mut self, node: &Name, message: ToAgent) {
        let link = self.links.get(node);
        if link.is_some_and(|link| link.try_send(Box::new(message)).is_err()) {
            self.unlink(node);
        }
    }

    pub fn unlink(&mut self, node: &Name) {
        self.links.remove(node);
        self.feed(Input::Unlink(node.clone()));
    }
}

pub(super) fn restored() -> Error {
    Error::Unavailable("the queue has been restored, and is being read again".into())
}

fn entry_about(job: JobId, cause: &Cause) -> Entry {
    Entry {
        job: Some(job.to_string()),
        ..cause.entry()
    }
}

fn entry_of(event: &Event) -> Entry {
    let cause = Cause {
        reason: event.reason.clone(),
        ..Cause::new(&Actor::Gateway, event.action)
    };
    Entry {
        nodes: Some(event.nodes.clone()),
        ..entry_about(event.job, &cause)
    }
}

impl From<store::Error> for NotStored {
    fn from(error: store::Error) -> Self {
        match error {
            store::Error::CommitUnconfirmed(_) | store::Error::Timeout => {
                Self::Diverged(error.into())
            }
            _ => Self::Refused(error.into()),
        }
    }
}
