//! Broadcasts on a network whose links are the limit.

use std::{
    fs,
    io::Write,
    net::TcpListener,
    process::{Command, Stdio},
    thread::sleep,
    time::Duration,
};

use rustix::process::Signal;

use super::{
    COPY, copies,
    network::{self, HEAD_ADDRESS, LINK_RATE, Network},
    sbcast, slurm_conf, start_job, time_copies,
};
use crate::{
    medians, milliseconds,
    support::{
        Process,
        agents::{Fleet, noise},
        run,
        slurm::Slurm,
        wait_until,
    },
};

const SLOW_RATE: &str = "20mbit";

pub fn limited_links() {
    const NODES: usize = 16;
    let content = noise(64 << 20);

    // Slurm comes first, since it makes sure that there is no network yet.
    let node_line = |number| {
        let name = network::name(number);
        format!("NodeName={name} NodeAddr={}", network::address(number))
    };
    let lines: Vec<_> = (1..=NODES).map(node_line).collect();
    let conf = format!("DebugFlags=NO_CONF_HASH\n{}", slurm_conf(&lines));
    let slurm = Slurm::with(&conf, &[], &[]);

    let network = Network::new(NODES);
    let fleet = network.start_fleet();
    let _daemons = start_slurmds(&slurm, &network, NODES);
    let job = start_job(&slurm, NODES);

    let source = fleet.gateway.setup.write("source", &content);
    let [one_copy, ours] = medians(3, |_| {
        let bcast = fleet.bcast(&source, COPY, &["--state=idle"]);
        let ours = time_copies(bcast, &copies(&fleet), content.len());
        [time_one_copy(&network, &content), ours.ended]
    });

    // This takes over a minute, so it is measured once.
    let nodes = fleet.agents.keys();
    let slurms_copies: Vec<_> = nodes.map(|node| slurm.path(node).join(COPY)).collect();
    let sbcast = sbcast(&slurm, &job, &source, &[]);
    let theirs = time_copies(sbcast, &slurms_copies, content.len()).ended;

    println!("64 MiB to {NODES} nodes at 100 Mbit/s: bcast {ours:.0} ms");
    println!(
        "  {:.2} times one copy over bare TCP, {one_copy:.0} ms",
        ours / one_copy
    );
    println!(
        "  {:.1} times as fast as sbcast, {theirs:.0} ms",
        theirs / ours
    );

    run(&mut slurm.command("scancel", &[&job]));
    wait_until("the job's end", || slurm.show(&job, "%T") == "CANCELLED");
}

fn start_slurmds(slurm: &Slurm, network: &Network, count: usize) -> Vec<Process> {
    // From a node, the controller is not on loopback.
    let conf = fs::read_to_string(slurm.path("slurm.conf")).unwrap();
    let nodes_conf = slurm.path("nodes.conf");
    fs::write(&nodes_conf, conf.replace("127.0.0.1", HEAD_ADDRESS)).unwrap();

    let start = |number| {
        let name = network::name(number);
        fs::create_dir(slurm.path(&name)).unwrap();

        let [nsenter, namespace] = network.node(number).entry();
        let mut slurmd = slurm.command(&nsenter, &[&namespace, "slurmd", "-D", "-N", &name]);
        slurmd
            .env("SLURM_CONF", &nodes_conf)
            .current_dir(slurm.path(&name))
            .stderr(Stdio::null());
        Process::spawn(&mut slurmd)
    };
    let daemons = (1..=count).map(start).collect();

    let idle = || run(&mut slurm.command("sinfo", &["-h", "-N", "-t", "idle", "-o", "%t"]));
    wait_until("the nodes", || idle().matches("idle\n").count() == count);
    daemons
}

fn time_one_copy(network: &Network, content: &[u8]) -> f64 {
    let listener = TcpListener::bind((HEAD_ADDRESS, 0)).unwrap();
    let port = listener.local_addr().unwrap().port();

    let [nsenter, namespace] = network.node(1).entry();
    let script = format!("cat </dev/tcp/{HEAD_ADDRESS}/{port} >/dev/null");
    let mut reader =
        Process::spawn(Command::new(nsenter).args([&namespace, "bash", "-c", &script]));
    let (mut stream, _) = listener.accept().unwrap();

    milliseconds(move || {
        stream.write_all(content).unwrap();
        drop(stream);
        assert!(reader.0.wait().unwrap().success());
    })
}

#[derive(Clone, Copy)]
enum Fault {
    FrozenFromTheStart,
    FrozenHalfway,
    SlowLink,
    SlowToSend,
}

pub fn stragglers() {
    let network = Network::new(7);
    let fleet = network.start_fleet();
    let content = noise(32 << 20);
    let source = fleet.gateway.setup.write("source", &content);
    let bcast = || fleet.bcast(&source, COPY, &["-w", "n[01-07]"]);

    let [usual] = medians(3, |_| {
        [time_copies(bcast(), &copies(&fleet), content.len()).ended]
    });
    println!("32 MiB to 7 nodes at 100 Mbit/s: {usual:.0} ms. The other six are done after:");

    for (fault, description) in [
        (Fault::FrozenFromTheStart, "is frozen from the start"),
        (Fault::FrozenHalfway, "freezes halfway"),
        (Fault::SlowLink, "has a link of 20 Mbit/s"),
        (Fault::SlowToSend, "sends at 20 Mbit/s"),
    ] {
        for number in [1, 2, 4] {
            let halfway = Duration::from_secs_f64(usual / 2000.0);
            let time = time_with_fault(&network, &fleet, bcast(), number, fault, halfway);
            println!(
                "  {time:.0} ms, {:.2} times, if node {number} {description}",
                time / usual
            );
        }
    }
}

/// Returns when the healthy nodes had the file. The fault then ends.
fn time_with_fault(
    network: &Network,
    fleet: &Fleet,
    mut bcast: Command,
    number: usize,
    fault: Fault,
    halfway: Duration,
) -> f64 {
    let straggler = network::name(number);
    let agent = &fleet.agents[&straggler];
    let is_served = |node: &String| *node == straggler || fleet.file(node, COPY).exists();

    match fault {
        Fault::FrozenFromTheStart => agent.signal(Signal::STOP),
        Fault::SlowLink => network.set_rates(number, SLOW_RATE, SLOW_RATE),
        Fault::SlowToSend => network.set_rates(number, LINK_RATE, SLOW_RATE),
        Fault::FrozenHalfway => {}
    }

    let mut bcast = Process::spawn(bcast.stdout(Stdio::null()));
    let time = milliseconds(|| {
        if matches!(fault, Fault::FrozenHalfway) {
            sleep(halfway);
            agent.signal(Signal::STOP);
        }
        wait_until("the healthy nodes", || fleet.agents.keys().all(is_served));
    });

    agent.signal(Signal::CONT);
    network.set_rates(number, LINK_RATE, LINK_RATE);
    bcast.0.wait().unwrap();

    // On a busy machine, a frozen node may have been given up before it was thawed.
    for copy in copies(fleet).iter().filter(|copy| copy.exists()) {
        fs::remove_file(copy).unwrap();
    }
    time
}
