use std::{
    env,
    ffi::OsString,
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use reqwest::{Method, StatusCode};
use tokio::time::{Instant, sleep_until};
use wikigate_agent::launch::root::{self, JOB_ACCESS_VARIABLE, Signals};
use wikigate_pmi::Program;
use wikigate_wire::{
    self as wire, Connection, Connector, Encoded, GatewayRequest, RefusalKind,
    launch::{self, JobAccess, Permit, Ranks, StepRequest},
};

use super::{
    inherited,
    new_job::JobOfRanks,
    options::{Layout, Resources},
    step_name,
};
use crate::{
    cli::{Remote, output::printable},
    client::{Client, RequestError},
};

const ANSWER_WITHIN: Duration = Duration::from_secs(30);
const ASK_AGAIN: Duration = Duration::from_secs(1);

/// Inside a job, the ranks run on that job's nodes. Anywhere else, they are a job of their own.
#[derive(Args)]
pub struct Run {
    /// The program, and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    layout: Layout,
    /// Allow more ranks than the job has tasks; a new job then takes one task on each node
    #[arg(short = 'O', long)]
    overcommit: bool,
    /// Start each line of output with its rank
    #[arg(short, long)]
    label: bool,
    /// Send the program to the nodes first
    #[arg(long)]
    bcast: bool,
    /// Run as this user, which needs the admin role [default: yourself]
    #[arg(long, visible_alias = "uid", value_name = "NAME")]
    user: Option<String>,
    #[command(flatten)]
    resources: Resources,
    #[command(flatten)]
    remote: Remote,
}

/// The job that the ranks run in, and the way to ask the gateway for its steps.
enum Job {
    Surrounding(JobAccess),
    Own { client: Arc<Client>, id: String },
}

impl Run {
    pub fn run(self) -> Result<ExitCode> {
        let access_file = env::var_os(JOB_ACCESS_VARIABLE).map(PathBuf::from);
        let access = access_file.as_deref().map(read_access).transpose()?;
        let context = inherited::capture(self.layout.chdir.as_deref(), self.user.as_deref())?;
        let executable = self
            .bcast
            .then(|| which::which(&self.command[0]))
            .transpose();
        let executable =
            executable.with_context(|| format!("cannot send {}", self.command[0].display()))?;
        let mut request = self.step_request(context, executable.as_deref(), access.is_some())?;

        let job_folder = access_file.as_deref().and_then(Path::parent);
        let counted = job_folder
            .map(|folder| step_name::next(folder, &request.context.directory, &self.command))
            .transpose()
            .inspect_err(|_| {
                // Without the note, a node's full disk would be the job's failure. There is no other way to tell.
                let _ = job_folder.map(|folder| root::note_fault(folder, None));
            })
            .context("cannot count this command among the job's")?;
        if let Some(counted) = &counted {
            request.ranks.name = Some(counted.name);
            request.ranks.has_twin = counted.has_twin;
        }

        let directory = request.context.directory.as_path();
        let options = root::Options {
            label: self.label,
            exists_here: directory.is_dir()
                && (self.bcast
                    || which::which_in(&self.command[0], env::var_os("PATH"), directory).is_ok()),
            executable,
            job_folder: job_folder.map(Path::to_owned),
        };

        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()?;
        let signals = runtime.block_on(async { Signals::catch(access.is_some()) })?;
        let job = match access {
            Some(access) => Job::Surrounding(access),
            None => self.submit(&request)?,
        };

        let status = runtime.block_on(run_in(&job, request, options, signals));
        // A read of the standard input may never return.
        runtime.shutdown_background();
        Ok(status?.into())
    }

    fn step_request(
        &self,
        context: launch::Context,
        executable: Option<&Path>,
        is_inside_job: bool,
    ) -> Result<StepRequest> {
        let mut node_count = None;
        let mut hostlist = None;
        if is_inside_job {
            if let Some(option) = self
                .resources
                .first_given()
                .or(self.user.as_ref().map(|_| "--user"))
            {
                bail!("{option} is for a new job, and this command runs inside one");
            }
            let is_one_count = self.layout.nodes.is_none_or(|(least, most)| least == most);
            ensure!(is_one_count, "inside a job, --nodes takes one count");

            node_count = self.layout.nodes.map(|(count, _)| count);
            hostlist = self.layout.nodelist.clone();
        }

        let program = Program {
            command: self
                .command
                .iter()
                .map(|word| word.clone().into_vec().into())
                .collect(),
            ranks: self.layout.ntasks.unwrap_or(0),
            directory: None,
        };
        Ok(StepRequest {
            context,
            ranks: Ranks {
                programs: vec![program],
                executable: executable.map(root::describe_executable).transpose()?,
                ends_job: !is_inside_job,
                ..Ranks::default()
            },
            node_count,
            hostlist,
            overcommit: self.overcommit,
        })
    }

    fn submit(&self, request: &StepRequest) -> Result<Job> {
        let job = JobOfRanks {
            program: &self.command[0],
            layout: &self.layout,
            resources: &self.resources,
            context: &request.context,
            user: self.user.as_deref(),
            overcommit: self.overcommit,
        };

        let client = Arc::new(self.remote.client()?);
        let id = job.submit(&client)?;
        Ok(Job::Own { client, id })
    }
}

fn read_access(path: &Path) -> Result<JobAccess> {
    let bytes = std::fs::read(path).with_context(|| {
        format!("{JOB_ACCESS_VARIABLE} names a job that has ended, or that is another user's")
    })?;
    Ok(serde_json::from_slice(&bytes)?)
}

async fn run_in(
    job: &Job,
    request: StepRequest,
    options: root::Options,
    mut signals: Signals,
) -> Result<u8> {
    let permit = tokio::select! {
        permit = job.permit(&request) => permit,
        status = signals.next_status() => {
            job.withdraw().await;
            return Ok(status);
        }
    };
    if permit.is_err() {
        job.withdraw().await;
    }

    root::run(request, permit?, options, signals, async |request| {
        job.permit(request).await
    })
    .await
}

impl Job {
    /// Waits for as long as the job waits to start, or as no gateway answers.
    async fn permit(&self, request: &StepRequest) -> Result<Permit> {
        let mut last_said = String::new();
        loop {
            let asked_at = Instant::now();
            let why = match self.ask(request).await? {
                Ok(permit) => return Ok(permit),
                Err(why) => why,
            };

            if why != last_said {
                eprintln!("wikigate: {}", printable(&why));
                last_said = why;
            }
            // The gateway holds a waiting job's request for longer than this.
            sleep_until(asked_at + ASK_AGAIN).await;
        }
    }

    /// The inner error says what is being waited for.
    async fn ask(&self, request: &StepRequest) -> Result<Result<Permit, String>> {
        match self {
            Self::Surrounding(access) => ask_as_job(access, request).await,
            Self::Own { client, id } => {
                let body = Encoded::new(request)?.bytes().to_vec();
                let client = client.clone();
                let id = id.clone();
                tokio::task::spawn_blocking(move || ask_as_user(&client, &id, body)).await?
            }
        }
    }

    /// Cancels a job of its own that never got its ranks.
    async fn withdraw(&self) {
        let Self::Own { client, id } = self else {
            return;
        };

        let client = client.clone();
        let request = client.request(Method::POST, &["v1", "jobs", id, "cancel"]);
        // If this fails, the job has ended already, or the gateway will cancel it by itself.
        let _ = tokio::task::spawn_blocking(move || client.send(request).map(drop)).await;
    }
}

fn ask_as_user(client: &Client, id: &str, body: Vec<u8>) -> Result<Result<Permit, String>> {
    let request = client.request(Method::POST, &["v1", "jobs", id, "steps"]);
    let response = match client.send(request.body(body)) {
        Err(error) if error.downcast_ref().is_some_and(RequestError::may_pass) => {
            return Ok(Err(format!("job {id} waits for the gateway: {error}")));
        }
        response => response?,
    };
    if response.status() == StatusCode::ACCEPTED {
        return Ok(Err(format!(
            "job {id} waits to start: see `wikigate why {id}`"
        )));
    }

    Ok(Ok(Encoded::from_bytes(response.bytes()?).decode()?))
}

async fn ask_as_job(access: &JobAccess, request: &StepRequest) -> Result<Result<Permit, String>> {
    let connector = Connector::anonymous(&access.authority)?;
    let introduction = GatewayRequest::JobStep {
        attempt: access.attempt,
        secret: access.secret.clone(),
    };

    let mut problem = String::new();
    for gateway in &access.gateways {
        let asking = async {
            let mut connection = Connection::to_gateway(&connector, gateway).await?;
            connection.call::<()>(&introduction).await?;
            connection.call(request).await
        };
        match wire::within(ANSWER_WITHIN, asking).await {
            Ok(permit) => return Ok(Ok(permit)),
            Err(error) if error.is_refusal(RefusalKind::Denied) => return Err(error.into()),
            Err(error) => problem = format!("waiting for the gateway at {gateway}: {error}"),
        }
    }
    Ok(Err(problem))
}
