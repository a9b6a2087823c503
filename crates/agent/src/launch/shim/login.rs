//! The variables of a login shell, for a job that was submitted without its user's own.

use std::{
    ffi::{OsStr, OsString},
    fs::{self, File},
    io,
    os::unix::{ffi::OsStrExt, process::CommandExt},
    path::Path,
    process::{Child, Command, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

use crate::launch::account::Account;

/// A profile may print anything, so the variables go to a file of their own.
const FILE_VARIABLE: &str = "WIKIGATE_LOGIN_FILE";
const LOGIN_TIMEOUT: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// It is empty for a user whose shell allows no login. Call it as that user.
pub(super) fn environment(
    account: &Account,
    folder: &Path,
) -> io::Result<Vec<(OsString, OsString)>> {
    let path = folder.join("login-environment");
    File::create(&path)?;

    // Every shell takes a dash before its name for a login, and some take `-l` only by itself.
    let mut name = OsString::from("-");
    name.push(account.shell.file_name().unwrap_or_default());

    // Like Slurm, it goes on with what it has if the shell fails.
    let started = Command::new(&account.shell)
        .arg0(name)
        .args(["-c", &format!("/usr/bin/env -0 >>\"${FILE_VARIABLE}\"")])
        .env_clear()
        .env(FILE_VARIABLE, &path)
        .env("HOME", &account.home)
        .env("USER", &account.name)
        .env("LOGNAME", &account.name)
        .env("SHELL", &account.shell)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn();
    if let Ok(shell) = started {
        await_end(shell)?;
    }

    let variable = |entry: &[u8]| {
        let mut parts = entry.splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
        let name = parts.next().filter(|name| *name != FILE_VARIABLE)?;
        Some((name.to_owned(), parts.next()?.to_owned()))
    };
    let written = fs::read(&path)?;
    fs::remove_file(path)?;
    Ok(written
        .split(|&byte| byte == 0)
        .filter_map(variable)
        .collect())
}

/// A shell that hangs is killed with the rest of the step.
fn await_end(mut shell: Child) -> io::Result<()> {
    let deadline = Instant::now() + LOGIN_TIMEOUT;
    while shell.try_wait()?.is_none() {
        if Instant::now() > deadline {
            let seconds = LOGIN_TIMEOUT.as_secs();
            let why =
                format!("the user's login shell has not given its variables within {seconds} s");
            return Err(io::Error::new(io::ErrorKind::TimedOut, why));
        }
        sleep(POLL_INTERVAL);
    }
    Ok(())
}
