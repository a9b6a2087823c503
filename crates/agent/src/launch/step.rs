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
    link::Findings,
};

use super::{
    Launcher,
    account::Account,
    attempts::{Admission, NotAdmitted},
    budgets::StepGrant,
    control::{self, Task},
    spare::ScriptOwner,
    state::Workspace,
    supervision,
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
            admission,
            grant,
        } = step;
        let ends_job = match &launch.work {
            Work::Script(_) => true,
            Work::Ranks(ranks, _) => ranks.ends_job && ticket.position == 0,
        };

        let started = self
            .start_supervisor(start, &launch, ticket, ends_job, parent)
            .await;
        started.map_err(|error| self.fail(&launch, ends_job, error))?;

        let files = self.folder.step(launch.attempt, launch.step);
        let following = supervision::follow(self.clone(), launch.attempt, files, admission);
        tokio::spawn(async move {
            following.await;
            drop(grant);
        });
        Ok(())
    }

    async fn start_supervisor(
        &self,
        start: Start,
        launch: &Launch,
        ticket: Ticket,
        ends_job: bool,
        parent: Option<Parent>,
    ) -> Result<()> {
        let account = Account::admit(launch, self.access.clone()).await;
        let account = account.map_err(|(blame, error)| self.fault(blame, error))?;

        let mut member_credentials = None;
        if !start.below.is_empty() {
            let credentials = self.membership.member_credentials(ticket.generation).await;
            member_credentials =
                Some(credentials.map_err(|error| self.fault(Blame::Interruption, error))?);
        }

        let job_cgroup = self
            .cgroups
            .as_ref()
            .map(|cgroups| cgroups.of_job(launch.attempt));
        let cgroup = job_cgroup.map(|job| job.of_step(launch.step));
        // Launchers copy the first node's TMPDIR to all ranks, so it must be the same on every node.
        // Only agents that share a machine need folders of their own.
        let agent = self.state_dir.to_string_lossy();
        let workspace = Workspace::new(&agent, launch, &account, cgroup, ends_job)?;
        let files = self.folder.step(launch.attempt, launch.step);
        let listener = files.begin(&workspace)?;

        let owner = matches!(launch.work, Work::Script(_)).then(|| ScriptOwner {
            account: account.clone(),
            rlimits: launch.context.rlimits.clone(),
        });
        let task = Task {
            node: self.membership.name().clone(),
            start,
            ticket,
            account,
            open_files: self.budgets.open_files,
            machine: self.machine.clone(),
            workspace,
            files,
            gateways: self.gateways.clone(),
            own_credentials: self.membership.own_credentials().clone(),
            member_credentials,
            parent_role: parent.as_ref().and_then(|parent| parent.role.clone()),
        };
        let mut sockets = vec![listener.as_fd()];
        sockets.extend(parent.as_ref().map(|parent| parent.socket.as_fd()));

        let mut pair = self.spare.take(owner)?;
        let sent = control::send_task(&mut pair.input, &task, &sockets).await;
        let sent = sent.context("the supervisor takes no task");
        sent.map_err(|error| self.fault(Blame::Interruption, error))?;

        self.spare.take_back(pair);
        Ok(())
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
