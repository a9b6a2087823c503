use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use wikigate_core::{
    import::{self, Format},
    inventory::{Owner, Planner, Pool, Snapshot},
    job::{Licence, PendingReason, Phase},
    time::UnixSeconds,
};

use super::{Conditions, JobTable};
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

/// For each pending job, the label of its hold, or else `competes` or `-`.
fn holds(conditions: Conditions, records: Value) -> Vec<&'static str> {
    let mut table = JobTable {
        conditions: Arc::new(conditions),
        ..JobTable::default()
    };
    table.merge(jobs(records), |_| true, Instant::now());
    table.assess_all(&nodes(), NOW);

    let jobs = table.jobs().map(|known| &known.job);
    let pending = jobs.filter(|job| job.phase == Phase::Pending);
    pending
        .map(|job| {
            let offered = if job.competes_for_limit {
                "competes"
            } else {
                "-"
            };
            job.hold.as_ref().map_or(offered, PendingReason::label)
        })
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
        holds(Conditions::default(), records),
        ["-", "-", "JobArrayTaskLimit", "JobArrayTaskLimit"]
    );
}

#[test]
fn every_job_that_fits_under_a_limit_is_offered_so_that_the_scheduler_chooses() {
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
        running(1, json!({"licenses": "wikigate,solver"})),
        pending(2, json!({"licenses": "wikigate,solver:2", "tasks": 65})),
        pending(3, json!({"licenses": "wikigate,solver:3"})),
        pending(4, json!({"licenses": "wikigate,solver:2"})),
        pending(5, json!({"licenses": "wikigate,solver"})),
        pending(6, json!({})),
    ]);
    assert_eq!(
        holds(conditions, records),
        ["NoNodes", "Licenses", "competes", "competes", "-"]
    );
}

#[test]
fn holds_and_dependencies_are_slurms_own() {
    let held = |reason: &str, note: &str| json!({"priority": 0, "state_reason": reason, "admin_comment": note});
    let never =
        |terms: &str| json!({"state_reason": "DependencyNeverSatisfied", "dependency": terms});

    for (record, label) in [
        (
            held("JobHeldUser", "[wikigate] the last start failed"),
            "JobHeldUser",
        ),
        (held("JobHeldAdmin", ""), "JobHeldAdmin"),
        (
            held("JobHeldUser", "wikigate: kept for the scheduler"),
            "NotAdopted",
        ),
        (
            json!({"dependency": "afterok:9(unfulfilled)"}),
            "Dependency",
        ),
        (never("afterok:9(failed)"), "DependencyNeverSatisfied"),
        (never(""), "-"),
        (json!({"state_reason": "InvalidAccount"}), "Other"),
        (json!({"licenses": ""}), "NotAdopted"),
    ] {
        assert_eq!(
            holds(Conditions::default(), json!([pending(1, record)])),
            [label]
        );
    }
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
        pending(7, grace(8, 5)),
    ]);
    let expected = [
        "competes",
        "competes",
        "competes",
        "QOSMaxWallDurationPerJobLimit",
        "competes",
        "AssocGrpCpuLimit",
    ];
    assert_eq!(holds(conditions, records), expected);
}

#[test]
fn a_reading_that_began_before_a_command_does_not_undo_it() {
    let began = Instant::now();
    let read = || jobs(json!([pending(1, json!({}))]));
    let mut table = JobTable::default();
    table.merge(read(), |_| true, began);

    table.change(1.into(), |_, job| job.phase = Phase::Running);
    table.merge(read(), |_| true, began);
    assert_eq!(table.get(1.into()).unwrap().job.phase, Phase::Running);

    table.merge(Vec::new(), |_| true, began + Duration::from_secs(3600));
    assert!(table.get(1.into()).is_none());
}
