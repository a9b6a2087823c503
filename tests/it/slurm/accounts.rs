//! Slurm's accounts have every job that the scheduler ran.

use wikigate_host::now;

use super::Site;
use crate::support::{Setup, assert_has, run, run_failing, slurm::Slurm, wait_until};

/// The changelog gives this statement, for a cluster of this name.
const REPAIR: &str = "UPDATE trial_job_table SET time_eligible = time_submit WHERE time_eligible = 0 AND time_start > 0;";

impl Site {
    fn report(&self, program: &str, words: &str) -> String {
        let words: Vec<_> = words.split(' ').collect();
        run(self
            .slurm
            .command(program, &words)
            .env("SLURM_TIME_FORMAT", "%s"))
    }

    /// The submission, the eligible time and the CPU seconds of each run that has ended, as sacct lists them by time.
    fn runs(&self) -> Vec<Vec<i64>> {
        let rows = self.report(
            "sacct",
            "-aXDnP -Snow-1hour -oSubmit,Eligible,CPUTimeRAW,End",
        );
        let numbers = |row: &str| row.split('|').map(|cell| cell.parse().ok()).collect();
        rows.lines().filter_map(numbers).collect()
    }

    /// The CPU seconds that sreport charges to the user. It never shows the present hour, so the sums are moved back.
    fn charged(&self) -> i64 {
        let hour = |hours: i64| {
            let time = now().plus_seconds(hours * 3600).timestamp();
            time.strftime("%Y-%m-%dT%H:00:00").to_string()
        };
        let in_both = |statement: &str| {
            for table in ["trial_usage_hour_table", "trial_assoc_usage_hour_table"] {
                self.slurm.sql(&statement.replace("SUMS", table));
            }
        };
        in_both("DELETE FROM SUMS");
        self.slurm
            .sacctmgr(&format!("rollup {} {}", hour(-1), hour(1)));
        in_both("UPDATE SUMS SET time_start = time_start - 3 * 3600");

        let span = format!("start={} end={}", hour(-5), hour(-2));
        let query = format!(
            "-nP -tseconds cluster AccountUtilizationByUser users=daemon {span} format=Used"
        );
        let rows = self.report("sreport", &query);
        rows.lines().map(|used| used.parse::<i64>().unwrap()).sum()
    }
}

#[test]
#[ignore = "needs Slurm and slurmdbd"]
fn sacct_and_sreport_have_all_that_ran_and_the_doctor_finds_what_a_hold_has_damaged() {
    let site = Site::on(Slurm::with_accounting(""), Setup::new());
    let array = site.slurm.submit(&["--array=1-3", "--wrap=sleep 3"]);
    let mut ids: Vec<_> = (1..=3).map(|task| format!("{array}_{task}")).collect();
    ids.extend((0..3).map(|_| site.submit(&["--wrap=sleep 3"])));
    let requeued = site.running(
        &[
            "--ntasks=2",
            "--wrap=[ $SLURM_RESTART_COUNT ] && sleep 2 || sleep 300",
        ],
        "n3:n4",
    );

    for (id, node) in ids.iter().zip(["n1", "n2"].iter().cycle()) {
        site.order(&format!("STARTJOB ARG={id} TASKLIST={node}"));
    }
    site.await_record(&ids[5], "STATE=Completed");
    site.order(&format!("REQUEUEJOB ARG={requeued}"));
    site.await_record(&requeued, "STATE=Idle");
    site.run_on(&requeued, "n1:n2");

    wait_until("the records", || site.runs().len() == 8);
    let runs = site.runs();
    let used: i64 = runs.iter().map(|run| run[2]).sum();
    assert!(
        runs.iter().filter(|run| run[1] - run[0] <= 3).count() >= 7,
        "{runs:?}"
    );
    assert!(used >= 6 * 3 + 2 * 3 + 2 * 2, "{runs:?}");
    assert_eq!(site.charged(), used);
    wait_until("the gateway's own records", || {
        let report = site.gateway.get("/v1/report?by=user").json();
        let seconds = report["rows"][0]["cpu_hours"].as_f64().unwrap() * 3600.0;

        // The end of the requeued run, which had two CPUs, is known only to a second or two.
        report["rows"][0]["attempts"] == 8 && (seconds - used as f64).abs() < 5.0
    });
    assert_has(
        site.gateway.cli(&["doctor"]),
        "ok    sacct and sreport see every job",
    );

    // This is what releases 0.1 and 0.2 did to every job.
    let held = site.running(&["--wrap=sleep 6"], "n1");
    site.await_gated(&held);
    std::thread::sleep(std::time::Duration::from_secs(2));
    site.slurm.scontrol(&["uhold", &held]);
    let state = || site.report("sacct", &format!("-XnP -j{held} -oState"));
    wait_until("its end", || state() == "COMPLETED\n");
    assert_eq!((site.runs().len(), site.charged()), (8, used));
    assert_has(
        run_failing(&mut site.gateway.command(&["doctor"])),
        "FAIL  1 jobs since",
    );

    assert_has(
        include_str!("../../../CHANGELOG.md"),
        &REPAIR.replace("trial", "CLUSTER"),
    );
    site.slurm.sql(REPAIR);
    let runs = site.runs();
    assert_eq!(runs.len(), 9);
    assert_eq!(site.charged(), runs.iter().map(|run| run[2]).sum::<i64>());
    assert_has(
        site.gateway.cli(&["doctor"]),
        "ok    sacct and sreport see every job",
    );
}
