use std::{fs, thread::sleep, time::Duration};

use fastrand::Rng;
use wikigate_core::hostlist::Hostlist;

use super::{
    STEPS, await_no_checkpoints, await_starts, history, programs::ring_result, result_of,
    run_command, save, site_with_ring, starts, store_of, stored_on,
};
use crate::{
    faults::{Disk, rounds},
    support::{
        Setup, assert_has,
        queue::{RUNS_JOBS, Site},
        run_failing, spare_port, wait_for, wait_until,
    },
};

const NODES: [&str; 4] = ["n1", "n2", "n3", "n4"];

#[test]
fn a_ring_gives_the_same_result_after_random_kills_and_a_lost_disk() {
    let kills = rounds();
    let steps = STEPS + 200 * kills as u64;
    let mut random = Rng::with_seed(16);

    // As on a real node, an agent comes back on the port that it had.
    let mut site = Site::without_agents(Setup::new(), NODES.len());
    let addresses = NODES.map(|_| format!("127.0.0.1:{}", spare_port()));
    let start_agent = |site: &mut Site, index: usize| {
        site.start_agent_at(NODES[index], &addresses[index], RUNS_JOBS);
    };
    (0..NODES.len()).for_each(|index| start_agent(&mut site, index));
    site.await_nodes(NODES.len());

    let script = format!(
        "RING_STEPS={steps} RING_BYTES=2000000 {}",
        run_command("ring")
    );
    let id = site.submit(&["-N3", "-n4", "--checkpoint-interval=1s"], &script);
    await_starts(&site, &id, 1);
    save(&site, &id);

    let mut spoiled_saves = Vec::new();
    let mut gateway_kills = 0;
    for kill in 0..kills {
        if kill % 2 == 0 {
            spoiled_saves.push(await_save(&site, &id));
        } else {
            sleep(Duration::from_millis(random.u64(..2000)));
        }

        let victim = random.usize(..=NODES.len());
        if victim == NODES.len() {
            site.gateway.restart();
            gateway_kills += 1;
        } else {
            start_agent(&mut site, victim);
        }
    }

    // The node stays away, so its parts can come only from its partner.
    await_save(&site, &id);
    let starts_before = starts(&site, &id).len();
    let nodes = site.job(&id)["nodes"].as_str().unwrap().parse::<Hostlist>();
    let lost = nodes.unwrap().sorted()[1].to_string();
    site.agents.remove(&lost);
    fs::remove_dir_all(site.path(&lost)).unwrap();
    await_starts(&site, &id, starts_before + 1);

    assert_eq!(result_of(&site, &id), ring_result(4, steps));
    let starts = starts(&site, &id);
    assert!(
        starts[1..].iter().all(|&step| step > 0) && starts.is_sorted(),
        "{starts:?}"
    );
    await_no_checkpoints(&site);

    let whole = history(&site, &id, "save-checkpoint").concat();
    spoiled_saves.retain(|number| !whole.contains(&format!("checkpoint {number} ")));
    println!(
        "{kills} kills, {gateway_kills} of the gateway; {} cut a save short; resumed at {:?}",
        spoiled_saves.len(),
        &starts[1..]
    );
}

/// Returns as soon as a rank has begun a part of a new checkpoint, with that checkpoint's number.
#[track_caller]
fn await_save(site: &Site, id: &str) -> u64 {
    let newest = || {
        let names = NODES.iter().flat_map(|node| stored_on(site, node));
        names
            .filter_map(|name| name.strip_prefix(&format!("{id}."))?.parse().ok())
            .max()
    };

    let before: Option<u64> = newest();
    for _ in 0..60_000 {
        match newest() {
            Some(number) if Some(number) > before => return number,
            _ => sleep(Duration::from_millis(1)),
        }
    }
    panic!("no save began: {}\n{}", site.job(id), site.output_of(id));
}

/// Saves a ring on n1 and n2, and takes it off its nodes without another save.
fn saved_and_waiting() -> (Site, String) {
    let (site, id) = site_with_ring(4, &["-N2"]);
    save(&site, &id);

    site.cli(&["down", "n[1-4]", "--reason", "power"]);
    site.await_state(&id, "hold");
    (site, id)
}

fn damage(site: &Site, node: &str, id: &str, rank: u32) {
    let path = store_of(site, node).join(format!("{id}.1/{rank}"));
    let mut bytes = fs::read(&path).unwrap();
    bytes[3] ^= 1;
    fs::write(path, bytes).unwrap();
}

#[test]
fn a_damaged_copy_is_passed_over() {
    let (site, id) = saved_and_waiting();
    // Rank 0 comes to a node with a damaged copy. Rank 1 first asks such a node.
    damage(&site, "n2", &id, 0);
    damage(&site, "n2", &id, 1);

    site.cli(&["resume", "n[2-3]"]);

    assert!(await_starts(&site, &id, 2)[1] > 0);
    assert_eq!(result_of(&site, &id), ring_result(2, STEPS));
}

#[test]
fn without_a_usable_copy_all_ranks_start_afresh_and_the_job_says_so() {
    let (site, id) = saved_and_waiting();
    damage(&site, "n1", &id, 1);
    fs::remove_file(store_of(&site, "n2").join(format!("{id}.1/1"))).unwrap();

    site.cli(&["resume", "n[3-4]"]);

    assert_eq!(await_starts(&site, &id, 2), [0, 0]);
    assert!(site.job(&id)["checkpoint"].is_null());
    let lost = "checkpoint 1 is lost: rank 1's part is missing or damaged on both";
    assert_has(history(&site, &id, "fail-restore").concat(), lost);
    assert_has(site.output_of(&id), "starts from the beginning");
    assert_eq!(result_of(&site, &id), ring_result(2, STEPS));
}

#[test]
fn a_job_whose_copies_are_out_of_reach_is_held_and_keeps_them() {
    let (mut site, id) = saved_and_waiting();
    site.gateway.setup = site.gateway.setup.clone().set("checkpoint_timeout", 1);
    site.gateway.restart();
    site.agents.retain(|node, _| node.as_str() > "n2");

    site.cli(&["resume", "n[3-4]"]);
    let failure = wait_for("the hold", || {
        let job = site.job(&id);
        let failure = job["checkpoint_failure"].as_str().map(str::to_owned);
        failure.filter(|_| job["state"] == "hold")
    });
    assert_has(failure, "checkpoint 1 is out of reach");

    site.start_agent("n2", RUNS_JOBS);
    wait_until("the agent's new address", || {
        site.gateway.node("n2")["reason"] == "power"
    });
    site.cli(&["resume", "n2"]);
    site.await_nodes(3);
    site.cli(&["release", &id]);
    assert!(await_starts(&site, &id, 2)[1] > 0);
}

#[test]
fn an_agents_limit_fails_the_round_and_keeps_the_checkpoint_before() {
    let mut site = Site::without_agents(Setup::new(), 2);
    site.start_agent("n1", RUNS_JOBS);
    site.start_agent("n2", &[RUNS_JOBS, &["--checkpoint-limit=3M"]].concat());
    site.await_nodes(2);

    a_second_checkpoint_does_not_fit(&site, 1_000_000, "--checkpoint-limit is 3145728");
}

#[test]
#[ignore = "needs root, to mount a small disk"]
fn a_full_disk_fails_the_round_and_not_the_job() {
    // The disk has 8 MiB. It fills up in the rank's own write, or in the partner's copy.
    for state_bytes in [3_500_000, 2_400_000] {
        let site = Site::start(Setup::new(), 2);
        let _disk = Disk::mount(store_of(&site, "n2"));

        a_second_checkpoint_does_not_fit(&site, state_bytes, "No space left on device");
    }
}

fn a_second_checkpoint_does_not_fit(site: &Site, state_bytes: usize, cause: &str) {
    let id = site.submit(
        &["-N2"],
        &format!("RING_BYTES={state_bytes} {}", run_command("ring")),
    );
    save(site, &id);

    assert_has(
        run_failing(&mut site.command(&["checkpoint", &id, "--stop"])),
        cause,
    );
    assert_has(history(site, &id, "fail-checkpoint").concat(), cause);
    wait_until("the failed round's removal", || {
        stored_on(site, "n2") == [format!("{id}.1")]
    });
    assert_eq!(site.job(&id)["restarts"], 0);

    site.cli(&["requeue", &id]);
    assert!(await_starts(site, &id, 2)[1] > 0);
    assert_has(site.output_of(&id), "restoring checkpoint 1");
    assert_eq!(result_of(site, &id), ring_result(2, STEPS));
}

#[test]
fn a_broken_connection_between_two_live_nodes_requeues_the_job_with_its_checkpoint() {
    let (mut site, id) = site_with_ring(2, &["-N2"]);
    save(&site, &id);

    // The node is back at once, so the gateway never gives it up.
    site.start_agent("n2", RUNS_JOBS);

    assert!(await_starts(&site, &id, 2)[1] > 0);
    assert_eq!(site.gateway.hostlist("state=drained,draining"), "");
}
