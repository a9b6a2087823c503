//! Where every failure becomes a response.

use axum::{
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use utoipa::openapi;
use wikigate_core::{hostlist, inventory::FieldError};

use crate::{api, service::Error};

pub(super) const CONTENT_TYPE: &str = "application/problem+json";
/// The most that is read of a refusal that a library wrote.
const MAX_FOREIGN_BODY_BYTES: usize = 4096;

#[derive(Debug)]
pub(super) struct Problem {
    status: StatusCode,
    detail: String,
}

pub(super) type Result<T, E = Problem> = std::result::Result<T, E>;

impl Problem {
    pub fn new(status: StatusCode, detail: impl ToString) -> Self {
        Self {
            status,
            detail: detail.to_string(),
        }
    }

    pub fn bad_request(detail: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Invalid(_) => StatusCode::BAD_REQUEST,
            Error::NotFound(_) => StatusCode::NOT_FOUND,
            Error::Conflict(_) => StatusCode::CONFLICT,
            Error::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::new(status, error)
    }
}

impl From<FieldError> for Problem {
    fn from(error: FieldError) -> Self {
        Self::bad_request(error)
    }
}

impl From<hostlist::Error> for Problem {
    fn from(error: hostlist::Error) -> Self {
        Self::bad_request(error)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = self.status;
        let document = api::Problem {
            title: status.canonical_reason().unwrap_or_default().to_owned(),
            status: status.as_u16(),
            detail: self.detail,
        };

        let body = serde_json::to_string(&document).unwrap_or_default() + "\n";
        let mut response = (status, [(header::CONTENT_TYPE, CONTENT_TYPE)], body).into_response();

        let headers = response.headers_mut();
        if status == StatusCode::UNAUTHORIZED {
            headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        if matches!(
            status,
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE
        ) {
            headers.insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }
}

/// How the OpenAPI document describes a failure.
pub(super) fn schema() -> openapi::Response {
    let content = openapi::Content::new(Some(openapi::Ref::from_schema_name("Problem")));
    openapi::ResponseBuilder::new()
        .description("A refusal or failure, with its cause")
        .content(CONTENT_TYPE, content)
        .build()
}

/// Rewrites the refusals that the router and the layers make by themselves.
pub(super) async fn ensure(response: Response) -> Response {
    let content_type = response.headers().get(header::CONTENT_TYPE);
    if content_type.is_some_and(|kind| kind == CONTENT_TYPE) {
        return response;
    }

    let (parts, body) = response.into_parts();
    let body = axum::body::to_bytes(body, MAX_FOREIGN_BODY_BYTES)
        .await
        .unwrap_or_default();
    let detail = match parts.status {
        StatusCode::NOT_FOUND => "there is no such route; /docs lists them".into(),
        StatusCode::METHOD_NOT_ALLOWED => "this route does not take that method".into(),
        StatusCode::REQUEST_TIMEOUT => "the request took longer than its time limit".into(),
        StatusCode::PAYLOAD_TOO_LARGE => {
            "the body is over the limit of 1 MiB, or 16 MiB where it carries a hostlist".into()
        }
        _ => String::from_utf8_lossy(&body),
    };

    let mut response = Problem::new(parts.status, detail).into_response();
    if let Some(allowed) = parts.headers.get(header::ALLOW) {
        response
            .headers_mut()
            .insert(header::ALLOW, allowed.clone());
    }
    response
}
