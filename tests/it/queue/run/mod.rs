mod sharing;
mod srun;
mod streams;

use std::{
    io::{BufRead, BufReader, Write},
    os::unix::fs::PermissionsExt,
    process::Stdio,
};

use rustix::process::Signal;

use crate::support::{
    Process, Setup, assert_has,
    queue::{Site, is_alive, sorted_lines, stderr},
    run, run_failing,
};

/// With a width of one, each node is reached through the one before it.
fn chain(nodes: usize) -> Site {
    Site::start(Setup::new().set("tree_width", 1), nodes)
}

/// Runs a script to its end, and returns its output.
#[track_caller]
fn output_of(site: &Site, options: &[&str], script: &str) -> String {
    let id = site.submit(options, script);
    site.await_state(&id, "completed");
    site.output_of(&id)
}

#[test]
fn ranks_lie_in_blocks_and_input_goes_to_rank_0() {
    let site = chain(3);
    let mut command = site.run(&["-N3", "-n5", "--label"], "echo $WIKIGATE_JOB_NODE $(cat)");
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();

    child.stdin.take().unwrap().write_all(b"hello").unwrap();

    let output = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
    assert_eq!(
        sorted_lines(&output),
        ["0: n1 hello", "1: n1", "2: n2", "3: n2", "4: n3"]
    );
}

#[test]
fn lines_that_are_written_in_pieces_never_mix() {
    let site = chain(2);
    let pieces = "for i in $(seq 300); do printf $PMI_RANK; printf -- -; echo $PMI_RANK; done";

    let output = run(&mut site.run(&["-N2", "-n4"], pieces));

    let mut lines = sorted_lines(&output);
    assert_eq!(lines.len(), 1200);
    lines.dedup();
    assert_eq!(lines, ["0-0", "1-1", "2-2", "3-3"]);
}

#[test]
fn the_status_is_that_of_the_first_failure_and_is_recorded() {
    let site = chain(2);
    let script = "echo $WIKIGATE_JOB_ID >id; [ $PMI_RANK = 1 ] && exit 5; until [ -s errors ]; do sleep 0.02; done; exit 6";
    let errors = std::fs::File::create(site.path("errors")).unwrap();

    let status = site.run(&["-N2"], script).stderr(errors).status().unwrap();

    assert_eq!(status.code(), Some(5));
    assert_eq!(
        site.await_state(site.read("id").trim(), "completed")["exit_code"],
        5
    );

    let absent = site.command(&["run", "./absent"]).output().unwrap();
    assert_eq!(absent.status.code(), Some(127));
    assert_has(stderr(&absent), "cannot run ./absent");
}

#[test]
fn ctrl_c_reaches_every_rank_even_while_nobody_reads_the_output() {
    let site = chain(2);
    let script =
        "trap 'touch interrupted-$PMI_RANK; exit' INT; yes & sleep 1; touch ready-$PMI_RANK; wait";
    let command = Process::spawn(site.run(&["-N2"], script).stdout(Stdio::piped()));
    site.await_file("ready-0");
    site.await_file("ready-1");

    command.signal(Signal::INT);

    site.await_file("interrupted-0");
    site.await_file("interrupted-1");
    assert!(command.memory_mb("VmHWM") < 200.0);
    assert!(site.agents["n1"].memory_mb("VmHWM") < 200.0);
}

#[test]
fn ranks_end_when_the_reader_or_the_command_goes_away() {
    let site = chain(2);

    let mut endless = Process::spawn(site.run(&["-N2"], "yes").stdout(Stdio::piped()));
    let first = BufReader::new(endless.0.stdout.take().unwrap())
        .lines()
        .next();
    assert_eq!(first.unwrap().unwrap(), "y");
    assert_eq!(endless.0.wait().unwrap().code(), Some(141));

    let script = "echo $WIKIGATE_JOB_ID >id; echo $$ >pid-$PMI_RANK; exec sleep 600";
    let mut sleeping = Process::spawn(&mut site.run(&["-N2"], script));
    let ranks = ["pid-0", "pid-1"].map(|file| site.pid_in(file));
    sleeping.kill();

    site.await_state(site.read("id").trim(), "completed");
    assert!(!ranks.into_iter().any(is_alive));
}

#[test]
fn inside_a_job_ranks_stay_within_it() {
    let site = chain(3);
    let script = "$W run -l printenv WIKIGATE_JOB_NODE | sort; $W run -wn2 -n1 printenv WIKIGATE_JOB_NODE; \
                  $W run -n4 true; $W run -wn3 true; $W run -Cfast true; $W run -n6 -O printenv PMI_SIZE | uniq";

    let id = site.submit(&["-N2", "-n3"], script);

    site.await_state(&id, "completed");
    let expected = format!(
        "0: n1\n1: n1\n2: n2\nn2\n\
         wikigate: job {id} has too few CPUs for this step: ask for fewer, or add --overcommit\n\
         wikigate: n3 is not one of job {id}'s nodes\n\
         wikigate: --constraint is for a new job, and this command runs inside one\n6\n"
    );
    assert_eq!(site.output_of(&id), expected);
}

#[test]
fn bcast_runs_a_copy_that_is_gone_afterwards() {
    let site = chain(2);
    let program = format!("#!/bin/sh\necho $0\nexit\n{}\n", "#".repeat(1 << 20));
    let path = site.gateway.setup.write("program", program);
    std::fs::set_permissions(&path, PermissionsExt::from_mode(0o755)).unwrap();

    let output = site.cli(&["run", "-N2", "--bcast", &path]);

    let copies = sorted_lines(&output);
    assert!(copies.len() == 2 && copies[0] != copies[1], "{copies:?}");
    assert!(!copies.iter().any(|copy| std::fs::exists(copy).unwrap()));
}

#[test]
fn a_missed_fence_or_a_bad_request_ends_that_job_and_no_other() {
    let site = chain(3);
    let bystander = site.submit(&["-N3"], "until [ -e go ]; do sleep 0.02; done");
    let start = "[ $PMI_RANK = 2 ] && exit; ask() { echo $1 >&$PMI_FD; read -r reply <&$PMI_FD; }; \
                 ask 'cmd=init pmi_version=1'";
    let failure = |rest: &str| {
        run_failing(&mut site.command(&["run", "-N3", "bash", "-c", &format!("{start}; {rest}")]))
    };

    assert_has(
        failure("ask cmd=barrier_in"),
        "rank 2 ended while other ranks wait",
    );
    assert_has(
        failure("ask cmd=dance"),
        "bad PMI request: the command \"dance\" is unknown",
    );
    assert_has(
        failure("head -c 100000 /dev/zero >&$PMI_FD; sleep 600"),
        "over the limit",
    );

    site.touch("go");
    assert_eq!(site.await_state(&bystander, "completed")["exit_code"], 0);
}
