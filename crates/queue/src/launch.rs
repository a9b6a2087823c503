//! What the nodes are told about a job when one of its steps starts.

use wikigate_wire::launch::{Context, JobDetails, Launch, Placement, Work};

use crate::{Payload, Record, Result, file_names, record::Run};

pub(crate) fn of_script(record: &Record, run: &Run, payload: Payload) -> Result<Launch> {
    let mut script = payload.script;
    let first_node = run.allocation.nodes().next().map_or("", |name| name);
    script.output = file_names::expand(&script.output, record, first_node)?;
    script.error = file_names::expand(&script.error, record, first_node)?;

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
        is_first_run: record.restarts == record.setbacks.failed_launches,
        details: JobDetails::default(),
    }
}
