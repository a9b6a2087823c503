//! The commands that change something.

use wikigate_core::{
    inventory::Verb,
    job::{JobId, Modification, Signal},
    time::UnixSeconds,
};

use crate::{Error, OWNER_HOLD, Result, Slurm, SlurmJob, jobs::NOTE_MARK, reading::join};

impl Slurm {
    /// Holds jobs for the scheduler. This is a user's hold, which leaves the other kind to mean an administrator's.
    pub async fn hold_for_scheduler(&self, ids: &[JobId]) -> Result<()> {
        self.scontrol(&["uhold", &join(ids)]).await
    }

    pub async fn hold_as_administrator(&self, id: JobId) -> Result<()> {
        self.scontrol(&["hold", &id.to_string()]).await
    }

    /// Holds a job whose hold Slurm has lifted, with the kind of hold that it had.
    pub async fn hold_as_before(&self, known: &SlurmJob) -> Result<()> {
        if known.administrator_holds() {
            self.hold_as_administrator(known.job.id).await
        } else {
            self.hold_for_scheduler(&[known.job.id]).await
        }
    }

    /// Lets Slurm start the jobs by itself.
    pub async fn release(&self, ids: &[JobId]) -> Result<()> {
        self.scontrol(&["release", &join(ids)]).await
    }

    /// Sets or lifts the mark by which `job_submit.lua` remembers an owner's hold.
    pub async fn set_owner_hold(&self, job: &SlurmJob, is_held: bool) -> Result<()> {
        let own = job.own_comment();
        let comment = match own {
            _ if is_held => format!("{OWNER_HOLD}{own}"),
            // Slurm takes an empty comment for no change.
            "" => " ".to_owned(),
            _ => own.to_owned(),
        };
        self.update(job.job.id, &[format!("Comment={comment}")])
            .await
    }

    /// Notes on a job that its hold is the gateway's, as `job_submit.lua` does on a new one.
    pub async fn mark_adopted(&self, job: &SlurmJob) -> Result<()> {
        self.annotate(job, "kept for the scheduler").await
    }

    /// Takes out of a job's comments all that the gateway and `job_submit.lua` put there.
    pub async fn remove_marks(&self, job: &SlurmJob) -> Result<()> {
        if job.owner_holds() {
            self.set_owner_hold(job, false).await?;
        }
        self.update(
            job.job.id,
            &[format!("AdminComment={}", job.site_comment())],
        )
        .await
    }

    /// Leaves a note that `scontrol show job` prints. What the site wrote in `AdminComment` stays.
    pub async fn annotate(&self, job: &SlurmJob, note: &str) -> Result<()> {
        let text = format!("{} {NOTE_MARK} {note}", job.site_comment());
        self.update(job.job.id, &[format!("AdminComment={}", text.trim_start())])
            .await
    }

    pub async fn update(&self, id: JobId, fields: &[String]) -> Result<()> {
        let job = format!("JobId={id}");
        let words: Vec<_> = ["update", &job]
            .into_iter()
            .chain(fields.iter().map(String::as_str))
            .collect();
        self.scontrol(&words).await
    }

    pub async fn suspend(&self, id: JobId) -> Result<()> {
        self.scontrol(&["suspend", &id.to_string()]).await
    }

    /// This also lifts the job's hold.
    pub async fn resume(&self, id: JobId) -> Result<()> {
        self.scontrol(&["resume", &id.to_string()]).await
    }

    /// The job must be held first, or it starts again by itself.
    pub async fn requeue(&self, id: JobId) -> Result<()> {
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
        self.run("scontrol", &[&["--"], words].concat())
            .await
            .map(drop)
    }

    /// scancel exits 0 after most errors, and names them only when it is verbose.
    async fn scancel(&self, words: &[&str]) -> Result<()> {
        let output = self
            .output("scancel", &[&["--verbose"], words].concat())
            .await?;
        if output.succeeded && !output.errors.contains("job error") {
            Ok(())
        } else {
            Err(Error::from_output(&output.errors))
        }
    }
}

/// A change as `scontrol update` takes it: the field's name and its value.
pub fn modification_field(change: &Modification) -> (&'static str, String) {
    match change {
        Modification::Account(account) => ("Account", account.clone()),
        Modification::Comment(comment) => ("Comment", comment.clone()),
        Modification::Dependency(dependency) => ("Dependency", dependency.clone()),
        Modification::Gres(gres) => ("Gres", gres.clone()),
        Modification::RequiredNodes(nodes) => ("ReqNodeList", nodes.clone()),
        Modification::Name(name) => ("JobName", name.clone()),
        Modification::NotBefore(time) if time.timestamp().as_second() <= 0 => {
            ("StartTime", "now".to_owned())
        }
        // Slurm's commands run in UTC.
        Modification::NotBefore(time) => (
            "StartTime",
            time.timestamp().strftime("%Y-%m-%dT%H:%M:%S").to_string(),
        ),
        Modification::Nodes(count) => ("NumNodes", format!("{count}-{count}")),
        Modification::Partition(partition) => ("Partition", partition.clone()),
        Modification::Features(features) => ("Features", features.clone()),
        Modification::TimeLimit { minutes } => ("TimeLimit", minutes.to_string()),
        Modification::Wckey(wckey) => ("WCKey", wckey.clone()),
    }
}

/// Whether the job has the new value. `None` where Slurm rewrites the value, so that only its own answer can tell.
pub fn shows(job: &SlurmJob, change: &Modification, now: UnixSeconds) -> Option<bool> {
    let SlurmJob { job, shape, .. } = job;
    let has_partition = |name: &str| job.request.partitions.iter().any(|own| own == name);

    Some(match change {
        Modification::Account(account) => job.account.eq_ignore_ascii_case(account),
        Modification::Comment(comment) => job.comment == *comment,
        Modification::RequiredNodes(nodes) => shape.required_nodes == *nodes,
        Modification::Name(name) => job.name == *name,
        Modification::NotBefore(time) => job.not_before.unwrap_or(now).max(now) == now.max(*time),
        Modification::Nodes(count) => shape.nodes == Some((*count, *count)),
        Modification::Partition(names) => names.split(',').all(has_partition),
        Modification::Features(features) => job.request.constraint.0 == *features,
        Modification::TimeLimit { minutes } => job.limit_minutes == Some(*minutes),
        Modification::Wckey(wckey) => job.wckey == *wckey,
        Modification::Dependency(_) | Modification::Gres(_) => return None,
    })
}
