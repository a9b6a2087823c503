//! The commands that put jobs on the gateway's own queue, with sbatch's and srun's options.

mod directives;
mod options;
mod run;
mod step_name;
mod submit;

use std::{collections::BTreeMap, env, path::Path};

use anyhow::{Context, Result, anyhow};
use nix::{
    sys::stat::{Mode, umask},
    unistd::{User, geteuid},
};
pub(super) use options::megabytes;
use reqwest::Method;
pub(super) use run::Run;
pub(super) use submit::Submit;

use crate::{
    api::{Submission, Submitted},
    client::Client,
};

/// What a job or a step inherits from this command.
struct Inherited {
    directory: String,
    environment: BTreeMap<String, String>,
    umask: u32,
}

impl Inherited {
    /// Call it before any thread starts: the mask can only be read by setting it.
    ///
    /// `user` is the one that the job is to run as, if one is named. Another user than the caller
    /// gets none of the caller's variables, which may hold passwords.
    fn capture(directory: Option<&Path>, user: Option<&str>) -> Result<Self> {
        let is_callers_own = user.is_none() || user == login()?.as_deref();

        let mask = umask(Mode::empty());
        umask(mask);

        let directory = std::path::absolute(directory.unwrap_or(Path::new(".")))
            .context("cannot tell the current folder")?;
        let directory = directory.into_os_string().into_string();

        Ok(Self {
            directory: directory
                .map_err(|path| anyhow!("the folder {path:?} is not named in UTF-8"))?,
            environment: match is_callers_own {
                true => environment()?,
                false => BTreeMap::new(),
            },
            umask: mask.bits(),
        })
    }
}

fn environment() -> Result<BTreeMap<String, String>> {
    let mut environment = BTreeMap::new();
    for (name, value) in env::vars_os() {
        let name = name.to_string_lossy().into_owned();
        if is_passed_on(&name) {
            let value = value
                .into_string()
                .map_err(|_| anyhow!("the variable {name} is not UTF-8: unset it"))?;
            environment.insert(name, value);
        }
    }
    Ok(environment)
}

/// Our own variables hold tokens and keys, or describe the job that this command runs in.
fn is_passed_on(name: &str) -> bool {
    let is_ours = name.starts_with("WIKIGATE_") && name != "WIKIGATE_URL";
    !is_ours
        && !matches!(
            name,
            "PMI_FD" | "PMI_RANK" | "PMI_SIZE" | "PMI_SPAWNED" | "PMIX_MCA_gds"
        )
}

fn login() -> Result<Option<String>> {
    Ok(User::from_uid(geteuid())?.map(|user| user.name))
}

/// Returns the new job's id.
fn send(client: &Client, mut submission: Submission) -> Result<String> {
    client.require_identity()?;
    submission.login = login()?;

    let request = client
        .request(Method::POST, &["v1", "jobs"])
        .json(&submission);
    Ok(client.json::<Submitted>(request)?.id)
}
