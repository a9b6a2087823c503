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
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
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
    mut input: UnixStream,
    task: &Task,
    sockets: &[BorrowedFd<'_>],
) -> Result<()> {
    {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_SOCKETS))];
        let mut rights = SendAncillaryBuffer::new(&mut space);
        rights.push(SendAncillaryMessage::ScmRights(sockets));
        sendmsg(
            &input,
            &[IoSlice::new(&[0])],
            &mut rights,
            SendFlags::NOSIGNAL,
        )?;
    }

    Ok(input.write_all(Encoded::new(task)?.bytes()).await?)
}

/// `None` if the agent has stopped before it had a step for this process.
pub(super) fn receive_task() -> Result<Option<(Task, Vec<OwnedFd>)>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_SOCKETS))];
    let mut rights = RecvAncillaryBuffer::new(&mut space);
    let first_byte = &mut [0];
    let buffers = &mut [IoSliceMut::new(first_byte)];
    recvmsg(
        io::stdin().as_fd(),
        buffers,
        &mut rights,
        RecvFlags::CMSG_CLOEXEC,
    )?;

    let Some(RecvAncillaryMessage::ScmRights(sockets)) = rights.drain().next() else {
        return Ok(None);
    };
    let sockets = sockets.collect();

    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes)?;
    Ok(Some((Encoded::from_bytes(bytes.into()).decode()?, sockets)))
}
