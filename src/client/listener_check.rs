//! Checks who listens, on each connection and before anything is sent on it.
//!
//! While a gateway is down, any user of its machine can listen in its place.

use std::{
    io,
    task::{Context, Poll},
};

use axum::http::Extensions;
use futures_util::future::BoxFuture;
use hyper_util::client::legacy::connect::{Connection, HttpInfo};
use nix::unistd::Uid;
use tower::{BoxError, Layer, Service};
use wikigate_host::socket_owner;

use crate::local_socket::LocalSocket;

#[derive(Clone)]
pub(super) enum ListenerCheck {
    /// A TCP listener must be root's, the caller's, or that of the state folder's owner.
    Tcp {
        folder_owner: Uid,
    },
    Local(LocalSocket),
}

#[derive(Clone)]
pub(super) struct Checked<Connector> {
    connector: Connector,
    check: ListenerCheck,
}

impl ListenerCheck {
    async fn connect<C: Connection>(
        self,
        connecting: impl Future<Output = Result<C, BoxError>>,
    ) -> Result<C, BoxError> {
        match self {
            Self::Tcp { folder_owner } => {
                let connection = connecting.await?;
                check_tcp(&connection, folder_owner)?;
                Ok(connection)
            }
            Self::Local(socket) => {
                // The HTTP library hides the connection's socket. A gateway that listens before
                // and after has had the name in between, since it takes the name only once.
                let before = socket.listener().await?;
                let connection = connecting.await?;
                if socket.listener().await? != before {
                    return Err("the gateway is restarting".into());
                }
                Ok(connection)
            }
        }
    }
}

fn check_tcp(connection: &impl Connection, folder_owner: Uid) -> io::Result<()> {
    let mut extras = Extensions::new();
    connection.connected().get_extras(&mut extras);

    let refusal = |why: String| {
        io::Error::other(format!(
            "{why}, so the token of this machine's gateway is not sent"
        ))
    };
    let unknown = "the system does not say who listens there";

    let ends = extras.get::<HttpInfo>();
    let ends = ends.ok_or_else(|| refusal(unknown.into()))?;
    let owners = socket_owner::of_server(ends.local_addr(), ends.remote_addr());
    let owners = owners.map_err(|error| refusal(format!("{unknown} ({error})")))?;

    let trusted = [0, Uid::effective().as_raw(), folder_owner.as_raw()];
    match owners.iter().find(|uid| !trusted.contains(uid)) {
        Some(uid) => Err(refusal(format!("the user with uid {uid} listens there"))),
        None if owners.is_empty() => Err(refusal(unknown.into())),
        None => Ok(()),
    }
}

impl<Connector> Layer<Connector> for ListenerCheck {
    type Service = Checked<Connector>;

    fn layer(&self, connector: Connector) -> Self::Service {
        Checked {
            connector,
            check: self.clone(),
        }
    }
}

impl<Connector, Target> Service<Target> for Checked<Connector>
where
    Connector: Service<Target, Error = BoxError>,
    Connector::Response: Connection + Send + 'static,
    Connector::Future: Send + 'static,
{
    type Response = Connector::Response;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.connector.poll_ready(context)
    }

    fn call(&mut self, target: Target) -> Self::Future {
        Box::pin(self.check.clone().connect(self.connector.call(target)))
    }
}
