//! Short scripts share a supervisor and a shim, and none of them can tell.

use std::{collections::HashSet, fs, process::Command};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::{
    Setup,
    gateway::BINARY,
    queue::{RUNS_JOBS, Site, is_alive, sorted_lines},
    wait_until,
};

/// One node, which has a folder of its own for temporary files.
fn site_with(flags: &[&str]) -> Site {
    let mut site = Site::without_agents(Setup::new(), 1);
    fs::create_dir(site.path("tmp")).unwrap();
    start_agent(&mut site, flags);
    site.await_nodes(1);
    site
}

fn start_agent(site: &mut Site, flags: &[&str]) {
    let mut command = Command::new(BINARY);
    command.env("TMPDIR", site.path("tmp"));
    site.spawn_agent(command, "n1", "127.0.0.1:0", &[RUNS_JOBS, flags].concat());
}

/// Runs an array to its end, and fails unless all its tasks succeed.
#[track_caller]
fn run_array(site: &Site, tasks: &str, script: &str) {
    let options = ["--wait", "-oout", "--open-mode=append", "--array", tasks];
    site.submit(
        &options,
        &format!("set -e; task=$SLURM_ARRAY_TASK_ID\n{script}"),
    );
}

#[track_caller]
fn await_clean_node(site: &Site) {
    let count = |folder| fs::read_dir(site.path(folder)).unwrap().count();
    wait_until("an empty TMPDIR", || count("tmp") == 0);
    wait_until("only the agent's own two files", || count("n1/jobs") == 2);
}

fn distinct_lines(site: &Site, file: &str) -> usize {
    HashSet::<&str>::from_iter(site.read(file).lines()).len()
}

#[test]
fn tasks_that_share_a_shim_have_their_own_folders_secrets_and_statuses() {
    let site = site_with(&[]);
    let script = "echo $PPID >>shims; echo $TMPDIR >>folders; find $TMPDIR ! -perm 700 >>found; \
                  case $SLURM_ARRAY_TASK_ID in *0) touch $TMPDIR/left ;; *5) chmod 777 $TMPDIR ;; esac; \
                  cat $WIKIGATE_JOB_ACCESS >>secrets; echo >>secrets; \
                  exit $((SLURM_ARRAY_TASK_ID % 3))";
    let id = site.submit(&["-o/dev/null", "-a1-60%1"], script);

    for task in 1..=60 {
        let job = site.await_state(&format!("{id}_{task}"), "completed");
        assert_eq!(job["exit_code"], task % 3);
    }
    assert!(distinct_lines(&site, "shims") < 60);
    assert_eq!(distinct_lines(&site, "folders"), 60);
    assert_eq!(distinct_lines(&site, "secrets"), 60);
    assert_eq!(site.read("found"), "");
    await_clean_node(&site);
}

#[test]
fn nothing_that_a_task_does_to_its_own_files_reaches_the_next() {
    let site = site_with(&[]);
    let script = r#"
        own=$(dirname $0)
        [ "$(ls $own | xargs)" = "access.json hosts script wikigate-bin" ]
        [ "$(cat $WIKIGATE_JOB_HOSTFILE)" = n1 ]
        [ "$(command -v srun)" = $own/wikigate-bin/srun ]
        [ "$(ls $own/wikigate-bin)" = srun ]
        [ "$(readlink $own/wikigate-bin/srun)" = $W ]
        [ "$(stat -c %a $own $0 | xargs)" = "700 700" ]
        case $((task % 10)) in
            0) rm $0 ;;
            1) echo 'exit 9' >>$0 ;;
            2) chmod 500 $own ;;
            3) rm -r $own/wikigate-bin ;;
            4) rm $own/wikigate-bin/srun ;;
            5) echo n9 >>$WIKIGATE_JOB_HOSTFILE ;;
            6) touch $own/other ;;
            7) rm -r $own ;;
            8) ln -sf /bin/false $own/wikigate-bin/srun ;;
            9) touch $own/wikigate-bin/python ;;
        esac
        exit
    "#;

    run_array(&site, "1-30%1", script);
    assert_eq!(site.gateway.node("n1")["reason"], serde_json::Value::Null);
    await_clean_node(&site);
}

#[test]
fn a_process_that_a_task_leaves_is_gone_before_the_next_starts() {
    let site = site_with(&[]);
    let script = "if [ -e pid ]; then [ ! -e /proc/$(cat pid) ]; fi
                  if [ $((task % 3)) = 0 ]; then setsid sleep 600 & echo $! >pid; fi";

    run_array(&site, "1-12%1", script);
    assert!(!is_alive(site.pid_in("pid")));
}

#[test]
fn a_long_task_after_short_ones_has_steps_and_outlives_its_agent() {
    let mut site = site_with(&[]);
    let script = "[ $SLURM_ARRAY_TASK_ID = 9 ] || exit 0; srun touch began; \
                  until [ -e go ]; do sleep 0.02; done; exit 4";
    let id = site.submit(&["-o/dev/null", "-a1-9%1"], script);
    site.await_file("began");

    start_agent(&mut site, &[]);
    site.touch("go");

    let job = site.await_state(&format!("{id}_9"), "completed");
    assert_eq!(
        (&job["exit_code"], &job["restarts"]),
        (&4.into(), &0.into())
    );
    await_clean_node(&site);
}

#[test]
fn each_task_runs_once_however_often_the_agent_is_killed() {
    const TASKS: usize = 300;
    let mut site = site_with(&[]);
    let array = format!("-a1-{TASKS}");
    site.submit(&["-o/dev/null", &array], "echo $SLURM_ARRAY_TASK_ID >>ran");

    for done in (20..TASKS).step_by(30) {
        wait_until("more tasks", || site.read("ran").lines().count() >= done);
        start_agent(&mut site, &[]);
    }

    let unfinished = "/v1/jobs?state=idle,hold,running&limit=0";
    wait_until("the array's end", || {
        site.gateway.get(unfinished).json()["total"] == 0
    });
    assert_eq!(sorted_lines(&site.read("ran")).len(), TASKS);
    assert_eq!(distinct_lines(&site, "ran"), TASKS);
    await_clean_node(&site);
}

#[test]
fn an_epilog_finds_no_process_of_the_user() {
    let mut site = site_with(&[]);
    let epilog = site.program("epilog", "[ ! -e /proc/$(cat shim) ] && echo >>clean");
    start_agent(&mut site, &["--epilog", &epilog]);

    run_array(&site, "1-12%1", "echo $PPID >shim");
    assert_eq!(site.read("clean").lines().count(), 12);
}

#[test]
fn a_user_who_kills_shims_at_any_moment_drains_no_node() {
    let site = site_with(&[]);
    let id = site.submit(&["-o/dev/null", "-a1-100%1"], "echo $PPID >shim");

    wait_until("the array's end", || {
        let shim = site.read("shim").trim().parse().ok();
        if let Some(shim) = shim.filter(|&shim| is_alive(shim)) {
            // It may have ended since.
            let _ = kill_process(Pid::from_raw(shim.cast_signed()).unwrap(), Signal::KILL);
        }
        !site.job(&format!("{id}_100"))["ended_at"].is_null()
    });
    assert_eq!(site.gateway.node("n1")["reason"], serde_json::Value::Null);
    await_clean_node(&site);
}
