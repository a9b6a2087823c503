//! The top of a broadcast: asks who lacks the file, sends it to them, and retries what was missed.

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io,
    num::NonZeroU32,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use foldhash::HashMap;
use futures_util::{
    Stream, StreamExt,
    stream::{self, SelectAll},
};
use tokio::time::{sleep, timeout};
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
    schedule::{Schedule, Stage},
    tree,
};

/// Nodes set out on their next stage once no result has come for this long, so that they share a
/// tree. It covers the time in which the nodes behind a frozen forwarder are reached another way.
const GATHER_FOR: Duration = FIRST_WINDOW.saturating_add(Duration::from_millis(100));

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
    pub deliveries: BTreeMap<Name, Delivery>,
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
    stage: Stage,
    fan: Fan,
    without_result: BTreeSet<Name>,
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

    /// Runs passes side by side, so that no node waits for the time-out of another.
    async fn run(&self) -> Result<BTreeMap<Name, Delivery>> {
        let names = self.permit.recipients.keys().cloned().collect();
        let mut schedule = Schedule::new(names, self.widest().get() as usize);
        let mut passes = SelectAll::new();

        loop {
            for (stage, names) in schedule.start_passes() {
                passes.push(Box::pin(self.start_pass(stage, names).into_stream()));
            }

            if passes.is_empty() {
                return Ok(schedule.into_deliveries());
            }

            while let Ok(Some(result)) = timeout(GATHER_FOR, passes.next()).await {
                let (stage, name, delivery) = result?;
                schedule.record(stage, name, delivery);
            }
        }
    }

    fn start_pass(&self, stage: Stage, names: Vec<Name>) -> Pass<'_> {
        let number = self.passes.get();
        self.passes.set(number + 1);

        let without_result = names.iter().cloned().collect();
        let plan = Plan {
            options: Options {
                mode: stage.mode(),
                ..self.options
            },
            precedence: Precedence::default().then(number),
            below: self.tree(stage, names),
        };

        Pass {
            permit: &self.permit,
            stage,
            fan: Fan::open(&self.feed, plan),
            without_result,
        }
    }

    fn tree(&self, stage: Stage, names: Vec<Name>) -> Vec<Target> {
        let width = match (stage, self.chosen_width) {
            (Stage::DirectSurvey | Stage::DirectTransfer, _) => {
                let leaves = names.iter().filter_map(|name| self.target(name, 0));
                return leaves.collect();
            }
            (Stage::Transfer | Stage::SecondTransfer, None) => {
                let size = self.feed.blocks.size();
                tree::best_width(size, self.options.block_bytes, names.len(), self.widest())
            }
            _ => self.widest(),
        };

        let mut depths: Vec<u32> = Vec::new();
        let mut targets = Vec::new();

        for hop in Route::new(names, width, &self.permit.topology).hops {
            let depth = hop.parent.map_or(0, |parent| depths[parent] + 1);
            depths.push(depth);
            targets.extend(self.target(&hop.name, depth));
        }

        targets
    }

    fn widest(&self) -> NonZeroU32 {
        self.chosen_width.unwrap_or(self.permit.width)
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
}

impl Pass<'_> {
    fn into_stream(self) -> impl Stream<Item = Result<(Stage, Name, Delivery)>> {
        stream::try_unfold(self, |mut pass| async {
            let result = pass.next_result().await?;
            Ok(result.map(|(name, delivery)| ((pass.stage, name, delivery), pass)))
        })
    }

    /// Gives exactly one result for each node of the pass.
    async fn next_result(&mut self) -> Result<Option<(Name, Delivery)>> {
        while let Some(finding) = self.fan.next().await {
            match finding {
                Finding::Receipt(Receipt { name, statement }) => {
                    let delivery = self.believe(&name, statement);
                    self.without_result.remove(&name);
                    return Ok(Some((name, delivery)));
                }
                // The source has no upstream that could take over.
                Finding::SlowToSend => {}
                Finding::ReadFailed(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                    return Err(SendError::Shortened);
                }
                Finding::ReadFailed(error) => return Err(SendError::Read(error)),
            }
        }

        let unheard = Delivery::Missed("no answer came from it".into());
        Ok(self.without_result.pop_first().map(|name| (name, unheard)))
    }

    /// A node whose receipt cannot be believed counts as missed, and is tried another way.
    fn believe(&self, name: &Name, statement: Statement) -> Delivery {
        let sealed = match statement {
            Statement::Unreached(cause) => return Delivery::Missed(brief(cause)),
            Statement::Sealed(sealed) => sealed,
        };

        let recipient = self.permit.recipients.get(name);
        let opened = recipient.and_then(|recipient| sealed.open(&recipient.answer_key).ok());

        // A forwarder could replay the answer to the survey in place of the real receipt.
        let is_survey = self.stage.mode() == Mode::Survey;
        opened
            .filter(|delivery| is_survey || *delivery != Delivery::Lacking)
            .unwrap_or_else(|| Delivery::Missed("its receipt is not genuine".into()))
    }
}
