//! A part of a reply, with the other forms of it that are worth keeping.

use std::{
    io::Write,
    ops::Range,
    sync::{Arc, OnceLock},
};

use bytes::Bytes;
use flate2::{Compression, write::DeflateEncoder};
use wikigate_core::wiki::checksum::Crc;

/// Some records of a reply.
#[derive(Debug, Clone)]
pub struct Piece {
    pub bytes: Bytes,
    pub records: usize,
    /// For Wiki text only.
    pub crc: Crc,
    deflated: Arc<OnceLock<Arc<Deflated>>>,
    /// The same without its first byte.
    opening: Arc<OnceLock<Self>>,
}

/// Deflate blocks that end on a byte and do not end the stream, so that any number can be joined.
#[derive(Debug)]
pub struct Deflated {
    pub blocks: Bytes,
    /// The checksum and length of the plain bytes.
    pub crc: flate2::Crc,
}

impl Piece {
    pub fn wiki_text(bytes: Bytes, records: usize) -> Self {
        Self {
            crc: Crc::of(&bytes),
            ..Self::plain(bytes, records)
        }
    }

    pub fn plain(bytes: Bytes, records: usize) -> Self {
        Self {
            bytes,
            records,
            crc: Crc::of(&[]),
            deflated: Arc::default(),
            opening: Arc::default(),
        }
    }

    /// Each item of a JSON list starts with a comma, which the first must lose.
    pub fn opening_a_list(&self) -> Self {
        let without_comma =
            || Self::plain(self.bytes.slice(self.bytes.len().min(1)..), self.records);
        self.opening.get_or_init(without_comma).clone()
    }

    pub(super) fn slice(&self, span: Range<usize>, records: usize) -> Self {
        if span.len() == self.bytes.len() {
            return self.clone();
        }
        Self::plain(self.bytes.slice(span), records)
    }

    /// The compressed form, if it has been made.
    pub fn deflated(&self) -> Option<Arc<Deflated>> {
        self.deflated.get().cloned()
    }

    /// Makes the compressed form, which takes about a millisecond for 200 kB.
    pub fn deflate(&self) -> std::io::Result<Arc<Deflated>> {
        if let Some(deflated) = self.deflated() {
            return Ok(deflated);
        }

        let mut encoder = DeflateEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(&self.bytes)?;
        encoder.flush()?;
        let blocks = Bytes::copy_from_slice(encoder.get_ref());

        let mut crc = flate2::Crc::new();
        crc.update(&self.bytes);
        Ok(self
            .deflated
            .get_or_init(|| Arc::new(Deflated { blocks, crc }))
            .clone())
    }
}
