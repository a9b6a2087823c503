use std::{
    io::{Read, Write},
    net::{TcpStream, ToSocketAddrs},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use wikigate_core::wiki::{
    checksum::Key,
    frame::{self, MAX_FRAME_BYTES, Wrap},
};
use wikigate_host::now;

use crate::{
    cli::{Local, output},
    config::reachable,
    service::jobs::CLI_AUTH,
};

const CONNECT_WITHIN: Duration = Duration::from_secs(10);
const READ_WITHIN: Duration = Duration::from_secs(60);
const REFUSAL: &str = "SC=-";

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
        let settings = self.local.settings()?.with_wiki_conf()?;
        let address = self
            .wiki
            .unwrap_or_else(|| reachable(settings.wiki).to_string());

        let data = ask(&address, settings.wiki_key()?, &self.request)?;
        if data.starts_with(REFUSAL) {
            bail!(data);
        }
        output::line(output::printable(&data))
    }
}

/// The data of the reply. Only a refusal may come without the right checksum.
pub(super) fn ask(address: &str, key: Option<Key>, request: &str) -> Result<String> {
    let wrap = key.map_or(Wrap::Unsigned, Wrap::Signed);
    let message = wrap
        .seal(request, CLI_AUTH, now())
        .map_err(|refusal| anyhow!(refusal.text))?;
    let payload = exchange(address, &message)
        .with_context(|| format!("no answer from the Wiki socket at {address}"))?;

    let (_, checked) = frame::open(&payload, key, now());
    let (_, unchecked) = frame::open(&payload, None, now());
    match (checked, unchecked) {
        (Ok(message), _) => Ok(message.data),
        (Err(_), Ok(message)) if message.data.starts_with(REFUSAL) => Ok(message.data),
        (Err(refusal), _) => bail!("the reply is not signed with this key: {}", refusal.text),
    }
}

/// The content of the reply's frame.
fn exchange(address: &str, message: &str) -> Result<Vec<u8>> {
    let first = address
        .to_socket_addrs()?
        .next()
        .context("the name has no address")?;
    let mut stream = TcpStream::connect_timeout(&first, CONNECT_WITHIN)?;
    stream.set_read_timeout(Some(READ_WITHIN))?;
    stream.write_all(message.as_bytes())?;

    let mut header = [0; frame::HEADER_BYTES];
    stream.read_exact(&mut header).context("it closed the connection; is this address in wiki_peers, and has it sent no wrong keys lately?")?;
    let length =
        frame::length(&header, MAX_FRAME_BYTES).map_err(|refusal| anyhow!(refusal.text))?;

    let mut payload = vec![0; length];
    stream.read_exact(&mut payload)?;
    Ok(payload)
}
