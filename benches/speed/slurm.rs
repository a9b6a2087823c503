//! The gateway in front of a real Slurm.

use std::{fs, os::unix::process::CommandExt, process::Stdio, thread, time::Duration};

use jiff::civil::DateTime;

use crate::{
    clusters, cpu_milliseconds, medians, milliseconds, percentile,
    support::{
        Gateway, Process, Setup, assert_has, run,
        slurm::{NODES, Slurm},
        wait_for, wait_until,
    },
};

const LARGE: usize = 10_000;
const BURST: usize = 200;
/// slurmrestd runs as neither root nor SlurmUser.
const DAEMON: u32 = 1;

/// The listing of all nodes, beside slurmrestd's.
pub fn nodes() {
    let slurm = large_slurm();
    let gateway = follow(&slurm, "/v1/nodes?limit=0", LARGE);
    let (peer, socket) = slurmrestd(&slurm);

    let [theirs, their_size] = medians(3, |_| {
        curl(
            &slurm,
            &[
                "--unix-socket",
                &socket,
                "http://localhost/slurm/v0.0.38/nodes",
            ],
        )
    });
    let [ours, our_size] = medians(41, |_| {
        curl(&slurm, &[&format!("{}/v1/nodes", gateway.url)])
    });
    let their_peak = peer.memory_mb("VmHWM");
    let our_peak = gateway.process.memory_mb("VmHWM");

    println!(
        "{LARGE} nodes: slurmrestd {theirs:.0} ms, {their_size} bytes, peak {their_peak:.0} MB; \
         /v1/nodes {ours:.2} ms ({:.0}x faster), {our_size} bytes, peak {our_peak:.0} MB ({:.3} of it)",
        theirs / ours,
        our_peak / their_peak,
    );
}

/// GETJOBS, and how soon a change shows, with as many jobs as nodes. Each job wants a GPU and its own amount of memory.
pub fn jobs() {
    let slurm = large_slurm();
    run(&mut slurm.behind(Setup::new()).command(&["adopt"]));
    let submit = |number| {
        slurm.submit(&[
            "--partition=gpu",
            "--gres=gpu:1",
            &format!("--mem={}", 1000 + number),
        ])
    };
    let ids: Vec<String> = (0..LARGE).map(submit).collect();
    let gateway = follow(&slurm, "/v1/jobs?limit=0", LARGE);

    // Maui would be told of only as many nodes and jobs as it holds.
    gateway.ask_as("moab", "CMD=INITIALIZE ARG=USEHOSTEXP=T");

    let before = gateway.process.memory_mb("VmHWM");
    let [poll] = medians(5, |_| {
        [milliseconds(|| {
            assert_has(
                gateway.ask_as("moab", "CMD=GETJOBS ARG=0:ALL"),
                "STATE=Idle",
            )
        })]
    });
    let peak = gateway.process.memory_mb("VmHWM");
    println!(
        "GETJOBS of {LARGE} jobs on {LARGE} nodes takes {poll:.0} ms; the peak goes from {before:.0} to {peak:.0} MB"
    );

    let node = clusters::name(1);
    let controller = slurm.controller.as_ref().unwrap();
    let used_before = cpu_milliseconds(controller);
    let mut delays = [Vec::new(), Vec::new()];
    let elapsed = milliseconds(|| {
        for round in 0..7 {
            let mark = format!("round{round}");
            let job_change = [
                "update",
                &format!("JobId={}", ids[0]),
                &format!("Comment={mark}"),
            ];
            let node_change = [
                "update",
                &format!("NodeName={node}"),
                "State=DRAIN",
                &format!("Reason={mark}"),
            ];

            delays[0].push(delay(&slurm, round, &node_change, || {
                gateway.node(&node)["reason"] == mark
            }));
            delays[1].push(delay(&slurm, round, &job_change, || {
                gateway.get("/v1/jobs?limit=1").text.contains(&mark)
            }));
        }
    });
    let share = (cpu_milliseconds(controller) - used_before) / elapsed;

    for (what, delays) in ["node", "job"].into_iter().zip(delays) {
        let [median, longest] = [50, 100].map(|percent| percentile(delays.clone(), percent));
        println!(
            "a change to a {what} shows after {median:.0} ms, and after {longest:.0} ms at most"
        );
    }
    println!("meanwhile slurmctld uses {:.1}% of a core", 100.0 * share);
}

/// Allocations a second in a burst, beside Slurm's own scheduling of the same jobs.
pub fn starts() {
    let (alone, held) = burst_of_jobs("");
    alone.scontrol(&["release", &held.join(",")]);
    let theirs = allocation_rate(&alone);
    drop(alone);

    let (slurm, ids) = burst_of_jobs("JobSubmitPlugins=lua");
    let gateway = follow(&slurm, "/v1/jobs?limit=0", BURST);
    for id in &ids {
        run(&mut slurm.as_owner("scontrol", &["release", id]));
    }
    wait_until("the releases", || {
        gateway.get("/v1/jobs?limit=0&state=idle").json()["total"] == BURST
    });
    let [answer] = medians(BURST, |index| {
        let request = format!(
            "CMD=STARTJOB ARG={} TASKLIST={}",
            ids[index],
            NODES[index % NODES.len()]
        );
        [milliseconds(|| assert_has(gateway.ask(&request), "SC=0"))]
    });

    let ours = allocation_rate(&slurm);
    println!(
        "STARTJOB takes {answer:.1} ms; {ours:.0} starts a second, against {theirs:.0} by Slurm alone ({:.2})",
        ours / theirs
    );
}

/// slurmctld would start threads without end to reach absent nodes, unless they are in a cloud.
fn large_slurm() -> Slurm {
    let nodes = clusters::slurm_conf(LARGE, "State=CLOUD NodeAddr=127.0.0.1");
    let conf = format!(
        "SlurmUser=daemon\nPrivateData=cloud\nGresTypes=gpu\nMaxJobCount=20000\nJobSubmitPlugins=lua\n{nodes}"
    );
    let confined = [
        "prlimit",
        "--nproc=500",
        "setpriv",
        "--reuid=1",
        "--regid=1",
        "--clear-groups",
    ];
    Slurm::with(&conf, &[], &confined)
}

/// A gateway with the default poll interval, once a listing has all that it should.
fn follow(slurm: &Slurm, listing: &str, total: usize) -> Gateway {
    let gateway = slurm.behind(Setup::new()).set("poll_interval", "").start();
    wait_until("the first poll", || gateway.get("/readyz").status == 200);
    assert_eq!(gateway.get(listing).json()["total"], total);
    gateway
}

/// The daemon, and the path of its socket.
fn slurmrestd(slurm: &Slurm) -> (Process, String) {
    let folder = slurm.path("rest");
    fs::create_dir(&folder).unwrap();
    std::os::unix::fs::chown(&folder, Some(DAEMON), None).unwrap();
    let socket = folder.join("socket").display().to_string();

    let mut command = slurm.command(
        "slurmrestd",
        &[
            "-a",
            "rest_auth/local",
            "-s",
            "openapi/v0.0.38",
            &format!("unix:{socket}"),
        ],
    );
    command.env(
        "SLURMRESTD_SECURITY",
        "disable_unshare_sysv,disable_unshare_files",
    );
    let process = Process::spawn(command.uid(DAEMON).gid(DAEMON).stderr(Stdio::null()));

    wait_until("slurmrestd", || fs::exists(&socket).unwrap());
    (process, socket)
}

/// The milliseconds that a request takes, and the bytes of its reply.
fn curl(slurm: &Slurm, arguments: &[&str]) -> [f64; 2] {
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
    let (seconds, bytes) = figures.split_once(' ').unwrap();
    [
        seconds.parse::<f64>().unwrap() * 1e3,
        bytes.parse().unwrap(),
    ]
}

/// The milliseconds from a change until it shows. Each round makes its change at another point between two polls.
fn delay(slurm: &Slurm, round: u64, change: &[&str], shows: impl FnMut() -> bool) -> f64 {
    thread::sleep(Duration::from_millis(400 * round));
    slurm.scontrol(change);
    milliseconds(|| wait_until("the change", shows))
}

/// A cluster that has room for all its jobs, which their owner holds.
fn burst_of_jobs(lines: &str) -> (Slurm, Vec<String>) {
    let nodes = NODES.map(|name| format!("{} CPUs=50 RealMemory=5000\n", Slurm::local_node(name)));
    let slurm = Slurm::with(
        &format!(
            "{lines}\n{}PartitionName=batch Nodes=ALL Default=YES",
            nodes.concat()
        ),
        &NODES,
        &[],
    );

    let ids = (0..BURST)
        .map(|_| slurm.submit(&["--hold", "--output=/dev/null"]))
        .collect();
    (slurm, ids)
}

/// By the controller's log, from the first allocation on. A second is added, since Slurm starts jobs once a second.
fn allocation_rate(slurm: &Slurm) -> f64 {
    let times = wait_for("the allocations", || {
        let log = fs::read_to_string(slurm.path("state/slurmctld.log")).unwrap();
        let allocations = log
            .lines()
            .filter(|line| line.contains("Allocate JobId=") || line.contains("Started JobId="));
        let times: Vec<DateTime> = allocations
            .map(|line| line[1..line.find(']').unwrap()].parse().unwrap())
            .collect();
        (times.len() >= BURST).then_some(times)
    });

    BURST as f64 / (times[BURST - 1].duration_since(times[0]).as_secs_f64() + 1.0)
}
