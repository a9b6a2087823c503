//! Tokens, scripts and environments reach only those that they are for.

use std::{
    fs,
    io::Read,
    net::TcpListener,
    os::unix::fs::{PermissionsExt, chown},
    process::Command,
    thread,
};

use nix::unistd::setfsuid;

use super::{
    AWAIT_GO,
    users::{as_user, open_to_all, shared_site},
};
use crate::support::{
    Setup, assert_has,
    gateway::{BINARY, TOKEN},
    queue::{RUNS_JOBS, Site},
    run, run_failing, wait_until,
};

const STRANGER: u32 = 4321;

/// Runs a command against a listener. Returns what it printed, and what the listener was sent.
fn overhear(listener: &TcpListener, command: &mut Command) -> (String, String) {
    command.env_remove("WIKIGATE_TOKEN").env(
        "WIKIGATE_URL",
        format!("http://{}", listener.local_addr().unwrap()),
    );
    listener.set_nonblocking(true).unwrap();

    thread::scope(|scope| {
        let running = scope.spawn(|| run_failing(command));

        let mut heard = String::new();
        while !running.is_finished() {
            if let Ok((mut stream, _)) = listener.accept() {
                let mut bytes = [0; 4096];
                let count = stream.read(&mut bytes).unwrap();
                heard += &String::from_utf8_lossy(&bytes[..count]);
            }
            thread::sleep(std::time::Duration::from_millis(5));
        }

        (running.join().unwrap(), heard)
    })
}

#[test]
fn a_job_without_a_token_is_never_sent_over_tcp() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let setup = Setup::new();

    for arguments in [&["submit", "--wrap", "true"][..], &["run", "true"]] {
        let (printed, heard) = overhear(&listener, &mut setup.command(arguments));
        assert_has(printed, "set WIKIGATE_TOKEN");
        assert_eq!(heard, "");
    }
}

#[test]
#[ignore = "needs root"]
fn the_state_folders_token_goes_only_to_a_listener_of_that_folders_owner() {
    let setup = Setup::new();
    fs::create_dir(setup.path("state")).unwrap();
    setup.write("state/token", TOKEN);

    // A socket belongs to the file-system user of the thread that makes it.
    setfsuid(STRANGER.into());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    setfsuid(0.into());

    let (printed, heard) = overhear(&listener, &mut setup.command(&["history"]));
    assert_has(printed, "the user with uid 4321 listens there");
    assert_eq!(heard, "");

    chown(setup.path("state"), Some(STRANGER), None).unwrap();
    let (_, heard) = overhear(&listener, &mut setup.command(&["history"]));
    assert_has(heard, TOKEN);
}

#[test]
#[ignore = "needs root"]
fn users_trust_a_gateway_of_any_user_only_through_its_folder_under_run() {
    let setup = Setup::new();
    fs::set_permissions(setup.path(""), PermissionsExt::from_mode(0o1777)).unwrap();
    let binary = setup.path("wikigate").display().to_string();
    run(Command::new("install").args([BINARY, &binary]));

    // Only the gateway's own mount namespace has the folder.
    let script = format!(
        "mount -t tmpfs tmpfs /run; install -d -o daemon /run/wikigate; \
         exec setpriv --reuid=daemon --regid=daemon --clear-groups {binary} serve"
    );
    let site = Site::without_agents(
        setup.under(&["unshare", "--mount", "sh", "-ec", &script]),
        1,
    );

    let outside = run_failing(as_user("nobody", &binary, &site).args(["submit", "--wrap=true"]));
    assert_has(outside, "set WIKIGATE_TOKEN");

    let gateway = site.gateway.process.0.id();
    let mut inside = Command::new("nsenter");
    inside
        .args([
            "--mount",
            "--target",
            &gateway.to_string(),
            "--setuid=65534",
        ])
        .args([&binary, "jobs", "--url", &site.gateway.url])
        .env("WIKIGATE_CONFIG", "/dev/null");
    wait_until("the list of jobs", || {
        inside.output().unwrap().status.success()
    });
}

#[test]
#[ignore = "needs root"]
fn a_job_for_another_user_has_nothing_of_the_administrators_or_the_agents() {
    let mut agent = Command::new("sh");
    agent.args(["-c", "exec 7</etc/passwd; exec \"$@\"", "sh", BINARY]);
    let (site, _) = shared_site(Setup::new(), agent);

    let script = "echo ${PGPASSWORD-none}; test -e /proc/$$/fd/7 && echo inherited; \
                  stat -c %a $WIKIGATE_JOB_ACCESS";
    let mut ranks = site.run(&["--user=nobody"], script);
    assert_eq!(run(ranks.env("PGPASSWORD", "secret")), "none\n600\n");

    let mut submit = site.command(&["submit", "--parsable", "--user=nobody", "--wrap", script]);
    let id = run(submit.env("PGPASSWORD", "secret"));
    site.await_state(id.trim(), "completed");
    assert_eq!(site.output_of(id.trim()), "none\n600\n");
}

#[test]
#[ignore = "needs root and keyctl"]
fn one_users_job_cannot_read_the_keys_of_anothers() {
    let mut agent = Command::new("keyctl");
    agent.args(["session", "-", BINARY]);
    let (site, _) = shared_site(Setup::new(), agent);

    let keyctl = which::which("keyctl").unwrap().display().to_string();
    let read = format!("{keyctl} print %user:ticket || echo none");
    let write = format!("{keyctl} add user ticket secret @s >/dev/null; ({read}) >own; {AWAIT_GO}");
    site.submit(&["--user=daemon"], &write);
    wait_until("the key", || site.read("own") == "secret\n");

    assert_eq!(run(&mut site.run(&["--user=nobody"], &read)), "none\n");
    site.touch("go");
}

#[test]
#[ignore = "needs root"]
fn root_removes_no_other_users_files_with_a_jobs_folder() {
    let (site, _) = shared_site(Setup::new(), Command::new(BINARY));
    let make = "mkdir -m 777 shared shared/project; mkdir shared/project/own; \
                echo kept >shared/project/own/file";
    run(&mut site.run(&["--user=daemon"], make));

    let script = "folder=$(dirname $WIKIGATE_JOB_ACCESS); mv shared/project $folder; \
                  mkdir -p $folder/cache/module; chmod 500 $folder/cache; echo $folder";
    let folder = run(&mut site.run(&["--user=nobody"], script));
    let folder = std::path::Path::new(folder.trim());

    let kept = fs::read_to_string(folder.join("project/own/file"));
    fs::remove_dir_all(folder).unwrap();
    assert_eq!(kept.unwrap(), "kept\n");

    let folder = run(&mut site.run(&["--user=nobody"], &script.replace("mv ", ": ")));
    assert!(!std::path::Path::new(folder.trim()).exists());
}

#[test]
#[ignore = "needs root"]
fn an_agent_that_a_user_has_enrolled_never_gets_others_jobs() {
    let mut site = Site::without_agents(Setup::new(), 1);
    let binary = open_to_all(&site);
    site.spawn_agent(as_user("nobody", &binary, &site), "n1", "127.0.0.1:0", &[]);
    site.await_file("n1/identity.json");

    site.agents.clear();
    run(Command::new("chown")
        .args(["-R", "root"])
        .arg(site.path("n1")));
    site.start_agent("n1", RUNS_JOBS);
    await_log(&site, "was enrolled for one user's jobs");
}

#[test]
fn an_invitation_for_one_user_binds_whoever_enrols_by_it() {
    let mut site = Site::without_agents(Setup::new(), 1);
    let token = site.cli(&["agents", "invite", "n1", "--user=somebody-else"]);

    let mut agent = Command::new(BINARY);
    site.agent_arguments(&mut agent, "n1", "127.0.0.1:0")
        .args(RUNS_JOBS)
        .env("WIKIGATE_AGENT_TOKEN", token);
    site.agents
        .insert("n1".into(), crate::support::Process::spawn(&mut agent));
    await_log(&site, "was enrolled for one user's jobs");
}

#[test]
fn a_job_gets_no_more_steps_once_one_of_its_nodes_is_revoked() {
    let site = Site::start(Setup::new(), 2);
    let script = format!("trap '' TERM; touch began; {AWAIT_GO}; $W run -n1 -wn1 touch ran");
    let id = site.submit(&["-N2", "--no-requeue"], &script);
    site.await_file("began");

    site.cli(&["agents", "revoke", "n2"]);
    site.touch("go");

    wait_until("the job's end", || !site.job(&id)["ended_at"].is_null());
    assert_eq!(site.job(&id)["outcome"], "node_failure");
    assert!(!site.path("ran").exists());
}

#[test]
fn a_script_is_erased_from_the_databases_files_after_its_job() {
    let site = Site::start(Setup::new(), 1);
    let is_on_disk = || {
        let files = ["state/wikigate.db", "state/wikigate.db-wal"];
        files.iter().any(|name| {
            let bytes = fs::read(site.path(name)).unwrap_or_default();
            String::from_utf8_lossy(&bytes).contains("secret-script")
        })
    };

    let id = site.submit(&["--hold"], &": secret-script;".repeat(1000));
    assert!(is_on_disk());

    site.cli(&["release", &id]);
    wait_until("the script to be gone", || !is_on_disk());
}

#[test]
fn an_agent_refuses_a_state_folder_that_others_can_write_in() {
    let site = Site::without_agents(Setup::new(), 1);
    fs::create_dir(site.path("n1")).unwrap();
    fs::set_permissions(site.path("n1"), PermissionsExt::from_mode(0o777)).unwrap();

    run_failing(site.agent_arguments(&mut Command::new(BINARY), "n1", "127.0.0.1:0"));
    assert_has(site.gateway.setup.log(), "nobody else may write in it");
}

#[track_caller]
fn await_log(site: &Site, text: &str) {
    wait_until(text, || site.gateway.setup.log().contains(text));
}
