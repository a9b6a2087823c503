//! Measures this node, and sends its reports up the tree together with those of the nodes below.

use std::{
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use anyhow::{Result, anyhow};
use serde::de::DeserializeOwned;
use sysinfo::{CpuRefreshKind, MemoryRefreshKind, RefreshKind, System};
use tokio::{sync::Notify, time::sleep};
use tokio_rustls::TlsConnector;

use super::Options;
use wikigate_host::lock;
use wikigate_wire::{
    enrolment::Place,
    message as wire,
    message::{Refusal, Request},
    report::{Hardware, NodeKey, Report, Sealed, sequence_at},
    trust,
};

const MAX_WAITING: usize = 200_000;
/// Even of the longest reports, this many fit in one message.
const REPORTS_PER_MESSAGE: usize = 10_000;
const HELLO_WITHIN: Duration = Duration::from_secs(10);
const HELLO_AGAIN: Duration = Duration::from_secs(2);

pub(super) struct Reporter {
    options: Options,
    key: NodeKey,
    port: u16,
    tls: TlsConnector,
    sequence: Mutex<u64>,
    waiting: Mutex<Vec<Sealed>>,
    has_waiting: Notify,
    epoch: AtomicU64,
}

impl Reporter {
    pub fn new(options: Options, key: NodeKey, port: u16, tls: TlsConnector) -> Self {
        let (sequence, waiting, has_waiting, epoch) = Default::default();
        Self {
            options,
            key,
            port,
            tls,
            sequence,
            waiting,
            has_waiting,
            epoch,
        }
    }

    pub fn measure(&self) -> Result<Sealed> {
        let wanted = RefreshKind::nothing()
            .with_cpu(CpuRefreshKind::nothing())
            .with_memory(MemoryRefreshKind::nothing().with_ram());
        let system = System::new_with_specifics(wanted)?;
        let megabytes = |bytes: u64| u32::try_from(bytes >> 20).unwrap_or(u32::MAX);
        let disk = rustix::fs::statvfs(&self.options.disk_path)?;
        let hardware = Hardware {
            cpus: system.cpus().len() as u32,
            memory_mb: megabytes(system.total_memory()),
            disk_mb: megabytes(disk.f_blocks.saturating_mul(disk.f_frsize)),
            arch: System::cpu_arch(),
            os: System::kernel_long_version()?,
        };
        let (load, free_memory_mb) = (
            System::load_average()?.one,
            megabytes(system.available_memory()),
        );
        Ok(Sealed::new(
            Report {
                name: self.options.name.clone(),
                sequence: self.next_sequence(),
                hardware,
                load,
                free_memory_mb,
            },
            &self.key,
        ))
    }

    fn next_sequence(&self) -> u64 {
        let mut sequence = lock(&self.sequence);
        *sequence = (*sequence + 1).max(sequence_at(jiff::Timestamp::now()));
        *sequence
    }

    /// Takes reports to send on. Returns the epoch of the tree as this node knows it.
    pub fn collect(&self, reports: Vec<Sealed>) -> Result<u64, Refusal> {
        let mut waiting = lock(&self.waiting);
        if waiting.len() + reports.len() > MAX_WAITING {
            return Err(Refusal {
                why: "this collector is full".into(),
                is_final: false,
            });
        }
        waiting.extend(reports.into_iter().filter(Sealed::is_small));
        self.has_waiting.notify_one();
        Ok(self.epoch.load(Ordering::Relaxed))
    }

    pub async fn run(&self) {
        let mut place = loop {
            match self.hello().await {
                Ok(place) => break place,
                Err(error) => tracing::warn!("no gateway gives this node its place: {error:#}"),
            }
            sleep(HELLO_AGAIN).await;
        };
        let (mut next_own, mut asked_about, mut was_heard) =
            (tokio::time::Instant::now(), place.epoch, true);
        loop {
            if tokio::time::timeout_at(next_own, self.has_waiting.notified())
                .await
                .is_err()
                || next_own <= tokio::time::Instant::now()
            {
                let own = self
                    .measure()
                    .inspect_err(|error| tracing::warn!("cannot measure this node: {error}"));
                lock(&self.waiting).extend(own);
                next_own = tokio::time::Instant::now() + place.interval;
            }
            let reports = std::mem::take(&mut *lock(&self.waiting));
            for reports in reports.chunks(REPORTS_PER_MESSAGE) {
                let sent = self.send(&place, reports.to_vec()).await;
                if let (Err(error), true) = (&sent, std::mem::replace(&mut was_heard, sent.is_ok()))
                {
                    tracing::warn!("nobody takes this node's reports: {error:#}");
                }
                // A collector's epoch may be the older one, so each is asked about only once.
                if let Some(epoch) = sent
                    .ok()
                    .filter(|epoch| ![place.epoch, asked_about].contains(epoch))
                    && let Ok(new) = self.hello().await
                {
                    (place, asked_about) = (new, epoch);
                }
            }
            // What arrives in the meantime goes up in one message.
            sleep(place.interval / 10).await;
        }
    }

    async fn hello(&self) -> Result<Place> {
        let place: Place = self
            .call_gateway(&Request::Hello {
                name: self.options.name.clone(),
                port: self.port,
                sequence: self.next_sequence(),
            })
            .await?;
        self.epoch.store(place.epoch, Ordering::Relaxed);
        Ok(place)
    }

    /// To the collector, or else the backup, or else the gateway.
    async fn send(&self, place: &Place, reports: Vec<Sealed>) -> Result<u64> {
        let request = Request::Reports {
            sender: self.options.name.clone(),
            reports,
        };
        let patience = (place.interval / 8).clamp(Duration::from_secs(1), Duration::from_secs(5));
        for contact in place.collector.iter().chain(&place.backup) {
            if let Ok(epoch) = wire::call(
                &self.tls,
                contact.address,
                &contact.identity,
                &request,
                patience,
            )
            .await
            {
                return Ok(epoch);
            }
        }
        self.call_gateway(&request).await
    }

    async fn call_gateway<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        let mut last = anyhow!("no gateway is given");
        for gateway in &self.options.gateways {
            match wire::call(&self.tls, gateway, trust::GATEWAY, request, HELLO_WITHIN).await {
                Ok(answer) => return Ok(answer),
                Err(error) => last = error.context(gateway.clone()),
            }
        }
        Err(last)
    }
}
