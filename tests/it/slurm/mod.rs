//! A scheduler's commands on the socket, with a real Slurm behind the gateway.

mod accounts;
mod commands;
mod following;
mod gate;
mod interruptions;
mod limits;
mod model;
mod polls;
mod scenes;
mod starts;
mod switching;

use crate::support::{Gateway, Setup, assert_has, slurm::Slurm, wait_for, wait_until};

/// Each test has a cluster of its own.
struct Site {
    gateway: Gateway,
    slurm: Slurm,
}

impl Site {
    fn start() -> Self {
        Self::with(Setup::new())
    }

    fn with(setup: Setup) -> Self {
        Self::on(Slurm::start(), setup)
    }

    fn on(slurm: Slurm, setup: Setup) -> Self {
        let gateway = slurm.behind(setup).start();
        wait_until("the first poll", || gateway.get("/v1/jobs").status == 200);
        Self { gateway, slurm }
    }

    /// Submits a job, and waits until the gateway lists it.
    #[track_caller]
    fn submit(&self, options: &[&str]) -> String {
        let id = self.slurm.submit(options);
        self.await_record(&id, "STATE=");
        id
    }

    #[track_caller]
    fn running(&self, options: &[&str], tasks: &str) -> String {
        let id = self.submit(options);
        self.run_on(&id, tasks);
        id
    }

    /// Starts a job, and waits until the start is confirmed.
    #[track_caller]
    fn run_on(&self, id: &str, tasks: &str) {
        self.order(&format!("STARTJOB ARG={id} TASKLIST={tasks}"));
        wait_until("the start's end", || {
            self.reason(id) != "its start is under way"
        });
        assert_ne!(self.slurm.show(id, "%T"), "PENDING", "{}", self.reason(id));
    }

    /// A command that must succeed.
    #[track_caller]
    fn order(&self, command: &str) {
        assert_has(
            self.gateway.ask(&format!("CMD={command}")),
            "SC=0 RESPONSE=",
        );
    }

    #[track_caller]
    fn refuse(&self, command: &str, code: i32, cause: &str) {
        let reply = self.gateway.ask(&format!("CMD={command}"));
        assert_has(&reply, &format!("SC={code} "));
        assert_has(&reply, cause);
    }

    fn record(&self, id: &str) -> String {
        self.gateway.ask(&format!("CMD=GETJOBS ARG=0:{id}"))
    }

    #[track_caller]
    fn await_record(&self, id: &str, part: &str) -> String {
        let mut last = String::new();
        wait_for(&format!("{part} in the record of job {id}"), || {
            let record = self.record(id);
            // The output of a test is shown only if it fails.
            if record != last {
                println!("{record} ({})", self.reason(id));
                last.clone_from(&record);
            }
            record.contains(part).then_some(record)
        })
    }

    /// The id and state of each record of a poll such as Maui makes.
    fn poll(&self) -> Vec<String> {
        let reply = self.gateway.ask("CMD=GETJOBS ARG=0:ALL");
        let records = reply.split('#').skip(1).filter(|record| !record.is_empty());
        records
            .map(|record| {
                let id = record.split(':').next().unwrap();
                let state = record.rsplit("STATE=").next().unwrap();
                format!("{id} {}", state.split(';').next().unwrap())
            })
            .collect()
    }

    /// Why the job waits, by the JSON.
    fn reason(&self, id: &str) -> String {
        let jobs = self.gateway.get("/v1/jobs").json();
        let job = jobs["jobs"]
            .as_array()
            .unwrap()
            .iter()
            .find(|job| job["id"] == id);
        job.and_then(|job| job["reason"].as_str())
            .unwrap_or_default()
            .to_owned()
    }

    #[track_caller]
    fn await_reason(&self, id: &str, part: &str) {
        wait_until(&format!("{part} in the reason of job {id}"), || {
            self.reason(id).contains(part)
        });
    }

    /// A job's state, licences and required nodes in Slurm.
    fn at_gate(&self, id: &str) -> String {
        self.slurm
            .show(id, "%T %W %n")
            .replace("wikigate:1", "wikigate")
    }

    #[track_caller]
    fn await_gated(&self, id: &str) {
        wait_until("the gate", || self.at_gate(id).contains(" wikigate"));
    }

    /// Lets Slurm's own scheduler have a turn: it starts a job that is queued after all the others.
    fn let_slurm_schedule(&self) {
        let last = self.slurm.submit(&["--partition=own", "--wrap=true"]);
        self.await_record(&last, "STATE=Completed");
    }
}
