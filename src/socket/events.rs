//! Tells the scheduler that something changed, so that it need not wait for its next poll.

use std::{io, time::Duration};

use tokio::{
    io::AsyncWriteExt,
    net::TcpStream,
    time::{sleep, timeout},
};

use super::Socket;
use crate::service::jobs::Stirring;

const JOBS_CHANGED: &[u8] = b"1234\0";
const LAYOUT_CHANGED: &[u8] = b"1235\0";
const CONNECT_WITHIN: Duration = Duration::from_secs(2);

impl Socket {
    /// What happens during the pause after an event is told in one event at its end.
    pub(super) async fn send_events(&self) {
        let Some(cluster) = &self.service.jobs.cluster else {
            return;
        };
        let (mut for_jobs, mut for_layout) = (cluster.stirrings(), cluster.stirrings());
        let jobs = async {
            let mut told = 0;
            while let Ok(count) = for_jobs
                .wait_for(|now| now.jobs != told)
                .await
                .map(|now| now.jobs)
            {
                told = count;
                if self.send_event(JOBS_CHANGED).await {
                    sleep(self.service.settings.event_interval.0).await;
                }
            }
        };
        let layout = async {
            let mut told = Stirring::default().layout;
            while let Ok(count) = for_layout
                .wait_for(|now| now.layout != told)
                .await
                .map(|now| now.layout)
            {
                told = count;
                self.send_event(LAYOUT_CHANGED).await;
            }
        };
        tokio::join!(jobs, layout);
    }

    /// False if nobody has asked for events.
    async fn send_event(&self, event: &[u8]) -> bool {
        let (settings, listener) = (&self.service.settings, self.clients.listener());
        let port = listener.map_or(settings.event_port, |(_, port)| port);
        let host = settings
            .event_host
            .clone()
            .or(listener.map(|(peer, _)| peer.to_string()))
            .unwrap_or("localhost".into());
        if port == 0 {
            return false;
        }
        for host in [Some(&host), settings.event_backup_host.as_ref()]
            .into_iter()
            .flatten()
        {
            let send = async {
                TcpStream::connect((&**host, port))
                    .await?
                    .write_all(event)
                    .await
            };
            match timeout(CONNECT_WITHIN, send)
                .await
                .unwrap_or(Err(io::ErrorKind::TimedOut.into()))
            {
                Ok(()) => break,
                Err(error) => {
                    tracing::warn!("cannot send an event to {host} on port {port}: {error}")
                }
            }
        }
        true
    }
}
