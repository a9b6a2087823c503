//! Keys and values, within a limit on their size.

use std::collections::HashMap;

use bytes::Bytes;

use crate::{Failure, MAX_STORE_BYTES, Pair, message::stored_size, request::Reply};

#[derive(Debug, Default)]
pub(crate) struct Store {
    pairs: HashMap<Bytes, Bytes>,
    bytes: usize,
}

impl Store {
    pub fn new(pairs: HashMap<Bytes, Bytes>) -> Self {
        let sizes = pairs
            .iter()
            .map(|(key, value)| stored_size(&(key.clone(), value.clone())));
        Self {
            bytes: sizes.sum(),
            pairs,
        }
    }

    pub fn get(&self, key: &[u8]) -> Reply {
        self.pairs
            .get(key)
            .cloned()
            .map_or(Reply::NotFound, Reply::Value)
    }

    /// A later value replaces an earlier one.
    pub fn put(&mut self, pair: Pair) -> Result<(), Failure> {
        self.bytes += stored_size(&pair);
        let (key, value) = pair;
        let replaced = self.pairs.insert(key.clone(), value);
        self.bytes -= replaced.map_or(0, |old| stored_size(&(key, old)));

        if self.bytes > MAX_STORE_BYTES {
            return Err(Failure::StoreFull);
        }
        Ok(())
    }
}
