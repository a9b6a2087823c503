//! Checks a submission, and turns it into what the queue stores.

mod flaws;
mod limits;
mod payload;
mod resources;

use std::{sync::Arc, time::Duration};

use nix::unistd::{Gid, Group, User};
pub use payload::MAX_SCRIPT_BYTES;
use wikigate_agent::launch::is_member;
use wikigate_core::{hostlist::excerpt, inventory::Snapshot, job::Signal};
use wikigate_queue::{Checkpoints, Dependency, HeldBy, NewJob, Payload, Record, signal_name};
use wikigate_wire::link::{Mail, Warning};

use self::flaws::{Flaws, MAX_NAME_BYTES};
use crate::{
    api::{self, Submission},
    config::Settings,
};

const MAX_COMMENT_BYTES: usize = 1024;

pub(super) struct Checked {
    /// If there are flaws, it lacks the parts that have them.
    pub job: NewJob,
    /// A job without a script has none.
    pub payload: Option<Payload>,
    pub flaws: Vec<String>,
}

pub(super) async fn check(
    user: String,
    submission: Submission,
    nodes: &Snapshot,
    settings: &Settings,
) -> Checked {
    let mut flaws = Flaws::default();
    let mut request = resources::request(&submission, nodes, &mut flaws);
    let time_limit_seconds = limits::apply(settings, &submission, &mut request, &mut flaws);
    let mut job = NewJob {
        record: Record {
            request: Arc::new(request),
            time_limit_seconds,
            ..record(user, &submission, &mut flaws)
        },
        dependency: dependency(&submission, &mut flaws),
        ..NewJob::default()
    };

    if let Some(indexes) = &submission.array {
        job.array = flaws.take("--array", indexes.parse());
        flaws.add_if(submission.script.is_none(), "an array needs a script");
    }

    let record = &mut job.record;
    let (user, gid) = (record.user.clone(), submission.gid);
    let known = tokio::task::spawn_blocking(move || uid_and_group(&user, gid)).await;
    let (uid, group) = known.ok().flatten().unzip();
    record.uid = uid;
    record.group = group.flatten().unwrap_or_else(|| record.user.clone());

    let payload = payload::of(submission, &mut flaws);
    record.payload_bytes = payload.as_ref().map_or(0, Payload::bytes);
    Checked {
        job,
        payload,
        flaws: flaws.0,
    }
}

/// The group is only shown to the scheduler. The nodes look the user up for themselves, so a
/// gateway that does not know the site's users can still take their jobs.
fn uid_and_group(name: &str, wanted_gid: Option<u32>) -> Option<(u32, Option<String>)> {
    let user = User::from_name(name).ok()??;
    let gid = wanted_gid.filter(|&gid| is_member(&user, gid));
    let group = Group::from_gid(gid.map_or(user.gid, Gid::from_raw));
    Some((user.uid.as_raw(), group.ok().flatten().map(|it| it.name)))
}

fn record(user: String, submission: &Submission, flaws: &mut Flaws) -> Record {
    let is_fit_for_name =
        |character: char| character.is_alphanumeric() || "._-@$".contains(character);
    if user.is_empty() || user.len() > MAX_NAME_BYTES || !user.chars().all(is_fit_for_name) {
        flaws.add(format!("{:?} is not the name of a user", excerpt(&user)));
    }
    let directory = flaws.path("directory", &submission.directory);
    flaws.add_if(
        !directory.as_path().is_absolute(),
        "directory must be an absolute path",
    );

    let has_script = submission.script.is_some();
    let restartable = has_script && !submission.no_requeue;
    let interval = submission.checkpoint_interval_seconds;
    let interval = flaws.positive("checkpoint_interval_seconds", interval);
    flaws.add_if(
        interval.is_some() && !restartable,
        "a checkpoint interval needs a job that can start again: one with a script, and without --no-requeue",
    );

    let mut name =
        |field, text: &Option<String>| flaws.text(field, text.as_deref(), MAX_NAME_BYTES);
    let mail = submission.mail_type.is_some().then(|| Mail {
        types: name("--mail-type", &submission.mail_type),
        user: name(
            "--mail-user",
            &submission.mail_user.clone().or(Some(user.clone())),
        ),
    });
    let comment = submission
        .comment
        .as_deref()
        .filter(|text| !text.is_empty());

    Record {
        name: name(
            "--job-name",
            &submission.name.clone().or(Some("script".into())),
        ),
        account: name("--account", &submission.account),
        qos: name("--qos", &submission.qos),
        wckey: name("--wckey", &submission.wckey),
        submit_host: name("submit_host", &submission.submit_host),
        comment: flaws.text("--comment", comment, MAX_COMMENT_BYTES),
        warning: submission
            .warning
            .as_ref()
            .and_then(|it| warning(it, flaws)),
        mail,
        user,
        directory: directory.to_string(),
        has_script,
        restartable,
        checkpoints: Checkpoints::every(interval),
        max_tasks_per_node: submission.tasks_per_node.map(u64::from),
        not_before: submission.not_before.map(Into::into),
        held_by: submission.hold.then_some(HeldBy::Owner),
        ..Record::default()
    }
}

fn warning(warning: &api::Warning, flaws: &mut Flaws) -> Option<Warning> {
    let signal: Signal = flaws.take("--signal", warning.signal.parse())?;
    Some(Warning {
        signal: flaws.take("--signal", signal_name(&signal))?,
        before: Duration::from_secs(warning.seconds_before.into()),
        is_for_script: warning.to_script,
    })
}

fn dependency(submission: &Submission, flaws: &mut Flaws) -> Dependency {
    let text = submission.dependency.as_deref().unwrap_or_default();
    let mut dependency: Dependency = flaws.take("--dependency", text.parse()).unwrap_or_default();
    dependency.cancels_if_broken = submission.cancel_if_dependency_fails;
    dependency
}
