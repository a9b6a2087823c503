//! The length prefix, and the `CK= TS= AUTH= DT=` envelope.

use super::{
    Code, Refusal,
    checksum::{Crc, Key},
};
use crate::time::UnixSeconds;

pub const HEADER_BYTES: usize = 9;
pub const MAX_REQUEST_BYTES: usize = 8 << 20;
/// What eight digits can count.
pub const MAX_FRAME_BYTES: usize = 99_999_999;
const MAX_CLOCK_SKEW_SECONDS: u64 = 300;
const MAX_AUTH_BYTES: usize = 64;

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
    /// It is empty without an envelope.
    pub auth: String,
    pub data: String,
}

impl Message {
    pub fn without_envelope(data: &[u8]) -> Self {
        Self {
            auth: String::new(),
            data: String::from_utf8_lossy(data).into_owned(),
        }
    }
}

/// The length that a header announces.
pub fn length(header: &[u8; HEADER_BYTES], limit: usize) -> Result<usize, Refusal> {
    let [digits @ .., separator] = header;
    if !digits.iter().all(u8::is_ascii_digit) || !separator.is_ascii_whitespace() {
        return Err(Code::BadFrame.because("a frame starts with eight digits and a newline"));
    }

    let length = digits
        .iter()
        .fold(0, |length, digit| length * 10 + usize::from(digit - b'0'));
    if length == 0 {
        Err(Code::BadLength.because("the frame is empty"))
    } else if length > limit {
        Err(Code::TooBig.because(format!("the frame is over the limit of {limit} bytes")))
    } else {
        Ok(length)
    }
}

/// Whether a frame's content comes with a checksum, right or wrong.
pub fn has_checksum(payload: &[u8]) -> bool {
    payload.starts_with(b"CK=")
}

/// Checks a frame's content against the key, and then against the clock. Also says how to wrap the answer.
pub fn open(
    payload: &[u8],
    key: Option<Key>,
    now: UnixSeconds,
) -> (Wrap, Result<Message, Refusal>) {
    let (checksum, body) = split_checksum(payload.strip_suffix(b"\0").unwrap_or(payload));
    let is_signed_with = |key: Key| {
        key.sign(Crc::of(body))
            .as_bytes()
            .eq_ignore_ascii_case(checksum)
    };

    match key {
        Some(key) if is_signed_with(key) => (Wrap::Signed(key), open_envelope(body, now)),
        Some(_) => (Wrap::Unsigned, Err(bad_checksum(checksum))),
        None if body.starts_with(b"TS=") => (Wrap::Unsigned, open_envelope(body, now)),
        None => (Wrap::Bare, Ok(Message::without_envelope(body))),
    }
}

/// The value of `CK`, which is empty if there is none, and what it signs.
fn split_checksum(payload: &[u8]) -> (&[u8], &[u8]) {
    let Some(rest) = payload.strip_prefix(b"CK=") else {
        return (&[], payload);
    };

    let mut parts = rest.splitn(2, |&byte| byte == b' ');
    (
        parts.next().unwrap_or_default(),
        parts.next().unwrap_or_default(),
    )
}

fn bad_checksum(checksum: &[u8]) -> Refusal {
    Code::BadChecksum.because(if checksum.is_empty() {
        "the message has no checksum: turn checksums on in the scheduler, or give the command the key"
    } else {
        "the checksum is wrong: the two sides hold different keys"
    })
}

fn open_envelope(body: &[u8], now: UnixSeconds) -> Result<Message, Refusal> {
    let body = String::from_utf8_lossy(body);
    let (time, auth, data) = split_envelope(&body)
        .ok_or_else(|| Code::Malformed.because("the envelope needs TS, AUTH and DT"))?;

    let skew = time.0.abs_diff(now.0);
    if skew > MAX_CLOCK_SKEW_SECONDS {
        let why = format!(
            "TS is {skew} s off, and {MAX_CLOCK_SKEW_SECONDS} s are allowed: check the clocks"
        );
        return Err(Code::Stale.because(why));
    }
    Ok(Message {
        auth: auth.replace(char::is_control, "_"),
        data: data.to_owned(),
    })
}

fn split_envelope(body: &str) -> Option<(UnixSeconds, &str, &str)> {
    let (time, rest) = body.strip_prefix("TS=")?.split_once(" AUTH=")?;
    let (auth, data) = rest.split_once(" DT=")?;
    let auth = auth
        .split(' ')
        .next()
        .filter(|auth| auth.len() <= MAX_AUTH_BYTES)?;
    Some((UnixSeconds(time.parse().ok()?), auth, data))
}

impl Wrap {
    /// A whole message.
    pub fn seal(self, data: &str, auth: &str, now: UnixSeconds) -> Result<String, Refusal> {
        let (head, tail) = self.around(data.len(), Crc::of(data.as_bytes()), auth, now)?;
        Ok(format!("{head}{data}{tail}"))
    }

    /// What goes before and after data of this length and CRC.
    pub fn around(
        self,
        length: usize,
        crc: Crc,
        auth: &str,
        now: UnixSeconds,
    ) -> Result<(String, &'static str), Refusal> {
        let envelope = format!("TS={now} AUTH={auth} DT=");
        let head = match self {
            Self::Line => return Ok((String::new(), "\n")),
            Self::Bare => String::new(),
            Self::Unsigned => envelope,
            Self::Signed(key) => {
                let checksum = key.sign(Crc::of(envelope.as_bytes()).then(crc));
                format!("CK={checksum} {envelope}")
            }
        };

        let total = head.len() + length + "\0".len();
        if total > MAX_FRAME_BYTES {
            return Err(Code::TooBig.because(format!(
                "a reply of {total} bytes does not fit a frame: fold it with USEHOSTEXP N and wiki_fold global, or name fewer nodes"
            )));
        }
        Ok((format!("{total:08}\n{head}"), "\0"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FROM_MAUI: &[u8] =
        b"CK=43d23bb5a29a646d TS=1798718068 AUTH=root DT=CMD=GETNODES ARG=0:ALL";
    const SENT_AT: UnixSeconds = UnixSeconds(1_798_718_068);

    #[test]
    fn a_request_of_mauis_opens_with_its_key() {
        let (wrap, message) = open(FROM_MAUI, Some(Key(42)), SENT_AT);
        assert_eq!(wrap, Wrap::Signed(Key(42)));
        assert_eq!(
            message.unwrap(),
            Message {
                auth: "root".to_owned(),
                data: "CMD=GETNODES ARG=0:ALL".to_owned()
            }
        );
    }

    #[test]
    fn the_checksum_is_checked_before_the_clock_and_only_its_holder_gets_a_signed_refusal() {
        let refusal = |key| {
            let (wrap, message) = open(FROM_MAUI, Some(key), SENT_AT.plus_seconds(301));
            (wrap, message.unwrap_err().code)
        };
        assert_eq!(refusal(Key(43)), (Wrap::Unsigned, Code::BadChecksum as i32));
        assert_eq!(
            refusal(Key(42)),
            (Wrap::Signed(Key(42)), Code::Stale as i32)
        );
    }
}
