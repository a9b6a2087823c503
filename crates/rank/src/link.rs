//! A rank's socket to its agent.

use std::{
    collections::VecDeque,
    ffi::OsStr,
    fs::File,
    io::{self, BufRead, BufReader, IoSlice, IoSliceMut, Read},
    mem::MaybeUninit,
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixStream},
    },
};

use rustix::{
    io::retry_on_intr,
    net::{
        RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendFlags,
        recvmsg, sendmsg,
    },
};

use crate::protocol::{HEADER_BYTES, Reply, Request};

const READ_BUFFER_BYTES: usize = 64 << 10;

pub(crate) struct Link {
    input: BufReader<Socket>,
    headers: Vec<u8>,
}

/// Keeps the files that come with the bytes.
struct Socket {
    stream: UnixStream,
    files: VecDeque<File>,
    flags: RecvFlags,
}

impl Link {
    pub fn connect(name: &OsStr) -> io::Result<Self> {
        let address = SocketAddr::from_abstract_name(name.as_encoded_bytes())?;
        let socket = Socket {
            stream: UnixStream::connect_addr(&address)?,
            files: VecDeque::new(),
            flags: RecvFlags::empty(),
        };

        Ok(Self {
            input: BufReader::with_capacity(READ_BUFFER_BYTES, socket),
            headers: Vec::new(),
        })
    }

    /// The data belongs to the last request.
    pub fn write(
        &mut self,
        requests: impl Iterator<Item = Request>,
        data: &[u8],
    ) -> io::Result<()> {
        self.headers.clear();
        for request in requests {
            self.headers.extend_from_slice(&request.encode());
        }

        let stream = &self.input.get_ref().stream;
        let mut slices = [IoSlice::new(&self.headers), IoSlice::new(data)];
        let mut unsent = &mut slices[..];
        while !unsent.is_empty() {
            // A C program would die of SIGPIPE without the flag.
            let mut no_files = SendAncillaryBuffer::default();
            let sent =
                retry_on_intr(|| sendmsg(stream, unsent, &mut no_files, SendFlags::NOSIGNAL))?;
            IoSlice::advance_slices(&mut unsent, sent);
        }
        Ok(())
    }

    pub fn read(&mut self) -> io::Result<(Reply, Vec<u8>)> {
        let mut header = [0; HEADER_BYTES];
        self.input.read_exact(&mut header)?;
        let reply = Reply::decode(&header).ok_or_else(unexpected_reply)?;

        let mut data = vec![0; reply.data_bytes()];
        self.input.read_exact(&mut data)?;
        Ok((reply, data))
    }

    /// Whether the agent has begun to send something, or has hung up. It does not wait.
    pub fn has_input(&mut self) -> io::Result<bool> {
        self.input.get_mut().flags = RecvFlags::DONTWAIT;
        let filled = self.input.fill_buf().map(drop);
        self.input.get_mut().flags = RecvFlags::empty();

        match filled {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(false),
            other => other.map(|()| true),
        }
    }

    /// The file that came with the last reply.
    pub fn take_file(&mut self) -> io::Result<File> {
        let file = self.input.get_mut().files.pop_front();
        file.ok_or_else(|| io::Error::other("the process has too many open files"))
    }
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let mut slices = [IoSliceMut::new(buffer)];
        let flags = self.flags | RecvFlags::CMSG_CLOEXEC;
        let received = retry_on_intr(|| recvmsg(&self.stream, &mut slices, &mut control, flags))?;

        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(descriptors) = message {
                self.files.extend(descriptors.map(File::from));
            }
        }
        Ok(received.bytes)
    }
}

pub(crate) fn unexpected_reply() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "its reply makes no sense")
}
