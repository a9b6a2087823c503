use super::{Error, Result, Slurm, summary};
use wikigate_core::{inventory::Gres, job::Job};

/// When and where Slurm expects a job to start.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Forecast {
    pub start: i64,
    pub tasks: u64,
    pub nodes: String,
}

impl Slurm {
    /// Asks about a look-alike, since no command asks about a job that exists. Nothing is submitted.
    pub async fn forecast(&self, job: &Job, excluded: &str, delay: i64) -> Result<Forecast> {
        let text = |text: &str| Some(text.to_owned()).filter(|text| !text.is_empty());
        let number = |number: Option<u64>| number.map(|number| number.to_string());
        let gpus = |list: &[Gres]| text(&Gres::join(list).replace("gpu:", ""));
        let options = [
            ("partition", text(&job.partitions.join(","))),
            ("account", text(&job.account)),
            ("ntasks", number(Some(job.shape.tasks))),
            ("cpus-per-task", number(Some(job.shape.cpus_per_task()))),
            ("ntasks-per-node", number(job.shape.tasks_per_node)),
            (
                "nodes",
                job.shape
                    .nodes
                    .map(|(least, most)| format!("{least}-{most}")),
            ),
            ("time", number(job.limit_minutes)),
            ("mem", number(job.memory_per_node)),
            ("mem-per-cpu", number(job.memory_per_cpu)),
            ("tmp", number(Some(job.disk_mb).filter(|&disk| disk > 0))),
            ("constraint", text(&job.constraint.0)),
            ("gres", text(&Gres::join(&job.gres_per_node))),
            ("gpus", gpus(&job.gres_per_job)),
            ("gpus-per-task", gpus(&job.gres_per_task)),
            ("nodelist", text(&job.shape.required_nodes)),
            ("exclude", text(excluded)),
            ("begin", (delay > 0).then(|| format!("now+{delay}"))),
        ];
        let options: Vec<_> = options
            .into_iter()
            .filter_map(|(name, value)| Some(format!("--{name}={}", value?)))
            .collect();
        let fixed = ["--test-only", "--wrap=true"]
            .into_iter()
            .chain(job.exclusive.then_some("--exclusive"));
        let (_, _, answer) = self
            .output(
                "sbatch",
                &fixed
                    .chain(options.iter().map(String::as_str))
                    .collect::<Vec<_>>(),
            )
            .await?;
        let after = |words: &str| answer.split_once(words)?.1.split_whitespace().next();
        let forecast = || {
            Some(Forecast {
                start: after(" to start at ")?.parse().ok()?,
                tasks: job.shape.tasks,
                nodes: after(" on nodes ")?.to_owned(),
            })
        };
        forecast().ok_or_else(|| Error::from_message(summary(&answer)))
    }
}
