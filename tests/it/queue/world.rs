//! What a job's script finds around it.

use std::{
    ffi::OsStr,
    fs,
    os::unix::{ffi::OsStrExt, process::CommandExt},
    process::Command,
};

use super::users::open_to_all;
use crate::support::{
    Setup, assert_has,
    gateway::BINARY,
    queue::{RUNS_JOBS, Site, sorted_lines, stderr},
    run, wait_until,
};

/// Waits for the job, which writes to the file `out`.
fn submit_and_wait(site: &Site, options: &[&str], script: &str) -> Command {
    site.command(&[&["submit", "-W", "-oout", "--wrap", script], options].concat())
}

#[test]
fn a_script_has_slurms_variables() {
    let site = Site::start(Setup::new(), 3);
    let script = "set -f; echo $SLURM_JOB_NODELIST $SLURM_NNODES $SLURM_NTASKS $SLURM_TASKS_PER_NODE \
                  $SLURM_JOB_CPUS_PER_NODE $SLURM_CPUS_ON_NODE $SLURMD_NODENAME \
                  ${SLURM_CPUS_PER_TASK-unset} $OMP_NUM_THREADS";

    for (options, expected) in [
        (
            &["-N3", "-n4"][..],
            "n[1-3] 3 4 2,1(x2) 2,1(x2) 2 n1 unset 1\n",
        ),
        (
            &["-n3", "--ntasks-per-node=2"],
            "n[1-2] 2 3 2(x2) 2(x2) 2 n1 unset 1\n",
        ),
        (
            &["-N2", "--exclusive"],
            "n[1-2] 2 2(x2) 2(x2) 2 n1 unset 1\n",
        ),
        (&["-c2"], "n1 1 1 2 2 n1 2 2\n"),
        (
            &["-c2", "--export=ALL,OMP_NUM_THREADS=7"],
            "n1 1 1 2 2 n1 2 7\n",
        ),
    ] {
        run(submit_and_wait(&site, options, script).env_remove("OMP_NUM_THREADS"));
        assert_eq!(site.read("out"), expected, "{options:?}");
    }
}

#[test]
fn scripts_arguments_variables_and_folders_need_not_be_utf8() {
    let site = Site::start(Setup::new(), 1);
    let latin = OsStr::from_bytes(b"caf\xe9");
    fs::create_dir(site.path("").join(latin)).unwrap();
    let script =
        b"#!/bin/sh\n#SBATCH -o \xfc.out\necho \xdf $1 $DRINK ${PWD##*/}\n$W run echo $1\n";
    site.gateway.setup.write("job.sh", script);

    let mut command = site.command(&["submit", "-W", "-D"]);
    run(command
        .arg(latin)
        .arg("job.sh")
        .arg(latin)
        .env("DRINK", latin)
        .env(latin, "1"));

    let output = site
        .path("")
        .join(latin)
        .join(OsStr::from_bytes(b"\xfc.out"));
    assert_eq!(
        fs::read(output).unwrap(),
        b"\xdf caf\xe9 caf\xe9 caf\xe9\ncaf\xe9\n"
    );
}

#[test]
fn soft_limits_reach_the_script_and_its_ranks() {
    let site = Site::start(Setup::new(), 1);
    let script = "ulimit -Sn; ulimit -Ss 4321; $W run sh -c 'ulimit -Ss'";
    let submit = submit_and_wait(&site, &[], script);

    let mut limited = Command::new("prlimit");
    limited
        .args(["--nofile=345:", BINARY])
        .args(submit.get_args());
    limited.envs(
        submit
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    run(limited.current_dir(site.path("")));

    assert_eq!(site.read("out"), "345\n4321\n");
}

#[test]
#[ignore = "needs root"]
fn a_job_has_the_submitters_group_only_if_its_user_is_a_member() {
    let mut site = Site::without_agents(Setup::new(), 1);
    open_to_all(&site);
    let groups = site
        .gateway
        .setup
        .write("group", "root:x:0:\nlab:x:4000:root\nother:x:4001:\n");
    let mut agent = Command::new("unshare");
    let mounting = format!("mount --bind {groups} /etc/group; exec \"$@\"");
    agent.args(["--mount", "sh", "-ec", &mounting, "sh", BINARY]);
    site.spawn_agent(agent, "n1", "127.0.0.1:0", RUNS_JOBS);
    site.await_nodes(1);

    for (gid, expected) in [(4000, "4000\n4000\n"), (4001, "0\n0\n")] {
        run(submit_and_wait(&site, &[], "id -g; $W run id -g").gid(gid));
        assert_eq!(site.read("out"), expected);
    }
}

#[test]
fn input_comes_from_a_file_and_output_is_appended_on_request() {
    let site = Site::start(Setup::new(), 1);
    site.gateway.setup.write("in", "line\n");

    for (mode, expected) in [
        ("append", "line\n"),
        ("append", "line\nline\n"),
        ("truncate", "line\n"),
    ] {
        run(&mut submit_and_wait(
            &site,
            &["-iin", "--open-mode", mode],
            "cat",
        ));
        assert_eq!(site.read("out"), expected);
    }
}

#[test]
fn a_signal_before_the_limit_goes_to_the_ranks_or_to_the_script() {
    let site = Site::start(Setup::new(), 1);
    let script = |name: &str| {
        let rank =
            format!("trap \"touch {name}-rank; exit\" USR1; touch {name}-ready; sleep 600 & wait");
        format!("trap 'touch {name}-script; exit' USR1; $W run sh -c '{rank}' & wait")
    };

    for (name, signal, reached, spared) in [
        ("a", "USR1@600", "rank", "script"),
        ("b", "B:10@600", "script", "rank"),
    ] {
        let id = site.submit(&["-t60", "--signal", signal], &script(name));
        site.await_file(&format!("{name}-ready"));
        site.cli(&["update", &id, "--time", "10"]);

        site.await_state(&id, "completed");
        assert!(site.path(&format!("{name}-{reached}")).exists());
        assert!(!site.path(&format!("{name}-{spared}")).exists());
    }
}

#[test]
fn the_epilog_is_told_what_mail_the_user_wants() {
    let mut site = Site::without_agents(Setup::new(), 1);
    let line = "echo $WIKIGATE_JOB_MAIL_USER $WIKIGATE_JOB_MAIL_TYPE $WIKIGATE_JOB_EXIT_CODE >mail";
    let epilog = site.program("epilog", line);
    site.start_agent("n1", &[RUNS_JOBS, &["--epilog", &epilog]].concat());
    site.await_nodes(1);

    let options = [
        "--mail-type=end",
        "--mail-type=fail",
        "--mail-user=ada@example.org",
    ];
    let output = submit_and_wait(&site, &options, "exit 4").output().unwrap();

    assert_has(stderr(&output), "no mail is sent");
    assert_eq!(site.read("mail"), "ada@example.org END,FAIL 4\n");
}

#[test]
fn a_job_submits_lists_and_cancels_as_its_user_without_a_token() {
    let site = Site::start(Setup::new(), 1);
    let others = site.submit(&["-H", "--user=nobody"], "true");

    // Without the address, a command finds neither the gateway's port nor its local socket.
    let script = format!(
        "unset WIKIGATE_URL; held=$($W submit --parsable -H -J inner --wrap true); \
         $W jobs | grep -c inner; $W cancel $held >/dev/null; $W cancel {others}; $W drain n1 -r x; \
         $W submit -Q -o next -d afterok:$SLURM_JOB_ID --wrap 'echo ${{SLURM_NTASKS-no}} $OMP_NUM_THREADS; touch done'"
    );
    run(submit_and_wait(&site, &["-n1", "-c2"], &script).env_remove("OMP_NUM_THREADS"));

    let said = site.read("out");
    assert!(said.starts_with("1\n"), "{said}");
    assert_has(&said, &format!("job {others} is not "));
    assert_has(&said, "a user may only read and run jobs");
    assert_eq!(
        site.gateway.get("/v1/jobs?name=inner").json()["jobs"][0]["state"],
        "removed"
    );
    site.await_file("done");
    assert_eq!(site.read("next"), "no 1\n");
}

#[test]
fn a_job_that_a_job_submits_inherits_only_a_number_of_threads_that_its_user_chose() {
    let site = Site::start(Setup::new(), 1);
    let submit = "$W submit -Q -c2 --wrap 'echo $OMP_NUM_THREADS >>threads'";
    let script = format!("{submit}; srun {submit}; OMP_NUM_THREADS=5 {submit}");

    run(submit_and_wait(&site, &[], &script).env_remove("OMP_NUM_THREADS"));

    wait_until("three jobs", || site.read("threads").lines().count() == 3);
    assert_eq!(sorted_lines(&site.read("threads")), ["2", "2", "5"]);
}

#[test]
fn a_filter_that_outlives_the_script_or_a_rank_still_writes_its_output() {
    let site = Site::start(Setup::new(), 1);
    // The filter writes only once the shell that started it is gone.
    let filtered =
        |file| format!("bash -c 'exec > >(sed s/a/b/ | tail -n1 | tee -a {file}); echo a'");
    let script = format!("srun {}; exec {}", filtered("rank"), filtered("script"));

    run(&mut submit_and_wait(
        &site,
        &["-a1-10%1", "--open-mode=append"],
        &script,
    ));

    assert_eq!(site.read("rank"), "b\n".repeat(10));
    assert_eq!(site.read("script"), "b\n".repeat(10));
    assert_eq!(site.read("out"), "b\n".repeat(20));
}

#[test]
fn a_task_gets_nothing_from_the_tasks_that_ran_before_it() {
    let site = Site::start(Setup::new(), 1);
    let script = "cat left-* | xargs -r kill -0 && [ -s left-3 ] && echo alive; ls -A $TMPDIR; \
                  touch $TMPDIR/file; echo $LAST $(umask) $(ulimit -Sn); export LAST=1; umask 77; \
                  [ $SLURM_ARRAY_TASK_ID != 3 ] || { sleep 600 & echo $! >left-3; }";
    let options = ["-a1-8%1", "--open-mode=append", "-e/dev/null"];

    run(&mut submit_and_wait(&site, &options, script));

    let output = site.read("out");
    let first = output.lines().next().unwrap();
    assert_eq!(output, format!("{first}\n").repeat(8));
}

#[test]
fn a_task_is_charged_only_for_its_own_cpu_time() {
    let site = Site::start(Setup::new(), 1);
    let script =
        "i=0; while [ $i -lt $((SLURM_ARRAY_TASK_ID == 1 ? 100000 : 0)) ]; do i=$((i + 1)); done";

    let id = run(&mut submit_and_wait(
        &site,
        &["--parsable", "-a1-3%1"],
        script,
    ));

    let seconds = |index| {
        site.job(&format!("{}_{index}", id.trim()))["cpu_seconds"]
            .as_f64()
            .unwrap()
    };
    assert!(seconds(2) < seconds(1) && seconds(3) < seconds(1));
}
