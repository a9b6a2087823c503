//! The agent's end of its lasting connection to the gateway.

use std::{convert::Infallible, sync::Arc, time::Duration};

use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use wikigate_host::{lock, now_micros};
use wikigate_wire::{
    self as wire, GatewayRequest, MAX_REQUEST_BYTES, Receiver, Sender,
    launch::Down,
    link::{Hello, Orders, Progress, Status, ToAgent},
};

use super::{Launcher, clock::uptime};

const FIRST_RETRY: Duration = Duration::from_millis(100);
/// The interval until a gateway has given one.
const FIRST_INTERVAL: Duration = Duration::from_secs(5);
/// A link that brings no orders for this many intervals is given up for a new one.
const SILENT_INTERVALS: u32 = 3;

impl Launcher {
    /// Never returns.
    pub(super) async fn stay_linked(self: &Arc<Self>) {
        let interval = watch::Sender::new(FIRST_INTERVAL);
        let mut retry = FIRST_RETRY;
        let mut last_problem = String::new();
        loop {
            let was_answered = interval.subscribe();
            let Err(error) = self.follow_link(&interval).await;

            if was_answered.has_changed().unwrap_or(false) {
                retry = FIRST_RETRY;
                last_problem.clear();
            }
            if error.to_string() != last_problem {
                tracing::warn!(%error, "there is no link to a gateway that runs jobs");
                last_problem = error.to_string();
            }

            sleep(retry).await;
            retry = (retry * 2).min(*interval.borrow()).min(FIRST_INTERVAL);
        }
    }

    async fn follow_link(
        self: &Arc<Self>,
        interval: &watch::Sender<Duration>,
    ) -> wire::Result<Infallible> {
        // The gateway calls back before it gives this node jobs, so it must know the address.
        self.membership.checked_in().await;
        self.witness.note_new_link();

        let hello = GatewayRequest::Link(Hello {
            name: self.membership.name().clone(),
            incarnation: self.incarnation,
            users: self.access.users.clone(),
            last_job: lock(&self.attempts).last_job,
            controllers: Some(self.machine.controllers),
        });
        let (mut connection, ()) = self.membership.open_to_gateway(&hello).await?;

        tokio::select! {
            failed = self.send_statuses(&mut connection.sender, interval) => failed,
            failed = self.take_orders(&mut connection.receiver, interval) => failed,
        }
    }

    async fn send_statuses(
        &self,
        sender: &mut Sender,
        interval: &watch::Sender<Duration>,
    ) -> wire::Result<Infallible> {
        let mut progress = self.progress.subscribe();
        let mut intervals = interval.subscribe();
        loop {
            let status = Status {
                sent_at: uptime(),
                attempts: progress.borrow_and_update().clone(),
                clock: Some(now_micros()),
                testimony: Some(self.witness.testimony()),
            };
            sender.send(&status).await?;

            let current = *intervals.borrow();
            tokio::select! {
                () = sleep(current) => {}
                _ = progress.wait_for(|progress| self.has_news(&status, progress)) => {}
                _ = intervals.wait_for(|interval| *interval < current) => {}
            }
        }
    }

    /// That an attempt has come to the node or has left it is no news to the gateway, which has
    /// ordered it. That can wait for the next interval.
    fn has_news(&self, sent: &Status, progress: &[Progress]) -> bool {
        let is_news = |now: &Progress| match sent
            .attempts
            .binary_search_by_key(&now.attempt, |it| it.attempt)
        {
            Ok(index) => sent.attempts[index] != *now,
            Err(_) => !now.is_blank(),
        };
        let sent_panel = sent.testimony.map(|testimony| testimony.panel);
        progress.iter().any(is_news) || sent_panel != Some(self.witness.testimony().panel)
    }

    async fn take_orders(
        self: &Arc<Self>,
        receiver: &mut Receiver,
        interval: &watch::Sender<Duration>,
    ) -> wire::Result<Infallible> {
        loop {
            let silence = interval.borrow().saturating_mul(SILENT_INTERVALS);
            let message = timeout(silence, receiver.receive(MAX_REQUEST_BYTES)).await;

            match message.map_err(|_| wire::Error::TimedOut)?? {
                ToAgent::Orders(orders) => {
                    interval.send_replace(orders.interval);
                    self.obey(orders);
                }
                ToAgent::Script(start) => {
                    let launcher = self.clone();
                    tokio::spawn(async move {
                        // Each new link brings the scripts again, so most refusals are of repeats.
                        if let Err(error) = launcher.run_script(start).await {
                            tracing::debug!("a script was not started: {error:#}");
                        }
                    });
                }
                ToAgent::Signal(attempt, name) => {
                    self.change(|attempts| attempts.pass_on(attempt, Down::Signal(name)));
                }
                ToAgent::Notice(attempt, text) => {
                    self.change(|attempts| attempts.pass_on(attempt, Down::Notice(text)));
                }
            }
        }
    }

    /// The store comes first, since a round that begins must find its checkpoint listed there.
    fn obey(&self, mut orders: Orders) {
        self.checkpoints
            .keep_only(std::mem::take(&mut orders.checkpoints));

        for order in &mut orders.attempts {
            for channel_order in std::mem::take(&mut order.channels) {
                if let Some(channel) = self.channel(order.attempt, channel_order.step) {
                    channel.obey(channel_order);
                }
            }
        }

        self.witness.note_orders(&orders);
        let forgotten = self.change(|attempts| {
            for order in orders.attempts.iter().filter(|it| !attempts.has(it.attempt)) {
                tracing::info!(job = %order.attempt, user = ?order.user, "a job has come to this node");
            }
            attempts.obey(orders, uptime(), now_micros())
        });
        for attempt in forgotten {
            tracing::info!(job = %attempt, "a job has left this node");
            self.leftovers.remove(attempt);
        }
    }
}
