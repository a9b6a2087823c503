use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use wikigate_core::{
    import::{self, Format},
    inventory::{Owner, Planner, Pool, Snapshot},
    job::{Hold, JobList, Licence, Omission, Phase},
    time::UnixSeconds,
};

use super::{Conditions, Queue};
use crate::{
    Limits,
    jobs::tests::{jobs, pending},
};

const NOW: UnixSeconds = UnixSeconds(1000);

fn nodes() -> Snapshot {
    let text =
        "NodeName=n1 CPUAlloc=0 CPUTot=64 RealMemory=1000 AllocMem=0 State=IDLE Partitions=batch";
    let import = import::read_live(text, Format::Scontrol).unwrap();

    let empty = Snapshot::default();
    let mut pool = Pool::default();
    let mut planner = Planner::new(&empty, &mut pool, NOW);
    planner.set(&import.rows[0].name, None, 0, |info, _| {
        import.edits[0].apply(info);
        info.owner = Owner::Slurm;
    });
    empty.after(&planner.finish().unwrap().steps, 1)
}

/// The label of the hold of each pending job, or `-`.
fn holds(conditions: &Conditions, records: Value) -> Vec<&'static str> {
    holds_after(&JobList::default(), conditions, records)
}

fn holds_after(published: &JobList, conditions: &Conditions, records: Value) -> Vec<&'static str> {
    let mut queue = Queue::default();
    queue.merge(jobs(records), |_| true, Instant::now());

    let assessed = queue.assess(conditions, &nodes(), published, NOW);
    let pending = assessed.iter().filter(|job| job.phase == Phase::Pending);
    pending
        .map(|job| job.hold.as_ref().map_or("-", Hold::label))
        .collect()
}

fn running(id: u32, more: Value) -> Value {
    let mut record = pending(id, more);
    record["job_state"] = json!("RUNNING");
    record["nodes"] = json!("n1");
    record
}

#[test]
fn an_array_is_offered_task_by_task_within_its_limit() {
    let records = json!([
        running(9, json!({"array_job_id": 5, "array_task_id": 1})),
        pending(
            5,
            json!({"array_job_id": 5, "array_task_string": "2,4-8:2%3", "array_max_tasks": 3})
        ),
    ]);
    assert_eq!(
        holds(&Conditions::default(), records),
        ["-", "-", "JobArrayTaskLimit", "JobArrayTaskLimit"]
    );
}

#[test]
fn only_as_many_jobs_are_offered_as_there_are_licences_and_a_job_that_cannot_run_takes_none() {
    let solver = Licence {
        name: "solver".to_owned(),
        total: 3,
        used: 0,
        free: 3,
    };
    let conditions = Conditions {
        licences: [solver].into(),
        ..Conditions::default()
    };

    let records = json!([
        running(1, json!({"licenses": "solver"})),
        pending(2, json!({"licenses": "solver:2", "tasks": 65})),
        pending(3, json!({"licenses": "solver:3"})),
        pending(4, json!({"licenses": "solver:2"})),
        pending(5, json!({"licenses": "solver"})),
        pending(6, json!({})),
    ]);
    assert_eq!(
        holds(&conditions, records),
        ["NoNodes", "Licenses", "-", "Licenses", "-"]
    );
}

#[test]
fn a_job_that_the_scheduler_is_not_offered_keeps_no_licence_from_the_next() {
    let solver = Licence {
        name: "solver".to_owned(),
        total: 1,
        used: 0,
        free: 1,
    };
    let conditions = Conditions {
        licences: [solver].into(),
        ..Conditions::default()
    };
    let omitted = [(1.into(), Omission::TooLarge)].into_iter().collect();
    let published = JobList {
        omitted: Arc::new(omitted),
        ..JobList::default()
    };

    let records = json!([1, 2, 3].map(|id| pending(id, json!({"licenses": "solver"}))));
    assert_eq!(
        holds_after(&published, &conditions, records),
        ["-", "-", "Licenses"]
    );
}

#[test]
fn a_hold_that_the_rules_did_not_mark_is_not_the_schedulers_to_lift() {
    let records = json!([
        pending(1, json!({})),
        pending(
            2,
            json!({"admin_comment": "wikigate: kept for the scheduler"})
        )
    ]);
    assert_eq!(holds(&Conditions::default(), records.clone()), ["-", "-"]);

    let conditions = Conditions {
        rules_mark_jobs: true,
        ..Conditions::default()
    };
    assert_eq!(holds(&conditions, records), ["NotAdopted", "-"]);
}

#[test]
fn the_limits_of_a_user_of_the_accounts_above_and_of_a_qos_hold_jobs_back() {
    let limits = Limits::read(
        "ClusterName=c Account=science UserName= ID=3 ParentAccount=root(1) GrpJobs=N(0) GrpTRES=cpu=8(0),mem=N(0) MaxJobs=\n\
         ClusterName=c Account=physics UserName= ID=4 ParentAccount=science(3) GrpJobs=N(0) MaxJobs=1(0)\n\
         ClusterName=c Account=physics UserName=ada(1000) ID=5 ParentAccount= GrpJobs=N(0) MaxJobs=2(0)\n\
         ClusterName=c Account=physics UserName=grace(1001) ID=6 ParentAccount= GrpJobs=N(0) MaxJobs=1(0)\n\
         QOS=many(2) GrpJobs=N(0) MaxWallPJ=10 Account Limits=No Accounts User Limits= 1001={MaxJobsPU=2(0) MaxTRESPU=cpu=N(0)}",
    );
    let conditions = Conditions {
        limits: Arc::new(limits),
        ..Conditions::default()
    };
    let ada = json!({"user_name": "ada", "account": "physics", "association_id": 5});
    let grace = |cpus: u64, minutes: u64| json!({"user_name": "grace", "account": "physics", "association_id": 6, "qos": "many", "cpus": cpus, "time_limit": minutes});

    let records = json!([
        running(1, ada.clone()),
        pending(2, ada.clone()),
        pending(3, ada),
        pending(4, grace(7, 5)),
        pending(5, grace(1, 11)),
        pending(6, grace(1, 5)),
        pending(7, grace(1, 5)),
        pending(8, grace(1, 5)),
    ]);
    let expected = [
        "-",
        "AssocMaxJobsLimit",
        "AssocGrpCpuLimit",
        "QOSMaxWallDurationPerJobLimit",
        "-",
        "-",
        "QOSMaxJobsPerUserLimit",
    ];
    assert_eq!(holds(&conditions, records), expected);
}

#[test]
fn a_dependency_is_met_as_soon_as_the_job_list_shows_it() {
    for (dependency, is_met) in [
        ("afterok:1(unfulfilled)", true),
        ("afterok:2(unfulfilled)", false),
        ("afternotok:2(unfulfilled)", true),
        ("afterany:2(unfulfilled),after:3(unfulfilled)", true),
        ("afterok:1(unfulfilled),afterany:3(unfulfilled)", false),
        ("afterok:3(unfulfilled)?afterok:1(unfulfilled)", true),
        ("afterok:1(failed)", false),
        ("afterok:99(unfulfilled)", false),
        ("after:3+10(unfulfilled)", false),
        ("singleton(unfulfilled)", false),
    ] {
        let records = json!([
            {"job_id": 1, "job_state": "COMPLETED", "exit_code": 0},
            {"job_id": 2, "job_state": "FAILED", "exit_code": 256},
            running(3, json!({})),
            pending(4, json!({"dependency": dependency})),
        ]);
        assert_eq!(
            holds(&Conditions::default(), records),
            [if is_met { "-" } else { "Dependency" }],
            "{dependency}"
        );
    }
}

#[test]
fn a_reading_that_began_before_a_command_does_not_undo_it() {
    let began = Instant::now();
    let read = || jobs(json!([pending(1, json!({}))]));
    let mut queue = Queue::default();
    queue.merge(read(), |_| true, began);

    queue.change(1.into(), began + Duration::from_secs(2), |known| {
        known.job.phase = Phase::Running
    });
    queue.merge(read(), |_| true, began + Duration::from_secs(1));
    assert_eq!(queue.get(1.into()).unwrap().job.phase, Phase::Running);

    queue.merge(Vec::new(), |_| true, began + Duration::from_secs(3));
    assert!(queue.get(1.into()).is_none());
}
