use anyhow::{Result, ensure};
use wikigate_core::job::{JobId, JobState};

use super::{control::send_to_each, ids::JobIds};
use crate::{
    api::{JobPage, Role, Status},
    cli::Remote,
    client::Client,
};

#[derive(clap::Args)]
pub struct Cancel {
    /// Ids such as 4182, or 4183_7 and 4183_[7-9] for tasks of an array; on the queue, 4183 is all its tasks
    #[arg(value_name = "JOB", value_parser = JobIds::parse, required_unless_present_any = ["user", "name"], conflicts_with_all = ["user", "name"])]
    jobs: Vec<JobIds>,
    /// All unfinished jobs of this user
    #[arg(short, long, value_name = "NAME")]
    user: Option<String>,
    /// All unfinished jobs with this name that you may cancel
    #[arg(short, long, value_name = "NAME")]
    name: Option<String>,
    #[command(flatten)]
    remote: Remote,
}

impl Cancel {
    pub fn run(self) -> Result<()> {
        let client = self.remote.client()?;
        let jobs = match self.jobs.is_empty() {
            true => self.find(&client)?,
            false => JobIds::all(self.jobs),
        };

        ensure!(!jobs.is_empty(), "there is no such unfinished job");
        send_to_each(&client, &jobs, "cancel", "cancelled")
    }

    fn find(&self, client: &Client) -> Result<Vec<JobId>> {
        let status: Status = client.json(client.get(&["v1", "status"]))?;
        let caller = status.caller.filter(|caller| caller.role == Role::User);
        let user = self.user.clone().or(caller.map(|caller| caller.name));

        let query = [
            ("state", Some("idle,hold,running,suspended")),
            ("user", user.as_deref()),
        ];
        let page: JobPage = client.json(client.get(&["v1", "jobs"]).query(&query))?;

        // The gateway's filters take lists, and so would find more than was named.
        let mut jobs: Vec<_> = page.jobs.into_iter().map(|timed| timed.job).collect();
        jobs.retain(|job| user.as_ref().is_none_or(|user| job.user == *user));
        jobs.retain(|job| self.name.as_ref().is_none_or(|name| job.name == *name));

        // The last in line go first, so that none starts in the place of one that is cancelled.
        jobs.reverse();
        jobs.sort_by_key(|job| !matches!(job.state, JobState::Idle | JobState::Hold));
        jobs.iter().map(|job| Ok(job.id.parse()?)).collect()
    }
}
