//! A gateway with its own queue, and real agents that run its jobs.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    path::PathBuf,
    process::{Command, Output},
};

use serde_json::Value;

use super::{Gateway, Process, Setup, gateway::BINARY, spare_port, wait_for, wait_until};

pub const RUNS_JOBS: &[&str] = &["--run-jobs", "--allow-root"];

/// The nodes are n1, n2 and so on. Jobs run in the setup's folder, and find the binary as `$W`.
pub struct Site {
    pub agents: BTreeMap<String, Process>,
    pub gateway: Gateway,
    token: String,
}

impl Site {
    /// Each node has two CPUs and two GPUs.
    pub fn start(setup: Setup, nodes: usize) -> Self {
        let mut site = Self::without_agents(setup, nodes);
        for number in 1..=nodes {
            site.start_agent(&format!("n{number}"), RUNS_JOBS);
        }
        site.await_nodes(nodes);
        site
    }

    pub fn without_agents(setup: Setup, nodes: usize) -> Self {
        // The ports are fixed, so that agents and commands find the gateway again after a restart.
        let gateway = setup
            .set("queue", true)
            .set("agents", format!("127.0.0.1:{}", spare_port()))
            .set("http", format!("127.0.0.1:{}", spare_port()))
            .set("report_interval", 1)
            .start_with(&format!(
                "NodeName=n[1-{nodes}] CPUs=2 RealMemory=100 Gres=gpu:2\n"
            ));

        Self {
            token: gateway.cli(&["agents", "invite", "n[1-99]"]),
            agents: BTreeMap::new(),
            gateway,
        }
    }

    pub fn start_agent(&mut self, name: &str, flags: &[&str]) {
        self.start_agent_at(name, "127.0.0.1:0", flags);
    }

    /// Kills any agent of that name first.
    pub fn start_agent_at(&mut self, name: &str, listen: &str, flags: &[&str]) {
        self.spawn_agent(Command::new(BINARY), name, listen, flags);
    }

    /// `command` is the binary, with any variables for the agent.
    pub fn spawn_agent(&mut self, mut command: Command, name: &str, listen: &str, flags: &[&str]) {
        self.agents.remove(name);
        let agent = Process::spawn(self.agent_arguments(&mut command, name, listen).args(flags));
        self.agents.insert(name.to_owned(), agent);
    }

    /// Writes a shell script, and returns its path.
    pub fn program(&self, name: &str, commands: &str) -> String {
        // Another test's fork could hold a file that this process has written open, and busy.
        let draft = self.gateway.setup.write(
            "draft",
            format!("#!/bin/sh\ncd {:?}\n{commands}\n", self.path("")),
        );
        super::run(Command::new("install").arg(draft).arg(self.path(name)));
        self.path(name).display().to_string()
    }

    /// Returns the node's reason.
    #[track_caller]
    pub fn await_node(&self, name: &str, state: &str) -> String {
        wait_for(&format!("{name} to be {state}"), || {
            let node = self.gateway.node(name);
            (node["state"] == state).then(|| node["reason"].as_str().unwrap_or_default().to_owned())
        })
    }

    pub fn agent_arguments<'a>(
        &self,
        command: &'a mut Command,
        name: &str,
        listen: &str,
    ) -> &'a mut Command {
        let log = File::options().append(true).open(self.path("log")).unwrap();
        command
            .args(["agent", "--name", name, "--listen", listen])
            .args(["--gateway", &self.gateway.agents, "--state-dir"])
            .arg(self.path(name))
            .env("WIKIGATE_AGENT_TOKEN", &self.token)
            .stderr(log)
    }

    /// Waits until a job could start on so many nodes at once.
    pub fn await_nodes(&self, count: usize) {
        let probe = [
            "submit",
            "--parsable",
            &format!("-N{count}"),
            "--hold",
            "--wrap",
            "true",
        ];
        let id = wait_for("the agents' reports", || {
            let output = self.command(&probe).output().unwrap();
            output
                .status
                .success()
                .then(|| stdout(&output).trim().to_owned())
        });

        // Behind its owner's hold, a job shows whether the nodes are linked only once it is
        // released.
        self.cli(&["release", &id]);
        wait_until("the agents' links", || self.job(&id)["state"] != "hold");
        let _may_have_run = self.command(&["cancel", &id]).output();
        wait_until("the probe's end", || !self.job(&id)["ended_at"].is_null());
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.gateway.setup.path(name)
    }

    /// A file that does not exist reads as empty.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn touch(&self, name: &str) {
        self.gateway.setup.write(name, "");
    }

    #[track_caller]
    pub fn await_file(&self, name: &str) {
        wait_until(name, || self.path(name).exists());
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.gateway.command(arguments);
        command.current_dir(self.path("")).env("W", BINARY);
        command
    }

    #[track_caller]
    pub fn cli(&self, arguments: &[&str]) -> String {
        super::run(&mut self.command(arguments))
    }

    /// Submits a shell command, and returns the job's id.
    #[track_caller]
    pub fn submit(&self, options: &[&str], script: &str) -> String {
        let arguments = [&["submit", "--parsable", "--wrap", script], options].concat();
        self.cli(&arguments).trim().to_owned()
    }

    /// `wikigate run` with a shell command for each rank.
    pub fn run(&self, options: &[&str], script: &str) -> Command {
        self.command(&[&["run"], options, &["sh", "-c", script]].concat())
    }

    #[track_caller]
    pub fn job(&self, id: &str) -> Value {
        // A gateway that has just started reads its queue first.
        wait_for("the queue", || {
            let reply = self.gateway.get(&format!("/v1/jobs/{id}"));
            (reply.status != 503).then_some(reply)
        })
        .json()
    }

    #[track_caller]
    pub fn await_state(&self, id: &str, state: &str) -> Value {
        wait_for(&format!("job {id} to be {state}"), || {
            let reply = self.gateway.get(&format!("/v1/jobs/{id}"));
            let job = (reply.status == 200).then(|| reply.json());
            job.filter(|job| job["state"] == state)
        })
    }

    pub fn output_of(&self, id: &str) -> String {
        self.read(&format!("wikigate-{id}.out"))
    }

    /// The id that a job's process has written to this file.
    #[track_caller]
    pub fn pid_in(&self, name: &str) -> u32 {
        wait_for(name, || self.read(name).trim().parse().ok())
    }
}

pub fn is_alive(pid: u32) -> bool {
    let status = fs::read_to_string(format!("/proc/{pid}/status"));
    status.is_ok_and(|status| !status.contains("State:\tZ"))
}

pub fn stdout(output: &Output) -> String {
    String::from_utf8_lossy(&output.stdout).into_owned()
}

pub fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

pub fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}
