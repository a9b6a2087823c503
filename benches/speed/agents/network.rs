//! A switch and nodes in network namespaces, with `tc tbf` on both directions of every link.

use std::{fs, process::Command};

use crate::support::{Process, Setup, agents::Fleet, run, spare_port, wait_until};

/// The address of this process, which runs the gateway and the commands.
pub const HEAD_ADDRESS: &str = "10.73.0.254";
pub const LINK_RATE: &str = "100mbit";
const HEAD_DEVICE: &str = "head";
const NODE_DEVICE: &str = "node";

pub struct Network {
    switch: Namespace,
    nodes: Vec<Namespace>,
}

/// It lasts as long as its process.
pub struct Namespace(Process);

impl Network {
    pub fn new(count: usize) -> Self {
        let devices = run(Command::new("ip").args(["-oneline", "link"]));
        assert_eq!(
            devices.lines().count(),
            1,
            "run this through tests/isolated"
        );

        let switch = Namespace::new();
        switch.run("ip link add name switch up type bridge");
        let nodes = (0..count).map(|_| Namespace::new()).collect();
        let network = Self { switch, nodes };

        network.plug_in("port0", HEAD_DEVICE, std::process::id());
        set_up(run_words, HEAD_DEVICE, HEAD_ADDRESS);

        for number in 1..=count {
            let node = network.node(number);
            network.plug_in(&format!("port{number}"), NODE_DEVICE, node.pid());
            set_up(|words| node.run(words), NODE_DEVICE, &address(number));
        }

        network
    }

    fn plug_in(&self, port: &str, device: &str, namespace_of: u32) {
        let peer = format!("peer name {device} netns {namespace_of}");
        self.switch
            .run(&format!("ip link add name {port} type veth {peer}"));
        self.switch
            .run(&format!("ip link set {port} master switch up"));
        self.switch.run(&limit(port, LINK_RATE));
    }

    /// Nodes count from 1.
    pub fn node(&self, number: usize) -> &Namespace {
        &self.nodes[number - 1]
    }

    pub fn set_rates(&self, number: usize, receiving: &str, sending: &str) {
        self.switch.run(&limit(&format!("port{number}"), receiving));
        self.node(number).run(&limit(NODE_DEVICE, sending));
    }

    /// A gateway, and an agent on each node.
    pub fn start_fleet(&self) -> Fleet {
        let gateway = Setup::new().set("agents", format!("{HEAD_ADDRESS}:{}", spare_port()));
        let mut fleet = Fleet::around(gateway.start());

        for number in 1..=self.nodes.len() {
            let entry = self.node(number).entry();
            let wrapper = entry.each_ref().map(String::as_str);
            let command = fleet.agent_command_at(&name(number), &wrapper, "0.0.0.0:7323");
            fleet.spawn_agent(&name(number), command);
        }

        fleet.await_reports(self.nodes.len());
        fleet
    }
}

/// The system clears namespaces away only some time later, and the next part needs a bare network.
impl Drop for Network {
    fn drop(&mut self) {
        run_words(&format!("ip link delete {HEAD_DEVICE}"));
    }
}

impl Namespace {
    fn new() -> Self {
        let mut holder = Command::new("unshare");
        let namespace = Self(Process::spawn(holder.args(["--net", "sleep", "infinity"])));

        let own = fs::read_link("/proc/self/ns/net").unwrap();
        wait_until("the namespace", || {
            fs::read_link(namespace.path()).unwrap() != own
        });

        namespace.run("ip link set lo up");
        namespace
    }

    /// The words that run a command in here.
    pub fn entry(&self) -> [String; 2] {
        ["nsenter".into(), format!("--net={}", self.path())]
    }

    fn run(&self, words: &str) {
        run_words(&format!("{} {words}", self.entry().join(" ")));
    }

    fn pid(&self) -> u32 {
        self.0.0.id()
    }

    fn path(&self) -> String {
        format!("/proc/{}/ns/net", self.pid())
    }
}

pub fn name(number: usize) -> String {
    format!("n{number:02}")
}

pub fn address(number: usize) -> String {
    format!("10.73.0.{number}")
}

fn set_up(run: impl Fn(&str), device: &str, address: &str) {
    run(&format!("ip address add {address}/24 dev {device}"));
    run(&format!("ip link set {device} up"));
    run(&limit(device, LINK_RATE));
}

fn limit(device: &str, rate: &str) -> String {
    format!("tc qdisc replace dev {device} root tbf rate {rate} burst 64kb latency 20ms")
}

fn run_words(words: &str) {
    let words: Vec<_> = words.split(' ').collect();
    run(Command::new(words[0]).args(&words[1..]));
}
