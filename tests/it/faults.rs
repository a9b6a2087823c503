//! Crashes under load. `FAULT_ROUNDS=200` gives the long version.

use std::{
    sync::{
        RwLock,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Duration,
};

use serde_json::Value;

use crate::support::{
    Gateway, Setup,
    gateway::{TOKEN, client},
    wait_until,
};

const WRITERS: usize = 4;
const NODES_PER_IMPORT: usize = 300;

pub fn rounds() -> usize {
    std::env::var("FAULT_ROUNDS").map_or(8, |rounds| rounds.parse().unwrap())
}

pub fn seeded_pauses(longest: Duration) -> impl Iterator<Item = Duration> {
    (0u32..).map(move |round| {
        longest * u32::from(blake3::hash(&round.to_le_bytes()).as_bytes()[0]) / 255
    })
}

on_both_databases!(kill_9_loses_no_acknowledged_write);

fn kill_9_loses_no_acknowledged_write(setup: Setup) {
    let mut replicas = vec![setup.start()];
    replicas.extend(setup.postgres.is_some().then(|| setup.start()));
    under_load(&mut replicas, rounds(), |replicas, round| {
        let count = replicas.len();
        replicas[round % count].restart();
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_crash_of_postgresql_loses_no_acknowledged_write() {
    let setup = Setup::on_postgres();
    under_load(
        &mut [setup.start(), setup.start()],
        rounds() / 10 + 2,
        |_, _| {
            setup.postgres.iter().for_each(|postgres| postgres.crash());
            setup.postgres.iter().for_each(|postgres| postgres.resume());
        },
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn replicas_agree_although_their_notifications_are_cut() {
    let setup = Setup::on_postgres();
    let cut =
        "SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE query LIKE 'LISTEN%'";
    under_load(
        &mut [setup.start(), setup.start()],
        rounds() / 10 + 2,
        |_, _| {
            wait_until("a listener to cut", || {
                setup.postgres.as_ref().unwrap().sql(cut) != "0"
            });
        },
    );
}

/// Causes faults while writers work, and then holds every replica to what the writers were told.
fn under_load(
    replicas: &mut [Gateway],
    rounds: usize,
    mut fault: impl FnMut(&mut [Gateway], usize),
) {
    let urls_of = |replicas: &[Gateway]| {
        replicas
            .iter()
            .map(|replica| replica.url.clone())
            .collect::<Vec<_>>()
    };
    let (urls, stop) = (RwLock::new(urls_of(replicas)), AtomicBool::new(false));
    let acknowledged: Vec<_> = thread::scope(|scope| {
        let (urls, stop) = (&urls, &stop);
        let writers: Vec<_> = (0..WRITERS)
            .map(|writer| scope.spawn(move || write(writer, urls, stop)))
            .collect();
        let _stop = StopOnDrop(stop);
        for (round, pause) in seeded_pauses(Duration::from_millis(250))
            .take(rounds)
            .enumerate()
        {
            let revision = || replicas[0].get("/v1/status").json()["revision"].as_u64();
            let before = revision();
            wait_until("a write", || revision() > before);
            thread::sleep(pause);
            fault(replicas, round);
            *urls.write().unwrap() = urls_of(replicas);
        }
        stop.store(true, Ordering::Relaxed);
        writers
            .into_iter()
            .flat_map(|writer| writer.join().unwrap())
            .collect()
    });
    println!(
        "{rounds} faults, {} acknowledged writes",
        acknowledged.len()
    );

    // A write is ordered after all the others, also those whose answers were lost.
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
    assert!(view(&replicas[0]) == before);
    check(before["nodes"].as_array().unwrap(), &acknowledged);
}

/// Each import adds a node of its own, and gives all of the writer's block its number. Returns those acknowledged.
fn write(writer: usize, urls: &RwLock<Vec<String>>, stop: &AtomicBool) -> Vec<(usize, usize)> {
    let client = client().tls_certs_only([]).build().unwrap();
    let mut acknowledged = Vec::new();
    for number in (1..).take_while(|_| !stop.load(Ordering::Relaxed)) {
        let url = urls
            .read()
            .map(|urls| urls[number % urls.len()].clone())
            .unwrap();
        let file = format!(
            "NodeName=w{writer}-{number},block{writer}-[1-{NODES_PER_IMPORT}] RealMemory={number}"
        );
        match client
            .post(format!("{url}/v1/import"))
            .bearer_auth(TOKEN)
            .body(file)
            .send()
            .map(|reply| reply.status().as_u16())
        {
            Ok(200) => acknowledged.push((writer, number)),
            Ok(503) | Err(_) => thread::sleep(Duration::from_millis(5)),
            Ok(status) => panic!("an import got {status}"),
        }
    }
    acknowledged
}

fn check(nodes: &[Value], acknowledged: &[(usize, usize)]) {
    for writer in 0..WRITERS {
        let numbers = |prefix: String| -> Vec<_> {
            let own = nodes
                .iter()
                .filter(|node| node["name"].as_str().unwrap().starts_with(&prefix));
            own.map(|node| node["memory_mb"].as_u64().unwrap() as usize)
                .collect()
        };
        let (stored, block) = (
            numbers(format!("w{writer}-")),
            numbers(format!("block{writer}-")),
        );
        for (_, number) in acknowledged.iter().filter(|(by, _)| *by == writer) {
            assert!(
                stored.binary_search(number).is_ok(),
                "write {number} of writer {writer} is lost"
            );
        }
        // An import whose answer was lost may land after the next one, so the block need not have the last number.
        let is_whole =
            block.len() == NODES_PER_IMPORT && block.iter().all(|number| *number == block[0]);
        assert!(
            is_whole && stored.contains(&block[0]),
            "an import of writer {writer} is half applied"
        );
    }
}

/// Ends the writers when a fault panics, or the scope would wait for them for ever.
struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}
