//! Programs of the administrator's that the agent runs: the health check, the prolog and the epilog.

use std::{
    fs::File,
    io,
    os::unix::fs::FileExt,
    path::Path,
    process::{ExitStatus, Stdio},
    time::Duration,
};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use rustix::fs::{MemfdFlags, memfd_create};
use tokio::{process::Command, time::timeout};

const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// The cause is looked for in so much of the end of the output.
const TAIL_BYTES: u64 = 4096;
const MAX_CAUSE_CHARACTERS: usize = 300;

/// Runs a program to its end. The error is one line that says why it failed.
pub(crate) async fn run(
    program: &Path,
    variables: &[(&str, String)],
    limit: Duration,
) -> Result<(), String> {
    match run_logged(program, variables, limit).await {
        Ok((Some(status), _)) if status.success() => Ok(()),
        Ok((Some(status), output)) => Err(cause(&output).unwrap_or_else(|| status.to_string())),
        Ok((None, _)) => Err(format!("it did not end within {} s", limit.as_secs())),
        Err(error) => Err(format!("cannot run {}: {error}", program.display())),
    }
}

async fn run_logged(
    program: &Path,
    variables: &[(&str, String)],
    limit: Duration,
) -> io::Result<(Option<ExitStatus>, String)> {
    // A daemon that the program starts would keep a pipe open, and /tmp may be what is broken.
    let output = File::from(memfd_create("hook-output", MemfdFlags::CLOEXEC)?);

    // The agent's own environment may hold an enrolment token.
    let mut child = Command::new(program)
        .env_clear()
        .env("PATH", PATH)
        .envs(variables.iter().cloned())
        .current_dir("/")
        .stdin(Stdio::null())
        .stdout(output.try_clone()?)
        .stderr(output.try_clone()?)
        .process_group(0)
        .kill_on_drop(true)
        .spawn()?;

    let status = timeout(limit, child.wait()).await.ok().transpose()?;
    if let Some(id) = child.id() {
        killpg(Pid::from_raw(id.cast_signed()), Signal::SIGKILL)?;
    }

    let length = output.metadata()?.len();
    let mut tail = vec![0; length.min(TAIL_BYTES) as usize];
    output.read_exact_at(&mut tail, length.saturating_sub(TAIL_BYTES))?;
    Ok((status, String::from_utf8_lossy(&tail).into_owned()))
}

/// LBNL's NHC begins its verdict with `ERROR`. Other programs say it last.
fn cause(output: &str) -> Option<String> {
    let mut lines = output
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty());
    let line = lines
        .clone()
        .find(|line| line.starts_with("ERROR"))
        .or(lines.next_back())?;

    let printable = line.chars().filter(|character| !character.is_control());
    Some(printable.take(MAX_CAUSE_CHARACTERS).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cause_is_the_line_with_error_or_else_the_last() {
        assert_eq!(cause("a\nERROR: no /home\nb\n").unwrap(), "ERROR: no /home");
        assert_eq!(cause("a\nb\x1b\n\n").unwrap(), "b");
        assert_eq!(cause(" \n"), None);
    }

    #[tokio::test]
    async fn a_program_that_hangs_or_is_missing_has_failed() {
        let limit = Duration::from_millis(50);
        let hung = run(Path::new("/usr/bin/yes"), &[], limit)
            .await
            .unwrap_err();
        assert!(hung.contains("did not end"), "{hung}");

        let missing = run(Path::new("/nonexistent"), &[], limit)
            .await
            .unwrap_err();
        assert!(missing.starts_with("cannot run /nonexistent"), "{missing}");
    }
}
