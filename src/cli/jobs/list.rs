use anyhow::Result;

use crate::api::{Job, JobList};
use crate::cli::{
    Remote,
    output::{self, TableOrJson, or_empty},
};

#[derive(clap::Args)]
pub struct Jobs {
    /// Only jobs in one of these states; the others are completed and removed
    #[arg(
        short = 't',
        long,
        value_name = "STATE,...",
        default_value = "idle,hold,running,suspended"
    )]
    state: String,
    /// Include the jobs that have ended
    #[arg(short, long, conflicts_with = "state")]
    all: bool,
    /// Only these users' jobs
    #[arg(short, long, value_name = "NAME,...")]
    user: Option<String>,
    /// Only jobs in one of these partitions
    #[arg(short, long, value_name = "NAME,...")]
    partition: Option<String>,
    /// Only jobs on one of these nodes
    #[arg(short = 'w', long, value_name = "HOSTLIST")]
    nodes: Option<String>,
    #[arg(short, long, default_value = "table")]
    output: TableOrJson,
    #[command(flatten)]
    remote: Remote,
}

impl Jobs {
    pub fn run(self) -> Result<()> {
        let client = self.remote.client()?;
        let query = [
            ("state", (!self.all).then_some(self.state)),
            ("user", self.user),
            ("partition", self.partition),
            ("nodes", self.nodes),
        ];
        let list: JobList = client.json(client.get(&["v1", "jobs"]).query(&query))?;
        if self.output == TableOrJson::Json {
            return output::json(&list);
        }
        let cells = |job: Job| {
            let place = job.nodes.or(job.reason.map(|reason| format!("({reason})")));
            let (state, limit) = (
                job.state.title().to_ascii_lowercase(),
                or_empty(job.time_limit_minutes),
            );
            [
                job.id,
                job.partition,
                job.name,
                job.user,
                state,
                job.cpus.to_string(),
                limit,
                or_empty(place),
            ]
        };
        output::table(
            [
                "JOBID",
                "PARTITION",
                "NAME",
                "USER",
                "STATE",
                "CPUS",
                "MINUTES",
                "NODELIST(REASON)",
            ],
            list.jobs.into_iter().map(cells),
        )
    }
}
