//! From squeue's JSON to both dialects: no input panics, and no user's text adds a record.

#![no_main]

use std::{
    sync::{Arc, LazyLock},
    time::Instant,
};

use wikigate_core::{
    import::{self, Format},
    inventory::{Owner, Planner, Pool, Snapshot},
    job::JobList,
    time::UnixSeconds,
    wiki::{HostFormat, JobQuery, Ledger, maui, moab},
};
use wikigate_slurm::JobTable;

const NOW: UnixSeconds = UnixSeconds(1000);
const MAX_JOBS: usize = 20;

static NODES: LazyLock<Snapshot> = LazyLock::new(|| {
    let line = |name, more| {
        format!("NodeName={name} CPUTot=8 RealMemory=1000 State=IDLE Partitions=batch {more}\n")
    };
    let text =
        line("n1", "ThreadsPerCore=2 Gres=gpu:a:2") + &line("n2", "Sockets=2 AvailableFeatures=ib");
    let import = import::read_live(&text, Format::Scontrol).unwrap();

    let empty = Snapshot::default();
    let mut pool = Pool::default();
    let mut planner = Planner::new(&empty, &mut pool, NOW);
    for row in &import.rows {
        planner.set(&row.name, None, row.edit as usize, |info, _| {
            import.edits[row.edit as usize].apply(info);
            info.owner = Owner::Slurm;
        });
    }
    empty.after(&planner.finish().unwrap().steps, 1)
});

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(mut read) = wikigate_slurm::jobs::read(text) else {
        return;
    };
    read.truncate(MAX_JOBS);

    let mut table = JobTable::default();
    table.merge(read, |_| true, Instant::now());
    table.assess_all(&NODES, NOW);
    let all = table.jobs().map(|known| known.job.clone()).collect();
    let jobs = JobList {
        all,
        ..JobList::default()
    };

    let query = JobQuery::all(&jobs, NOW);
    let view = maui::View::new(NODES.nodes(), &[], maui::Limits::default());
    let for_maui = view.jobs(&query, &Ledger::default()).text;
    let records = moab::Replies::default().jobs(
        &query,
        HostFormat::Tasks,
        &Arc::default(),
        &Ledger::default(),
    );
    let marks_for_moab = records
        .into_parts()
        .flatten()
        .filter(|byte| *byte == b'#')
        .count();

    assert_eq!(for_maui.matches('#').count(), jobs.all.len().max(1));
    assert_eq!(marks_for_moab, jobs.all.len());
});
