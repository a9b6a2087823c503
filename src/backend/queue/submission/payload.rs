//! A submission's script, and all that it inherits.

use wikigate_agent::launch::rlimits;
use wikigate_core::{byte_string::ByteString, hostlist::excerpt};
use wikigate_queue::Payload;
use wikigate_wire::launch::{Context, OpenMode, Script};

use super::flaws::{Flaws, MAX_PATH_BYTES};
use crate::api::{self, Submission};

/// With its environment and as JSON, a script must fit the body of a request.
pub const MAX_SCRIPT_BYTES: usize = 512 << 10;
/// Each takes far more memory than the few bytes that it may have in a request.
const MAX_ARGUMENTS_AND_VARIABLES: usize = 20_000;
const DEFAULT_UMASK: u32 = 0o022;

pub(super) fn of(submission: Submission, flaws: &mut Flaws) -> Option<Payload> {
    let given_options = option_variables(&submission);
    let text = submission.script?;
    check_script(&text, flaws);

    let mut environment = submission.environment.into_pairs();
    check_values(&submission.arguments, &environment, flaws);
    environment.extend(given_options);
    if let Some(name) = submission.rlimits.keys().find(|it| !rlimits::is_known(it)) {
        flaws.add(format!("rlimits: there is no limit {:?}", excerpt(name)));
    }

    let default_output = match submission.array {
        Some(_) => "wikigate-%A_%a.out",
        None => "wikigate-%j.out",
    };
    let output = flaws.path(
        "--output",
        &submission.output.unwrap_or(default_output.into()),
    );
    let error = submission.error.map(|path| flaws.path("--error", &path));

    Some(Payload {
        script: Script {
            text,
            arguments: submission.arguments,
            error: error.unwrap_or_else(|| output.clone()),
            output,
            input: submission.input.map(|path| flaws.path("--input", &path)),
            open_mode: submission.open_mode.map(|mode| match mode {
                api::OpenMode::Append => OpenMode::Append,
                api::OpenMode::Truncate => OpenMode::Truncate,
            }),
            wants_login_environment: submission.login_environment,
        },
        context: Context {
            directory: submission.directory,
            environment,
            umask: submission.umask.unwrap_or(DEFAULT_UMASK),
            gid: submission.gid,
            rlimits: submission.rlimits,
        },
    })
}

fn check_script(text: &[u8], flaws: &mut Flaws) {
    flaws.add_if(
        text.len() > MAX_SCRIPT_BYTES,
        format_args!("the script is over the limit of {MAX_SCRIPT_BYTES} bytes"),
    );
    flaws.add_if(
        !text.starts_with(b"#!"),
        "the script must start with #!, as in #!/bin/sh",
    );
    flaws.add_if(
        text.iter().take_while(|&&byte| byte != b'\n').count() > MAX_PATH_BYTES,
        format_args!("the script's #! line is over the limit of {MAX_PATH_BYTES} bytes"),
    );
}

fn check_values(
    arguments: &[ByteString],
    variables: &[(ByteString, ByteString)],
    flaws: &mut Flaws,
) {
    flaws.add_if(
        arguments.len() + variables.len() > MAX_ARGUMENTS_AND_VARIABLES,
        format_args!(
            "a job has at most {MAX_ARGUMENTS_AND_VARIABLES} arguments and variables together"
        ),
    );

    let is_bad_variable = |(name, value): &(ByteString, ByteString)| {
        name.is_empty() || name.contains(&0) || name.contains(&b'=') || value.contains(&0)
    };
    flaws.add_if(
        arguments.iter().any(|word| word.contains(&0)) || variables.iter().any(is_bad_variable),
        "an argument or a variable holds a NUL, or a variable's name is empty or holds `=`",
    );
}

/// Slurm's variables that repeat an option, and that are set only if it was given.
fn option_variables(submission: &Submission) -> Vec<(ByteString, ByteString)> {
    let count = |count: Option<u32>| count.map(|count| count.to_string().into());
    let text = |text: &Option<String>| text.clone().map(ByteString::from);
    let directory = submission.submit_directory.as_ref();

    let variables = [
        (
            "SLURM_SUBMIT_DIR",
            Some(directory.unwrap_or(&submission.directory).clone()),
        ),
        ("SLURM_JOB_DEPENDENCY", text(&submission.dependency)),
        ("SLURM_CPUS_PER_TASK", count(submission.cpus_per_task)),
        ("SLURM_CPUS_PER_GPU", count(submission.cpus_per_gpu)),
        ("SLURM_NTASKS_PER_CORE", count(submission.tasks_per_core)),
        (
            "SLURM_NTASKS_PER_SOCKET",
            count(submission.tasks_per_socket),
        ),
        ("SLURM_THREADS_PER_CORE", count(submission.threads_per_core)),
        ("SLURM_GPUS", text(&submission.gpus)),
        ("SLURM_GPUS_PER_NODE", text(&submission.gpus_per_node)),
        ("SLURM_GPUS_PER_TASK", text(&submission.gpus_per_task)),
    ];
    let given = |(name, value): (&str, Option<ByteString>)| {
        Some((name.into(), value.filter(|value| !value.contains(&0))?))
    };
    variables.into_iter().filter_map(given).collect()
}
