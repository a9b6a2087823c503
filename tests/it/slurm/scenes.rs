//! Scenes that were recorded from Slurm 16.05 with `sched/wiki2`, played against the gateway.

use std::{
    collections::BTreeMap,
    thread,
    time::{Duration, Instant},
};

use serde::Deserialize;
use wikigate_host::now;

use super::Site;
use crate::support::{
    Setup, run,
    slurm::{NODES, Slurm},
};

const SCENES: &str = include_str!("../../data/wiki2-scenes.json");
const SCENES_AT_A_TIME: usize = 3;
const SETTLES_WITHIN: Duration = Duration::from_secs(20);

const MOMENTS: [&str; 5] = [
    "UPDATETIME",
    "QUEUETIME",
    "STARTTIME",
    "STARTDATE",
    "COMPLETETIME",
];
/// These differ between any two runs, or any two releases of Slurm.
const IGNORED: [&str; 5] = ["CPULOAD", "OS", "ARCH", "CDISK", "SUSPENDTIME"];

/// A reply's fields, with words for its times and without the wording of its messages.
type Facts = BTreeMap<String, String>;

#[derive(Deserialize)]
struct Scene {
    name: String,
    /// Lines for slurm.conf, between semicolons.
    site: String,
    steps: Vec<Step>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Step {
    /// A Wiki request or a command of Slurm's. The jobs that `sbatch` makes are called `{A}`, `{B}` and so on.
    #[serde(rename = "do")]
    command: String,
    reply: Facts,
    /// Where the gateway differs from wiki2 on purpose.
    ours: Facts,
    /// The fields that may have any value.
    free: Vec<String>,
    refused: bool,
}

#[test]
#[ignore = "needs Slurm"]
fn moab_is_told_what_wiki2_told_it() {
    let scenes: Vec<Scene> = serde_json::from_str(SCENES).unwrap();
    thread::scope(|scope| {
        for part in scenes.chunks(scenes.len().div_ceil(SCENES_AT_A_TIME)) {
            scope.spawn(|| part.iter().for_each(play));
        }
    });
}

fn play(scene: &Scene) {
    let site = start_site(&scene.site);
    let mut jobs = Vec::new();

    for step in &scene.steps {
        let command = with_ids(&step.command, &jobs);
        if command.starts_with("CMD=") {
            ask(&site, &command, step, &jobs, &scene.name);
            continue;
        }

        let words = shlex::split(&command).unwrap();
        let mut slurm_command = site.slurm.command(&words[0], &words[1..]);
        if words[0] != "sbatch" {
            run(&mut slurm_command);
            continue;
        }

        let id = run(slurm_command.args(["--parsable", "-o/dev/null", "-D/tmp"]));
        site.await_record(id.trim(), "STATE=");
        jobs.push(id.trim().to_owned());
    }
}

fn start_site(lines: &str) -> Site {
    let node = |name| {
        format!(
            "{} CPUs=4 RealMemory=1000 Features=fast,ib\n",
            Slurm::local_node(name)
        )
    };
    let selection = if lines.contains("SelectType=") {
        ""
    } else {
        "SelectType=select/cons_tres"
    };
    let conf = format!(
        "JobSubmitPlugins=lua\n{selection}\n{}\n{}PartitionName=batch Nodes=n[1-4] Default=YES",
        lines.replace(';', "\n"),
        NODES.map(node).concat()
    );

    let setup = Setup::new()
        .set("wiki_dialect", "moab")
        .set("exclude_partitions", "");
    Site::on(Slurm::with(&conf, &NODES, &[]), setup)
}

/// A question is asked again until the gateway has learnt what Slurm has done.
fn ask(site: &Site, request: &str, step: &Step, jobs: &[String], scene: &str) {
    let mut expected = step.reply.clone();
    expected.extend(step.ours.clone());
    expected.retain(|key, _| !step.free.contains(key));
    for value in expected.values_mut() {
        *value = value.replace("afterok:A", &with_ids("afterok:{A}", jobs));
    }

    let deadline = Instant::now() + SETTLES_WITHIN;
    loop {
        let mut facts = facts(&site.gateway.ask_as("moab", request));
        facts.retain(|key, _| !step.free.contains(key));
        if step.refused {
            return assert!(
                facts["SC"].starts_with("-9"),
                "{scene}: {request}: {facts:?}"
            );
        }

        if facts == expected || !request.starts_with("CMD=GET") || Instant::now() > deadline {
            return assert_eq!(facts, expected, "{scene}: {request}");
        }
        thread::sleep(Duration::from_millis(100));
    }
}

fn with_ids(text: &str, jobs: &[String]) -> String {
    let named = ('A'..='Z').zip(jobs);
    named.fold(text.to_owned(), |text, (name, id)| {
        text.replace(&format!("{{{name}}}"), id)
    })
}

fn facts(reply: &str) -> Facts {
    let record = reply
        .split_once('#')
        .and_then(|(_, record)| record.split_once(':'));
    let fields: Vec<_> = match record {
        Some((_name, fields)) => fields.split(';').collect(),
        None => reply.split(' ').collect(),
    };

    let pairs = fields.into_iter().filter_map(|field| field.split_once('='));
    let fact = |(key, value): (&str, &str)| {
        let value = match key {
            "ARG" | "RESPONSE" => return None,
            _ if IGNORED.contains(&key) => return None,
            "REJMESSAGE" => "any",
            "STARTDATE" if moment(value) != "later" => return None,
            _ if MOMENTS.contains(&key) => moment(value),
            _ => value,
        };
        Some((key.to_owned(), value.to_owned()))
    };
    pairs.filter_map(fact).collect()
}

fn moment(time: &str) -> &'static str {
    match time.parse::<i64>().unwrap() {
        0 => "never",
        time if time > now().0 + 5 => "later",
        _ => "by now",
    }
}
