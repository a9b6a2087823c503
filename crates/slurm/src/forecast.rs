//! When and where Slurm expects that a job could start.

use wikigate_core::{
    inventory::Gres,
    job::{Forecast, Job, Memory},
    time::UnixSeconds,
};

use crate::{Error, Result, Slurm};

impl Slurm {
    /// Asks about a look-alike, since no command asks about a job that exists. Nothing is submitted.
    pub async fn forecast(
        &self,
        job: &Job,
        excluded: &str,
        delay_seconds: i64,
    ) -> Result<Forecast> {
        let mut options = look_alike(job);
        options.add("exclude", Some(excluded));
        options.add(
            "begin",
            (delay_seconds > 0).then(|| format!("now+{delay_seconds}")),
        );

        let words: Vec<_> = options
            .0
            .iter()
            .map(String::as_str)
            .chain(["--test-only", "--wrap=true"])
            .collect();
        let answer = self.output("sbatch", &words).await?.errors;

        let word_after = |words: &str| answer.split_once(words)?.1.split_whitespace().next();
        let starts_at = word_after(" to start at ").and_then(|time| time.parse().ok());
        match (starts_at, word_after(" on nodes ")) {
            (Some(time), Some(nodes)) => Ok(Forecast {
                starts_at: UnixSeconds(time),
                tasks: job.request.tasks,
                nodes: nodes.to_owned(),
            }),
            _ => Err(Error::from_output(&answer)),
        }
    }
}

/// sbatch's options.
#[derive(Default)]
struct Options(Vec<String>);

impl Options {
    fn add(&mut self, name: &str, value: Option<impl ToString>) {
        let value = value
            .map(|value| value.to_string())
            .filter(|value| !value.is_empty());
        self.0
            .extend(value.map(|value| format!("--{name}={value}")));
    }
}

fn look_alike(job: &Job) -> Options {
    let request = &job.request;
    let gpus = |list: &[Gres]| Some(Gres::join(list).replace("gpu:", ""));

    let mut options = Options::default();
    options.add("partition", Some(request.partitions.join(",")));
    options.add("account", Some(&job.account));
    options.add("time", job.limit_minutes);
    options.add(
        "ntasks",
        (!request.tasks_follow_nodes).then_some(request.tasks),
    );
    options.add(
        "cpus-per-task",
        Some(request.cpus_per_task).filter(|cpus| *cpus > 1),
    );
    options.add("ntasks-per-node", request.tasks_per_node);
    options.add("mincpus", Some(request.min_cpus_per_node));
    options.add(
        "nodes",
        request
            .max_nodes
            .map(|most| format!("{}-{most}", request.min_nodes)),
    );
    options.add("tmp", Some(request.disk_mb).filter(|disk| *disk > 0));
    options.add("constraint", Some(&request.constraint.0));
    options.add("gres", Some(Gres::join(&request.gres_per_node)));
    options.add("gpus", gpus(&request.gres_per_job));
    options.add("gpus-per-task", gpus(&request.gres_per_task));
    options.add("nodelist", Some(&request.required_nodes));

    match request.memory {
        Memory::Unset => {}
        Memory::PerCpu(each) => options.add("mem-per-cpu", Some(each)),
        Memory::PerNode(each) => options.add("mem", Some(each)),
        Memory::PerGpu(each) => options.add("mem-per-gpu", Some(each)),
        Memory::WholeNode => options.add("mem", Some(0)),
    }
    options
        .0
        .extend(request.exclusive.then(|| "--exclusive".to_owned()));
    options
        .0
        .extend(request.overcommit.then(|| "--overcommit".to_owned()));
    options
}
