//! The process that sees one step through on this node, with or without an agent.
//!
//! It keeps the agent's user, so a job cannot signal it. It pauses the step when the lease runs
//! out, even if the agent hangs or is gone. It starts its shim at once, and both wait for a task.
//! After a short script that has left nothing behind, both wait for the same user's next one.
//!
//! | Module | Job |
//! |---|---|
//! | `agent` | Take directives from whichever agent connects, and tell it the findings |
//! | `confinement` | Hold the processes to the job's CPUs, memory and number of processes |
//! | `local` | Start, pause, measure and kill this node's processes |
//! | `relay` | Be a member of the step's tree |
//! | `shim_process` | Start the shim, and keep it between scripts |

mod agent;
mod confinement;
mod local;
mod relay;
mod shim_process;

use std::{
    cell::{Cell, RefCell},
    fs::File,
    os::fd::OwnedFd,
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use nix::{sys::prctl, unistd::setsid};
use tokio::time::{sleep, timeout};
use wikigate_host::now_micros;
use wikigate_wire::{
    Connector, EndReport, Fault, GatewayRequest, RefusalKind,
    launch::{Launch, Up, Work},
    link::{End, Findings, Usage},
};

use self::{agent::AgentLink, confinement::Confinement, shim_process::Shim};
use super::{
    control::{self, Task},
    state::StepFiles,
    tree::{Builder, Inbox},
};
use crate::membership::open_to_any;

/// How long an agent gets to take a job's end, before and between calls to the gateway.
const AGENT_TAKES_WITHIN: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_secs(8);
/// The gateway has usually stored an end by then, so that the node's disk need not.
const SYNC_AFTER: Duration = Duration::from_millis(30);

/// What the parts of a supervisor share.
struct Step {
    task: Task,
    launch: Launch,
    agent: AgentLink,
    confinement: Confinement,
    findings: RefCell<Findings>,
    /// What the shim has used for earlier scripts, if it has run any.
    earlier_cpu_time: Option<Duration>,
    /// The shim may have a message that it has not read.
    has_told_shim: Cell<bool>,
    /// All that the shim has used, if it has offered to take another script.
    shims_offer: Cell<Option<Usage>>,
    /// The next step's `earlier_cpu_time`, if the shim is kept.
    kept_after: Cell<Option<Duration>>,
    unsynced_ends: mpsc::Sender<UnsyncedEnd>,
}

struct UnsyncedEnd {
    files: StepFiles,
    file: File,
    due: Instant,
}

pub(super) fn main() -> Result<()> {
    // A Ctrl-C on the agent's terminal is not meant for the jobs.
    setsid()?;
    prctl::set_child_subreaper(true)?;

    let shim = Shim::start()?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;

    let (unsynced_ends, to_sync) = mpsc::channel();
    let syncing = thread::spawn(move || to_sync.into_iter().for_each(sync));

    let mut earlier_cpu_time = None;
    while let Some((task, sockets)) = control::receive_task()? {
        let cgroup = task.workspace.cgroup.clone();
        let supervising = supervise(
            task,
            sockets,
            &shim,
            earlier_cpu_time,
            unsynced_ends.clone(),
        );
        earlier_cpu_time = runtime.block_on(supervising)?;

        let is_kept = earlier_cpu_time.is_some() && shim.begin_waiting(cgroup);
        if !is_kept || control::ask_for_task().is_err() {
            break;
        }
    }

    drop(unsynced_ends);
    // A panic there has been reported already.
    let _ = syncing.join();
    // A shim in a wait that no signal ends must not keep this process too.
    let _ = runtime.block_on(async { timeout(LONGEST_RETRY, shim.retire()).await });
    Ok(())
}

fn sync(end: UnsyncedEnd) {
    thread::sleep(end.due.saturating_duration_since(Instant::now()));
    if !end.files.is_forgotten() {
        // This fails if the gateway has stored the end meanwhile, and the files are gone.
        let _ = end.files.sync(&end.file);
    }
}

/// Returns the CPU time that the shim has used in all, if it is kept for another script.
async fn supervise(
    task: Task,
    sockets: Vec<OwnedFd>,
    shim: &Shim,
    earlier_cpu_time: Option<Duration>,
    unsynced_ends: mpsc::Sender<UnsyncedEnd>,
) -> Result<Option<Duration>> {
    let mut sockets = sockets.into_iter();
    let listener = sockets.next().context("the task came without a listener")?;
    let step = Step {
        launch: task.start.launch.decode()?,
        agent: AgentLink::default(),
        confinement: Confinement::new(&task),
        findings: RefCell::default(),
        earlier_cpu_time,
        has_told_shim: Cell::default(),
        shims_offer: Cell::default(),
        kept_after: Cell::default(),
        unsynced_ends,
        task,
    };

    let working = async {
        match (&step.launch.work, sockets.next()) {
            (Work::Ranks(_, mapping), Some(parent)) => {
                relay::run(&step, mapping, parent, shim).await?
            }
            _ => run_script(&step, shim).await,
        }
        step.finish().await;
        Ok(step.kept_after.get())
    };
    tokio::select! {
        done = working => done,
        Err(error) = step.agent.serve(listener, &step.task) => Err(error),
    }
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
        self.agent.publish(findings, false);
    }

    /// Makes sure that the findings are not lost with this process.
    async fn finish(&self) {
        let mut findings = self.findings.take();
        findings.ended_at.get_or_insert_with(now_micros);

        let files = &self.task.files;
        let written = files.end(&findings);
        self.agent.publish(findings.clone(), true);
        let is_taken = timeout(AGENT_TAKES_WITHIN, self.agent.received())
            .await
            .is_ok();

        let ends_job = findings.end.is_some();
        let is_written = written.is_ok();
        if let Some(file) = written.ok().filter(|_| ends_job) {
            let files = files.clone();
            let due = Instant::now() + SYNC_AFTER;
            // The thread that receives it outlives every step.
            let _ = self.unsynced_ends.send(UnsyncedEnd { files, file, due });
        }
        if is_taken || (is_written && !ends_job) {
            return;
        }

        let delivering = async {
            let mut pause = AGENT_TAKES_WITHIN;
            while !files.is_forgotten() {
                if ends_job && self.tell_gateway(&findings).await && is_written {
                    return;
                }
                sleep(pause).await;
                pause = (pause * 2).min(LONGEST_RETRY);
            }
        };
        tokio::select! {
            () = self.agent.received() => {}
            () = delivering => {}
        }
    }

    /// If the agent stays away, the gateway would take the node for lost and run the job again.
    /// Returns whether there is no need to try again.
    async fn tell_gateway(&self, findings: &Findings) -> bool {
        let request = GatewayRequest::JobEnded(Box::new(EndReport {
            node: self.task.node.clone(),
            attempt: self.launch.attempt,
            findings: findings.clone(),
            clock: now_micros(),
        }));
        let Ok(connector) = Connector::new(&self.task.own_credentials) else {
            return true;
        };

        match open_to_any::<()>(&self.task.gateways, &connector, &request).await {
            Ok(_) => true,
            Err(error) => error.is_refusal(RefusalKind::Denied),
        }
    }
}
