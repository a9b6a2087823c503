use std::{
    env,
    ffi::OsStr,
    fs::File,
    io::{self, Write},
    os::unix::fs::FileExt,
};

use rustix::io::Errno;

use crate::{
    Error, MAX_MESSAGE_BYTES, Message, Rank, Result, gate,
    link::{Link, unexpected_reply},
    mailbox::{Found, Mailbox},
    protocol::{Reply, Request, SOCKET_VARIABLE, VERSION},
};

/// A rank's place in its job. If one rank opens it, all must, and each must [finalize](Self::finalize) it.
pub struct Channel {
    rank: Rank,
    size: u32,
    mailbox: Mailbox,
    /// `None` outside a job.
    agent: Option<Agent>,
    restored: Restored,
    is_due: bool,
    /// Outside a job, the rank numbers its messages itself.
    last_id: u64,
}

struct Agent {
    link: Link,
    gate: File,
}

enum Restored {
    Nothing,
    State {
        file: File,
        bytes: usize,
    },
    /// The file is closed, so that its room on the disk is free again.
    Superseded,
}

impl Channel {
    /// Joins the job. After a restart, this waits until the rank's saved state is on its node.
    pub fn init() -> Result<Self> {
        let mut channel = Self {
            rank: 0,
            size: 1,
            mailbox: Mailbox::default(),
            agent: None,
            restored: Restored::Nothing,
            is_due: false,
            last_id: 0,
        };

        if let Some(socket) = env::var_os(SOCKET_VARIABLE) {
            channel.join(&socket)?;
        }
        Ok(channel)
    }

    pub fn rank(&self) -> Rank {
        self.rank
    }

    pub fn size(&self) -> u32 {
        self.size
    }

    /// Returns once the message is on its way. It waits first if the receiver is far behind.
    pub fn send(&mut self, to: Rank, tag: i32, data: &[u8]) -> Result<()> {
        self.check_rank(Some(to))?;
        if data.len() > MAX_MESSAGE_BYTES {
            return Err(Error::TooLarge(data.len()));
        }
        let bytes = data.len() as u32;

        loop {
            if to == self.rank && self.mailbox.is_far_behind(to) {
                return Err(Error::Deadlock);
            }
            if self.mailbox.may_send(to) {
                break;
            }
            self.read_unasked()?;
        }

        if self.agent.is_none() {
            self.last_id += 1;
            let message = Reply::Message {
                id: self.last_id,
                from: to,
                tag,
                bytes,
            };
            self.mailbox.absorb(message, data.to_vec());
            return Ok(());
        }
        self.mailbox.note_sent(to, data.len());
        self.write(Some(Request::Send { to, tag, bytes }), data)
    }

    /// Waits for the oldest message with this tag, from one rank or, with `None`, from any.
    pub fn receive(&mut self, from: Option<Rank>, tag: i32) -> Result<Message> {
        self.receive_at_most(from, tag, usize::MAX)
    }

    /// Like `receive`, but a message of more than `room` bytes is an error, and stays where it is.
    pub fn receive_at_most(
        &mut self,
        from: Option<Rank>,
        tag: i32,
        room: usize,
    ) -> Result<Message> {
        let found = self.await_message(from, tag)?;
        if found.bytes > room {
            return Err(Error::TooSmall {
                needed: found.bytes,
            });
        }

        let message = self.mailbox.take(found);
        if self.mailbox.owes_receipts() {
            self.write(None, &[])?;
        }
        Ok(message)
    }

    /// The size of the message that `receive` would give now, if there is one. It does not wait.
    pub fn probe(&mut self, from: Option<Rank>, tag: i32) -> Result<Option<usize>> {
        self.check_rank(from)?;
        loop {
            if let Some(found) = self.mailbox.find(from, tag) {
                return Ok(Some(found.bytes));
            }

            let has_input = match &mut self.agent {
                Some(agent) => agent.link.has_input()?,
                None => false,
            };
            if !has_input {
                return Ok(None);
            }
            self.read_unasked()?;
        }
    }

    /// Whether to [save](Self::save) now. The n-th call gives every rank the same answer.
    pub fn due(&mut self) -> Result<bool> {
        self.is_due = false;
        let Some(agent) = &self.agent else {
            return Ok(false);
        };
        let Some(number) = gate::pass(&agent.gate)? else {
            return Ok(false);
        };

        match self.ask(Request::Due { number })? {
            Reply::Due { is_due } => self.is_due = is_due,
            _ => return Err(unexpected_reply().into()),
        }
        Ok(self.is_due)
    }

    /// Hands over the rank's state, after [`due`](Self::due) has said so.
    ///
    /// If the job is to stop, the process is ended during this call. A checkpoint that fails, as on
    /// a full disk, is no error here: the job's history tells of it, and the program goes on.
    pub fn save(&mut self, state: &[u8]) -> Result<()> {
        if !self.is_due {
            return Err(Error::NotDue);
        }
        self.is_due = false;
        if matches!(self.restored, Restored::State { .. }) {
            self.restored = Restored::Superseded;
        }

        let mut reply = self.ask(Request::Save {
            bytes: state.len() as u64,
        })?;
        if reply == Reply::Write {
            let error = match self.write_state(state) {
                Ok(()) => 0,
                Err(error) => Errno::from_io_error(&error)
                    .unwrap_or(Errno::IO)
                    .raw_os_error(),
            };
            reply = self.ask(Request::Written { error })?;
        }
        require_done(reply)
    }

    /// The state in the checkpoint that the job resumes from, or `None` if it starts afresh.
    pub fn restore(&self) -> Result<Option<Vec<u8>>> {
        let Some((_, bytes)) = self.restored()? else {
            return Ok(None);
        };

        let mut state = vec![0; bytes];
        self.restore_into(&mut state)?;
        Ok(Some(state))
    }

    /// Like `restore`, but it reads the state into the start of `buffer`, and returns its size.
    pub fn restore_into(&self, buffer: &mut [u8]) -> Result<Option<usize>> {
        let Some((file, needed)) = self.restored()? else {
            return Ok(None);
        };

        let room = buffer.get_mut(..needed).ok_or(Error::TooSmall { needed })?;
        file.read_exact_at(room, 0).map_err(Error::Unreadable)?;
        Ok(Some(needed))
    }

    /// Leaves the job. The messages that this rank has sent still arrive.
    pub fn finalize(mut self) -> Result<()> {
        if self.agent.is_none() {
            return Ok(());
        }
        require_done(self.ask(Request::Finalize)?)
    }

    fn join(&mut self, socket: &OsStr) -> Result<()> {
        let rank = env::var("PMI_RANK").ok().and_then(|text| text.parse().ok());
        self.rank = rank.ok_or_else(|| Error::Refused("PMI_RANK is not set to a number".into()))?;

        let mut link = Link::connect(socket)?;
        let join = Request::Join {
            rank: self.rank,
            version: VERSION,
        };
        link.write([join].into_iter(), &[])?;

        loop {
            match link.read()? {
                (Reply::Restore { bytes }, _) => {
                    let file = link.take_file()?;
                    let bytes = usize::try_from(bytes).map_err(io::Error::other)?;
                    self.restored = Restored::State { file, bytes };
                }
                (Reply::Welcome { size }, _) => {
                    let gate = link.take_file()?;
                    self.size = size;
                    self.agent = Some(Agent { link, gate });
                    return Ok(());
                }
                (Reply::Refused { .. }, why) => {
                    return Err(Error::Refused(String::from_utf8_lossy(&why).into_owned()));
                }
                _ => return Err(unexpected_reply().into()),
            }
        }
    }

    fn check_rank(&self, rank: Option<Rank>) -> Result<()> {
        match rank {
            Some(rank) if rank >= self.size => Err(Error::NoSuchRank {
                rank,
                size: self.size,
            }),
            _ => Ok(()),
        }
    }

    fn await_message(&mut self, from: Option<Rank>, tag: i32) -> Result<Found> {
        self.check_rank(from)?;
        loop {
            if let Some(found) = self.mailbox.find(from, tag) {
                return Ok(found);
            }

            if let Some(from) = from {
                let is_stuck = self.mailbox.take_withheld(from, tag);
                if is_stuck {
                    self.write(Some(Request::Stuck { from }), &[])?;
                }
            }
            self.read_unasked()?;
        }
    }

    fn restored(&self) -> Result<Option<(&File, usize)>> {
        match &self.restored {
            Restored::Nothing => Ok(None),
            Restored::State { file, bytes } => Ok(Some((file, *bytes))),
            Restored::Superseded => Err(Error::Superseded),
        }
    }

    fn write_state(&mut self, state: &[u8]) -> io::Result<()> {
        let agent = self.agent.as_mut().ok_or_else(unexpected_reply)?;
        agent.link.take_file()?.write_all(state)
    }

    fn ask(&mut self, request: Request) -> Result<Reply> {
        self.write(Some(request), &[])?;
        loop {
            if let Some(answer) = self.read()? {
                return Ok(answer);
            }
        }
    }

    /// Sends the receipts, and then any request.
    fn write(&mut self, request: Option<Request>, data: &[u8]) -> Result<()> {
        let requests = self.mailbox.take_receipts().chain(request);
        match &mut self.agent {
            Some(agent) => Ok(agent.link.write(requests, data)?),
            None => Ok(()),
        }
    }

    fn read_unasked(&mut self) -> Result<()> {
        match self.read()? {
            None => Ok(()),
            Some(_) => Err(unexpected_reply().into()),
        }
    }

    /// Waits for one frame, and returns it if it is the answer to a request.
    fn read(&mut self) -> Result<Option<Reply>> {
        let agent = self.agent.as_mut().ok_or(Error::Deadlock)?;
        let (reply, data) = agent.link.read()?;
        Ok(self.mailbox.absorb(reply, data))
    }
}

fn require_done(reply: Reply) -> Result<()> {
    match reply {
        Reply::Done => Ok(()),
        _ => Err(unexpected_reply().into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outside_a_job_a_program_is_a_single_rank_without_checkpoints() {
        let mut channel = Channel::init().unwrap();

        assert_eq!((channel.rank(), channel.size()), (0, 1));
        assert_eq!(channel.restore().unwrap(), None);
        assert!(!channel.due().unwrap());
        assert!(matches!(channel.save(b"state"), Err(Error::NotDue)));
        assert!(matches!(
            channel.send(1, 0, b""),
            Err(Error::NoSuchRank { rank: 1, size: 1 })
        ));
        assert!(matches!(channel.receive(None, 0), Err(Error::Deadlock)));
        channel.finalize().unwrap();
    }

    #[test]
    fn a_buffer_that_is_too_small_loses_nothing() {
        let mut channel = Channel::init().unwrap();
        for (tag, text) in [(1, "first"), (2, "other"), (1, "second")] {
            channel.send(0, tag, text.as_bytes()).unwrap();
        }

        let refused = channel.receive_at_most(None, 1, 4);
        assert!(matches!(refused, Err(Error::TooSmall { needed: 5 })));
        assert_eq!(channel.receive_at_most(None, 1, 5).unwrap().data, b"first");
        assert_eq!(channel.probe(Some(0), 1).unwrap(), Some(6));
        assert_eq!(channel.receive(Some(0), 1).unwrap().data, b"second");
        assert_eq!(channel.probe(None, 1).unwrap(), None);
        assert_eq!(channel.receive(None, 2).unwrap().data, b"other");
    }

    #[test]
    fn a_rank_cannot_fill_its_memory_with_messages_to_itself() {
        let mut channel = Channel::init().unwrap();
        channel.send(0, 0, &vec![0; 3 << 20]).unwrap();

        assert!(matches!(channel.send(0, 0, b""), Err(Error::Deadlock)));
        channel.receive(None, 0).unwrap();
        channel.send(0, 0, b"").unwrap();
    }
}
