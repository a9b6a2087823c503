//! An action reaches the nodes that its dialog showed, and no others.

use fantoccini::key::Key;
use rustix::process::Signal;

use super::{Browser, MARKUP, gateway_with_outages};
use crate::support::{Setup, assert_has, wait_until};

const REASON: &str = ".action [name=reason]";
const SUBMIT: &str = ".action [type=submit]";

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn an_operator_filters_drains_and_sees_changes_as_they_happen() {
    let gateway = gateway_with_outages();
    let browser = Browser::signed_in(&gateway.url);
    browser.submit("#node-filters [name=feature]", "nvlink");
    browser.await_text("#totals", "2 in all");

    browser.click("#selection [data-key=drain]");
    browser.await_text(SUBMIT, "Drain 2 nodes");
    browser.submit(REASON, MARKUP);
    browser.await_text("#outages", MARKUP);
    assert_eq!(gateway.hostlist("state=drained"), "gpu[01-02],tux[1-6]");

    browser.type_in("#map", &format!("{}{}", Key::End, Key::Enter));
    browser.await_text(".node h2", "gpu02");
    browser.await_text(".node .history", MARKUP);
    assert_eq!(browser.evaluate("document.title"), "wikigate");
    assert_eq!(browser.count("body script, img[src=x]"), 0);

    gateway.drain("gpu02", "told by another").json();
    browser.await_text(".node .facts", "told by another");
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn a_ticked_row_is_never_hidden_behind_many_others() {
    let out_of_service =
        (0..120).map(|rack| format!("NodeName=r{rack}n[1-2] State=DRAIN Reason=ticket{rack}\n"));
    let inventory = out_of_service.collect::<String>()
        + "NodeName=well State=IDLE\nPartitionName=most Nodes=ALL";
    let gateway = Setup::new().start_with(&inventory);

    // The whole cluster is never ticked, so one node is left out of the filter.
    gateway.import("NodeName=spare").json();

    let browser = Browser::signed_in(&gateway.url);
    browser.go_to(&format!("{}/?partition=most", gateway.url));
    browser.click("#selection [data-key=drain]");

    browser.await_text(SUBMIT, "Drain 1 node");
    assert_has(browser.text(".action tr:has(input:checked)"), "well");
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn without_a_filter_nothing_is_chosen_until_a_reason_is_ticked() {
    let gateway = gateway_with_outages();
    let browser = Browser::signed_in(&gateway.url);

    browser.click("#selection [data-key=drain]");
    browser.await_text(".action .summary", "14 nodes selected");
    assert_eq!(browser.text(SUBMIT), "Drain 0 nodes");
    browser.click(".action [data-key=leave]");
    browser.await_no(".action");

    browser.click("#selection [data-key=resume]");
    browser.await_text(".action .summary", "6 not in service");
    assert_has(browser.text(".action tbody tr"), "bad DIMM");
    assert_has(browser.text(".action tbody tr"), "drained");
    browser.submit(REASON, "");
    assert_eq!(browser.text(SUBMIT), "Resume 0 nodes");

    browser.click(".action [aria-label*='bad DIMM']");
    assert_eq!(browser.text(SUBMIT), "Resume 4 nodes");
    browser.click(SUBMIT);
    browser.await_text("#toasts", "4 nodes changed");
    assert_eq!(gateway.hostlist("state=drained"), "tux[5-6]");
    assert_eq!(gateway.history("action=resume").len(), 1);
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn a_rows_resume_leaves_a_node_whose_reason_has_changed() {
    let gateway = gateway_with_outages();
    let browser = Browser::signed_in(&gateway.url);

    browser.click("#outages [aria-label='Resume tux[1-4]']");
    browser.await_text(SUBMIT, "Resume 4 nodes");
    assert!(!browser.text(".action").contains("on fire"));

    gateway.drain("tux2", "smoking").json();
    browser.click(SUBMIT);
    browser.await_text("#toasts", "3 nodes changed, 1 left");
    assert_eq!(gateway.hostlist("state=drained"), "tux[2,5-6]");
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn a_slow_request_is_shown_is_sent_once_and_touches_no_other_dialog() {
    let gateway = gateway_with_outages();
    let browser = Browser::signed_in(&format!("{}/?partition=gpu", gateway.url));
    browser.click("#selection [data-key=drain]");
    browser.await_text(SUBMIT, "Drain 2 nodes");
    browser.type_in(REASON, "firmware");

    gateway.process.signal(Signal::STOP);
    browser.double_click(SUBMIT);
    browser.await_text(".action .progress", "Closing does not stop it");
    assert_eq!(browser.text(".action [data-key=leave]"), "Close");

    browser.click(".action [data-key=leave]");
    browser.await_no(".action");
    browser.click("#selection [data-key=resume]");
    browser.type_in(REASON, "half a note");

    gateway.process.signal(Signal::CONT);
    browser.await_text("#toasts", "Drain: 2 nodes changed");
    assert_eq!(browser.text(".action h2"), "Resume");
    assert_eq!(
        browser.evaluate(&format!("document.querySelector({REASON:?}).value")),
        "half a note"
    );

    let sent = "performance.getEntriesByType('resource').filter(e => e.name.endsWith('v1/drain'))";
    assert_eq!(browser.evaluate(&format!("{sent}.length")), 1);
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn a_nodes_history_goes_back_to_its_start_with_every_reason() {
    let gateway = gateway_with_outages();
    for round in 1..=70 {
        gateway.drain("tux9", &format!("fault {round}.")).json();
    }
    gateway
        .import("name,state,reason\ntux9,down,told by a file\n")
        .json();

    let browser = Browser::open(&gateway.url);
    browser.sign_in(&gateway.create_token("viewer", "read"));
    browser.go_to(&format!("{}/?node=tux9", gateway.url));
    browser.await_text(".node .history li", "told by a file");
    assert_eq!(
        browser.count("[data-verb]"),
        0,
        "a reader is offered an action"
    );

    for entries in [60, 72] {
        browser.click(".node .history .link");
        wait_until("the older page", || {
            browser.count(".node .history li") == entries
        });
    }
    assert_has(browser.text(".node .history"), "fault 1.");
    assert_eq!(browser.count(".node .history .link"), 0);

    gateway.drain("tux9", "one more").json();
    browser.await_text(".node .history li", "one more");
    assert_eq!(browser.count(".node .history li"), 73);
}
