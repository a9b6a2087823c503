//! What the nodes are told about a job when one of its steps starts.

use wikigate_core::job::FilePattern;
use wikigate_wire::launch::{Context, JobDetails, Launch, Placement, Work};

use crate::{Payload, Record, Result, record::Run, variables};

pub(crate) fn of_script(record: &Record, run: &Run, payload: Payload) -> Result<Launch> {
    let mut script = payload.script;
    let pattern = FilePattern {
        array: record.number,
        task: record.task,
        job: record.own_number(),
        node: run.allocation.nodes().next().map_or("", |name| name),
        user: &record.user,
        name: &record.name,
        ..FilePattern::default()
    };
    let files = [&mut script.output, &mut script.error];
    for file in files.into_iter().chain(&mut script.input) {
        *file = pattern.expand(file);
    }

    Ok(of_step(
        record,
        run,
        0,
        payload.context,
        Work::Script(script),
    ))
}

pub(crate) fn of_step(
    record: &Record,
    run: &Run,
    step: u64,
    context: Context,
    work: Work,
) -> Launch {
    Launch {
        attempt: record.attempt(),
        step,
        user: record.user.clone(),
        uid: record.uid,
        job_name: record.name.clone(),
        allocation: Placement {
            hostlist: run.allocation.hostlist(),
            counts: run
                .allocation
                .iter()
                .map(|share| share.tasks as u32)
                .collect(),
        },
        cpus_per_task: record.request.cpus_per_task,
        secret: run.secret.clone(),
        context,
        work,
        capacity: crate::steps::layout::capacity(record, run),
        is_first_run: record.restarts == record.setbacks.failed_launches,
        details: JobDetails {
            variables: variables::of_job(record, run),
            cpus: run
                .allocation
                .iter()
                .map(|share| share.resources.cpus as u32)
                .collect(),
        },
    }
}
