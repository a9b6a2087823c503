//! Checks a submission, and turns it into what the queue stores.

use std::sync::Arc;

use nix::unistd::{Group, User};
use wikigate_core::{
    byte_string::ByteString,
    hostlist::{Hostlist, excerpt},
    inventory::{Gres, Snapshot},
    job::{Constraint, Memory, Request},
};
use wikigate_queue::{Checkpoints, HeldBy, MAX_GRES_BYTES, Payload, Record};
use wikigate_wire::launch::{Context, Script};

use crate::{
    api::Submission,
    service::{Error, Result},
};

/// With its environment and as JSON, a script must fit the body of a request.
pub const MAX_SCRIPT_BYTES: usize = 512 << 10;
const MAX_NAME_BYTES: usize = 255;
const MAX_PATH_BYTES: usize = 4096;
const MAX_PARTITIONS: usize = 8;
/// Each takes far more memory than the few bytes that it may have in a request.
const MAX_ARGUMENTS_AND_VARIABLES: usize = 20_000;
const DEFAULT_OUTPUT: &str = "wikigate-%j.out";
const DEFAULT_UMASK: u32 = 0o022;

#[derive(Debug, thiserror::Error)]
enum Flaw {
    #[error("{0} must have 1 to {1} bytes, and no control characters")]
    BadText(&'static str, usize),
    #[error("{:?} is not the name of a user", excerpt(.0))]
    BadUser(String),
    #[error("directory must be an absolute path")]
    RelativeDirectory,
    #[error("{0} must be at least 1")]
    Zero(&'static str),
    #[error("{0}: {1}")]
    Field(&'static str, String),
    #[error("the job needs at least {least} nodes, and asks for at most {most}")]
    NodeCounts { least: u64, most: u64 },
    #[error("{tasks} tasks are too few for {nodes} nodes")]
    TooFewTasks { tasks: u64, nodes: u64 },
    #[error("the script must start with #!, as in #!/bin/sh")]
    NoInterpreter,
    #[error("the script is over the limit of {MAX_SCRIPT_BYTES} bytes")]
    LongScript,
    #[error("the script's #! line is over the limit of {MAX_PATH_BYTES} bytes")]
    LongInterpreter,
    #[error("a job has at most {MAX_ARGUMENTS_AND_VARIABLES} arguments and variables together")]
    TooManyValues,
    #[error("an argument or a variable holds a NUL, or a variable's name is empty or holds `=`")]
    BadEnvironment,
    #[error(
        "a checkpoint interval needs a job that can start again: one with a script, and without --no-requeue"
    )]
    UselessCheckpoints,
}

/// A job without a script has no payload.
pub(super) async fn check(
    user: String,
    submission: Submission,
    nodes: &Snapshot,
) -> Result<(Record, Option<Payload>)> {
    let mut record = record(user, &submission, nodes)?;
    let payload = payload(submission)?;
    payload.iter().try_for_each(Payload::check)?;
    record.payload_bytes = payload.as_ref().map_or(0, Payload::bytes);

    let user = record.user.clone();
    let known = tokio::task::spawn_blocking(move || uid_and_group(&user)).await;
    let (uid, group) = known.ok().flatten().unzip();
    record.uid = uid;
    record.group = group.flatten().unwrap_or_else(|| record.user.clone());
    Ok((record, payload))
}

/// The group is only shown to the scheduler. The nodes look the user up for themselves, so a
/// gateway that does not know the site's users can still take their jobs.
fn uid_and_group(name: &str) -> Option<(u32, Option<String>)> {
    let user = User::from_name(name).ok()??;
    let group = Group::from_gid(user.gid).ok().flatten();
    Some((user.uid.as_raw(), group.map(|group| group.name)))
}

fn record(user: String, submission: &Submission, nodes: &Snapshot) -> Result<Record, Flaw> {
    let is_fit_for_name =
        |character: char| character.is_alphanumeric() || "._-@$".contains(character);
    if user.is_empty() || user.len() > MAX_NAME_BYTES || !user.chars().all(is_fit_for_name) {
        return Err(Flaw::BadUser(user));
    }
    if !submission.directory.as_path().is_absolute() {
        return Err(Flaw::RelativeDirectory);
    }

    let has_script = submission.script.is_some();
    let restartable = has_script && !submission.no_requeue;
    let interval = positive(
        "checkpoint_interval_seconds",
        submission.checkpoint_interval_seconds,
    )?;
    if interval.is_some() && !restartable {
        return Err(Flaw::UselessCheckpoints);
    }

    let account = submission
        .account
        .as_deref()
        .map(|name| text("account", name, MAX_NAME_BYTES));
    Ok(Record {
        checkpoints: Checkpoints::every(interval),
        name: text(
            "name",
            submission.name.as_deref().unwrap_or("script"),
            MAX_NAME_BYTES,
        )?,
        user,
        account: account.transpose()?.unwrap_or_default(),
        directory: path("directory", &submission.directory)?.to_string(),
        has_script,
        restartable,
        request: Arc::new(request(submission, nodes)?),
        time_limit_seconds: positive("time_limit_seconds", submission.time_limit_seconds)?,
        held_by: submission.hold.then_some(HeldBy::Owner),
        ..Record::default()
    })
}

fn request(submission: &Submission, nodes: &Snapshot) -> Result<Request, Flaw> {
    let (required_nodes, required_count) = hostlist(
        "required_nodes",
        submission.required_nodes.as_deref(),
        nodes,
    )?;
    let (excluded_nodes, _) = hostlist(
        "excluded_nodes",
        submission.excluded_nodes.as_deref(),
        nodes,
    )?;

    let min_nodes = positive("min_nodes", submission.min_nodes)?
        .unwrap_or(1)
        .max(required_count);
    let max_nodes = positive("max_nodes", submission.max_nodes)?;
    if let Some(most) = max_nodes.filter(|&most| most < min_nodes) {
        return Err(Flaw::NodeCounts {
            least: min_nodes,
            most,
        });
    }
    let tasks = positive("tasks", submission.tasks)?;
    if let Some(tasks) = tasks.filter(|&tasks| tasks < min_nodes) {
        return Err(Flaw::TooFewTasks {
            tasks,
            nodes: min_nodes,
        });
    }

    let constraint = submission
        .constraint
        .as_deref()
        .map(|words| text("constraint", words, MAX_PATH_BYTES));
    let cpus_per_task = positive("cpus_per_task", submission.cpus_per_task)?.unwrap_or(1);

    Ok(Request {
        partitions: partitions(submission.partition.as_deref())?,
        tasks: tasks.unwrap_or(min_nodes),
        tasks_follow_nodes: tasks.is_none(),
        cpus_per_task,
        min_cpus_per_node: cpus_per_task,
        min_nodes,
        max_nodes,
        exclusive: submission.exclusive,
        memory: match submission.memory_mb {
            None => Memory::Unset,
            Some(0) => Memory::WholeNode,
            Some(megabytes) => Memory::PerNode(megabytes),
        },
        constraint: Constraint(constraint.transpose()?.unwrap_or_default()),
        gres_per_node: gres(submission.gres.as_deref().unwrap_or_default())?,
        required_nodes,
        excluded_nodes,
        ..Request::default()
    })
}

fn payload(submission: Submission) -> Result<Option<Payload>, Flaw> {
    let Some(script) = submission.script else {
        return Ok(None);
    };
    if script.len() > MAX_SCRIPT_BYTES {
        return Err(Flaw::LongScript);
    }
    if !script.starts_with(b"#!") {
        return Err(Flaw::NoInterpreter);
    }
    if script.iter().take_while(|&&byte| byte != b'\n').count() > MAX_PATH_BYTES {
        return Err(Flaw::LongInterpreter);
    }

    let environment = submission.environment.into_pairs();
    if submission.arguments.len() + environment.len() > MAX_ARGUMENTS_AND_VARIABLES {
        return Err(Flaw::TooManyValues);
    }
    let is_bad_variable = |(name, value): &(ByteString, ByteString)| {
        name.is_empty() || name.contains(&0) || name.contains(&b'=') || value.contains(&0)
    };
    if submission.arguments.iter().any(|word| word.contains(&0))
        || environment.iter().any(is_bad_variable)
    {
        return Err(Flaw::BadEnvironment);
    }

    let output = submission.output.unwrap_or_else(|| DEFAULT_OUTPUT.into());
    Ok(Some(Payload {
        script: Script {
            text: script,
            arguments: submission.arguments,
            output: path("output", &output)?,
            error: path("error", submission.error.as_ref().unwrap_or(&output))?,
        },
        context: Context {
            directory: submission.directory,
            environment,
            umask: submission.umask.unwrap_or(DEFAULT_UMASK),
            gid: submission.gid,
            rlimits: submission.rlimits,
        },
    }))
}

fn path(field: &'static str, path: &ByteString) -> Result<ByteString, Flaw> {
    if path.is_empty() || path.len() > MAX_PATH_BYTES || path.iter().any(u8::is_ascii_control) {
        return Err(Flaw::BadText(field, MAX_PATH_BYTES));
    }
    Ok(path.clone())
}

fn text(field: &'static str, text: &str, limit: usize) -> Result<String, Flaw> {
    if text.is_empty() || text.len() > limit || text.contains(char::is_control) {
        return Err(Flaw::BadText(field, limit));
    }
    Ok(text.to_owned())
}

fn gres(list: &str) -> Result<Vec<Gres>, Flaw> {
    if !list.is_empty() {
        text("gres", list, MAX_GRES_BYTES)?;
    }
    Gres::parse_list(list).map_err(|error| Flaw::Field("gres", error.to_string()))
}

fn partitions(list: Option<&str>) -> Result<Vec<String>, Flaw> {
    let names = list.into_iter().flat_map(|list| list.split(','));
    if names.clone().count() > MAX_PARTITIONS {
        let why = format!("a job can name at most {MAX_PARTITIONS}");
        return Err(Flaw::Field("partition", why));
    }
    names
        .map(|name| text("partition", name, MAX_NAME_BYTES))
        .collect()
}

fn positive(field: &'static str, count: Option<u32>) -> Result<Option<u64>, Flaw> {
    match count {
        Some(0) => Err(Flaw::Zero(field)),
        _ => Ok(count.map(u64::from)),
    }
}

/// The folded list, and how many nodes it names.
fn hostlist(
    field: &'static str,
    text: Option<&str>,
    nodes: &Snapshot,
) -> Result<(String, u64), Flaw> {
    let Some(text) = text else {
        return Ok((String::new(), 0));
    };

    let hostlist = text
        .parse::<Hostlist>()
        .map_err(|error| Flaw::Field(field, error.to_string()))?;
    // The queue expands the list each time that it looks at the job, so only real nodes may be in it.
    if hostlist.count() > nodes.count() {
        let why = format!(
            "it names more nodes than the {} that there are",
            nodes.count()
        );
        return Err(Flaw::Field(field, why));
    }
    let names = hostlist.sorted();
    if let Some(name) = names.iter().find(|name| nodes.get(name).is_none()) {
        return Err(Flaw::Field(field, format!("there is no node {name}")));
    }

    Ok((wikigate_core::hostlist::fold(&names), names.len() as u64))
}

impl From<Flaw> for Error {
    fn from(flaw: Flaw) -> Self {
        Self::Invalid(flaw.to_string())
    }
}
