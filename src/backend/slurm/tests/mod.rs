//! The whole back end, with its store, against a fake Slurm.

mod fake;

use std::{
    sync::{Arc, MutexGuard},
    time::Duration,
};

use fake::{Cluster, FakeJob, FakeSlurm};
use tempfile::TempDir;
use tokio::time::{sleep, timeout};
use wikigate_core::{
    actor::Actor,
    job::{Command, Job, PendingReason, Phase, TaskList},
};
use wikigate_host::lock;
use wikigate_slurm::Slurm;

use super::SlurmBackend;
use crate::{
    config::{Seconds, Settings},
    service::{Services, Tasks, jobs::JobError},
    store::Store,
};

struct Site {
    slurm: Arc<FakeSlurm>,
    services: Services,
    _running: (Tasks, TempDir),
}

impl Site {
    /// Each job has its CPUs and its licences. They are submitted once the gateway is ready.
    async fn with(jobs: &[(u64, &str)]) -> Self {
        let folder = TempDir::new().unwrap();
        let store = Store::open(None, folder.path(), "test").await.unwrap();
        let mut settings = Settings::default();
        settings.slurm = true;
        settings.poll_interval = Seconds(Duration::from_millis(50));
        let services = Services::open(settings, store, "a token for the tests", "test".to_owned())
            .await
            .unwrap();

        let slurm = Arc::new(FakeSlurm::default());
        services.jobs.attach(None, |handles| {
            Arc::new(SlurmBackend::driving(
                Slurm::new(slurm.clone()),
                services.settings.clone(),
                handles,
            ))
        });
        let site = Self {
            slurm,
            _running: (services.run().await.unwrap(), folder),
            services,
        };
        site.wait(|| site.services.jobs.require_fresh().is_ok())
            .await;
        assert_eq!(site.cluster().reservations, ["wikigate"]);

        for (&(cpus, licences), id) in jobs.iter().zip(1..) {
            let fields = [
                ("NumCPUs", cpus.to_string()),
                ("Licenses", licences.to_owned()),
                ("Priority", "7".to_owned()),
            ];
            let job = FakeJob {
                fields: fields.map(|(name, value)| (name.to_owned(), value)).into(),
                ..FakeJob::default()
            };
            site.cluster().jobs.insert(id.to_string(), job);
        }
        site.wait(|| site.services.jobs.jobs().unwrap().all.len() == jobs.len())
            .await;
        site
    }

    fn cluster(&self) -> MutexGuard<'_, Cluster> {
        lock(&self.slurm.0)
    }

    /// Some fields of a job as Slurm has them, between bars.
    fn in_slurm(&self, id: u32, fields: &[&str]) -> String {
        let job = self.cluster().jobs[&id.to_string()].clone();
        fields
            .iter()
            .map(|field| job.get(field))
            .collect::<Vec<_>>()
            .join("|")
    }

    fn job(&self, id: u32) -> Arc<Job> {
        self.services
            .jobs
            .jobs()
            .unwrap()
            .all
            .get(&id.into())
            .unwrap()
            .clone()
    }

    async fn order(&self, id: u32, command: Command) -> Result<(), JobError> {
        self.services
            .jobs
            .command(Actor::Gateway, id.into(), command)
            .await
    }

    async fn start(&self, id: u32, tasks: &[(&str, u64)]) -> Result<(), JobError> {
        let tasks = tasks
            .iter()
            .map(|(node, count)| (node.parse().unwrap(), *count));
        let tasks = TaskList::new(tasks.collect());
        self.order(
            id,
            Command::Start {
                tasks,
                comment: None,
            },
        )
        .await
    }

    async fn wait(&self, holds: impl Fn() -> bool) {
        let waiting = async {
            while !holds() {
                sleep(Duration::from_millis(10)).await;
            }
        };
        timeout(Duration::from_secs(60), waiting).await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_job_is_gated_again_once_it_runs_and_gets_its_request_back_after_a_requeue() {
    let site = Site::with(&[(1, "solver,wikigate")]).await;
    let fields = ["ReqNodeList", "Licenses", "Priority"];

    site.start(1, &[("n2", 1)]).await.unwrap();
    site.wait(|| site.in_slurm(1, &fields) == "n2|solver,wikigate|7")
        .await;
    assert_eq!(site.job(1).phase, Phase::Running);
    assert_eq!(site.job(1).licences, [("solver".to_owned(), 1)]);
    assert!(site.order(1, Command::Hold).await.is_err());

    site.order(1, Command::Preempt).await.unwrap();
    site.wait(|| site.job(1).phase == Phase::Pending && site.job(1).hold.is_none())
        .await;
    assert_eq!(site.in_slurm(1, &fields), "|solver,wikigate|7");
    assert!(!site.cluster().log.iter().any(|line| line.contains("hold")));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_start_whose_answer_is_lost_keeps_its_room_and_is_confirmed_by_asking_for_that_job_alone()
{
    let site = Site::with(&[(4, "wikigate"), (1, "wikigate")]).await;
    site.cluster().is_busy = true;
    site.cluster().loses_answer = true;

    assert!(matches!(
        site.start(1, &[("n1", 4)]).await,
        Err(JobError::Unavailable(_))
    ));
    assert!(matches!(
        site.start(2, &[("n1", 1)]).await,
        Err(JobError::PlacementError(_))
    ));

    site.cluster().log.clear();
    site.cluster().is_busy = false;
    site.wait(|| site.in_slurm(1, &["Licenses"]) == "wikigate")
        .await;
    let log = site.cluster().log.clone();
    let mut probes = log
        .iter()
        .filter(|line| line.contains("--array"))
        .peekable();
    assert!(probes.peek().is_some() && probes.all(|line| line.ends_with("--jobs=1")));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hold_and_a_release_show_at_once() {
    let site = Site::with(&[(1, "wikigate")]).await;

    site.order(1, Command::Hold).await.unwrap();
    assert_eq!(site.job(1).hold, Some(PendingReason::Administrator));
    assert!(matches!(
        site.start(1, &[("n1", 1)]).await,
        Err(JobError::Held(..))
    ));

    site.order(1, Command::Release).await.unwrap();
    assert_eq!(site.job(1).hold, None);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_first_start_under_a_limit_wins_whatever_its_id() {
    let site = Site::with(&[(1, "solver,wikigate"), (1, "solver,wikigate")]).await;
    assert!(site.job(1).competes_for_limit && site.job(2).hold.is_none());

    site.start(2, &[("n1", 1)]).await.unwrap();
    let lost = site.start(1, &[("n1", 1)]).await;
    assert!(matches!(
        lost,
        Err(JobError::Held(_, PendingReason::Limit("Licenses")))
    ));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_uneven_layout_is_fenced_and_the_next_start_on_its_nodes_waits_for_that() {
    let site = Site::with(&[(5, "wikigate"), (1, "wikigate")]).await;
    site.cluster().is_busy = true;

    site.start(1, &[("n1", 1), ("n2", 4)]).await.unwrap();
    site.start(2, &[("n1", 1)]).await.unwrap();
    assert!(
        site.cluster()
            .log
            .iter()
            .any(|line| line.contains("Nodes=n1 CoreCnt=3"))
    );
    assert_eq!(site.in_slurm(2, &["Licenses", "ReqNodeList"]), "wikigate|");

    site.cluster().is_busy = false;
    site.wait(|| site.job(2).phase == Phase::Running).await;
    assert_eq!(site.cluster().reservations, ["wikigate"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_missing_reservation_is_made_again_and_the_job_that_escaped_is_counted() {
    let site = Site::with(&[(1, "wikigate")]).await;

    site.cluster().reservations.clear();
    site.wait(|| site.job(1).phase == Phase::Running && !site.cluster().reservations.is_empty())
        .await;

    let mut registry = prometheus_client::registry::Registry::default();
    site.services.jobs.register_metrics(&mut registry);
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry).unwrap();
    assert!(text.contains("job_starts_unscheduled_total 1\n"), "{text}");
}
