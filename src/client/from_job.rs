//! Requests from inside a job, which reach the gateway as `wikigate run` does and need no token.

use std::{env, fs, time::Duration};

use anyhow::{Context, Result};
use axum::http;
use bytes::Bytes;
use reqwest::{
    blocking::{Request, Response},
    header::CONTENT_TYPE,
};
use wikigate_agent::launch::root::JOB_ACCESS_VARIABLE;
use wikigate_wire::{
    self as wire, Connection, Connector, GatewayRequest, RefusalKind, SMALL_MESSAGE_BYTES,
    job_api::{ApiRequest, ApiResponse, MAX_FRAME_BYTES},
    launch::JobAccess,
};

use super::error::RequestError;

const ANSWER_WITHIN: Duration = Duration::from_secs(90);

/// The job that this command runs in, if any.
pub fn surrounding_job() -> Result<Option<JobAccess>> {
    let Some(path) = env::var_os(JOB_ACCESS_VARIABLE) else {
        return Ok(None);
    };

    let bytes = fs::read(path).with_context(|| {
        format!("{JOB_ACCESS_VARIABLE} names a job that has ended, or that is another user's")
    })?;
    Ok(Some(serde_json::from_slice(&bytes)?))
}

pub(super) fn execute(job: &JobAccess, request: &Request) -> Result<Response> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;

    runtime.block_on(async {
        let mut connection = connect(job).await?;
        let exchanged = wire::within(ANSWER_WITHIN, exchange(&mut connection, request)).await;
        let (head, body) = exchanged.map_err(|error| {
            let server = job.gateways.join(" or ");
            let cause = error.to_string();
            match request.method().is_safe() {
                true => RequestError::Unreachable { server, cause },
                false => RequestError::WriteUnanswered { server, cause },
            }
        })?;

        let mut response = http::Response::builder().status(head.status);
        for (name, value) in head.headers {
            response = response.header(name, &value[..]);
        }
        Ok(response.body(body)?.into())
    })
}

/// Finds the gateway that has the job.
async fn connect(job: &JobAccess) -> Result<Connection> {
    let connector = Connector::anonymous(&job.authority)?;
    let introduction = GatewayRequest::JobApi {
        attempt: job.attempt,
        secret: job.secret.clone(),
    };

    match Connection::to_any_gateway(&connector, &job.gateways, &introduction).await {
        Ok((connection, ())) => Ok(connection),
        Err(error) if error.is_refusal(RefusalKind::Denied) => Err(error.into()),
        Err(error) => {
            let server = job.gateways.join(" or ");
            let cause = error.to_string();
            Err(RequestError::Unreachable { server, cause }.into())
        }
    }
}

async fn exchange(
    connection: &mut Connection,
    request: &Request,
) -> wire::Result<(ApiResponse, Vec<u8>)> {
    let url = request.url();
    let content_type = request.headers().get(CONTENT_TYPE);
    let body = request.body().and_then(|body| body.as_bytes());
    let asked = ApiRequest {
        method: request.method().to_string(),
        path: format!("{}?{}", url.path(), url.query().unwrap_or_default()),
        content_type: content_type.and_then(|it| Some(it.to_str().ok()?.to_owned())),
        body: Bytes::copy_from_slice(body.unwrap_or_default()),
    };
    connection.sender.send(&asked).await?;

    let head = connection.receiver.receive(SMALL_MESSAGE_BYTES).await?;
    let mut body = Vec::new();
    loop {
        let frame = connection.receiver.receive_frame(MAX_FRAME_BYTES).await?;
        if frame.is_empty() {
            return Ok((head, body));
        }
        body.extend(frame);
    }
}
