//! What a job or a step inherits from the command that asks for it.

use std::{env, path::Path};

use anyhow::{Context as _, Result};
use nix::{
    sys::stat::{Mode, umask},
    unistd::{User, getegid, geteuid},
};
use wikigate_agent::launch::{rlimits, root::DEFAULT_THREADS_VARIABLE};
use wikigate_core::byte_string::ByteString;
use wikigate_wire::launch::Context;

/// Call it before any thread starts: the mask can only be read by setting it.
///
/// `user` is the one that the job is to run as, if one is named. Another user than the caller
/// gets neither the caller's group and limits nor its variables, which may hold passwords.
pub(super) fn capture(directory: Option<&Path>, user: Option<&str>) -> Result<Context> {
    let mask = umask(Mode::empty());
    umask(mask);

    let directory = std::path::absolute(directory.unwrap_or(Path::new(".")))
        .context("cannot tell the current folder")?;
    let mut context = Context {
        directory: directory.into(),
        umask: mask.bits(),
        ..Context::default()
    };

    if user.is_none() || user == login()?.as_deref() {
        context.environment = environment();
        context.gid = Some(getegid().as_raw());
        context.rlimits = rlimits::current()?;
    }
    Ok(context)
}

/// A job that is submitted from inside another must not inherit that one's size and place.
pub(super) fn leave_surrounding_job(context: &mut Context) {
    let is_inside_job = env::var_os("SLURM_JOB_ID").is_some();
    let has_default_threads =
        env::var_os(DEFAULT_THREADS_VARIABLE) == env::var_os("OMP_NUM_THREADS");

    context.environment.retain(|(name, _)| match &name[..] {
        b"SLURM_CONF" => true,
        b"OMP_NUM_THREADS" => !has_default_threads,
        name if name.starts_with(b"SLURM_") => !is_inside_job,
        name => name != DEFAULT_THREADS_VARIABLE.as_bytes(),
    });
}

pub(super) fn login() -> Result<Option<String>> {
    Ok(User::from_uid(geteuid())?.map(|user| user.name))
}

fn environment() -> Vec<(ByteString, ByteString)> {
    env::vars_os()
        .filter(|(name, _)| is_passed_on(&name.to_string_lossy()))
        .map(|(name, value)| (name.into(), value.into()))
        .collect()
}

/// Our own variables hold tokens and keys, or describe the job that this command runs in.
fn is_passed_on(name: &str) -> bool {
    let is_ours =
        name.starts_with("WIKIGATE_") && !matches!(name, "WIKIGATE_URL" | DEFAULT_THREADS_VARIABLE);
    !is_ours
        && !matches!(
            name,
            "PMI_FD" | "PMI_RANK" | "PMI_SIZE" | "PMI_SPAWNED" | "PMIX_MCA_gds"
        )
}
