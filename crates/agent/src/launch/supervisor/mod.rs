//! The process that sees a step through on this node, with or without an agent.
//!
//! It keeps the agent's user, so a job cannot signal it. It pauses the step when the lease runs
//! out, even if the agent hangs or is gone. It starts its shim at once, and both wait for a task.
//! After a short script that has left nothing behind, both wait for the same user's next one.
//!
//! | Module | Job |
//! |---|---|
//! | `agent` | Take directives from whichever agent connects, and tell it the findings |
//! | `confinement` | Hold the processes to the job's CPUs, memory and number of processes |
//! | `echoes` | Drop the second copy of a signal for the whole job |
//! | `local` | Start, pause, measure and kill this node's processes |
//! | `relay` | Be a member of the step's tree |
//! | `shim_process` | Start the shim, and keep it between scripts |

mod agent;
mod confinement;
mod echoes;
mod local;
mod relay;
mod shim_process;

use std::{
    cell::{Cell, RefCell},
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::net::UnixStream,
    },
    rc::Rc,
    time::Duration,
};

use anyhow::Result;
use nix::{sys::prctl, unistd::setsid};
use tokio::{task::spawn_blocking, time::sleep};
use wikigate_host::now_micros;
use wikigate_wire::{
    self as wire, Connection, Connector, EndReport, Fault, GatewayRequest, RefusalKind,
    launch::{MAX_STEP_MESSAGE_BYTES, Up},
    link::{End, Findings, Usage},
};

use self::{agent::AgentLink, confinement::Confinement, shim_process::Shim};
use super::{
    control::{self, Config, StepStatus, Task},
    state::StepRecord,
    tree::{Builder, Inbox},
    workspace::Workspace,
};

/// How long an agent gets to take a job's end, before and between calls to the gateway.
const AGENT_TAKES_WITHIN: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_secs(8);
/// The gateway has usually stored an end by then, so that the node's disk need not.
const SYNC_AFTER: Duration = Duration::from_millis(30);

/// What the parts of a supervisor share.
struct Step {
    config: Rc<Config>,
    agent: Rc<AgentLink>,
    task: Task,
    confinement: Rc<Confinement>,
    findings: RefCell<Findings>,
    /// What the shim has used for earlier scripts, if it has run any.
    earlier_cpu_time: Option<Duration>,
    /// The shim may have a message that it has not read.
    has_told_shim: Cell<bool>,
    was_paused: Cell<bool>,
    /// All that the shim has used, if it has offered to take another script.
    shims_offer: Cell<Option<Usage>>,
    /// All the CPU time that the shim has used, if it is kept.
    kept_after: Cell<Option<Duration>>,
}

pub(super) fn main() -> Result<()> {
    // A Ctrl-C on the agent's terminal is not meant for the jobs.
    setsid()?;
    prctl::set_child_subreaper(true)?;

    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(async {
        let shim = Shim::start()?;
        let served = serve(&shim).await;
        shim.retire().await;
        served
    })
}

async fn serve(shim: &Shim) -> Result<()> {
    let mut sockets = control::receive_sockets()?.into_iter();
    let Some(listener) = sockets.next() else {
        return Ok(());
    };
    shim.begin_work();

    let input = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    input.set_nonblocking(true)?;
    let (sender, mut receiver) = wire::split(tokio::net::UnixStream::from_std(input)?);
    let config: Rc<Config> = Rc::new(receiver.receive(MAX_STEP_MESSAGE_BYTES).await?);

    let agent = Rc::new(AgentLink::default());
    tokio::select! {
        biased;
        Err(error) = agent.serve((sender, receiver), listener, &config.node) => Err(error),
        done = supervise(&config, &agent, shim, sockets.next()) => done,
    }
}

/// Sees the first step through, and any scripts that follow it.
async fn supervise(
    config: &Rc<Config>,
    agent: &Rc<AgentLink>,
    shim: &Shim,
    mut parent: Option<OwnedFd>,
) -> Result<()> {
    let mut last: Option<Step> = None;
    let mut next_task = agent.next_task().await;

    while let Some(task) = next_task {
        let step = Step::new(config, agent, task, last.take());
        let step = last.insert(step);
        match (&step.task.tree, parent.take()) {
            (Some(place), Some(parent)) => relay::run(step, place, parent, shim).await?,
            _ => run_script(step, shim).await,
        }
        next_task = step.finish(shim).await;
    }
    Ok(())
}

async fn run_script(step: &Step, shim: &Shim) {
    let mut tree = Builder::new();
    let branch = tree.add(0);
    let (mut inbox, _outbox) = tree.finish();

    let running = local::run(step, shim, branch, std::future::pending());
    tokio::join!(running, follow_script(step, &mut inbox));
}

async fn follow_script(step: &Step, inbox: &mut Inbox) {
    loop {
        match inbox.next().await {
            // A script that had ended before the order to stop reached it has ended by itself.
            Up::ScriptEnded {
                status,
                was_terminated,
            } if !was_terminated || !step.agent.is_stopping() => {
                step.end_with(End::Exited(status));
            }
            Up::Interrupted(fault)
            | Up::Failed {
                fault: Some(fault), ..
            } => step.fail_with(fault),
            Up::Failed { message, .. } if !step.agent.is_stopping() => {
                step.end_with(End::Failed(message))
            }
            Up::Done => return,
            _ => {}
        }
    }
}

impl Step {
    fn new(config: &Rc<Config>, agent: &Rc<AgentLink>, task: Task, last: Option<Self>) -> Self {
        let earlier_cpu_time = last.as_ref().and_then(|last| last.kept_after.get());

        // Limits that are in force need not be set again.
        let cgroup = &task.record.workspace.cgroup;
        let confinement = match last.filter(|last| last.workspace().cgroup == *cgroup) {
            Some(last) => last.confinement,
            None => Rc::new(Confinement::new(config, &task)),
        };

        Self {
            config: config.clone(),
            agent: agent.clone(),
            task,
            confinement,
            findings: RefCell::default(),
            earlier_cpu_time,
            has_told_shim: Cell::default(),
            was_paused: Cell::default(),
            shims_offer: Cell::default(),
            kept_after: Cell::default(),
        }
    }

    fn workspace(&self) -> &Workspace {
        &self.task.record.workspace
    }

    /// Takes the earlier scripts off what the shim has used. They were too small to matter for the peak.
    fn own_part_of(&self, total: Usage) -> Usage {
        let earlier = self.earlier_cpu_time.unwrap_or_default();
        Usage {
            cpu_time: total.cpu_time.saturating_sub(earlier),
            ..total
        }
    }

    fn end_with(&self, end: End) {
        self.findings.borrow_mut().add(Findings {
            end: Some(end),
            ended_at: Some(now_micros()),
            ..Findings::default()
        });
    }

    fn fail_with(&self, fault: Fault) {
        let failed = Findings::failed(fault, now_micros());
        self.findings.borrow_mut().add(failed);
        self.publish();
    }

    /// Tells the agent what has been found so far.
    fn publish(&self) {
        let findings = Findings {
            usage: None,
            ..self.findings.borrow().clone()
        };
        self.agent.publish(StepStatus {
            findings,
            ..StepStatus::default()
        });
    }

    /// Makes sure that the findings are not lost with this process. Returns the next script, if
    /// one comes.
    async fn finish(&self, shim: &Shim) -> Option<Task> {
        let mut findings = self.findings.take();
        findings.ended_at.get_or_insert_with(now_micros);

        let files = &self.config.files;
        let record = StepRecord {
            findings: Some(findings.clone()),
            ..self.task.record.clone()
        };
        let is_written = !files.is_forgotten() && files.write(&record).is_ok();

        let takes_script = self.kept_after.get().is_some();
        self.agent.publish(StepStatus {
            findings: findings.clone(),
            is_over: true,
            takes_script,
        });

        let ending = async {
            tokio::join!(self.sync(&findings), self.deliver(&findings, is_written));
        };
        if !takes_script {
            ending.await;
            return None;
        }

        // A next script means that the gateway has stored this one's end.
        let waiting = self.await_script(shim);
        tokio::pin!(ending, waiting);
        tokio::select! {
            biased;
            task = &mut waiting => match task {
                Some(task) => Some(task),
                None => {
                    ending.await;
                    None
                }
            },
            () = &mut ending => waiting.await,
        }
    }

    /// If none comes, this removes what was kept for it.
    async fn await_script(&self, shim: &Shim) -> Option<Task> {
        let task = tokio::select! {
            biased;
            task = self.agent.next_task() => task,
            () = shim.emptied.cancelled() => {
                self.agent.withdraw_offer();
                self.agent.next_task().await
            }
        };

        if task.is_none() {
            shim.retire().await;
            local::remove_workspace(self);
        }
        task
    }

    async fn sync(&self, findings: &Findings) {
        if findings.end.is_none() {
            return;
        }

        sleep(SYNC_AFTER).await;
        let files = &self.config.files;
        if !files.is_forgotten() {
            let files = files.clone();
            // This fails if the gateway has stored the end meanwhile, and the file is gone.
            let _ = spawn_blocking(move || files.sync()).await;
        }
    }

    /// Returns once an agent has the findings, or is sure to get them.
    async fn deliver(&self, findings: &Findings, is_written: bool) {
        let ends_job = findings.end.is_some();
        let without_agent = async {
            let mut pause = AGENT_TAKES_WITHIN;
            sleep(pause).await;

            while !self.config.files.is_forgotten() {
                let is_told = !ends_job || self.tell_gateway(findings).await;
                if is_told && is_written {
                    return;
                }
                sleep(pause).await;
                pause = (pause * 2).min(LONGEST_RETRY);
            }
        };

        tokio::select! {
            () = self.agent.received() => {}
            () = without_agent => {}
        }
    }

    /// If the agent stays away, the gateway would take the node for lost and run the job again.
    /// Returns whether there is no need to try again.
    async fn tell_gateway(&self, findings: &Findings) -> bool {
        let request = GatewayRequest::JobEnded(Box::new(EndReport {
            node: self.config.node.clone(),
            attempt: self.task.record.attempt,
            findings: findings.clone(),
            clock: now_micros(),
        }));
        let Ok(connector) = Connector::new(&self.config.own_credentials) else {
            return true;
        };

        match Connection::to_any_gateway::<()>(&connector, &self.config.gateways, &request).await {
            Ok(_) => true,
            Err(error) => error.is_refusal(RefusalKind::Denied),
        }
    }
}
