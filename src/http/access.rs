//! Who may do what. A handler names one of these extractors.

use std::net::IpAddr;

use axum::{
    extract::FromRequestParts,
    http::{StatusCode, header, request::Parts, uri::Authority},
};

use wikigate_core::actor::Actor;

use super::{
    App,
    connection::Peer,
    problem::{Problem, Result},
};
use crate::api::{Caller, Role};

/// Anybody who may read nodes, with the token that came, if one did.
pub(super) struct Visitor(pub Option<Caller>);

/// The name of a token with at least this role.
pub(super) struct Holder<const ROLE: u8>(pub Actor);

pub(super) type Reader = Holder<{ Role::Read as u8 }>;
pub(super) type Operator = Holder<{ Role::Operate as u8 }>;
pub(super) type Admin = Holder<{ Role::Admin as u8 }>;

impl FromRequestParts<App> for Visitor {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        let (caller, settings) = (caller(parts, app)?, &app.service.settings);
        if caller.is_none() && !settings.reads_are_open() {
            return Err(needs_token());
        }
        // A web page can point a name of its own at 127.0.0.1, but then that name is in the Host header.
        if caller.is_none()
            && settings.http.ip().is_loopback()
            && !is_own_host(parts, &settings.http_hosts)
        {
            return Err(Problem::new(
                StatusCode::FORBIDDEN,
                "the Host header does not name this server: add the name to http_hosts, or send a token",
            ));
        }
        Ok(Self(caller))
    }
}

impl<const ROLE: u8> FromRequestParts<App> for Holder<ROLE> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        let Caller { name, role } = caller(parts, app)?.ok_or_else(needs_token)?;
        if (role as u8) < ROLE {
            let needed = if ROLE == Role::Admin as u8 {
                Role::Admin
            } else {
                Role::Operate
            };
            let detail = format!(
                "this needs the role {}, and the token {name} has {}",
                needed.name(),
                role.name()
            );
            return Err(Problem::new(StatusCode::FORBIDDEN, detail));
        }
        Ok(Self(Actor::Token(name)))
    }
}

fn caller(parts: &Parts, app: &App) -> Result<Option<Caller>> {
    let Some(value) = parts.headers.get(header::AUTHORIZATION) else {
        return Ok(None);
    };
    if !app.service.settings.plaintext_tokens
        && !parts
            .extensions
            .get::<Peer>()
            .is_some_and(|peer| peer.is_private)
    {
        return Err(Problem::new(
            StatusCode::FORBIDDEN,
            "tokens are taken only over TLS or on loopback; this one came in the clear, so revoke it",
        ));
    }
    let token = value
        .to_str()
        .ok()
        .and_then(|value| value.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    let caller = token.and_then(|(_, token)| app.service.access.caller(token.trim()));
    caller
        .map(Some)
        .ok_or_else(|| Problem::new(StatusCode::UNAUTHORIZED, "the token is not known here"))
}

fn needs_token() -> Problem {
    Problem::new(
        StatusCode::UNAUTHORIZED,
        "this needs a token, as `Authorization: Bearer TOKEN`",
    )
}

fn is_own_host(parts: &Parts, names: &[String]) -> bool {
    let Some(header) = parts.headers.get(header::HOST) else {
        return true;
    };
    Authority::try_from(header.as_bytes()).is_ok_and(|authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host.parse::<IpAddr>().is_ok()
            || names
                .iter()
                .map(String::as_str)
                .chain(["localhost"])
                .any(|name| name.eq_ignore_ascii_case(host))
    })
}
