//! The kinds of value that settings have, beyond serde's own.

use std::{fmt::Display, net::IpAddr, str::FromStr, time::Duration};

use ipnet::IpNet;
use serde::{Deserialize, Deserializer, de::Error};

/// From a tenth of a second to a day.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "f64")]
pub struct Seconds(pub Duration);

impl TryFrom<f64> for Seconds {
    type Error = &'static str;

    fn try_from(seconds: f64) -> Result<Self, Self::Error> {
        if !(0.1..=86_400.0).contains(&seconds) {
            return Err("expected from 0.1 to 86400 seconds");
        }
        Ok(Self(Duration::from_secs_f64(seconds)))
    }
}

/// An address, or a network such as `10.0.0.0/24`.
#[derive(Debug, Clone, Copy)]
pub struct Peers(pub IpNet);

impl FromStr for Peers {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Ok(address) = text.parse::<IpAddr>() {
            return Ok(Self(address.into()));
        }
        let network = text.parse().map(Self);
        network.map_err(|_| "expected an IP address or a network such as 10.0.0.0/24")
    }
}

/// Reads a TOML list, or the commas of an environment variable.
pub(super) fn list<'de, T, D>(input: D) -> Result<Vec<T>, D::Error>
where
    T: FromStr<Err: Display>,
    D: Deserializer<'de>,
{
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a list of strings")]
    enum Written {
        Joined(String),
        List(Vec<String>),
    }

    let items = match Written::deserialize(input)? {
        Written::Joined(text) => text
            .split_terminator(',')
            .map(|item| item.trim().into())
            .collect(),
        Written::List(items) => items,
    };
    items
        .iter()
        .map(|item| {
            item.parse()
                .map_err(|error| Error::custom(format!("{item:?}: {error}")))
        })
        .collect()
}
