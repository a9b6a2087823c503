//! Filters do what was typed, and say what they could not do.

use super::{Browser, browser::PLAIN_HOST, gateway_with_outages};
use crate::support::{Setup, assert_has};

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn unknown_names_in_a_filter_or_the_url_are_named() {
    let gateway = Setup::new().start_with("NodeName=tux[001-512] State=IDLE Features=ib");
    let browser = Browser::open(&gateway.url);

    browser.submit("#node-filters [name=nodes]", "tux[1-512]");
    browser.await_text("#unknown", "not in the inventory: tux[1-99]");
    assert_has(browser.text("#totals"), "413 in all");

    browser.go_to(&format!(
        "{}/?partition=btach&feature=ib,ibb&stat=down&colour=red",
        gateway.url
    ));
    browser.await_text("#unknown", "partition btach");
    assert_has(browser.text("#unknown"), "feature ibb.");
    assert_has(browser.text("#ignored"), "no parameter \"stat\"");
    assert_has(browser.text("#ignored"), "\"colour=red\" is ignored");
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn a_state_in_capitals_filters_every_part_alike() {
    let gateway = gateway_with_outages();
    let browser = Browser::open(&format!("{}/?state=DRAINED", gateway.url));

    browser.await_text("#outages", "tux[1-4]");
    assert_has(browser.text("#totals"), "6 in all");
    assert_has(browser.text("#states [aria-pressed=true]"), "drained");
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn what_is_typed_is_applied_by_a_chip_by_copy_and_by_drain() {
    let gateway = gateway_with_outages();
    let browser = Browser::signed_in(&gateway.url);

    browser.type_in("#node-filters [name=nodes]", "tux[3-9]");
    browser.click("#states [data-key=idle]");
    browser.await_text("#totals", "3 in all");
    assert_eq!(browser.query_string(), "?nodes=tux[3-9]&state=idle");

    browser.type_in("#node-filters [name=nodes]", ",gpu01");
    browser.click("#selection [data-key=copy]");
    browser.await_text("#toasts", "Copied");
    assert_eq!(browser.clipboard(), "gpu01,tux[7-9]");

    browser.type_in("#node-filters [name=feature]", "nvlink");
    browser.click("#selection [data-key=drain]");
    browser.await_text(".action [type=submit]", "Drain 1 node");
    assert_has(browser.text(".action .choices"), "gpu01");
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn two_quick_clicks_on_chips_both_count() {
    let gateway = gateway_with_outages();
    let browser = Browser::open(&gateway.url);
    browser.await_text("#live", "Live");

    // Both chips are found first, so the second is one that was drawn before the first click.
    browser.evaluate(
        "[...document.querySelectorAll('#states :is([data-key=idle], [data-key=down])')]
            .forEach(chip => chip.click())",
    );
    assert_eq!(browser.query_string(), "?state=idle,down");
    browser.await_text("#totals", "8 in all");
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn a_long_hostlist_is_marked_as_cut_and_copied_whole_over_plain_http() {
    let names: Vec<_> = (1..=2000)
        .map(|number| format!("n{}", 2 * number))
        .collect();
    let inventory = format!("NodeName={} State=IDLE", names.join(","));
    let gateway = Setup::new()
        .set("http_hosts", PLAIN_HOST)
        .start_with(&inventory);
    let whole = gateway.hostlist("state=idle");
    assert!(whole.len() > 9000);

    let browser = Browser::open(&gateway.url.replace("127.0.0.1", PLAIN_HOST));
    assert_eq!(browser.evaluate("isSecureContext"), false);
    browser.await_text("#groups .hostlist", "…");
    browser.click("#groups .hostlist");
    assert_eq!(browser.clipboard(), whole);
}
