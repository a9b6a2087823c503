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
        Setup, run,
        slurm::{NODES, Slurm},
        wait_until,
        wiki::field,
    },
};

const REQUESTS_PER_SITE: usize = 10;

const MACHINES: [&str; 4] = [
    "Sockets=1 CoresPerSocket=4 ThreadsPerCore=1",
    "Sockets=2 CoresPerSocket=2 ThreadsPerCore=2",
    "Sockets=2 CoresPerSocket=3 ThreadsPerCore=1",
    "Sockets=1 CoresPerSocket=4 ThreadsPerCore=2 CoreSpecCount=1 MemSpecLimit=200",
];
const SELECTIONS: [&str; 6] = [
    "CR_Socket_Memory",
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

    for seed in 0..(rounds() / 5).max(4) as u8 {
        let rng = TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]);
        let mut runner = TestRunner::new_with_rng(ProptestConfig::default(), rng);
        let mut draw = |choices: &[&'static str]| {
            select(choices.to_vec())
                .new_tree(&mut runner)
                .unwrap()
                .current()
        };

        // Even a short run has sockets, and a partition with a limit on each node.
        let mut settings =
            [&MACHINES[..], &SELECTIONS, &MEMORY_RULES, &PARTITION_RULES].map(&mut draw);
        match seed {
            0 => settings[..2].copy_from_slice(&[MACHINES[2], SELECTIONS[0]]),
            1 => settings[3] = "MaxCPUsPerNode=3",
            _ => {}
        }

        let site = start_site(settings);
        let empty = free_for_maui(&site);
        let mut running: Vec<String> = Vec::new();
        for _ in 0..REQUESTS_PER_SITE {
            let drawn = [&SIZES[..], &CPUS, &MEMORY, &GPUS, &PLACES]
                .map(&mut draw)
                .join(" ");
            let options: Vec<_> = drawn.split_whitespace().collect();
            if is_beyond_the_model(&settings, &options) {
                continue;
            }
            let Some(id) = submit_if_possible(&site, &options) else {
                continue;
            };

            // Earlier jobs run on until one needs their room.
            let mut outcome = compare(&site, &id, &empty);
            if outcome == Ok(None) {
                cancel(&site, running.drain(..));
                outcome = compare(&site, &id, &empty);
            }
            running.push(id);

            let outcome = outcome.and_then(|is_exact| {
                is_exact.ok_or("it is not offered, or finds no room".to_owned())
            });
            let outcome = outcome.map_err(|fault| {
                let beside = run(&mut site
                    .slurm
                    .command("squeue", &["-h", "-tR", "-o%P %C CPUs on %N;"]));
                format!("{fault}, beside {}", beside.replace('\n', " "))
            });
            if outcome.is_err() {
                cancel(&site, running.drain(..));
            }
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

/// The requests for GPUs that `docs/slurm.md` lists among its limits.
fn is_beyond_the_model(settings: &[&str], options: &[&str]) -> bool {
    let has = |start| {
        let mut words = settings.iter().chain(options);
        words.any(|word| word.starts_with(start))
    };
    let has_gpus = has("--gpus") || has("--gres");

    (has("-n1") && (has("--gpus=3") || has("--gpus=4")))
        || (has_gpus && has("DefMemPerGPU") && has("--mem-per-cpu"))
        || (has("--cpus-per-gpu") && has("MaxCPUsPerNode"))
        || (has("--gpus-per-task") && has("--mincpus"))
}

/// `None` for a request that Slurm refuses.
fn submit_if_possible(site: &Site, options: &[&str]) -> Option<String> {
    let options = [&["--parsable", "--wrap=sleep 300"], options].concat();
    let submitted = site.slurm.as_owner("sbatch", &options).output().unwrap();

    let id = String::from_utf8_lossy(&submitted.stdout).trim().to_owned();
    submitted.status.success().then(|| {
        site.await_record(&id, "STATE=");
        id
    })
}

/// Starts the job as it is offered, unless it finds no room. Returns whether it takes exactly what was foreseen, and an
/// error if it does not start or takes more.
fn compare(site: &Site, id: &str, empty: &[Free]) -> Result<Option<bool>, String> {
    let offer = site.record(id);
    let Some(tasks) = place_as_maui_would(&offer, site) else {
        return Ok(None);
    };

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
    let real = free_in_slurm(site, empty);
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
    wait_until("the nodes as Slurm has them", || {
        of_use(&free_for_maui(site)) == of_use(&real)
    });
    Ok(Some(of_use(&foreseen) == of_use(&real)))
}

/// Slurm accepts some requests that it can never start, so a copy is tried in the partition that Slurm schedules.
fn runs_under_slurm_alone(site: &Site, options: &[&str]) -> bool {
    let Some(id) = submit_if_possible(site, &[options, &["--partition=own"]].concat()) else {
        return false;
    };
    wait_until("Slurm's verdict", || {
        site.slurm.show(&id, "%T %r") != "PENDING None"
    });

    let runs = site.slurm.show(&id, "%T") == "RUNNING";
    cancel(site, [id].into_iter());
    runs
}

fn cancel(site: &Site, ids: impl Iterator<Item = String>) {
    for id in ids {
        site.order(&format!("CANCELJOB ARG={id} TYPE=ADMIN"));
        site.slurm.await_shown(&id, "%T", "CANCELLED");
    }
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

/// The task list that fills the nodes in order, by the offer's and the nodes' attributes alone, if they have room.
fn place_as_maui_would(offer: &str, site: &Site) -> Option<String> {
    if field(offer, "STATE") != Some("Idle") {
        return None;
    }
    let class = format!("[{}:", field(offer, "RCLASS")?);

    let nodes = site.gateway.ask("CMD=GETNODES ARG=0:n[1-4]");
    let mut tasks = Vec::new();
    for (name, node) in NODES.into_iter().zip(nodes.split('#').skip(1)) {
        let fitting = |(wanted, free)| Some(number(node, free)? / number(offer, wanted)?);
        let amounts = [
            ("DPROCS", "APROC"),
            ("DMEM", "AMEMORY"),
            ("DSWAP", "ASWAP"),
            ("DDISK", "ADISK"),
        ];
        let by_hosts = field(offer, "HOSTLIST").map(|hosts| hosts.matches(name).count() as u64);
        let by_class = (!node.contains(&class)).then_some(0);

        let others = [by_hosts, by_class, number(offer, "TASKPERNODE")];
        let room = amounts
            .map(fitting)
            .into_iter()
            .chain(others)
            .flatten()
            .min()?;
        tasks.extend((0..room).map(|_| name));
    }
    Some(tasks.get(..number(offer, "TASKS")? as usize)?.join(":"))
}
