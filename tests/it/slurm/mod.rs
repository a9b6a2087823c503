//! A scheduler's commands on the socket, with a real Slurm behind the gateway.

mod commands;
mod following;
mod holds;
mod interruptions;
mod starts;

use crate::support::{Gateway, Setup, assert_has, slurm::Slurm, wait_for};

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
        let slurm = Slurm::start();
        Self {
            gateway: slurm.behind(setup).start(),
            slurm,
        }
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
        self.order(&format!("STARTJOB ARG={id} TASKLIST={tasks}"));
        id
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
        wait_for(&format!("{part} in the record of job {id}"), || {
            Some(self.record(id)).filter(|text| text.contains(part))
        })
    }

    /// Lets Slurm's own scheduler have a turn: it starts a job that is queued after all the others.
    fn let_slurm_schedule(&self) {
        self.await_record(
            &self.slurm.submit(&["--partition=own", "--wrap=true"]),
            "STATE=Completed",
        );
    }
}
