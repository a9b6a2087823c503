//! What an agent and a supervisor say to each other.
//!
//! An agent may be a later release than the supervisors that it finds, so these messages may gain
//! only fields with defaults. Each side repeats its whole state on a new connection.

use std::{
    io::{self, IoSlice, IoSliceMut, Read},
    mem::MaybeUninit,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
};

use anyhow::Result;
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, send, sendmsg,
};
use serde::{Deserialize, Serialize};
use tokio::{io::AsyncWriteExt, net::UnixStream};
use wikigate_core::hostlist::Name;
use wikigate_pmi::Rank;
use wikigate_wire::{
    Credentials, Encoded,
    launch::{Down, Launch, Start, Ticket, Up},
    link::{Findings, NodeShare},
};

use super::{
    account::Account,
    clock::Uptime,
    container::Machine,
    state::{StepFiles, Workspace},
};

/// The step's listener for agents, and for ranks the socket to the member above.
const MAX_SOCKETS: usize = 2;

/// All that a supervisor needs to see a step through without an agent.
#[derive(Serialize, Deserialize)]
pub(super) struct Task {
    pub node: Name,
    pub start: Start,
    pub ticket: Ticket,
    pub account: Account,
    /// The job's limit on them.
    pub open_files: u64,
    pub machine: Machine,
    pub workspace: Workspace,
    pub files: StepFiles,
    pub gateways: Vec<String>,
    pub own_credentials: Credentials,
    /// For calling the nodes below, if there are any.
    pub member_credentials: Option<Credentials>,
    /// The name in the certificate of the member above, if it is to be met with TLS again.
    pub parent_role: Option<String>,
}

/// What the steps of an attempt must do now.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Directive {
    /// The processes are paused from this time on.
    pub run_until: Uptime,
    pub stop: Option<Stop>,
    /// Its CPUs may change when a suspended job is resumed.
    #[serde(default)]
    pub share: NodeShare,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) enum Stop {
    /// With SIGTERM first, and with any line for the job's standard error.
    Gently { why: Option<String> },
    /// The job has been given away, so nothing of it may run again.
    AtOnce,
}

#[derive(Serialize, Deserialize)]
pub(super) enum ToSupervisor {
    Directive(Directive),
    /// A signal or a notice from the gateway.
    Down(Down),
    /// News of the rank channel, for the step's root.
    Up(Up),
    /// The answer to [`FromSupervisor::RankEnded`].
    HasFinalized(bool),
    /// The agent has the step's last findings.
    Received,
}

/// The supervisor's first message.
#[derive(Serialize, Deserialize)]
pub(super) struct Greeting {
    pub launch: Encoded<Launch>,
    pub position: u32,
}

#[derive(Serialize, Deserialize)]
pub(super) enum FromSupervisor {
    Status(StepStatus),
    RankEnded(Rank),
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct StepStatus {
    /// They have no usage until the step is over.
    pub findings: Findings,
    pub is_over: bool,
}

/// Gives a task to a supervisor that waits for one on its standard input.
pub(super) async fn send_task(
    input: &mut UnixStream,
    task: &Task,
    sockets: &[BorrowedFd<'_>],
) -> Result<()> {
    {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_SOCKETS))];
        let mut rights = SendAncillaryBuffer::new(&mut space);
        rights.push(SendAncillaryMessage::ScmRights(sockets));
        sendmsg(
            &*input,
            &[IoSlice::new(&[0])],
            &mut rights,
            SendFlags::NOSIGNAL,
        )?;
    }

    let task = Encoded::new(task)?;
    let length = task.bytes().len().to_ne_bytes();
    Ok(input.write_all(&[&length, task.bytes()].concat()).await?)
}

/// Tells the agent that this supervisor can take another script of the same user.
pub(super) fn ask_for_task() -> Result<()> {
    send(io::stdin().as_fd(), &[0], SendFlags::NOSIGNAL)?;
    Ok(())
}

/// `None` if the agent has no step for this process.
pub(super) fn receive_task() -> Result<Option<(Task, Vec<OwnedFd>)>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_SOCKETS))];
    let mut rights = RecvAncillaryBuffer::new(&mut space);
    let first_byte = &mut [0];
    let buffers = &mut [IoSliceMut::new(first_byte)];
    let flags = RecvFlags::CMSG_CLOEXEC;
    match retry_on_intr(|| recvmsg(io::stdin().as_fd(), buffers, &mut rights, flags)) {
        // The agent has closed its end without reading the last request.
        Err(Errno::CONNRESET) => return Ok(None),
        received => received?,
    };

    let Some(RecvAncillaryMessage::ScmRights(sockets)) = rights.drain().next() else {
        return Ok(None);
    };
    let sockets = sockets.collect();

    let mut length = 0usize.to_ne_bytes();
    io::stdin().read_exact(&mut length)?;
    let mut bytes = vec![0; usize::from_ne_bytes(length)];
    io::stdin().read_exact(&mut bytes)?;
    Ok(Some((Encoded::from_bytes(bytes.into()).decode()?, sockets)))
}
