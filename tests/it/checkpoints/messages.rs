use std::{
    fs,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    process::Command,
    thread::sleep,
    time::Duration,
};

use super::{await_starts, result_of, run_command, save, site_with_ring, store_of};
use crate::support::{
    Setup, assert_has,
    queue::{RUNS_JOBS, Site, stderr},
    wait_until,
};

#[test]
fn messages_arrive_once_and_in_order_within_and_between_nodes() {
    let site = Site::start(Setup::new().set("tree_width", 2), 3);
    let id = site.submit(&["-N3", "-n5"], &run_command("all_to_all"));

    result_of(&site, &id);
    for rank in 0..5 {
        assert_has(site.output_of(&id), &format!("result {rank} of 5"));
    }
}

#[test]
fn a_sender_waits_for_a_receiver_that_is_far_behind() {
    let site = Site::start(Setup::new(), 2);
    let id = site.submit(&["-N2"], &run_command("flood"));

    wait_until("a full window", || site.read("sent") == "4");
    sleep(Duration::from_millis(500));
    assert_eq!(site.read("sent"), "4");

    assert_eq!(result_of(&site, &id), "result whole");
    for agent in site.agents.values() {
        assert!(agent.memory_mb("VmHWM") < 150.0);
    }
}

#[test]
fn ranks_that_leave_too_much_unreceived_fail_and_their_agent_stays_small() {
    let mut site = Site::without_agents(Setup::new(), 1);
    site.start_agent("n1", &[RUNS_JOBS, &["--message-limit=100M"]].concat());
    site.await_nodes(1);

    let id = site.submit(
        &[],
        &run_command("hoard").replace("$W run", "$W run -O -n8"),
    );
    assert_eq!(site.await_state(&id, "completed")["outcome"], "failed");
    assert_has(site.output_of(&id), "--message-limit");
    assert!(site.agents["n1"].memory_mb("VmHWM") < 200.0);

    let next = site.submit(&["-n2"], &run_command("all_to_all"));
    result_of(&site, &next);
}

#[test]
fn a_rank_that_ends_without_finalizing_leaves_no_other_waiting() {
    let site = Site::start(Setup::new(), 2);
    let ring = run_command("ring").replace("$W run", "exec");

    for (status, expected) in [(0, 1), (5, 5)] {
        let script = format!("[ $PMI_RANK = 1 ] && exit {status}; {ring}");
        let output = site.run(&["-N2"], &script).output().unwrap();

        assert_has(
            stderr(&output),
            "rank 1 ended without finalizing the channel",
        );
        assert_eq!(output.status.code(), Some(expected));
    }
}

#[test]
fn a_rank_of_an_earlier_run_and_a_second_process_for_one_rank_are_refused() {
    let site = Site::start(Setup::new(), 2);
    let ring = run_command("ring").replace("$W run ", "");
    site.gateway.setup.write(
        "rank",
        format!("echo $WIKIGATE_JOB_CHANNEL >socket-$PMI_RANK; exec {ring}"),
    );
    let id = site.submit(&["-N2"], "$W run sh rank");
    await_starts(&site, &id, 1);

    let socket = site.read("socket-0");
    let join_as_rank_0 = || {
        let mut command = Command::new("sh");
        command.args(["-c", &ring]).env("PMI_RANK", "0");
        stderr(
            &command
                .env("WIKIGATE_JOB_CHANNEL", socket.trim())
                .output()
                .unwrap(),
        )
    };
    assert_has(join_as_rank_0(), "rank 0 has joined the channel before");

    site.cli(&["requeue", &id]);
    await_starts(&site, &id, 2);
    assert_has(join_as_rank_0(), "ConnectionRefused");
}

#[test]
fn only_the_agent_can_open_a_checkpoints_files() {
    let (site, id) = site_with_ring(2, &["-N2"]);
    let number = save(&site, &id);

    let folder = store_of(&site, "n1").join(format!("{id}.{number}"));
    for path in [folder.join("0"), folder.join("1"), folder] {
        let mode = fs::metadata(&path).unwrap().permissions().mode();
        assert_eq!(mode & 0o077, 0, "{path:?}");
    }
}

#[test]
#[ignore = "needs root, to act as another user"]
fn another_user_cannot_take_a_ranks_place() {
    let site = Site::start(Setup::new(), 1);
    site.submit(
        &[],
        "$W run sh -c 'echo $WIKIGATE_JOB_CHANNEL >socket; sleep 60'",
    );
    wait_until("the socket's name", || site.read("socket").ends_with('\n'));

    // The other user may not be able to reach the build folder.
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("tests");
    fs::set_permissions(&folder, PermissionsExt::from_mode(0o755)).unwrap();
    fs::copy(std::env::current_exe().unwrap(), &program).unwrap();

    let join_as = |uid| {
        let mut command = Command::new(&program);
        command.args([
            "--exact",
            "checkpoints::programs::all_to_all",
            "--nocapture",
        ]);
        command.env("WIKIGATE_JOB_CHANNEL", site.read("socket").trim());
        command.env("PMI_RANK", "0").current_dir(&folder);
        command.uid(uid).output().unwrap()
    };
    assert_has(stderr(&join_as(65534)), "Disconnected");
    assert!(join_as(0).status.success());
}
