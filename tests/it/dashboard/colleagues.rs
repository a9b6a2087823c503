//! No action undoes what a colleague has done, or claims to know more than it does.

use std::{
    io::{self, BufRead, BufReader, Write},
    net::{Shutdown, TcpListener, TcpStream},
    thread,
};

use super::{Browser, gateway_with_outages};
use crate::{
    clusters::with_clusters,
    support::{Gateway, Setup, assert_has, gateway::TOKEN, run, slurm::Slurm},
};

const REASON: &str = ".action [name=reason]";
const SUBMIT: &str = ".action [type=submit]";

/// Resumes a node, and drains it for the reason "fan" as the holder of a token.
fn drain_anew(gateway: &Gateway, node: &str, token: &str) {
    gateway.cli(&["resume", node]);
    run(gateway
        .command(&["drain", node, "-r", "fan"])
        .env("WIKIGATE_TOKEN", token));
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn resume_leaves_a_node_that_was_taken_out_anew_for_the_same_reason() {
    let gateway = Setup::new().start_with(
        "name,state,reason,reason_by,reason_at\ntux[1-5],drained,fan,admin,2026-01-01T00:00:00Z\n",
    );
    let colleague = gateway.create_token("day-shift", "operate");

    let browser = Browser::signed_in(&gateway.url);
    browser.click("#outages [data-verb=resume]");
    browser.await_text(SUBMIT, "Resume 5 nodes");

    drain_anew(&gateway, "tux1", &colleague);
    drain_anew(&gateway, "tux2", TOKEN);
    gateway.cli(&["down", "tux3", "-r", "fan"]);

    browser.click(SUBMIT);
    browser.await_text("#toasts", "2 nodes changed, 3 left");
    assert_eq!(gateway.hostlist("state=idle"), "tux[4-5]");

    // One row of the table now has two authors, so the dialog leaves the choice open.
    browser.click("#outages [aria-label='Resume tux[1-2]']");
    browser.await_text(".action .choices", "day-shift");
    assert_eq!(browser.count(".action tbody tr"), 2);
    assert_eq!(browser.text(SUBMIT), "Resume 0 nodes");
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn a_rows_resume_ticks_no_node_that_the_row_did_not_show() {
    let gateway = gateway_with_outages();
    let browser = Browser::signed_in(&gateway.url);
    browser.await_text("#outages", "Resume");

    // The button is kept, so that the click comes as if just before the page's next update.
    browser.evaluate("void (window.earlier = document.querySelector('#outages [data-verb]'))");
    gateway.drain("tux9", "bad DIMM").json();
    browser.evaluate("earlier.click()");

    browser.await_text(".action .choices", "tux[1-4,9]");
    assert_eq!(browser.text(SUBMIT), "Resume 0 nodes");
}

#[test]
#[ignore = "needs Slurm, Chromium and chromedriver"]
fn slurms_nodes_are_drained_and_resumed_under_the_same_conditions() {
    let slurm = Slurm::start();
    let gateway = slurm.behind(Setup::new()).start();
    let browser = Browser::signed_in(&format!("{}/?nodes=n[1-2]", gateway.url));

    browser.click("#selection [data-key=drain]");
    browser.await_text(SUBMIT, "Drain 2 nodes");
    browser.submit(REASON, "fan");
    browser.click("#outages [aria-label='Resume n[1-2]']");
    browser.await_text(SUBMIT, "Resume 2 nodes");

    drain_anew(
        &gateway,
        "n1",
        &gateway.create_token("day-shift", "operate"),
    );
    browser.click(SUBMIT);

    // After its resume, Slurm changes a flag of n1 by itself, so the count of changes varies.
    browser.await_text("#toasts", ", 1 left with their own reason");
    assert_eq!(gateway.hostlist("state=drained"), "n1");
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn drain_keeps_a_reason_that_was_given_while_its_dialog_was_open() {
    let gateway = gateway_with_outages();
    let browser = Browser::signed_in(&gateway.url);

    // One node is in service, and the other has a reason that the operator means to replace.
    for node in ["tux9", "tux1"] {
        browser.go_to(&format!("{}/?node={node}", gateway.url));
        browser.click(".node [data-verb=drain]");
        browser.await_text(SUBMIT, "Drain 1 node");

        gateway.drain(node, "smoke").json();
        browser.submit(REASON, "new BIOS");
        browser.await_text("#toasts", "0 nodes changed, 1 left");
        assert_eq!(gateway.node(node)["reason"], "smoke");
    }

    browser.click(".node [data-verb=drain]");
    browser.await_text(".action .choices", "smoke");
    browser.submit(REASON, "smoke, from the PSU");
    browser.await_text(".node .facts", "smoke, from the PSU");
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn a_dialog_names_its_cluster_and_closes_when_the_view_changes() {
    let north = gateway_with_outages();
    let hub = with_clusters(Setup::new(), &[("north", &north)])
        .start_with("NodeName=tux[1-2] State=DOWN");

    let browser = Browser::signed_in(&hub.url);
    browser.go_to(&format!("{}/?cluster=north&node=tux1", hub.url));
    browser.await_text(".node .cluster", "Cluster north");
    browser.click(".node [data-key=close]");
    browser.await_no(".node");

    browser.click("#cluster [value='']");
    browser.click("#outages [aria-label='Resume tux[1-2]']");
    browser.await_text(".action .cluster", hub.url.trim_start_matches("http://"));

    browser.evaluate("history.back()");
    browser.await_text("#outages", "bad DIMM");
    browser.await_no(".action");
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn a_proxys_504_is_not_called_a_failure() {
    let gateway = gateway_with_outages();
    let browser = Browser::signed_in(&format!("{}/?partition=gpu", impatient_proxy(&gateway)));
    browser.click("#selection [data-key=drain]");
    browser.await_text(SUBMIT, "Drain 2 nodes");
    browser.submit(REASON, "firmware");

    browser.await_text(".action .error", "It may have taken effect");
    assert_has(browser.text(".action .error"), "504");
    assert!(!browser.text(".action .error").contains("failed"));
    browser.await_text("#outages", "firmware");
}

/// Passes each request on, and answers a POST with 504 whatever came of it. Returns its URL.
fn impatient_proxy(gateway: &Gateway) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let address = gateway.url.replace("http://", "");

    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let address = address.clone();
            thread::spawn(move || relay(client, &address));
        }
    });
    url
}

/// Each connection carries one request.
fn relay(mut client: TcpStream, address: &str) -> io::Result<()> {
    let mut request = BufReader::new(client.try_clone()?);
    let mut first_line = String::new();
    request.read_line(&mut first_line)?;

    let mut server = TcpStream::connect(address)?;
    write!(server, "{first_line}Connection: close\r\n")?;
    let mut to_server = server.try_clone()?;
    thread::spawn(move || io::copy(&mut request, &mut to_server));

    if first_line.starts_with("POST") {
        io::copy(&mut server, &mut io::sink())?;
        client
            .write_all(b"HTTP/1.1 504 Gateway Timeout\r\nConnection: close\r\n\r\n<h1>504</h1>")?;
    } else {
        io::copy(&mut server, &mut client)?;
    }
    client.shutdown(Shutdown::Both)
}
