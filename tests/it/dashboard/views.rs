//! What the views show, and that all of it can be read.

use fantoccini::key::Key;

use super::{Browser, gateway_with_outages};
use crate::{
    clusters::with_clusters,
    support::{Setup, assert_has},
    trend::await_recorded,
};

/// The elements whose content is cut off, or that reach past the side of the screen.
const CLIPPED: &str = "[...document.querySelectorAll('body *')]
    .filter(e => e.checkVisibility() && !e.matches('input, select, svg *'))
    .filter(e => e.getBoundingClientRect().right > document.documentElement.clientWidth
        || (e.clientWidth > 0 && e.scrollWidth > e.clientWidth + 1))
    .map(e => e.outerHTML.slice(0, 100))";

/// Waits, since a table takes its narrow form one frame after it is drawn.
#[track_caller]
pub fn assert_nothing_is_clipped(browser: &Browser) {
    browser
        .evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))");
    assert_eq!(browser.evaluate(CLIPPED), serde_json::json!([]));
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn the_largest_outage_comes_first_among_many() {
    let small = (1..=150).map(|number| format!("a{number},drained,fault {number}\n"));
    let inventory = format!(
        "name,state,reason\n{}z[1-40],down,flood\n",
        small.collect::<String>()
    );
    let gateway = Setup::new().start_with(&inventory);

    let browser = Browser::open(&gateway.url);
    browser.await_text("#outages tbody tr", "flood");
    assert_has(browser.text("#outages"), "100 of 151");
    browser.click("#outages .link");
    browser.await_text("#outages", "fault 150");
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn the_nodes_card_agrees_with_the_chips() {
    let inventory = "name,state\na[1-5],idle\nb[1-2],draining\nc[1-3],drained\nd[1-4],future\n";
    let gateway = Setup::new().start_with(inventory);

    let browser = Browser::open(&gateway.url);
    browser.await_text("#totals .card", "5 in service");
    assert_has(
        browser.text("#totals .card"),
        "2 draining, 3 drained, 4 future",
    );
    assert_has(browser.text("#totals .card"), "14 in all");
    for (state, count) in [
        ("idle", "5"),
        ("draining", "2"),
        ("drained", "3"),
        ("future", "4"),
    ] {
        assert_eq!(
            browser.text(&format!("#states [data-key={state}] .quiet")),
            count
        );
    }
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn nothing_is_clipped_on_a_phone_or_a_laptop() {
    let long = "a-name-that-goes-on-and-on-without-a-space-to-break-at-anywhere";
    let gateway = Setup::new().start_with(&format!(
        "NodeName=n[1-42188] State=IDLE CPUs=256 RealMemory=3000000 Gres=gpu:h100:8 Features={long}
NodeName={long} State=IDLE
PartitionName={long} Nodes=ALL"
    ));
    let scattered: Vec<_> = (1..200).map(|number| (number * 7).to_string()).collect();
    gateway
        .drain(&format!("n[{}]", scattered.join(",")), &long.repeat(3))
        .json();

    for open in [Browser::open, Browser::on_a_phone] {
        let browser = open(&gateway.url);
        browser.sign_in(crate::support::gateway::TOKEN);
        browser.await_text("#outages", "Resume");
        assert_has(browser.text("#partitions"), "42,189");
        assert_nothing_is_clipped(&browser);

        browser.click("#selection [data-key=drain]");
        browser.await_text(".action .choices", "41,990");
        assert_nothing_is_clipped(&browser);

        browser.go_to(&format!("{}/?view=use&node=n7", gateway.url));
        browser.await_text(".node .history", long);
        assert_nothing_is_clipped(&browser);
    }
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn the_map_has_rows_by_switch_rack_or_partition_and_colours_by_use() {
    let setup = Setup::new();
    let switches = "SwitchName=leaf1 Nodes=r[1-2]n01\nSwitchName=leaf2 Nodes=r[1-2]n02
SwitchName=top Switches=leaf[1-2]\n";
    let topology = setup.write("topology.conf", switches);
    let gateway = setup.set("topology", topology).start_with(
        "name,state,cpus,cpus_allocated,partitions\nr[1-2]n01,idle,8,0,a\nr[1-2]n02,running,8,6,b\n",
    );
    let browser = Browser::open(&gateway.url);

    for (query, first, last) in [
        ("", "leaf1: r1n01 is idle", "leaf2: r2n02 is running"),
        ("rows=rack", "r1: r1n01 is idle", "r2: r2n02 is running"),
        (
            "rows=partition&colour=cpu",
            "a: r1n01 is idle, with 0 of 8",
            "b: r2n02 is running, with 6 of 8",
        ),
    ] {
        browser.go_to(&format!("{}/?{query}", gateway.url));
        browser.await_text("#live", "Live");
        browser.type_in("#map", &Key::Home);
        assert_has(browser.text("#map-label"), first);
        browser.type_in("#map", &Key::End);
        assert_has(browser.text("#map-label"), last);
    }
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn the_charts_show_what_the_gateway_recorded() {
    let setup = Setup::new();
    let inventory = "name,state,cpus,cpus_allocated\na[1-3],running,8,4\nb1,down,8,0\n";
    let file = setup.write("nodes.csv", inventory);
    let gateway = setup.set("import", file).start();

    let browser = Browser::open(&format!("{}/?view=use&period=week", gateway.url));
    browser.await_text("#use-chart", "CPUs 38%");
    assert_has(browser.text("#outage-chart"), "Down 1");
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn other_clusters_can_be_looked_at_but_not_acted_on() {
    let mut north = gateway_with_outages();
    let hub = with_clusters(Setup::new(), &[("north", &north)])
        .start_with("NodeName=hub[1-2] State=IDLE");

    let browser = Browser::signed_in(&format!("{}/?view=clusters", hub.url));
    browser.await_text("[data-cluster=north]", "6 drained");
    browser.click("[data-cluster=north] .link");
    browser.await_text("#outages", "bad DIMM");
    assert_has(browser.text("#elsewhere"), "its own dashboard");
    assert_eq!(browser.count("[data-verb], #selection [data-key=drain]"), 0);

    north.process.kill();
    browser.await_text("#banner", "north");
    browser.await_text("#cluster", "north (away)");
    browser.click("#cluster [value='']");
    browser.await_text("#groups", "hub[1-2]");
    browser.await_text("#live", "Live");
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn the_chart_keeps_an_outage_that_is_over_and_has_a_last_hour() {
    let gateway = Setup::new().start_with("name,state\na[1-40],idle\n");
    await_recorded(&gateway, 0);
    gateway.cli(&["down", "a[1-40]", "-r", "power"]);
    await_recorded(&gateway, 40);
    gateway.cli(&["resume", "a[1-40]"]);
    await_recorded(&gateway, 0);

    let browser = Browser::open(&format!("{}/?view=use", gateway.url));
    for period in ["hour", "day", "week"] {
        browser.click(&format!("#periods [data-key={period}]"));
        browser.await_text("#live", "Live");
        assert_has(browser.text("#outage-chart"), "Down 0");
        assert_has(browser.text("#outage-chart .worst"), "Most down: 40");

        let drawn = "document.querySelector('#outage-chart path:last-of-type').getBBox().height";
        assert!(browser.evaluate(drawn).as_f64().unwrap() > 100.0);
    }
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn a_partition_that_is_down_says_so() {
    let gateway = Setup::new().start_with(
        "NodeName=n[1-2] State=IDLE\nPartitionName=new Nodes=n1\nPartitionName=old Nodes=n2 State=DOWN",
    );
    let browser = Browser::open(&gateway.url);

    browser.await_text("#partitions tbody tr:last-child td", "down");
    assert_eq!(browser.text("#partitions tbody td"), "new");
}
