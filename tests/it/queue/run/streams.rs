//! The ranks' input and output, with and without a terminal.

use std::{
    io::{Read, Write},
    process::{Command, Stdio},
};

use super::{chain, output_of};
use crate::support::{
    Process, Setup, assert_has,
    queue::{Site, sorted_lines},
    run, wait_until,
};

/// Runs bash in a terminal, with job control. What the terminal shows goes to the file `screen`.
fn at_terminal(site: &Site, commands: &str) -> Process {
    site.gateway
        .setup
        .write("commands", format!("set -m\n{commands}\n"));
    let usual = site.command(&[]);
    let variables = usual
        .get_envs()
        .filter_map(|(name, value)| Some((name, value?)));

    let mut script = Command::new("script");
    script.args([
        "--quiet",
        "--flush",
        "--return",
        "--command",
        "bash commands",
        "screen",
    ]);
    script
        .current_dir(site.path(""))
        .env_clear()
        .envs(variables);
    Process::spawn(script.stdin(Stdio::piped()).stdout(Stdio::null()))
}

fn type_in(terminal: &mut Process, keys: &str) {
    terminal
        .0
        .stdin
        .as_mut()
        .unwrap()
        .write_all(keys.as_bytes())
        .unwrap();
}

#[test]
fn output_arrives_byte_for_byte_and_a_progress_line_at_once() {
    let site = chain(2);
    let binary = site.run(&["-N2"], r"printf 'a\377\0b'").output().unwrap();
    assert_eq!(binary.stdout, b"a\xff\0ba\xff\0b");

    for (options, text) in [(&[][..], "50%\r"), (&["--unbuffered"], "name? ")] {
        let mut command = site.run(options, &format!("printf %s '{text}'; sleep 600"));
        let mut process = Process::spawn(command.stdout(Stdio::piped()));

        let mut shown = vec![0; text.len()];
        process
            .0
            .stdout
            .take()
            .unwrap()
            .read_exact(&mut shown)
            .unwrap();
        assert_eq!(shown, text.as_bytes());
    }
}

#[test]
fn srun_gives_its_input_to_every_rank_unless_it_is_told_otherwise() {
    let site = chain(3);
    let script = "head -c 30000000 /dev/zero | srun sh -c '[ $SLURM_PROCID = 2 ] || wc -c'
                  head -c 3000000 /dev/zero | srun sh -c '[ $SLURM_PROCID = 0 ] && wc -c && touch read
                      until [ -e read ]; do sleep 0.02; done'
                  echo hello | srun -l --input=3 cat; echo hello | srun --input=none cat
                  echo from a file >input; srun -n2 -i input cat";

    let expected = "30000000\n".repeat(3) + "3000000\n3: hello\n" + &"from a file\n".repeat(2);
    assert_eq!(output_of(&site, &["-N3", "-n4"], script), expected);
}

#[test]
fn output_goes_to_files_for_the_step_the_node_or_the_rank() {
    let site = chain(2);
    site.gateway.setup.write("node-n1", "old\n");
    let script = "both='echo out $SLURM_PROCID; echo err $SLURM_PROCID >&2'
                  srun -o step-%s sh -c \"$both\"; srun -o node-%N -e rank-%2t sh -c \"$both\"
                  srun -n1 -o node-%N --open-mode=append echo more";

    assert_eq!(output_of(&site, &["-N2", "-n3"], script), "");

    assert_eq!(site.read("step-0").lines().count(), 6);
    assert_eq!(
        sorted_lines(&site.read("node-n1")),
        ["more", "out 0", "out 1"]
    );
    assert_eq!(site.read("rank-02"), "err 2\n");
}

#[test]
fn a_run_in_the_background_is_not_stopped_and_reads_again_in_the_foreground() {
    let site = Site::start(Setup::new(), 1);
    let commands = "$W run sh -c 'read -r line; echo read $line' &
                    $W run echo beside it & wait $!; touch waited; fg %1";
    let mut terminal = at_terminal(&site, commands);

    site.await_file("waited");
    type_in(&mut terminal, "this\n");

    assert!(terminal.0.wait().unwrap().success());
    let screen = site.read("screen");
    assert!(!screen.contains("Stopped"), "{screen}");
    assert_has(&screen, "beside it");
    assert_has(&screen, "read this");
}

#[test]
fn with_pty_rank_0_has_a_terminal_that_takes_keys_and_a_new_size() {
    let site = Site::start(Setup::new(), 2);
    let rank = site.program(
        "rank",
        "[ $SLURM_PROCID = 0 ] || exec echo unseen
         stty size; touch began; until [ \"$(stty size)\" = '40 90' ]; do sleep 0.02; done
         trap 'echo interrupted; exit 3' INT; touch resized; while :; do sleep 0.02; done",
    );
    let commands = format!(
        "stty rows 30 cols 90; stty -g >before; tty >device; $W run -N2 --pty {rank}; echo status $?; stty -g >after"
    );
    let mut terminal = at_terminal(&site, &commands);

    site.await_file("began");
    run(Command::new("stty").args(["-F", site.read("device").trim(), "rows", "40"]));
    site.await_file("resized");
    type_in(&mut terminal, "\x03");

    wait_until("the end", || terminal.0.try_wait().unwrap().is_some());
    let screen = site.read("screen");
    for line in ["30 90\r\n", "interrupted\r\n", "status 3\r\n"] {
        assert_has(&screen, line);
    }
    assert!(!screen.contains("unseen"), "{screen}");
    assert_eq!(site.read("after"), site.read("before"));
}
