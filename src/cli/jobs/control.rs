use anyhow::{Result, ensure};
use reqwest::{Method, StatusCode};
use wikigate_core::job::JobId;

use super::ids::JobIds;
use crate::{
    api::Job,
    cli::{Remote, output},
    client::{Client, RequestError},
};

#[derive(clap::Args)]
pub struct Control {
    /// Ids such as 4182, or 4183_7 and 4183_[7-9] for tasks of an array
    #[arg(required = true, value_name = "JOB", value_parser = JobIds::parse)]
    jobs: Vec<JobIds>,
    #[command(flatten)]
    remote: Remote,
}

impl Control {
    pub fn run(self, route: &str, done: &str) -> Result<()> {
        send_to_each(&self.remote.client()?, &JobIds::all(self.jobs), route, done)
    }
}

/// `route` ends the path of the request, and `done` is its past participle.
pub fn send_to_each(client: &Client, jobs: &[JobId], route: &str, done: &str) -> Result<()> {
    let mut refused = 0;

    for (index, id) in jobs.iter().enumerate() {
        let request = client.request(Method::POST, &["v1", "jobs", &id.to_string(), route]);
        match client.send(request) {
            Ok(response) => {
                // The command has taken effect, even if the job is gone or the reply is cut off.
                let is_saving = response.json().is_ok_and(|job: Job| job.checkpoint_ordered);
                let line = match route {
                    "requeue" if is_saving => format!(
                        "job {id} will be requeued once it is saved, or its save has failed"
                    ),
                    _ => format!("job {id} was {done}"),
                };
                // Output that nobody reads must not keep the other jobs from their command.
                drop(output::line(line));
            }
            Err(error) if jobs.len() > 1 && concerns_one_job(&error) => {
                eprintln!("wikigate: {}", output::printable(&error.to_string()));
                refused += 1;
            }
            Err(error) => return Err(naming_the_rest(error, *id, &jobs[index + 1..])),
        }
    }

    ensure!(
        refused == 0,
        "{refused} of the {} jobs could not be {done}",
        jobs.len()
    );
    Ok(())
}

fn naming_the_rest(error: anyhow::Error, failed: JobId, untried: &[JobId]) -> anyhow::Error {
    if untried.is_empty() {
        return error;
    }

    let untried: Vec<_> = untried.iter().map(JobId::to_string).collect();
    error.context(format!(
        "stopped at job {failed}, and did not try {}",
        untried.join(",")
    ))
}

/// Any other failure, such as a wrong token, would meet the remaining jobs too.
fn concerns_one_job(error: &anyhow::Error) -> bool {
    matches!(
        error.downcast_ref(),
        Some(RequestError::Refused {
            status: StatusCode::NOT_FOUND | StatusCode::CONFLICT,
            ..
        })
    )
}
