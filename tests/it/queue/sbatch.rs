//! Random `#SBATCH` lines, given to both sbatch and `submit`.

use std::{collections::BTreeMap, fs, path::Path, process::Output};

use fastrand::Rng;
use jiff::Timestamp;

use crate::support::{
    Setup,
    queue::{Site, stderr, stdout},
    run,
    slurm::Slurm,
    wait_until,
};

const NODES: [&str; 4] = ["n1", "n2", "n3", "n4"];
/// Each option's name, its letter, and values of which some are wrong.
const OPTIONS: &[(&str, &str, &[&str])] = &[
    ("ntasks", "n", &["1", "2", "3", "+2", "0", "x"]),
    ("nodes", "N", &["1", "2", "3", "2-2", "3-2"]),
    ("ntasks-per-node", "", &["1", "2", "02", "0"]),
    ("tasks-per-node", "", &["1", "2"]),
    ("cpus-per-task", "c", &["1", "2", "1.5"]),
    ("mem", "", &["10", "20M", "2048K", "5mb", "1.5G"]),
    ("mem-per-cpu", "", &["10", "7M", "ten"]),
    (
        "time",
        "t",
        &[
            "5",
            "1:30",
            "01:00:00",
            "1-2",
            "2-0:5",
            "0",
            "UNLIMITED",
            "1h",
        ],
    ),
    (
        "job-name",
        "J",
        &[
            "fit",
            "'two words'",
            "a\\#b",
            "a#b",
            "\"it's\"",
            "a\\ b",
            "\"\"",
            "'open",
            "-x",
        ],
    ),
    ("account", "A", &["physics", "'chem'"]),
    ("comment", "", &["note", "\"a # b\"", "a\\\\b"]),
    ("array", "a", &["1-2", "0,4", "3-7:4%1", "5", "2-1", "1-"]),
    (
        "begin",
        "b",
        &[
            "now",
            "2020-01-01",
            "2090-02-03T04:05:06",
            "01/20/60",
            "soon",
        ],
    ),
    (
        "export",
        "",
        &["ALL", "NONE", "COLOUR", "COLOUR=blue", "ALL,SHAPE=round"],
    ),
    (
        "error",
        "e",
        &["%x.err", "e%%_%u", "e%3a_%t%n%s", "e\\\\%j", "e%q%2q"],
    ),
    ("open-mode", "", &["append", "truncate", "new"]),
    ("signal", "", &["USR1@30", "B:TERM", "NOTHING"]),
    ("mail-type", "", &["END", "begin,fail", "never"]),
    ("dependency", "d", &["singleton", "afterok:", "before:1"]),
    ("nodelist", "w", &["n1", "n[2-3]", "n9"]),
    ("exclusive", "", &[]),
    ("requeue", "", &[]),
    ("contiguous", "", &[]),
    ("colour", "", &["red"]),
];
/// It prints nothing that depends on which nodes were free, nor Slurm's default for memory.
const BODY: &str = "env | grep -E '^(COLOUR|SHAPE|SLURM_(JOB_(NAME|ACCOUNT|DEPENDENCY)|NTASKS.*|NPROCS|\
    CPUS_PER_TASK|MEM_PER_.*|ARRAY_TASK_.*|EXPORT_ENV|PROCID))=' | \
    grep -v 'MEM_PER_CPU=1$' | sort >task-$SLURM_ARRAY_TASK_ID";

/// What is shown of a waiting job: its tasks, minutes, comment, and whether it waits for its time.
type Shown = (u64, Option<u64>, String, bool);

#[test]
#[ignore = "needs Slurm"]
fn a_script_does_what_it_does_on_slurm_or_is_refused_by_name() {
    let setting = |name, default| std::env::var(name).map_or(default, |it| it.parse().unwrap());
    let mut random = Rng::with_seed(setting("SBATCH_TEST_SEED", 1));
    let count = setting("SBATCH_TEST_SCRIPTS", 120);

    let site = Site::start(Setup::new(), NODES.len());
    let nodes = NODES.map(|name| format!("{} CPUs=2 RealMemory=100\n", Slurm::local_node(name)));
    let conf =
        "SelectTypeParameters=CR_CPU\nDefMemPerCPU=1\nPartitionName=batch Nodes=n[1-4] Default=YES";
    let slurm = Slurm::with(&(nodes.concat() + conf), &NODES, &[]);

    let mut started = Vec::new();
    for case in 0..count {
        let (script, names) = random_script(&mut random);
        let folders = [
            site.path(&format!("{case}")),
            slurm.path(&format!("work/{case}")),
        ];
        for folder in &folders {
            fs::create_dir(folder).unwrap();
            fs::write(folder.join("job"), &script).unwrap();
        }

        let options = ["--parsable", "--hold", "--output=/dev/null", "job"];
        let commands = [
            site.command(&[&["submit"], &options[..]].concat()),
            slurm.command("sbatch", &options),
        ];
        let mut folder = folders.iter();
        let [ours, theirs] = commands.map(|mut command| {
            command
                .current_dir(folder.next().unwrap())
                .env("COLOUR", "red");
            command.output().unwrap()
        });

        let their_id = stdout(&theirs).trim().to_owned();
        if !ours.status.success() {
            if theirs.status.success() {
                check_refusal(&ours, &names, &script);
                run(&mut slurm.command("scancel", &[&their_id]));
            }
            continue;
        }
        assert!(theirs.status.success(), "{script}\n{}", stderr(&theirs));

        let id = stdout(&ours).trim().to_owned();
        site.cli(&["release", &id]);
        let shown = shown_by_slurm(&slurm, &their_id);
        assert_eq!(shown_by_us(&site, &id), shown, "{script}");
        if shown.3 {
            site.cli(&["cancel", &id]);
            run(&mut slurm.command("scancel", &[&their_id]));
        } else {
            slurm.scontrol(&["release", &their_id]);
            started.push((script, id, their_id, folders));
        }
    }

    assert!(
        started.len() as u64 > count / 4,
        "only {} ran",
        started.len()
    );
    for (script, id, their_id, [ours, theirs]) in started {
        wait_until(&script, || {
            let end = site.gateway.get(&format!("/v1/jobs/{id}/end")).json();
            let listed = run(&mut slurm.command("squeue", &["-h", "-o%F"]));
            !end["status"].is_null() && !listed.lines().any(|line| line == their_id)
        });
        assert_eq!(files_in(&ours), files_in(&theirs), "{script}");
    }
}

/// Returns the names of its options too.
fn random_script(random: &mut Rng) -> (String, Vec<&'static str>) {
    let mut script = String::from("#!/bin/sh\n");
    let mut names = Vec::new();

    for _ in 0..random.usize(1..5) {
        let starts = [
            "#SBATCH ",
            "#SBATCH ",
            "#SBATCH ",
            "#SBATCH\t",
            "#SBATCH",
            " #SBATCH ",
            "\n #\n#SBATCH ",
        ];
        script += random.choice(starts).unwrap();

        let &(name, letter, values) = random.choice(OPTIONS).unwrap();
        names.push(name);
        // The first values are the right ones, and come up more often.
        let index = random
            .usize(..values.len().max(1))
            .min(random.usize(..values.len().max(1)));
        script += &match (values.get(index), random.u8(..6)) {
            (None, _) => format!("--{name}"),
            (Some(value), 0) if !letter.is_empty() => format!("-{letter}{value}"),
            (Some(value), 1) if !letter.is_empty() => format!("-{letter} {value}"),
            (Some(value), 2) => format!("--{name} {value}"),
            (Some(value), 3) => format!("--{}={value}", &name[..name.len() - 1]),
            (Some(value), _) => format!("--{name}={value}"),
        };

        let ends = [
            "\n",
            "\n",
            "\n",
            "\n",
            "  \n",
            " # -N 9\n",
            "# why\n",
            "\ntrue\n",
        ];
        script += random.choice(ends).unwrap();
    }
    (script + BODY + "\n", names)
}

fn check_refusal(ours: &Output, names: &[&str], script: &str) {
    let said = stderr(ours);
    let is_named = names.iter().any(|name| said.contains(name));
    let causes = ["no node could ever run", "tasks are too few"];
    assert!(
        is_named || causes.iter().any(|it| said.contains(it)),
        "{script}\n{said}"
    );
}

fn shown_by_us(site: &Site, id: &str) -> Shown {
    let page = site.gateway.get(&format!("/v1/jobs?search={id}")).json();
    let mut jobs = page["jobs"].as_array().unwrap().iter();
    let is_own =
        |job: &&serde_json::Value| job["id"].as_str().unwrap().split('_').next() == Some(id);
    let job = jobs.find(is_own).unwrap();

    (
        job["tasks"].as_u64().unwrap(),
        job["time_limit_minutes"].as_u64(),
        job["comment"].as_str().unwrap_or("(null)").to_owned(),
        job["reason"] == "its begin time has not come",
    )
}

fn shown_by_slurm(slurm: &Slurm, id: &str) -> Shown {
    let format = "NumTasks:|,TimeLimit:|,StartTime:|,Comment:";
    let line = run(&mut slurm.command("squeue", &["-h", "-j", id, "-O", format]));
    let fields: Vec<_> = line.trim().split('|').collect();
    let limit: wikigate_core::job::TimeLimit = fields[1].parse().unwrap();
    let start = format!("{}Z", fields[2]).parse::<Timestamp>();

    (
        fields[0].parse().unwrap(),
        limit.finite().map(|seconds| u64::from(seconds / 60)),
        fields[3].to_owned(),
        start.is_ok_and(|start| start.as_second() > Timestamp::now().as_second() + 86_400),
    )
}

fn files_in(folder: &Path) -> BTreeMap<String, String> {
    let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
    entries
        .filter(|entry| entry.file_name() != "job")
        .map(|entry| {
            (
                entry.file_name().display().to_string(),
                fs::read_to_string(entry.path()).unwrap(),
            )
        })
        .collect()
}
