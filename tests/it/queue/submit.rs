use crate::support::{
    Setup, assert_has,
    queue::{Site, is_alive, sorted_lines},
    run, run_failing,
};

#[test]
fn a_script_runs_with_its_options_environment_folder_and_host_file() {
    let site = Site::start(Setup::new(), 2);
    let script = "#!/bin/sh\n#SBATCH -N2 -n3 -J from-script\n#SBATCH -o %x-%j.txt --error=errors\n\
                  echo \"$1 $COLOUR $(pwd -P) ${WIKIGATE_TOKEN-no-token}\"\ncat $WIKIGATE_JOB_HOSTFILE\n\
                  echo oops >&2\nexit 3\n";
    site.gateway.setup.write("job.sh", script);

    let mut command = site.command(&["submit", "-J", "mine", "job.sh", "-n 9"]);
    let printed = run(command.env("COLOUR", "red"));
    let id = printed.trim().strip_prefix("Submitted batch job ").unwrap();

    assert_eq!(site.await_state(id, "completed")["exit_code"], 3);
    let folder = site.path("").canonicalize().unwrap();
    let expected = format!("-n 9 red {} no-token\nn1\nn1\nn2\n", folder.display());
    assert_eq!(site.read(&format!("mine-{id}.txt")), expected);
    assert_eq!(site.read("errors"), "oops\n");
}

#[test]
fn what_cannot_be_done_is_refused_at_once_by_name() {
    let site = Site::start(Setup::new(), 1);
    let refusals = [
        ("--array=3-1", "--array"),
        ("-dafterok:99", "no job 99"),
        ("--gpus-per-task=1", "--gpus-per-task needs"),
        ("--signal=FOO", "--signal"),
        ("-n3", "3 CPUs"),
        ("--mem=1G", "1024 MB"),
        ("--gres=gpu:3", "gpu:3"),
        ("-Cfast", "features fast"),
        ("-pnone", "partition none"),
        ("-wn7", "n7"),
        ("-xn1", "no node could ever run"),
        ("-xx[1-50000]", "more nodes than the 1"),
        ("-pa,a,a,a,a,a,a,a,a", "at most 8"),
    ];

    for (option, cause) in refusals {
        assert_has(
            run_failing(&mut site.command(&["submit", option, "--wrap", "true"])),
            cause,
        );
    }
}

#[test]
fn a_refused_script_has_all_its_problems_named_at_once() {
    let site = Site::start(Setup::new(), 1);
    let script = "#!/bin/sh\n#SBATCH --reservation=r -t soon\n#PBS -l nodes=2\n\
                  #SBATCH -p none -a 5-1 -w n9 -C fast\ntrue\n";
    site.gateway.setup.write("job.sh", script);

    let said = run_failing(&mut site.command(&["submit", "job.sh"]));

    for problem in [
        "line 2: --reservation is not supported",
        "'soon' for '--time",
        "line 3: #PBS",
        "partition none",
        "--array",
        "no node n9",
        "features fast",
    ] {
        assert_has(&said, problem);
    }
}

#[test]
fn the_command_line_wins_over_variables_and_those_over_the_script() {
    let site = Site::start(Setup::new(), 1);
    let script = "#!/bin/sh\n#SBATCH -J a -A a -q a --mem=5 --no-requeue\n";
    site.gateway.setup.write("job.sh", script);

    let mut command = site.command(&["submit", "--parsable", "-Jc", "--mem-per-cpu=7", "job.sh"]);
    command
        .env("SBATCH_JOB_NAME", "b")
        .env("SBATCH_ACCOUNT", "b");
    let job = site.job(run(&mut command).trim());

    assert_eq!(
        [&job["name"], &job["account"], &job["qos"]],
        ["c", "b", "a"]
    );
    assert_eq!(job["memory_per_cpu_mb"], 7);
}

#[test]
fn gpus_are_counted_for_the_job_for_each_node_or_for_each_task() {
    let site = Site::start(Setup::new(), 3);

    for (options, nodes, gpus) in [
        (&["--gpus=3"][..], "n[1-2]", 3),
        (&["--gpus-per-node=1", "--gpus=3"], "n[1-3]", 3),
        (&["--gpus-per-task=2", "-n2"], "n[1-2]", 4),
        (&["--gpus-per-task=1", "--gpus=2"], "n1", 2),
    ] {
        let job = site.await_state(&site.submit(options, "true"), "completed");
        assert_eq!(
            (&job["nodes"], &job["gpus"]),
            (&nodes.into(), &gpus.into()),
            "{options:?}"
        );
    }
}

#[test]
fn without_a_scheduler_jobs_start_in_the_order_in_which_they_came() {
    let site = Site::start(Setup::new(), 1);
    site.submit(&[], "until [ -e go ]; do sleep 0.02; done");
    site.submit(&["--exclusive"], "echo wide >>order");
    let narrow = site.submit(&[], "echo narrow >>order");
    assert_has(site.gateway.cli(&["why", &narrow]), "or for an earlier job");

    site.touch("go");

    site.await_state(&narrow, "completed");
    assert_eq!(site.read("order"), "wide\nnarrow\n");
}

#[test]
fn each_job_sees_only_its_own_gpus() {
    let site = Site::start(Setup::new(), 1);
    let script = "echo \"[$CUDA_VISIBLE_DEVICES]\" >>gpus; until [ $(wc -l <gpus) -ge 2 ]; do sleep 0.02; done";

    site.submit(&["--gres=gpu:1"], script);
    site.submit(&["--gres=gpu:1"], script);
    let without = site.submit(&["--exclusive"], script);

    site.await_state(&without, "completed");
    assert_eq!(sorted_lines(&site.read("gpus")), ["[0]", "[1]", "[]"]);
}

#[test]
fn nothing_is_left_behind_not_even_a_daemon() {
    let site = Site::start(Setup::new(), 1);
    let daemon = "(setsid sh -c 'echo $$ >daemon; exec sleep 600' &); until [ -s daemon ]; do sleep 0.02; done";

    let id = site.submit(&[], &format!("{daemon}; echo $WIKIGATE_JOB_HOSTFILE"));

    site.await_state(&id, "completed");
    assert!(!is_alive(site.pid_in("daemon")));
    assert!(!std::fs::exists(site.output_of(&id).trim()).unwrap());
}

#[test]
fn at_its_time_limit_every_process_is_warned_and_the_output_says_why() {
    let site = Site::start(Setup::new(), 2);
    let rank = "trap \"touch warned-\\$PMI_RANK; exit\" TERM; sleep 600 & wait";

    let id = site.submit(&["-N2", "-t0:08"], &format!("$W run sh -c '{rank}'"));

    site.await_state(&id, "removed");
    assert_has(site.output_of(&id), "it reached its time limit");
    assert!(site.path("warned-0").exists() && site.path("warned-1").exists());
}

#[test]
fn a_job_that_cannot_open_its_output_says_so() {
    let site = Site::start(Setup::new(), 1);

    let id = site.submit(&["-o", "absent/out"], "true");

    assert_eq!(site.await_state(&id, "completed")["exit_code"], 1);
    assert_has(site.cli(&["why", &id]), "cannot open absent/out");
}
