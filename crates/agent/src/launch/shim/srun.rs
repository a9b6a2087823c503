//! Gives a job an `srun`, which is this program under that name.

use std::{
    env,
    ffi::OsStr,
    fs, io,
    os::unix::{ffi::OsStrExt, fs::symlink},
    path::Path,
};

use super::environment::Environment;

const FOLDER: &str = "wikigate-bin";

/// The arguments that go before the script's path, for a `#!` line with this option. A login shell
/// reads profiles, which may set the `PATH` anew. So it puts the folder back, and then reads the script.
pub(super) fn arguments_for_login_shell(
    interpreter: &OsStr,
    option: Option<&OsStr>,
) -> Vec<String> {
    let line = format!(
        "{} {}",
        interpreter.display(),
        option.unwrap_or_default().display()
    );
    let words = || line.split_whitespace();

    let is_shell = |word: &str| {
        ["bash", "dash", "sh"]
            .iter()
            .any(|name| Path::new(word).ends_with(name))
    };
    let asks_for_login = |word: &str| match word.strip_prefix("--") {
        Some(name) => name == "login",
        None => word.starts_with('-') && word.contains('l'),
    };
    if !words().any(is_shell) || !words().any(asks_for_login) {
        return Vec::new();
    }

    // The script is in the step's folder, and is the shell's `$0`.
    vec![
        "-c".into(),
        format!(r#"PATH="${{0%/*}}/{FOLDER}:$PATH"; . "$0""#),
    ]
}

/// The link's folder comes first, since a node may also have Slurm's own `srun`. It takes the place
/// of the one that another step has put there.
pub(super) fn put_on_path(step_folder: &Path, environment: &mut Environment) -> io::Result<()> {
    let folder = step_folder.join(FOLDER);
    let inherited = env::split_paths(environment.get("PATH").unwrap_or_default());
    let others = inherited.filter(|other| !other.ends_with(FOLDER));
    let path = env::join_paths([folder].into_iter().chain(others)).map_err(io::Error::other)?;
    environment.set_bytes("PATH", path);
    Ok(())
}

pub(super) fn make_link(step_folder: &Path) -> io::Result<()> {
    // After an upgrade the kernel marks the old path, at which the new release now is.
    let program = env::current_exe()?;
    let program = program.as_os_str().as_bytes();
    let program = program.strip_suffix(b" (deleted)").unwrap_or(program);

    let folder = step_folder.join(FOLDER);
    fs::create_dir(&folder)?;
    symlink(OsStr::from_bytes(program), folder.join("srun"))
}
