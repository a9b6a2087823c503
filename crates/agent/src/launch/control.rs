//! What an agent and a supervisor say to each other.
//!
//! An agent may be a later release than the supervisors that it finds, so these messages may gain
//! only fields with defaults. Each side repeats its whole state on a new connection.

use std::{
    io::{self, IoSlice, IoSliceMut},
    mem::MaybeUninit,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    time::Duration,
};

use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::{Deserialize, Serialize};
use wikigate_core::hostlist::Name;
use wikigate_pmi::{Mapping, Rank};
use wikigate_wire::{
    Credentials, Encoded,
    launch::{Down, Launch, Start, Ticket, Up},
    link::{Findings, NodeShare},
};

use super::{
    account::Account,
    clock::Uptime,
    container::Machine,
    state::{StepFiles, StepRecord},
};

/// The listener for later agents, and for ranks the socket to the member above.
const MAX_SOCKETS: usize = 2;
/// A busy node gets orders every few milliseconds, and each of them renews its lease.
const LEAST_RENEWAL: Duration = Duration::from_millis(100);

/// The first message to a new supervisor. It holds for all its steps.
#[derive(Serialize, Deserialize)]
pub(super) struct Config {
    pub node: Name,
    pub account: Account,
    /// The job's limit on them.
    pub open_files: u64,
    pub machine: Machine,
    pub files: StepFiles,
    pub gateways: Vec<String>,
    pub own_credentials: Credentials,
}

/// All else that a supervisor needs to see a step through without an agent.
#[derive(Serialize, Deserialize)]
pub(super) struct Task {
    pub record: StepRecord,
    pub start: Start,
    pub ticket: Ticket,
    pub directive: Directive,
    /// The shim may stay for another script.
    pub may_keep_shim: bool,
    /// A script has none.
    pub tree: Option<TreePlace>,
}

/// What a supervisor needs as a member of its step's tree.
#[derive(Serialize, Deserialize)]
pub(super) struct TreePlace {
    pub mapping: Mapping,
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

impl Directive {
    /// Whether it differs from the last at most by a renewal that is not worth waking a supervisor.
    pub fn is_close_to(&self, last: &Self) -> bool {
        let gain = self.run_until.checked_sub(last.run_until);
        let is_small = gain.is_some_and(|gain| gain < LEAST_RENEWAL);
        is_small && self.stop == last.stop && self.share == last.share
    }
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
    /// Only the agent that has started the supervisor sends it. Any earlier step is forgotten.
    Task(Box<Task>),
    Directive(Directive),
    /// A signal or a notice from the gateway.
    Down(Down),
    /// News of the rank channel, for the step's root.
    Up(Up),
    /// The answer to [`FromSupervisor::RankEnded`].
    HasFinalized(bool),
    /// The agent has the step's last findings, and no further task.
    Received,
}

/// The supervisor's first message to a later agent.
#[derive(Serialize, Deserialize)]
pub(super) struct Greeting {
    pub launch: Encoded<Launch>,
    pub position: u32,
}

#[derive(Serialize, Deserialize)]
pub(super) enum FromSupervisor {
    Status(StepStatus),
    RankEnded(Rank),
    /// The shim that was waiting for another script has died.
    ShimGone,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct StepStatus {
    /// They have no usage until the step is over.
    pub findings: Findings,
    pub is_over: bool,
    /// The shim is kept for another script of the same user.
    pub takes_script: bool,
}

/// Wakes a supervisor that waits on its standard input. Messages follow on the same socket.
pub(super) fn send_sockets(input: impl AsFd, sockets: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_SOCKETS))];
    let mut rights = SendAncillaryBuffer::new(&mut space);
    rights.push(SendAncillaryMessage::ScmRights(sockets));

    let first_byte = [IoSlice::new(&[0])];
    sendmsg(input, &first_byte, &mut rights, SendFlags::NOSIGNAL)?;
    Ok(())
}

/// There are none if the agent has no step for this process.
pub(super) fn receive_sockets() -> io::Result<Vec<OwnedFd>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_SOCKETS))];
    let mut rights = RecvAncillaryBuffer::new(&mut space);
    let first_byte = &mut [0];
    let buffers = &mut [IoSliceMut::new(first_byte)];
    retry_on_intr(|| recvmsg(io::stdin(), buffers, &mut rights, RecvFlags::CMSG_CLOEXEC))?;

    Ok(match rights.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(sockets)) => sockets.collect(),
        _ => Vec::new(),
    })
}
