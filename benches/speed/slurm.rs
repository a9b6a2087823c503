use std::{fs, os::unix::process::CommandExt, process::Stdio, thread, time::Duration};

use jiff::civil::DateTime;

use crate::{
    clusters, cpu_milliseconds, medians, milliseconds,
    support::{Gateway, Process, Setup, assert_has, run, slurm::Slurm, wait_until},
};

/// slurmrestd runs as neither root nor SlurmUser.
const DAEMON: u32 = 1;

pub fn nodes() {
    // slurmctld would start threads without end to reach absent nodes, unless they are in a cloud.
    let absent = clusters::slurm_conf(10_000, "State=CLOUD NodeAddr=127.0.0.1");
    let confined = [
        "prlimit",
        "--nproc=500",
        "setpriv",
        "--reuid=65534",
        "--regid=65534",
        "--clear-groups",
    ];
    let slurm = Slurm::with(
        &format!("SlurmUser=nobody\nPrivateData=cloud\nGresTypes=gpu\n{absent}"),
        &[],
        &confined,
    );
    let gateway = follow(&slurm, "/v1/nodes?limit=0");
    compare_poll(&slurm, &gateway, "sinfo");

    let folder = slurm.path("rest");
    fs::create_dir(&folder).unwrap();
    std::os::unix::fs::chown(&folder, Some(DAEMON), None).unwrap();
    let socket = folder.join("socket").display().to_string();
    let mut peer = slurm.command(
        "slurmrestd",
        &[
            "-a",
            "rest_auth/local",
            "-s",
            "openapi/v0.0.38",
            &format!("unix:{socket}"),
        ],
    );
    peer.env(
        "SLURMRESTD_SECURITY",
        "disable_unshare_sysv,disable_unshare_files",
    );
    let peer = Process::spawn(peer.uid(DAEMON).gid(DAEMON).stderr(Stdio::null()));
    wait_until("slurmrestd", || fs::exists(&socket).unwrap());
    let curl = |arguments: &[&str]| {
        let mut curl = slurm.command("curl", arguments);
        curl.args([
            "--fail",
            "--silent",
            "--output",
            "/dev/null",
            "--write-out",
            "%{time_total} %{size_download}",
        ]);
        let figures = run(curl.uid(DAEMON).gid(DAEMON));
        figures
            .split_once(' ')
            .map(|(time, size)| [time.parse::<f64>().unwrap() * 1e3, size.parse().unwrap()])
            .unwrap()
    };
    let [theirs, their_size] = medians(3, |_| {
        curl(&[
            "--unix-socket",
            &socket,
            "http://localhost/slurm/v0.0.38/nodes",
        ])
    });
    let [ours, our_size] = medians(41, |_| curl(&[&format!("{}/v1/nodes", gateway.url)]));
    let [their_peak, our_peak] =
        [&peer, &gateway.process].map(|process| process.memory_mb("VmHWM"));
    println!(
        "10000 nodes: slurmrestd {theirs:.0} ms, {their_size} bytes, peak {their_peak:.0} MB; \
         /v1/nodes {ours:.2} ms ({:.0}x faster), {our_size} bytes, peak {our_peak:.0} MB ({:.3} of it)",
        theirs / ours,
        our_peak / their_peak,
    );
}

pub fn jobs() {
    let nodes = format!(
        "{} CPUs=8 RealMemory=1000\nPartitionName=batch Nodes=n1 Default=YES",
        Slurm::local_node("n1")
    );
    let slurm = Slurm::with(
        &format!("MaxJobCount=20000\nJobSubmitPlugins=lua\n{nodes}"),
        &["n1"],
        &[],
    );
    for number in 0..10_000 {
        slurm.submit(&[
            &format!("--job-name=run-{number}"),
            &format!("--ntasks={}", 1 + number % 8),
        ]);
    }
    compare_poll(&slurm, &follow(&slurm, "/v1/jobs?limit=0"), "squeue");
}

fn follow(slurm: &Slurm, listing: &str) -> Gateway {
    let gateway = slurm.behind(Setup::new()).start();
    wait_until("the first poll", || gateway.get("/readyz").status == 200);
    assert_eq!(gateway.get(listing).json()["total"], 10_000);
    gateway
}

fn compare_poll(slurm: &Slurm, gateway: &Gateway, program: &str) {
    const POLLS: usize = 4;
    let age = || gateway.get("/v1/status").json()["age_seconds"].as_u64();
    let await_poll = || {
        let mut last = age();
        while std::mem::replace(&mut last, age()) <= last {
            thread::sleep(Duration::from_millis(500));
        }
        cpu_milliseconds(&gateway.process)
    };
    let used: Vec<_> = (0..=POLLS).map(|_| await_poll()).collect();
    let ours = (used[POLLS] - used[0]) / POLLS as f64;
    let print = || {
        slurm
            .command(program, &["--all", "--json"])
            .stdout(Stdio::null())
            .status()
            .unwrap()
    };
    let [theirs] = medians(3, |_| [milliseconds(print)]);
    println!(
        "{program} --json takes {theirs:.0} ms; a poll takes {ours:.0} ms of the gateway's CPU ({:.3})",
        ours / theirs
    );
}

/// Slurm's own time is from the first change to the job until it is allocated, by the controller's log.
pub fn starts() {
    let slurm = Slurm::start();
    let gateway = slurm.behind(Setup::new()).set("poll_interval", "").start();
    let ids: Vec<_> = (0..15).map(|_| slurm.submit(&[])).collect();
    wait_until("the jobs", || {
        gateway.get("/v1/jobs").json()["total"] == ids.len()
    });
    let [whole, slurms, added] = medians(ids.len(), |round| {
        let request = format!(
            "CMD=STARTJOB ARG={} TASKLIST=n{}",
            ids[round],
            1 + round % 4
        );
        let whole = milliseconds(|| assert_has(gateway.ask(&request), "SC=0"));
        let log = fs::read_to_string(slurm.path("state/slurmctld.log")).unwrap();
        let [changed, allocated] = ["_slurm_rpc_update_job: complete", "Allocate"].map(|words| {
            let line = log
                .lines()
                .find(|line| line.contains(&format!("{words} JobId={} ", ids[round])))
                .unwrap();
            line[1..line.find(']').unwrap()]
                .parse::<DateTime>()
                .unwrap()
        });
        let slurms = allocated.duration_since(changed).as_secs_f64() * 1e3;
        [whole, slurms, whole - slurms]
    });
    println!(
        "STARTJOB takes {whole:.0} ms; Slurm's own part {slurms:.0} ms; the gateway adds {added:.0} ms"
    );
}
