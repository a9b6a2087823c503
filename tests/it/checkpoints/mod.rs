//! The rank channel and checkpoints, with real agents and real ranks.

mod examples;
mod faults;
mod messages;
mod orders;
mod programs;

use std::{fs, path::PathBuf};

use crate::support::{Setup, queue::Site, wait_for, wait_until};

/// Enough steps to outlast any test, at the ring's slow pace.
const STEPS: u64 = 3000;

/// The shell command for the ranks of one of the `programs`.
fn run_command(program: &str) -> String {
    let binary = std::env::current_exe().unwrap();
    let test = format!("checkpoints::programs::{program}");
    format!(
        "$W run '{}' --exact {test} --nocapture --quiet",
        binary.display()
    )
}

/// Starts the ring, and waits until its ranks have joined.
fn start_ring(site: &Site, options: &[&str]) -> String {
    let id = site.submit(options, &run_command("ring"));
    await_starts(site, &id, 1);
    id
}

fn site_with_ring(nodes: usize, options: &[&str]) -> (Site, String) {
    let site = Site::start(Setup::new(), nodes);
    let id = start_ring(&site, options);
    (site, id)
}

/// The steps at which the job's attempts have started, once there are so many.
#[track_caller]
fn await_starts(site: &Site, id: &str, count: usize) -> Vec<u64> {
    wait_for(&format!("start {count} of job {id}"), || {
        let job = site.job(id);
        let starts = starts(site, id);
        assert!(
            starts.len() >= count || job["ended_at"].is_null(),
            "{job}\n{}",
            site.output_of(id)
        );
        (starts.len() >= count).then_some(starts)
    })
}

fn starts(site: &Site, id: &str) -> Vec<u64> {
    let output = site.output_of(id);
    let steps = output
        .lines()
        .filter_map(|line| line.strip_prefix("starting at step "));
    steps.map(|step| step.parse().unwrap()).collect()
}

/// Lets the ring run at full speed, and returns the last line of a job that succeeds.
#[track_caller]
fn result_of(site: &Site, id: &str) -> String {
    site.touch("hurry");
    let job = site.await_state(id, "completed");
    let output = site.output_of(id);
    assert_eq!(job["exit_code"], 0, "{job}\n{output}");

    let result = output.lines().rfind(|line| line.starts_with("result"));
    result
        .unwrap_or_else(|| panic!("no result in:\n{output}"))
        .to_owned()
}

/// Waits until the ring is past its first step, and saves it. Returns the checkpoint's number.
#[track_caller]
fn save(site: &Site, id: &str) -> u64 {
    site.await_file("under-way");
    site.cli(&["checkpoint", id]);
    site.job(id)["checkpoint"]["number"].as_u64().unwrap()
}

/// The reasons of the job's entries with this action.
fn history(site: &Site, id: &str, action: &str) -> Vec<String> {
    let entries = site.gateway.history(&format!("job={id}"));
    let wanted = entries.iter().filter(|entry| entry["action"] == action);
    wanted
        .map(|entry| entry["reason"].as_str().unwrap_or_default().to_owned())
        .collect()
}

fn store_of(site: &Site, node: &str) -> PathBuf {
    site.path(node).join("checkpoints")
}

/// The names of the checkpoints that a node has, such as `7.1`.
fn stored_on(site: &Site, node: &str) -> Vec<String> {
    let entries = fs::read_dir(store_of(site, node)).into_iter().flatten();
    entries
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect()
}

#[track_caller]
fn await_no_checkpoints(site: &Site) {
    wait_until("the checkpoints' removal", || {
        site.agents
            .keys()
            .all(|node| stored_on(site, node).is_empty())
    });
}
