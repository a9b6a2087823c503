//! An agent's end of a link: it checks the ticket, takes the file, and serves the nodes below.

use std::{
    pin::pin,
    sync::{Arc, Mutex, Weak, atomic::Ordering},
    time::Duration,
};

use foldhash::HashMap;
use tokio::time::{MissedTickBehavior, interval, sleep};
use tokio_util::sync::CancellationToken;
use tracing::{debug, warn};
use wikigate_host::{lock, now_micros};
use wikigate_wire::{
    Connection, Error, Receiver, Refusal, Result, Role, Sealed, Sender,
    broadcast::{
        Delivery, Event, MAX_BLOCK_BYTES, MAX_PLAN_BYTES, MAX_TIMEOUT, MIN_BLOCK_BYTES, Manifest,
        Mode, Offer, Options, Plan, Precedence, Progress, Receipt, Statement, TICKET_LIFETIME,
    },
    within,
};

use super::{
    Destinations,
    blocks::Blocks,
    branch::{Dialer, Feed, Finding, Traffic},
    brief,
    download::Download,
    fan::Fan,
    pace::HEARTBEAT,
};
use crate::membership::Membership;

const PLAN_WITHIN: Duration = Duration::from_secs(60);
/// How long a download that has lost its upstream waits for another.
const RESUME_WITHIN: Duration = Duration::from_secs(5);
/// In time-outs. The wait for a block includes the time in which nodes above are given up.
const BLOCK_WITHIN: u32 = 4;

pub(crate) struct Relay {
    membership: Arc<Membership>,
    destinations: Arc<Destinations>,
    /// By the bytes of the ticket.
    transfers: Mutex<HashMap<Vec<u8>, Transfer>>,
}

/// A download, and the upstream that feeds it.
struct Transfer {
    download: Weak<Download>,
    /// No forwarder outranks the source's own last attempt.
    is_direct: bool,
    precedence: Precedence,
    /// Cancelled when that upstream's link ends, or in order to end it.
    link: CancellationToken,
}

impl Relay {
    pub fn new(membership: Arc<Membership>, destinations: Destinations) -> Self {
        Self {
            membership,
            destinations: Arc::new(destinations),
            transfers: Mutex::default(),
        }
    }

    pub async fn serve(&self, mut upstream: Connection, offer: Offer) -> Result<()> {
        let checked = self.check_ticket(&offer, &upstream.peer.role);
        let manifest = upstream.refuse_on_error(checked).await?;
        upstream.answer(Ok(())).await?;

        let plan: Plan = within(PLAN_WITHIN, upstream.receiver.receive(MAX_PLAN_BYTES)).await?;
        let checked = check_options(&plan.options, &upstream.peer.role);
        upstream.refuse_on_error(checked).await?;

        let timeout = plan.options.timeout;
        let served = match plan.options.mode {
            Mode::Survey => self.survey(&mut upstream, &offer, manifest, plan).await,
            Mode::Transfer | Mode::Direct => {
                self.transfer(&mut upstream, &offer, manifest, plan).await
            }
        };

        // Links end abruptly whenever the tree is rearranged, and the source reports what matters.
        match served {
            Ok(()) => await_close(&mut upstream.receiver, timeout).await,
            Err(error) => debug!(%error, "a broadcast's link ended early"),
        }

        Ok(())
    }

    fn check_ticket(&self, offer: &Offer, caller: &Role) -> Result<Manifest, Refusal> {
        let key = self.membership.node_key();
        let manifest = key
            .open(&offer.manifest, &offer.ticket)
            .map_err(|error| Refusal::denied(format!("the ticket is not valid: {error}")))?;

        let age = now_micros()
            .seconds()
            .seconds_since(manifest.issued.seconds());
        if age > TICKET_LIFETIME.as_secs().cast_signed() {
            let reason = "the ticket has expired, or this node's clock is wrong";
            return Err(Refusal::denied(reason));
        }

        if matches!(caller, Role::Client { grant } if *grant != manifest.grant()) {
            return Err(Refusal::denied("this certificate is for something else"));
        }

        Ok(manifest)
    }

    async fn survey(
        &self,
        upstream: &mut Connection,
        offer: &Offer,
        manifest: Manifest,
        plan: Plan,
    ) -> Result<()> {
        let blocks = Arc::new(Blocks::awaited(manifest.file.size, &plan.options));
        upstream.answer(Ok(Progress::default())).await?;

        let destinations = self.destinations.clone();
        let examining = tokio::task::spawn_blocking(move || {
            let examined = destinations.open(&manifest).and_then(|it| it.examine());
            examined.unwrap_or_else(Delivery::from)
        });
        let delivery = async {
            let examined = examining.await;
            examined.unwrap_or_else(|error| Delivery::Failed(brief(error)))
        };

        self.forward(&mut upstream.sender, offer, plan, blocks, delivery)
            .await
    }

    async fn transfer(
        &self,
        upstream: &mut Connection,
        offer: &Offer,
        manifest: Manifest,
        plan: Plan,
    ) -> Result<()> {
        let link = CancellationToken::new();
        let _ends_with_this_call = link.drop_guard_ref();
        let claimed = self.claim(offer, manifest, &plan, &link);
        let download = upstream.refuse_on_error(claimed).await?;

        let progress = Progress {
            received: download.blocks.supply().available,
            activity_below: 0,
        };
        upstream.answer(Ok(progress)).await?;

        let block_timeout = plan.options.timeout * BLOCK_WITHIN;
        let receiver = &mut upstream.receiver;
        let receiving = receive_blocks(receiver, &download, progress.received, block_timeout);

        let sender = &mut upstream.sender;
        let blocks = download.blocks.clone();
        let forwarding = self.forward(sender, offer, plan, blocks, download.delivery());

        let ended = tokio::select! {
            ended = forwarding => ended,
            ended = receiving => ended,
            () = link.cancelled() => Err(Error::Closed),
        };

        // The next upstream may need this node to go on, or to forward what it has.
        if ended.is_err() {
            tokio::spawn(async move {
                sleep(RESUME_WITHIN).await;
                drop(download);
            });
        }

        ended
    }

    /// Makes `link` the one that feeds the download, which is started unless it can be resumed.
    fn claim(
        &self,
        offer: &Offer,
        manifest: Manifest,
        plan: &Plan,
        link: &CancellationToken,
    ) -> Result<Arc<Download>, Refusal> {
        let mut transfers = lock(&self.transfers);
        transfers.retain(|_, transfer| transfer.download.strong_count() > 0);

        let may_resume = plan.options.mode == Mode::Transfer;
        let mut resumed = None;

        if let Some(earlier) = transfers.get(offer.ticket.bytes()) {
            let is_outranked = earlier.is_direct || earlier.precedence > plan.precedence;
            if may_resume && is_outranked && !earlier.link.is_cancelled() {
                return Err(Refusal::unavailable("another forwarder has taken over"));
            }

            earlier.link.cancel();
            resumed = earlier.download.upgrade();
        }

        let download = resumed
            .filter(|download| may_resume && !download.has_failed())
            .unwrap_or_else(|| {
                let destinations = self.destinations.clone();
                Arc::new(Download::start(destinations, manifest, &plan.options))
            });

        let transfer = Transfer {
            download: Arc::downgrade(&download),
            is_direct: !may_resume,
            precedence: plan.precedence.clone(),
            link: link.clone(),
        };
        transfers.insert(offer.ticket.bytes().into(), transfer);

        Ok(download)
    }

    /// Serves the nodes below, and sends events upstream until they and this node are done.
    async fn forward(
        &self,
        upstream: &mut Sender,
        offer: &Offer,
        plan: Plan,
        blocks: Arc<Blocks>,
        own_delivery: impl Future<Output = Delivery>,
    ) -> Result<()> {
        let Options { mode, timeout, .. } = plan.options;
        let feed = Arc::new(Feed {
            dialer: Dialer::Agent(self.membership.clone()),
            manifest: offer.manifest.clone(),
            blocks,
            traffic: Traffic::default(),
        });
        let mut fan = Fan::open(&feed, plan);

        let mut own_delivery = pin!(own_delivery);
        let mut heartbeats = interval(HEARTBEAT);
        heartbeats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut awaits_own = true;
        let mut awaits_below = true;

        while awaits_own || awaits_below {
            let event = tokio::select! {
                _ = heartbeats.tick() => Event::Progress(Progress {
                    received: feed.blocks.supply().available,
                    activity_below: feed.traffic.activity.load(Ordering::Relaxed),
                }),
                delivery = &mut own_delivery, if awaits_own => {
                    awaits_own = false;
                    // A node without a good copy cannot forward, so its upstream takes over.
                    awaits_below &= mode == Mode::Survey || delivery == Delivery::Written;
                    Event::Receipt(self.receipt(offer, &delivery)?)
                }
                finding = fan.next(), if awaits_below => match finding {
                    Some(Finding::Receipt(receipt)) => Event::Receipt(receipt),
                    Some(Finding::SlowToSend) => Event::SlowToSend,
                    Some(Finding::ReadFailed(error)) => {
                        warn!("cannot read back a file to forward it: {error}");
                        continue;
                    }
                    None => {
                        awaits_below = false;
                        continue;
                    }
                },
            };

            within(timeout, upstream.send(&event)).await?;
        }

        within(timeout, upstream.send(&Event::Done)).await
    }

    fn receipt(&self, offer: &Offer, delivery: &Delivery) -> Result<Receipt> {
        let key = self.membership.node_key().answer_key(&offer.manifest);

        Ok(Receipt {
            name: self.membership.name().clone(),
            statement: Statement::Sealed(Sealed::new(delivery, &key)?),
        })
    }
}

/// No ticket covers the options, so a forwarder could have chosen them.
fn check_options(options: &Options, caller: &Role) -> Result<(), Refusal> {
    let is_in_range = (MIN_BLOCK_BYTES..=MAX_BLOCK_BYTES).contains(&options.block_bytes)
        && options.timeout <= MAX_TIMEOUT;
    if !is_in_range {
        return Err(Refusal::denied(
            "the block size or time-out is out of range",
        ));
    }

    if options.mode == Mode::Direct && !matches!(caller, Role::Client { .. }) {
        return Err(Refusal::denied("only the source sends directly"));
    }

    Ok(())
}

/// Returns only when the link ends.
async fn receive_blocks(
    upstream: &mut Receiver,
    download: &Download,
    mut offset: u64,
    timeout: Duration,
) -> Result<()> {
    while offset < download.blocks.size() {
        let length = download.blocks.length_at(offset);
        let block = within(timeout, upstream.receive_frame(length + 1)).await?;

        download.write(offset, block).await;
        offset += length as u64;
    }

    upstream.receive_frame(0).await?;
    Err(Error::Closed)
}

/// Closing with blocks unread would reset the connection, and the upstream could lose the receipts.
async fn await_close(upstream: &mut Receiver, timeout: Duration) {
    let discarding = async { while upstream.receive_frame(MAX_BLOCK_BYTES + 1).await.is_ok() {} };

    // An upstream that has not closed by then is no longer listening.
    let _ = tokio::time::timeout(timeout, discarding).await;
}
