//! Sends this node's reports up the tree, together with those of the nodes below it.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{
    sync::Notify,
    time::{Instant, sleep, sleep_until},
};
use tracing::{debug, info, warn};
use wikigate_host::lock;
use wikigate_wire::{
    self as wire, AgentRequest, GatewayRequest, MAX_REQUEST_BYTES, Refusal, RefusalKind,
    enrolment::Assignment,
    report::{Epoch, MAX_REPORT_BYTES, SealedReport},
    within,
};

use crate::{
    Error, Result,
    health::HealthCheck,
    membership::{Member, Membership},
    meter::Meter,
};

/// About 200,000 reports of the usual size.
const MAX_WAITING_BYTES: usize = 48 << 20;
/// The rest of a request is left for field names.
const BATCH_BYTES: usize = MAX_REQUEST_BYTES / 4;
const CHECK_IN_AGAIN: Duration = Duration::from_secs(2);
/// A restore of the gateway's database can undo a denial, but that is rare.
const CHECK_IN_AFTER_DENIAL: Duration = Duration::from_secs(30);

pub(crate) struct Reporter {
    membership: Arc<Membership>,
    meter: Meter,
    health: HealthCheck,
    waiting: Mutex<Waiting>,
    has_waiting: Notify,
}

#[derive(Default)]
struct Waiting {
    reports: VecDeque<SealedReport>,
    bytes: usize,
}

impl Reporter {
    pub fn new(membership: Arc<Membership>, meter: Meter, health: HealthCheck) -> Self {
        Self {
            membership,
            meter,
            health,
            waiting: Mutex::default(),
            has_waiting: Notify::new(),
        }
    }

    /// Takes reports to pass on. Returns the epoch of the tree as this node knows it.
    pub fn collect(&self, reports: Vec<SealedReport>) -> Result<Epoch, Refusal> {
        let member = self.membership.current();
        let member =
            member.ok_or_else(|| Refusal::unavailable("this collector is not a member"))?;

        let mut waiting = lock(&self.waiting);
        if waiting.bytes > MAX_WAITING_BYTES {
            return Err(Refusal::unavailable("this collector is full"));
        }

        reports.into_iter().for_each(|report| waiting.push(report));
        self.has_waiting.notify_one();

        Ok(member.assignment.epoch)
    }

    pub fn own_report(&self) -> Result<SealedReport> {
        // A report without a result would lift the drain of a node that is still broken.
        let health = self
            .health
            .result
            .borrow()
            .clone()
            .ok_or(Error::HealthUnknown)?;
        let mut report = self.meter.measure(self.membership.next_sequence())?;
        report.health_failure = health.err();

        let name = self.membership.name().clone();
        Ok(SealedReport::new(
            name,
            &report,
            self.membership.node_key(),
        )?)
    }

    pub async fn run(&self) {
        tokio::join!(self.report(), self.health.run(&self.membership));
    }

    async fn report(&self) {
        let mut health = self.health.result.subscribe();
        let mut own_report_due = Instant::now();
        let mut is_heard = true;

        loop {
            let member = self.become_member().await;
            let interval = member.assignment.report_interval;

            if own_report_due <= Instant::now() {
                own_report_due = Instant::now() + interval;
                health.mark_unchanged();
                match self.own_report() {
                    Ok(report) => lock(&self.waiting).push(report),
                    Err(Error::HealthUnknown) => {}
                    Err(error) => warn!("{error}"),
                }
            }

            // An outage is logged once when it begins, and once when it ends.
            let sent = self.send_waiting(&member.assignment).await;
            match &sent {
                Err(error) if is_heard => warn!("nobody takes this node's reports: {error}"),
                Ok(()) if !is_heard => info!("this node's reports are taken again"),
                _ => {}
            }
            is_heard = sent.is_ok();

            // What arrives during this pause goes up in one message.
            sleep(interval / 10).await;
            tokio::select! {
                () = sleep_until(own_report_due) => {}
                () = self.has_waiting.notified() => {}
                _ = health.changed() => own_report_due = Instant::now(),
            }
        }
    }

    async fn become_member(&self) -> Arc<Member> {
        if let Some(member) = self.membership.current() {
            return member;
        }

        loop {
            let error = match self.membership.check_in().await {
                Ok(member) => return member,
                Err(error) => error,
            };
            warn!("cannot check in with a gateway: {error}");

            if error.is_refusal(RefusalKind::Denied) {
                sleep(CHECK_IN_AFTER_DENIAL).await;
            } else {
                sleep(CHECK_IN_AGAIN).await;
            }
        }
    }

    /// Reports that nobody takes are dropped, since each node's next report replaces them.
    async fn send_waiting(&self, assignment: &Assignment) -> wire::Result<()> {
        let mut waiting = std::mem::take(&mut *lock(&self.waiting));

        while let Some(batch) = waiting.take_batch() {
            let epoch = self.send(assignment, batch).await?;
            self.membership.follow_epoch(epoch).await;
        }

        Ok(())
    }

    async fn send(
        &self,
        assignment: &Assignment,
        reports: Vec<SealedReport>,
    ) -> wire::Result<Epoch> {
        let timeout = assignment.report_interval / 8;
        let timeout = timeout.clamp(Duration::from_secs(1), Duration::from_secs(5));

        for collector in &assignment.collectors {
            let call = async {
                let mut connection = self.membership.connect(collector).await?;
                let reports = reports.clone();
                connection.call(&AgentRequest::Reports { reports }).await
            };

            match within(timeout, call).await {
                Ok(epoch) => return Ok(epoch),
                Err(error @ wire::Error::VersionMismatch { .. }) => {
                    warn!("cannot report to {}: {error}", collector.address);
                }
                Err(error) => debug!("cannot report to {}: {error}", collector.address),
            }
        }

        let sender = self.membership.name().clone();
        let request = GatewayRequest::Reports { sender, reports };
        self.membership.call_gateway(&request).await
    }
}

impl Waiting {
    fn push(&mut self, report: SealedReport) {
        if report.size() > MAX_REPORT_BYTES {
            warn!("dropped a report of {} for its size", report.name);
            return;
        }

        self.bytes += Self::cost(&report);
        self.reports.push_back(report);
    }

    fn take_batch(&mut self) -> Option<Vec<SealedReport>> {
        let bytes_to_leave = self.bytes.saturating_sub(BATCH_BYTES);
        let mut batch = Vec::new();

        while self.bytes > bytes_to_leave {
            let report = self.reports.pop_front()?;
            self.bytes -= Self::cost(&report);
            batch.push(report);
        }

        (!batch.is_empty()).then_some(batch)
    }

    /// Even an empty report takes memory here, and room in a message.
    fn cost(report: &SealedReport) -> usize {
        report.size().max(size_of::<SealedReport>())
    }
}

#[cfg(test)]
mod tests {
    use wikigate_wire::{Encoded, Seal, Sealed};

    use super::*;

    fn report(bytes: usize) -> SealedReport {
        SealedReport {
            name: "n1".parse().unwrap(),
            report: Sealed {
                content: Encoded::from_bytes(vec![0; bytes].into()),
                seal: Seal::from_bytes(&[]),
            },
        }
    }

    #[test]
    fn every_batch_fits_in_a_request_and_only_oversized_reports_are_dropped() {
        for (bytes, count) in [(0, 400_000), (MAX_REPORT_BYTES - 2, 3000)] {
            let mut waiting = Waiting::default();
            waiting.push(report(MAX_REPORT_BYTES));
            (0..count).for_each(|_| waiting.push(report(bytes)));

            let mut taken = 0;
            while let Some(reports) = waiting.take_batch() {
                taken += reports.len();
                let request = Encoded::new(&AgentRequest::Reports { reports }).unwrap();
                assert!(request.bytes().len() <= MAX_REQUEST_BYTES);
            }
            assert_eq!(taken, count);
        }
    }
}
