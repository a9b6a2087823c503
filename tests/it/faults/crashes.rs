//! Crashes under load.

use std::{
    sync::{
        RwLock,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Duration,
};

use serde_json::Value;

use super::{rounds, seeded_pauses};
use crate::support::{
    Gateway, Setup,
    gateway::{TOKEN, client},
    wait_until,
};

const WRITERS: usize = 4;
const NODES_PER_IMPORT: usize = 300;

on_both_databases!(kill_9_loses_no_acknowledged_write);

fn kill_9_loses_no_acknowledged_write(setup: Setup) {
    let count = if setup.postgres.is_some() { 2 } else { 1 };
    let mut replicas: Vec<_> = (0..count).map(|_| setup.start()).collect();

    under_load(&mut replicas, rounds(), |replicas, round| {
        replicas[round % count].restart()
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_crash_of_postgresql_loses_no_acknowledged_write() {
    let setup = Setup::on_postgres();
    let postgres = setup.postgres.clone().unwrap();

    under_load(
        &mut [setup.start(), setup.start()],
        rounds() / 10 + 2,
        |_, _| {
            postgres.crash();
            postgres.resume();
        },
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn replicas_agree_although_their_notifications_are_cut() {
    let setup = Setup::on_postgres();
    let postgres = setup.postgres.clone().unwrap();
    let cut_listeners = "SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity \
        WHERE query LIKE 'LISTEN%'";

    under_load(
        &mut [setup.start(), setup.start()],
        rounds() / 10 + 2,
        |_, _| {
            wait_until("a listener to cut", || postgres.sql(cut_listeners) != "0");
        },
    );
}

/// Causes faults while writers work, and then holds every replica to what the writers were told.
fn under_load(
    replicas: &mut [Gateway],
    rounds: usize,
    mut fault: impl FnMut(&mut [Gateway], usize),
) {
    let urls = &RwLock::new(urls_of(replicas));
    let stop = &AtomicBool::new(false);

    let acknowledged: Vec<Vec<u64>> = thread::scope(|scope| {
        let writers: Vec<_> = (0..WRITERS)
            .map(|writer| scope.spawn(move || write(writer, urls, stop)))
            .collect();
        let stopper = StopOnDrop(stop);

        let pauses = seeded_pauses(Duration::from_millis(250));
        for (round, pause) in pauses.take(rounds).enumerate() {
            await_a_write(&replicas[0]);
            thread::sleep(pause);
            fault(replicas, round);
            *urls.write().unwrap() = urls_of(replicas);
        }

        drop(stopper);
        writers
            .into_iter()
            .map(|writer| writer.join().unwrap())
            .collect()
    });
    println!(
        "{rounds} faults, {} acknowledged writes",
        acknowledged.concat().len()
    );

    let nodes = agreed_nodes(replicas);
    for (writer, numbers) in acknowledged.iter().enumerate() {
        check(&nodes, writer, numbers);
    }
}

fn urls_of(replicas: &[Gateway]) -> Vec<String> {
    replicas.iter().map(|replica| replica.url.clone()).collect()
}

fn await_a_write(replica: &Gateway) {
    let revision = || replica.get("/v1/status").json()["revision"].as_u64();
    let before = revision();
    wait_until("a write", || revision() > before);
}

/// Each import adds a node of its own, and gives its number to all of the writer's block. Returns
/// the numbers that were acknowledged.
fn write(writer: usize, urls: &RwLock<Vec<String>>, stop: &AtomicBool) -> Vec<u64> {
    let client = client().tls_certs_only([]).build().unwrap();
    let mut acknowledged = Vec::new();

    for number in (1..).take_while(|_| !stop.load(Ordering::Relaxed)) {
        let urls = urls.read().unwrap().clone();
        let url = &urls[number as usize % urls.len()];
        let file = format!(
            "NodeName=w{writer}-{number},block{writer}-[1-{NODES_PER_IMPORT}] RealMemory={number}"
        );

        let reply = client
            .post(format!("{url}/v1/import"))
            .bearer_auth(TOKEN)
            .body(file)
            .send();
        match reply.map(|reply| reply.status().as_u16()) {
            Ok(200) => acknowledged.push(number),
            Ok(503) | Err(_) => thread::sleep(Duration::from_millis(5)),
            Ok(status) => panic!("an import got {status}"),
        }
    }
    acknowledged
}

/// The nodes, once every replica shows the same ones and a restart has not changed them.
fn agreed_nodes(replicas: &mut [Gateway]) -> Vec<Value> {
    // This write is ordered after all the others, also those whose answers were lost.
    wait_until("a last write", || {
        replicas[0].import("NodeName=last CPUs=1").status == 200
    });

    let view = |replica: &Gateway| replica.get("/v1/nodes?fields=cpus,memory_mb").json();
    wait_until("the replicas to agree", || {
        replicas
            .iter()
            .all(|replica| view(replica) == view(&replicas[0]))
    });

    let before = view(&replicas[0]);
    replicas[0].restart();
    assert!(view(&replicas[0]) == before, "a restart changed the nodes");
    before["nodes"].as_array().unwrap().clone()
}

fn check(nodes: &[Value], writer: usize, acknowledged: &[u64]) {
    let numbers_under = |prefix: String| -> Vec<u64> {
        nodes
            .iter()
            .filter(|node| node["name"].as_str().unwrap().starts_with(&prefix))
            .map(|node| node["memory_mb"].as_u64().unwrap())
            .collect()
    };

    let stored = numbers_under(format!("w{writer}-"));
    for number in acknowledged {
        assert!(
            stored.binary_search(number).is_ok(),
            "write {number} of writer {writer} is lost"
        );
    }

    // An import whose answer was lost may land after the next one, so the block need not have the
    // last number.
    let block = numbers_under(format!("block{writer}-"));
    let is_whole = match block.first() {
        Some(number) => block == [*number; NODES_PER_IMPORT] && stored.contains(number),
        None => stored.is_empty(),
    };
    assert!(is_whole, "an import of writer {writer} is half applied");
}

/// Ends the writers even when a fault panics, or the scope would wait for them for ever.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}
