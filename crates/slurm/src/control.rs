//! The commands that change something.

use super::{Error, Result, Slurm, summary};
use wikigate_core::{
    inventory::Verb,
    job::{JobId, Layout, Shape, Signal},
};

impl Slurm {
    /// Keeps jobs for the scheduler. This is a user hold, which leaves the other kind to mean an administrator's.
    pub async fn keep(&self, ids: &[JobId]) -> Result<()> {
        self.scontrol(&[
            "uhold",
            &ids.iter()
                .map(JobId::to_string)
                .collect::<Vec<_>>()
                .join(","),
        ])
        .await
    }

    pub async fn release(&self, id: JobId) -> Result<()> {
        self.scontrol(&["release", &id.to_string()]).await
    }

    /// Ties a held, pending job to its nodes. On a running job this would shrink it.
    pub async fn pin(&self, id: JobId, shape: &Shape, layout: &Layout) -> Result<()> {
        let count = layout.tasks.len();
        let mut fields = vec![
            format!("ReqNodeList={}", layout.tasks.hostlist()),
            format!("NumNodes={count}-{count}"),
        ];
        if let Some(each) = layout.tasks_per_node {
            fields.extend([
                format!("TasksPerNode={each}"),
                format!("MinCPUsNode={}", each * shape.cpus_per_task()),
            ]);
        }
        self.update(id, &fields).await
    }

    /// Gives a held, pending job its user's fields back. After a requeue, it also ends Slurm's wait of two minutes.
    pub async fn restore(&self, id: JobId, shape: &Shape, requeued: bool) -> Result<()> {
        // A maximum cannot be unset, but one node for each task is as good as none.
        let (least, most) = shape.nodes.unwrap_or((1, shape.tasks));
        let mut fields = vec![
            format!("ReqNodeList={}", shape.required_nodes),
            format!("NumNodes={least}-{most}"),
            format!("TasksPerNode={}", shape.tasks_per_node.unwrap_or(0)),
            format!("MinCPUsNode={}", shape.min_cpus_per_node),
            format!("NumTasks={}", shape.tasks),
            format!("NumCPUs={}", shape.cpus),
        ];
        fields.extend(requeued.then(|| "StartTime=now".to_owned()));
        self.update(id, &fields).await
    }

    pub async fn update(&self, id: JobId, fields: &[String]) -> Result<()> {
        let job = format!("JobId={id}");
        let arguments: Vec<_> = ["update", &job]
            .into_iter()
            .chain(fields.iter().map(String::as_str))
            .collect();
        self.scontrol(&arguments).await
    }

    pub async fn suspend(&self, id: JobId) -> Result<()> {
        self.scontrol(&["suspend", &id.to_string()]).await
    }

    pub async fn resume(&self, id: JobId) -> Result<()> {
        self.scontrol(&["resume", &id.to_string()]).await
    }

    /// A job that is kept stays so. `requeuehold` is left to mean that a person holds the job.
    pub async fn requeue(&self, id: JobId) -> Result<()> {
        self.keep(&[id]).await?;
        self.scontrol(&["requeue", &id.to_string()]).await
    }

    pub async fn notify(&self, id: JobId, text: &str) -> Result<()> {
        self.scontrol(&["notify", &id.to_string(), text]).await
    }

    pub async fn cancel(&self, id: JobId) -> Result<()> {
        self.scancel(&[&id.to_string()]).await
    }

    /// Signals the batch shell and every step.
    pub async fn signal(&self, id: JobId, signal: &Signal) -> Result<()> {
        self.scancel(&["--full", &format!("--signal={signal}"), &id.to_string()])
            .await
    }

    pub async fn set_nodes(&self, hostlist: &str, verb: Verb, reason: &str) -> Result<()> {
        let (nodes, state) = (
            format!("NodeName={hostlist}"),
            format!("State={}", verb.name()),
        );
        // scontrol takes off one pair of quotes. A line break would let the reason pose as a record in its output.
        let reason = format!("Reason=\"{}\"", reason.replace(char::is_control, " "));
        let arguments = ["update", &nodes, &state, &reason];
        self.scontrol(&arguments[..if verb == Verb::Resume { 3 } else { 4 }])
            .await
    }

    /// Submits a job that could not start for a year, to see what the site's rules make of it.
    pub async fn submit_trial(&self, partition: &str) -> Result<JobId> {
        let partition = format!("--partition={partition}");
        let arguments = [
            "--parsable",
            "--job-name=wikigate-doctor",
            "--begin=now+52weeks",
            "--time=1",
            "--output=/dev/null",
            &partition,
            "--wrap=true",
        ];
        let text = self.run("sbatch", &arguments).await?;
        text.trim()
            .split(';')
            .next()
            .unwrap_or_default()
            .parse()
            .map_err(|_| Error::Failed(summary(&text)))
    }

    async fn scontrol(&self, arguments: &[&str]) -> Result<()> {
        self.run("scontrol", &[&["--"], arguments].concat())
            .await
            .map(drop)
    }

    /// scancel exits 0 after most errors, and names them only when it is verbose.
    async fn scancel(&self, arguments: &[&str]) -> Result<()> {
        match self
            .output("scancel", &[&["--verbose"], arguments].concat())
            .await?
        {
            (true, _, errors) if !errors.contains("job error") => Ok(()),
            (_, _, errors) => Err(Error::from_message(summary(&errors))),
        }
    }
}
