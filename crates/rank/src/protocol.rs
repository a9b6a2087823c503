//! What a rank and its agent say to each other on a Unix socket.
//!
//! Each frame is a header of fixed size, and then the data that the header announces. The agent
//! passes messages on without being asked, and a send has no reply, so a message costs one write and
//! one read at each end.

use crate::Rank;

/// A program may be linked with the library of another release than its agent's.
pub const VERSION: u64 = 1;
/// The variable that holds the abstract name of the agent's socket.
pub const SOCKET_VARIABLE: &str = "WIKIGATE_JOB_CHANNEL";
pub const HEADER_BYTES: usize = 24;

/// A sender waits while its messages to one rank cost this much, and are not known to be received.
pub const WINDOW: u64 = 4 << 20;
/// A rank and its agent each keep back word of less than this. So a sender never waits while less
/// than half a window is really unreceived.
pub const CREDIT_STEP: u64 = WINDOW / 4;

/// What a message counts against the window. Empty messages take memory too.
pub fn cost(bytes: usize) -> u64 {
    bytes as u64 + 128
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Request {
    Join {
        rank: Rank,
        version: u64,
    },
    Send {
        to: Rank,
        tag: i32,
        bytes: u32,
    },
    /// The program has been given this message.
    Received {
        id: u64,
    },
    /// The program waits for a message that is [`Reply::Withheld`].
    Stuck {
        from: Rank,
    },
    /// The program's `due` of this number has found the gate closed.
    Due {
        number: u64,
    },
    Save {
        bytes: u64,
    },
    /// With the system's number for the error, or 0 if the state is in the file.
    Written {
        error: i32,
    },
    Finalize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reply {
    /// It comes before the welcome, with a file that starts with the saved state.
    Restore {
        bytes: u64,
    },
    /// It comes with the rank's [gate](crate::gate).
    Welcome {
        size: u32,
    },
    /// The data is the reason.
    Refused {
        bytes: u32,
    },
    Message {
        id: u64,
        from: Rank,
        tag: i32,
        bytes: u32,
    },
    /// A message that was sent after a save, and that comes only after this rank's own.
    Withheld {
        from: Rank,
        tag: i32,
    },
    Credit {
        to: Rank,
        cost: u64,
    },
    Due {
        is_due: bool,
    },
    /// It comes with the file to write the state to.
    Write,
    /// The end of a save, or of the rank's part in the job.
    Done,
}

/// The fields of a header, each in little-endian order.
struct Header {
    kind: u32,
    rank: Rank,
    tag: i32,
    bytes: u32,
    number: u64,
}

impl Request {
    pub fn encode(self) -> [u8; HEADER_BYTES] {
        match self {
            Self::Join { rank, version } => Header::encode(1, rank, 0, 0, version),
            Self::Send { to, tag, bytes } => Header::encode(2, to, tag, bytes, 0),
            Self::Received { id } => Header::encode(3, 0, 0, 0, id),
            Self::Stuck { from } => Header::encode(4, from, 0, 0, 0),
            Self::Due { number } => Header::encode(5, 0, 0, 0, number),
            Self::Save { bytes } => Header::encode(6, 0, 0, 0, bytes),
            Self::Written { error } => Header::encode(7, 0, error, 0, 0),
            Self::Finalize => Header::encode(8, 0, 0, 0, 0),
        }
    }

    pub fn decode(header: &[u8; HEADER_BYTES]) -> Option<Self> {
        let Header {
            kind,
            rank,
            tag,
            bytes,
            number,
        } = Header::decode(header)?;

        Some(match kind {
            1 => Self::Join {
                rank,
                version: number,
            },
            2 => Self::Send {
                to: rank,
                tag,
                bytes,
            },
            3 => Self::Received { id: number },
            4 => Self::Stuck { from: rank },
            5 => Self::Due { number },
            6 => Self::Save { bytes: number },
            7 => Self::Written { error: tag },
            8 => Self::Finalize,
            _ => return None,
        })
    }
}

impl Reply {
    pub fn encode(self) -> [u8; HEADER_BYTES] {
        match self {
            Self::Restore { bytes } => Header::encode(1, 0, 0, 0, bytes),
            Self::Welcome { size } => Header::encode(2, size, 0, 0, 0),
            Self::Refused { bytes } => Header::encode(3, 0, 0, bytes, 0),
            Self::Message {
                id,
                from,
                tag,
                bytes,
            } => Header::encode(4, from, tag, bytes, id),
            Self::Withheld { from, tag } => Header::encode(5, from, tag, 0, 0),
            Self::Credit { to, cost } => Header::encode(6, to, 0, 0, cost),
            Self::Due { is_due } => Header::encode(7, 0, 0, 0, is_due.into()),
            Self::Write => Header::encode(8, 0, 0, 0, 0),
            Self::Done => Header::encode(9, 0, 0, 0, 0),
        }
    }

    pub fn decode(header: &[u8; HEADER_BYTES]) -> Option<Self> {
        let Header {
            kind,
            rank,
            tag,
            bytes,
            number,
        } = Header::decode(header)?;

        Some(match kind {
            1 => Self::Restore { bytes: number },
            2 => Self::Welcome { size: rank },
            3 => Self::Refused { bytes },
            4 => Self::Message {
                id: number,
                from: rank,
                tag,
                bytes,
            },
            5 => Self::Withheld { from: rank, tag },
            6 => Self::Credit {
                to: rank,
                cost: number,
            },
            7 => Self::Due {
                is_due: number != 0,
            },
            8 => Self::Write,
            9 => Self::Done,
            _ => return None,
        })
    }

    /// How much data follows the header.
    pub fn data_bytes(self) -> usize {
        match self {
            Self::Refused { bytes } | Self::Message { bytes, .. } => bytes as usize,
            _ => 0,
        }
    }
}

impl Header {
    fn encode(kind: u32, rank: Rank, tag: i32, bytes: u32, number: u64) -> [u8; HEADER_BYTES] {
        let mut header = [0; HEADER_BYTES];
        header[..4].copy_from_slice(&kind.to_le_bytes());
        header[4..8].copy_from_slice(&rank.to_le_bytes());
        header[8..12].copy_from_slice(&tag.to_le_bytes());
        header[12..16].copy_from_slice(&bytes.to_le_bytes());
        header[16..].copy_from_slice(&number.to_le_bytes());
        header
    }

    fn decode(header: &[u8; HEADER_BYTES]) -> Option<Self> {
        Some(Self {
            kind: u32::from_le_bytes(*header.first_chunk()?),
            rank: u32::from_le_bytes(*header[4..].first_chunk()?),
            tag: i32::from_le_bytes(*header[8..].first_chunk()?),
            bytes: u32::from_le_bytes(*header[12..].first_chunk()?),
            number: u64::from_le_bytes(*header.last_chunk()?),
        })
    }
}
