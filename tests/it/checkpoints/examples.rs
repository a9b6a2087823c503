//! The two examples, each with a stop and a killed agent on the way.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use super::{history, result_of, starts};
use crate::support::{
    Setup,
    gateway::BINARY,
    queue::{RUNS_JOBS, Site},
    run, wait_until,
};

#[test]
#[ignore = "needs `cargo build --lib --examples`"]
fn the_heat_solver_resumes_and_gives_the_same_result() {
    let mut site = Site::start(Setup::new(), 3);
    let heat = libraries().join("examples/heat");

    check(&mut site, &heat, 20_000);
}

#[test]
#[ignore = "needs MPICH, and `cargo build --lib --examples`"]
fn the_mpi_program_resumes_and_gives_the_same_result() {
    let mut site = Site::start(Setup::new(), 3);
    let program = site.path("pi");

    let mut compiler = Command::new("mpicc.mpich");
    compiler.args([
        "-Wall",
        "-Werror",
        "-Icrates/rank-c/include",
        "examples/pi_mpi.c",
        "-lwikigate_rank",
    ]);
    compiler.arg("-L").arg(libraries()).arg("-o").arg(&program);
    run(compiler.arg(format!("-Wl,-rpath,{}", libraries().display())));

    check(&mut site, &program, 6000);
}

fn libraries() -> PathBuf {
    Path::new(BINARY).parent().unwrap().to_owned()
}

fn check(site: &mut Site, program: &Path, steps: u32) {
    let script = format!("$W run '{}' {steps}", program.display());
    let undisturbed = site.submit(&["-N2"], &script);
    let expected = result_of(site, &undisturbed);

    let id = site.submit(&["-N2", "--checkpoint-interval=1s"], &script);
    let number = |site: &Site| site.job(&id)["checkpoint"]["number"].as_u64();
    wait_until("a checkpoint", || number(site).is_some());
    site.cli(&["checkpoint", &id, "--stop"]);

    let stopped_at = number(site);
    wait_until("a checkpoint after the restart", || {
        number(site) > stopped_at
    });
    site.start_agent("n2", RUNS_JOBS);

    assert_eq!(result_of(site, &id), expected);

    // A resumed job may be saved at its first step, so both restarts can begin at the same one.
    let starts = starts(site, &id);
    assert!(
        matches!(starts[..], [0, first, second] if 0 < first && first <= second),
        "{starts:?}"
    );

    let restored = history(site, &id, "restore-checkpoint");
    assert!(
        matches!(&restored[..], [one, other] if one != other),
        "{restored:?}"
    );
}
