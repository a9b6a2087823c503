//! One rank's socket.

use std::{
    convert::Infallible,
    fs::File,
    io::{self, IoSlice},
    mem::MaybeUninit,
    os::{
        fd::AsFd,
        linux::net::SocketAddrExt,
        unix::net::{self, SocketAddr},
    },
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use tokio::{
    io::{AsyncRead, AsyncReadExt, BufReader, Interest},
    net::{UnixListener, UnixStream},
    sync::mpsc::UnboundedReceiver,
};
use wikigate_channel::{Round, Violation};
use wikigate_host::lock;
use wikigate_pmi::Rank;
use wikigate_rank::{
    MAX_MESSAGE_BYTES,
    protocol::{HEADER_BYTES, Reply, Request, VERSION},
};
use wikigate_wire::{checkpoint::CheckpointId, launch::Up};

use super::{Channel, turns::Turns, until, wiring::Frame};
use crate::launch::{account::find_user, budgets::counted};

/// A rank that has joined, and the frames that it gets before any message.
struct Joined {
    rank: Rank,
    greeting: Vec<Frame>,
    frames: UnboundedReceiver<Frame>,
}

impl Channel {
    /// The socket exists when this returns, so the ranks can start.
    pub(super) fn listen(self: &Arc<Self>, name: &str) {
        let listener = bind(name);
        let channel = self.clone();

        self.spawn(async move {
            let Err(error) = channel.accept(listener).await;
            channel.fail_step(error.context("the channel takes no ranks"));
        });
    }

    async fn accept(self: &Arc<Self>, listener: io::Result<UnixListener>) -> Result<Infallible> {
        let listener = listener?;
        loop {
            let (stream, _) = listener.accept().await?;
            // Any user can reach an abstract socket.
            if stream.peer_cred()?.uid() != self.uid().await? {
                continue;
            }

            let grant = match self.budgets.add_rank(&self.user) {
                Ok(grant) => grant,
                Err(error) => {
                    self.refuse_step(&error);
                    return std::future::pending().await;
                }
            };

            let channel = self.clone();
            self.spawn(async move {
                let _grant = grant;
                // The rank learns of it from its socket, and its end is reported by the shim.
                if let Err(error) = channel.serve(stream).await {
                    tracing::debug!("a rank has left the channel: {error:#}");
                }
            });
        }
    }

    async fn uid(&self) -> Result<u32> {
        let look_up = async || {
            let user = find_user(&self.user).await?;
            anyhow::Ok(user.uid.as_raw())
        };
        self.uid.get_or_try_init(look_up).await.copied()
    }

    async fn serve(self: &Arc<Self>, mut stream: UnixStream) -> Result<()> {
        let (input, output) = stream.split();
        let output: &UnixStream = output.as_ref();
        let mut input = BufReader::new(input);

        let mut joined = match self.join(read_request(&mut input).await?).await {
            Ok(joined) => joined,
            Err(error) => {
                let data = Bytes::from(format!("{error:#}"));
                let reply = Reply::Refused {
                    bytes: data.len() as u32,
                };
                return Ok(write(
                    output,
                    Frame {
                        reply,
                        data,
                        file: None,
                    },
                )
                .await?);
            }
        };

        let turns = Turns::default();
        let writing = async {
            for frame in joined.greeting {
                write(output, frame).await?;
            }
            while let Some(frame) = joined.frames.recv().await {
                turns.note(&frame.reply);
                write(output, frame).await?;
            }
            Ok(())
        };
        tokio::try_join!(self.take_requests(joined.rank, &turns, &mut input), writing)?;
        Ok(())
    }

    async fn join(self: &Arc<Self>, request: Request) -> Result<Joined> {
        let Request::Join { rank, version } = request else {
            bail!(Violation::OutOfTurn);
        };
        ensure!(
            version == VERSION,
            "its library speaks version {version} of the channel, and the agent version {VERSION}"
        );
        lock(&self.node).check_joinable(rank)?;

        let was_in_use = self.is_in_use.send_replace(true);
        if !was_in_use {
            self.tell_root(Up::ChannelOpened);
        }

        let mut greeting = Vec::new();
        let mut messages = Vec::new();
        if let Some(restored) = self.restore(rank).await {
            let reply = Reply::Restore {
                bytes: restored.state_bytes,
            };
            greeting.push(Frame::new(reply, Some(restored.file)));
            messages = restored.messages;
        }

        // Each opening of the file has an offset of its own.
        let gate = tokio::fs::File::open(&self.gate_file)
            .await?
            .into_std()
            .await;
        let welcome = Reply::Welcome { size: self.size };
        greeting.push(Frame::new(welcome, Some(gate.try_clone()?)));

        let frames = self.apply(|node| {
            node.check_joinable(rank)?;
            let frames = node.ports.add_rank(rank, gate);
            node.join(rank, messages).map(|()| frames)
        })?;
        Ok(Joined {
            rank,
            greeting,
            frames,
        })
    }

    /// It never waits for another rank, so a rank's writes cannot block for long.
    async fn take_requests(
        self: &Arc<Self>,
        rank: Rank,
        turns: &Turns,
        input: &mut (impl AsyncRead + Unpin),
    ) -> Result<()> {
        loop {
            let request = read_request(input).await?;
            turns.check(&request)?;

            match request {
                Request::Send { to, tag, bytes } => {
                    ensure!(
                        bytes as usize <= MAX_MESSAGE_BYTES,
                        "a message is over the limit"
                    );
                    let grant = self.room_for_message(bytes as usize).await;
                    let mut data = vec![0; bytes as usize];
                    input.read_exact(&mut data).await?;

                    let data = counted(data.into(), grant);
                    self.apply(|node| node.send(rank, to, tag, data))?;
                }
                Request::Received { id } => self.apply(|node| node.received(rank, id))?,
                Request::Stuck { from } => self.apply(|node| node.stuck(rank, from)),
                Request::Due { number } => self.apply(|node| node.due(rank, number)),
                Request::Save { bytes } => {
                    if let Some(round) = self.apply(|node| node.begin_save(rank, bytes))? {
                        self.give_file(rank, round, bytes).await?;
                    }
                }
                Request::Written { error } => {
                    let written = match error {
                        0 => Ok(()),
                        _ => Err(io::Error::from_raw_os_error(error).to_string()),
                    };
                    self.apply(|node| node.end_save(rank, written))?;
                }
                Request::Finalize => return self.finalize(rank, input).await,
                Request::Join { .. } => bail!(Violation::OutOfTurn),
            }
        }
    }

    /// The rank writes its state straight into the part, so the bytes are copied only once.
    async fn give_file(self: &Arc<Self>, rank: Rank, number: Round, bytes: u64) -> Result<()> {
        let job = self.introduction.attempt.job_id();
        let created = self
            .store
            .create(CheckpointId::new(job, number), rank, bytes)
            .await;

        match created {
            Ok(file) => self.reply(rank, Reply::Write, Some(file)),
            Err(error) => self.apply(|node| node.end_save(rank, Err(format!("{error:#}"))))?,
        }
        Ok(())
    }

    /// It ends with an error once the rank hangs up, which also ends the writing.
    async fn finalize(
        self: &Arc<Self>,
        rank: Rank,
        input: &mut (impl AsyncRead + Unpin),
    ) -> Result<()> {
        // Once all ranks of this node have ended, it can no longer fail the step for an unsent message.
        until(&self.dialling, |count| *count == 0).await;
        self.apply(|node| node.finalize(rank));
        self.reply(rank, Reply::Done, None);

        read_request(input).await?;
        bail!(Violation::OutOfTurn)
    }

    fn reply(&self, rank: Rank, reply: Reply, file: Option<File>) {
        lock(&self.node).ports.send(rank, Frame::new(reply, file));
    }
}

fn bind(name: &str) -> io::Result<UnixListener> {
    let listener = net::UnixListener::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
    listener.set_nonblocking(true)?;
    UnixListener::from_std(listener)
}

async fn read_request(input: &mut (impl AsyncRead + Unpin)) -> Result<Request> {
    let mut header = [0; HEADER_BYTES];
    input.read_exact(&mut header).await?;
    Request::decode(&header).context("a request cannot be read")
}

async fn write(stream: &UnixStream, frame: Frame) -> io::Result<()> {
    let header = frame.reply.encode();
    let mut slices = [IoSlice::new(&header), IoSlice::new(&frame.data)];
    let mut unsent = &mut slices[..];
    let mut file = frame.file;

    while !unsent.is_empty() {
        let sending = || send_with_file(stream, unsent, file.as_ref());
        let sent = stream.async_io(Interest::WRITABLE, sending).await?;
        IoSlice::advance_slices(&mut unsent, sent);
        file = None;
    }
    Ok(())
}

fn send_with_file(
    socket: impl AsFd,
    slices: &[IoSlice<'_>],
    file: Option<&File>,
) -> io::Result<usize> {
    let descriptor = file.map(File::as_fd);
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if descriptor.is_some() {
        control.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
    }

    Ok(sendmsg(socket, slices, &mut control, SendFlags::NOSIGNAL)?)
}
