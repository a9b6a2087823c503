//! The top of a broadcast: asks who lacks the file, sends it to them, and retries what was missed.

use std::{
    cell::Cell,
    collections::BTreeMap,
    fs::File,
    io,
    num::NonZeroU32,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use foldhash::HashMap;
use tokio::time::{sleep, timeout};
use tracing::debug;
use wikigate_core::{
    hostlist::Name,
    route::{Route, Topology},
};
use wikigate_wire::{
    Connector, Credentials, Encoded, Endpoint, NodeKey, Seal,
    broadcast::{Delivery, Manifest, Mode, Options, Plan, Precedence, Receipt, Statement, Target},
};

use super::{
    blocks::Blocks,
    branch::{Dialer, Feed, Finding, Traffic},
    brief,
    fan::Fan,
    pace::{FIRST_WINDOW, HEARTBEAT},
    tree,
};

/// The file sets out once no answer to the survey has come for this long. It covers the time in
/// which the nodes behind a frozen forwarder are asked another way.
const SURVEY_PAUSE: Duration = FIRST_WINDOW.saturating_add(Duration::from_millis(100));
const SURVEYED_AT_ONCE: usize = 256;

/// What the gateway gives out for one broadcast.
pub struct Permit {
    pub manifest: Encoded<Manifest>,
    pub credentials: Credentials,
    pub recipients: HashMap<Name, Recipient>,
    /// The width of the gateway's own tree, which is the most that is chosen by default.
    pub width: NonZeroU32,
    pub topology: Topology,
}

pub struct Recipient {
    pub endpoint: Endpoint,
    pub ticket: Seal,
    /// Opens the node's receipt. It is not passed to forwarders.
    pub answer_key: NodeKey,
}

pub struct SendOptions {
    /// By default it is chosen from the size of the file.
    pub width: Option<NonZeroU32>,
    pub block_bytes: usize,
    pub compress: bool,
    pub timeout: Duration,
}

pub struct Summary {
    pub deliveries: Deliveries,
    /// The bytes of blocks that left this machine.
    pub sent: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum SendError {
    #[error("the gateway's permit cannot be used: {0}")]
    Permit(#[from] wikigate_wire::Error),
    #[error("the file has become shorter")]
    Shortened,
    #[error("cannot read the file: {0}")]
    Read(io::Error),
}

type Deliveries = BTreeMap<Name, Delivery>;
type Result<T> = std::result::Result<T, SendError>;

/// Broadcasts a file. `show_progress` is told how much of it has left this machine.
pub async fn send(
    file: File,
    permit: Permit,
    options: &SendOptions,
    show_progress: impl Fn(u64),
) -> Result<Summary> {
    let source = Source::new(file, permit, options)?;
    let traffic = &source.feed.traffic;

    let showing = async {
        loop {
            sleep(HEARTBEAT).await;
            show_progress(traffic.position.load(Ordering::Relaxed));
        }
    };
    let deliveries = tokio::select! {
        deliveries = source.run() => deliveries?,
        never = showing => never,
    };

    let sent = traffic.sent.load(Ordering::Relaxed);
    Ok(Summary { deliveries, sent })
}

struct Source {
    permit: Permit,
    chosen_width: Option<NonZeroU32>,
    options: Options,
    feed: Arc<Feed>,
    passes: Cell<u32>,
}

/// One trip down a tree.
struct Pass<'a> {
    permit: &'a Permit,
    mode: Mode,
    fan: Fan,
    deliveries: Deliveries,
}

impl Source {
    fn new(file: File, permit: Permit, chosen: &SendOptions) -> Result<Self> {
        let options = Options {
            mode: Mode::Transfer,
            block_bytes: chosen.block_bytes,
            compress: chosen.compress,
            timeout: chosen.timeout,
        };

        let size = permit.manifest.decode()?.file.size;
        let feed = Feed {
            dialer: Dialer::Source(Connector::new(&permit.credentials)?),
            manifest: permit.manifest.clone(),
            blocks: Arc::new(Blocks::of_file(file, size, &options)),
            traffic: Traffic::default(),
        };

        Ok(Self {
            permit,
            chosen_width: chosen.width,
            options,
            feed: Arc::new(feed),
            passes: Cell::new(0),
        })
    }

    async fn run(&self) -> Result<Deliveries> {
        let mut names: Vec<_> = self.permit.recipients.keys().cloned().collect();
        names.sort();

        let width = self.chosen_width.unwrap_or(self.permit.width);
        let mut survey = self.start_pass(self.tree(names, width), Mode::Survey);
        survey.collect_until_pause().await?;

        // The nodes that have answered do not wait for those that have not.
        let prompt = take_lacking(&mut survey.deliveries);
        let (mut deliveries, others) =
            tokio::try_join!(self.deliver(prompt), self.serve_latecomers(survey))?;

        deliveries.extend(others);
        Ok(deliveries)
    }

    async fn serve_latecomers(&self, survey: Pass<'_>) -> Result<Deliveries> {
        let mut deliveries = survey.finish().await?;
        self.retry_directly(&mut deliveries, Mode::Survey, SURVEYED_AT_ONCE)
            .await?;

        let late = take_lacking(&mut deliveries);
        deliveries.extend(self.deliver(late).await?);
        Ok(deliveries)
    }

    async fn deliver(&self, names: Vec<Name>) -> Result<Deliveries> {
        let mut deliveries = self.transfer(names).await?;

        // In reverse order, the forwarders that failed become leaves.
        let mut left = missed(&deliveries);
        if left.len() > 1 {
            left.reverse();
            deliveries.extend(self.transfer(left).await?);
        }

        let at_once = self.chosen_width.unwrap_or(self.permit.width).get() as usize;
        self.retry_directly(&mut deliveries, Mode::Direct, at_once)
            .await?;
        Ok(deliveries)
    }

    async fn transfer(&self, names: Vec<Name>) -> Result<Deliveries> {
        let width = self.chosen_width.unwrap_or_else(|| {
            let size = self.feed.blocks.size();
            tree::best_width(
                size,
                self.options.block_bytes,
                names.len(),
                self.permit.width,
            )
        });

        let pass = self.start_pass(self.tree(names, width), Mode::Transfer);
        pass.finish().await
    }

    /// With no forwarder in between, what happens is the node's own doing.
    async fn retry_directly(
        &self,
        deliveries: &mut Deliveries,
        mode: Mode,
        at_once: usize,
    ) -> Result<()> {
        for names in missed(deliveries).chunks(at_once) {
            let leaves = names.iter().filter_map(|name| self.target(name, 0));
            let pass = self.start_pass(leaves.collect(), mode);
            deliveries.extend(pass.finish().await?);
        }

        Ok(())
    }

    fn tree(&self, names: Vec<Name>, width: NonZeroU32) -> Vec<Target> {
        let mut depths: Vec<u32> = Vec::new();
        let mut targets = Vec::new();

        for hop in Route::new(names, width, &self.permit.topology).hops {
            let depth = hop.parent.map_or(0, |parent| depths[parent] + 1);
            depths.push(depth);
            targets.extend(self.target(&hop.name, depth));
        }

        targets
    }

    fn target(&self, name: &Name, depth: u32) -> Option<Target> {
        let recipient = self.permit.recipients.get(name)?;

        Some(Target {
            name: name.clone(),
            endpoint: recipient.endpoint.clone(),
            ticket: recipient.ticket.clone(),
            depth,
            is_straggler: false,
        })
    }

    fn start_pass(&self, targets: Vec<Target>, mode: Mode) -> Pass<'_> {
        let number = self.passes.get();
        self.passes.set(number + 1);

        let unheard = |target: &Target| {
            let delivery = Delivery::Missed("no answer came from it".into());
            (target.name.clone(), delivery)
        };
        let deliveries = targets.iter().map(unheard).collect();

        let plan = Plan {
            options: Options {
                mode,
                ..self.options
            },
            precedence: Precedence::default().then(number),
            below: targets,
        };

        Pass {
            permit: &self.permit,
            mode,
            fan: Fan::open(&self.feed, plan),
            deliveries,
        }
    }
}

impl Pass<'_> {
    /// Collects receipts until all are in, or until they pause while a node waits for the file.
    async fn collect_until_pause(&mut self) -> Result<()> {
        loop {
            match timeout(SURVEY_PAUSE, self.fan.next()).await {
                Ok(Some(finding)) => self.take(finding)?,
                Ok(None) => return Ok(()),
                Err(_) if self.deliveries.values().any(is_lacking) => return Ok(()),
                Err(_) => {}
            }
        }
    }

    async fn finish(mut self) -> Result<Deliveries> {
        while let Some(finding) = self.fan.next().await {
            self.take(finding)?;
        }

        Ok(self.deliveries)
    }

    fn take(&mut self, finding: Finding) -> Result<()> {
        match finding {
            Finding::Receipt(receipt) => self.take_receipt(receipt),
            // The source has no upstream that could take over.
            Finding::SlowToSend => {}
            Finding::ReadFailed(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                return Err(SendError::Shortened);
            }
            Finding::ReadFailed(error) => return Err(SendError::Read(error)),
        }

        Ok(())
    }

    /// A node whose receipt is not believed stays missed, and is tried another way.
    fn take_receipt(&mut self, Receipt { name, statement }: Receipt) {
        let Some(recipient) = self.permit.recipients.get(&name) else {
            return;
        };

        let delivery = match statement {
            Statement::Unreached(cause) => Delivery::Missed(brief(cause)),
            Statement::Sealed(sealed) => match sealed.open(&recipient.answer_key) {
                Ok(delivery) => delivery,
                Err(error) => return debug!(%error, "a receipt for {name} is forged"),
            },
        };

        // A forwarder could replay the answer to the survey in place of the real receipt.
        if self.mode == Mode::Survey || !is_lacking(&delivery) {
            self.deliveries.insert(name, delivery);
        }
    }
}

fn is_lacking(delivery: &Delivery) -> bool {
    *delivery == Delivery::Lacking
}

fn take_lacking(deliveries: &mut Deliveries) -> Vec<Name> {
    let lacking = deliveries.extract_if(.., |_, delivery| is_lacking(delivery));
    lacking.map(|(name, _)| name).collect()
}

fn missed(deliveries: &Deliveries) -> Vec<Name> {
    deliveries
        .iter()
        .filter(|(_, delivery)| matches!(delivery, Delivery::Missed(_)))
        .map(|(name, _)| name.clone())
        .collect()
}
