//! How an agent joins the fleet once, and checks in whenever the fleet has changed.

use std::{net::IpAddr, time::Duration};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use wikigate_core::hostlist::Name;

use crate::{
    Endpoint, Error, Generation, NodeKey, Result,
    report::{Epoch, Sequence},
    tls,
};

const TOKEN_PREFIX: &str = "wge_";

/// A secret, with the certificate by which an agent knows the gateway before it shows the secret.
pub struct EnrolmentToken {
    pub secret: String,
    pub authority: String,
}

/// An agent makes both of its keys itself, so it can safely apply again if the answer is lost.
#[derive(Clone, Serialize, Deserialize)]
pub struct Application {
    pub secret: String,
    pub name: Name,
    /// In DER.
    pub public_key: Bytes,
    pub node_key: NodeKey,
    pub port: u16,
    /// The agent's own user, unless that is root. It will never be given another's jobs.
    #[serde(default)]
    pub only_user: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CheckIn {
    pub name: Name,
    pub port: u16,
    /// The address that the agent listens on, unless it listens on all.
    #[serde(default)]
    pub address: Option<IpAddr>,
    /// Every report that the agent makes from now on has a higher one.
    pub sequence: Sequence,
}

/// The gateway's answer to a check-in.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Assignment {
    pub epoch: Epoch,
    pub report_interval: Duration,
    /// The agents to send reports to, in order of preference. After them comes the gateway.
    pub collectors: Vec<Endpoint>,
    pub generation: Generation,
    /// In PEM, for the same key as the enrolment certificate.
    pub membership_certificate: String,
}

impl EnrolmentToken {
    pub fn encode(&self) -> String {
        let authority = URL_SAFE_NO_PAD.encode(&self.authority);
        format!("{TOKEN_PREFIX}{}.{authority}", self.secret)
    }

    pub fn decode(text: &str) -> Result<Self> {
        let token = Self::split(text.trim()).ok_or(Error::BadToken)?;

        // A token that was cut short can still be valid Base64.
        tls::roots(&token.authority).map_err(|_| Error::BadToken)?;
        Ok(token)
    }

    fn split(text: &str) -> Option<Self> {
        let (secret, authority) = text.strip_prefix(TOKEN_PREFIX)?.split_once('.')?;
        let authority = URL_SAFE_NO_PAD.decode(authority).ok()?;

        Some(Self {
            secret: secret.into(),
            authority: String::from_utf8(authority).ok()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Authority;

    #[test]
    fn a_token_is_read_whole_or_not_at_all() {
        let token = EnrolmentToken {
            secret: "abc".into(),
            authority: Authority::generate().unwrap().certificate,
        };
        let text = token.encode();

        let read = EnrolmentToken::decode(&format!(" {text}\r\n")).unwrap();
        assert_eq!(read.secret, token.secret);
        assert_eq!(read.authority, token.authority);

        for length in 0..text.len() - 4 {
            assert!(EnrolmentToken::decode(&text[..length]).is_err());
        }
    }
}
