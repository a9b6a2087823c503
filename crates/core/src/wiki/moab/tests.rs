use std::collections::BTreeSet;

use super::*;
use crate::job::{
    FailedStart, Job, JobList, JobOutcome, PendingReason, Phase,
    examples::{NOW, gres, job, list, nodes, running},
};

/// A Moab that remembers what it has been told.
#[derive(Default)]
struct Moab {
    replies: Replies,
    knowledge: Arc<Knowledge>,
}

impl Moab {
    fn ask(&mut self, query: JobQuery<'_>) -> String {
        let ledger = Ledger::default();
        let reply = self
            .replies
            .jobs(&query, HostFormat::Tasks, &self.knowledge, &ledger);
        self.knowledge = Arc::new(reply.knowledge.clone());

        let announced = (reply.count, reply.length, reply.crc);
        let text = String::from_utf8(reply.into_parts().flatten().collect()).unwrap();
        assert_eq!(
            announced,
            (
                text.matches('#').count(),
                text.len(),
                Crc::of(text.as_bytes())
            )
        );
        text
    }

    fn poll(&mut self, jobs: &JobList) -> String {
        self.ask(JobQuery::all(jobs, NOW))
    }
}

fn record_of(job: Job) -> String {
    Moab::default().poll(&list([job]))
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{text} lacks {part}");
}

#[test]
fn a_waiting_job_has_its_whole_request_in_wiki2s_order() {
    let waiting = Job {
        name: "my \"job\"".to_owned(),
        user: "ada@lab.example".to_owned(),
        qos: "high".to_owned(),
        submit_host: "login1".to_owned(),
        dependency: "afterok:3".to_owned(),
        comment: "qos:high".to_owned(),
        interactive: true,
        ..job(7, |request| {
            request.excluded_nodes = "n[1-2]".to_owned();
            request.constraint.0 = "ib|ssd".to_owned();
            request.gres_per_job = gres("gpu:4");
            request.min_nodes = 2;
            request.tasks = 2;
        })
    };

    assert_eq!(
        record_of(waiting),
        "#7:STATE=Idle;EXCLUDE_HOSTLIST=n[1-2];STARTDATE=0;MAXNODES=0;FLAGS=INTERACTIVE;GRES=\"gpu:2\";\
         SUBMITHOST=\"login1\";UPDATETIME=0;WCLIMIT=600;TASKS=2;NODES=2;DPROCS=1;QUEUETIME=0;STARTTIME=0;\
         RCLASS=\"batch\";RMEM=0;RDISK=0;COMMENT=\"DEPEND=afterok:3?NACCESSPOLICY:shared?qos:high\";\
         NAME=\"my \";UNAME=ada@lab.example;GNAME=staff;"
    );
}

#[test]
fn a_comment_cannot_end_its_field_or_its_record() {
    let comment = "a\";STATE=Running;\n#9:\\".to_owned();
    let record = record_of(Job {
        comment,
        ..job(7, |_| ())
    });
    assert_has(&record, "shared?a  STATE=Running   9: \";");
}

#[test]
fn the_start_date_of_a_held_job_moves_on_even_in_a_brief_reply_and_a_begin_time_does_not() {
    let begin = UnixSeconds(NOW.0 + 5);
    let held = |number, hold| Job {
        hold: Some(hold),
        not_before: Some(begin),
        ..job(number, |_| ())
    };
    let jobs = list([
        held(1, PendingReason::Owner),
        held(2, PendingReason::BeginTime),
    ]);

    let mut moab = Moab::default();
    let full = moab.poll(&jobs);
    assert_has(&full, &format!("#1:STATE=Idle;STARTDATE={};", NOW.0 + 30));
    assert_has(&full, &format!("#2:STATE=Idle;STARTDATE={begin};"));

    for seconds in [60, 120] {
        let later = JobQuery {
            is_brief: true,
            ..JobQuery::all(&jobs, UnixSeconds(NOW.0 + seconds))
        };
        let date = NOW.0 + seconds + 30;
        assert_eq!(
            moab.ask(later),
            format!("#1:STATE=Idle;STARTDATE={date};#2:STATE=Idle;")
        );
    }
}

#[test]
fn a_running_job_has_a_task_for_each_cpu_that_it_holds() {
    let cluster = nodes("NodeName=a[1,3],b1 CPUs=4");
    let whole_nodes = job(7, |request| {
        request.tasks = 3;
        request.exclusive = true;
    });

    let record = record_of(running(whole_nodes, "a[1,3]*1:b1", &cluster));
    assert_has(&record, "TASKLIST=a[1,3]*4:b1*4;");
    assert_has(&record, "TASKS=12;NODES=3;DPROCS=1;");
    assert!(!record.contains("shared"), "{record}");
}

#[test]
fn a_return_to_the_queue_is_reported_once_a_failure_always_and_a_refused_start_never() {
    let returned = |restarts, undone| Job {
        restarts,
        failed_start: Some(FailedStart {
            reason: "no room".to_owned(),
            count: 1,
            undone,
            at: NOW,
        }),
        ..job(7, |_| ())
    };
    let failed = Job {
        phase: Phase::Completed,
        outcome: Some(JobOutcome::Failed),
        ..job(7, |_| ())
    };

    let mut moab = Moab::default();
    let named = BTreeSet::from([7.into()]);
    let steps = [
        (returned(0, 0), [false, false]),
        (returned(1, 0), [true, false]),
        (returned(1, 1), [true, false]),
        (returned(2, 0), [true, false]),
        (failed, [true, true]),
    ];
    for (job, expected) in steps {
        let jobs = list([job]);
        let by_id = moab.ask(JobQuery {
            ids: Some(&named),
            ..JobQuery::all(&jobs, NOW)
        });
        let replies = [by_id, moab.poll(&jobs)];
        assert_eq!(replies.map(|reply| reply.contains("REJMESSAGE")), expected);
    }
}

#[test]
fn a_job_that_vanishes_unfinished_is_removed_in_three_replies() {
    let task = |task| Job {
        id: JobId {
            number: 4,
            task: Some(task),
        },
        ..job(4, |_| ())
    };
    let ended = Job {
        phase: Phase::Removed,
        ..job(3, |_| ())
    };

    let mut moab = Moab::default();
    moab.poll(&list([
        job(1, |_| ()),
        job(2, |_| ()),
        ended,
        task(0),
        task(1),
    ]));

    let left = list([job(1, |_| ()), task(0)]);
    for _ in 0..3 {
        let reply = moab.poll(&left);
        assert!(
            reply.ends_with("staff;#2:STATE=Removed;EXITCODE=0;#4_1:STATE=Removed;EXITCODE=0;")
        );
    }
    assert!(!moab.poll(&left).contains("Removed"));
}
