//! `srun` in a job does what Slurm's does.

use fastrand::Rng;

use super::output_of;
use crate::support::{Setup, assert_has, queue::Site, run, run_failing, slurm::Slurm, wait_until};

#[test]
fn ranks_have_the_steps_variables() {
    let site = Site::start(Setup::new(), 2);
    let names = "PROCID LOCALID NODEID GTIDS NTASKS NNODES JOB_NUM_NODES STEP_ID STEP_NODELIST TASKS_PER_NODE";
    let values = String::from_iter(names.split(' ').map(|name| format!(" \"$SLURM_{name}\"")));
    let script = format!(
        "srun -n3 sh -c 'echo{values}' | sort; srun -n1 -wn2 sh -c 'echo{values}'
         srun -n1 -c2 -J fit sh -c 'echo $SLURM_CPUS_PER_TASK $OMP_NUM_THREADS $SLURM_JOB_NAME'
         A=1 B=2 srun -n1 --export=A,C=3 sh -c 'echo $A $B $C $SLURM_LAUNCH_NODE_IPADDR'"
    );

    let expected = "0 0 0 0,1 3 2 2 0 n[1-2] 2,1\n\
                    1 1 0 0,1 3 2 2 0 n[1-2] 2,1\n\
                    2 0 1 2 3 2 2 0 n[1-2] 2,1\n\
                    0 0 0 0 1 1 2 1 n2 1\n\
                    2 1 fit\n\
                    1 3 127.0.0.1\n";
    assert_eq!(output_of(&site, &["-N2", "-n4"], &script), expected);
}

#[test]
fn the_status_is_the_highest_and_options_end_the_step_early() {
    let site = Site::start(Setup::new(), 2);
    let script = "exec 2>errors
        srun sh -c '[ $SLURM_PROCID = 0 ] && exit 3; until [ -s errors ]; do sleep 0.02; done; exit 5'; echo $?
        srun --kill-on-bad-exit sh -c '[ $SLURM_PROCID = 0 ] && exit 3; exec sleep 600'; echo $?
        srun -K1 sh -c '[ $SLURM_PROCID = 0 ] && exit 3; exec sleep 600'; echo $?
        SLURM_KILL_BAD_EXIT=1 srun -K0 sh -c '[ $SLURM_PROCID = 0 ] && exit 3; sleep 0.3'; echo $?
        srun --wait=1 sh -c '[ $SLURM_PROCID = 0 ] || exec sleep 600'; echo $?
        srun --time=0:01 sleep 600; echo $?";

    assert_eq!(
        output_of(&site, &["-N2"], script),
        "5\n143\n143\n3\n137\n143\n"
    );
}

#[test]
fn a_program_is_found_in_the_folder_and_a_rank_can_start_a_step() {
    let site = Site::start(Setup::new(), 2);
    site.program("solver", "echo solved on $SLURMD_NODENAME");
    site.program("true", "echo the PATH comes first");

    let script = "srun -n1 true; srun -n1 -wn2 srun -n1 -wn1 solver";
    assert_eq!(output_of(&site, &["-N2"], script), "solved on n1\n");
}

#[test]
fn a_login_shell_has_srun_after_a_profile_has_set_the_path() {
    let site = Site::start(Setup::new(), 1);
    site.gateway
        .setup
        .write(".bash_profile", "PATH=/usr/bin:/bin; greeting=hello");
    let script = "#!/bin/bash -l\nsrun -v --hint=nomultithread --cpu-bind=sockets echo $greeting \"$@\"; exit 3";
    site.gateway.setup.write("job", script);

    let mut submit = site.command(&["submit", "--wait", "-oout", "job", "a b"]);
    let user = run(std::process::Command::new("id").arg("-un"));
    submit.env("HOME", site.path("")).env("USER", user.trim());

    assert_eq!(submit.output().unwrap().status.code(), Some(3));
    assert_has(site.read("out"), "hello a b\n");
}

#[test]
fn an_option_that_is_not_followed_is_refused_by_name() {
    let site = Site::start(Setup::new(), 1);
    let options = [
        "--multi-prog",
        "--distribution=cyclic",
        "--cpu-bind=mask_cpu:1",
        "--mpi=cray_shasta",
        "--gres=nic:1",
    ];
    let script = options
        .map(|option| format!("srun -n $SLURM_NNODES -l {option} touch ran\n"))
        .concat();

    let at_submission = run_failing(&mut site.command(&["submit", "--wrap", &script]));
    assert_has(&at_submission, "srun: inside a job, --gres can ask only");
    for option in &options[..4] {
        assert_has(
            &at_submission,
            format!("srun {option} is not supported").as_str(),
        );
    }
    assert_eq!(
        at_submission.matches("is not supported").count(),
        4,
        "{at_submission}"
    );

    let output = output_of(&site, &[], &script.replace("srun", "${LAUNCHER-srun}"));

    for option in options {
        assert_has(&output, option.split('=').next().unwrap());
    }
    assert!(!site.path("ran").exists());
}

#[test]
fn what_srun_would_refuse_is_named_at_submission_wherever_the_shell_would_run_it() {
    let site = Site::start(Setup::new(), 1);
    let submit = |script| site.command(&["submit", "--test-only", "--wrap", script]);

    for (script, problem) in [
        ("cd x && time A=1 srun -m cyclic a", "-m cyclic"),
        (
            "for i in 1; do srun -J 'a b' --multi-prog a; done",
            "--multi-prog",
        ),
        ("echo \"$(srun --exclusive=user a)\"", "--exclusive=user"),
        ("srun -n $N -l -o out.%t a", "--label is not supported with"),
        ("srun --overlap --exclusive a", "cannot be used with"),
        ("x=$((1<<20))\nsrun -n1 a : -n2 b", "several programs"),
    ] {
        assert_has(run_failing(&mut submit(script)), problem);
    }
    for script in [
        "cat >other <<END\nsrun --multi-prog a\nEND",
        "echo srun --multi-prog; echo 'x; srun -m cyclic' # ; srun -m cyclic",
        "srun -i <(date) -o >(cat) a; launch=(srun -n)",
        "srun -m $METHOD -K1 a --multi-prog",
    ] {
        run(&mut submit(script));
    }
}

/// Counts its signals in a file, and ends a moment after the first SIGTERM.
const COUNTER: &str =
    "trap 'echo USR1 >>got' USR1; trap 'echo TERM >>got; left=10' TERM; touch ready
    left=6000; while [ $((left -= 1)) -gt 0 ]; do sleep 0.05; done";

#[test]
fn a_rank_gets_each_signal_once_whether_it_is_sent_to_srun_or_to_the_job() {
    let site = Site::start(Setup::new(), 1);
    site.program("counter", COUNTER);

    for launcher in ["srun", "$W run"] {
        let script = format!("rm -f got; exec {launcher} ./counter");
        let id = site.submit(&["-t60", "--signal=B:USR1@600"], &script);
        site.await_file("ready");

        site.cli(&["update", &id, "--time", "10"]);
        site.await_file("got");
        site.cli(&["cancel", &id]);

        site.await_state(&id, "removed");
        assert_eq!(site.read("got"), "USR1\nTERM\n");
        std::fs::remove_file(site.path("ready")).unwrap();
    }
}

#[test]
fn in_a_job_that_is_being_stopped_srun_fails_at_once_and_the_trap_goes_on() {
    let site = Site::start(Setup::new(), 1);
    let script = "trap 'srun touch ran; echo $? >>statuses; exit' TERM; \
                  touch ready-$WIKIGATE_JOB_RESTARTS; sleep 600 & wait";
    let id = site.submit(&[], script);

    site.await_file("ready-0");
    site.cli(&["requeue", &id]);
    site.await_file("ready-1");
    site.cli(&["cancel", &id]);

    site.await_state(&id, "removed");
    assert_eq!(site.read("statuses"), "1\n1\n");
    assert_has(site.output_of(&id), &format!("job {id} is being stopped"));
    assert!(!site.path("ran").exists());
}

#[test]
#[ignore = "needs Slurm"]
fn random_options_give_the_ranks_that_slurms_srun_gives() {
    const NODES: [&str; 3] = ["n1", "n2", "n3"];
    const JOBS: [&[&str]; 4] = [
        &["-N3", "--exclusive"],
        &["-N3", "--ntasks-per-node=2"],
        &["-N3", "-n3", "-c2"],
        &["-N3", "-n5"],
    ];
    let setting = |name, default| std::env::var(name).map_or(default, |it| it.parse().unwrap());
    let mut random = Rng::with_seed(setting("SRUN_TEST_SEED", 1));

    let site = Site::start(Setup::new(), NODES.len());
    let nodes = NODES.map(|name| format!("{} CPUs=2 RealMemory=100\n", Slurm::local_node(name)));
    let conf = "SelectTypeParameters=CR_CPU_Memory\nDefMemPerCPU=10\nPartitionName=batch Nodes=n[1-3] Default=YES";
    let slurm = Slurm::with(&(nodes.concat() + conf), &NODES, &[]);

    let mut compared = 0;
    for (number, job) in JOBS.into_iter().enumerate() {
        let steps = Vec::from_iter(
            (0..setting("SRUN_TEST_STEPS", 12)).map(|_| random_options(&mut random)),
        );
        let rank = "echo $SLURM_PROCID:$SLURMD_NODENAME:$SLURM_NODEID:$SLURM_LOCALID:$SLURM_CPUS_ON_NODE:$SLURM_TASKS_PER_NODE";
        let line =
            |options| format!("$LIMIT srun {options} sh -c '{rank}' 2>/dev/null | sort | xargs\n");
        let script = String::from_iter(steps.iter().map(line));

        let ours = output_of(&site, job, &script);
        slurm.write("work/script", &script);
        // Slurm lets some impossible steps wait for ever.
        let wrap = "--wrap=LIMIT='timeout 4'; . ./script";
        let output = slurm.path(&format!("work/out-{number}"));
        run(slurm
            .command("sbatch", job)
            .arg(wrap)
            .arg("--output")
            .arg(&output));

        let mut theirs = String::new();
        for count in 1..=steps.len() {
            wait_until("Slurm's next step", || {
                theirs = std::fs::read_to_string(&output).unwrap_or_default();
                theirs.matches('\n').count() >= count
            });
        }

        assert_eq!(ours.lines().count(), steps.len(), "{ours}");
        for (options, (ours, theirs)) in steps.iter().zip(ours.lines().zip(theirs.lines())) {
            // A step that Slurm refuses is not in any script that works there.
            if !theirs.is_empty() {
                assert_eq!(ours, theirs, "srun {options} in a job with {job:?}");
                compared += 1;
            }
        }
    }
    assert!(compared >= 20, "Slurm ran only {compared} steps");
}

/// It has no range of nodes, since Slurm 22.05.8's controller dies of some steps with one.
fn random_options(random: &mut Rng) -> String {
    let choices: [&[&str]; 7] = [
        &["-n1", "-n2", "-n3", "--ntasks=4", "-n 5", "-n7"],
        &["-N1", "-N2", "--nodes=3"],
        &["-c1", "--cpus-per-task=2"],
        &["--ntasks-per-node=1", "--ntasks-per-node 2"],
        &["-wn2", "--nodelist=n[2-3]", "-xn1", "-r1"],
        &["--exact", "--exclusive", "--overlap"],
        &["-O", "-m block", "--mpi=none", "-l"],
    ];
    let chosen = choices.iter().filter_map(|options| match random.u8(..5) {
        0 | 1 => random.choice(options.iter().copied()),
        _ => None,
    });
    Vec::from_iter(chosen).join(" ")
}
