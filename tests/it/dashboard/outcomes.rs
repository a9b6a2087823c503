//! Jobs of the gateway's own queue: how they ended, what they used, and what can be done to them.

use nix::unistd::{User, geteuid};

use super::Browser;
use crate::support::{Setup, assert_has, gateway::TOKEN, queue::Site, wait_until};

const COMMANDS: &str = ".job .dialog-head .actions .actions";

fn own_name() -> String {
    User::from_uid(geteuid()).unwrap().unwrap().name
}

fn open_job(browser: &Browser, site: &Site, id: &str) {
    browser.go_to(&format!("{}/?view=jobs&job={id}", site.gateway.url));
    browser.await_text(".job .facts", "Submitted");
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn a_user_finds_a_failed_job_with_the_nodes_of_each_attempt_and_what_it_used() {
    let site = Site::start(Setup::new(), 2);
    let failed = site.submit(
        &["-J", "fragile"],
        "test -e again && exit 3; touch started; sleep 600",
    );
    site.await_file("started");

    let first_node = site.job(&failed)["nodes"].as_str().unwrap().to_owned();
    site.gateway.drain(&first_node, "fan").json();
    site.touch("again");
    site.cli(&["requeue", &failed]);
    let second_node = site.await_state(&failed, "completed")["nodes"].clone();

    let cancelled = site.submit(&["-J", "unwanted", "--hold"], "true");
    site.cli(&["cancel", &cancelled]);
    site.submit(&["-J", "foreign", "--hold", "--user", "nobody"], "true");

    let browser = Browser::open(&format!("{}/?view=jobs", site.gateway.url));
    browser.sign_in(&site.gateway.create_token(&own_name(), "user"));
    browser.await_text("#jobs", "foreign");
    browser.click("#own-jobs button");
    browser.await_text("#jobs thead", "Peak memory");
    assert_has(browser.text("#jobs tbody tr"), "cancelled");
    assert!(!browser.text("#jobs").contains("foreign"));

    browser.click("#job-states [data-key=failed]");
    browser.await_text("#jobs tbody tr", "failed (3)");
    assert_eq!(browser.count("#jobs tbody tr"), 1);

    browser.click("#jobs td .link");
    browser.await_text(".job .facts", "CPU time");
    for (row, node) in [(1, &*first_node), (2, second_node.as_str().unwrap())] {
        assert_has(
            browser.text(&format!(".job .related tbody tr:nth-child({row})")),
            node,
        );
        assert_has(browser.text(".job .history"), &format!("on {node}"));
    }

    browser.go_to(&format!("{}/?view=use", site.gateway.url));
    browser.await_text("#report", &own_name());
    assert_has(browser.text("#users"), "No jobs");
    assert!(!browser.text("#use-view").contains("Not available"));
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn only_the_commands_that_can_apply_are_offered() {
    let site = Site::start(Setup::new(), 1);
    let running = site.submit(&["--no-requeue"], "sleep 600");
    site.await_state(&running, "running");
    site.gateway.drain("n1", "fan").json();
    let blocked = site.submit(&[], "true");
    site.await_state(&blocked, "hold");

    let browser = Browser::signed_in(&site.gateway.url);
    let offered = |id| {
        open_job(&browser, &site, id);
        browser
            .text(COMMANDS)
            .replace(" job…", "")
            .replace('\n', " ")
    };
    assert_eq!(offered(&running), "Cancel");
    assert_eq!(offered(&blocked), "Hold Cancel");
    assert_has(browser.text(".job .facts .state"), "blocked");

    // A colleague acts while the question is on screen.
    browser.click(".job [data-key=hold]");
    browser.await_text(".action h2", "Hold job");
    site.cli(&["hold", &blocked]);
    browser.click(".action [type=submit]");
    browser.await_text(".action .error", "meanwhile");
    assert_eq!(offered(&blocked), "Release Cancel");

    let owner = site.gateway.create_token(&own_name(), "user");
    browser.go_to(&format!("{}/#token={owner}", site.gateway.url));
    browser.await_text("#sign", &own_name());
    assert_eq!(offered(&blocked), "Cancel");

    site.cli(&["cancel", &running]);
    site.await_state(&running, "removed");
    assert_eq!(offered(&running), "");
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn a_link_to_a_job_survives_signing_in() {
    for are_reads_open in [true, false] {
        let site = Site::start(Setup::new().set("open_reads", are_reads_open), 1);
        let id = site.submit(&["-J", "linked", "--hold"], "true");

        let browser = Browser::open(&format!("{}/?view=jobs&job={id}", site.gateway.url));
        browser.await_text("#live", "Signed out");
        assert_has(
            browser.text("#awaited-job"),
            &format!("Sign in to see job {id}"),
        );

        browser.sign_in(TOKEN);
        browser.await_text(".job .facts", "linked");
        wait_until("the notice to go", || {
            browser.text("#awaited-job").is_empty()
        });
    }
}
