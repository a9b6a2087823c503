//! The machine against a model of Slurm, with a crash or a lost answer at every step.

use std::time::{Duration, Instant};

use proptest::{prelude::*, test_runner::RngSeed};
use wikigate_core::job::{Job, Phase};

use super::{Action, Failure, Outcome, Stage, Start, StartRecord};
use crate::{Error, OriginalRequest, Probe};

const TICK: Duration = Duration::from_millis(250);

/// One job as Slurm has it, the store's record of it, and the machine that is in the gateway's memory.
struct Subject {
    probe: Probe,
    is_pinned: bool,
    stored: StartRecord,
    machine: Option<Start>,
    /// Its admission got no answer, and takes effect later.
    is_admitted_late: bool,
    outcomes: Vec<Outcome>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Fault {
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

impl World {
    fn new(jobs: usize, room: usize) -> Self {
        let record = StartRecord::new(Stage::Starting, &Job::default(), OriginalRequest::default());
        let mut probe = Probe::default();
        probe.priority = 1;
        probe.is_gated = true;

        let subject = |_| Subject {
            probe: probe.clone(),
            is_pinned: false,
            stored: record.clone(),
            machine: Some(Start::new(record.clone(), Vec::new())),
            is_admitted_late: false,
            outcomes: Vec::new(),
        };
        Self {
            subjects: (0..jobs).map(subject).collect(),
            room,
            now: Instant::now(),
        }
    }

    /// One action of one job's machine.
    fn step(&mut self, index: usize, fault: Option<Fault>) {
        if fault != Some(Fault::CrashBefore) {
            self.subjects[index].step(fault, self.now);
        }

        // Only what is stored outlives a crash.
        if matches!(fault, Some(Fault::CrashBefore | Fault::CrashAfter)) {
            for subject in &mut self.subjects {
                let is_unfinished = subject.stored.stage == Stage::Starting;
                subject.machine = is_unfinished.then(|| Start::resume(subject.stored.clone()));
            }
        }
    }

    /// Time passes, and Slurm starts the admitted jobs that it has room for.
    fn tick(&mut self) {
        self.now += TICK;
        for subject in &mut self.subjects {
            if std::mem::take(&mut subject.is_admitted_late) {
                subject.apply(&Action::Admit);
            }
            if subject.probe.phase != Phase::Pending || subject.probe.is_gated {
                continue;
            }

            assert!(subject.is_pinned, "the job would start on any node");
            if self.room == 0 {
                subject.probe.reason = "Resources".to_owned();
            } else {
                self.room -= 1;
                subject.probe.phase = Phase::Running;
                subject.probe.nodes = "n1".to_owned();
            }
        }
    }

    /// Runs without faults until nothing is left to do, and checks what must then hold.
    fn settle(&mut self) {
        for _ in 0..100 {
            self.tick();
            (0..self.subjects.len()).for_each(|index| self.step(index, None));
        }

        for subject in &self.subjects {
            assert!(subject.machine.is_none());
            if subject.probe.phase == Phase::Running {
                assert_eq!(subject.stored.stage, Stage::Started);
            } else {
                assert!(subject.probe.is_gated && !subject.is_pinned);
                assert_eq!(subject.stored.stage, Stage::Restored);
            }
        }
    }
}

impl Subject {
    fn step(&mut self, fault: Option<Fault>, now: Instant) {
        let Some(mut machine) = self.machine.take() else {
            return;
        };
        let is_answered = matches!(fault, None | Some(Fault::CrashAfter));
        let no_reply = Error::no_reply();

        match machine.action().clone() {
            Action::Save(outcome) if is_answered => {
                self.stored = machine.record().clone();
                return self.outcomes.push(outcome);
            }
            Action::Probe if is_answered => machine.note_probe(Some(self.probe.clone()), now),
            Action::Save(_) | Action::Probe => {}
            update => {
                match fault {
                    Some(Fault::LostCommand) => {}
                    Some(Fault::LateEffect) if update == Action::Admit => {
                        self.is_admitted_late = true
                    }
                    _ => self.apply(&update),
                }
                machine.note_update(if is_answered { Ok(()) } else { Err(&no_reply) });
            }
        }
        self.machine = Some(machine);
    }

    fn apply(&mut self, update: &Action) {
        if *update != Action::Gate {
            let is_safe = self.probe.phase == Phase::Pending && self.probe.is_gated;
            assert!(is_safe, "{update:?} would shrink the job or let it stray");
            self.is_pinned = *update == Action::Admit;
        }
        self.probe.is_gated = *update != Action::Admit;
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
fn any_fault_at_any_step_of_concurrent_starts_leaves_each_job_running_on_its_node_or_as_it_was() {
    const JOBS: usize = 3;
    // This is enough for the job without room to wait, be undone and be saved.
    const STEPS: usize = 30 * JOBS;

    for fault in FAULTS {
        for faulty_step in 0..STEPS {
            let mut world = World::new(JOBS, JOBS - 1);
            for step in 0..STEPS {
                world.step(step % JOBS, (step == faulty_step).then_some(fault));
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
            world.step(index, FAULTS.get(fault).copied());
            if does_time_pass {
                world.tick();
            }
        }
        world.settle();
    }
}

#[test]
fn a_record_of_the_first_release_is_read() {
    let stored = r#"{"stage": "started", "submitted_at": 7, "restarts": 0, "shape":
        {"tasks": 2, "cpus": 2, "nodes": [1, 2], "tasks_per_node": null, "min_cpus_per_node": 1, "required_nodes": ""}}"#;

    let record: StartRecord = serde_json::from_str(stored).unwrap();
    assert_eq!(
        record.restoring_fields(0).join(" "),
        "ReqNodeList= NumNodes=1-2 TasksPerNode=0 MinCPUsNode=1 NumCPUs=2 NumTasks=2"
    );
}

#[test]
fn a_record_stays_its_jobs_whenever_slurm_sets_the_time_of_a_requeue() {
    let job = |submitted_at, restarts| Job {
        submitted_at: wikigate_core::time::UnixSeconds(submitted_at),
        restarts,
        ..Job::default()
    };
    let record =
        |job: &Job| StartRecord::new(Stage::Started, job, crate::OriginalRequest::default());

    assert!(record(&job(7, 0)).is_of(&job(9, 1)));
    assert!(record(&job(7, 1)).is_of(&job(9, 1)));
    assert!(!record(&job(7, 0)).is_of(&job(9, 0)));
}
