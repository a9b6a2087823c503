use std::process::{Child, Command};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

/// The standard output of a command that must succeed.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);

    assert!(
        output.status.success(),
        "{command:?} failed:\n{stdout}{stderr}"
    );
    stdout.into_owned()
}

/// All that a command that must fail prints. A panic or a signal does not count as failing.
#[track_caller]
pub fn run_failing(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let status = output.status;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();

    assert!(
        matches!(status.code(), Some(1 | 2)),
        "{command:?} ended with {status}:\n{text}"
    );
    text
}

/// A child that does not outlive its test.
pub struct Process(pub Child);

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        Self(
            command
                .spawn()
                .unwrap_or_else(|error| panic!("{command:?}: {error}")),
        )
    }

    pub fn signal(&self, signal: Signal) {
        let pid = Pid::from_child(&self.0);
        kill_process(pid, signal).unwrap();

        // Its threads can still answer a request after `kill` has returned.
        if signal == Signal::STOP {
            let options = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            waitid(WaitId::Pid(pid), options).unwrap();
        }
    }

    pub fn has_ended(&mut self) -> bool {
        self.0.try_wait().unwrap().is_some()
    }

    pub fn kill(&mut self) {
        // These fail only for a process that has ended already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }

    /// A line of `/proc/PID/status`, such as `VmHWM`, in megabytes.
    pub fn memory_mb(&self, name: &str) -> f64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.0.id())).unwrap();
        let value = status
            .lines()
            .find_map(|line| line.strip_prefix(name))
            .unwrap();
        let kibibytes: f64 = value
            .trim_matches(|c: char| !c.is_ascii_digit())
            .parse()
            .unwrap();
        kibibytes * 1024.0 / 1e6
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
