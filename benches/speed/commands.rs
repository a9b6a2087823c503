//! Each command on nodes, from the start of its process to its end.

use std::process::Stdio;

use crate::{
    clusters::{Cluster, RACK},
    medians, milliseconds,
    support::Gateway,
};

pub fn commands() {
    for count in [1000, 100_000] {
        let gateway = Cluster::Busy.serve(count);
        let file = gateway.setup.write("nodes.csv", Cluster::Busy.file(count));
        let backup = gateway.setup.path("backup").display().to_string();
        let all = format!("r[00000-{:05}]n[01-{RACK}]", count / RACK - 1);

        let commands: [&[&str]; 12] = [
            &["status"],
            &["nodes"],
            &["nodes", "-o", "hostlist", "-t", "idle"],
            &["nodes", "-o", "json"],
            &["nodes", "-o", "csv"],
            &["nodes", "-o", "native"],
            &["wiki", "CMD=GETNODES ARG=0:ALL"],
            &["drain", &all, "-r", "bench"],
            &["resume", &all, "--only-reason", "bench"],
            &["history", "r00007n07"],
            &["import", &file, "--dry-run"],
            &["backup", &backup],
        ];

        let times = medians(3, |_| {
            let times = commands.map(|arguments| time(&gateway, arguments));
            std::fs::remove_file(&backup).unwrap();
            times
        });
        for (arguments, time) in commands.into_iter().zip(times) {
            println!("Busy, {count} nodes, {}: {time:.1} ms", arguments.join(" "));
        }
    }
}

fn time(gateway: &Gateway, arguments: &[&str]) -> f64 {
    let mut command = gateway.command(arguments);
    command.stdout(Stdio::null()).stderr(Stdio::null());
    milliseconds(|| assert!(command.status().unwrap().success(), "{arguments:?}"))
}
