use std::{collections::BTreeSet, sync::Arc};

use super::{Excess, JobReply, Limits, Occupancy, View};
use crate::{
    inventory::Snapshot,
    job::{
        Constraint, Job, JobList, Memory, Omission, Partition, PendingReason, Phase, Request, Site,
        TaskList,
        examples::{NOW, gres, job, list, nodes, running, threaded_nodes},
    },
    wiki::{JobQuery, Ledger, nodes::Level},
};

const SMALL: &str = "NodeName=n[1-2] CPUs=4 Gres=gpu:a100:2 Features=ib\nNodeName=n3 CPUs=4 Gres=gpu:v100:2\nNodeName=n4 CPUs=4 Gres=fpga:1";

fn view(nodes: &Snapshot) -> View<'_> {
    View::new(nodes.nodes(), &[], Limits::default())
}

fn reply(nodes: &Snapshot, jobs: &JobList, earlier: &Ledger) -> JobReply {
    view(nodes).jobs(&JobQuery::all(jobs, NOW), earlier)
}

/// The fields of the last record that tell Maui how to place its job.
fn placing(text: &str) -> String {
    const KEYS: [&str; 8] = [
        "TASKS=",
        "NODES=",
        "DPROCS=",
        "DMEM=",
        "DSWAP=",
        "RFEATURES=",
        "HOSTLIST=",
        "TASKLIST=",
    ];
    let fields = text.rsplit('#').next().unwrap().split(';');
    fields
        .filter(|field| KEYS.iter().any(|key| field.starts_with(key)))
        .collect::<Vec<_>>()
        .join(" ")
}

fn offer(tasks: u64, change: impl FnOnce(&mut Request)) -> String {
    let job = job(1, |request| {
        request.tasks = tasks;
        change(request);
    });
    placing(&reply(&nodes(SMALL), &list([job]), &Ledger::default()).text)
}

/// The id and state of each record.
fn states(reply: &JobReply) -> Vec<String> {
    let records = reply
        .text
        .split('#')
        .skip(1)
        .filter(|record| !record.is_empty());
    records
        .map(|record| {
            let id = record.split(':').next().unwrap();
            let state = record.rsplit("STATE=").next().unwrap();
            format!("{id} {}", state.split(';').next().unwrap())
        })
        .collect()
}

#[test]
fn a_job_whose_cost_grows_with_its_tasks_is_left_for_maui_to_spread() {
    assert_eq!(
        offer(6, |request| request.memory = Memory::PerCpu(50)),
        "TASKS=6 DPROCS=1 DMEM=50"
    );
    assert_eq!(
        offer(3, |request| request.gres_per_task = gres("gpu:1")),
        "TASKS=3 DPROCS=1 DSWAP=100"
    );
    assert_eq!(
        offer(2, |request| request.constraint =
            Constraint("ib".to_owned())),
        "TASKS=2 DPROCS=1 RFEATURES=ib"
    );

    let threaded = threaded_nodes();
    let three = list([job(1, |request| request.tasks = 3)]);
    assert_eq!(
        placing(&reply(&threaded, &three, &Ledger::default()).text),
        "TASKS=2 DPROCS=2"
    );
}

#[test]
fn any_other_job_gets_one_task_for_each_node() {
    assert_eq!(
        offer(4, |request| request.min_nodes = 2),
        "TASKS=2 NODES=2 DPROCS=2"
    );
    assert_eq!(
        offer(2, |request| request.memory = Memory::PerNode(600)),
        "TASKS=1 NODES=1 DPROCS=2 DMEM=600"
    );
    assert_eq!(
        offer(6, |request| request.exclusive = true),
        "TASKS=2 NODES=2 DPROCS=4"
    );
    assert_eq!(
        offer(20, |request| request.overcommit = true),
        "TASKS=1 NODES=1 DPROCS=1"
    );

    let four_gpus = |request: &mut Request| {
        request.tasks_follow_nodes = true;
        request.gres_per_job = gres("gpu:4");
    };
    assert_eq!(offer(1, four_gpus), "TASKS=2 NODES=2 DPROCS=1 DSWAP=200");
}

#[test]
fn what_maui_cannot_tell_about_nodes_becomes_a_list_of_hosts() {
    let hosts = |tasks, change: &dyn Fn(&mut Request)| {
        offer(tasks, change)
            .split("HOSTLIST=")
            .nth(1)
            .unwrap()
            .to_owned()
    };

    assert_eq!(
        hosts(2, &|request| request.excluded_nodes = "n[1-2]".to_owned()),
        "n3:n4"
    );
    assert_eq!(
        hosts(6, &|request| request.required_nodes = "n3".to_owned()),
        "n1:n3"
    );
    assert_eq!(
        hosts(1, &|request| request.gres_per_node = gres("gpu:v100:1")),
        "n3"
    );
    assert_eq!(
        hosts(1, &|request| request.constraint =
            Constraint("ib|none".to_owned())),
        "n1:n2"
    );
}

#[test]
fn maui_counts_gpus_as_swap_and_waits_for_them_but_is_not_offered_a_busy_resource_that_it_cannot_count()
 {
    let nodes = nodes(SMALL);
    let wanting = |number, wanted| job(number, |request| request.gres_per_node = gres(wanted));
    let jobs = list([
        running(wanting(1, "gpu:2"), "n3", &nodes),
        running(wanting(2, "fpga:1"), "n4", &nodes),
        wanting(3, "gpu:v100:1"),
        wanting(4, "fpga:1"),
    ]);

    let records = view(&nodes).nodes(None, Level::Full, Some(&jobs)).records;
    let swaps: Vec<_> = records
        .split(';')
        .filter(|field| field.starts_with("ASWAP"))
        .collect();
    assert_eq!(
        swaps,
        ["ASWAP=50", "ASWAP=250", "ASWAP=250"],
        "the nodes come last first: {records}"
    );

    let reply = reply(&nodes, &jobs, &Ledger::default());
    assert_eq!(
        states(&reply),
        ["1 Running", "2 Running", "3 Idle", "4 Hold"]
    );
    assert_eq!(
        reply.omitted.of_placed.into_iter().collect::<Vec<_>>(),
        [(4.into(), Omission::NoRoom)]
    );
}

/// The replies to polls that find job 1 in each of these forms in turn, but for the first.
fn later_replies(forms: impl IntoIterator<Item = Job>) -> Vec<JobReply> {
    let nodes = nodes(SMALL);
    let mut replies: Vec<JobReply> = Vec::new();
    for form in forms {
        let earlier = replies.last().map(|reply| reply.ledger.clone());
        replies.push(reply(&nodes, &list([form]), &earlier.unwrap_or_default()));
    }
    replies.split_off(1)
}

#[test]
fn maui_is_not_made_to_forget_a_job_that_is_waiting_again_or_was_held_back() {
    let idle = job(1, |_| ());
    let then_idle = |before: Job| {
        let replies = later_replies([before, idle.clone(), idle.clone()]);
        replies.iter().flat_map(states).collect::<Vec<_>>()
    };
    let held = |hold| Job {
        hold: Some(hold),
        ..idle.clone()
    };

    assert_eq!(
        then_idle(running(idle.clone(), "n1", &nodes(SMALL))),
        ["1 Deferred", "1 Hold", "1 SystemHold", "1 Idle"]
    );
    assert_eq!(
        then_idle(held(PendingReason::ArrayLimit(1))),
        ["1 SystemHold", "1 Idle", "1 Idle"]
    );
    assert_eq!(then_idle(held(PendingReason::Owner)), ["1 Idle", "1 Idle"]);
}

#[test]
fn a_node_counts_as_vacated_unless_maui_sees_the_job_end() {
    let nodes = nodes(SMALL);
    let waiting = job(1, |_| ());
    let started = running(waiting.clone(), "n1", &nodes);
    let in_phase = |phase| Job {
        phase,
        ..started.clone()
    };
    let ledger = reply(&nodes, &list([started.clone()]), &Ledger::default()).ledger;
    let vacated = |occupancy: &Occupancy, jobs: JobList| {
        let (_, names) = occupancy.advance(&jobs, &ledger, |_| false);
        names
            .iter()
            .map(|name| name.to_string())
            .collect::<Vec<_>>()
    };

    let occupancy = Occupancy::of(&list([started.clone()]), &ledger);
    for job in [waiting.clone(), in_phase(Phase::Suspended)] {
        assert_eq!(vacated(&occupancy, list([job])), ["n1"]);
    }
    for job in [started.clone(), in_phase(Phase::Completed)] {
        assert!(vacated(&occupancy, list([job])).is_empty());
    }

    // The node is not in the first reply, as while its agent is not linked.
    let (later, names) = occupancy.advance(&list([waiting.clone()]), &ledger, |_| true);
    assert!(names.is_empty());
    assert_eq!(vacated(&later, list([waiting.clone()])), ["n1"]);

    // A start that fails has never shown in the list of jobs.
    let mut occupancy = Occupancy::default();
    let tasks = TaskList::new(vec![("n2".parse().unwrap(), 1)]);
    occupancy.note_start(waiting.id, &tasks);
    assert_eq!(vacated(&occupancy, list([waiting])), ["n2"]);

    // Maui knows nothing of this job, as with one in a hidden partition.
    let hidden = running(job(2, |_| ()), "n3", &nodes);
    let occupancy = Occupancy::of(&list([hidden]), &ledger);
    assert_eq!(vacated(&occupancy, JobList::default()), ["n3"]);
}

#[test]
fn what_no_longer_applies_is_sent_as_nothing_and_a_list_of_hosts_as_all_that_will_do() {
    let demanding = job(1, |request| {
        request.memory = Memory::PerNode(600);
        request.tasks = 2;
        request.constraint = Constraint("ib".to_owned());
    });
    assert_eq!(
        placing(&later_replies([demanding, job(1, |_| ())])[0].text),
        "TASKS=1 NODES=0 DPROCS=1 DMEM=0 RFEATURES=:"
    );

    let choosy = job(1, |request| request.excluded_nodes = "n1".to_owned());
    assert_eq!(
        placing(&later_replies([choosy, job(1, |_| ())])[0].text),
        "TASKS=1 NODES=1 DPROCS=1 HOSTLIST=n1:n2:n3:n4"
    );
}

#[test]
fn a_job_with_another_account_is_read_anew_only_once_maui_has_tried_to_start_it() {
    let moved = Job {
        account: "other".to_owned(),
        ..job(1, |_| ())
    };
    let told = later_replies([job(1, |_| ()), moved.clone()]).remove(0);
    assert_eq!(states(&told), ["1 Idle"]);

    let mut ledger = told.ledger;
    assert!(ledger.is_outdated(1.into()));
    ledger.note_start(1.into());

    let next = reply(&nodes(SMALL), &list([moved]), &ledger);
    assert_eq!(states(&next), ["1 Vacated", "1 Idle"]);
    assert!(!next.ledger.is_outdated(1.into()));
}

#[test]
fn after_a_round_in_which_jobs_lost_a_limit_the_others_have_their_turn() {
    let nodes = nodes(SMALL);
    let competing = |number| Job {
        competes_for_limit: true,
        ..job(number, |_| ())
    };
    let jobs = list([competing(1), competing(2), job(3, |_| ())]);

    let mut ledger = reply(&nodes, &jobs, &Ledger::default()).ledger;
    assert!(ledger.was_offered(1.into()) && ledger.was_offered(2.into()));
    ledger.note_start(1.into());

    let next = reply(&nodes, &jobs, &ledger);
    assert_eq!(states(&next), ["1 Deferred", "1 Hold", "2 Hold", "3 Idle"]);
    assert!(
        reply(&nodes, &jobs, &next.ledger)
            .ledger
            .was_offered(2.into())
    );
}

#[test]
fn a_job_that_takes_all_of_a_node_counts_as_what_it_takes() {
    let mixed = nodes("NodeName=a[1-2] CPUs=4\nNodeName=b[1-3] CPUs=8");
    let whole_nodes = |count| {
        let job = job(1, |request| {
            request.exclusive = true;
            request.tasks = count;
            request.min_nodes = count;
        });
        placing(&reply(&mixed, &list([job]), &Ledger::default()).text)
    };

    assert_eq!(whole_nodes(2), "TASKS=2 NODES=2 DPROCS=4 HOSTLIST=a1:a2");
    assert_eq!(whole_nodes(3), "TASKS=3 NODES=3 DPROCS=8 HOSTLIST=b1:b2:b3");
    assert_eq!(
        offer(1, |request| request.memory = Memory::WholeNode),
        "TASKS=1 NODES=1 DPROCS=1 DMEM=1000"
    );
}

#[test]
fn a_partitions_limit_on_a_nodes_cpus_is_counted_as_disk() {
    let nodes = nodes("NodeName=n1 CPUs=4 TmpDisk=500");
    let capped = Partition {
        max_cpus_per_node: Some(3),
        ..Partition::default()
    };
    let two_cpus = |number| job(number, |request| request.cpus_per_task = 2);
    let jobs = JobList {
        site: Arc::new(Site {
            partitions: [("batch".to_owned(), capped)].into(),
            ..Site::default()
        }),
        ..list([running(two_cpus(1), "n1", &nodes), two_cpus(2)])
    };

    let node = view(&nodes).nodes(None, Level::Full, Some(&jobs)).records;
    assert!(
        node.contains("ADISK=1;") && node.contains("CDISK=3;"),
        "{node}"
    );
    let text = reply(&nodes, &jobs, &Ledger::default()).text;
    assert_eq!(text.matches("DDISK=2;").count(), 2, "{text}");
}

#[test]
fn a_suspended_job_asks_only_for_its_cpus() {
    let large = job(1, |request| {
        request.memory = Memory::PerNode(900);
        request.gres_per_node = gres("gpu:2");
    });
    let running = running(large, "n1", &nodes(SMALL));
    let suspended = Job {
        phase: Phase::Suspended,
        ..running.clone()
    };

    assert_eq!(
        placing(&later_replies([running, suspended])[0].text),
        "TASKS=1 NODES=0 DPROCS=1 DMEM=0 DSWAP=0 TASKLIST=n1"
    );
}

#[test]
fn a_job_that_vanishes_is_reported_as_removed_a_few_times() {
    let nodes = nodes(SMALL);
    let mut ledger = reply(&nodes, &list([job(1, |_| ())]), &Ledger::default()).ledger;

    let mut reports = Vec::new();
    for _ in 0..5 {
        let next = reply(&nodes, &JobList::default(), &ledger);
        reports.extend(states(&next));
        ledger = serde_json::from_str(&serde_json::to_string(&next.ledger).unwrap()).unwrap();
    }
    assert_eq!(reports, ["1 Removed"; 3]);
    assert_eq!(ledger, Ledger::default());
}

#[test]
fn one_users_flood_leaves_places_for_the_others_and_no_waiting_job_loses_its_place() {
    let nodes = nodes(SMALL);
    let flood = || (2..=6000).map(|number| job(number, |_| ()));
    let held = Job {
        hold: Some(PendingReason::Owner),
        ..job(1, |_| ())
    };
    let late = Job {
        user: "grace".to_owned(),
        ..job(7000, |_| ())
    };

    let first = reply(&nodes, &list([held.clone()]), &Ledger::default());
    let flooded = reply(&nodes, &list(flood().chain([held.clone()])), &first.ledger);
    assert_eq!(states(&flooded).len(), 3640);
    assert!(flooded.left_out.contains(&(Excess::Jobs, 2360)));
    assert_eq!(flooded.omitted.get(6000.into()), Some(Omission::QueueFull));

    let last = reply(&nodes, &list(flood().chain([held, late])), &flooded.ledger);
    assert!(last.ledger.was_offered(7000.into()));
    assert_eq!(states(&last)[0], "1 Hold");
    assert!(!last.text.contains("Removed"));
}

#[test]
fn no_job_overruns_a_buffer_of_mauis() {
    let nodes = nodes(&format!(
        "NodeName={}[0001-3000] CPUs=128 Gres=gpu:4",
        "x".repeat(40)
    ));
    let name = |range| format!("{}[{range}]", "x".repeat(40));
    let wide = |number, tasks, list: String| {
        running(job(number, |request| request.tasks = tasks), &list, &nodes)
    };
    let long_constraint = (0..500)
        .map(|index| format!("feature{index}"))
        .collect::<Vec<_>>()
        .join("&");

    let mut jobs = vec![
        wide(1, 4096, name("0001-0032") + "*128"),
        wide(2, 2000, name("1001-3000")),
        job(3, |request| {
            request.constraint = Constraint(long_constraint)
        }),
        job(4, |request| request.tasks = 2_000_000_000),
        job(5, |request| request.tasks = 200_000),
        Job {
            account: "a".repeat(500),
            qos: "q".repeat(500),
            ..job(6, |_| ())
        },
    ];
    let excluding = Arc::clone(&job(0, |request| request.excluded_nodes = name("0500")).request);
    jobs.extend((10..5000).map(|number| Job {
        request: excluding.clone(),
        ..job(number, |_| ())
    }));
    jobs.extend((5000..20_000).map(|number| Job {
        phase: Phase::Completed,
        ..job(number, |_| ())
    }));
    let reply = reply(&nodes, &list(jobs), &Ledger::default());

    assert!(reply.text.len() < 2 << 20, "{} bytes", reply.text.len());
    assert_eq!(reply.omitted.get(5.into()), Some(Omission::TooLarge));
    assert!(reply.text.matches("STATE=Idle").count() > 3600);
    for record in reply.text.split('#').skip(1) {
        assert!(record.len() < 65_000);
        for (key, value) in record.split(';').filter_map(|field| field.split_once('=')) {
            let names: Vec<_> = value.split(':').collect();
            assert!(
                names.len() < 4096 && BTreeSet::from_iter(&names).len() < 1024,
                "{key}"
            );
            assert!(key.ends_with("LIST") || value.len() < 64, "{key}");
        }
    }
}

#[test]
fn names_beyond_mauis_tables_are_left_out_and_their_jobs_get_hosts() {
    let lines = (1..=200).map(|index| format!("NodeName=n{index} CPUs=1 Features=f{index} Gres=r{index}:1\nPartitionName=p{index} Nodes=n{index}"));
    let nodes = nodes(&lines.collect::<Vec<_>>().join("\n"));

    let reply_of_nodes = view(&nodes).nodes(None, Level::Full, None);
    let counts =
        ["FEATURE=", "CRES=", "[p"].map(|part| reply_of_nodes.records.matches(part).count());
    assert_eq!(counts, [127, 3, 2 * 14]);
    assert!(reply_of_nodes.left_out.contains(&(Excess::Classes, 186)));

    let last = list([job(1, |request| {
        request.partitions = vec!["p200".to_owned()]
    })]);
    let text = reply(&nodes, &last, &Ledger::default()).text;
    assert!(
        text.contains("HOSTLIST=n200;") && !text.contains("RCLASS"),
        "{text}"
    );
}
