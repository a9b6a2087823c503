//! The job that a `run` is inside of, and the step's place in it.

use std::{
    env, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use tokio::task::spawn_blocking;
use wikigate_agent::launch::root::{self, JOB_ACCESS_VARIABLE};
use wikigate_wire::launch::{JobAccess, StepRequest};

use super::{
    demand::Wishes,
    ledger::{Claim, Ledger},
    placement::FreeNode,
};
use crate::client::surrounding_job;

pub(super) struct Surrounding {
    pub access: JobAccess,
    /// It is new with each start of the script.
    pub folder: PathBuf,
}

impl Surrounding {
    pub fn find() -> Result<Option<Self>> {
        let Some(file) = env::var_os(JOB_ACCESS_VARIABLE).map(PathBuf::from) else {
            return Ok(None);
        };

        let folder = file.parent().unwrap_or(Path::new("")).to_owned();
        Ok(surrounding_job()?.map(|access| Self { access, folder }))
    }

    /// Waits until the job's other steps leave room, and puts the step's shares into the request.
    pub async fn place(
        &self,
        wishes: &Wishes<'_>,
        request: &mut StepRequest,
    ) -> Result<Option<Claim>> {
        // A step that is already past this gets the job's SIGTERM.
        let job = self.access.attempt.job_id();
        ensure!(
            !root::is_job_stopping(&self.folder),
            "job {job} is being stopped"
        );

        let idle = Vec::from_iter(self.access.capacity.nodes().map(FreeNode::idle));
        if idle.is_empty() {
            // Release 0.2 does not tell a job what it has, and lays out every step by itself.
            request.node_count = wishes.layout.nodes.map(|(count, _)| count);
            request.hostlist = wishes.layout.nodelist.clone();
            return Ok(None);
        }

        let demand = wishes.demand()?;
        request.shares = demand.place(&idle).ok_or_else(|| wishes.explain(&demand))?;
        wishes.warn_of_tasks_per_node(&request.shares);
        if demand.overlaps {
            return Ok(None);
        }

        let ledger = Ledger::new(&self.folder, idle);
        let number = request.ranks.options.number;
        let is_quiet = wishes.step.quiet;
        let on_wait = move || {
            if !is_quiet {
                // One write, since many steps may say so at once.
                let line = format!("wikigate: step {number} waits for other steps of job {job}\n");
                eprint!("{line}");
            }
        };

        let claim = spawn_blocking(move || ledger.claim(number, &demand, on_wait)).await?;
        let claim = self
            .blame_node(claim)
            .context("cannot note what this step takes")?;
        request.shares = claim.shares.clone();
        Ok(Some(claim))
    }

    /// For a failed write in the job's folder. Without the note, a node's full disk would be the
    /// job's failure.
    pub fn blame_node<T>(&self, written: io::Result<T>) -> io::Result<T> {
        // There is no other way to tell.
        written.inspect_err(|_| drop(root::note_fault(&self.folder, None)))
    }
}
