//! Puts a new job on the queue, for `submit` or for a `run` that is outside any job.

use std::{ffi::OsStr, path::Path};

use anyhow::Result;
use reqwest::{Method, blocking::RequestBuilder};
use wikigate_wire::launch::Context;

use super::{
    inherited::login,
    options::{Layout, Resources},
};
use crate::{
    api::{Submission, Submitted},
    client::Client,
};

/// A job without a script, which waits for its `run` to start the ranks.
pub(super) struct JobOfRanks<'a> {
    pub program: &'a OsStr,
    pub layout: &'a Layout,
    pub resources: &'a Resources,
    pub context: &'a Context,
    pub user: Option<&'a str>,
    pub overcommit: bool,
}

impl JobOfRanks<'_> {
    /// Returns the new job's id.
    pub fn submit(self, client: &Client) -> Result<String> {
        let name = Path::new(self.program).file_name().unwrap_or_default();
        let mut submission = Submission {
            user: self.user.map(str::to_owned),
            directory: self.context.directory.clone(),
            gid: self.context.gid,
            ..self
                .resources
                .submission(self.layout, &name.to_string_lossy())
        };
        if self.overcommit {
            submission.tasks = None;
            submission.tasks_per_node = None;
        }
        send(client, submission)
    }
}

/// Returns the id of the new job, or the number of the new array.
pub(super) fn send(client: &Client, mut submission: Submission) -> Result<String> {
    let request = request(client, &mut submission)?;
    Ok(client.json::<Submitted>(request)?.id)
}

/// Fails if the gateway would refuse the job.
pub(super) fn check(client: &Client, submission: &mut Submission) -> Result<()> {
    submission.test_only = true;
    client.send(request(client, submission)?).map(drop)
}

fn request(client: &Client, submission: &mut Submission) -> Result<RequestBuilder> {
    client.require_identity()?;
    submission.login = login()?;
    let system = rustix::system::uname();
    submission.submit_host = Some(system.nodename().to_string_lossy().into_owned());

    Ok(client
        .request(Method::POST, &["v1", "jobs"])
        .json(submission))
}
