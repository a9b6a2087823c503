use anyhow::Result;
use jiff::Timestamp;
use wikigate_core::job::{JobOutcome, JobState};

use super::{duration, time_limit};
use crate::{
    api::{JobPage, TimedJob},
    cli::{
        Remote,
        output::{self, TableOrJson, or_empty},
        table::Table,
        times::parse_time,
    },
};

const HEADER: [&str; 11] = [
    "JOBID",
    "PARTITION",
    "NAME",
    "USER",
    "STATE",
    "CPUS",
    "LIMIT",
    "QOS",
    "WAITING",
    "ELAPSED",
    "NODELIST(REASON)",
];

#[derive(clap::Args)]
pub struct Jobs {
    /// Only jobs that have each of these words in their id, name, user,
    /// account, partition, QOS or state
    #[arg(short, long, value_name = "WORDS")]
    search: Option<String>,
    /// Only jobs in one of these states; the others are completed and removed [default:
    /// idle,hold,running,suspended]
    #[arg(short = 't', long, value_name = "STATE,...")]
    state: Option<String>,
    /// Include the jobs that have just ended
    #[arg(short, long, conflicts_with = "state")]
    all: bool,
    /// The jobs that have ended since: 2026-01-31, '2026-01-31 14:00', or an age such as 2h or 7d
    #[arg(long, value_parser = parse_time)]
    since: Option<Timestamp>,
    /// The jobs that have ended as succeeded, failed, cancelled, timeout, out_of_memory or node_failure
    #[arg(long, value_name = "OUTCOME,...")]
    outcome: Option<String>,
    /// Only jobs with one of these names
    #[arg(short, long, value_name = "NAME,...")]
    name: Option<String>,
    /// Only these users' jobs
    #[arg(short, long, value_name = "NAME,...")]
    user: Option<String>,
    /// Only these accounts' jobs
    #[arg(short = 'A', long, value_name = "NAME,...")]
    account: Option<String>,
    /// Only jobs in one of these partitions
    #[arg(short, long, value_name = "NAME,...")]
    partition: Option<String>,
    /// Only jobs with one of these QOS
    #[arg(short, long, value_name = "NAME,...")]
    qos: Option<String>,
    /// Only jobs on one of these nodes
    #[arg(short = 'w', long, value_name = "HOSTLIST")]
    nodes: Option<String>,
    /// By id, name, user, account, partition, qos, state, cpus, submitted, waiting or
    /// elapsed; -cpus puts the largest first
    #[arg(short = 'S', long, value_name = "KEY", allow_hyphen_values = true)]
    sort: Option<String>,
    /// Only this many of the first jobs
    #[arg(long, value_name = "COUNT")]
    limit: Option<usize>,
    #[arg(short, long, default_value = "table")]
    output: TableOrJson,
    #[command(flatten)]
    remote: Remote,
}

impl Jobs {
    pub fn run(self) -> Result<()> {
        let wants_ended = self.all || self.since.is_some() || self.outcome.is_some();
        let unfinished = (!wants_ended).then(|| "idle,hold,running,suspended".to_owned());
        let query = [
            ("search", self.search),
            ("state", self.state.or(unfinished)),
            ("since", self.since.map(|time| time.to_string())),
            ("outcome", self.outcome),
            ("name", self.name),
            ("user", self.user),
            ("account", self.account),
            ("partition", self.partition),
            ("qos", self.qos),
            ("nodes", self.nodes),
            ("sort", self.sort),
            ("limit", self.limit.map(|limit| limit.to_string())),
        ];

        let client = self.remote.client()?;
        let page: JobPage = client.json(client.get(&["v1", "jobs"]).query(&query))?;
        for message in page.unknown.messages() {
            eprintln!("wikigate: {}", output::printable(&message));
        }

        match self.output {
            TableOrJson::Json => output::json(&page),
            TableOrJson::Table => Table::new(HEADER, page.jobs.into_iter().map(row))
                .dropping_if_narrow(&["LIMIT", "QOS", "WAITING", "CPUS", "ELAPSED"])
                .print(),
        }
    }
}

fn row(timed: TimedJob) -> [String; 11] {
    let job = timed.job;
    let time_limit = time_limit(&job);
    let nodes_or_reason = job.nodes.or(job.reason.map(|reason| format!("({reason})")));
    let state = match (job.state, job.exit_code) {
        _ if job.outcome == Some(JobOutcome::OutOfMemory) => {
            JobOutcome::OutOfMemory.name().to_owned()
        }
        (JobState::Completed, Some(code @ 1..)) => format!("completed({code})"),
        (JobState::Hold, _) if job.held_by.is_none() => "blocked".to_owned(),
        (JobState::Removed, _) => job.outcome.map_or("removed", JobOutcome::name).to_owned(),
        (state, _) => state.title().to_ascii_lowercase(),
    };

    [
        job.id,
        job.partition,
        job.name,
        job.user,
        state,
        job.cpus.to_string(),
        or_empty(time_limit),
        or_empty(job.qos),
        duration(timed.waiting_seconds),
        or_empty(timed.elapsed_seconds.map(duration)),
        or_empty(nodes_or_reason),
    ]
}
