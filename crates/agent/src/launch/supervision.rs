//! The agent's side of a running step, whether this agent or an earlier one has started it.

use std::{io, os::unix::net::UnixStream, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use futures_util::{FutureExt, future::OptionFuture};
use tokio::{
    sync::mpsc,
    task::spawn_blocking,
    time::{sleep, timeout},
};
use tokio_util::sync::DropGuard;
use wikigate_host::{lock, now_micros};
use wikigate_wire::{
    self as wire, Blame, Fault, Receiver, Sender,
    launch::{Launch, MAX_STEP_MESSAGE_BYTES, Up, Work},
    link::Findings,
};

use super::{
    Launcher,
    attempts::Admission,
    channel::Channel,
    control::{FromSupervisor, Greeting, StepStatus, ToSupervisor},
    reuse::Terms,
    state::{StepFiles, StepRecord},
};

/// How long a supervisor that gets no further script has to clean up by itself.
const LEAVES_WITHIN: Duration = Duration::from_secs(10);
/// To start the next supervisor at once would slow the last moments of the step's `wikigate run`.
const SPARE_AFTER: Duration = Duration::from_millis(8);

/// A step, and the connection to its supervisor.
pub(super) struct Supervised {
    pub sender: Sender,
    receiver: Receiver,
    pub files: StepFiles,
    pub record: StepRecord,
    /// Only a script's supervisor has them, and only under the agent that has started it.
    pub terms: Option<Terms>,
}

/// The rank channel of a step. It is open for as long as this exists.
pub(super) struct StepChannel {
    channel: Arc<Channel>,
    news: mpsc::UnboundedReceiver<Up>,
    _guard: DropGuard,
}

impl Supervised {
    pub fn new(socket: UnixStream, files: StepFiles, record: StepRecord) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        let (sender, receiver) = wire::split(tokio::net::UnixStream::from_std(socket)?);
        Ok(Self {
            sender,
            receiver,
            files,
            record,
            terms: None,
        })
    }

    /// A supervisor that waits for a script says nothing, unless it cannot take one after all.
    pub fn is_ready(&mut self) -> bool {
        let next_message = self.receiver.receive_frame(MAX_STEP_MESSAGE_BYTES);
        if next_message.now_or_never().is_some() {
            self.terms = None;
        }
        self.terms.is_some()
    }

    async fn release(&mut self) {
        // The supervisor may not have waited for this.
        let _ = self.sender.send(&ToSupervisor::Received).await;
    }
}

impl Launcher {
    /// Finds these steps again. All ends on the disk are known when this returns, so that the first
    /// status has them, and no time limit is applied to a job that has ended.
    pub(super) fn adopt(self: &Arc<Self>, found: Vec<(StepFiles, StepRecord)>) {
        for (files, mut record) in found {
            self.leftovers.add(&files, &record);

            let mut attempts = lock(&self.attempts);
            let Some(findings) = record.findings.take() else {
                let admission = attempts.adopt(record.attempt, record.step);
                tokio::spawn(self.clone().follow_adopted(files, record, admission));
                continue;
            };
            attempts.adopt_ended(record.attempt, record.step, findings);

            // The supervisor may have been killed while its shim waited for another script.
            if record.workspace.ends_job {
                spawn_blocking(move || record.workspace.destroy());
            }
        }
        self.change(|_| ());
    }

    async fn follow_adopted(
        self: Arc<Self>,
        files: StepFiles,
        record: StepRecord,
        mut admission: Admission,
    ) {
        let connecting = async {
            let mut step = Supervised::new(files.connect()?, files.clone(), record.clone())?;
            let greeting: Greeting = step.receiver.receive(MAX_STEP_MESSAGE_BYTES).await?;
            let launch = greeting.launch.decode()?;

            if launch.attempt != record.attempt {
                step.release().await;
            }
            ensure!(
                launch.attempt == record.attempt,
                "the last agent ended before it had sent the script"
            );
            Ok((step, self.channel_for(&launch, greeting.position)))
        };

        admission.directives.mark_changed();
        match connecting.await {
            Ok((step, channel)) => self.follow(step, admission, channel).await,
            Err(_) => self.end_without_supervisor(&files, record).await,
        }
    }

    pub(super) fn channel_for(&self, launch: &Launch, position: u32) -> Option<StepChannel> {
        let Work::Ranks(ranks, mapping) = &launch.work else {
            return None;
        };

        let (upward, news) = mpsc::unbounded_channel();
        let (channel, _guard) = self.open_channel(launch, ranks, mapping, position, upward);
        Some(StepChannel {
            channel,
            news,
            _guard,
        })
    }

    /// Stays with a step until none of its processes is left.
    pub(super) async fn follow(
        &self,
        mut step: Supervised,
        admission: Admission,
        channel: Option<StepChannel>,
    ) {
        match self.attend(&mut step, admission, channel).await {
            Ok(status) if status.takes_script => self.keep(step, status.findings),
            Ok(status) => {
                step.release().await;
                self.end(&step.record, status.findings);
            }
            Err(_) => self.end_without_supervisor(&step.files, step.record).await,
        }
    }

    pub(super) async fn replace_spare(&self) {
        sleep(SPARE_AFTER).await;
        self.spare.prepare();
    }

    /// Returns the step's last status. It fails once the supervisor is gone.
    async fn attend(
        &self,
        step: &mut Supervised,
        mut admission: Admission,
        mut opened: Option<StepChannel>,
    ) -> Result<StepStatus> {
        let (channel, mut news) = opened
            .as_mut()
            .map(|opened| (&*opened.channel, &mut opened.news))
            .unzip();
        let reporting = OptionFuture::from(channel.map(|channel| self.report_on(channel)));
        tokio::pin!(reporting);

        loop {
            let next_news = OptionFuture::from(news.as_mut().map(|news| news.recv()));
            let message = tokio::select! {
                // A rank's end must not overtake the news that it has opened the channel.
                biased;
                Some(Some(news)) = next_news => ToSupervisor::Up(news),
                Ok(()) = admission.directives.changed() => {
                    ToSupervisor::Directive(admission.directives.borrow_and_update().clone())
                }
                Ok(message) = admission.messages.recv() => ToSupervisor::Down(message),
                Some(never) = &mut reporting, if channel.is_some() => match never {},
                message = step.receiver.receive(MAX_STEP_MESSAGE_BYTES) => match message? {
                    FromSupervisor::RankEnded(rank) => {
                        let has_finalized = channel.is_some_and(|channel| channel.has_finalized(rank));
                        ToSupervisor::HasFinalized(has_finalized)
                    }
                    FromSupervisor::Status(status) if status.is_over => return Ok(status),
                    FromSupervisor::Status(status) => {
                        let attempt = step.record.attempt;
                        self.change(|attempts| attempts.hear_step(attempt, status.findings, false));
                        continue;
                    }
                    // The script's own end will say so.
                    FromSupervisor::ShimGone => continue,
                },
            };
            step.sender.send(&message).await?;
        }
    }

    fn end(&self, record: &StepRecord, findings: Findings) {
        let attempt = record.attempt;
        if let Some(fault) = &findings.node_fault {
            tracing::warn!("job {attempt}: {}", fault.why);
        }

        self.change(|attempts| {
            attempts.close_channel(attempt, record.step);
            attempts.hear_step(attempt, findings, true);
        });
    }

    /// Ends a script whose supervisor offers to take another.
    fn keep(&self, mut step: Supervised, findings: Findings) {
        let attempt = step.record.attempt;

        // Inside the change, the attempt can neither get another step nor be forgotten.
        self.change(|attempts| {
            attempts.hear_step(attempt, findings, true);
            match attempts.has_ended_with_one_step(attempt) {
                true => self.leftovers.disown(attempt),
                false => step.terms = None,
            }
            self.waiting.add(step);
        });
    }

    /// Never returns.
    pub(super) async fn dismiss_waiting_supervisors(self: &Arc<Self>) {
        loop {
            for step in self.waiting.overdue().await {
                tokio::spawn(self.clone().dismiss(step));
            }
        }
    }

    pub(super) async fn dismiss(self: Arc<Self>, mut step: Supervised) {
        step.release().await;
        let receiver = &mut step.receiver;
        let leaving = async { while receiver.receive_frame(1 << 20).await.is_ok() {} };
        let _timed_out = timeout(LEAVES_WITHIN, leaving).await;

        // The supervisor may have been killed. A shim that cannot be is no reason to drain the node.
        let workspace = step.record.workspace.clone();
        let _ = spawn_blocking(move || workspace.destroy()).await;

        let attempt = step.record.attempt;
        self.leftovers.add(&step.files, &step.record);
        if !lock(&self.attempts).has(attempt) {
            self.leftovers.remove(attempt);
        }
    }

    /// Takes the end from the step's file, or else does what a killed supervisor has left undone.
    async fn end_without_supervisor(&self, files: &StepFiles, record: StepRecord) {
        let StepRecord { attempt, step, .. } = record;
        let workspace = record.workspace.clone();
        let destroyed = spawn_blocking(move || workspace.destroy()).await;

        let written = files.read().ok().flatten();
        let written = written.filter(|written| written.attempt == attempt);
        if let Some(findings) = written.and_then(|written| written.findings) {
            return self.end(&record, findings);
        }

        tracing::warn!("a supervisor of job {attempt} is gone");
        let node = self.membership.name();
        let mut findings = Findings::default();
        if record.workspace.ends_job {
            let fault = Fault::new(node, Blame::Interruption, "the job's supervisor was killed");
            findings = Findings::failed(fault, now_micros());
        }
        if let Ok(Err(error)) = destroyed {
            let why = format!("its processes cannot be killed: {error}");
            findings.node_fault = Some(Fault::new(node, Blame::Node, why));
        }

        self.change(|attempts| {
            attempts.close_channel(attempt, step);
            attempts.fail_step(attempt, findings);
        });
    }
}
