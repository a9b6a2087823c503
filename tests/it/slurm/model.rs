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
/// `CR_Socket` is left out, since there Slurm takes more sockets than a job needs whenever they are free.
const SELECTIONS: [&str; 5] = [
    "CR_Core_Memory",
    "CR_Core_Memory",
    "CR_CPU_Memory",
    "CR_CPU",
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
    let mut exact = 0;
    let mut inexact = Vec::new();
    let mut faults = Vec::new();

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
            let drawn = [&SIZES[..], &CPUS, &MEMORY, &GPUS, &PLACES]
                .map(&mut draw)
                .join(" ");
            let options: Vec<_> = drawn.split_whitespace().collect();
            let Some(id) = submit_if_possible(&site, &options) else {
                continue;
            };

            let outcome = compare(&site, &id);
            cancel(&site, &id);
            match outcome {
                Ok(true) => exact += 1,
                Ok(false) => inexact.push(format!("{settings:?} {drawn}")),
                Err(fault) if runs_under_slurm_alone(&site, &options) => {
                    faults.push(format!("{settings:?} {drawn}: {fault}"))
                }
                Err(_) => {}
            }
        }
    }

    println!(
        "{exact} jobs took what was foreseen, and these took less or were spread otherwise: {inexact:#?}"
    );
    assert!(faults.is_empty(), "{faults:#?}");
    assert!(exact >= 10 && exact >= 5 * inexact.len());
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
         PartitionName=batch Nodes=n[1-4] Default=YES {partition}\nPartitionName=pair Nodes=n[1-2] {partition}\n\
         PartitionName=own Nodes=n[1-4] {partition}",
        nodes.concat()
    );
    Site::on(Slurm::with(&conf, &NODES, &[]), Setup::new())
}

/// `None` for a request that Slurm refuses.
fn submit_if_possible(site: &Site, options: &[&str]) -> Option<String> {
    let trial = site
        .slurm
        .as_owner(
            "sbatch",
            &[&["--test-only", "--wrap=true"], options].concat(),
        )
        .output()
        .unwrap();
    trial.status.success().then(|| site.submit(options))
}

/// Starts the job as it is offered. Returns whether it takes exactly what was foreseen, and an error if it does not start
/// or takes more.
fn compare(site: &Site, id: &str) -> Result<bool, String> {
    let offer = site.record(id);
    if field(&offer, "STATE") != Some("Idle") {
        return Err(format!("it is not offered: {}", site.reason(id)));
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
        return Err(format!(
            "{tasks}: {}",
            site.gateway.history("action=undo-start")[0]["error"]
        ));
    }

    // What is free beside a job that takes a whole node is of no use to anyone.
    let real = free_in_slurm(site, &empty);
    let of_use = |nodes: &[Free]| -> Vec<Free> {
        let none = Free {
            cpus: 0,
            memory_mb: 0,
            gpus: 0,
        };
        nodes
            .iter()
            .map(|&free| if free.cpus == 0 { none } else { free })
            .collect()
    };
    let total =
        |nodes: &[Free], amount: fn(&Free) -> u64| of_use(nodes).iter().map(amount).sum::<u64>();
    let takes_more = |amount| total(&real, amount) < total(&foreseen, amount);
    if takes_more(|free| free.cpus) || takes_more(|free| free.memory_mb) {
        return Err(format!(
            "{tasks}: {foreseen:?} was foreseen, and {real:?} is free"
        ));
    }
    Ok(of_use(&foreseen) == of_use(&real))
}

/// Slurm accepts some requests that it can never start, so a copy is tried in the partition that Slurm schedules.
fn runs_under_slurm_alone(site: &Site, options: &[&str]) -> bool {
    let options = [
        &["--parsable", "--wrap=sleep 300"],
        options,
        &["--partition=own"],
    ]
    .concat();
    let submitted = site.slurm.as_owner("sbatch", &options).output().unwrap();
    if !submitted.status.success() {
        return false;
    }

    let id = String::from_utf8_lossy(&submitted.stdout).trim().to_owned();
    site.await_record(&id, "STATE=");
    wait_until("Slurm's verdict", || {
        site.slurm.show(&id, "%T %r") != "PENDING None"
    });

    let runs = site.slurm.show(&id, "%T") == "RUNNING";
    cancel(site, &id);
    runs
}

fn cancel(site: &Site, id: &str) {
    site.order(&format!("CANCELJOB ARG={id} TYPE=ADMIN"));
    site.slurm.await_shown(id, "%T", "CANCELLED");
    wait_until("empty nodes", || {
        site.gateway.hostlist("state=idle") == "n[1-4]"
    });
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
