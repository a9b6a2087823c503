use std::{
    collections::BTreeMap,
    fs::{self, File},
    path::PathBuf,
    process::Command,
};

use super::{Gateway, Process, Setup, wait_until};

/// A gateway and real agents named n01, n02 and so on.
///
/// Each agent is given `/proc/self/cwd` to write under and a working folder of its own, so that one destination is
/// another file for each.
pub struct Fleet {
    pub agents: BTreeMap<String, Process>,
    pub gateway: Gateway,
    pub token: String,
}

pub const FOLDER: &str = "/proc/self/cwd";

impl Fleet {
    pub fn start(setup: Setup, count: usize) -> Self {
        // The port is fixed, so that the agents find the gateway again after it restarts.
        let gateway = setup
            .set("agents", format!("127.0.0.1:{}", super::spare_port()))
            .start();
        let token = gateway.cli(&["agents", "invite", "n[01-99]"]);
        let mut fleet = Self {
            agents: BTreeMap::new(),
            gateway,
            token,
        };
        (1..=count).for_each(|number| fleet.start_agent(&format!("n{number:02}"), &[]));
        wait_until("every agent's report", || {
            fleet.gateway.get("/v1/nodes?state=idle&limit=0").json()["total"] == count
        });
        fleet
    }

    /// Starts an agent, in place of any of that name, through `wrapper`.
    pub fn start_agent(&mut self, name: &str, wrapper: &[&str]) {
        let is_known = self.agents.remove(name).is_some() || self.state(name).exists();
        let address = |fleet: &Self| {
            fleet
                .gateway
                .cli(&["agents", "list"])
                .lines()
                .find(|line| line.ends_with(name))
                .map(str::to_owned)
        };
        let before = is_known.then(|| address(self));
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.gateway.setup.path("log"))
            .unwrap();
        let process = Process::spawn(self.agent_command(name, wrapper).stderr(log));
        self.agents.insert(name.to_owned(), process);
        wait_until("the agent's new address", || {
            before
                .as_ref()
                .is_none_or(|before| address(self) != *before)
        });
    }

    pub fn agent_command(&self, name: &str, wrapper: &[&str]) -> Command {
        fs::create_dir_all(self.file(name, "")).unwrap();
        let words = [
            wrapper,
            &[
                super::gateway::BINARY,
                "agent",
                "--name",
                name,
                "--write-under",
                FOLDER,
            ],
        ]
        .concat();
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).args([
            "--gateway",
            &self.gateway.agents,
            "--listen",
            "127.0.0.1:0",
            "--state-dir",
        ]);
        command
            .arg(self.state(name))
            .env("WIKIGATE_AGENT_TOKEN", &self.token)
            .current_dir(self.file(name, ""));
        command
    }

    pub fn state(&self, node: &str) -> PathBuf {
        self.gateway.setup.path(node).join("state")
    }

    /// Where a broadcast to `FOLDER/name` lands on a node.
    pub fn file(&self, node: &str, name: &str) -> PathBuf {
        self.gateway.setup.path(node).join("files").join(name)
    }

    pub fn bcast(&self, source: &str, name: &str, options: &[&str]) -> Command {
        self.gateway
            .command(&[&["bcast", source, &format!("{FOLDER}/{name}")], options].concat())
    }
}

/// Bytes that do not compress.
pub fn noise(size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    blake3::Hasher::new()
        .update(b"noise")
        .finalize_xof()
        .fill(&mut bytes);
    bytes
}
