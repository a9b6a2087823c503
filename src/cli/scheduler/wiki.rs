use std::{
    io::{Read, Write},
    net::{TcpStream, ToSocketAddrs},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};

use crate::cli::{Local, output};
use crate::{config::reachable, socket::CLI_AUTH};
use wikigate_core::wiki::{
    checksum::Key,
    frame::{self, MAX_FRAME_BYTES, Wrap},
};
use wikigate_host::now;

#[derive(clap::Args)]
pub struct Wiki {
    /// Such as 'CMD=GETNODES ARG=0:ALL'
    request: String,
    /// The Wiki socket, also from WIKIGATE_WIKI [default: 127.0.0.1:7321]
    #[arg(long, value_name = "HOST:PORT")]
    wiki: Option<String>,
    #[command(flatten)]
    local: Local,
}

impl Wiki {
    pub fn run(self) -> Result<()> {
        let settings = self.local.settings()?;
        let address = self
            .wiki
            .unwrap_or_else(|| reachable(settings.wiki).to_string());
        let data = ask(&address, settings.wiki_key()?, &self.request)?;
        if data.starts_with("SC=-") {
            bail!(data);
        }
        output::line(output::printable(&data))
    }
}

/// The data of the reply. Only a refusal may come without the right checksum.
pub(super) fn ask(address: &str, key: Option<Key>, request: &str) -> Result<String> {
    let message = key
        .map_or(Wrap::Unsigned, Wrap::Signed)
        .seal(request, CLI_AUTH, now().0)
        .map_err(|refusal| anyhow!(refusal.text))?;
    let exchange = || {
        let first = address
            .to_socket_addrs()?
            .next()
            .context("the name has no address")?;
        let mut stream = TcpStream::connect_timeout(&first, Duration::from_secs(10))?;
        stream.set_read_timeout(Some(Duration::from_secs(60)))?;
        stream.write_all(message.as_bytes())?;
        let mut header = [0; frame::HEADER_BYTES];
        stream
            .read_exact(&mut header)
            .context("it closed the connection; is this address in wiki_peers?")?;
        let mut payload = vec![
            0;
            frame::length(&header, MAX_FRAME_BYTES)
                .map_err(|refusal| anyhow!(refusal.text))?
        ];
        stream.read_exact(&mut payload)?;
        anyhow::Ok(payload)
    };
    let payload =
        exchange().with_context(|| format!("no answer from the Wiki socket at {address}"))?;
    let unchecked = || {
        frame::open(&payload, None, now().0)
            .1
            .ok()
            .filter(|message| message.data.starts_with("SC=-"))
    };
    match frame::open(&payload, key, now().0).1 {
        Ok(message) => Ok(message.data),
        Err(refusal) => unchecked()
            .map(|message| message.data)
            .with_context(|| format!("the reply is not signed with this key: {}", refusal.text)),
    }
}
