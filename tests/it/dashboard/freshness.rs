//! "Live" means that what is on screen is current, and a token's data goes with the token.

use std::process::Command;

use fantoccini::key::Key;
use reqwest::Method;
use rustix::process::Signal;

use super::{Browser, gateway_with_outages};
use crate::{
    CLUSTER,
    support::{Setup, assert_has, run, spare_port, wait_until},
};

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn a_replaced_cluster_with_the_same_revision_is_shown() {
    let address = format!("127.0.0.1:{}", spare_port());
    let replacement = Setup::new();
    let revision =
        |gateway: &crate::support::Gateway| gateway.get("/v1/status").json()["revision"].clone();

    // The second database is filled beforehand, so the page never sees it at another revision.
    drop(replacement.start_with("NodeName=other[1-3] State=IDLE"));
    let first = Setup::new().set("http", &address).start_with(CLUSTER);
    let first_revision = revision(&first);
    let browser = Browser::open(&first.url);
    browser.await_text("#groups", "tux[3-12]");

    drop(first);
    browser.await_text("#banner", "Not updated since");
    let second = replacement.set("http", &address).start();
    assert_eq!(revision(&second), first_revision);

    browser.await_text("#live", "Live");
    assert_has(browser.text("#groups"), "other[1-3]");
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn a_filter_with_a_syntax_error_leaves_no_data_on_screen() {
    let gateway = Setup::new().start_with(CLUSTER);
    let browser = Browser::open(&gateway.url);
    browser.await_text("#live", "Live");

    browser.submit("#node-filters [name=nodes]", "tux[2-");
    browser.await_text("#refusal", "This filter cannot be applied");
    assert_eq!(browser.text("#live"), "No data");
    assert_eq!(browser.text("#totals"), "");

    browser.click("#node-filters [type=reset]");
    browser.await_text("#totals", "14 in all");
    browser.await_text("#live", "Live");
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn a_hung_gateway_is_announced_when_scrolled_and_in_dialogs() {
    let gateway = gateway_with_outages();
    let browser = Browser::on_a_phone(&format!("{}/?node=tux1", gateway.url));
    browser.await_text(".node .facts", "bad DIMM");

    // These words are used only until a request has timed out.
    gateway.process.signal(Signal::STOP);
    browser.await_text("dialog.node .warning", "waiting for the gateway");
    assert_eq!(browser.text("#live"), "Stale");

    browser.click(".node [data-key=close]");
    browser.evaluate("scrollTo(0, 5000)");
    assert!(browser.evaluate("scrollY").as_f64().unwrap() > 500.0);
    let top = browser.evaluate("document.querySelector('#banner').getBoundingClientRect().top");
    assert!(
        (1.0..200.0).contains(&top.as_f64().unwrap()),
        "the warning is at {top}"
    );

    gateway.process.signal(Signal::CONT);
    browser.await_text("#live", "Live");
    assert_eq!(browser.text("#banner"), "");
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn a_revoked_token_empties_the_page_and_says_why() {
    let gateway = Setup::new().set("open_reads", false).start_with(CLUSTER);
    gateway.drain("tux1", "a private matter").json();
    let browser = Browser::open(&format!("{}/?partition=debug", gateway.url));
    browser.await_text("#refusal", "Sign in to see this cluster");

    browser.sign_in(&gateway.create_token("night-shift", "operate"));
    browser.await_text("#totals", "2 in all");
    browser.type_in("#map", &format!("{}{}", Key::Home, Key::Enter));
    browser.await_text(".node .history", "a private matter");

    gateway.send(Method::DELETE, "/v1/tokens/night-shift", "");
    browser.await_text("#signed-out", "revoked");
    browser.await_text("#refusal", "Sign in to see this cluster");
    let page = browser.evaluate("document.body.textContent").to_string();
    for private in ["a private matter", "batch", "night-shift", "in all"] {
        assert!(!page.contains(private), "{private} is still in {page}");
    }
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn a_bad_token_is_blamed_on_the_token_and_escape_forgets_it() {
    let gateway = Setup::new().start_with(CLUSTER);
    let browser = Browser::open(&gateway.url);
    browser.click("#sign");

    browser.submit(".sign-in input", "wg_12\u{2026}");
    browser.await_text(".sign-in .error", "U+2026");
    browser.submit(".sign-in input", "wg_not-a-token");
    browser.await_text(".sign-in .error", "not known");

    browser.type_in(".sign-in input", &Key::Escape);
    browser.await_no(".sign-in");
    browser.click("#sign");
    assert_eq!(
        browser.evaluate("document.querySelector('.sign-in input').value"),
        ""
    );
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn a_restart_shows_its_own_topology_and_the_nodes_of_a_folder_that_was_copied_back() {
    let setup = Setup::new().set("http", format!("127.0.0.1:{}", spare_port()));
    let start_under = |switch: &str| {
        let topology = setup.write("topology.conf", format!("SwitchName={switch} Nodes=n[1-2]"));
        setup.clone().set("topology", topology).start()
    };

    // Two copies of one database, in which the next revision is made in two ways.
    drop(setup.start_with("NodeName=n[1-2] State=IDLE"));
    run(Command::new("cp")
        .arg("-a")
        .args([setup.path("state"), setup.path("copy")]));
    let copy = setup.clone().set("state_dir", setup.path("copy").display());
    copy.start().drain("n2", "in the copy").json();

    let gateway = start_under("old");
    gateway.drain("n1", "in the original").json();
    let browser = Browser::open(&gateway.url);
    let await_switch = |name: &str| {
        wait_until(name, || {
            browser.type_in("#map", &Key::Home);
            browser.text("#map-label").starts_with(name)
        });
    };
    await_switch("old");

    drop(gateway);
    let gateway = start_under("new");
    await_switch("new");

    drop(gateway);
    let _gateway = copy.start();
    browser.await_text("#outages", "in the copy");
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn what_was_read_for_one_filter_does_not_stand_under_another() {
    let mut gateway = gateway_with_outages();
    let browser = Browser::open(&gateway.url);
    browser.await_text("#totals", "14 in all");

    gateway.process.signal(Signal::STOP);
    browser.submit("#node-filters [name=feature]", "nvlink");
    wait_until("the old totals to go", || {
        browser.text("#totals").trim().is_empty()
    });
    assert!(!browser.text("#states").contains('8'));

    gateway.process.signal(Signal::CONT);
    browser.await_text("#totals", "2 in all");

    gateway.process.kill();
    browser.click("#node-filters [type=reset]");
    browser.await_text("#refusal", "Nothing to show");
    assert_eq!(browser.text("#totals"), "");
}
