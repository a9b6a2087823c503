use std::{io, time::Duration};

use serde::{Serialize, de::DeserializeOwned};
use tokio::net::{TcpStream, ToSocketAddrs};

use crate::{
    Acceptor, Connector, Endpoint, Error, GatewayRequest, MAX_REQUEST_BYTES, Receiver, Refusal,
    RefusalKind, Result, Role, SMALL_MESSAGE_BYTES, Sender, Version, encoding::decode, frames, tls,
    version::PROTOCOL,
};

const VERSION_BYTES: usize = 1024;
const GATEWAY_ANSWERS_WITHIN: Duration = Duration::from_secs(10);

/// A connection whose ends have proved who they are, and speak the same protocol.
pub struct Connection {
    pub peer: Peer,
    pub sender: Sender,
    pub receiver: Receiver,
}

#[derive(Debug, Clone)]
pub struct Peer {
    pub role: Role,
    pub version: Version,
    /// In DER. It is empty if the peer has no certificate.
    pub public_key: Vec<u8>,
}

impl Connection {
    pub async fn to_gateway(connector: &Connector, address: impl ToSocketAddrs) -> Result<Self> {
        let stream = TcpStream::connect(address).await?;
        Self::open(connector, stream, &Role::Gateway).await
    }

    /// Sends a request to each replica in turn, until the active one answers it. The connection is
    /// returned for requests that go on after the answer.
    pub async fn to_any_gateway<T: DeserializeOwned>(
        connector: &Connector,
        gateways: &[String],
        request: &GatewayRequest,
    ) -> Result<(Self, T)> {
        let mut failures = Vec::new();

        for gateway in gateways {
            let call = async {
                let mut connection = Self::to_gateway(connector, gateway).await?;
                let answer = connection.call(request).await?;
                Ok((connection, answer))
            };

            match within(GATEWAY_ANSWERS_WITHIN, call).await {
                Ok(opened) => return Ok(opened),
                Err(error) if error.is_refusal(RefusalKind::Denied) => return Err(error),
                Err(error) => failures.push(format!("{gateway}: {error}")),
            }
        }

        Err(Error::Io(io::Error::other(failures.join("; "))))
    }

    pub async fn to_agent(connector: &Connector, agent: &Endpoint) -> Result<Self> {
        let stream = TcpStream::connect(agent.address).await?;
        Self::to_agent_over(connector, stream, agent).await
    }

    /// For a caller that has connected to the agent's address itself.
    pub async fn to_agent_over(
        connector: &Connector,
        stream: TcpStream,
        agent: &Endpoint,
    ) -> Result<Self> {
        let identity = agent.identity.clone();
        Self::open(connector, stream, &Role::Enrolled { identity }).await
    }

    async fn open(connector: &Connector, stream: TcpStream, expected: &Role) -> Result<Self> {
        wikigate_host::net::tune(&stream);

        let stream = connector.handshake(stream, expected).await?;
        let mut connection = Self::exchange_versions(stream).await?;
        connection.receive_answer::<()>().await?;

        Ok(connection)
    }

    /// Takes a caller's connection, if `admit` accepts its role. The caller is told why if not.
    pub async fn accept(
        acceptor: &Acceptor,
        stream: TcpStream,
        admit: impl AsyncFnOnce(&Role) -> Result<(), Refusal>,
    ) -> Result<Self> {
        let stream = acceptor.handshake(stream).await?;
        let mut connection = Self::exchange_versions(stream).await?;

        let admission = admit(&connection.peer.role).await;
        connection.sender.send(&admission).await?;
        admission?;

        Ok(connection)
    }

    async fn exchange_versions(stream: tls::Stream) -> Result<Self> {
        let (_, session) = stream.get_ref();
        let states_version = tls::peer_states_its_version(session);
        let (role, public_key) =
            tls::peer_certificate(session).unwrap_or((Role::Anonymous, Vec::new()));

        let (mut sender, mut receiver) = frames::split(stream);
        let version = if states_version {
            sender.send(&Version::ours()).await?;
            receiver.receive(VERSION_BYTES).await?
        } else {
            Version::unstated()
        };

        if version.protocol != PROTOCOL {
            return Err(Error::VersionMismatch {
                ours: Version::ours(),
                theirs: version,
            });
        }

        let peer = Peer {
            role,
            version,
            public_key,
        };
        Ok(Self {
            peer,
            sender,
            receiver,
        })
    }

    /// Sends a request, and returns its answer.
    pub async fn call<T: DeserializeOwned>(&mut self, request: &impl Serialize) -> Result<T> {
        self.sender.send(request).await?;
        self.receive_answer().await
    }

    async fn receive_answer<T: DeserializeOwned>(&mut self) -> Result<T> {
        let answer: Result<T, Refusal> = self.receiver.receive(MAX_REQUEST_BYTES).await?;
        Ok(answer?)
    }

    /// Reads the caller's request. One that this release does not know is refused, naming both.
    pub async fn receive_request<T: DeserializeOwned>(&mut self) -> Result<T> {
        let limit = match self.peer.role {
            Role::Anonymous => SMALL_MESSAGE_BYTES,
            _ => MAX_REQUEST_BYTES,
        };
        let frame = self.receiver.receive_budgeted(limit).await?;

        let request = decode(&frame).map_err(|cause| {
            let ours = Version::ours();
            let theirs = &self.peer.version;
            Refusal::unavailable(format!(
                "{ours} cannot read a request from {theirs}: {cause}"
            ))
        });
        self.refuse_on_error(request).await
    }

    /// Sends what the caller's [`call`](Self::call) returns.
    pub async fn answer<T: Serialize>(&mut self, answer: Result<T, Refusal>) -> Result<()> {
        self.sender.send(&answer).await
    }

    /// Passes a value through, or else sends the refusal as the answer and fails with it.
    pub async fn refuse_on_error<T>(&mut self, checked: Result<T, Refusal>) -> Result<T> {
        if let Err(refusal) = &checked {
            self.answer::<()>(Err(refusal.clone())).await?;
        }

        Ok(checked?)
    }
}

/// Gives up on `work` after `limit`.
pub async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let finished = tokio::time::timeout(limit, work).await;
    finished.map_err(|_| Error::TimedOut)?
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use tokio::{net::TcpListener, task::JoinHandle};
    use wikigate_core::time::UnixSeconds;

    use super::*;
    use crate::{Authority, GatewayRequest, RefusalKind};

    /// Admits one caller as the gateway, and reads its request.
    async fn listen(authority: &Authority) -> (SocketAddr, JoinHandle<Result<GatewayRequest>>) {
        let acceptor = Acceptor::new(&authority.gateway_credentials().unwrap()).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();

        let server = tokio::spawn(async move {
            let (stream, _) = listener.accept().await?;
            let mut connection = Connection::accept(&acceptor, stream, async |_| Ok(())).await?;
            connection.receive_request().await
        });
        (address, server)
    }

    async fn failure(server: JoinHandle<Result<GatewayRequest>>) -> String {
        server.await.unwrap().err().unwrap().to_string()
    }

    #[tokio::test]
    async fn a_peer_of_another_protocol_is_named_with_both_versions() {
        let authority = Authority::generate().unwrap();
        let (address, server) = listen(&authority).await;

        let connector = Connector::anonymous(&authority.certificate).unwrap();
        let stream = TcpStream::connect(address).await.unwrap();
        let stream = connector.handshake(stream, &Role::Gateway).await.unwrap();
        let (mut sender, mut receiver) = frames::split(stream);
        let later = Version {
            protocol: 99,
            release: "7.0.0".into(),
            hands_over: true,
        };
        sender.send(&later).await.unwrap();

        let stated: Version = receiver.receive(VERSION_BYTES).await.unwrap();
        assert_eq!(stated, Version::ours());

        let expected = format!("runs wikigate 7.0.0 (agent protocol 99), and this is {stated}");
        assert!(failure(server).await.contains(&expected));
    }

    #[tokio::test]
    async fn a_handshake_takes_one_round_trip_and_the_fast_key_exchange() {
        let authority = Authority::generate().unwrap();
        let (address, _server) = listen(&authority).await;

        let connector = Connector::anonymous(&authority.certificate).unwrap();
        let stream = TcpStream::connect(address).await.unwrap();
        let stream = connector.handshake(stream, &Role::Gateway).await.unwrap();

        let (_, session) = stream.get_ref();
        let group = session.negotiated_key_exchange_group().unwrap();
        assert_eq!(group.name(), rustls::NamedGroup::X25519);
        assert_eq!(session.handshake_kind(), Some(rustls::HandshakeKind::Full));
    }

    #[tokio::test]
    async fn an_unknown_request_is_refused_by_name() {
        let authority = Authority::generate().unwrap();
        let (address, _server) = listen(&authority).await;

        let connector = Connector::anonymous(&authority.certificate).unwrap();
        let mut connection = Connection::to_gateway(&connector, address).await.unwrap();
        let error = connection.call::<()>(&"Reboot").await.unwrap_err();

        assert!(error.is_refusal(RefusalKind::Unavailable));
        assert!(error.to_string().contains("Reboot"), "{error}");
    }

    #[tokio::test]
    async fn an_anonymous_peer_may_send_only_a_small_request() {
        let authority = Authority::generate().unwrap();
        let (address, server) = listen(&authority).await;

        let connector = Connector::anonymous(&authority.certificate).unwrap();
        let mut connection = Connection::to_gateway(&connector, address).await.unwrap();
        let large = [0; SMALL_MESSAGE_BYTES + 1];
        connection.sender.send_frame(&large).await.unwrap();

        assert!(failure(server).await.contains("over the limit of 16384"));
    }

    #[tokio::test]
    async fn an_expired_client_certificate_opens_no_connection() {
        let authority = Authority::generate().unwrap();
        let (address, server) = listen(&authority).await;

        let in_2001 = UnixSeconds(1_000_000_000);
        let expired = authority.client_credentials("test".into(), in_2001);
        let connector = Connector::new(&expired.unwrap()).unwrap();

        assert!(Connection::to_gateway(&connector, address).await.is_err());
        assert!(failure(server).await.contains("expired"));
    }
}
