//! Steps share out their job's CPUs, memory and GPUs.

use super::output_of;
use crate::support::{
    Setup, assert_has,
    queue::{Site, sorted_lines},
    wait_until,
};

/// A rank adds a line with its arguments to `began`, and then waits for the file `go`.
const HOLD: &str = r#"hold='echo $(eval echo $0) >>began; until [ -e go ]; do sleep 0.02; done'"#;

/// Starts the steps side by side, and returns the lines of those that have begun once the others wait.
#[track_caller]
fn first_wave(
    site: &Site,
    job: &[&str],
    steps: &[&str],
    line: &str,
    running: usize,
) -> Vec<String> {
    let start = |step| format!("{step} sh -c \"$hold\" '{line}' &\n");
    let script = format!(
        "{HOLD}; rm -f began go\n{} wait",
        String::from_iter(steps.iter().map(start))
    );
    let id = site.submit(job, &script);

    wait_until("each step to run or to wait", || {
        let waiting = site.output_of(&id).matches("waits for other steps").count();
        waiting == steps.len() - running && site.read("began").lines().count() == running
    });
    let began = site.read("began");

    site.touch("go");
    assert_eq!(site.await_state(&id, "completed")["exit_code"], 0);
    assert_eq!(site.read("began").lines().count(), steps.len());
    for file in ["began", "go"] {
        std::fs::remove_file(site.path(file)).unwrap();
    }
    sorted_lines(&began).into_iter().map(String::from).collect()
}

#[test]
fn steps_take_free_cpus_on_any_node_and_the_rest_wait() {
    let site = Site::start(Setup::new(), 2);
    let wave = |steps: &[&str], running| {
        first_wave(
            &site,
            &["-N2", "-n4"],
            steps,
            "$SLURMD_NODENAME:$SLURM_CPUS_ON_NODE",
            running,
        )
    };

    assert_eq!(wave(&["$W run -n1"; 5], 2), ["n1:2", "n2:2"]);
    assert_eq!(
        wave(&["srun -n1 --exclusive"; 9], 4),
        ["n1:1", "n1:1", "n2:1", "n2:1"]
    );
    assert_eq!(wave(&["srun -n1 -c2"; 3], 2), ["n1:2", "n2:2"]);
    assert_eq!(wave(&["srun -n1 -wn2 --overlap"; 3], 3), ["n2:2"; 3]);
}

#[test]
fn steps_that_name_gpus_or_memory_get_their_own() {
    let site = Site::start(Setup::new(), 1);
    let job = ["-n2", "--gres=gpu:2", "--mem=90"];
    let wave =
        |steps: &[&str], running| first_wave(&site, &job, steps, "$CUDA_VISIBLE_DEVICES", running);

    assert_eq!(wave(&["srun -n1 --exact --gres=gpu:1"; 3], 2), ["0", "1"]);
    assert_eq!(wave(&["srun -n1 --exact --gpus=2"; 2], 1), ["0,1"]);
    assert_eq!(wave(&["srun -n1 --exact --mem=50"; 2], 1), ["0,1"]);

    let script = "srun -l --gpus-per-task=1 printenv CUDA_VISIBLE_DEVICES | sort; srun -G3 true; srun --mem=91 true";
    let output = output_of(&site, &job, script);
    for part in ["0: 0\n1: 1\n", "too few GPUs", "too little memory"] {
        assert_has(&output, part);
    }
}

#[test]
fn exact_steps_and_bound_ranks_have_cpus_of_their_own() {
    if std::thread::available_parallelism().unwrap().get() < 2 {
        return eprintln!("this machine has only one CPU");
    }
    let site = Site::start(Setup::new(), 1);
    let own_cpus = "$(grep Cpus_allowed_list /proc/self/status | cut -f2)";

    let of_steps = first_wave(&site, &["-n2"], &["srun -n1 -c1"; 2], own_cpus, 2);
    let of_ranks = output_of(
        &site,
        &["-n2"],
        &format!("srun --cpu-bind=cores sh -c 'echo {own_cpus}'"),
    );

    assert_eq!(sorted_lines(&of_ranks), of_steps);
    let numbers = Vec::from_iter(of_steps.iter().map(|cpu| cpu.parse::<u32>().unwrap()));
    assert_ne!(numbers[0], numbers[1]);
}

#[test]
fn a_killed_command_frees_its_cpus_and_a_restart_of_the_gateway_does_not() {
    let mut site = Site::start(Setup::new(), 1);
    let script = "srun sh -c 'touch began; exec sleep 600' & echo $! >first
                  until [ -e restarted ]; do sleep 0.02; done; srun echo second";
    let id = site.submit(&[], script);
    site.await_file("began");

    site.gateway.restart();
    site.touch("restarted");
    wait_until("the second step to wait", || {
        site.output_of(&id).contains("step 1 waits")
    });

    let first = rustix::process::Pid::from_raw(site.pid_in("first") as i32).unwrap();
    rustix::process::kill_process(first, rustix::process::Signal::KILL).unwrap();
    site.await_state(&id, "completed");
    assert_has(site.output_of(&id), "second\n");
}
