//! The job that the ranks run in, and the way to ask the gateway for its steps.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use reqwest::{Method, StatusCode};
use tokio::time::{Instant, sleep_until};
use wikigate_wire::{
    self as wire, Connection, Connector, Encoded, GatewayRequest, RefusalKind,
    launch::{JobAccess, Permit, StepRequest},
};

use crate::{
    cli::output::printable,
    client::{Client, RequestError},
};

const ANSWER_WITHIN: Duration = Duration::from_secs(30);
const ASK_AGAIN: Duration = Duration::from_secs(1);

pub(super) enum Job {
    Surrounding(JobAccess),
    Own { client: Arc<Client>, id: String },
}

impl Job {
    /// Waits for as long as the job waits to start, or as no gateway answers.
    pub async fn permit(&self, request: &StepRequest) -> Result<Permit> {
        let mut last_said = String::new();
        loop {
            let asked_at = Instant::now();
            let why = match self.ask(request).await? {
                Ok(permit) => return Ok(permit),
                Err(why) => why,
            };

            if why != last_said {
                eprintln!("wikigate: {}", printable(&why));
                last_said = why;
            }
            // The gateway holds a waiting job's request for longer than this.
            sleep_until(asked_at + ASK_AGAIN).await;
        }
    }

    /// The inner error says what is being waited for.
    async fn ask(&self, request: &StepRequest) -> Result<Result<Permit, String>> {
        match self {
            Self::Surrounding(access) => ask_as_job(access, request).await,
            Self::Own { client, id } => {
                let body = Encoded::new(request)?.bytes().to_vec();
                let client = client.clone();
                let id = id.clone();
                tokio::task::spawn_blocking(move || ask_as_user(&client, &id, body)).await?
            }
        }
    }

    /// Cancels a job of its own that never got its ranks.
    pub async fn withdraw(&self) {
        let Self::Own { client, id } = self else {
            return;
        };

        let client = client.clone();
        let request = client.request(Method::POST, &["v1", "jobs", id, "cancel"]);
        // If this fails, the job has ended already, or the gateway will cancel it by itself.
        let _ = tokio::task::spawn_blocking(move || client.send(request).map(drop)).await;
    }
}

fn ask_as_user(client: &Client, id: &str, body: Vec<u8>) -> Result<Result<Permit, String>> {
    let request = client.request(Method::POST, &["v1", "jobs", id, "steps"]);
    let response = match client.send(request.body(body)) {
        Err(error) if error.downcast_ref().is_some_and(RequestError::may_pass) => {
            return Ok(Err(format!("job {id} waits for the gateway: {error}")));
        }
        response => response?,
    };
    if response.status() == StatusCode::ACCEPTED {
        return Ok(Err(format!(
            "job {id} waits to start: see `wikigate why {id}`"
        )));
    }

    Ok(Ok(Encoded::from_bytes(response.bytes()?).decode()?))
}

async fn ask_as_job(access: &JobAccess, request: &StepRequest) -> Result<Result<Permit, String>> {
    let connector = Connector::anonymous(&access.authority)?;
    let introduction = GatewayRequest::JobStep {
        attempt: access.attempt,
        secret: access.secret.clone(),
    };

    let asking = async {
        let opening = Connection::to_any_gateway(&connector, &access.gateways, &introduction);
        let (mut connection, ()) = opening.await?;
        wire::within(ANSWER_WITHIN, connection.call(request)).await
    };
    match asking.await {
        Ok(permit) => Ok(Ok(permit)),
        Err(error) if error.is_refusal(RefusalKind::Denied) => Err(error.into()),
        Err(error) => Ok(Err(format!("waiting for the gateway: {error}"))),
    }
}
