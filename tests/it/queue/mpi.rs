//! Real MPI and PMI libraries. Each program in `tests/ranks` says at its top what it prints.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

use crate::support::{
    Setup, assert_has,
    queue::{Site, sorted_lines, stderr, stdout},
    run,
};

/// A program and its arguments, its ranks, a line that it prints, and its exit status.
type Case = (&'static str, u32, &'static str, i32);

const ALLREDUCE: Case = ("mpi_allreduce", 8, "allreduce ok size=8 sum=28 nodes=4", 0);
const ABORT: Case = ("mpi_abort", 4, "abort rank=3 code=7", 7);
const NAMES: Case = ("mpi_names", 4, "names ok found=4 gone=4", 0);

/// How to build and start the programs of one library.
struct Mpi {
    /// The compiler, and its arguments.
    compiler: Vec<String>,
    launcher: String,
    variables: Vec<(&'static str, String)>,
}

impl Mpi {
    fn new(compiler: &[&str], launcher: &str) -> Self {
        Self {
            compiler: compiler.iter().map(|word| word.to_string()).collect(),
            launcher: launcher.to_owned(),
            variables: Vec::new(),
        }
    }

    /// conda-forge's compilers do not tell a program where its library is.
    fn in_prefix(compiler: &[&str], prefix: &Path) -> Self {
        let prefix = prefix.display();
        let run_path = format!("-Wl,-rpath,{prefix}/lib");
        let mpi = Self::new(&[compiler, &[&run_path]].concat(), "mpirun");
        mpi.set("PATH", &format!("{prefix}/bin:/usr/bin:/bin"))
    }

    fn mpich_4() -> Self {
        Self::new(&["mpicc.mpich"], "mpiexec.hydra")
    }

    fn mpich_5() -> Self {
        let (compiler, prefix) = named_by("MPICC");
        Self::in_prefix(&[&compiler], &prefix)
    }

    fn open_mpi_4() -> Self {
        Self::new(&["mpicc.openmpi"], "mpirun.openmpi").over_loopback()
    }

    fn open_mpi_5() -> Self {
        let (compiler, prefix) = named_by("MPICC_PMIX");
        Self::in_prefix(&[&compiler], &prefix).over_loopback()
    }

    /// conda-forge has only its runtime, whose interface is MPICH's.
    fn intel() -> Self {
        let headers = format!("-I{}/include", named_by("MPICC").1.display());
        let (_, prefix) = named_by("INTEL_MPIRUN");
        let libraries = format!("{}/lib", prefix.display());

        Self::in_prefix(&["cc", &headers, "-L", &libraries, "-lmpi"], &prefix)
            .set("I_MPI_ROOT", &prefix.display().to_string())
            .set("LD_LIBRARY_PATH", &libraries)
            .set("FI_PROVIDER_PATH", &libraries)
            .set("FI_PROVIDER", "tcp")
    }

    /// Open MPI does not use loopback between nodes, or run as root, unless it is told to. The
    /// daemons of version 5 never do, and need the other interface that `tests/isolated` makes.
    fn over_loopback(self) -> Self {
        self.set("OMPI_MCA_btl_tcp_if_include", "lo")
            .set("OMPI_MCA_oob_tcp_if_include", "lo")
            .set("OMPI_ALLOW_RUN_AS_ROOT", "1")
            .set("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")
    }

    fn set(mut self, name: &'static str, value: &str) -> Self {
        self.variables.push((name, value.to_owned()));
        self
    }

    /// Returns the program's path.
    fn compile(&self, site: &Site, name: &str) -> String {
        let source = format!("{}/tests/ranks/{name}.c", env!("CARGO_MANIFEST_DIR"));
        let program = site.path(name).display().to_string();
        run(Command::new(&self.compiler[0])
            .args([&source, "-o", &program])
            .args(&self.compiler[1..]));
        program
    }

    fn command(&self, site: &Site, arguments: &[&str]) -> Command {
        let mut command = site.command(arguments);
        command.envs(self.variables.iter().cloned());
        command
    }

    /// The tree has forwarders, so fences are merged on the way.
    fn check_under_run(&self, cases: &[Case]) {
        let site = Site::start(Setup::new().set("tree_width", 2), 4);

        for &(words, ranks, line, status) in cases {
            let mut words = words.split(' ');
            let program = self.compile(&site, words.next().unwrap());

            let options = ["run", "-N4", &format!("-n{ranks}"), "--overcommit", "-t1"];
            let mut command = self.command(&site, &options);
            let output = command.arg(program).args(words).output().unwrap();

            let printed = stdout(&output) + &stderr(&output);
            assert_has(&printed, line);
            assert!(!printed.contains("BAD"), "{printed}");
            assert_eq!(output.status.code(), Some(status), "{printed}");
        }
    }

    /// Behind a script, nothing shows which interface the program wants. A launcher may copy its own
    /// variables to all ranks, so the node is read from the helper that has started the rank.
    fn check_in_script(&self) {
        let site = Site::start(Setup::new(), 2);
        let program = self.compile(&site, "mpi_allreduce");
        let node = "tr '\\0' '\\n' </proc/$PPID/environ | sed -n s/^SLURMD_NODENAME=//p >>nodes";
        site.program("rank", &format!("{node}; exec {program}"));

        for launcher in ["srun", &self.launcher] {
            site.gateway.setup.write("nodes", "");
            let script = format!("{launcher} ./rank");
            let options = [
                "submit",
                "--wait",
                "-N2",
                "--ntasks-per-node=2",
                "-t1",
                "-oout",
                "--wrap",
                &script,
            ];
            let status = self.command(&site, &options).output().unwrap().status;

            assert_has(site.read("out"), "allreduce ok size=4 sum=6");
            assert!(status.success(), "{launcher}: {}", site.read("out"));
        }
        assert_eq!(sorted_lines(&site.read("nodes")), ["n1", "n1", "n2", "n2"]);
    }
}

/// The program that a variable names, and the prefix that it is installed in.
fn named_by(variable: &str) -> (String, PathBuf) {
    let program = env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set"));
    let prefix = Path::new(&program).ancestors().nth(2).unwrap().to_owned();
    (program, prefix)
}

#[test]
#[ignore = "needs MPICH 4"]
fn mpich_4_starts_under_run_and_under_its_own_launcher() {
    Mpi::mpich_4().check_under_run(&[ALLREDUCE, ABORT, NAMES]);
    Mpi::mpich_4().check_in_script();
}

#[test]
#[ignore = "needs MPICH 5, whose compiler MPICC names"]
fn mpich_5_starts_under_run_and_under_its_own_launcher_and_spawns() {
    Mpi::mpich_5().check_under_run(&[
        ("mpi_spawn", 4, "spawn ok children=2 good=2", 0),
        ("mpi_spawn multiple", 4, "spawn ok children=3 good=3", 0),
    ]);
    Mpi::mpich_5().check_in_script();
}

#[test]
#[ignore = "needs Open MPI 4"]
fn open_mpi_4_starts_under_run_and_under_its_own_launcher() {
    Mpi::open_mpi_4().check_under_run(&[ALLREDUCE, ABORT]);
    Mpi::open_mpi_4().check_in_script();
}

#[test]
#[ignore = "needs libpmix, and Open MPI 5, whose compiler MPICC_PMIX names"]
fn open_mpi_5_starts_under_run_and_under_its_own_launcher() {
    Mpi::open_mpi_5().check_under_run(&[ALLREDUCE, ABORT]);
    Mpi::open_mpi_5().check_in_script();
}

#[test]
#[ignore = "needs Intel MPI, whose launcher INTEL_MPIRUN names, and MPICC"]
fn intel_mpi_starts_under_run_and_under_its_own_launcher() {
    Mpi::intel().check_under_run(&[ALLREDUCE, ABORT]);
    Mpi::intel().check_in_script();
}

#[test]
#[ignore = "needs libpmix, and Open MPI 5, whose compiler MPICC_PMIX names"]
fn a_pmix_program_fails_and_does_not_hang_without_pmix_or_without_one_of_its_ranks() {
    let mpi = Mpi::open_mpi_5();
    let site = Site::start(Setup::new(), 2);
    let program = mpi.compile(&site, "mpi_allreduce");
    let failure = |arguments: &[&str]| {
        let output = mpi
            .command(&site, &["run", "-N2", "-t1"])
            .args(arguments)
            .output()
            .unwrap();
        assert!(!output.status.success());
        stderr(&output)
    };

    assert_has(
        failure(&["--mpi=pmi", &program]),
        "wikigate-serves-PMI-and-not-PMIx",
    );

    let without_rank_1 = format!("[ $SLURM_PROCID = 1 ] || exec {program}");
    for ranks in ["-n2", "-n4"] {
        let errors = failure(&[ranks, "--mpi=pmix", "sh", "-c", &without_rank_1]);
        assert_has(errors, "rank 1 ended while other ranks wait");
    }
}

#[test]
#[ignore = "needs Open MPI 4, and Open MPI 5, whose compiler MPICC_PMIX names"]
fn a_single_rank_of_open_mpi_starts_directly_and_behind_a_script() {
    let site = Site::start(Setup::new(), 1);
    for mpi in [Mpi::open_mpi_4(), Mpi::open_mpi_5()] {
        let program = mpi.compile(&site, "mpi_allreduce");

        for command in [&["run", &program][..], &["run", "env", &program]] {
            assert_has(run(&mut mpi.command(&site, command)), "allreduce ok size=1");
        }
    }
}

#[test]
#[ignore = "needs libpmi2"]
fn programs_that_use_slurms_libpmi2_run() {
    let map = "pmi2 ok size=8 map=(vector,(0,4,2))";
    Mpi::new(&["cc", "-lpmi2"], "").check_under_run(&[
        ("pmi2_kvs", 8, map, 0),
        ("pmi2_kvs semicolons", 8, map, 0),
        ("pmi2_spawn", 4, "pmi2-spawn ok children=2", 0),
        ("pmi1_bench", 128, "pmi1 ok size=128", 0),
    ]);
}
