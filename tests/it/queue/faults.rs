use std::{fs, process::Command};

use rustix::process::{Pid, Signal, kill_process};

use super::{TICKER, await_paused, await_ticking};
use crate::support::{
    Process, Setup, assert_has,
    gateway::BINARY,
    queue::{RUNS_JOBS, Site, is_alive},
    run, spare_port, wait_for, wait_until,
};

/// It stops at each gate that is closed. A rank that finds its forerunner alive leaves `twice`.
const GATED_JOB: &str = r#"
gate='gate() { touch at-$1; while [ -e closed-$1 ]; do sleep 0.02; done; }'
eval "$gate"
echo $WIKIGATE_JOB_RESTARTS >>attempts
gate script
$W run sh -c "$gate"'
    kill -0 $(cat pid-$PMI_RANK) 2>/dev/null && touch twice
    echo $$ >pid-$PMI_RANK
    gate rank-$PMI_RANK' || exit
gate end
"#;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Moment {
    Queued,
    /// The start is stored, and the first node has not read it.
    Stored,
    ScriptRuns,
    /// The step has its tickets, and the second node has not read its own.
    RanksOnTheWay,
    RanksRun,
    ScriptEnds,
}

const MOMENTS: [Moment; 6] = [
    Moment::Queued,
    Moment::Stored,
    Moment::ScriptRuns,
    Moment::RanksOnTheWay,
    Moment::RanksRun,
    Moment::ScriptEnds,
];

/// Takes a job to a moment of its launch, has `fault` happen, and returns the job's attempts.
fn attempts_after(site: &mut Site, moment: Moment, fault: impl FnOnce(&mut Site)) -> String {
    let folder = format!("{moment:?}");
    let file = |name: &str| format!("{folder}/{name}");
    std::fs::create_dir(site.path(&folder)).unwrap();
    let gates = ["script", "rank-1", "end"].map(|gate| file(&format!("closed-{gate}")));
    gates.iter().for_each(|gate| site.touch(gate));
    let open = |site: &Site, gate: &String| drop(std::fs::remove_file(site.path(gate)));

    let id = site.submit(&["-N2", "--hold", "-D", &folder], GATED_JOB);
    if moment == Moment::Stored {
        site.agents["n1"].signal(Signal::STOP);
    }
    if moment != Moment::Queued {
        site.cli(&["release", &id]);
    }
    if !matches!(moment, Moment::Queued | Moment::Stored) {
        site.await_file(&file("at-script"));
    }
    if moment == Moment::RanksOnTheWay {
        site.agents["n2"].signal(Signal::STOP);
        open(site, &gates[0]);
        site.await_file(&file("at-rank-0"));
    }
    if matches!(moment, Moment::RanksRun | Moment::ScriptEnds) {
        open(site, &gates[0]);
        site.await_file(&file("at-rank-1"));
    }
    if moment == Moment::ScriptEnds {
        open(site, &gates[1]);
        site.await_file(&file("at-end"));
    }

    fault(site);
    site.agents
        .values()
        .for_each(|agent| agent.signal(Signal::CONT));
    gates.iter().for_each(|gate| open(site, gate));
    if moment == Moment::Queued {
        site.await_state(&id, "hold");
        site.cli(&["release", &id]);
    }

    assert_eq!(
        site.await_state(&id, "completed")["exit_code"],
        0,
        "{moment:?}"
    );
    assert!(!site.path(&file("twice")).exists(), "{moment:?}");
    site.read(&file("attempts"))
}

#[test]
fn a_job_runs_once_whenever_the_gateway_is_killed() {
    let mut site = Site::start(Setup::new(), 2);

    for moment in MOMENTS {
        let attempts = attempts_after(&mut site, moment, |site| site.gateway.restart());
        assert_eq!(attempts, "0\n", "{moment:?}");
    }
}

#[test]
fn a_job_succeeds_in_the_end_whenever_its_first_agent_is_killed() {
    let mut site = Site::start(Setup::new(), 2);

    for moment in MOMENTS {
        let attempts = attempts_after(&mut site, moment, |site| site.start_agent("n1", RUNS_JOBS));
        let has_run = !matches!(moment, Moment::Queued | Moment::Stored);
        assert_eq!(attempts == "0\n1\n", has_run, "{moment:?}: {attempts}");
    }
}

#[test]
fn a_job_succeeds_in_the_end_whenever_another_of_its_agents_is_killed() {
    let mut site = Site::start(Setup::new(), 2);

    for moment in MOMENTS {
        let attempts = attempts_after(&mut site, moment, |site| site.start_agent("n2", RUNS_JOBS));
        if matches!(moment, Moment::RanksOnTheWay | Moment::RanksRun) {
            assert_eq!(attempts, "0\n1\n", "{moment:?}");
        }
    }
}

#[test]
fn jobs_outlive_a_long_outage_and_their_ends_are_recorded_afterwards() {
    let mut site = Site::start(Setup::new(), 1);
    let long = site.submit(&[], &format!("{TICKER}; tick ticks"));
    let short = site.submit(
        &[],
        "touch started; until [ -e go ]; do sleep 0.02; done; exit 4",
    );
    site.await_file("ticks");
    site.await_file("started");

    site.gateway.process.kill();
    site.touch("go");
    await_paused(&site, "ticks");
    site.gateway.restart();

    await_ticking(&site, "ticks");
    assert_eq!(site.await_state(&short, "completed")["exit_code"], 4);
    assert_eq!(site.job(&long)["state"], "running");
    assert!(site.gateway.history("action=return-job").is_empty());
}

#[test]
fn a_hung_agents_job_is_paused_before_it_starts_elsewhere_and_never_runs_again() {
    let site = Site::start(Setup::new(), 2);
    site.submit(
        &[],
        &format!("{TICKER}; echo $$ >pid-$WIKIGATE_JOB_NODE; tick ticks-$WIKIGATE_JOB_NODE"),
    );
    let first = site.pid_in("pid-n1");

    site.agents["n1"].signal(Signal::STOP);
    site.await_file("ticks-n2");
    let ticks_before = site.read("ticks-n1");
    await_ticking(&site, "ticks-n2");

    site.agents["n1"].signal(Signal::CONT);
    wait_until("the first attempt to be killed", || !is_alive(first));
    assert_eq!(site.read("ticks-n1"), ticks_before);
}

#[test]
fn ranks_die_with_their_agent_and_a_job_that_may_not_be_requeued_ends() {
    let mut site = Site::start(Setup::new(), 1);
    let id = site.submit(&["--no-requeue"], "setsid sleep 600 & echo $! >pid; wait");
    let daemon = site.pid_in("pid");

    site.agents.remove("n1");
    wait_until("the job's processes to die", || !is_alive(daemon));

    site.await_state(&id, "removed");
    assert_has(site.cli(&["why", &id]), "its node n1 was lost");
}

fn live_child_of(parent: u32) -> Option<u32> {
    let names = fs::read_dir("/proc").unwrap().flatten();
    let mut pids = names.filter_map(|entry| entry.file_name().to_str()?.parse().ok());

    pids.find(|&pid| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        status.contains(&format!("PPid:\t{parent}\n")) && is_alive(pid)
    })
}

#[test]
fn a_job_runs_though_the_processes_that_waited_for_it_were_killed() {
    let site = Site::start(Setup::new(), 1);

    for kills_shim in [false, true] {
        let supervisor = wait_for("the spare", || live_child_of(site.agents["n1"].0.id()));
        let shim = wait_for("its shim", || live_child_of(supervisor));
        let victim = if kills_shim { shim } else { supervisor };
        kill_process(Pid::from_raw(victim.cast_signed()).unwrap(), Signal::KILL).unwrap();
        wait_until("their end", || !is_alive(supervisor) && !is_alive(shim));

        assert_eq!(run(&mut site.run(&[], "echo ran")), "ran\n");
    }
}

#[test]
fn a_job_does_not_outlive_its_supervisor() {
    let site = Site::start(Setup::new(), 1);
    let id = site.submit(
        &[],
        "cut -d' ' -f4 /proc/$PPID/stat >supervisor; echo $$ >pid; exec sleep 600",
    );
    let script = site.pid_in("pid");
    let supervisor = Pid::from_raw(site.pid_in("supervisor").cast_signed()).unwrap();

    kill_process(supervisor, Signal::KILL).unwrap();

    site.await_state(&id, "completed");
    wait_until("the script's end", || !is_alive(script));
}

#[test]
fn marking_a_node_down_moves_its_jobs() {
    let site = Site::start(Setup::new(), 2);
    site.submit(&[], "touch on-$WIKIGATE_JOB_NODE; sleep 600");
    site.await_file("on-n1");

    site.cli(&["down", "n1", "--reason", "smoke"]);

    site.await_file("on-n2");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_job_outlives_a_change_of_gateway() {
    let mut site = Site::without_agents(Setup::on_postgres().set("takeover_after", 9), 1);
    let second_address = format!("127.0.0.1:{}", spare_port());
    let second_setup = site
        .gateway
        .setup
        .clone()
        .set("http", "127.0.0.1:0")
        .set("agents", &second_address);
    let mut second = second_setup.start();

    let mut command = Command::new(BINARY);
    site.agent_arguments(&mut command, "n1", "127.0.0.1:0")
        .args(RUNS_JOBS)
        .args(["--gateway", &second_address]);
    site.agents
        .insert("n1".into(), Process::spawn(&mut command));
    site.await_nodes(1);
    let id = site.submit(
        &[],
        "echo once; until [ -e go ]; do sleep 0.02; done; $W run echo rank",
    );
    wait_until("the job to start", || site.output_of(&id) == "once\n");

    site.gateway.process.kill();
    std::mem::swap(&mut site.gateway, &mut second);
    site.touch("go");

    let job = site.await_state(&id, "completed");
    let output = site.output_of(&id);
    assert_eq!(job["exit_code"], 0, "{output}");
    assert!(
        output.matches("once").count() == 1 && output.ends_with("rank\n"),
        "{output}"
    );
}
