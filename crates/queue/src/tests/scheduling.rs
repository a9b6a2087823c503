use wikigate_core::job::{JobList, Memory, PendingReason, placement::FreeResources};

use super::*;

#[test]
fn jobs_start_in_order_and_a_small_one_does_not_overtake() {
    let mut cluster = Cluster::new();
    let jobs = [10, 4, 1].map(|count| cluster.submit_and_schedule(tasks(count)));

    assert_eq!(cluster.layout(jobs[0]), "n1*4 n2*3 n3*3");
    assert_eq!(
        jobs.map(|job| cluster.phase(job)),
        [Phase::Running, Phase::Pending, Phase::Pending]
    );

    cluster.command(jobs[1], Command::Hold).unwrap();
    cluster.settle();
    assert_eq!(cluster.layout(jobs[2]), "n2*1");
}

#[test]
fn a_schedulers_uneven_layout_is_kept_or_refused() {
    let mut cluster = Cluster::with_scheduler();
    let first = cluster.submit(tasks(5)).unwrap();
    let second = cluster.submit(tasks(3)).unwrap();

    cluster
        .start_on(first, &[("n1", 1), ("n2", 3), ("n3", 1)])
        .unwrap();
    assert_eq!(cluster.layout(first), "n1*1 n2*3 n3*1");

    let refusal = cluster
        .start_on(second, &[("n1", 1), ("n2", 2)])
        .unwrap_err();
    assert_eq!(
        refusal.to_string(),
        "n2 has room for 1 of the job's tasks, not 2"
    );
}

#[test]
fn no_two_jobs_get_the_same_gpu() {
    let mut cluster = Cluster::new();
    let mut gpus_for = |gres: &str| {
        let job = cluster.submit_and_schedule(Request {
            gres_per_node: Gres::parse_list(gres).unwrap(),
            ..tasks(1)
        });
        let gpus = &cluster.queue.record(job).unwrap().run().unwrap().hosts[0].gpus;
        format!("{} {gpus:?}", cluster.layout(job))
    };

    assert_eq!(
        ["gpu:t4:1", "gpu:1", "gpu:2"].map(&mut gpus_for),
        ["n1*1 [1]", "n1*1 [0]", "n2*1 [0, 1]"]
    );
}

#[test]
fn a_job_that_no_node_could_run_is_refused_with_the_cause() {
    let mut cluster = Cluster::new();
    let mut refusal = |request| cluster.submit(request).unwrap_err().to_string();

    assert!(refusal(tasks(13)).contains("13 CPUs"));
    assert!(
        refusal(Request {
            partitions: vec!["big".into()],
            ..tasks(1)
        })
        .contains("partition big")
    );
    assert!(
        refusal(Request {
            required_nodes: "n9".into(),
            ..tasks(1)
        })
        .contains("requires n9")
    );

    let as_root = Record {
        user: "root".into(),
        ..Record::default()
    };
    let refusal = cluster.queue.submit(as_root, NOW).unwrap_err();
    assert!(refusal.to_string().contains("--allow-root"));
}

#[test]
fn a_suspended_job_lends_its_cpus_and_resumes_on_free_ones() {
    let mut cluster = Cluster::of(&["n1"], true);
    let cpus = |cluster: &Cluster, index: usize| {
        format!(
            "{:?}",
            cluster.orders("n1").unwrap().attempts[index].share.cpus
        )
    };
    let first = cluster.submit_and_schedule(tasks(3));
    cluster.command(first, Command::Suspend).unwrap();
    let small = [(); 2].map(|()| cluster.submit_and_schedule(tasks(1)));
    assert_eq!([cpus(&cluster, 1), cpus(&cluster, 2)], ["[0..1]", "[1..2]"]);
    assert!(cluster.command(first, Command::Resume).is_err());

    cluster.report_stopped("n1", small[0], exited(0));
    cluster.command(first, Command::Resume).unwrap();
    assert_eq!(cpus(&cluster, 0), "[0..1, 2..4]");
}

#[test]
fn a_jobs_latest_end_leaves_out_its_suspensions() {
    let mut cluster = Cluster::with_scheduler();
    let running = cluster.submit(tasks(12)).unwrap();
    cluster.start_on(running, &[]).unwrap();
    let started_at = cluster.now;

    cluster.command(running, Command::Suspend).unwrap();
    cluster.pass(1000, &NODES);
    cluster.command(running, Command::Resume).unwrap();

    let job = cluster.job(running);
    assert_eq!(job.latest_end(), Some(started_at.plus_seconds(1600)));
}

#[test]
fn a_job_that_takes_a_preempted_ones_place_runs_once_that_has_left_all_its_nodes() {
    let mut cluster = Cluster::with_scheduler();
    let [victim, urgent, third] = [8, 8, 4].map(|count| cluster.submit(tasks(count)).unwrap());
    let both = [("n1", 4), ("n2", 4)];
    cluster.start_on(victim, &both).unwrap();
    assert!(cluster.start_on(urgent, &both).is_err());

    cluster.command(victim, Command::Preempt).unwrap();
    cluster.start_on(urgent, &both).unwrap();
    assert!(cluster.start_on(third, &both[..1]).is_err());

    cluster.report_stopped("n1", victim, Findings::default());
    assert_eq!(cluster.phase(urgent), Phase::Starting);
    assert!(cluster.orders("n1").unwrap().attempts.is_empty());

    cluster.report_stopped("n2", victim, Findings::default());
    assert_eq!(
        [cluster.phase(victim), cluster.phase(urgent)],
        [Phase::Pending, Phase::Running]
    );
    assert!(cluster.settle().scripts.contains(&urgent));
}

#[test]
fn after_a_resume_no_later_job_passes_a_requeued_one() {
    let mut cluster = Cluster::of(&["n1"], true);
    let requeued = cluster.submit_and_schedule(tasks(4));
    cluster.set_drained("n1", true);
    cluster.command(requeued, Command::Requeue).unwrap();
    cluster.report_stopped("n1", requeued, Findings::default());
    cluster.settle();
    assert_eq!(cluster.job(requeued).hold, Some(PendingReason::NoNodes));

    cluster.set_drained("n1", false);
    let later = cluster.submit_and_schedule(tasks(1));

    assert_eq!(
        [cluster.phase(requeued), cluster.phase(later)],
        [Phase::Running, Phase::Pending]
    );
}

#[test]
fn a_change_that_is_rolled_back_leaves_no_trace() {
    let mut cluster = Cluster::of(&["n1"], true);
    let [running, waiting] = [(); 2].map(|()| cluster.submit_and_schedule(tasks(4)));
    let before = cluster.orders("n1");

    cluster.report_stopped("n1", running, exited(0));
    let refused = cluster.submit(tasks(1)).unwrap();
    cluster.queue.settle(cluster.now);
    assert_eq!(cluster.phase(waiting), Phase::Running);
    cluster.queue.roll_back();

    assert!(!cluster.settle().has_anything_to_store());
    assert_eq!(cluster.orders("n1"), before);
    assert_eq!(cluster.submit(tasks(1)), Ok(refused));
}

#[test]
fn a_job_whose_run_stops_asking_is_cancelled() {
    let mut cluster = Cluster::with_scheduler();
    let without_script = Record {
        has_script: false,
        ..script_job(tasks(1))
    };
    let [awaited, abandoned] =
        [(); 2].map(|()| cluster.queue.submit(without_script.clone(), NOW).unwrap());

    for _ in 0..10 {
        cluster.apply(Input::RunWaits(awaited)).unwrap();
        cluster.pass(3, &NODES);
    }

    assert_eq!(
        [cluster.phase(awaited), cluster.phase(abandoned)],
        [Phase::Pending, Phase::Removed]
    );
}

/// The oracle looks at every node for every job.
#[test]
fn the_jobs_that_are_blocked_are_those_that_the_nodes_in_service_cannot_run() {
    let mut random = fastrand::Rng::with_seed(21);
    let names: Vec<_> = (1..=12).map(|number| format!("n{number}")).collect();
    let mut cluster = Cluster::of(&Vec::from_iter(names.iter().map(String::as_str)), false);

    for _ in 0..60 {
        let request = Request {
            memory: Memory::PerNode(random.u64(1..=4)),
            min_nodes: random.u64(1..=3),
            excluded_nodes: ["", "n1", "n[2-5]"][random.usize(..3)].into(),
            required_nodes: ["", "", "n9"][random.usize(..3)].into(),
            ..tasks(random.u64(3..=20))
        };
        cluster.submit(request).unwrap();
    }

    for _ in 0..300 {
        let node = &names[random.usize(..names.len())];
        match random.u8(..4) {
            0 => cluster.change_node(node, |info| info.memory_mb = Some(random.u64(1..=4))),
            1 => cluster.change_node(node, |info| info.cpus = Some(random.u64(3..=4))),
            _ => cluster.set_drained(node, random.u8(..5) < 2),
        }
        cluster.settle();

        let no_jobs = JobList::default();
        let all = FreeResources::new(cluster.nodes.nodes(), &no_jobs);
        for job in cluster
            .queue
            .records()
            .map(|record| cluster.queue.job(record))
        {
            assert_eq!(job.hold, all.obstacle(&job, NOW), "{:?}", job.request);
        }
    }
}

#[test]
fn a_wide_job_keeps_its_turn_while_an_agent_restarts() {
    let mut cluster = Cluster::new();
    cluster.apply(Input::Unlink(name("n3"))).unwrap();
    let [wide, later] = [12, 1].map(|count| cluster.submit_and_schedule(tasks(count)));
    cluster.pass(5, &["n1", "n2"]);

    cluster.link("n3", 0);
    cluster.settle();

    assert_eq!(
        [cluster.phase(wide), cluster.phase(later)],
        [Phase::Running, Phase::Pending]
    );
}
