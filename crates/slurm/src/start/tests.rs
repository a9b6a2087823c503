//! The machine against a model of Slurm, with a crash or a lost answer at every step.

use std::time::{Duration, Instant};

use proptest::{prelude::*, test_runner::RngSeed};
use wikigate_core::{
    job::{Allocation, Phase, placement::Layout},
    time::UnixSeconds,
};

use super::{Action, Event, Failure, Origin, Outcome, Promise, Record, Stage, Start};
use crate::{Error, HELD_BY_ADMINISTRATOR, HELD_BY_USER, Probe, Shape};

const TICK: Duration = Duration::from_millis(250);
const CHOSEN: &str = "n1";
const ELSEWHERE: &str = "n9";

/// One job as Slurm has it, the store's record of it, and the machine that is in the gateway's memory.
struct Subject {
    probe: Probe,
    is_tied: bool,
    runs: u32,
    stored: Option<Record>,
    machine: Option<Start>,
    /// A command that got no answer, and that takes effect later.
    late: Option<Action>,
    outcomes: Vec<Outcome>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Fault {
    None,
    CrashBefore,
    CrashAfter,
    LostCommand,
    LostAnswer,
    LateEffect,
}

const FAULTS: [Fault; 5] = [
    Fault::CrashBefore,
    Fault::CrashAfter,
    Fault::LostCommand,
    Fault::LostAnswer,
    Fault::LateEffect,
];

/// Jobs that all want one node, which has room for some of them.
struct World {
    subjects: Vec<Subject>,
    room: usize,
    now: Instant,
}

fn record(stage: Stage) -> Record {
    Record {
        stage,
        shape: Shape::default(),
        submitted_at: UnixSeconds(1),
        restarts: 0,
        nodes: CHOSEN.to_owned(),
    }
}

fn held(reason: &str) -> Probe {
    Probe {
        is_held: true,
        reason: reason.to_owned(),
        ..Probe::default()
    }
}

fn new_start() -> Start {
    let layout = Layout {
        partition: String::new(),
        allocation: Allocation::default(),
        tasks_per_node: None,
    };
    Start::new(
        record(Stage::Starting),
        vec![format!("ReqNodeList={CHOSEN}")],
        Promise {
            layout,
            at: UnixSeconds(1),
        },
    )
}

impl World {
    fn new(jobs: usize, room: usize) -> Self {
        let subject = |_| Subject {
            probe: held(HELD_BY_USER),
            is_tied: false,
            runs: 0,
            stored: None,
            machine: Some(new_start()),
            late: None,
            outcomes: Vec::new(),
        };
        Self {
            subjects: (0..jobs).map(subject).collect(),
            room,
            now: Instant::now(),
        }
    }

    /// One action of one job's machine.
    fn step(&mut self, index: usize, fault: Fault) {
        if fault == Fault::CrashBefore {
            return self.crash();
        }

        let subject = &mut self.subjects[index];
        let Some(mut machine) = subject.machine.take() else {
            return;
        };
        let action = machine.action().clone();
        let is_answered = matches!(fault, Fault::None | Fault::CrashAfter);

        match (&action, fault) {
            (Action::Finished(outcome), _) => return subject.outcomes.push(outcome.clone()),
            (_, Fault::LostCommand) => {}
            (Action::Save, _) => subject.stored = Some(machine.record().clone()),
            (Action::Tie | Action::Release, Fault::LateEffect) => {
                subject.late = Some(action.clone())
            }
            _ => subject.apply(&action),
        }

        let event = match action {
            _ if !is_answered => Event::Failed(Error::no_reply()),
            Action::Look => Event::Seen(Some(subject.probe.clone())),
            _ => Event::Done,
        };
        machine.advance(event, self.now);
        subject.machine = Some(machine);

        if fault == Fault::CrashAfter {
            self.crash();
        }
    }

    /// Only what is stored outlives a crash.
    fn crash(&mut self) {
        for subject in &mut self.subjects {
            let unfinished = subject
                .stored
                .clone()
                .filter(|record| record.stage == Stage::Starting);
            subject.machine = unfinished.map(Start::recover);
        }
    }

    /// Time passes, and Slurm starts the released jobs that it has room for.
    fn tick(&mut self) {
        self.now += TICK;
        for subject in &mut self.subjects {
            if let Some(late) = subject.late.take() {
                subject.apply(&late);
            }
            if subject.probe.phase != Phase::Pending || subject.probe.is_held {
                continue;
            }

            if subject.is_tied && self.room == 0 {
                subject.probe.reason = "Resources".to_owned();
            } else {
                self.room -= usize::from(subject.is_tied);
                subject.probe.phase = Phase::Running;
                subject.probe.nodes = if subject.is_tied { CHOSEN } else { ELSEWHERE }.to_owned();
                subject.runs += 1;
            }
        }
    }

    /// Runs without faults until nothing is left to do, and checks what must then hold.
    fn settle(&mut self) {
        for round in 0..200 {
            // The poller takes up a record whose machine is gone, as after a first save that was not answered.
            if round == 100 {
                self.crash();
            }
            self.tick();
            (0..self.subjects.len()).for_each(|index| self.step(index, Fault::None));
        }

        for subject in &self.subjects {
            let stage = subject.stored.as_ref().map(|record| record.stage);
            assert!(subject.machine.is_none() && subject.probe.is_held);
            if subject.runs == 0 {
                assert!(
                    !subject.is_tied && matches!(stage, None | Some(Stage::Restored)),
                    "{stage:?}"
                );
            } else {
                assert_eq!(
                    (subject.runs, subject.probe.nodes.as_str(), stage),
                    (1, CHOSEN, Some(Stage::Started))
                );
            }
        }
    }
}

impl Subject {
    fn apply(&mut self, action: &Action) {
        match action {
            Action::Tie | Action::Restore => {
                assert!(
                    self.stored.is_some(),
                    "the job was changed before its record was stored"
                );
                assert!(
                    self.probe.phase == Phase::Pending && self.probe.is_held,
                    "{action:?} would shrink the job or let it stray"
                );
                self.is_tied = *action == Action::Tie;
            }
            Action::Release => {
                self.probe.is_held = false;
                self.probe.reason = "None".to_owned();
            }
            Action::Hold => {
                self.probe.is_held = true;
                self.probe.reason = HELD_BY_USER.to_owned();
            }
            Action::Look => {}
            other => panic!("{other:?} is not expected"),
        }
    }
}

#[test]
fn without_faults_a_job_with_room_starts_and_one_without_is_undone_with_slurms_reason() {
    let mut world = World::new(2, 1);
    world.settle();

    assert_eq!(world.subjects[0].outcomes, [Outcome::Started]);
    assert_eq!(
        world.subjects[1].outcomes,
        [Outcome::Undone(Failure::NotStarted("Resources".to_owned()))]
    );
}

#[test]
fn any_fault_at_any_step_of_concurrent_starts_leaves_each_job_run_once_on_its_node_or_as_it_was() {
    const JOBS: usize = 3;
    // This is enough for the job without room to wait, be undone and be saved.
    const STEPS: usize = 30 * JOBS;

    for fault in FAULTS {
        for faulty_step in 0..STEPS {
            let mut world = World::new(JOBS, JOBS - 1);
            for step in 0..STEPS {
                world.step(
                    step % JOBS,
                    if step == faulty_step {
                        fault
                    } else {
                        Fault::None
                    },
                );
                if step % JOBS == 0 {
                    world.tick();
                }
            }
            world.settle();
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, rng_seed: RngSeed::Fixed(11), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn so_do_many_faults_in_any_order(
        room in 0..4_usize,
        steps in prop::collection::vec((0..4_usize, 0..4 * FAULTS.len(), any::<bool>()), 0..120),
    ) {
        let mut world = World::new(4, room);
        for (index, fault, does_time_pass) in steps {
            world.step(index, FAULTS.get(fault).copied().unwrap_or(Fault::None));
            if does_time_pass {
                world.tick();
            }
        }
        world.settle();
    }
}

fn action_on_seeing(mut start: Start, probe: Probe) -> Action {
    let now = Instant::now();
    while *start.action() != Action::Look {
        start.advance(Event::Done, now);
    }
    start.advance(Event::Seen(Some(probe)), now);
    start.action().clone()
}

#[test]
fn a_lasting_reason_is_not_waited_for() {
    let released = |reason: &str| Probe {
        reason: reason.to_owned(),
        ..Probe::default()
    };

    assert_eq!(
        action_on_seeing(new_start(), released("AssocMaxJobsLimit")),
        Action::Hold
    );
    assert_eq!(
        action_on_seeing(new_start(), released("Priority")),
        Action::Look
    );
}

#[test]
fn a_job_on_other_nodes_is_stopped_and_one_in_its_prolog_is_not_held() {
    let running = |nodes: &str, probe| Probe {
        phase: Phase::Running,
        nodes: nodes.to_owned(),
        ..probe
    };
    let in_prolog = Probe {
        reason: "Prolog".to_owned(),
        ..Probe::default()
    };

    assert_eq!(
        action_on_seeing(new_start(), running(ELSEWHERE, held(HELD_BY_USER))),
        Action::Stop
    );
    assert_eq!(
        action_on_seeing(new_start(), running(CHOSEN, in_prolog)),
        Action::Save
    );
}

#[test]
fn recovery_leaves_a_job_alone_that_was_never_tied() {
    let untied = Probe {
        phase: Phase::Running,
        nodes: ELSEWHERE.to_owned(),
        ..held(HELD_BY_USER)
    };
    assert_eq!(
        action_on_seeing(Start::recover(record(Stage::Starting)), untied),
        Action::Save
    );
}

#[test]
fn an_administrators_hold_outlasts_a_requeue_unless_slurm_made_it_out_of_a_failure() {
    let requeued = Probe {
        restarts: 1,
        ..held(HELD_BY_ADMINISTRATOR)
    };
    let start = |had_failed| Start::after_requeue(record(Stage::Started), had_failed);

    assert_eq!(start(false).origin(), Origin::Requeue { had_failed: false });
    assert_eq!(
        action_on_seeing(start(false), requeued.clone()),
        Action::Restore
    );
    assert_eq!(action_on_seeing(start(true), requeued), Action::Hold);
}

#[test]
fn a_record_of_the_first_release_is_read() {
    let stored = r#"{"stage": "started", "submitted_at": 7, "restarts": 0, "shape":
        {"tasks": 2, "cpus": 2, "nodes": [1, 2], "tasks_per_node": null, "min_cpus_per_node": 1, "required_nodes": ""}}"#;

    let record: Record = serde_json::from_str(stored).unwrap();
    assert_eq!(
        record.shape.fields().join(" "),
        "ReqNodeList= NumNodes=1-2 TasksPerNode=0 MinCPUsNode=1 NumCPUs=2 NumTasks=2"
    );
}
