//! A gateway with real agents on loopback.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    path::PathBuf,
    process::Command,
    time::Duration,
};

use serde::de::DeserializeOwned;
use wikigate_agent::Enrolment;
use wikigate_wire::{Connection, Connector, GatewayRequest, within};

use super::{Gateway, Process, Setup, gateway::BINARY, spare_port, wait_until};

/// The folder that agents may write under. Each has a working folder of its own, so one
/// destination is another file for each.
pub const FOLDER: &str = "/proc/self/cwd";

/// The agents are named n01, n02 and so on.
pub struct Fleet {
    pub agents: BTreeMap<String, Process>,
    pub gateway: Gateway,
    pub token: String,
}

impl Fleet {
    pub fn start(setup: Setup, count: usize) -> Self {
        // The port is fixed, so that the agents find the gateway again after it restarts.
        let address = format!("127.0.0.1:{}", spare_port());
        let mut fleet = Self::around(setup.set("agents", address).start());

        for number in 1..=count {
            fleet.start_agent(&format!("n{number:02}"), &[]);
        }

        fleet.await_reports(count);
        fleet
    }

    /// A fleet with no agents yet.
    pub fn around(gateway: Gateway) -> Self {
        Self {
            agents: BTreeMap::new(),
            token: gateway.cli(&["agents", "invite", "n[01-99]"]),
            gateway,
        }
    }

    pub fn await_reports(&self, count: usize) {
        wait_until("every agent's report", || {
            self.gateway.get("/v1/nodes?state=idle&limit=0").json()["total"] == count
        });
    }

    /// Starts an agent through `wrapper`, in place of any of that name.
    pub fn start_agent(&mut self, name: &str, wrapper: &[&str]) {
        self.agents.remove(name);
        let is_enrolled = self.state(name).exists();
        let old_entry = is_enrolled.then(|| self.listing_of(name));

        let command = self.agent_command(name, wrapper);
        self.spawn_agent(name, command);

        if let Some(old_entry) = old_entry {
            wait_until("its new address", || self.listing_of(name) != old_entry);
        }
    }

    /// Runs a command as the agent of a node, with its log in the gateway's.
    pub fn spawn_agent(&mut self, name: &str, mut command: Command) {
        let log_path = self.gateway.setup.path("log");
        let log = File::options().create(true).append(true).open(log_path);

        let process = Process::spawn(command.stderr(log.unwrap()));
        self.agents.insert(name.to_owned(), process);
    }

    fn listing_of(&self, name: &str) -> Option<String> {
        let list = self.gateway.cli(&["agents", "list"]);
        let line = list.lines().find(|line| line.ends_with(name));
        line.map(str::to_owned)
    }

    pub fn agent_command(&self, name: &str, wrapper: &[&str]) -> Command {
        self.agent_command_at(name, wrapper, "127.0.0.1:0")
    }

    pub fn agent_command_at(&self, name: &str, wrapper: &[&str], address: &str) -> Command {
        let folder = self.file(name, "");
        fs::create_dir_all(&folder).unwrap();

        let words = [wrapper, &[BINARY]].concat();
        let mut command = Command::new(words[0]);
        command
            .args(&words[1..])
            .args(["agent", "--name", name, "--write-under", FOLDER])
            .args(["--gateway", &self.gateway.agents, "--listen", address])
            .arg("--state-dir")
            .arg(self.state(name))
            .env("WIKIGATE_AGENT_TOKEN", &self.token)
            .current_dir(folder);
        command
    }

    pub fn state(&self, node: &str) -> PathBuf {
        self.gateway.setup.path(node).join("state")
    }

    pub fn enrolment(&self, node: &str) -> Enrolment {
        Enrolment::read(&self.state(node)).unwrap()
    }

    /// Where a broadcast to `FOLDER/name` lands on a node.
    pub fn file(&self, node: &str, name: &str) -> PathBuf {
        self.gateway.setup.path(node).join("files").join(name)
    }

    pub fn bcast(&self, source: &str, name: &str, options: &[&str]) -> Command {
        let mut command = self
            .gateway
            .command(&["bcast", source, &format!("{FOLDER}/{name}")]);
        command.args(options);
        command
    }

    /// Sends a request to the gateway with a node's own certificate.
    pub fn call_as<T: DeserializeOwned>(
        &self,
        node: &Enrolment,
        request: &GatewayRequest,
    ) -> wikigate_wire::Result<T> {
        let connector = Connector::new(&node.credentials)?;

        converse(async {
            let mut connection = Connection::to_gateway(&connector, &self.gateway.agents).await?;
            connection.call(request).await
        })
    }
}

/// Runs an exchange in the agents' protocol.
pub fn converse<T>(
    exchange: impl Future<Output = wikigate_wire::Result<T>>,
) -> wikigate_wire::Result<T> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_all().build()?;
    runtime.block_on(within(Duration::from_secs(60), exchange))
}

/// Bytes that do not compress.
pub fn noise(size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    let mut stream = blake3::Hasher::new().update(b"noise").finalize_xof();
    stream.fill(&mut bytes);
    bytes
}
