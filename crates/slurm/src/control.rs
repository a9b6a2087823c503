//! The commands that change something.

use wikigate_core::{
    inventory::Verb,
    job::{JobId, Modification, Signal},
    time::UnixSeconds,
};

use crate::{Error, Result, Slurm, SlurmJob, programs::SHORT_TIMEOUT};

/// What scontrol does to a job, given only its id.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Change {
    /// An administrator's hold. It erases the job's eligible time, which only a waiting job gets back.
    Hold,
    /// Lifts a hold, or else a priority that was set by hand.
    Release,
    Suspend,
    Resume,
    Requeue,
}

impl Slurm {
    pub async fn change(&self, id: JobId, change: Change) -> Result<()> {
        let verb = format!("{change:?}").to_lowercase();
        self.scontrol(&[&verb, &id.to_string()]).await
    }

    /// Leaves a note that `scontrol show job` prints.
    pub async fn annotate(&self, known: &SlurmJob, note: &str) -> Result<()> {
        self.update(known.job.id, &[known.note_field(Some(note))])
            .await
    }

    /// `fields` are like `TimeLimit=5`.
    pub async fn update(&self, id: JobId, fields: &[String]) -> Result<()> {
        let job = format!("JobId={id}");
        let mut words = vec!["update", &job];
        words.extend(fields.iter().map(String::as_str));
        self.scontrol(&words).await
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
        let nodes = format!("NodeName={hostlist}");
        let state = format!("State={}", verb.name());
        if verb == Verb::Resume {
            return self.scontrol(&["update", &nodes, &state]).await;
        }

        // scontrol takes off one pair of quotes. A line break would let the reason pose as a record in its output.
        let reason = format!("Reason=\"{}\"", reason.replace(char::is_control, " "));
        self.scontrol(&["update", &nodes, &state, &reason]).await
    }

    pub(crate) async fn scontrol(&self, words: &[&str]) -> Result<()> {
        self.run(SHORT_TIMEOUT, "scontrol", &[&["--"], words].concat())
            .await
            .map(drop)
    }

    /// scancel exits 0 after most errors, and names them only when it is verbose.
    async fn scancel(&self, words: &[&str]) -> Result<()> {
        let output = self
            .output(SHORT_TIMEOUT, "scancel", &[&["--verbose"], words].concat())
            .await?;
        if output.succeeded && !output.errors.contains("job error") {
            Ok(())
        } else {
            Err(Error::from_output(&output.errors))
        }
    }
}

/// A change as `scontrol update` takes it: the field's name and its value.
pub fn modification_field(
    known: &SlurmJob,
    change: &Modification,
    now: UnixSeconds,
) -> (&'static str, String) {
    match change {
        Modification::Account(account) => ("Account", account.clone()),
        Modification::Comment(comment) => ("Comment", comment.clone()),
        Modification::Dependency(dependency) => ("Dependency", dependency.clone()),
        Modification::Gres(gres) => ("Gres", gres.clone()),
        Modification::RequiredNodes(nodes) => ("ReqNodeList", nodes.clone()),
        Modification::Name(name) => ("JobName", name.clone()),
        Modification::NotBefore(time) if *time <= now => ("StartTime", "now".to_owned()),
        // Slurm's commands run in UTC.
        Modification::NotBefore(time) => (
            "StartTime",
            time.timestamp().strftime("%Y-%m-%dT%H:%M:%S").to_string(),
        ),
        Modification::Nodes(count) => {
            let (least, most) = known.original.nodes_from(*count);
            ("NumNodes", format!("{least}-{most}"))
        }
        Modification::Partition(partition) => ("Partition", partition.clone()),
        Modification::Features(features) => ("Features", features.clone()),
        Modification::TimeLimit { seconds } => ("TimeLimit", seconds.div_ceil(60).to_string()),
        Modification::Wckey(wckey) => ("WCKey", wckey.clone()),
    }
}

/// Whether the job has the new value. `None` where Slurm rewrites the value, so that only its own answer can tell.
pub fn shows(job: &SlurmJob, change: &Modification, now: UnixSeconds) -> Option<bool> {
    let SlurmJob { job, original, .. } = job;
    let has_partition = |name: &str| job.request.partitions.iter().any(|own| own == name);

    Some(match change {
        Modification::Account(account) => job.account.eq_ignore_ascii_case(account),
        Modification::Comment(comment) => job.comment == *comment,
        Modification::RequiredNodes(nodes) => original.required_nodes == *nodes,
        Modification::Name(name) => job.name == *name,
        Modification::NotBefore(time) => job.not_before.unwrap_or(now).max(now) == now.max(*time),
        Modification::Nodes(count) => job.request.min_nodes == *count,
        Modification::Partition(names) => names.split(',').all(has_partition),
        Modification::Features(features) => job.request.constraint.0 == *features,
        Modification::TimeLimit { seconds } => job.limit_minutes() == Some(seconds.div_ceil(60)),
        Modification::Wckey(wckey) => job.wckey == *wckey,
        Modification::Dependency(_) | Modification::Gres(_) => return None,
    })
}
