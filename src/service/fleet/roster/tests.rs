use wikigate_wire::{Identity, report::Hardware};

use super::*;

const INTERVAL: Duration = Duration::from_secs(30);
const START: UnixMicros = UnixMicros(1_800_000_000_000_000);

/// A roster of width one, with a clock that the test moves.
struct Scene {
    roster: Roster,
    now: Now,
}

fn name(number: u8) -> Name {
    format!("n{number}").parse().unwrap()
}

fn agent(number: u8) -> Enrolled {
    Enrolled {
        name: name(number),
        endpoint: Endpoint {
            address: ([127, 0, 0, number], 7323).into(),
            identity: Identity(format!("a{number}")),
        },
        key: NodeKey([number; 32]),
        at: START,
    }
}

fn report(of: u8, sealed_by: u8, at: UnixMicros) -> SealedReport {
    let report = Report {
        health_failure: None,
        sequence: Sequence::at(at),
        hardware: Hardware {
            cpus: 1,
            memory_mb: 1,
            disk_mb: 1,
            arch: "x86_64".into(),
            os: "Linux".into(),
        },
        load: 0.0,
        free_memory_mb: 1,
    };

    SealedReport::new(name(of), &report, &agent(sealed_by).key).unwrap()
}

impl Scene {
    fn with(members: &[u8]) -> Self {
        let mut scene = Self {
            roster: Roster::new(INTERVAL, NonZeroU32::MIN),
            now: Now {
                instant: Instant::now(),
                wall: START,
            },
        };

        scene.load(members, 1, 0);
        scene
    }

    fn load(&mut self, members: &[u8], term: u64, generation: i64) {
        let loaded = Loaded {
            term,
            access_revision: 0,
            generation: Generation(generation),
        };

        let agents = members.iter().copied().map(agent).collect();
        self.roster.load(agents, loaded, self.now);
        self.wait(0);
    }

    fn wait(&mut self, seconds: u32) {
        self.now.instant += Duration::from_secs(seconds.into());
        self.now.wall = self.now.wall.plus_seconds(seconds.into());
        self.roster.lay_out(&Topology::default(), self.now.instant);
    }

    fn hear(&mut self, report: SealedReport) -> Heard {
        self.roster.hear(report, self.now.instant)
    }

    fn probes(&mut self) -> Vec<Name> {
        let due = self.roster.start_probes(self.now.instant);
        due.into_iter().map(|(name, _)| name).collect()
    }

    fn check_in(&mut self, number: u8) -> Option<Position> {
        let sequence = Sequence::at(self.now.wall);
        let endpoint = agent(number).endpoint;
        self.roster.check_in(&name(number), endpoint, sequence)
    }
}

#[test]
fn a_report_counts_once_and_only_under_its_own_nodes_seal() {
    let mut scene = Scene::with(&[1, 2]);
    scene.wait(1);
    let now = scene.now.wall;

    assert_eq!(scene.hear(report(2, 1, now)), Heard::Forged);
    assert_eq!(scene.hear(report(3, 3, now)), Heard::Forged);
    assert_eq!(scene.hear(report(2, 2, START)), Heard::Old);
    assert!(scene.roster.take_reports().is_empty());

    assert_eq!(scene.hear(report(2, 2, now)), Heard::New);
    assert_eq!(scene.hear(report(2, 2, now)), Heard::Old);
    assert_eq!(scene.roster.take_reports().len(), 1);
}

#[test]
fn an_overdue_agent_is_probed_once_and_then_rarely() {
    let mut scene = Scene::with(&[1, 2]);
    scene.wait(74);
    assert_eq!(scene.probes(), []);

    scene.hear(report(1, 1, scene.now.wall));
    scene.wait(2);
    assert_eq!(scene.probes(), [name(2)]);
    assert!(scene.roster.is_silent(&name(2)) && !scene.roster.is_silent(&name(1)));

    scene.roster.remove(&[name(1)]);
    scene.wait(299);
    assert_eq!(scene.probes(), []);
    scene.wait(2);
    assert_eq!(scene.probes(), [name(2)]);

    scene.roster.forget_probes(&[name(2)]);
    assert_eq!(scene.probes(), [name(2)]);
}

#[test]
fn an_agent_whose_clock_was_set_back_is_heard_after_a_probe_but_answers_for_nobody_else() {
    let mut scene = Scene::with(&[1, 2]);
    scene.wait(80);
    scene.probes();
    let yesterday = START.plus_seconds(-86_400);
    let now = scene.now.instant;

    let for_another = scene
        .roster
        .hear_answer(&name(1), report(2, 2, yesterday), now);
    assert_eq!(for_another, Heard::Forged);
    assert!(scene.roster.is_silent(&name(2)));

    let own = scene
        .roster
        .hear_answer(&name(2), report(2, 2, yesterday), now);
    assert_eq!(own, Heard::New);
    assert!(!scene.roster.is_silent(&name(2)));
    assert_eq!(
        scene.hear(report(2, 2, yesterday.plus_seconds(30))),
        Heard::New
    );
}

#[test]
fn silence_counts_afresh_in_a_new_term_but_not_after_a_mere_reload() {
    for (term, expected) in [(1, vec![name(1)]), (2, vec![])] {
        let mut scene = Scene::with(&[1]);
        scene.wait(70);
        scene.load(&[1], term, 0);
        scene.wait(10);

        assert_eq!(scene.probes(), expected);
    }
}

#[test]
fn a_revoked_agent_loses_its_waiting_report_and_never_gets_the_new_generation() {
    let mut scene = Scene::with(&[1, 2, 3]);
    let before = scene.check_in(3).unwrap();
    assert_eq!(before.collectors, [agent(2).endpoint, agent(1).endpoint]);

    scene.wait(31);
    assert_eq!(scene.hear(report(2, 2, scene.now.wall)), Heard::New);
    scene.load(&[1, 3], 1, 7);

    assert!(scene.roster.take_reports().is_empty());
    assert!(scene.check_in(2).is_none());

    let after = scene.check_in(3).unwrap();
    assert_eq!(after.generation, Generation(7));
    assert_eq!(after.collectors, [agent(1).endpoint]);
    assert_ne!(after.epoch, before.epoch);
}

#[test]
fn the_tree_changes_at_most_once_in_an_interval_and_not_with_a_restart() {
    let mut scene = Scene::with(&[1]);
    let first = scene.roster.epoch();

    scene.roster.add(agent(2), scene.now);
    scene.wait(29);
    assert_eq!(scene.roster.epoch(), first);

    scene.wait(1);
    assert_ne!(scene.roster.epoch(), first);
    assert_eq!(scene.roster.epoch(), Scene::with(&[1, 2]).roster.epoch());
}
