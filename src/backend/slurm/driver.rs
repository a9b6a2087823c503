//! The one task that owns Slurm's jobs.

use std::{mem, sync::Arc, time::Instant};

use tokio::{sync::mpsc, task::block_in_place, time::sleep_until};
use wikigate_core::job::{Command, Job, JobState, PendingReason, Phase};

use super::{
    Context,
    admission::Admissions,
    commands,
    gatekeeper::Gatekeeper,
    known::KnownJobs,
    messages::{Answer, Feedback, Input, Reading, Request},
    starts::Starts,
};
use crate::service::Result;

/// All of it but the context belongs to one term of the lease.
pub(super) struct Driver {
    context: Arc<Context>,
    term: Option<u64>,
    jobs: KnownJobs,
    admissions: Admissions,
    starts: Starts,
    gatekeeper: Gatekeeper,
    /// Commands on jobs whose starts must end first.
    deferred: Vec<Request>,
}

impl Driver {
    pub fn new(context: Arc<Context>) -> Self {
        Self {
            term: None,
            jobs: KnownJobs::new(context.clone()),
            admissions: Admissions::default(),
            starts: Starts::default(),
            gatekeeper: Gatekeeper::default(),
            deferred: Vec::new(),
            context,
        }
    }

    pub async fn run(mut self, mut inbox: mpsc::Receiver<Input>) {
        loop {
            let gating_at = self
                .gatekeeper
                .has_work()
                .then(|| self.admissions.burst_end().unwrap_or_else(Instant::now));
            let wake_at = self
                .starts
                .next_round_at()
                .into_iter()
                .chain(gating_at)
                .min();
            let alarm = sleep_until(wake_at.unwrap_or_else(Instant::now).into());

            tokio::select! {
                biased;
                Some(input) = inbox.recv() => self.take(input).await,
                () = alarm, if wake_at.is_some() => {}
                else => return,
            }
            self.do_what_is_due().await;
        }
    }

    async fn take(&mut self, input: Input) {
        match input {
            // The poller waits for the answer unless it is being stopped.
            Input::Reading(reading, answer) => drop(answer.send(self.take_reading(*reading).await)),
            Input::Command(request) => self.take_command(*request).await,
        }
    }

    async fn do_what_is_due(&mut self) {
        // A replica that has lost its lease must leave the jobs alone.
        if self.term.is_some() && self.context.journal.term() != self.term {
            *self = Self::new(self.context.clone());
        }

        let now = Instant::now();
        if self.starts.next_round_at().is_some_and(|at| at <= now) {
            for id in self.starts.run_round(&mut self.jobs).await {
                self.gatekeeper.add(id);
            }
            for request in mem::take(&mut self.deferred) {
                self.take_command(request).await;
            }
        } else if self.admissions.burst_end().is_none() {
            self.gatekeeper
                .gate_next(&mut self.jobs, &self.starts)
                .await;
        }
    }

    async fn take_reading(&mut self, reading: Reading) -> Result<Feedback> {
        let is_first = self.term != Some(reading.term);
        if is_first {
            *self = Self::new(self.context.clone());
            let records = self.context.journal.store().starts().await?;
            self.jobs.table.records = records.into_iter().collect();
            self.term = Some(reading.term);
        }

        let own_reservations = reading.own_reservations.clone();
        block_in_place(|| {
            self.gatekeeper
                .count_escapes(&reading, is_first, &self.jobs);
            self.jobs.take_reading(reading);
            self.starts.resume_all(&self.jobs);
            self.gatekeeper.review(&self.jobs, &self.starts);
        });

        self.starts
            .delete_stray_fences(&own_reservations, &self.context)
            .await;
        if let Err(error) = self.jobs.forget_records(|id| !self.starts.has(id)).await {
            tracing::warn!("the starts of jobs that are gone are still stored: {error}");
        }

        let commanded = self.jobs.table.take_changed();
        let jobs = || self.jobs.table.jobs().map(|known| &known.job);
        let waits_for_an_end = |job: &Arc<Job>| {
            job.state() == JobState::Idle
                || job
                    .hold
                    .as_ref()
                    .is_some_and(PendingReason::ends_with_a_job)
        };
        let job_count = jobs().len();
        let awaits_ends = jobs().any(|job| job.phase.is_active()) && jobs().any(waits_for_an_end);
        Ok(Feedback {
            commanded,
            job_count,
            awaits_ends,
        })
    }

    async fn take_command(&mut self, request: Request) {
        // What nobody waits for any more must not happen long after it was given up.
        if request.answer.is_closed()
            || self.term.is_none()
            || self.context.journal.term() != self.term
        {
            return;
        }

        let id = request.id;
        self.starts.resume(id, &self.jobs);
        let is_starting = self
            .jobs
            .table
            .get(id)
            .is_some_and(|known| known.job.phase == Phase::Starting);
        let can_cut_in = match request.command {
            Command::Cancel { .. } => true,
            Command::Start { .. } => is_starting,
            _ => false,
        };
        if self.starts.has(id) && !can_cut_in {
            return self.deferred.push(request);
        }

        let probe = self
            .admissions
            .probe(id, &request.command, &self.jobs)
            .await;
        let known = match probe {
            Ok(probe) => self.jobs.current(id, probe).await,
            Err(error) => Err(error),
        };
        if request.answer.is_closed() {
            return;
        }

        // The new reading may show a requeue, after which the job needs its own fields back.
        self.starts.resume(id, &self.jobs);
        if self.starts.has(id) && !can_cut_in && known.is_ok() {
            return self.deferred.push(request);
        }

        let answer = match (known, &request.command) {
            (Err(error), _) => Answer {
                is_recorded: self.jobs.is_lost_competition(id, &error),
                result: Err(error),
            },
            (Ok(known), Command::Start { tasks, .. }) => {
                self.admissions
                    .start(&request, tasks, &known, &mut self.jobs, &mut self.starts)
                    .await
            }
            (Ok(known), command) => commands::carry_out(command, &known, &mut self.jobs)
                .await
                .into(),
        };
        self.starts.resume(id, &self.jobs);

        // The caller may have stopped waiting.
        let _ = request.answer.send(answer);
    }
}
