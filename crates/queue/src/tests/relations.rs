//! Arrays and dependencies.

use wikigate_core::job::{Modification, PendingReason};

use super::*;

const CANCEL: Command = Command::Cancel {
    timed_out: false,
    comment: None,
};

fn task(array: JobId, index: u32) -> JobId {
    JobId {
        task: Some(index),
        ..array
    }
}

fn new_job(array: Option<&str>, dependency: &str) -> NewJob {
    NewJob {
        array: array.map(|indexes| indexes.parse().unwrap()),
        dependency: dependency.parse().unwrap(),
        ..script_job(tasks(1)).into()
    }
}

impl Cluster {
    fn add(&mut self, array: Option<&str>, dependency: &str) -> JobId {
        let id = self.queue.submit(new_job(array, dependency), self.now);
        self.settle();
        id.unwrap()
    }

    fn finish(&mut self, job: JobId, status: u8) {
        let node = self.job(job).allocation.hostlist();
        self.report_stopped(&node, job, exited(status));
        self.settle();
    }

    fn running(&self) -> Vec<JobId> {
        let active = self.queue.records().filter(|it| it.phase().is_active());
        active.map(Record::id).collect()
    }
}

#[test]
fn an_array_runs_no_more_tasks_than_its_limit_and_holds_up_no_other_job() {
    let mut cluster = Cluster::new();
    let array = cluster.add(Some("1-7:2%2"), "");
    let other = cluster.add(None, "");

    assert_eq!(cluster.running(), [task(array, 1), task(array, 3), other]);
    assert_eq!(
        cluster.job(task(array, 5)).hold,
        Some(PendingReason::ArrayLimit(2))
    );

    cluster.finish(task(array, 3), 0);
    assert_eq!(cluster.running(), [task(array, 1), task(array, 5), other]);
}

#[test]
fn a_scheduler_is_offered_only_as_many_tasks_as_may_start() {
    let mut cluster = Cluster::with_scheduler();
    let array = cluster.add(Some("0-3%2"), "");
    let offered = |cluster: &Cluster| -> Vec<_> {
        let jobs = (0..4).map(|index| cluster.job(task(array, index)));
        let idle = jobs.filter(|job| job.phase == Phase::Pending && job.hold.is_none());
        idle.filter_map(|job| job.id.task).collect()
    };
    assert_eq!(offered(&cluster), [0, 1]);

    cluster.command(task(array, 0), Command::Hold).unwrap();
    cluster.start_on(task(array, 1), &[("n1", 1)]).unwrap();
    cluster.settle();
    assert_eq!(offered(&cluster), [2]);

    cluster.start_on(task(array, 2), &[("n1", 1)]).unwrap();
    assert!(cluster.start_on(task(array, 3), &[("n1", 1)]).is_err());
}

#[test]
fn each_kind_of_dependency_follows_how_its_job_ends() {
    let broken = Some(PendingReason::DependencyNeverSatisfied);
    for (kind, status, hold) in [
        ("afterany", 1, None),
        ("afterok", 0, None),
        ("afterok", 1, broken.clone()),
        ("afternotok", 0, broken),
        ("afternotok", 1, None),
    ] {
        let mut cluster = Cluster::new();
        let first = cluster.add(None, "");
        let second = cluster.add(None, &format!("{kind}:{first}"));
        assert_eq!(cluster.job(second).hold, Some(PendingReason::Dependency));

        cluster.finish(first, status);
        assert_eq!(cluster.job(second).hold, hold, "{kind} {status}");
        assert_eq!(cluster.phase(second).is_active(), hold.is_none());
    }
}

#[test]
fn a_delay_counts_from_the_start_of_the_other_job() {
    let mut cluster = Cluster::new();
    let first = cluster.add(None, "");
    cluster.pass(30, &NODES);

    let second = cluster.add(None, &format!("after:{first}+1"));
    cluster.pass(29, &NODES);
    assert_eq!(cluster.job(second).hold, Some(PendingReason::BeginTime));

    cluster.pass(1, &NODES);
    assert_eq!(cluster.phase(second), Phase::Running);
}

#[test]
fn a_failed_task_counts_after_it_is_forgotten_and_the_gateway_has_restarted() {
    let mut cluster = Cluster::new();
    let array = cluster.add(Some("1-2"), "");
    let on_success = cluster.add(None, &format!("afterok:{array}"));
    let on_failure = cluster.add(None, &format!("afternotok:{array}"));
    cluster.command(on_success, Command::Hold).unwrap();

    cluster.finish(task(array, 1), 1);
    cluster.pass(602, &NODES);
    assert!(cluster.queue.record(task(array, 1)).is_err());
    cluster.reload();
    NODES.iter().for_each(|node| cluster.link(node, 0));

    cluster.finish(task(array, 2), 0);
    cluster.command(on_success, Command::Release).unwrap();
    let hold = cluster.job(on_success).hold;
    assert_eq!(hold, Some(PendingReason::DependencyNeverSatisfied));
    assert_eq!(cluster.running(), [on_failure]);
}

#[test]
fn a_task_waits_only_for_its_counterpart() {
    let mut cluster = Cluster::new();
    let first = cluster.add(Some("1-2"), "");
    let second = cluster.add(Some("1-2"), &format!("aftercorr:{first}"));

    cluster.finish(task(first, 2), 0);

    assert_eq!(cluster.running(), [task(first, 1), task(second, 2)]);
}

#[test]
fn a_dependency_names_only_known_jobs_and_a_task_also_by_its_own_number() {
    let mut cluster = Cluster::new();
    let array = cluster.add(Some("4-6"), "");

    let waiting = cluster.add(None, &format!("afterok:{}", array.number + 2));
    assert_eq!(
        cluster.job(waiting).dependency,
        format!("afterok:{array}_5")
    );

    let refusal = cluster.queue.submit(new_job(None, "afterok:99"), NOW);
    assert!(refusal.unwrap_err().to_string().contains("no job 99"));
    let on_itself = Modification::Dependency(waiting.to_string());
    assert!(
        cluster
            .command(waiting, Command::Modify(vec![on_itself]))
            .is_err()
    );
}

#[test]
fn a_hopeless_job_is_cancelled_if_it_asks_for_that_and_so_are_those_behind_it() {
    let mut cluster = Cluster::new();
    let first = cluster.add(None, "");
    let mut last = first;
    for _ in 0..3 {
        let mut job = new_job(None, &format!("afterok:{last}"));
        job.dependency.cancels_if_broken = true;
        last = cluster.queue.submit(job, NOW).unwrap();
    }

    cluster.finish(first, 1);

    assert_eq!(cluster.phase(last), Phase::Removed);
}

/// Each job's rules are checked at its start against a plain reading of all records.
#[test]
fn under_random_events_no_job_starts_too_soon_and_none_is_left_waiting() {
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut cluster = Cluster::new();
        let mut awaited = BTreeMap::new();

        for _ in 0..80 {
            let ids: Vec<_> = cluster.queue.records().map(Record::id).collect();
            let before = cluster.running();
            let chosen = random.choice(&ids).copied();

            let mut submitted = None;
            match (random.u8(..10), chosen) {
                (0..3, _) | (_, None) => {
                    let array = random.bool().then_some("0-4%2");
                    let target = chosen.filter(|_| random.bool()).map(|id| id.number);
                    let dependency = match (target, random.bool()) {
                        (Some(number), _) => format!("afterany:{number}"),
                        (None, true) => "singleton".into(),
                        (None, false) => String::new(),
                    };
                    let id = cluster.queue.submit(new_job(array, &dependency), NOW);
                    submitted = Some((id.unwrap().number, target));
                }
                (3, Some(id)) => drop(cluster.command(id, CANCEL)),
                (4, Some(id)) => drop(cluster.command(id.number.into(), Command::Requeue)),
                _ => end_one(&mut cluster, random.choice(&before)),
            }

            if random.u8(..5) == 0 {
                cluster.queue.settle(NOW);
                cluster.queue.roll_back();
            } else {
                awaited.extend(submitted);
            }
            settle_fully(&mut cluster);
            check_starts(&cluster, &before, &awaited);
        }

        while let Some(id) = cluster.running().pop() {
            end_one(&mut cluster, Some(&id));
            settle_fully(&mut cluster);
        }
        assert!(
            cluster.queue.records().all(|it| it.phase().is_over()),
            "seed {seed}"
        );
    }
}

fn end_one(cluster: &mut Cluster, id: Option<&JobId>) {
    if let Some(&id) = id {
        let node = cluster.job(id).allocation.hostlist();
        let attempt = cluster.queue.record(id).unwrap().attempt();
        let findings = match cluster.phase(id) {
            Phase::Completing => Findings::default(),
            _ => exited(0),
        };
        cluster.report(&node, vec![progress(attempt, true, findings)]);
    }
}

fn settle_fully(cluster: &mut Cluster) {
    cluster.settle();
    while cluster.queue.has_work() {
        cluster.settle();
    }
}

fn check_starts(cluster: &Cluster, before: &[JobId], awaited: &BTreeMap<u32, Option<u32>>) {
    let running = cluster.running();
    let records = || cluster.queue.records();

    for &id in running.iter().filter(|id| !before.contains(id)) {
        let siblings = running.iter().filter(|other| other.number == id.number);
        assert!(siblings.count() <= 2);

        let mut targets = records().filter(|it| Some(it.number) == awaited[&id.number]);
        assert!(targets.all(|it| it.phase().is_over()));

        if cluster.queue.record(id).unwrap().dependency.is_some() {
            let mut earlier = records().filter(|it| it.id() < id);
            assert!(earlier.all(|it| it.phase().is_over()), "singleton {id}");
        }
    }
}
