//! One job's record, with wiki2's attributes in wiki2's order.

use std::{iter, sync::Arc};

use super::knowledge::Returns;
use crate::{
    hostlist::{Name, fold, sorted_names},
    inventory::Gres,
    job::{
        Granularity, Job, JobId, JobList, JobOutcome, Memory, Partition, PendingReason, Phase,
        Request, Share,
        texts::{Draft, Form},
    },
    time::UnixSeconds,
    wiki::{
        HostFormat,
        checksum::Crc,
        is_hidden,
        nodes::typed_resource,
        record::{Record, feature, word},
    },
};

/// Enough for the longest comment that Slurm takes, with the directives before it.
const MAX_TEXT_CHARS: usize = 2048;

pub(super) struct RecordForm {
    pub is_brief: bool,
    pub host_format: HostFormat,
    pub hidden_partitions: Vec<String>,
}

#[derive(Clone)]
pub(super) enum Gap {
    /// The `STARTDATE` of a job that must wait for nobody knows how long.
    Postponed {
        not_before: UnixSeconds,
    },
    SecondsSince(UnixSeconds),
    /// A whole field, which each scheduler is sent once.
    Rejection {
        id: JobId,
        returns: Returns,
        field: Arc<str>,
    },
}

impl Form for RecordForm {
    type Gap = Gap;
    type Digest = Crc;

    fn write(&self, job: &Job, jobs: &JobList, draft: &mut Draft<Gap>) {
        if is_hidden(job, &self.hidden_partitions) {
            return;
        }

        let mut writer = Writer {
            job,
            rules: jobs.site.partition(job.partition()),
            host_format: self.host_format,
            record: Record::default(),
            draft,
        };
        writer.draft.push(&format!("#{}:", job.id));
        writer.state();
        if !self.is_brief {
            writer.description();
        } else if writer.is_postponed() {
            writer.start_date();
        }
        writer.flush();
    }

    fn digest(text: &[u8]) -> Crc {
        Crc::of(text)
    }
}

struct Writer<'w> {
    job: &'w Job,
    rules: &'w Partition,
    host_format: HostFormat,
    /// The fields since the last gap.
    record: Record,
    draft: &'w mut Draft<Gap>,
}

impl Writer<'_> {
    /// Moab is never sent `Hold`, from which it does not let a job return.
    fn state(&mut self) {
        let job = self.job;
        match job.phase {
            Phase::Pending => self.record.put("STATE", "Idle"),
            _ => self.record.put("STATE", job.state().title()),
        }

        if job.phase.is_over() {
            self.record.put("EXITCODE", job.exit_code.unwrap_or(0));
        }
    }

    fn description(&mut self) {
        let job = self.job;
        if job.phase == Phase::Pending {
            self.wishes();
            self.return_to_queue();
        } else if job.phase.is_active() {
            self.record.put("TASKLIST", self.task_list());
        } else if let Some(JobOutcome::Failed | JobOutcome::OutOfMemory) = job.outcome {
            self.text(
                "REJMESSAGE",
                job.reason.as_deref().unwrap_or("NonZeroExitCode"),
            );
        }

        self.surroundings();
        self.size();
        self.text("COMMENT", &self.comment());
        self.record
            .maybe("COMPLETETIME", job.ended_at.map(|time| time.0));
        if let Some(since) = job.suspended_at {
            self.gap_field("SUSPENDTIME", Gap::SecondsSince(since));
        }

        self.text("ACCOUNT", &job.account);
        self.text("NAME", before_quote(&job.name));
        self.record.put("UNAME", unquoted(&job.user));
        self.record.put("GNAME", unquoted(&job.group));
    }

    /// Where and when a pending job may run. Moab has no way to write a choice among features.
    fn wishes(&mut self) {
        let request = &self.job.request;
        let features = request.constraint.all_of().unwrap_or_default();
        self.record
            .list("RFEATURES", ":", features.into_iter().filter_map(feature));

        self.hosts("HOSTLIST", &request.required());
        self.hosts("EXCLUDE_HOSTLIST", &sorted_names(&request.excluded_nodes));
        self.start_date();

        let limits = [request.max_nodes, self.rules.max_nodes];
        self.record
            .put("MAXNODES", limits.into_iter().flatten().min().unwrap_or(0));
    }

    fn is_postponed(&self) -> bool {
        let hold = self.job.hold.as_ref();
        self.job.phase == Phase::Pending
            && hold.is_some_and(|hold| *hold != PendingReason::BeginTime)
    }

    /// A job that may start gets a time in the past, which takes back any that Moab was sent before.
    fn start_date(&mut self) {
        let not_before = self.job.not_before.unwrap_or(self.job.submitted_at);
        if self.is_postponed() {
            self.gap_field("STARTDATE", Gap::Postponed { not_before });
        } else {
            self.record.put("STARTDATE", not_before.0);
        }
    }

    /// A start that was accepted and then undone is a requeue in Moab's eyes.
    fn return_to_queue(&mut self) {
        let job = self.job;
        let undone = job.failed_start.as_ref().filter(|failed| failed.undone > 0);
        if job.restarts == 0 && undone.is_none() {
            return;
        }

        let mut field = Record::default();
        let message = undone.map_or("Job requeued", |failed| &failed.reason);
        field.quoted("REJMESSAGE", Some(&harmless(message)));

        self.flush();
        self.draft.leave_gap(Gap::Rejection {
            id: job.id,
            returns: (job.restarts, undone.map_or(0, |failed| failed.undone)),
            field: field.0.into(),
        });
    }

    fn surroundings(&mut self) {
        let job = self.job;
        if !job.phase.is_over() {
            self.text("IWD", before_quote(&job.directory));
        }
        self.record
            .maybe("FLAGS", job.interactive.then_some("INTERACTIVE"));

        // Moab counts generic resources for each node.
        let nodes = self.nodes().max(1);
        let total = job.resources().gres.into_iter();
        let per_node = total.map(|gres| Gres {
            count: gres.count.div_ceil(nodes),
            ..gres
        });
        let gres: Vec<_> = per_node.filter_map(|gres| typed_resource(&gres)).collect();
        self.text("GRES", &gres.join(","));

        if job.interactive {
            self.text("SUBMITHOST", &job.submit_host);
        }
        self.text("WCKEY", before_quote(&job.wckey));
    }

    fn size(&mut self) {
        let job = self.job;
        let request = &job.request;
        let tasks = match &job.allocation[..] {
            [] => requested_tasks(request),
            shares => shares
                .iter()
                .map(|share| self.tasks_on(share))
                .fold(0, u64::saturating_add),
        };
        let nodes = (!job.phase.is_over()).then(|| self.nodes());
        self.record
            .size_and_times(job, tasks, nodes, request.cpus_per_task);
        self.record
            .quoted("RCLASS", word(job.partition()).as_deref());

        let memory = match request.memory {
            Memory::PerCpu(each) | Memory::PerNode(each) => each,
            Memory::PerGpu(_) => request.least_resources().memory_mb / request.min_nodes.max(1),
            Memory::Unset | Memory::WholeNode => 0,
        };
        self.record.put("RMEM", memory);
        self.record.put("RDISK", request.disk_mb);
    }

    fn nodes(&self) -> u64 {
        match self.job.allocation.len() {
            0 => self.job.request.min_nodes.max(self.rules.min_nodes),
            count => count as u64,
        }
    }

    /// Moab is told of as many tasks as the job's CPUs are enough for, so that it counts all of them as taken.
    fn tasks_on(&self, share: &Share) -> u64 {
        (share.resources.cpus / self.job.request.cpus_per_task.max(1)).max(1)
    }

    fn task_list(&self) -> String {
        let shares = &self.job.allocation;
        if self.host_format == HostFormat::List {
            let repeated = |share| iter::repeat_n(share_name(share), self.tasks_on(share) as usize);
            return shares
                .iter()
                .flat_map(repeated)
                .collect::<Vec<_>>()
                .join(":");
        }

        let mut parts = Vec::new();
        for run in shares.chunk_by(|left, right| self.tasks_on(left) == self.tasks_on(right)) {
            let hostlist = fold(run.iter().map(|share| &share.node));
            let tasks = self.tasks_on(&run[0]);
            parts.extend(expressions(&hostlist).map(|nodes| format!("{nodes}*{tasks}")));
        }
        parts.join(":")
    }

    /// Moab's directives, and then the job's own comment, in which Moab keeps notes of its own.
    fn comment(&self) -> String {
        let job = self.job;
        let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, ':' | ',' | '_');
        let has_dependency = !job.dependency.is_empty() && job.dependency.chars().all(is_plain);
        let shares_nodes = !job.request.exclusive && self.rules.granularity != Granularity::Node;

        let parts = [
            has_dependency.then(|| format!("DEPEND={}", job.dependency)),
            shares_nodes.then(|| "NACCESSPOLICY:shared".to_owned()),
            job.request
                .tasks_per_node
                .map(|count| format!("TPN:{count}")),
            job.restartable.then(|| "JOBFLAGS:RESTARTABLE".to_owned()),
            (!job.comment.is_empty()).then(|| job.comment.clone()),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join("?")
    }

    fn hosts(&mut self, key: &str, names: &[Name]) {
        match self.host_format {
            HostFormat::List => self.record.list(key, ":", names.iter()),
            _ => self.record.put(key, fold(names)),
        }
    }

    fn text(&mut self, key: &str, text: &str) {
        if !text.is_empty() {
            self.record.quoted(key, Some(&harmless(text)));
        }
    }

    fn gap_field(&mut self, key: &str, gap: Gap) {
        self.record.0.extend([key, "="]);
        self.flush();
        self.draft.leave_gap(gap);
        self.record.0.push(';');
    }

    fn flush(&mut self) {
        self.draft.push(&self.record.0);
        self.record.0.clear();
    }
}

/// As the job was submitted: Slurm adds a task for each node that MODIFYJOB gives it, which wiki2 did not show.
fn requested_tasks(request: &Request) -> u64 {
    let names_no_nodes = request.max_nodes.is_none() && request.required_nodes.is_empty();
    if request.tasks_follow_nodes && request.tasks_per_node.is_none() && names_no_nodes {
        1
    } else if request.overcommit {
        request.min_nodes
    } else {
        request.tasks
    }
}

fn share_name(share: &Share) -> &str {
    &share.node
}

/// Splits `a[1,3],b2` into `a[1,3]` and `b2`.
fn expressions(hostlist: &str) -> impl Iterator<Item = &str> {
    let mut is_in_brackets = false;
    hostlist.split(move |c| {
        is_in_brackets = c == '[' || (is_in_brackets && c != ']');
        c == ',' && !is_in_brackets
    })
}

fn before_quote(text: &str) -> &str {
    text.split_once('"').map_or(text, |(before, _)| before)
}

/// A user's text, made safe even for a reader that ignores quotes.
fn harmless(text: &str) -> String {
    let blank = |c| if matches!(c, '#' | ';') { ' ' } else { c };
    text.chars().take(MAX_TEXT_CHARS).map(blank).collect()
}

/// The name of a user or a group, which wiki2 sent without quotes.
fn unquoted(name: &str) -> String {
    let is_odd = |c: char| !c.is_ascii_graphic() || "#;:=\"'\\".contains(c);
    name.replace(is_odd, "_")
}
