use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use reqwest::Method;
use wikigate_core::job::JobId;

use crate::{
    api::{self, Job},
    cli::{Remote, output},
};

const LOOK_EVERY: Duration = Duration::from_millis(100);
const EXPLAIN_WAIT_AFTER: Duration = Duration::from_secs(2);

/// The job's program must use the rank channel. If the checkpoint fails, the job runs on.
#[derive(clap::Args)]
pub struct Checkpoint {
    #[arg(value_parser = super::ids::one)]
    job: JobId,
    /// Then stop the job, and put it back in the queue
    #[arg(long)]
    stop: bool,
    #[command(flatten)]
    remote: Remote,
}

impl Checkpoint {
    pub fn run(self) -> Result<()> {
        let client = self.remote.client()?;
        let id = self.job.to_string();
        let look = || client.json::<Job>(client.get(&["v1", "jobs", &id]));
        let earlier = look()?.checkpoint.map(|checkpoint| checkpoint.number);

        let order = client.request(Method::POST, &["v1", "jobs", &id, "checkpoint"]);
        client.send(order.query(&[("stop", self.stop)]))?;

        let mut explain_at = Some(Instant::now() + EXPLAIN_WAIT_AFTER);
        let job = loop {
            let job = look().context("the checkpoint is ordered, but its outcome is not known")?;
            if !job.checkpoint_ordered {
                break job;
            }

            if explain_at.is_some_and(|time| Instant::now() >= time) {
                explain_at = None;
                eprintln!(
                    "wikigate: waiting for job {id} to save. Its ranks have the gateway's \
                     checkpoint_timeout for that, and the order stands if you stop waiting"
                );
            }
            sleep(LOOK_EVERY);
        };

        let made = job
            .checkpoint
            .filter(|checkpoint| Some(checkpoint.number) > earlier);
        match (made, job.checkpoint_failure) {
            (_, Some(why)) => bail!("job {id} was not saved: {why}"),
            (None, None) => bail!("job {id} stopped before it was saved"),
            (Some(made), None) => {
                let made = describe(&made);
                let sequel = if self.stop { ", and is requeued" } else { "" };
                output::line(format!("job {id} has checkpoint {made}{sequel}"))
            }
        }
    }
}

pub(super) fn describe(checkpoint: &api::Checkpoint) -> String {
    let saved_at = output::local_time(checkpoint.saved_at);
    format!(
        "{}, of {} bytes, from {saved_at}",
        checkpoint.number, checkpoint.bytes
    )
}
