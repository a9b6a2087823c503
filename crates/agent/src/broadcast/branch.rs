//! Serves one branch through its head, and takes another head when that one fails or lags.

use std::{
    future::pending,
    io,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use foldhash::HashSet;
use tokio::{
    sync::mpsc,
    time::{MissedTickBehavior, interval},
};
use tracing::debug;
use wikigate_core::hostlist::Name;
use wikigate_wire::{
    AgentRequest, Connection, Connector, Encoded, Error, Receiver, Result, SMALL_MESSAGE_BYTES,
    Sender,
    broadcast::{
        Event, Manifest, Mode, Offer, Options, Plan, Precedence, Progress, Receipt, Statement,
        Target,
    },
    within,
};

use super::{
    blocks::{Blocks, Supply},
    brief,
    pace::{HEARTBEAT, Head, Pace, Verdict},
    tree,
};
use crate::membership::Membership;

/// After this many heads, the source finds another way to the rest of a branch.
const MAX_HEADS: u32 = 16;
/// The time that a head gets to read its plan, for each node in it.
const PLAN_TIME_PER_NODE: Duration = Duration::from_micros(50);

/// What all the branches of one broadcast share on this machine.
pub(super) struct Feed {
    pub dialer: Dialer,
    pub manifest: Encoded<Manifest>,
    pub blocks: Arc<Blocks>,
    pub traffic: Traffic,
}

pub(super) enum Dialer {
    Source(Connector),
    Agent(Arc<Membership>),
}

#[derive(Default)]
pub(super) struct Traffic {
    /// The bytes of all the blocks that were sent.
    pub sent: AtomicU64,
    /// The furthest point of the file that was sent.
    pub position: AtomicU64,
    /// Rises whenever a node below makes progress.
    pub activity: AtomicU64,
}

pub(super) enum Finding {
    Receipt(Receipt),
    /// This machine's own link may be why the branch is slow. A branch says so only once.
    SlowToSend,
    ReadFailed(io::Error),
}

pub(super) struct Branch {
    feed: Arc<Feed>,
    options: Options,
    /// The head comes first. It is never empty while a link is open.
    targets: Vec<Target>,
    without_receipt: HashSet<Name>,
    pace: Pace,
    findings: mpsc::Sender<Finding>,
    slow_heads: u32,
    has_blamed_own_link: bool,
}

enum LinkEnd {
    Done,
    Straggles(Verdict),
    Unreachable(Error),
    Broken(Error),
    ReadFailed(io::Error),
}

impl Branch {
    pub fn new(
        feed: Arc<Feed>,
        options: Options,
        targets: Vec<Target>,
        pace: Pace,
        findings: mpsc::Sender<Finding>,
    ) -> Self {
        Self {
            feed,
            options,
            without_receipt: targets.iter().map(|target| target.name.clone()).collect(),
            targets,
            pace,
            findings,
            slow_heads: 0,
            has_blamed_own_link: false,
        }
    }

    pub async fn run(mut self, precedence: Precedence) {
        for attempt in 0..MAX_HEADS {
            match self.run_link(precedence.then(attempt)).await {
                LinkEnd::Straggles(verdict) => {
                    debug!(
                        ?verdict,
                        "{} moves to the end of its branch",
                        self.head().name
                    );
                    tree::move_head_to_end(&mut self.targets);
                    self.pace.head_was_moved(verdict);
                }
                LinkEnd::Done => self.give_up_head("its agent gave no receipt".into()).await,
                LinkEnd::Unreachable(error) => {
                    let cause = format!("its agent cannot be reached: {error}");
                    self.give_up_head(cause).await;
                }
                LinkEnd::Broken(error) => {
                    let cause = format!("its agent broke off: {error}");
                    self.give_up_head(cause).await;
                }
                LinkEnd::ReadFailed(error) => return self.report(Finding::ReadFailed(error)).await,
            }

            self.targets
                .retain(|target| self.without_receipt.contains(&target.name));
            if self.targets.is_empty() {
                return;
            }
        }
    }

    async fn run_link(&mut self, precedence: Precedence) -> LinkEnd {
        // A head that others wait for is passed over quickly, and gets its full time as a leaf.
        let time_allowed = if self.head_forwards() {
            let plan_nodes = u32::try_from(self.targets.len()).unwrap_or(u32::MAX);
            self.pace.window() + PLAN_TIME_PER_NODE * plan_nodes
        } else {
            self.options.timeout / 4
        };

        let (mut connection, progress) = match within(time_allowed, self.open(precedence)).await {
            Ok(opened) => opened,
            Err(Error::TimedOut) if self.head_forwards() => {
                return LinkEnd::Straggles(Verdict::Silent);
            }
            Err(error) => return LinkEnd::Unreachable(error),
        };

        let feed = self.feed.clone();
        let has_blocks = self.options.mode != Mode::Survey;
        let sending = feed.send_blocks(&mut connection.sender, progress.received);

        tokio::select! {
            end = self.follow_events(&mut connection.receiver, progress) => end,
            error = sending, if has_blocks => LinkEnd::ReadFailed(error),
        }
    }

    async fn open(&self, precedence: Precedence) -> Result<(Connection, Progress)> {
        let head = self.head();
        let mut connection = match &self.feed.dialer {
            Dialer::Source(connector) => Connection::to_agent(connector, &head.endpoint).await?,
            Dialer::Agent(membership) => membership.connect(&head.endpoint).await?,
        };

        let offer = AgentRequest::Broadcast(Offer {
            manifest: self.feed.manifest.clone(),
            ticket: head.ticket.clone(),
        });
        connection.call::<()>(&offer).await?;

        let plan = Plan {
            options: self.options,
            precedence,
            below: self.targets[1..].to_vec(),
        };
        let progress = connection.call(&plan).await?;

        Ok((connection, progress))
    }

    async fn follow_events(&mut self, receiver: &mut Receiver, first: Progress) -> LinkEnd {
        let height = tree::height(&self.targets);
        let mut head = Head::new(height, first, self.supply(), Instant::now());
        let mut ticks = interval(HEARTBEAT);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);

        while !self.without_receipt.is_empty() {
            // Events go first, so that a pause of this process is not taken for the head's.
            let event = tokio::select! {
                biased;
                event = receiver.receive(SMALL_MESSAGE_BYTES) => Some(event),
                _ = ticks.tick() => None,
            };

            let verdict = match event {
                None => self.pace.on_tick(&mut head, self.supply(), Instant::now()),
                Some(Ok(Event::Progress(progress))) => self.on_progress(&mut head, progress).await,
                Some(Ok(Event::Receipt(receipt))) => {
                    self.pass_on(receipt).await;
                    head.on_receipt(Instant::now());
                    Verdict::Fine
                }
                Some(Ok(Event::SlowToSend)) if self.pace.may_move_for_speed() => Verdict::Slow,
                Some(Ok(Event::SlowToSend)) => Verdict::Fine,
                Some(Ok(Event::Done)) => return LinkEnd::Done,
                Some(Err(error)) => return LinkEnd::Broken(error),
            };

            match verdict {
                Verdict::TimedOut => return LinkEnd::Broken(Error::TimedOut),
                Verdict::Silent | Verdict::Slow if self.head_forwards() => {
                    return LinkEnd::Straggles(verdict);
                }
                _ => {}
            }
        }

        LinkEnd::Done
    }

    async fn on_progress(&mut self, head: &mut Head, progress: Progress) -> Verdict {
        if progress != head.progress() {
            self.feed.traffic.activity.fetch_add(1, Ordering::Relaxed);
        }

        let supply = self.supply();
        let verdict = self
            .pace
            .on_progress(head, progress, supply, Instant::now());
        if verdict != Verdict::Slow || self.head().is_straggler {
            return verdict;
        }

        // When a second head is slow too, or there is no other to try, the cause may be here.
        self.slow_heads += 1;
        if !self.has_blamed_own_link && (self.slow_heads > 1 || !self.head_forwards()) {
            self.has_blamed_own_link = true;
            self.report(Finding::SlowToSend).await;
        }

        verdict
    }

    /// Does nothing if the head has already given its receipt.
    async fn give_up_head(&mut self, cause: String) {
        let receipt = Receipt {
            name: self.head().name.clone(),
            statement: Statement::Unreached(brief(cause)),
        };
        self.pass_on(receipt).await;
    }

    /// Passes on one receipt for each node of the branch, and none for other nodes.
    async fn pass_on(&mut self, receipt: Receipt) {
        let is_awaited = self.without_receipt.remove(&receipt.name);
        if is_awaited {
            self.report(Finding::Receipt(receipt)).await;
        }
    }

    async fn report(&self, finding: Finding) {
        // This fails only once the fan is dropped, which also ends this task.
        let _ = self.findings.send(finding).await;
    }

    fn head(&self) -> &Target {
        &self.targets[0]
    }

    fn head_forwards(&self) -> bool {
        self.targets.len() > 1
    }

    /// In a survey there is nothing for the head to take.
    fn supply(&self) -> Supply {
        match self.options.mode {
            Mode::Survey => Supply::default(),
            Mode::Transfer | Mode::Direct => self.feed.blocks.supply(),
        }
    }
}

impl Feed {
    /// Sends blocks as they become available. It returns only if the file cannot be read, since the
    /// head's events show how everything else ends.
    async fn send_blocks(&self, sender: &mut Sender, mut offset: u64) -> io::Error {
        let mut supply = self.blocks.watch_supply();

        while offset < self.blocks.size() {
            // The channel cannot close, since `self.blocks` holds its other end.
            let _ = supply.wait_for(|supply| supply.available > offset).await;

            let block = match self.blocks.get(offset).await {
                Ok(block) => block,
                Err(error) => return error,
            };
            if let Err(error) = sender.send_frame(&block).await {
                debug!(%error, "a block was not sent");
                break;
            }

            offset += self.blocks.length_at(offset) as u64;
            let traffic = &self.traffic;
            traffic
                .sent
                .fetch_add(block.len() as u64, Ordering::Relaxed);
            traffic.position.fetch_max(offset, Ordering::Relaxed);
        }

        pending().await
    }
}
