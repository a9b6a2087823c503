//! GETJOBS for Moab: the attributes that Slurm's `sched/wiki2` sent, in its order.

use std::iter;

use super::{
    HostFormat, JobQuery, Ledger,
    ledger::Told,
    nodes::typed_resource,
    record::{JobRecords, Record, feature, word},
};
use crate::{
    hostlist::fold,
    job::{Allocation, Job, Memory, Phase},
};

const MAX_TEXT_CHARS: usize = 255;

/// The reply, and what Moab knows once it has read it.
pub fn jobs(query: &JobQuery<'_>, host_format: HostFormat, earlier: &Ledger) -> (String, Ledger) {
    let mut records = JobRecords::default();
    let mut ledger = Ledger::default();
    for job in query.selected() {
        let mut record = Record::default();
        record.put("STATE", job.state().title());
        if !query.is_brief {
            describe(job, host_format, query.now.0, &mut record);
        }
        records.push(job.id, &record.0);

        // For Moab it matters only that the job is known.
        if !job.phase.is_over() {
            ledger.insert(job.id, Told::Active);
        }
    }

    for (id, ended) in ledger.close(earlier, query.jobs) {
        if ended.is_none() {
            records.push(id, "STATE=Removed;");
        }
    }
    (records.into_reply(), ledger)
}

fn describe(job: &Job, host_format: HostFormat, now: i64, record: &mut Record) {
    let request = &job.request;
    let is_over = job.phase.is_over();
    if job.phase == Phase::Pending {
        describe_wait(job, record);
    } else if is_over {
        record.maybe("EXITCODE", job.exit_code);
    } else {
        record.put("TASKLIST", task_list(&job.allocation, host_format));
    }

    let failure = job
        .failed_start
        .as_ref()
        .map(|failed| failed.reason.as_str());
    let rejection = if is_over {
        job.reason.as_deref()
    } else {
        failure
    };
    record.quoted("REJMESSAGE", rejection.map(harmless).as_deref());
    if !is_over {
        record.quoted("IWD", Some(&job.directory.replace(['#', ';'], " ")));
    }
    record.maybe("FLAGS", job.interactive.then_some("INTERACTIVE"));

    let (tasks, nodes) = match job.allocation.len() {
        0 => (request.tasks, request.min_nodes),
        nodes => (job.allocation.tasks(), nodes as u64),
    };
    let cpus = (job.resources().cpus / tasks.max(1)).max(1);
    record.size_and_times(job, tasks, (!is_over).then_some(nodes), cpus);

    record.quoted("RCLASS", word(job.partition()).as_deref());
    let memory = match request.memory {
        Memory::PerCpu(each) | Memory::PerNode(each) | Memory::PerGpu(each) => each,
        Memory::Unset | Memory::WholeNode => 0,
    };
    record.put("RMEM", memory);
    record.put("RDISK", request.disk_mb);
    let gres: Vec<_> = request.gres().filter_map(typed_resource).collect();
    record.quoted("GRES", Some(&gres.join(",")));
    record.quoted("COMMENT", Some(&directives(job)));

    record.quoted("ACCOUNT", word(&job.account).as_deref());
    record.quoted("WCKEY", word(&job.wckey).as_deref());
    record.maybe("COMPLETETIME", job.ended_at.map(|time| time.0));
    record.maybe(
        "SUSPENDTIME",
        job.suspended_at.map(|since| now.saturating_sub(since.0)),
    );
    record.quoted("NAME", Some(&harmless(&job.name)));
    record.maybe("UNAME", word(&job.user));
    record.maybe("GNAME", word(&job.group));
    record.quoted("SUBMITHOST", word(&job.submit_host).as_deref());
    record.maybe("QOS", word(&job.qos));
}

fn describe_wait(job: &Job, record: &mut Record) {
    let request = &job.request;
    let all_of = request.constraint.all_of().map(|features| (":", features));
    let any_of = request.constraint.any_of().map(|features| ("|", features));
    if let Some((separator, features)) = all_of.or(any_of) {
        record.list(
            "RFEATURES",
            separator,
            features.into_iter().filter_map(feature),
        );
    }

    record.list("HOSTLIST", ":", request.required().iter());
    let excluded = crate::hostlist::sorted_names(&request.excluded_nodes);
    record.list("EXCLUDE_HOSTLIST", ":", excluded.iter());
    record.put("STARTDATE", job.not_before.unwrap_or(job.submitted_at).0);
    record.put("MAXNODES", request.max_nodes.unwrap_or(0));
}

/// Moab reads directives from `COMMENT`, so the user's own comment stays out of it.
fn directives(job: &Job) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, ':' | ',' | '_');
    let dependency =
        Some(&job.dependency).filter(|text| !text.is_empty() && text.chars().all(is_plain));
    let access = if job.request.exclusive {
        "singlejob"
    } else {
        "shared"
    };

    let directives = [
        dependency.map(|text| format!("DEPEND={text}")),
        Some(format!("NACCESSPOLICY:{access}")),
        job.request
            .tasks_per_node
            .map(|count| format!("TPN:{count}")),
        job.restartable.then(|| "JOBFLAGS:RESTARTABLE".to_owned()),
    ];
    directives
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join("?")
}

fn task_list(allocation: &Allocation, host_format: HostFormat) -> String {
    let parts: Vec<String> = if host_format == HostFormat::List {
        let tasks = allocation
            .iter()
            .flat_map(|share| iter::repeat_n(&share.node, share.tasks as usize));
        tasks.map(ToString::to_string).collect()
    } else {
        let runs = allocation.chunk_by(|left, right| left.tasks == right.tasks);
        runs.map(|run| {
            format!(
                "{}*{}",
                fold(run.iter().map(|share| &share.node)),
                run[0].tasks
            )
        })
        .collect()
    };
    parts.join(":")
}

/// A user's text, made safe even for a reader that ignores quotes.
fn harmless(text: &str) -> String {
    text.replace(['#', ';'], " ")
        .chars()
        .take(MAX_TEXT_CHARS)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::{
        JobList,
        examples::{NOW, gres, job, list, nodes, running},
    };

    fn reply(jobs: &JobList, earlier: &Ledger) -> (String, Ledger) {
        super::jobs(&JobQuery::all(jobs, NOW), HostFormat::Tasks, earlier)
    }

    #[test]
    fn a_waiting_job_has_its_whole_request() {
        let waiting = Job {
            name: "a;b#c".to_owned(),
            qos: "high".to_owned(),
            submit_host: "login1".to_owned(),
            dependency: "afterok:3".to_owned(),
            interactive: true,
            ..job(7, |request| {
                request.excluded_nodes = "n[1-2]".to_owned();
                request.gres_per_node = gres("gpu:1");
            })
        };

        assert_eq!(
            reply(&list([waiting]), &Ledger::default()).0,
            "SC=0 ARG=1#7:STATE=Idle;EXCLUDE_HOSTLIST=n1:n2;STARTDATE=0;MAXNODES=0;FLAGS=INTERACTIVE;\
             UPDATETIME=0;WCLIMIT=600;TASKS=1;NODES=1;DPROCS=1;QUEUETIME=0;STARTTIME=0;\
             RCLASS=\"batch\";RMEM=0;RDISK=0;GRES=\"gpu:1\";\
             COMMENT=\"DEPEND=afterok:3?NACCESSPOLICY:shared\";NAME=\"a b c\";\
             UNAME=ada;GNAME=staff;SUBMITHOST=\"login1\";QOS=high;"
        );
    }

    #[test]
    fn a_running_job_has_a_folded_task_list_and_is_removed_if_it_vanishes() {
        let five = running(
            job(7, |request| request.tasks = 5),
            "n[1-2]*2:n3",
            &nodes("NodeName=n[1-3] CPUs=2"),
        );

        let (text, ledger) = reply(&list([five]), &Ledger::default());
        assert!(text.contains("TASKLIST=n[1-2]*2:n3*1;"), "{text}");
        assert_eq!(
            reply(&JobList::default(), &ledger).0,
            "SC=0 ARG=1#7:STATE=Removed;"
        );
    }
}
