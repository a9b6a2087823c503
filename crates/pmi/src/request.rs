//! Requests and replies, apart from how either version spells them.

use std::str::FromStr;

use bytes::Bytes;

use crate::{
    Answer, MAX_KEY_BYTES, MAX_REQUEST_BYTES, MAX_VALUE_BYTES, NameRequest, Pair, Program, Rank,
    Ring, Spawn,
};

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Request {
    Init,
    FullInit,
    Maxes,
    AppNumber,
    StoreName,
    UniverseSize,
    Put(Pair),
    Get { store: Option<Bytes>, key: Bytes },
    JobAttribute(Bytes),
    PutNodeAttribute(Pair),
    NodeAttribute { key: Bytes, wait: bool },
    Fence,
    Ring(Ring),
    Name(NameRequest),
    Spawn(Spawn),
    Finalize,
    Abort { code: i32, message: String },
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Reply {
    Done,
    Refused(String),
    Value(Bytes),
    NotFound,
    Maxes,
    Ring(Ring),
    Identity {
        rank: Rank,
        size: u32,
        app_number: usize,
        spawner: Option<String>,
    },
}

impl From<Answer> for Reply {
    fn from(answer: Answer) -> Self {
        match answer {
            Answer::Done => Self::Done,
            Answer::Value(value) => Self::Value(value),
            Answer::Refused(why) => Self::Refused(why),
        }
    }
}

/// Why a rank's bytes are not a request. It never quotes a value.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ProtocolError {
    #[error("it is over the limit of {MAX_REQUEST_BYTES} bytes")]
    TooLong,
    #[error("its `{field}` is over the limit of {limit} bytes")]
    FieldTooLong { field: &'static str, limit: usize },
    #[error("it does not start with a length of six characters")]
    BadLength,
    #[error("it is not made of key=value fields")]
    NotFields,
    #[error("it lacks the field `{0}`")]
    Missing(String),
    #[error("its `{0}` is not a fitting number")]
    BadNumber(String),
    #[error("its `{0}` is not UTF-8 text")]
    NotText(String),
    #[error("the command {0:?} is unknown")]
    UnknownCommand(String),
    #[error("it came before `init`")]
    BeforeInit,
    #[error("it asks for a version other than 1 or 2")]
    UnknownVersion,
    #[error("its counts do not agree with the programs that it lists")]
    SpawnCounts,
    #[error("too many of the rank's requests await an answer")]
    TooManyPending,
}

pub(crate) type Result<T, E = ProtocolError> = std::result::Result<T, E>;

/// The fields of one message, in order.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Fields<'a>(pub &'a [Pair]);

impl Fields<'_> {
    pub fn optional(self, name: &str) -> Option<Bytes> {
        let field = self.0.iter().find(|(key, _)| key == name);
        field.map(|(_, value)| value.clone())
    }

    pub fn required(self, name: &str) -> Result<Bytes> {
        self.optional(name)
            .ok_or_else(|| ProtocolError::Missing(name.to_owned()))
    }

    pub fn text(self, name: &str) -> Result<String> {
        String::from_utf8(self.required(name)?.into())
            .map_err(|_| ProtocolError::NotText(name.to_owned()))
    }

    pub fn number<T: FromStr>(self, name: &str) -> Result<T> {
        let digits = self.text(name)?;
        digits
            .trim()
            .parse()
            .map_err(|_| ProtocolError::BadNumber(name.to_owned()))
    }

    /// A count that may be left out when it is 0.
    pub fn count(self, name: &str) -> Result<usize> {
        self.optional(name).map_or(Ok(0), |_| self.number(name))
    }

    pub fn key(self) -> Result<Bytes> {
        self.limited("key", MAX_KEY_BYTES)
    }

    pub fn value(self, name: &'static str) -> Result<Bytes> {
        self.limited(name, MAX_VALUE_BYTES)
    }

    pub fn pair(self) -> Result<Pair> {
        Ok((self.key()?, self.value("value")?))
    }

    /// A message for people, without anything that a terminal would act on.
    pub fn message(self, name: &str) -> String {
        let bytes = self.optional(name).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        let printable = text.chars().filter(|character| !character.is_control());
        printable.take(MAX_VALUE_BYTES).collect()
    }

    /// The pairs `<key>0` and `<value>0`, and so on. A false count ends at the first missing field.
    pub fn numbered_pairs(self, count: &str, key: &str, value: &str) -> Result<Vec<Pair>> {
        let pair = |index| {
            let key = self.required(&format!("{key}{index}"))?;
            Ok((key, self.required(&format!("{value}{index}"))?))
        };
        (0..self.count(count)?).map(pair).collect()
    }

    fn limited(self, field: &'static str, limit: usize) -> Result<Bytes> {
        let bytes = self.required(field)?;
        if bytes.len() > limit {
            return Err(ProtocolError::FieldTooLong { field, limit });
        }
        Ok(bytes)
    }
}

/// Splits `key=value` at its first `=`. The copies keep no larger buffer alive.
pub(crate) fn split_field(field: &[u8]) -> Result<Pair> {
    let equals = field.iter().position(|&byte| byte == b'=');
    let (key, rest) = field.split_at(equals.ok_or(ProtocolError::NotFields)?);
    Ok((
        Bytes::copy_from_slice(key),
        Bytes::copy_from_slice(&rest[1..]),
    ))
}

pub(crate) fn unknown_command(command: &[u8]) -> ProtocolError {
    let start = &command[..command.len().min(32)];
    ProtocolError::UnknownCommand(String::from_utf8_lossy(start).into_owned())
}

/// One program of a spawn. Of MPI's hints, only `wdir` is followed.
pub(crate) fn program(command: Vec<Bytes>, ranks: u32, hints: &[Pair]) -> Result<Program> {
    if ranks == 0 {
        return Err(ProtocolError::SpawnCounts);
    }

    Ok(Program {
        command,
        ranks,
        directory: Fields(hints).optional("wdir"),
    })
}
