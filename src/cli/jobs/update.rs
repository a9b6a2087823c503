use anyhow::Result;
use reqwest::Method;
use wikigate_core::job::{JobId, TimeLimit};

use super::duration;
use crate::{
    api::NewTimeLimit,
    cli::{Remote, output},
};

#[derive(clap::Args)]
pub struct Update {
    /// An id such as 4182, or 4183_7 for one task of an array; on the queue, 4183 is all its tasks
    #[arg(value_parser = super::ids::one)]
    job: JobId,
    /// The new time limit, as for submit; only an operator may raise it
    #[arg(short, long)]
    time: TimeLimit,
    #[command(flatten)]
    remote: Remote,
}

impl Update {
    pub fn run(self) -> Result<()> {
        let client = self.remote.client()?;
        let id = self.job.to_string();
        let limit = NewTimeLimit {
            seconds: self.time.seconds,
        };

        let request = client.request(Method::POST, &["v1", "jobs", &id, "time-limit"]);
        client.send(request.json(&limit))?;
        match self.time.finite() {
            Some(seconds) => {
                output::line(format!("job {id} may run for {}", duration(seconds.into())))
            }
            None => output::line(format!("job {id} has no time limit")),
        }
    }
}
