//! What release 0.2 has stored.

use std::{
    fs,
    os::unix::fs::{DirBuilderExt, symlink},
    path::Path,
};

use nix::unistd::{User, geteuid};

use crate::support::{
    Setup, assert_has,
    gateway::BINARY,
    queue::{RUNS_JOBS, Site},
    wait_until,
};

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/0.2-queue");

on_both_databases!(a_job_that_0_2_stored_runs_and_one_that_it_ended_is_recorded);

fn site_of_0_2(setup: Setup) -> Site {
    let user = User::from_uid(geteuid()).unwrap().unwrap().name;
    let rows = fs::read_to_string(Path::new(SAMPLES).join("gateway.sql")).unwrap();
    let rows = rows.replace("@FOLDER@", setup.path("").to_str().unwrap());
    setup.create_tables_of_0_2();
    setup.execute(&rows.replace("@USER@", &user));

    let mut site = Site::without_agents(setup, 2);
    for node in ["n1", "n2"] {
        let folder = site.path(node).join("checkpoints/3.1");
        fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&folder)
            .unwrap();
        for rank in ["0", "1"] {
            fs::copy(
                Path::new(SAMPLES).join("checkpoint").join(rank),
                folder.join(rank),
            )
            .unwrap();
        }
        site.start_agent(node, RUNS_JOBS);
    }
    site.await_nodes(2);
    site
}

fn a_job_that_0_2_stored_runs_and_one_that_it_ended_is_recorded(setup: Setup) {
    let site = site_of_0_2(setup);
    assert_eq!(
        site.gateway
            .setup
            .count("SELECT exit_code FROM job_attempts WHERE number = 1"),
        3
    );

    site.cli(&["release", "2"]);

    assert_eq!(site.await_state("2", "completed")["outcome"], "succeeded");
    assert_eq!(site.output_of("2"), "hello, world\n");
}

#[test]
#[ignore = "needs `cargo build --examples`"]
fn a_job_resumes_from_a_checkpoint_of_0_2() {
    let site = site_of_0_2(Setup::new());
    symlink(BINARY, site.path("wikigate")).unwrap();
    symlink(
        Path::new(BINARY).with_file_name("examples/heat"),
        site.path("heat"),
    )
    .unwrap();

    site.cli(&["release", "3"]);

    wait_until("the start", || {
        site.output_of("3").contains("starting at step")
    });
    assert_has(site.output_of("3"), "restoring checkpoint 1");
    assert!(!site.output_of("3").contains("starting at step 0\n"));
}

#[test]
fn a_backup_of_0_2_restores_and_leaves_the_queue_as_it_is() {
    let site = Site::start(Setup::new().set("history_days", u16::MAX), 1);
    let id = site.submit(&["--hold"], "true");

    site.cli(&["restore", "--replace", &format!("{SAMPLES}/../0.2.backup")]);

    assert_eq!(site.gateway.history("action=save-checkpoint").len(), 1);
    assert_eq!(site.job(&id)["held_by"], "owner");
}
