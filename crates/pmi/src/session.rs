//! One rank's stream of bytes, in whichever version that rank chose.

use bytes::{Bytes, BytesMut};

use crate::{
    MAX_REQUEST_BYTES,
    request::{Fields, ProtocolError, Reply, Request, Result},
    v1, v2,
};

/// All that is needed to spell the reply to one request.
#[derive(Debug, Clone)]
pub(crate) enum ReplyForm {
    Init(Version),
    V1(v1::ReplyForm),
    V2(v2::ReplyForm),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Version {
    V1,
    V2,
}

impl ReplyForm {
    pub fn encode(&self, reply: Reply) -> Bytes {
        match self {
            Self::Init(Version::V1) => {
                "cmd=response_to_init rc=0 pmi_version=1 pmi_subversion=1\n".into()
            }
            Self::Init(Version::V2) => {
                "cmd=response_to_init rc=0 pmi_version=2 pmi_subversion=0\n".into()
            }
            Self::V1(form) => v1::encode(*form, reply),
            Self::V2(form) => v2::encode(form, reply),
        }
    }

    /// Whether the rank may make other requests while it waits for this reply.
    pub fn is_threaded(&self) -> bool {
        matches!(self, Self::V2(form) if form.thread.is_some())
    }
}

#[derive(Debug, Default)]
pub(crate) struct Session {
    unread: BytesMut,
    /// How much of `unread` is known to hold no line break.
    searched: usize,
    /// The size of the lines that belong to the request that is being read.
    request_bytes: usize,
    /// `None` before `init`, and again after `finalize`: a script may run one program after
    /// another.
    version: Option<Version>,
    lines: v1::Reader,
}

impl Session {
    pub fn push(&mut self, bytes: &[u8]) {
        self.unread.extend_from_slice(bytes);
    }

    pub fn is_initialized(&self) -> bool {
        self.version.is_some()
    }

    /// The next whole request, if one has arrived.
    pub fn next_request(&mut self) -> Result<Option<(Request, ReplyForm)>> {
        let request = match self.version {
            Some(Version::V2) => self.next_message()?,
            Some(Version::V1) | None => self.next_from_lines()?,
        };

        if request.is_some() {
            self.request_bytes = 0;
        }
        if matches!(request, Some((Request::Finalize, _))) {
            self.version = None;
        }
        Ok(request)
    }

    fn next_message(&mut self) -> Result<Option<(Request, ReplyForm)>> {
        let Some(header) = self.unread.get(..v2::LENGTH_BYTES) else {
            return Ok(None);
        };
        let end = v2::LENGTH_BYTES + v2::length(header)?;
        if self.unread.len() < end {
            return Ok(None);
        }

        let message = self.unread.split_to(end);
        let (request, form) = v2::decode(&message[v2::LENGTH_BYTES..])?;
        Ok(Some((request, ReplyForm::V2(form))))
    }

    fn next_from_lines(&mut self) -> Result<Option<(Request, ReplyForm)>> {
        while let Some(line) = self.next_line()? {
            if line.starts_with(b"cmd=init ") {
                return self.init(&line).map(Some);
            }
            if self.version.is_none() {
                return Err(ProtocolError::BeforeInit);
            }
            if let Some((request, form)) = self.lines.line(&line)? {
                return Ok(Some((request, ReplyForm::V1(form))));
            }
        }
        Ok(None)
    }

    fn next_line(&mut self) -> Result<Option<BytesMut>> {
        let fresh = &self.unread[self.searched..];
        let line_break = fresh.iter().position(|&byte| byte == b'\n');
        self.searched += line_break.unwrap_or(fresh.len());
        if self.request_bytes + self.searched > MAX_REQUEST_BYTES {
            return Err(ProtocolError::TooLong);
        }
        if line_break.is_none() {
            return Ok(None);
        }

        let length = std::mem::take(&mut self.searched);
        let mut line = self.unread.split_to(length + 1);
        self.request_bytes += line.len();
        line.truncate(length);
        Ok(Some(line))
    }

    fn init(&mut self, line: &[u8]) -> Result<(Request, ReplyForm)> {
        let version = match Fields(&v1::fields(line)?).number::<u32>("pmi_version")? {
            1 => Version::V1,
            2 => Version::V2,
            _ => return Err(ProtocolError::UnknownVersion),
        };
        self.version = Some(version);
        Ok((Request::Init, ReplyForm::Init(version)))
    }
}
