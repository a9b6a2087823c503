//! Tells the scheduler that something changed, so that it need not wait for its next poll.

use std::{io, time::Duration};

use tokio::{
    io::AsyncWriteExt,
    net::TcpStream,
    time::{sleep, timeout},
};

use super::Socket;
use crate::service::jobs::News;

const JOBS_CHANGED: &[u8] = b"1234\0";
const PARTITIONS_CHANGED: &[u8] = b"1235\0";
const SEND_WITHIN: Duration = Duration::from_secs(2);

impl Socket {
    pub(super) async fn send_events(&self) {
        tokio::join!(
            self.relay(
                |news| news.jobs,
                JOBS_CHANGED,
                self.settings.event_interval.0
            ),
            self.relay(|news| news.partitions, PARTITIONS_CHANGED, Duration::ZERO),
        );
    }

    /// Sends an event whenever a count rises. What happens during the pause after one is told in one event at its end.
    async fn relay(&self, count: fn(&News) -> u64, event: &[u8], pause: Duration) {
        let mut news = self.jobs.news();
        let mut told = 0;

        while let Ok(latest) = news
            .wait_for(|news| count(news) != told)
            .await
            .map(|news| count(&news))
        {
            told = latest;
            if let Some((hosts, port)) = self.listeners() {
                send_to_first(&hosts, port, event).await;
                sleep(pause).await;
            }
        }
    }

    /// The hosts to try in turn, and their port. `None` if nobody has asked for events.
    fn listeners(&self) -> Option<(Vec<String>, u16)> {
        let (address, port) = self.jobs.schedulers.event_listener().unzip();
        let port = port.unwrap_or(self.settings.event_port);

        let host = self
            .settings
            .event_host
            .clone()
            .or(address.map(|address| address.to_string()));
        let mut hosts = vec![host.unwrap_or_else(|| "localhost".to_owned())];
        hosts.extend(self.settings.event_backup_host.clone());
        (port != 0).then_some((hosts, port))
    }
}

async fn send_to_first(hosts: &[String], port: u16, event: &[u8]) {
    for host in hosts {
        let send = async {
            TcpStream::connect((host.as_str(), port))
                .await?
                .write_all(event)
                .await
        };
        match timeout(SEND_WITHIN, send)
            .await
            .unwrap_or(Err(io::ErrorKind::TimedOut.into()))
        {
            Ok(()) => return,
            Err(error) => tracing::warn!("cannot send an event to {host} on port {port}: {error}"),
        }
    }
}
