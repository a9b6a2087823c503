#![no_main]

use wikigate_core::{inventory::Snapshot, wiki::{Dialect, HostFormat, jobs::Printer}};
use wikigate_slurm::{Partitions, jobs::read};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(mut jobs) = read(text, &Partitions::new(), 1000) else { return };
    jobs.retain(|job| job.shape.tasks <= 10_000);
    for dialect in [Dialect::Maui, Dialect::Moab] {
        let printer = Printer { dialect, host_format: HostFormat::Tasks, brief: false, nodes: &Snapshot::default() };
        let (reply, count) = printer.reply(jobs.iter().take(20));
        let unquoted = reply.split('"').step_by(2);
        assert_eq!(unquoted.map(|text| text.matches('#').count()).sum::<usize>(), count.max(1));
    }
});
