//! The process that sees one step through on this node, with or without an agent.
//!
//! It keeps the agent's user, so a job cannot signal it. It pauses the step when the lease runs
//! out, even if the agent hangs or is gone. It starts its shim at once, and both wait for a task.
//!
//! | Module | Job |
//! |---|---|
//! | `agent` | Take directives from whichever agent connects, and tell it the findings |
//! | `confinement` | Hold the processes to the job's CPUs, memory and number of processes |
//! | `local` | Start, pause, measure and kill this node's processes |
//! | `relay` | Be a member of the step's tree |

mod agent;
mod confinement;
mod local;
mod relay;

use std::{cell::RefCell, os::fd::OwnedFd, time::Duration};

use anyhow::{Context, Result};
use nix::{sys::prctl, unistd::setsid};
use tokio::time::{sleep, timeout};
use wikigate_host::now_micros;
use wikigate_wire::{
    Connector, EndReport, Fault, GatewayRequest, RefusalKind,
    launch::{Launch, Up, Work},
    link::{End, Findings},
};

use self::{agent::AgentLink, confinement::Confinement, local::Shim};
use super::{
    control::{self, Task},
    tree::{Builder, Inbox},
};
use crate::membership::open_to_any;

/// How long an agent gets to take a job's end, before and between calls to the gateway.
const AGENT_TAKES_WITHIN: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_secs(8);

/// What the parts of a supervisor share.
struct Step {
    task: Task,
    launch: Launch,
    agent: AgentLink,
    confinement: Confinement,
    findings: RefCell<Findings>,
}

pub(super) fn main() -> Result<()> {
    // A Ctrl-C on the agent's terminal is not meant for the jobs.
    setsid()?;
    prctl::set_child_subreaper(true)?;

    let shim = Shim::start()?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;

    // Without a task, the shim ends with its input, and has started nothing.
    match control::receive_task()? {
        Some((task, sockets)) => runtime.block_on(supervise(task, sockets, shim)),
        None => Ok(()),
    }
}

async fn supervise(task: Task, sockets: Vec<OwnedFd>, shim: Shim) -> Result<()> {
    let mut sockets = sockets.into_iter();
    let listener = sockets.next().context("the task came without a listener")?;
    let step = Step {
        launch: task.start.launch.decode()?,
        agent: AgentLink::default(),
        confinement: Confinement::new(&task),
        findings: RefCell::default(),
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
        Ok(())
    };
    tokio::select! {
        done = working => done,
        Err(error) = step.agent.serve(listener, &step.task) => Err(error),
    }
}

async fn run_script(step: &Step, shim: Shim) {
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
        if let Some(file) = written.as_ref().ok().filter(|_| ends_job) {
            // This fails if the gateway has stored the end already, and the files are gone.
            let _ = files.sync(file);
        }
        if is_taken || (written.is_ok() && !ends_job) {
            return;
        }

        let delivering = async {
            let mut pause = AGENT_TAKES_WITHIN;
            while !files.is_forgotten() {
                if ends_job && self.tell_gateway(&findings).await && written.is_ok() {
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
