//! A block is some of the file, plain or in LZ4, and then a byte that says which. An empty frame ends the file.

use std::borrow::Cow;

use anyhow::{Result, bail, ensure};
use bytes::Bytes;

pub const MAX_BLOCK_BYTES: usize = 16 << 20;
const PLAIN: u8 = 0;
const LZ4: u8 = 1;
/// After a block that does not shrink, this many go plain before the next try.
const BLOCKS_BETWEEN_TRIES: u32 = 15;

pub(super) struct Packer {
    compress: bool,
    to_skip: u32,
}

impl Packer {
    pub fn new(compress: bool) -> Self {
        Self {
            compress,
            to_skip: 0,
        }
    }

    pub fn pack(&mut self, mut content: Vec<u8>) -> Bytes {
        if self.compress && self.to_skip == 0 {
            let mut packed = lz4_flex::block::compress_prepend_size(&content);
            if packed.len() < content.len() / 10 * 9 {
                packed.push(LZ4);
                return packed.into();
            }
            self.to_skip = BLOCKS_BETWEEN_TRIES + 1;
        }
        self.to_skip = self.to_skip.saturating_sub(1);
        content.push(PLAIN);
        content.into()
    }
}

pub(super) fn unpack(block: &[u8]) -> Result<Cow<'_, [u8]>> {
    match block.split_last() {
        Some((&PLAIN, content)) => Ok(content.into()),
        Some((&LZ4, packed)) => {
            let (size, packed) = lz4_flex::block::uncompressed_size(packed)?;
            ensure!(size <= MAX_BLOCK_BYTES, "a block is over the limit");
            Ok(lz4_flex::block::decompress(packed, size)?.into())
        }
        _ => bail!("a block is of an unknown kind"),
    }
}
