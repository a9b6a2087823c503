//! Requests from inside jobs. They come through the listener for agents, and act as the job's user.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use axum::{
    Router,
    body::Body,
    http::{Request, header},
};
use bytes::Bytes;
use futures_util::TryStreamExt;
use tokio::{sync::mpsc, time::timeout};
use tower::ServiceExt;
use wikigate_core::job::JobId;
use wikigate_host::quota::Quota;
use wikigate_wire::{
    Connection, Refusal,
    job_api::{ApiRequest, ApiResponse, MAX_FRAME_BYTES},
};

use super::peer::{CallingJob, Peer, Source};
use crate::service::{Error, fleet::ApiCall, jobs::Jobs};

const CALL_WITHIN: Duration = Duration::from_secs(90);
const MAX_CALLS: u64 = 256;
/// With those that wait for a place. Each holds a descriptor.
const MAX_OPEN_CALLS: u64 = 1024;
const PLACE_AWAITED: Duration = Duration::from_millis(20);
/// Some more than the router takes, so that it is the one to refuse a large body.
const MAX_REQUEST_BYTES: usize = 3 << 20;

pub(super) async fn serve(mut calls: mpsc::Receiver<ApiCall>, jobs: Arc<Jobs>, router: Router) {
    let places = Quota::new(MAX_CALLS);
    let open = Quota::new(MAX_OPEN_CALLS);
    while let Some(call) = calls.recv().await {
        let serving = serve_call(
            call,
            jobs.clone(),
            router.clone(),
            places.clone(),
            open.clone(),
        );
        tokio::spawn(async move {
            if let Ok(Err(error)) = timeout(CALL_WITHIN, serving).await {
                tracing::debug!("a request from a job failed: {error:#}");
            }
        });
    }
}

/// The caller has no certificate, so it may send a large request only after its secret.
async fn serve_call(
    call: ApiCall,
    jobs: Arc<Jobs>,
    router: Router,
    places: Quota<String>,
    open: Quota<String>,
) -> Result<()> {
    let mut connection = call.connection;
    let user = jobs.user_of_attempt(call.attempt, call.secret).await;
    let user = user.map_err(|error| match error {
        Error::Unavailable(_) => Refusal::unavailable(error),
        _ => Refusal::denied(error),
    });
    let admitted = user.and_then(|user| match open.take(&user, 1) {
        Some(grant) => Ok((user, grant)),
        None => Err(Refusal::unavailable(
            "this user's jobs have too many requests open",
        )),
    });
    let answer_to_caller = admitted.as_ref().map(drop).map_err(Clone::clone);
    connection.answer(answer_to_caller).await?;
    let (user, _open) = admitted.ok().context("it was refused")?;

    let _place = loop {
        match places.take(&user, 1) {
            Some(place) => break place,
            None => tokio::time::sleep(PLACE_AWAITED).await,
        }
    };

    let peer = Peer {
        address: call.from.ip(),
        is_private: true,
        user: Some(user),
        source: Source::Address(call.from.ip()),
    };
    answer(&mut connection, router, peer, call.attempt.job_id()).await
}

async fn answer(connection: &mut Connection, router: Router, peer: Peer, job: JobId) -> Result<()> {
    let asked: ApiRequest = connection.receiver.receive(MAX_REQUEST_BYTES).await?;
    let mut request = Request::builder()
        .method(&*asked.method)
        .uri(asked.path)
        .header(header::CONTENT_LENGTH, asked.body.len())
        .extension(CallingJob(job))
        .extension(peer);
    if let Some(content_type) = asked.content_type {
        request = request.header(header::CONTENT_TYPE, content_type);
    }

    let response = router
        .oneshot(request.body(Body::from(asked.body))?)
        .await?;
    let headers = response.headers().iter();
    let head = ApiResponse {
        status: response.status().as_u16(),
        headers: headers
            .map(|(name, value)| (name.to_string(), Bytes::copy_from_slice(value.as_bytes())))
            .collect(),
    };
    connection.sender.send(&head).await?;

    let mut body = response.into_body().into_data_stream();
    while let Some(piece) = body.try_next().await? {
        for frame in piece.chunks(MAX_FRAME_BYTES) {
            connection.sender.send_frame(frame).await?;
        }
    }
    Ok(connection.sender.send_frame(&[]).await?)
}
