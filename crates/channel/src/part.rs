//! One rank's part of a checkpoint. The file is a store format. Numbers are little-endian.
//!
//! | Bytes | Holds |
//! |---|---|
//! | Any number | The state, as the program handed it over |
//! | For each unreceived message, 12 and its size | The sender, the tag and the size in 4 bytes each, and the data |
//! | 8 | The size of the state |
//! | 8 | `wgckpt01` |
//!
//! The state comes first so that the rank can write it before the messages are known.

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};
use wikigate_rank::Rank;

use crate::Envelope;

pub const TRAILER_BYTES: usize = 16;
const MAGIC: &[u8] = b"wgckpt01";

/// What tells a sound copy of the file from a damaged one. Its JSON form is a store format.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    pub bytes: u64,
    /// BLAKE3 of the whole file, in hexadecimal.
    pub hash: String,
}

/// All that follows the state.
pub fn encode_tail(state_bytes: u64, messages: &[Envelope]) -> Vec<u8> {
    let mut tail = Vec::new();
    for message in messages {
        tail.put_u32_le(message.from);
        tail.put_i32_le(message.tag);
        tail.put_u32_le(message.data.len() as u32);
        tail.put_slice(&message.data);
    }

    tail.put_u64_le(state_bytes);
    tail.put_slice(MAGIC);
    tail
}

/// `None` if the file is not of this format.
pub fn state_bytes(trailer: &[u8; TRAILER_BYTES]) -> Option<u64> {
    let size = trailer.strip_suffix(MAGIC)?;
    Some(u64::from_le_bytes(size.try_into().ok()?))
}

/// Reads what lies between the state and the trailer of rank `to`'s part.
pub fn decode_messages(mut bytes: Bytes, to: Rank) -> Option<Vec<Envelope>> {
    let mut messages = Vec::new();
    while !bytes.is_empty() {
        let from = bytes.try_get_u32_le().ok()?;
        let tag = bytes.try_get_i32_le().ok()?;
        let size = bytes.try_get_u32_le().ok()? as usize;
        if size > bytes.len() {
            return None;
        }

        let data = bytes.split_to(size);
        messages.push(Envelope {
            from,
            to,
            tag,
            after: 0,
            data,
        });
    }
    Some(messages)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT_1: &[u8] =
        b"state\x02\0\0\0\xff\xff\xff\xff\x02\0\0\0hi\x05\0\0\0\0\0\0\0wgckpt01";

    #[test]
    fn a_part_of_format_1_is_read_and_written_byte_for_byte() {
        let (body, trailer) = FORMAT_1.split_last_chunk().unwrap();
        let message = Envelope {
            from: 2,
            to: 3,
            tag: -1,
            after: 0,
            data: "hi".into(),
        };

        assert_eq!(state_bytes(trailer), Some(5));
        assert_eq!(
            decode_messages(body[5..].into(), 3),
            Some(vec![message.clone()])
        );
        assert_eq!(encode_tail(5, &[message]), FORMAT_1[5..]);
    }

    #[test]
    fn a_cut_message_and_another_format_are_not_read() {
        for end in 6..19 {
            assert_eq!(decode_messages(FORMAT_1[5..end].into(), 0), None);
        }
        assert_eq!(state_bytes(b"\x05\0\0\0\0\0\0\0wgckpt02"), None);
    }
}
