//! Where every failure becomes a response.

use axum::{
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};

use crate::{api, service::Error};
use wikigate_core::{hostlist, inventory::FieldError};

pub(super) const CONTENT_TYPE: &str = "application/problem+json";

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
        let title = self
            .status
            .canonical_reason()
            .unwrap_or_default()
            .to_owned();
        let body = api::Problem {
            title,
            status: self.status.as_u16(),
            detail: self.detail,
        };
        let body = serde_json::to_string(&body).unwrap_or_default() + "\n";
        let mut response =
            (self.status, [(header::CONTENT_TYPE, CONTENT_TYPE)], body).into_response();
        let hint = match self.status {
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                Some((header::RETRY_AFTER, "1"))
            }
            _ => None,
        };
        response
            .headers_mut()
            .extend(hint.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}

/// Rewrites the refusals that the router and the layers make by themselves.
pub(super) async fn ensure(response: Response) -> Response {
    if response
        .headers()
        .get(header::CONTENT_TYPE)
        .is_some_and(|kind| kind == CONTENT_TYPE)
    {
        return response;
    }
    let (parts, body) = response.into_parts();
    let body = axum::body::to_bytes(body, 4096).await.unwrap_or_default();
    let detail = match parts.status {
        StatusCode::NOT_FOUND => "there is no such route; /docs lists them".into(),
        StatusCode::METHOD_NOT_ALLOWED => "this route does not take that method".into(),
        StatusCode::REQUEST_TIMEOUT => {
            "the request took longer than its time limit; a write may still take effect".into()
        }
        StatusCode::PAYLOAD_TOO_LARGE => "the body is over the limit of 1 MiB".into(),
        _ => String::from_utf8_lossy(&body),
    };
    let mut response = Problem::new(parts.status, detail).into_response();
    response.headers_mut().extend(
        parts
            .headers
            .get(header::ALLOW)
            .map(|allow| (header::ALLOW, allow.clone())),
    );
    response
}
