//! Other clusters, which are read through their own gateways.

mod gateway;

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Context;
use futures_util::future::join_all;
pub use gateway::{OtherGateway, Parameters, ReadError};
use wikigate_core::hostlist::excerpt;

use super::{Error, Result};
use crate::{api::ClusterList, config::Settings};

pub struct Clusters {
    gateways: BTreeMap<String, OtherGateway>,
}

impl Clusters {
    /// Reads the tokens and certificates that the settings name. It contacts nobody.
    pub(super) fn new(settings: &Settings) -> Result<Self> {
        let mut gateways = BTreeMap::new();

        for (name, cluster) in &settings.clusters {
            let gateway = OtherGateway::new(name, cluster, settings.plaintext_tokens)
                .with_context(|| format!("bad settings in [clusters.{}]", excerpt(name)))
                .map_err(|error| Error::Invalid(format!("{error:#}")))?;
            gateways.insert(name.clone(), gateway);
        }
        Ok(Self { gateways })
    }

    /// Checks each cluster apart from the others, so that a slow one delays none of them.
    pub(super) async fn run(self: Arc<Self>) {
        join_all(self.gateways.values().map(OtherGateway::keep_checking)).await;
    }

    /// The results of the last checks. It waits for no cluster.
    pub fn list(&self) -> ClusterList {
        let clusters = self.gateways.values().map(OtherGateway::summary).collect();
        ClusterList { clusters }
    }

    pub fn get(&self, name: &str) -> Result<&OtherGateway> {
        self.gateways.get(name).ok_or_else(|| {
            let known: Vec<_> = self.gateways.keys().map(String::as_str).collect();
            let choices = if known.is_empty() {
                "this gateway's settings have no [clusters.NAME]".to_owned()
            } else {
                format!("the clusters are {}", known.join(", "))
            };
            Error::NotFound(format!(
                "there is no cluster {:?}; {choices}",
                excerpt(name)
            ))
        })
    }
}
