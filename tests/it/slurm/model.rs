//! Slurm as the oracle for the model of what a job takes, on sites and requests that are drawn at random.

use proptest::{
    prelude::*,
    sample::select,
    strategy::ValueTree,
    test_runner::{RngAlgorithm, TestRng, TestRunner},
};

use super::Site;
use crate::{
    faults::rounds,
    support::{
        Setup,
        slurm::{NODES, Slurm},
        wait_until,
        wiki::field,
    },
};

const REQUESTS_PER_SITE: usize = 8;

const MACHINES: [&str; 4] = [
    "Sockets=1 CoresPerSocket=4 ThreadsPerCore=1",
    "Sockets=2 CoresPerSocket=2 ThreadsPerCore=2",
    "Sockets=2 CoresPerSocket=3 ThreadsPerCore=1",
    "Sockets=1 CoresPerSocket=4 ThreadsPerCore=2 CoreSpecCount=1 MemSpecLimit=200",
];
const SELECTIONS: [&str; 6] = [
    "CR_Core_Memory",
    "CR_Core_Memory",
    "CR_CPU_Memory",
    "CR_CPU",
    "CR_Socket_Memory",
    "CR_Core_Memory,CR_ONE_TASK_PER_CORE",
];
const MEMORY_RULES: [&str; 4] = [
    "",
    "DefMemPerCPU=20",
    "DefMemPerCPU=20\nMaxMemPerCPU=200",
    "DefMemPerNode=300",
];
const PARTITION_RULES: [&str; 5] = [
    "",
    "",
    "DefCpuPerGPU=2",
    "DefMemPerGPU=150",
    "MaxCPUsPerNode=4",
];

const SIZES: [&str; 11] = [
    "",
    "-n1",
    "-n3",
    "-n4",
    "-n7",
    "-N2",
    "-N2-4 -n4",
    "-N2 -n5",
    "-N2 --ntasks-per-node=3",
    "-n3 --spread-job",
    "-N1 -n20 -O",
];
const CPUS: [&str; 9] = [
    "",
    "",
    "",
    "-c2",
    "-c3",
    "--mincpus=3",
    "--hint=nomultithread",
    "--ntasks-per-core=1",
    "--exclusive",
];
const MEMORY: [&str; 6] = [
    "",
    "",
    "--mem=450",
    "--mem=0",
    "--mem-per-cpu=90",
    "--mem-per-cpu=300",
];
const GPUS: [&str; 9] = [
    "",
    "",
    "",
    "",
    "--gres=gpu:1",
    "--gpus=4",
    "--gpus=3",
    "--gpus-per-task=1",
    "--gpus=2 --cpus-per-gpu=2",
];
const PLACES: [&str; 6] = ["", "", "", "-wn2", "-xn1", "-ppair,batch"];

#[test]
#[ignore = "needs Slurm"]
fn a_job_that_starts_as_it_was_offered_takes_what_was_foreseen() {
    let mut differences = Vec::new();
    let mut compared = 0;

    for seed in 0..(rounds() / 5).max(3) as u8 {
        let rng = TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]);
        let mut runner = TestRunner::new_with_rng(ProptestConfig::default(), rng);
        let mut draw = |choices: &[&'static str]| {
            select(choices.to_vec())
                .new_tree(&mut runner)
                .unwrap()
                .current()
        };

        let settings = [&MACHINES[..], &SELECTIONS, &MEMORY_RULES, &PARTITION_RULES].map(&mut draw);
        let site = start_site(settings);
        for _ in 0..REQUESTS_PER_SITE {
            let options = [&SIZES[..], &CPUS, &MEMORY, &GPUS, &PLACES]
                .map(&mut draw)
                .join(" ");
            let Some(id) = submit_if_possible(&site, &options) else {
                continue;
            };

            compared += 1;
            if let Err(difference) = compare(&site, &id) {
                differences.push(format!("{settings:?} {options}: {difference}"));
            }
            site.order(&format!("CANCELJOB ARG={id} TYPE=ADMIN"));
            wait_until("empty nodes", || {
                site.gateway.hostlist("state=idle") == "n[1-4]"
            });
        }
    }

    println!("{compared} jobs were compared");
    assert!(
        compared >= 10 && differences.is_empty(),
        "of {compared} jobs:\n{}",
        differences.join("\n")
    );
}

fn start_site([machine, selection, memory, partition]: [&str; 4]) -> Site {
    let nodes = NODES.map(|name| {
        format!(
            "{} {machine} RealMemory=1000 Gres=gpu:2\n",
            Slurm::local_node(name)
        )
    });
    let conf = format!(
        "JobSubmitPlugins=lua\nGresTypes=gpu\nSelectType=select/cons_tres\nSelectTypeParameters={selection}\n{memory}\n{}\
         PartitionName=batch Nodes=n[1-4] Default=YES {partition}\nPartitionName=pair Nodes=n[1-2] {partition}",
        nodes.concat()
    );
    Site::on(Slurm::with(&conf, &NODES, &[]), Setup::new())
}

/// `None` for a request that Slurm refuses, or could never start by itself.
fn submit_if_possible(site: &Site, options: &str) -> Option<String> {
    let options: Vec<_> = options.split_whitespace().collect();
    let trial = site
        .slurm
        .as_owner(
            "sbatch",
            &[&["--test-only", "--wrap=true"], &options[..]].concat(),
        )
        .output()
        .unwrap();
    trial.status.success().then(|| site.submit(&options))
}

fn compare(site: &Site, id: &str) -> Result<(), String> {
    let offer = site.record(id);
    if field(&offer, "STATE") != Some("Idle") {
        return unless_slurm_cannot_either(
            site,
            id,
            format!("it is not offered: {}", site.reason(id)),
        );
    }

    let empty = free_for_maui(site);
    let tasks = place_as_maui_would(&offer, &empty).join(":");
    let answer = site
        .gateway
        .ask(&format!("CMD=STARTJOB ARG={id} TASKLIST={tasks}"));
    if !answer.starts_with("SC=0") {
        return Err(format!("{tasks}: {answer}"));
    }
    let foreseen = free_for_maui(site);

    wait_until("the start's end", || {
        site.reason(id) != "its start is under way"
    });
    if site.slurm.show(id, "%T") != "RUNNING" {
        wait_until("its request back", || site.reason(id).contains("failed"));
        return unless_slurm_cannot_either(site, id, format!("{tasks}: {}", site.reason(id)));
    }

    let real = free_in_slurm(site, &empty);
    let total = |nodes: &[Free]| {
        nodes.iter().fold([0; 2], |sum, free| {
            [sum[0] + free.cpus, sum[1] + free.memory_mb]
        })
    };
    let is_whole = field(&offer, "DPROCS") == Some("-1");
    let is_even = tasks.split(':').count() == 1 || field(&offer, "NODES").is_none();
    match () {
        () if total(&foreseen) != total(&real) => Err(format!(
            "{tasks}: {foreseen:?} was foreseen, and {real:?} is free"
        )),
        () if is_even && !is_whole && foreseen != real => Err(format!(
            "{tasks}: {foreseen:?} was foreseen, and {real:?} is free"
        )),
        () => Ok(()),
    }
}

/// Slurm accepts some requests that it can never start.
fn unless_slurm_cannot_either(site: &Site, id: &str, difference: String) -> Result<(), String> {
    // The trial is made on a copy, since the gateway holds the job itself again as soon as it is released.
    let forecast = site.gateway.ask(&format!("CMD=JOBWILLRUN ARG={id} NODES="));
    if forecast.starts_with("SC=0") {
        Err(difference)
    } else {
        Ok(())
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
struct Free {
    cpus: u64,
    memory_mb: u64,
    gpus: u64,
}

fn number(text: &str, key: &str) -> Option<u64> {
    field(text, key)?.parse().ok()
}

fn free_for_maui(site: &Site) -> Vec<Free> {
    let reply = site.gateway.ask("CMD=GETNODES ARG=0:n[1-4]");
    let free = |record| Free {
        cpus: number(record, "APROC").unwrap(),
        memory_mb: number(record, "AMEMORY").unwrap(),
        gpus: number(record, "ASWAP").unwrap() / 100,
    };
    reply.split('#').skip(1).map(free).collect()
}

fn free_in_slurm(site: &Site, empty: &[Free]) -> Vec<Free> {
    let nodes = site
        .slurm
        .scontrol(&["--details", "--oneliner", "show", "nodes"]);
    let free = |(line, empty): (&str, &Free)| {
        let used = |key: &str| {
            let after = line
                .split_once(key)
                .unwrap()
                .1
                .trim_start_matches("(null):");
            after
                .split([' ', '('])
                .next()
                .unwrap()
                .parse::<u64>()
                .unwrap()
        };
        Free {
            cpus: empty.cpus.saturating_sub(used("CPUAlloc=")),
            memory_mb: empty.memory_mb.saturating_sub(used("AllocMem=")),
            gpus: empty.gpus - used("GresUsed=gpu:"),
        }
    };
    nodes.lines().zip(empty).map(free).collect()
}

/// Fills the nodes in order, by the offer's attributes alone.
fn place_as_maui_would(offer: &str, nodes: &[Free]) -> Vec<&'static str> {
    let hosts = field(offer, "HOSTLIST");
    let most_on_a_node = number(offer, "TASKPERNODE").unwrap_or(u64::MAX);

    let mut tasks = Vec::new();
    for (name, free) in NODES
        .into_iter()
        .zip(nodes)
        .filter(|(name, _)| hosts.is_none_or(|hosts| hosts.contains(name)))
    {
        let amounts = [
            ("DPROCS", free.cpus),
            ("DMEM", free.memory_mb),
            ("DSWAP", free.gpus * 100),
        ];
        let fitting = amounts
            .into_iter()
            .filter_map(|(key, free)| Some(free / number(offer, key)?));
        tasks.extend((0..fitting.fold(most_on_a_node, u64::min)).map(|_| name));
    }

    tasks.truncate(number(offer, "TASKS").unwrap() as usize);
    tasks
}
