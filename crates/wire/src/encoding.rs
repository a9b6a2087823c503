use std::marker::PhantomData;

use bytes::Bytes;
use rmp_serde::decode;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::Result;

/// Skipping an unknown field recurses, so a message could otherwise exhaust the stack.
const MAX_NESTING: usize = 32;
/// Most messages fit, so their buffer never has to grow.
const USUAL_BYTES: usize = 512;

pub(crate) fn encode(message: &impl Serialize) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(USUAL_BYTES);
    rmp_serde::encode::write_named(&mut bytes, message)?;
    Ok(bytes)
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, decode::Error> {
    let mut deserializer = rmp_serde::Deserializer::from_read_ref(bytes);
    deserializer.set_max_depth(MAX_NESTING);
    T::deserialize(&mut deserializer)
}

/// A message as its author encoded it. A node that passes it on keeps the fields that it does not
/// know, and every seal stays valid.
#[derive(Debug, Serialize, Deserialize)]
#[serde(transparent, bound = "")]
pub struct Encoded<T> {
    bytes: Bytes,
    #[serde(skip)]
    content: PhantomData<fn() -> T>,
}

impl<T> Encoded<T> {
    pub fn new(content: &T) -> Result<Self>
    where
        T: Serialize,
    {
        Ok(Self::from_bytes(encode(content)?.into()))
    }

    pub fn from_bytes(bytes: Bytes) -> Self {
        let content = PhantomData;
        Self { bytes, content }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Reads the content without checking who wrote it.
    pub fn decode(&self) -> Result<T>
    where
        T: DeserializeOwned,
    {
        Ok(decode(&self.bytes)?)
    }
}

impl<T> Clone for Encoded<T> {
    fn clone(&self) -> Self {
        Self::from_bytes(self.bytes.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{RefusalKind, Version};

    #[test]
    fn a_deeply_nested_unknown_field_is_an_error() {
        let mut message = b"\x81\xa1x".to_vec();
        message.extend(vec![0x91; 1_000_000]);

        let error = decode::<Version>(&message).unwrap_err();
        assert!(matches!(error, decode::Error::DepthLimitExceeded));
    }

    #[test]
    fn a_refusal_of_a_later_kind_counts_as_unavailable() {
        let later = encode(&"Throttled").unwrap();
        let kind: RefusalKind = decode(&later).unwrap();
        assert_eq!(kind, RefusalKind::Unavailable);
    }
}
