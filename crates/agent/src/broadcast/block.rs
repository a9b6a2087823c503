//! A block is a part of the file, plain or in LZ4, followed by a byte that says which.

use std::borrow::Cow;

use bytes::Bytes;

const PLAIN: u8 = 0;
const LZ4: u8 = 1;
/// After a block that does not shrink, this many are sent plain before the next try.
const BLOCKS_BETWEEN_TRIES: u32 = 15;

pub(super) struct Packer {
    compress: bool,
    blocks_to_skip: u32,
}

impl Packer {
    pub fn new(compress: bool) -> Self {
        Self {
            compress,
            blocks_to_skip: 0,
        }
    }

    /// `content` is not copied if it has room for one more byte.
    pub fn pack(&mut self, mut content: Vec<u8>) -> Bytes {
        if let Some(mut compressed) = self.try_compress(&content) {
            compressed.push(LZ4);
            compressed.shrink_to_fit();
            return compressed.into();
        }

        content.push(PLAIN);
        content.into()
    }

    fn try_compress(&mut self, content: &[u8]) -> Option<Vec<u8>> {
        if !self.compress || self.blocks_to_skip > 0 {
            self.blocks_to_skip = self.blocks_to_skip.saturating_sub(1);
            return None;
        }

        let compressed = lz4_flex::block::compress(content);
        if compressed.len() >= content.len() / 10 * 9 {
            self.blocks_to_skip = BLOCKS_BETWEEN_TRIES;
            return None;
        }

        Some(compressed)
    }
}

/// Returns `None` unless the block holds exactly `length` bytes.
pub(super) fn unpack(block: &[u8], length: usize) -> Option<Cow<'_, [u8]>> {
    let content: Cow<'_, [u8]> = match block.split_last()? {
        (&PLAIN, content) => content.into(),
        (&LZ4, compressed) => lz4_flex::block::decompress(compressed, length).ok()?.into(),
        _ => return None,
    };

    (content.len() == length).then_some(content)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_block_that_shrinks_is_compressed() {
        let repetitive = vec![7; 1000];
        let varied: Vec<u8> = (0..=255).collect();

        for (content, kind) in [(repetitive, LZ4), (varied, PLAIN)] {
            let block = Packer::new(true).pack(content.clone());
            assert_eq!(block.last(), Some(&kind));
            assert_eq!(unpack(&block, content.len()).unwrap(), content);
            assert_eq!(unpack(&block, content.len() - 1), None);
            assert_eq!(unpack(&block, content.len() + 1), None);
        }
    }
}
