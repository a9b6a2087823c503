use std::{
    fs,
    path::Path,
    process::{Command, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};

use super::{AWAIT_GO, TICKER, await_ticking};
use crate::support::{
    Process, Setup, assert_has,
    gateway::BINARY,
    queue::{RUNS_JOBS, Site, is_alive, sorted_lines, stdout},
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
fn a_job_runs_once_whenever_an_agent_is_killed() {
    // As on a real node, an agent comes back on the port that it had.
    let agents = ["n1", "n2"].map(|node| (node, format!("127.0.0.1:{}", spare_port())));

    for (victim, address) in &agents {
        let mut site = Site::without_agents(Setup::new(), 2);
        for (node, address) in &agents {
            site.start_agent_at(node, address, RUNS_JOBS);
        }
        site.await_nodes(2);

        for moment in MOMENTS {
            let restart = |site: &mut Site| site.start_agent_at(victim, address, RUNS_JOBS);
            assert_eq!(
                attempts_after(&mut site, moment, restart),
                "0\n",
                "{victim}, {moment:?}"
            );
        }
    }
}

#[test]
fn ranks_and_their_output_outlive_every_agent_of_their_tree() {
    let mut site = Site::start(Setup::new().set("tree_width", 1), 3);
    let script = format!("touch at-$PMI_RANK; {AWAIT_GO}; echo rank $PMI_RANK");
    let running = site
        .run(&["-N3"], &script)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    (0..3).for_each(|rank| site.await_file(&format!("at-{rank}")));

    for node in ["n1", "n2", "n3"] {
        site.start_agent(node, RUNS_JOBS);
    }
    site.touch("go");

    let output = running.wait_with_output().unwrap();
    assert!(output.status.success());
    assert_eq!(
        sorted_lines(&stdout(&output)),
        ["rank 0", "rank 1", "rank 2"]
    );
}

#[test]
fn a_job_that_ends_while_its_agent_stays_away_does_not_run_again() {
    let mut site = Site::start(Setup::new(), 2);
    let id = site.submit(&[], &format!("echo once >>marks; {AWAIT_GO}"));
    site.await_file("marks");

    site.agents.remove("n1");
    site.touch("go");

    assert_eq!(site.await_state(&id, "completed")["outcome"], "succeeded");
    assert_eq!(site.read("marks"), "once\n");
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
fn a_job_that_may_not_be_requeued_ends_with_its_node_and_is_killed_when_that_is_back() {
    let mut site = Site::start(Setup::new(), 2);
    let id = site.submit(&["--no-requeue"], "setsid sleep 600 & echo $! >pid; wait");
    let daemon = site.pid_in("pid");

    site.agents.remove("n1");
    assert_eq!(site.await_state(&id, "removed")["outcome"], "node_failure");
    assert_has(site.cli(&["why", &id]), "its node n1 was lost");

    site.start_agent("n1", RUNS_JOBS);
    wait_until("the job's processes to die", || !is_alive(daemon));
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
    for kills_shim in [false, true] {
        // On an agent that has run a job, that job's last processes could be taken for the spare.
        let site = Site::start(Setup::new(), 1);
        let (supervisor, shim) = wait_for("the spare and its shim", || {
            let supervisor = live_child_of(site.agents["n1"].0.id())?;
            Some((supervisor, live_child_of(supervisor)?))
        });

        let victim = if kills_shim { shim } else { supervisor };
        kill_process(Pid::from_raw(victim.cast_signed()).unwrap(), Signal::KILL).unwrap();
        wait_until("their end", || !is_alive(supervisor) && !is_alive(shim));

        assert_eq!(run(&mut site.run(&[], "echo ran")), "ran\n");
    }
}

#[test]
fn a_job_whose_supervisor_is_killed_leaves_nothing_behind_and_is_requeued() {
    for signal in [Signal::KILL, Signal::TERM] {
        let site = Site::start(Setup::new(), 1);
        let id = site.submit(
            &[],
            "[ $WIKIGATE_JOB_RESTARTS = 1 ] && exit; dirname $0 >folder; \
             cut -d' ' -f4 /proc/$PPID/stat >supervisor; echo $$ >pid; exec sleep 600",
        );
        let script = site.pid_in("pid");
        let supervisor = Pid::from_raw(site.pid_in("supervisor").cast_signed()).unwrap();

        kill_process(supervisor, signal).unwrap();

        assert_eq!(site.await_state(&id, "completed")["restarts"], 1);
        wait_until("the script's end", || !is_alive(script));
        assert!(!Path::new(site.read("folder").trim()).exists());
    }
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
