use std::sync::Arc;

use super::{FreeResources, PlacementError, Question, When};
use crate::job::{
    Constraint, Granularity, Job, JobList, Memory, Partition, PendingReason, Phase, Request,
    Reservation, Site,
    examples::{NOW, check, gres, job, list, nodes, running, threaded_nodes},
};

/// The CPUs, memory and GPUs on each node.
fn taken(rules: Partition, tasks: &str, change: impl FnOnce(&mut Request)) -> Vec<(u64, u64, u64)> {
    let site = Site {
        partitions: [("batch".to_owned(), rules)].into(),
        ..Site::default()
    };
    let jobs = JobList {
        site: Arc::new(site),
        ..JobList::default()
    };
    let job = job(1, |request| {
        request.memory_is_default = true;
        change(request);
    });

    let layout = check(&job, tasks, &threaded_nodes(), &jobs).unwrap();
    let resources = layout.allocation.iter().map(|share| &share.resources);
    resources
        .map(|taken| (taken.cpus, taken.memory_mb, taken.gpus()))
        .collect()
}

fn rules() -> Partition {
    Partition {
        default_memory: Memory::PerCpu(10),
        max_memory_per_cpu: Some(200),
        ..Partition::default()
    }
}

fn with_memory(request: &mut Request, memory: Memory) {
    request.memory = memory;
    request.memory_is_default = false;
}

/// The right values are what Slurm 22.05 allocated on such nodes.
#[test]
fn a_job_takes_whole_cores_and_what_its_memory_and_gpus_bring_with_them() {
    assert_eq!(
        taken(rules(), "n1*3", |request| request.tasks = 3),
        [(4, 40, 0)]
    );
    assert_eq!(
        taken(rules(), "n1", |request| request.min_cpus_per_node = 5),
        [(6, 60, 0)]
    );
    assert_eq!(
        taken(rules(), "n1", |request| with_memory(
            request,
            Memory::PerNode(700)
        )),
        [(4, 700, 0)]
    );
    assert_eq!(
        taken(rules(), "n1", |request| request.exclusive = true),
        [(8, 80, 0)]
    );

    let one_thread = |request: &mut Request| {
        request.tasks = 4;
        request.threads_per_core = Some(1);
    };
    assert_eq!(taken(rules(), "n1*4", one_thread), [(8, 40, 0)]);

    let cpus_per_gpu = |request: &mut Request| {
        request.gres_per_job = gres("gpu:2");
        request.cpus_per_gpu = Some(3);
    };
    assert_eq!(taken(rules(), "n1", cpus_per_gpu), [(6, 60, 2)]);

    let uneven_gpus = |request: &mut Request| {
        request.tasks = 3;
        request.gres_per_job = gres("gpu:3");
    };
    assert_eq!(
        taken(rules(), "n1:n2", uneven_gpus),
        [(2, 20, 2), (2, 20, 1)]
    );
}

#[test]
fn a_sites_rules_can_make_a_small_job_large() {
    assert_eq!(
        taken(
            Partition {
                default_memory: Memory::WholeNode,
                ..rules()
            },
            "n1",
            |_| ()
        ),
        [(2, 1000, 0)]
    );
    assert_eq!(
        taken(
            Partition {
                granularity: Granularity::Socket,
                ..rules()
            },
            "n1",
            |_| ()
        ),
        [(4, 40, 0)]
    );
    assert_eq!(
        taken(
            Partition {
                counts_memory: false,
                ..rules()
            },
            "n1",
            |_| ()
        ),
        [(2, 0, 0)]
    );

    let by_cpu = Partition {
        granularity: Granularity::Cpu,
        ..rules()
    };
    assert_eq!(
        taken(by_cpu, "n1*3", |request| request.tasks = 3),
        [(4, 30, 0)]
    );

    let one_task = Partition {
        one_task_per_core: true,
        ..rules()
    };
    let wide_tasks = |request: &mut Request| {
        request.tasks = 2;
        request.cpus_per_task = 3;
    };
    assert_eq!(taken(one_task, "n1*2", wide_tasks), [(8, 80, 0)]);

    let per_gpu = Partition {
        default_cpus_per_gpu: Some(3),
        ..rules()
    };
    assert_eq!(
        taken(per_gpu, "n1", |request| request.gres_per_node =
            gres("gpu:1")),
        [(4, 40, 1)]
    );
}

#[test]
fn no_node_gets_more_tasks_than_the_list_gives_it() {
    let nodes = nodes("NodeName=n[1-2] CPUs=4\nNodeName=n3 CPUs=1");
    let layout = |count, list| {
        let job = job(1, |request| request.tasks = count);
        let layout = check(&job, list, &nodes, &JobList::default()).unwrap();
        let tasks: Vec<_> = layout.allocation.iter().map(|share| share.tasks).collect();
        (tasks, layout.tasks_per_node, layout.needs_fence)
    };

    assert_eq!(layout(6, "n[1-2]*3"), (vec![3, 3], Some(3), false));
    assert_eq!(layout(6, "n1*4:n2*2"), (vec![4, 2], None, false));
    assert_eq!(layout(6, "n1*2:n2*4"), (vec![2, 4], None, true));
    assert_eq!(layout(5, "n1:n2"), (vec![3, 2], None, true));
    assert_eq!(layout(5, "n2:n3"), (vec![4, 1], None, false));
}

#[test]
fn a_job_takes_every_socket_that_its_tasks_are_dealt_to() {
    let cpus = |granularity, tasks: u64, cpus_per_task| {
        let rules = Partition {
            granularity,
            ..rules()
        };
        let shares = taken(rules, "n1", |request| {
            request.tasks = tasks;
            request.cpus_per_task = cpus_per_task;
        });
        shares[0].0
    };

    assert_eq!(cpus(Granularity::CyclicSocket, 3, 1), 8);
    assert_eq!(cpus(Granularity::CyclicSocket, 2, 2), 4);
    assert_eq!(cpus(Granularity::Socket, 3, 1), 4);
}

#[test]
fn a_forecast_is_the_first_end_after_which_the_job_fits() {
    let nodes = nodes("NodeName=n[1-2] CPUs=4");
    let filler = |number, node, minutes| Job {
        started_at: Some(NOW),
        limit_seconds: Some(60u64 * minutes),
        ..running(job(number, |request| request.tasks = 4), node, &nodes)
    };
    let resumed = Job {
        suspended_seconds: 50,
        ..filler(2, "n2*4", 10)
    };
    let jobs = list([filler(1, "n1*4", 30), resumed, job(3, |_| ())]);
    let forecast = |tasks, preemptible: &[u32]| {
        let waiting = job(4, |request| request.tasks = tasks);
        let question = Question {
            job: waiting.id,
            not_before: None,
            nodes: None,
            preemptible: preemptible.iter().map(|&number| number.into()).collect(),
        };
        let found = question.answer(&waiting, nodes.nodes(), &jobs, NOW)?;
        Some((
            found.starts_at.seconds_since(NOW),
            found.nodes,
            found.preempted,
        ))
    };

    assert_eq!(forecast(1, &[]), Some((650, "n2".to_owned(), vec![])));
    assert_eq!(forecast(5, &[2]), Some((1800, "n[1-2]".to_owned(), vec![])));
    assert_eq!(
        forecast(1, &[1, 2]),
        Some((0, "n1".to_owned(), vec![1.into()]))
    );
    assert_eq!(forecast(9, &[]), None);
}

#[test]
fn a_job_counts_against_its_node_before_the_inventory_shows_it() {
    let nodes = nodes("NodeName=n1 CPUs=4 Gres=gpu:2");
    let two_gpus = |number| job(number, |request| request.gres_per_node = gres("gpu:2"));
    let jobs = list([running(two_gpus(1), "n1", &nodes)]);

    assert!(matches!(
        check(&two_gpus(2), "n1", &nodes, &jobs),
        Err(PlacementError::Gres(..))
    ));
    let four = job(3, |request| request.tasks = 4);
    assert!(matches!(
        check(&four, "n1*4", &nodes, &jobs),
        Err(PlacementError::Room { room: 3, .. })
    ));
}

#[test]
fn a_suspended_job_keeps_its_gpus_and_gives_up_its_cpus() {
    let nodes = nodes("NodeName=n1 CPUs=1 Gres=gpu:1");
    let with_gpu = job(1, |request| request.gres_per_node = gres("gpu:1"));
    let jobs = list([Job {
        phase: Phase::Suspended,
        ..running(with_gpu.clone(), "n1", &nodes)
    }]);

    assert!(matches!(
        check(&with_gpu, "n1", &nodes, &jobs),
        Err(PlacementError::Gres(..))
    ));
    assert!(check(&job(2, |_| ()), "n1", &nodes, &jobs).is_ok());
}

#[test]
fn placing_meets_required_nodes_quotas_and_unequal_sizes() {
    let nodes = nodes(
        "NodeName=n[1-2] CPUs=2 Features=r1\nNodeName=n3 CPUs=4 Features=r2,big\nNodeName=n4 CPUs=2 Features=r2",
    );
    let jobs = JobList::default();
    let free_resources = FreeResources::new(nodes.nodes(), &jobs);
    let placed = |tasks, change: &dyn Fn(&mut Request)| {
        let job = job(1, |request| {
            request.tasks = tasks;
            change(request);
        });
        free_resources
            .place(&job, When::Now, NOW)
            .map(|layout| layout.allocation.hostlist())
    };
    let constraint = |text: &'static str| {
        move |request: &mut Request| request.constraint = Constraint(text.to_owned())
    };

    assert_eq!(
        placed(3, &|request| request.required_nodes = "n4".to_owned()).unwrap(),
        "n[1,4]"
    );
    assert_eq!(
        placed(6, &|request| request.max_nodes = Some(2)).unwrap(),
        "n[1,3]"
    );
    assert_eq!(placed(5, &constraint("[r1|r2]")).unwrap(), "n[3-4]");
    assert_eq!(placed(2, &constraint("big*1")).unwrap(), "n3");
    assert_eq!(placed(11, &|_| ()), None);
}

#[test]
fn a_coming_reservation_holds_only_the_jobs_that_would_run_into_it() {
    let nodes = nodes("NodeName=n[1-2] CPUs=4");
    let reservation = Reservation {
        nodes: "n1".to_owned(),
        takes_whole_nodes: true,
        starts_at: NOW.plus_seconds(3600),
        ends_at: NOW.plus_seconds(7200),
        ..Reservation::default()
    };
    let jobs = JobList {
        reservations: [reservation].into(),
        ..JobList::default()
    };
    let obstacle = |tasks, minutes| {
        let job = Job {
            limit_seconds: Some(60u64 * minutes),
            ..job(1, |request| request.tasks = tasks)
        };
        FreeResources::new(nodes.nodes(), &jobs).obstacle(&job, NOW)
    };

    assert_eq!(obstacle(8, 59), None);
    assert_eq!(obstacle(4, 61), None);
    assert_eq!(obstacle(8, 61), Some(PendingReason::Reserved));
    assert_eq!(obstacle(9, 61), Some(PendingReason::NoNodes));
}
