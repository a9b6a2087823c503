//! From a request to the data of its reply.

use std::{iter, net::IpAddr, sync::Arc};

use bytes::Bytes;
use wikigate_core::wiki::{
    Code, Dialect, HostFormat, Ledger, Refusal, checksum::Crc, frame::Message, records_head,
    request::Request,
};

use super::Socket;
use crate::service::{
    Error,
    jobs::{CLI_AUTH, Client, JobError},
};

/// The data of a reply, whose length and CRC are known before any of it is written.
pub(super) struct Reply {
    pub length: usize,
    pub crc: Crc,
    pub parts: Box<dyn Iterator<Item = Bytes> + Send>,
    /// What the client still knows if the reply does not reach it.
    pub ledger_if_lost: Option<(Client, Arc<Ledger>)>,
}

impl Reply {
    pub fn text(text: String) -> Self {
        Self {
            length: text.len(),
            crc: Crc::of(text.as_bytes()),
            parts: Box::new(iter::once(Bytes::from(text))),
            ledger_if_lost: None,
        }
    }

    /// `length` and `crc` are those of all the parts together.
    pub fn records(
        count: usize,
        length: usize,
        crc: Crc,
        parts: impl Iterator<Item = Bytes> + Send + 'static,
    ) -> Self {
        let head = Self::text(records_head(count));
        Self {
            length: head.length + length,
            crc: head.crc.then(crc),
            parts: Box::new(head.parts.chain(parts)),
            ledger_if_lost: None,
        }
    }
}

/// Who asks, and how it is to be answered.
pub(super) struct Asker {
    pub client: Client,
    pub dialect: Dialect,
    pub host_format: HostFormat,
    pub ledger: Arc<Ledger>,
}

impl Socket {
    pub(super) async fn answer(&self, address: IpAddr, message: Message) -> Result<Reply, Refusal> {
        let request: Request = message.data.parse()?;
        let asker = self
            .asker(Client {
                auth: message.auth,
                address,
            })
            .await;

        match request {
            Request::Initialize {
                host_format,
                event_port,
            } => Ok(self.initialize(asker.client, host_format, event_port).await),
            Request::GetNodes { since, nodes } => {
                if asker.client.auth != CLI_AUTH {
                    self.metrics.scheduler_polled();
                }
                self.require_fresh()?;
                self.get_nodes(&asker, since, nodes).await
            }
            Request::GetJobs { since, jobs } => {
                if self.jobs.has_backend() {
                    self.require_key()?;
                }
                self.require_fresh()?;
                self.get_jobs(asker, since, jobs)
            }
            Request::Job(id, command) => {
                self.require_key()?;
                self.job_command(asker, id, command).await
            }
            Request::WillRun {
                job,
                not_before,
                nodes,
                is_terse,
            } => {
                self.require_key()?;
                self.will_run(job, not_before, nodes, is_terse).await
            }
        }
    }

    /// Only Moab sends INITIALIZE, and Maui must never be sent a fold.
    async fn asker(&self, client: Client) -> Asker {
        let known = self.jobs.schedulers.get(&client).await;
        let own_dialect = if known.is_moab {
            Dialect::Moab
        } else {
            Dialect::Maui
        };
        let dialect = self.settings.wiki_dialect.unwrap_or(own_dialect);

        let host_format = self
            .settings
            .host_format
            .or(known.host_format)
            .filter(|_| dialect == Dialect::Moab);
        Asker {
            client,
            dialect,
            host_format: host_format.unwrap_or(HostFormat::List),
            ledger: known.ledger,
        }
    }

    async fn initialize(
        &self,
        client: Client,
        host_format: Option<HostFormat>,
        event_port: Option<u16>,
    ) -> Reply {
        // Without a key, anyone on this machine could make the gateway connect to a port.
        let trusted_port = event_port.filter(|_| self.key.is_some());
        self.jobs.schedulers.update(&client, |known| {
            known.is_moab = true;
            known.host_format = host_format.or(known.host_format);
            known.event_port = trusted_port.or(known.event_port);
        });
        // The client's next request may go to another replica.
        self.jobs.schedulers.store_now().await;

        let port = event_port.unwrap_or(self.settings.event_port);
        let letter = self.asker(client).await.host_format.letter();
        Reply::text(format!("SC=0 RESPONSE=EPORT={port} USEHOSTEXP={letter}"))
    }

    fn require_key(&self) -> Result<(), Refusal> {
        match self.key {
            Some(_) => Ok(()),
            None => Err(Code::NotAllowed
                .because("jobs are served only with a Wiki key: see `wikigate keygen`")),
        }
    }

    /// A scheduler acts on what it is told, so it is told nothing that may be older than `max_age`.
    fn require_fresh(&self) -> Result<(), Refusal> {
        self.database.require_fresh().map_err(refusal)?;
        self.jobs.require_fresh().map_err(refusal)
    }
}

pub(super) fn refusal(error: impl Into<Error>) -> Refusal {
    match JobError::from(error.into()) {
        JobError::Unavailable(why) => Code::Unavailable.because(why),
        other => Code::Failed.because(other),
    }
}
