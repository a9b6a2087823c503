//! Seals prove who wrote a message that has passed through other nodes.

use bytes::Bytes;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{Encoded, Error, Result};

/// A message that can be sealed.
pub trait Sealable: Serialize + DeserializeOwned {
    /// Unique to the type, so that a seal on one kind of message cannot pass for another.
    const PURPOSE: &'static str;
}

/// A secret that one agent shares with the gateway alone, or a key derived from one.
/// Its JSON form is a store format.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct NodeKey(pub [u8; 32]);

/// A seal that the gateway makes with a node's key is that node's *ticket* for the message.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Seal(Bytes);

/// A message together with its seal.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Sealed<T> {
    pub content: Encoded<T>,
    pub seal: Seal,
}

impl NodeKey {
    pub fn seal<T: Sealable>(&self, content: &Encoded<T>) -> Seal {
        let hash = self.hash(T::PURPOSE, content.bytes());
        Seal::from_bytes(hash.as_bytes())
    }

    /// Checks the seal, and only then decodes the content.
    pub fn open<T: Sealable>(&self, content: &Encoded<T>, seal: &Seal) -> Result<T> {
        // A `Hash` compares in constant time.
        if self.hash(T::PURPOSE, content.bytes()) != *seal.bytes() {
            return Err(Error::BadSeal);
        }

        content.decode()
    }

    /// The key for answers to one message. The gateway can give it to whoever awaits the answers,
    /// since it opens nothing else.
    pub fn answer_key<T>(&self, message: &Encoded<T>) -> Self {
        Self(self.hash("answer key", message.bytes()).into())
    }

    fn hash(&self, purpose: &str, bytes: &[u8]) -> blake3::Hash {
        blake3::Hasher::new_keyed(&self.0)
            .update(purpose.as_bytes())
            .update(&[0])
            .update(bytes)
            .finalize()
    }
}

impl Seal {
    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self(Bytes::copy_from_slice(bytes))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}

impl<T: Sealable> Sealed<T> {
    pub fn new(content: &T, key: &NodeKey) -> Result<Self> {
        let content = Encoded::new(content)?;
        let seal = key.seal(&content);
        Ok(Self { content, seal })
    }

    pub fn open(&self, key: &NodeKey) -> Result<T> {
        key.open(&self.content, &self.seal)
    }
}

/// Compares two secrets in constant time, as their hashes do.
pub fn is_same_secret(one: &str, other: &str) -> bool {
    blake3::hash(one.as_bytes()) == blake3::hash(other.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::encoding::{decode, encode};

    const KEY: NodeKey = NodeKey([1; 32]);

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Earlier {
        cpus: u32,
    }

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Later {
        #[serde(default)]
        gpus: u32,
        cpus: u32,
    }

    #[derive(Debug, Serialize, Deserialize)]
    struct Other {
        cpus: u32,
    }

    impl Sealable for Earlier {
        const PURPOSE: &'static str = "size";
    }

    impl Sealable for Later {
        const PURPOSE: &'static str = "size";
    }

    impl Sealable for Other {
        const PURPOSE: &'static str = "other";
    }

    /// Sends a message to a peer that takes it for another type.
    fn pass_on<A, B>(sealed: &Sealed<A>) -> Sealed<B> {
        decode(&encode(sealed).unwrap()).unwrap()
    }

    #[test]
    fn a_new_field_and_its_seal_survive_an_older_forwarder() {
        let written = Later { gpus: 4, cpus: 8 };
        let at_older: Sealed<Earlier> = pass_on(&Sealed::new(&written, &KEY).unwrap());
        let at_newer: Sealed<Later> = pass_on(&at_older);

        assert_eq!(at_older.open(&KEY).unwrap(), Earlier { cpus: 8 });
        assert_eq!(at_newer.open(&KEY).unwrap(), written);
    }

    #[test]
    fn a_field_that_an_older_peer_lacks_gets_its_default() {
        let received: Sealed<Later> = pass_on(&Sealed::new(&Earlier { cpus: 8 }, &KEY).unwrap());
        assert_eq!(received.open(&KEY).unwrap(), Later { gpus: 0, cpus: 8 });
    }

    #[test]
    fn a_seal_fits_one_key_one_purpose_and_one_content() {
        let sealed = Sealed::new(&Earlier { cpus: 8 }, &KEY).unwrap();
        let repurposed: Sealed<Other> = pass_on(&sealed);
        let altered = Encoded::new(&Earlier { cpus: 9 }).unwrap();

        let errors = [
            sealed.open(&NodeKey([2; 32])).unwrap_err(),
            repurposed.open(&KEY).unwrap_err(),
            KEY.open(&altered, &sealed.seal).unwrap_err(),
            KEY.open(&sealed.content, &Seal::from_bytes(b""))
                .unwrap_err(),
        ];
        assert!(errors.iter().all(|error| matches!(error, Error::BadSeal)));
    }
}
