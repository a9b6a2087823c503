//! Who may do what. A handler names one of these extractors.

use std::net::IpAddr;

use axum::{
    extract::FromRequestParts,
    http::{HeaderMap, StatusCode, Version, header, request::Parts, uri::Authority},
};
use wikigate_core::actor::Actor;

use super::{
    App,
    connection::Peer,
    problem::{Problem, Result},
};
use crate::{
    api::{Caller, Role},
    config::Settings,
    service::access::TokenHash,
};

/// Headers that only a proxy adds, beside all those that start with `x-forwarded-`.
const PROXY_HEADERS: [&str; 7] = [
    "forwarded",
    "via",
    "x-real-ip",
    "x-client-ip",
    "true-client-ip",
    "cf-connecting-ip",
    "x-envoy-external-address",
];

/// Anybody who may read nodes, with the holder of the token, if one came.
pub(super) struct Visitor(pub Option<Caller>);

/// Anybody whose name is known: from a token, or on the local socket from the kernel.
pub(super) struct Known(pub Caller);

/// The holder of a token that has at least this role.
pub(super) struct Holder<const ROLE: u8>(pub Actor);

pub(super) type Reader = Holder<{ Role::Read as u8 }>;
pub(super) type Operator = Holder<{ Role::Operate as u8 }>;
pub(super) type Admin = Holder<{ Role::Admin as u8 }>;

/// For a reply that goes on for long. It admits nobody by itself.
pub(super) struct Revocation {
    app: App,
    token: Option<TokenHash>,
}

#[derive(Debug, thiserror::Error)]
enum Denial {
    #[error("this needs a token, as `Authorization: Bearer TOKEN`")]
    NoToken,
    #[error("a request that came through a proxy needs a token, unless open_reads is set to true")]
    Forwarded,
    #[error("the token is not known here")]
    UnknownToken,
    #[error(
        "tokens are taken only over TLS or on loopback; this one came in the clear, so revoke it"
    )]
    TokenInTheClear,
    #[error(
        "the Host header does not name this server: add the name to http_hosts, or send a token"
    )]
    ForeignHost,
    #[error(
        "this needs the role {}, and the token {} has {}",
        needed.name(), caller.name, caller.role.name()
    )]
    LowRole { needed: Role, caller: Caller },
    #[error("this needs a token with the role {}; a user may only read and run jobs", .0.name())]
    OnlyUser(Role),
}

impl FromRequestParts<App> for Visitor {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        let caller = caller(parts, app)?;
        if caller.is_none() {
            admit_without_token(parts, &app.service.settings)?;
        }
        Ok(Self(caller))
    }
}

impl<const ROLE: u8> FromRequestParts<App> for Holder<ROLE> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        let Known(caller) = Known::from_request_parts(parts, app).await?;
        let mut roles = [Role::Read, Role::Operate].into_iter();
        require(
            roles
                .find(|role| *role as u8 == ROLE)
                .unwrap_or(Role::Admin),
            &caller,
        )?;
        Ok(Self(caller.actor()))
    }
}

impl FromRequestParts<App> for Known {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        Ok(Self(caller(parts, app)?.ok_or(Denial::NoToken)?))
    }
}

pub(super) fn require(needed: Role, caller: &Caller) -> Result<()> {
    let caller = caller.clone();
    match caller.role {
        role if role >= needed => Ok(()),
        Role::User => Err(Denial::OnlyUser(needed).into()),
        _ => Err(Denial::LowRole { needed, caller }.into()),
    }
}

impl FromRequestParts<App> for Revocation {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        Ok(Self {
            app: app.clone(),
            token: bearer_token(&parts.headers)?,
        })
    }
}

impl Revocation {
    /// Returns when the request's token is revoked, and never if the request had none.
    pub async fn wait(self) {
        match self.token {
            Some(token) => self.app.service.access.revocation(token).await,
            None => std::future::pending().await,
        }
    }
}

/// The name of the request's token, if that is known here.
pub(super) fn token_name(headers: &HeaderMap, app: &App) -> Option<String> {
    let token = bearer_token(headers).ok()??;
    Some(app.service.access.caller(token)?.name)
}

fn caller(parts: &Parts, app: &App) -> Result<Option<Caller>, Denial> {
    let peer = parts.extensions.get::<Peer>();
    let Some(token) = bearer_token(&parts.headers)? else {
        let user = peer.and_then(|peer| peer.user.clone());
        return Ok(user.map(|name| Caller {
            name,
            role: Role::User,
        }));
    };

    let is_private = peer.is_some_and(|peer| peer.is_private);
    if !is_private && !app.service.settings.plaintext_tokens {
        return Err(Denial::TokenInTheClear);
    }

    let caller = app
        .service
        .access
        .caller(token)
        .ok_or(Denial::UnknownToken)?;
    Ok(Some(caller))
}

fn bearer_token(headers: &HeaderMap) -> Result<Option<TokenHash>, Denial> {
    let Some(value) = headers.get(header::AUTHORIZATION) else {
        return Ok(None);
    };

    match value.to_str().unwrap_or_default().split_once(' ') {
        Some((scheme, secret)) if scheme.eq_ignore_ascii_case("bearer") => {
            Ok(Some(TokenHash::of(secret.trim())))
        }
        _ => Err(Denial::UnknownToken),
    }
}

fn admit_without_token(parts: &Parts, settings: &Settings) -> Result<(), Denial> {
    if !settings.reads_are_open() {
        return Err(Denial::NoToken);
    }

    // Reads are open by default only because loopback is this machine. A proxy undoes that.
    if settings.open_reads.is_none() && is_forwarded(parts) {
        return Err(Denial::Forwarded);
    }

    // A web page can point a name of its own at 127.0.0.1, but that name is then in the Host
    // header.
    if settings.http.ip().is_loopback() && !is_own_host(parts, &settings.http_hosts) {
        return Err(Denial::ForeignHost);
    }
    Ok(())
}

fn is_forwarded(parts: &Parts) -> bool {
    let mut names = parts.headers.keys().map(|name| name.as_str());
    let has_proxy_header =
        names.any(|name| name.starts_with("x-forwarded-") || PROXY_HEADERS.contains(&name));

    // nginx adds no header by default. It speaks HTTP/1.0 and still asks to close, which is what
    // that version does anyway.
    let is_from_nginx = parts.version == Version::HTTP_10
        && parts
            .headers
            .get(header::CONNECTION)
            .is_some_and(|value| value == "close");

    has_proxy_header || is_from_nginx
}

fn is_own_host(parts: &Parts, own_names: &[String]) -> bool {
    let Some(header) = parts.headers.get(header::HOST) else {
        return true;
    };
    let Ok(authority) = Authority::try_from(header.as_bytes()) else {
        return false;
    };

    let host = authority.host().trim_matches(['[', ']']);
    host.parse::<IpAddr>().is_ok()
        || host.eq_ignore_ascii_case("localhost")
        || own_names.iter().any(|name| name.eq_ignore_ascii_case(host))
}

impl From<Denial> for Problem {
    fn from(denial: Denial) -> Self {
        let status = match denial {
            Denial::NoToken | Denial::Forwarded | Denial::UnknownToken => StatusCode::UNAUTHORIZED,
            Denial::TokenInTheClear
            | Denial::ForeignHost
            | Denial::LowRole { .. }
            | Denial::OnlyUser(_) => StatusCode::FORBIDDEN,
        };
        Self::new(status, denial)
    }
}
