//! Small clusters and jobs for tests.

use std::sync::Arc;

use jiff::tz::TimeZone;

use super::{
    Job, JobList, Phase, Request, TaskList,
    placement::{Layout, PlacementError},
};
use crate::{
    import,
    inventory::{Gres, Info, Planner, Pool, Snapshot},
    time::UnixSeconds,
    wiki::request,
};

pub const NOW: UnixSeconds = UnixSeconds(1000);

/// The nodes of some lines of slurm.conf. All are idle and in the partition `batch`.
pub fn nodes(lines: &str) -> Snapshot {
    nodes_with(lines, |_| ())
}

/// n1 to n4, each with two GPUs, and two sockets of two cores of two threads.
pub fn threaded_nodes() -> Snapshot {
    nodes_with("NodeName=n[1-4] CPUs=8 Gres=gpu:2", |info| {
        info.sockets = Some(2);
        info.threads_per_core = Some(2);
    })
}

fn nodes_with(lines: &str, change: impl Fn(&mut Info)) -> Snapshot {
    let conf = format!(
        "NodeName=DEFAULT State=IDLE RealMemory=1000\n{lines}\nPartitionName=batch Nodes=ALL"
    );
    let import = import::read(conf.as_bytes(), None, &TimeZone::UTC).unwrap();

    let empty = Snapshot::default();
    let mut pool = Pool::default();
    let mut planner = Planner::new(&empty, &mut pool, NOW);
    for row in &import.rows {
        planner.set(&row.name, None, row.edit as usize, |info, _| {
            import.edits[row.edit as usize].apply(info);
            change(info);
        });
    }
    empty.after(&planner.finish().unwrap().steps, 1)
}

pub fn gres(text: &str) -> Vec<Gres> {
    Gres::parse_list(text).unwrap()
}

/// A pending job in `batch`, of one task unless `change` says otherwise.
pub fn job(number: u32, change: impl FnOnce(&mut Request)) -> Job {
    let mut request = Request {
        partitions: vec!["batch".to_owned()],
        ..Request::default()
    };
    change(&mut request);

    Job {
        id: number.into(),
        user: "ada".to_owned(),
        group: "staff".to_owned(),
        limit_seconds: Some(600),
        request: Arc::new(request),
        ..Job::default()
    }
}

pub fn list(jobs: impl IntoIterator<Item = Job>) -> JobList {
    JobList {
        all: jobs.into_iter().collect(),
        ..JobList::default()
    }
}

pub fn task_list(text: &str) -> TaskList {
    match format!("CMD=STARTJOB ARG=1 TASKLIST={text}").parse() {
        Ok(request::Request::Job(_, super::Command::Start { tasks, .. })) => tasks,
        other => panic!("{other:?}"),
    }
}

pub fn check(
    job: &Job,
    tasks: &str,
    nodes: &Snapshot,
    jobs: &JobList,
) -> Result<Layout, PlacementError> {
    Layout::check(job, &task_list(tasks), nodes, |_| true, jobs, NOW)
}

/// The job as it runs on a task list of an empty cluster.
pub fn running(job: Job, tasks: &str, nodes: &Snapshot) -> Job {
    let allocation = check(&job, tasks, nodes, &JobList::default())
        .unwrap()
        .allocation;
    Job {
        phase: Phase::Running,
        allocation,
        ..job
    }
}
