//! The length prefix, and the `CK= TS= AUTH= DT=` envelope.

use super::{
    Code, Refusal,
    checksum::{Crc, Key},
};

pub const HEADER_BYTES: usize = 9;
pub const MAX_REQUEST_BYTES: usize = 8 << 20;
/// What eight digits can count.
pub const MAX_FRAME_BYTES: usize = 99_999_999;
const MAX_CLOCK_SKEW: u64 = 300;
const MAX_AUTH_BYTES: usize = 64;

/// The length that a header announces.
pub fn length(header: &[u8; HEADER_BYTES], limit: usize) -> Result<usize, Refusal> {
    let [digits @ .., separator] = header;
    if !digits.iter().all(u8::is_ascii_digit) || !separator.is_ascii_whitespace() {
        return Err(Code::BadFrame.because("a frame starts with eight digits and a newline"));
    }
    match digits
        .iter()
        .fold(0, |length, digit| length * 10 + usize::from(digit - b'0'))
    {
        0 => Err(Code::BadLength.because("the frame is empty")),
        length if length > limit => {
            Err(Code::TooBig.because(format!("the frame is over the limit of {limit} bytes")))
        }
        length => Ok(length),
    }
}

/// How a message is wrapped.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Wrap {
    /// The data and a newline, for `nc`.
    Line,
    /// A frame around the bare data.
    Bare,
    /// A frame and an envelope, without `CK`.
    Unsigned,
    Signed(Key),
}

/// The content of a frame.
#[derive(Debug, PartialEq, Eq)]
pub struct Message {
    /// Empty without an envelope.
    pub auth: String,
    pub data: String,
}

/// Checks a frame's content against the key, and then against the clock. Also says how to wrap the answer.
pub fn open(payload: &[u8], key: Option<Key>, now: i64) -> (Wrap, Result<Message, Refusal>) {
    let payload = payload.strip_suffix(b"\0").unwrap_or(payload);
    let (claimed, body) = match payload.strip_prefix(b"CK=") {
        Some(rest) => rest
            .iter()
            .position(|&b| b == b' ')
            .map_or((rest, &[][..]), |at| (&rest[..at], &rest[at + 1..])),
        None => (&[][..], payload),
    };
    let wrap = match key {
        Some(key)
            if key
                .sign(Crc::of(body))
                .as_bytes()
                .eq_ignore_ascii_case(claimed) =>
        {
            Wrap::Signed(key)
        }
        Some(_) => {
            let cause = match claimed {
                [] => {
                    "the message has no checksum: turn checksums on in the scheduler, or give the command the key"
                }
                _ => "the checksum is wrong: the two sides hold different keys",
            };
            return (Wrap::Unsigned, Err(Code::BadChecksum.because(cause)));
        }
        None if body.starts_with(b"TS=") => Wrap::Unsigned,
        None => {
            let data = String::from_utf8_lossy(body).into_owned();
            return (
                Wrap::Bare,
                Ok(Message {
                    auth: String::new(),
                    data,
                }),
            );
        }
    };
    (wrap, unwrap_envelope(&String::from_utf8_lossy(body), now))
}

fn unwrap_envelope(body: &str, now: i64) -> Result<Message, Refusal> {
    let parts = || {
        let (time, rest) = body.strip_prefix("TS=")?.split_once(" AUTH=")?;
        let (auth, data) = rest.split_once(" DT=")?;
        let auth = auth
            .split(' ')
            .next()
            .filter(|auth| auth.len() <= MAX_AUTH_BYTES)?;
        Some((time.parse::<i64>().ok()?, auth, data))
    };
    let (time, auth, data) =
        parts().ok_or_else(|| Code::Malformed.because("the envelope needs TS, AUTH and DT"))?;
    match time.abs_diff(now) {
        0..=MAX_CLOCK_SKEW => Ok(Message {
            auth: auth.replace(char::is_control, "_"),
            data: data.to_owned(),
        }),
        skew => Err(Code::Stale.because(format!(
            "TS is {skew} s off, and {MAX_CLOCK_SKEW} s are allowed: check the clocks"
        ))),
    }
}

impl Wrap {
    /// What goes before and after data of this length and CRC.
    pub fn around(
        self,
        length: usize,
        crc: Crc,
        auth: &str,
        now: i64,
    ) -> Result<(String, &'static str), Refusal> {
        let envelope = format!("TS={now} AUTH={auth} DT=");
        let head = match self {
            Self::Line => return Ok((String::new(), "\n")),
            Self::Bare => String::new(),
            Self::Unsigned => envelope,
            Self::Signed(key) => format!(
                "CK={} {envelope}",
                key.sign(Crc::of(envelope.as_bytes()).then(crc))
            ),
        };
        match head.len() + length + 1 {
            total if total <= MAX_FRAME_BYTES => Ok((format!("{total:08}\n{head}"), "\0")),
            total => Err(Code::TooBig.because(format!(
                "a reply of {total} bytes does not fit a frame: fold it with USEHOSTEXP N and wiki_fold global, or name fewer nodes"
            ))),
        }
    }

    /// A whole message.
    pub fn seal(self, data: &str, auth: &str, now: i64) -> Result<String, Refusal> {
        let (head, tail) = self.around(data.len(), Crc::of(data.as_bytes()), auth, now)?;
        Ok(format!("{head}{data}{tail}"))
    }
}
