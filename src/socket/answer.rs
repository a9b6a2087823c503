//! From a request to the data of its reply.

use std::{iter, net::IpAddr};

use bytes::Bytes;
use wikigate_core::job::Command;
use wikigate_core::wiki::{
    Code, Dialect, HostFormat, Refusal,
    checksum::Crc,
    frame::Message,
    records_head,
    request::{Request, unknown_fields},
};

use super::Socket;
use crate::service::{
    Error,
    jobs::{CLI_AUTH, Client, JobError, Scheduler},
};

/// The data of a reply, whose length and CRC are known before any of it is written.
pub(super) struct Reply {
    pub length: usize,
    pub crc: Crc,
    pub parts: Box<dyn Iterator<Item = Bytes> + Send>,
    /// What the client still knows if the reply does not reach it.
    pub if_lost: Option<(Client, Scheduler)>,
}

impl Reply {
    pub fn text(text: String) -> Self {
        Self {
            length: text.len(),
            crc: Crc::of(text.as_bytes()),
            parts: Box::new(iter::once(Bytes::from(text))),
            if_lost: None,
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
            if_lost: None,
        }
    }
}

/// Who asks, and how it is to be answered.
pub(super) struct Asker {
    pub client: Client,
    pub dialect: Dialect,
    pub host_format: HostFormat,
    pub known: Scheduler,
}

impl Socket {
    pub(super) async fn answer(&self, address: IpAddr, message: Message) -> Result<Reply, Refusal> {
        let request: Request = message.data.parse()?;
        let client = Client {
            auth: message.auth,
            address,
        };
        if let Some(deed) = request.unlike_maui() {
            self.note_moab(&client, deed).await;
        }
        let asker = self.asker(client).await;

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
                self.get_nodes(asker, since, nodes).await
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
                if matches!(command, Command::Modify(_)) {
                    for key in unknown_fields(&message.data) {
                        tracing::warn!(
                            "MODIFYJOB of job {id} has the unknown key {key:?}, which is passed over"
                        );
                    }
                }
                self.job_command(asker, id, command).await
            }
            Request::WillRun { question, is_terse } => {
                self.require_key()?;
                self.will_run(&question, is_terse)
            }
        }
    }

    /// A client is taken for Maui until it shows that it is not, since Maui must never be sent a fold.
    async fn note_moab(&self, client: &Client, deed: &str) {
        let schedulers = &self.jobs.schedulers;
        let is_pinned = self.settings.wiki_dialect.is_some();
        if is_pinned || !client.is_scheduler() || schedulers.get(client).await.is_moab {
            return;
        }

        tracing::warn!(
            "{client} has {deed}, which Maui never does, so it is answered as Moab from now on; \
             set wiki_dialect to choose the dialect from the first request"
        );
        schedulers.update(client, |known| known.is_moab = true);
        // The client's next request may go to another replica.
        schedulers.store_now().await;
    }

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
            .or(self.settings.first_host_format)
            .filter(|_| dialect == Dialect::Moab);
        Asker {
            client,
            dialect,
            host_format: host_format.unwrap_or(HostFormat::List),
            known,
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
