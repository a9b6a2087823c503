//! Real MPI and PMI libraries. Each program in `tests/ranks` says at its top what it prints.

use std::{path::Path, process::Command};

use crate::support::{
    Setup, assert_has,
    queue::{Site, stderr, stdout},
    run,
};

/// A program and its arguments, its ranks, a line that it prints, and its exit status.
type Case = (&'static str, u32, &'static str, i32);

const ALLREDUCE: Case = ("mpi_allreduce", 8, "allreduce ok size=8 sum=28 nodes=4", 0);
const ABORT: Case = ("mpi_abort", 4, "abort rank=3 code=7", 7);
const NAMES: Case = ("mpi_names", 4, "names ok found=4 gone=4", 0);

/// The tree has forwarders, so fences are merged on the way.
fn check(compiler: &str, libraries: &[&str], cases: &[Case]) {
    let site = Site::start(Setup::new().set("tree_width", 2), 4);

    for &(words, ranks, line, status) in cases {
        let mut words = words.split(' ');
        let program = compile(&site, compiler, words.next().unwrap(), libraries);

        let mut command =
            site.command(&["run", "-N4", &format!("-n{ranks}"), "--overcommit", "-t1"]);
        // Open MPI does not use loopback between nodes unless it is told to.
        command.env("OMPI_MCA_btl_tcp_if_include", "lo");
        let output = command.arg(program).args(words).output().unwrap();

        let printed = stdout(&output) + &stderr(&output);
        assert_has(&printed, line);
        assert!(!printed.contains("BAD"), "{printed}");
        assert_eq!(output.status.code(), Some(status), "{printed}");
    }
}

/// Returns the program's path.
fn compile(site: &Site, compiler: &str, name: &str, libraries: &[&str]) -> String {
    let source = format!("{}/tests/ranks/{name}.c", env!("CARGO_MANIFEST_DIR"));
    let program = site.path(name).display().to_string();
    run(Command::new(compiler)
        .args([&source, "-o", &program])
        .args(libraries));
    program
}

#[test]
#[ignore = "needs MPICH"]
fn mpich_programs_run() {
    check("mpicc.mpich", &[], &[ALLREDUCE, ABORT, NAMES]);
}

#[test]
#[ignore = "needs an MPICH that can spawn, whose compiler MPICC names"]
fn mpich_programs_spawn_others() {
    let compiler =
        std::env::var("MPICC").expect("MPICC names the compiler of an MPICH that can spawn");
    let cases = [
        ("mpi_spawn", 4, "spawn ok children=2 good=2", 0),
        ("mpi_spawn multiple", 4, "spawn ok children=3 good=3", 0),
    ];

    // conda-forge's compiler does not tell a program where its library is.
    let libraries = Path::new(&compiler).with_file_name("../lib");
    let run_path = format!("-Wl,-rpath,{}", libraries.display());
    check(&compiler, &[run_path.as_str()], &cases);
}

#[test]
#[ignore = "needs Open MPI"]
fn open_mpi_programs_run_as_one_job() {
    check("mpicc.openmpi", &[], &[ALLREDUCE, ABORT]);
}

#[test]
#[ignore = "needs Open MPI 5, whose compiler MPICC_PMIX names"]
fn an_mpi_that_speaks_only_pmix_fails_and_says_why() {
    let compiler = std::env::var("MPICC_PMIX").expect("MPICC_PMIX names Open MPI 5's compiler");
    let site = Site::start(Setup::new(), 1);
    let program = compile(&site, &compiler, "mpi_allreduce", &[]);

    let output = site.command(&["run", "-n2", &program]).output().unwrap();

    assert!(!output.status.success());
    assert_has(stderr(&output), "wikigate-serves-PMI-and-not-PMIx");
}

#[test]
#[ignore = "needs libpmi2"]
fn programs_that_use_slurms_libpmi2_run() {
    let cases = [
        ("pmi2_kvs", 8, "pmi2 ok size=8 map=(vector,(0,4,2))", 0),
        (
            "pmi2_kvs semicolons",
            8,
            "pmi2 ok size=8 map=(vector,(0,4,2))",
            0,
        ),
        ("pmi2_spawn", 4, "pmi2-spawn ok children=2", 0),
        ("pmi1_bench", 128, "pmi1 ok size=128", 0),
    ];
    check("cc", &["-lpmi2"], &cases);
}
