//! The top of a broadcast: asks who lacks the file, sends it to them, and finds other ways to those it missed.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{Read, Seek},
    num::NonZeroU32,
    time::Duration,
};

use anyhow::{Context, Result};
use foldhash::HashMap;
use tokio::task::block_in_place;
use tokio_rustls::TlsConnector;

use super::{Outcome, Receipt, Stop, Terms, block::Packer, fan::Fan, height};
use wikigate_core::{
    hostlist::{Hostlist, Name},
    import::slurm_conf::read_topology,
    route::{Route, Topology},
};
use wikigate_wire::{
    permit::{Manifest, Permit, Target},
    trust,
};

const ASKED_AT_ONCE: usize = 256;

pub struct Manner {
    /// The gateway's, unless given.
    pub width: Option<NonZeroU32>,
    pub block_bytes: usize,
    pub compress: bool,
    pub timeout: Duration,
}

#[derive(Default)]
pub struct Results {
    pub outcomes: BTreeMap<Name, Outcome>,
    /// The bytes of blocks that left this machine.
    pub sent: u64,
}

struct Source<'a> {
    file: &'a File,
    manner: &'a Manner,
    progress: &'a dyn Fn(u64),
    tls: TlsConnector,
    manifest: Manifest,
    targets: HashMap<Name, Target>,
    results: Results,
}

/// `progress` is told how much of the file has gone out in the current pass.
pub async fn send(
    file: &File,
    permit: Permit,
    manner: &Manner,
    progress: &dyn Fn(u64),
) -> Result<Results> {
    let width = manner
        .width
        .or(NonZeroU32::new(permit.width))
        .unwrap_or(NonZeroU32::MIN);
    let topology = permit
        .topology
        .as_deref()
        .map(read_topology)
        .transpose()?
        .unwrap_or_default();
    let targets = permit
        .targets
        .into_iter()
        .map(|target| Ok((target.name.parse()?, target)))
        .collect::<Result<HashMap<Name, _>>>()?;
    let tls = trust::connector(&permit.credentials.authority, Some(&permit.credentials))?;
    let mut source = Source {
        file,
        manner,
        progress,
        tls,
        manifest: permit.manifest,
        targets,
        results: Results::default(),
    };
    let unheard = Outcome::Missed("no answer came from it".into());
    source.results.outcomes = source
        .targets
        .keys()
        .map(|name| (name.clone(), unheard.clone()))
        .collect();

    let is_missed = |outcome: &Outcome| matches!(outcome, Outcome::Missed(_));
    source
        .by_tree(source.those(is_missed), width, &topology, false)
        .await?;
    source
        .directly(&source.those(is_missed), ASKED_AT_ONCE, false)
        .await?;

    let mut left = source.those(|outcome| *outcome == Outcome::Lacking);
    source
        .results
        .outcomes
        .extend(left.iter().map(|name| (name.clone(), unheard.clone())));
    for _ in 0..2 {
        source.by_tree(left.clone(), width, &topology, true).await?;
        left.retain(|name| source.results.outcomes.get(name).is_some_and(is_missed));
        // The forwarders that failed become leaves.
        left.reverse();
    }
    source.directly(&left, width.get() as usize, true).await?;

    let without_agent = permit
        .without_agent
        .map(|nodes| nodes.parse::<Hostlist>())
        .transpose()?;
    for name in without_agent.iter().flat_map(Hostlist::names) {
        source
            .results
            .outcomes
            .insert(name, Outcome::Failed("it has no agent".into()));
    }
    Ok(source.results)
}

impl Source<'_> {
    fn those(&self, wanted: impl Fn(&Outcome) -> bool) -> Vec<Name> {
        self.results
            .outcomes
            .iter()
            .filter(|(_, outcome)| wanted(outcome))
            .map(|(name, _)| name.clone())
            .collect()
    }

    async fn by_tree(
        &mut self,
        names: Vec<Name>,
        width: NonZeroU32,
        topology: &Topology,
        with_content: bool,
    ) -> Result<()> {
        let hops = Route::new(names, width, topology).hops;
        self.pass(
            hops.iter()
                .filter_map(|hop| self.stop(&hop.name, hop.below))
                .collect(),
            with_content,
        )
        .await
    }

    /// With no forwarder in between, what happens is the node's own doing.
    async fn directly(&mut self, names: &[Name], at_once: usize, with_content: bool) -> Result<()> {
        for names in names.chunks(at_once) {
            self.pass(
                names.iter().filter_map(|name| self.stop(name, 0)).collect(),
                with_content,
            )
            .await?;
        }
        Ok(())
    }

    fn stop(&self, name: &Name, below: usize) -> Option<Stop> {
        self.targets.get(name).map(|target| Stop {
            name: name.clone(),
            contact: target.contact.clone(),
            ticket: target.ticket,
            below,
        })
    }

    async fn pass(&mut self, stops: Vec<Stop>, with_content: bool) -> Result<()> {
        let timeout = self.manner.timeout;
        let terms = Terms {
            manifest: self.manifest.clone(),
            with_content,
            timeout,
            idle: timeout.saturating_mul(2 + 2 * height(&stops)),
        };
        let fan = Fan::open(&self.tls, &terms, &stops);
        if with_content && !stops.is_empty() {
            self.stream(&fan).await.context("cannot read the file")?;
        }
        for Receipt {
            name,
            outcome,
            seal,
        } in fan.close().await
        {
            let is_sealed = self
                .targets
                .get(&name)
                .is_some_and(|target| seal == Some(Receipt::seal(target.receipt_key, &outcome)));
            let is_believed = match outcome {
                Outcome::Missed(_) => true,
                Outcome::Lacking => is_sealed && !with_content,
                _ => is_sealed,
            };
            if let Some(known @ Outcome::Missed(_)) =
                self.results.outcomes.get_mut(&name).filter(|_| is_believed)
            {
                *known = outcome;
            }
        }
        Ok(())
    }

    async fn stream(&mut self, fan: &Fan) -> Result<()> {
        let (mut file, mut packer, mut done) = (self.file, Packer::new(self.manner.compress), 0);
        file.rewind()?;
        while done < self.manifest.parcel.size {
            let mut content = Vec::with_capacity(self.manner.block_bytes + 1);
            match block_in_place(|| {
                file.take(self.manner.block_bytes as u64)
                    .read_to_end(&mut content)
            })? {
                0 => anyhow::bail!("it has become shorter"),
                count => done += count as u64,
            }
            let block = block_in_place(|| packer.pack(content));
            match fan.push(&block).await {
                0 => break,
                copies => self.results.sent += copies * block.len() as u64,
            }
            (self.progress)(done);
        }
        Ok(())
    }
}
