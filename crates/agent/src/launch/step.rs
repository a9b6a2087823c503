//! The start of a step on this node: the agent checks its ticket, and gives it to a supervisor.

use std::{
    os::fd::{AsFd, OwnedFd},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use tokio::{
    net::UnixStream,
    time::{Instant, timeout, timeout_at},
};
use wikigate_host::{lock, now_micros};
use wikigate_wire::{
    self as wire, Blame, Connection, Fault, Receiver, Sender,
    launch::{Launch, MAX_STEP_MESSAGE_BYTES, Start, Ticket, Up, Work},
    link::{Findings, NodeShare},
};

use super::{
    Launcher,
    account::Account,
    attempts::{Admission, Hook, NotAdmitted},
    budgets::StepGrant,
    container::Cgroup,
    control::{self, Config, Task, ToSupervisor, TreePlace},
    reuse::Terms,
    state::StepRecord,
    supervision::Supervised,
    user_folder::{JobFolder, Owner},
    workspace::Workspace,
};

/// How long a launch waits for the gateway's orders, which reach this node by another way.
const ORDERS_WITHIN: Duration = Duration::from_secs(20);
/// How long a parent gets to read how a step ended.
pub(super) const LAST_WORDS_WITHIN: Duration = Duration::from_secs(2);

/// A step that this node may run.
struct Admitted {
    start: Start,
    launch: Launch,
    ticket: Ticket,
    admission: Admission,
    /// A script needs none.
    grant: Option<StepGrant>,
}

/// The way from a supervisor to the member of the tree above it.
struct Parent {
    socket: OwnedFd,
    role: Option<String>,
}

impl Launcher {
    pub(super) async fn run_script(self: Arc<Self>, start: Start) -> Result<()> {
        let (launch, ticket) = self.check_ticket(&start)?;
        let admission = self.admit(&launch).await?;
        let admitted = Admitted {
            start,
            launch,
            ticket,
            admission,
            grant: None,
        };
        Ok(self.launch(admitted, None).await?)
    }

    /// Takes part in a step of ranks, for the member of its tree that is above this node. `socket`
    /// is the one under its connection.
    pub(crate) async fn run_ranks(
        self: &Arc<Self>,
        mut connection: Connection,
        socket: Option<OwnedFd>,
        start: Start,
    ) -> Result<()> {
        // The parent begins TLS anew only once it is told to, so the supervisor can start first.
        let (socket, to_supervisor) = match socket.filter(|_| start.allows_hand_over) {
            Some(socket) => (socket, None),
            None => {
                let (ours, theirs) = UnixStream::pair()?;
                (theirs.into_std()?.into(), Some(ours))
            }
        };
        let admitted = match self.admit_ranks(start).await {
            Ok(admitted) => admitted,
            Err(error) => return self.refuse(connection, error).await,
        };

        let role = to_supervisor
            .is_none()
            .then(|| connection.peer.role.to_string());
        if let Err(fault) = self.launch(admitted, Some(Parent { socket, role })).await {
            return self.refuse(connection, fault.into()).await;
        }

        let Some(to_supervisor) = to_supervisor else {
            return Ok(connection.sender.send(&Up::HandOver).await?);
        };
        let (mut sender, mut receiver) = wire::split(to_supervisor);
        tokio::select! {
            () = copy_frames(&mut connection.receiver, &mut sender) => Ok(()),
            () = copy_frames(&mut receiver, &mut connection.sender) => Ok(()),
        }
    }

    async fn admit_ranks(&self, start: Start) -> Result<Admitted> {
        let (launch, ticket) = self.check_ticket(&start)?;
        let Work::Ranks(_, mapping) = &launch.work else {
            bail!("a script starts only on the gateway's own link");
        };
        // The list of hops is not sealed, and this node connects to them.
        ensure!(
            start.below.len() < mapping.counts().count(),
            "it lists more nodes than the step has"
        );

        let grant = Some(self.budgets.add_step(&launch.user)?);
        let admission = self.admit(&launch).await;
        let admission = admission.map_err(|error| self.fault(Blame::Interruption, error))?;
        Ok(Admitted {
            start,
            launch,
            ticket,
            admission,
            grant,
        })
    }

    fn check_ticket(&self, start: &Start) -> Result<(Launch, Ticket)> {
        let ticket = start.ticket.open(self.membership.node_key())?;
        ensure!(
            ticket.launch_hash == Ticket::hash_of(&start.launch),
            "the ticket is for another launch"
        );

        if ticket.incarnation != self.incarnation {
            bail!(self.fault(
                Blame::Interruption,
                "it has restarted since the ticket was made"
            ));
        }
        Ok((start.launch.decode()?, ticket))
    }

    async fn admit(&self, launch: &Launch) -> Result<Admission, NotAdmitted> {
        let mut changes = self.changes.subscribe();
        let deadline = Instant::now() + ORDERS_WITHIN;
        loop {
            let admitted = lock(&self.attempts).admit(launch.attempt, launch.step);
            match admitted {
                Err(NotAdmitted::Preparing) => drop(changes.changed().await),
                Err(NotAdmitted::Unknown) => {
                    let changed = timeout_at(deadline, changes.changed()).await;
                    if changed.is_err() || Instant::now() > deadline {
                        return admitted;
                    }
                }
                decided => return decided,
            }
        }
    }

    async fn launch(self: &Arc<Self>, step: Admitted, parent: Option<Parent>) -> Result<(), Fault> {
        let Admitted {
            start,
            launch,
            ticket,
            mut admission,
            grant,
        } = step;
        let ends_job = match &launch.work {
            Work::Script(_) => true,
            Work::Ranks(ranks, _) => ranks.ends_job && ticket.position == 0,
        };

        // No rank starts before the task is sent, so the channel is there in time.
        let channel = self.channel_for(&launch, ticket.position);

        let starting = async {
            let tree = self.tree_place(&start, &launch, &ticket, parent.as_ref());
            let tree = tree.await?;

            let share = admission.directives.borrow().share.clone();
            let reused = self.reuse_supervisor(&launch, &share)?;
            let has_taken_spare = reused.is_none();
            let mut step = match reused {
                Some(step) => step,
                None => {
                    self.new_supervisor(&launch, share, ends_job, parent)
                        .await?
                }
            };

            let task = ToSupervisor::Task(Box::new(Task {
                record: step.record.clone(),
                start,
                ticket,
                directive: admission.directives.borrow_and_update().clone(),
                may_keep_shim: self.may_keep_shim(&launch),
                tree,
            }));
            // A supervisor that has died is noticed when it is listened to.
            let _ = step.sender.send(&task).await;
            Ok((step, has_taken_spare))
        };
        let started = starting.await;
        let (step, has_taken_spare) =
            started.map_err(|error| self.fail(&launch, ends_job, error))?;

        let launcher = self.clone();
        tokio::spawn(async move {
            launcher.follow(step, admission, channel).await;
            drop(grant);

            if has_taken_spare {
                launcher.replace_spare().await;
            }
        });
        Ok(())
    }

    async fn tree_place(
        &self,
        start: &Start,
        launch: &Launch,
        ticket: &Ticket,
        parent: Option<&Parent>,
    ) -> Result<Option<TreePlace>> {
        let Work::Ranks(_, mapping) = &launch.work else {
            return Ok(None);
        };

        let mut member_credentials = None;
        if !start.below.is_empty() {
            let credentials = self.membership.member_credentials(ticket.generation).await;
            member_credentials =
                Some(credentials.map_err(|error| self.fault(Blame::Interruption, error))?);
        }

        Ok(Some(TreePlace {
            mapping: mapping.clone(),
            member_credentials,
            parent_role: parent.and_then(|parent| parent.role.clone()),
        }))
    }

    fn reuse_supervisor(
        self: &Arc<Self>,
        launch: &Launch,
        share: &NodeShare,
    ) -> Result<Option<Supervised>> {
        if !matches!(launch.work, Work::Script(_)) {
            return Ok(None);
        }

        let attempts = lock(&self.attempts);
        let Some(mut step) = self.waiting.take(launch, share, |it| attempts.has(it)) else {
            return Ok(None);
        };
        drop(attempts);

        match self.next_record(&step, launch) {
            Ok(record) => {
                step.record = record;
                self.leftovers.add(&step.files, &step.record);
                Ok(Some(step))
            }
            Err(error) => {
                tokio::spawn(self.clone().dismiss(step));
                Err(error)
            }
        }
    }

    /// From its second script on, a supervisor keeps one cgroup, which is named after no job.
    fn next_record(&self, last: &Supervised, launch: &Launch) -> Result<StepRecord> {
        let workspace = &last.record.workspace;
        let job_folder = JobFolder::new(&self.state_dir, launch, workspace.owner)?;
        let cgroups = self.cgroups.as_ref();
        let job_cgroup = cgroups.map(|cgroups| cgroups.of_scripts(&last.files.name));

        let record = StepRecord {
            attempt: launch.attempt,
            step: launch.step,
            workspace: workspace.next(job_folder, self.step_cgroup(launch, job_cgroup)),
            findings: None,
        };
        last.files.write(&record)?;
        Ok(record)
    }

    /// An epilog expects none of the user's processes, and may kill any that it finds.
    fn may_keep_shim(&self, launch: &Launch) -> bool {
        let has_epilog = self.hooks.iter().any(|(hook, _)| *hook == Hook::Epilog);
        let is_script = matches!(launch.work, Work::Script(_));
        is_script && !has_epilog && self.waiting.note_script(launch.attempt)
    }

    async fn new_supervisor(
        &self,
        launch: &Launch,
        share: NodeShare,
        ends_job: bool,
        parent: Option<Parent>,
    ) -> Result<Supervised> {
        let account = Account::admit(launch, self.access.clone()).await;
        let account = account.map_err(|(blame, error)| self.fault(blame, error))?;

        let cgroups = self.cgroups.as_ref();
        let job_cgroup = cgroups.map(|cgroups| cgroups.of_job(launch.attempt));
        let cgroup = self.step_cgroup(launch, job_cgroup);
        let job_folder = JobFolder::new(&self.state_dir, launch, Owner::of(&account))?;
        let record = StepRecord {
            attempt: launch.attempt,
            step: launch.step,
            workspace: Workspace::new(launch, job_folder, cgroup, ends_job)?,
            findings: None,
        };

        let files = self.folder.new_step()?;
        self.leftovers.add(&files, &record);
        files.write(&record)?;
        let listener = files.listen()?;

        let input = self.spare.take()?;
        let mut sockets = vec![listener.as_fd()];
        sockets.extend(parent.as_ref().map(|parent| parent.socket.as_fd()));
        let sent = control::send_sockets(&input, &sockets).context("the supervisor takes no task");
        sent.map_err(|error| self.fault(Blame::Interruption, error))?;

        let mut step = Supervised::new(input, files.clone(), record)?;
        step.sender.queue(&Config {
            node: self.membership.name().clone(),
            account,
            open_files: self.budgets.open_files,
            machine: self.machine.clone(),
            files,
            gateways: self.gateways.clone(),
            own_credentials: self.membership.own_credentials().clone(),
        })?;
        if matches!(launch.work, Work::Script(_)) {
            step.terms = Some(Terms::after(launch, share));
        }
        Ok(step)
    }

    /// It is inside `job_cgroup`, unless an earlier step of the attempt has chosen another.
    fn step_cgroup(&self, launch: &Launch, job_cgroup: Option<Cgroup>) -> Option<Cgroup> {
        let job_cgroup = self.leftovers.job_cgroup(launch.attempt, job_cgroup?);
        Some(job_cgroup.of_step(launch.step))
    }

    /// Ends an admitted step that got no supervisor. What has no other blame is the node's.
    fn fail(&self, launch: &Launch, ends_job: bool, error: anyhow::Error) -> Fault {
        let fault = error
            .downcast()
            .unwrap_or_else(|error| self.fault(Blame::Node, error));
        tracing::warn!("job {} cannot start: {}", launch.attempt, fault.why);

        let mut findings = match ends_job {
            true => Findings::failed(fault.clone(), now_micros()),
            false => Findings::default(),
        };
        findings.node_fault =
            Some(fault.clone()).filter(|fault| fault.blame != Blame::Interruption);

        self.change(|attempts| attempts.fail_step(launch.attempt, findings));
        fault
    }

    async fn refuse(&self, mut parent: Connection, error: anyhow::Error) -> Result<()> {
        let refusal = match error.downcast() {
            Ok(fault) => Up::fault(fault),
            Err(error) => {
                let message = format!("{} refuses the step: {error:#}", self.membership.name());
                tracing::warn!("{message}");
                Up::failed(message)
            }
        };
        parent.sender.send(&refusal).await?;
        parent.sender.send(&Up::Done).await?;

        // To close with unread messages would reset the connection, and could lose the refusal.
        let draining = async { while parent.receiver.receive_frame(1 << 20).await.is_ok() {} };
        let _timed_out = timeout(LAST_WORDS_WITHIN, draining).await;
        Ok(())
    }

    fn fault(&self, blame: Blame, why: impl std::fmt::Display) -> Fault {
        Fault::new(self.membership.name(), blame, why)
    }
}

/// For a parent of release 0.2, whose step passes through the agent.
async fn copy_frames(from: &mut Receiver, to: &mut Sender) {
    while let Ok(frame) = from.receive_frame(MAX_STEP_MESSAGE_BYTES).await {
        if to.send_frame(&frame).await.is_err() {
            // What the other side has said last is still to be copied.
            return std::future::pending().await;
        }
    }
}
