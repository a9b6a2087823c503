//! The map: its figures, and that it names the node that it would open.

use fantoccini::key::Key;

use super::Browser;
use crate::support::{Setup, assert_has, wait_for};

/// The colours of the cells that the canvas has, and of the legend's entries with their labels.
const LOOKS_ON_THE_MAP: &str = "(() => {
    const pixels = (canvas) => new Uint32Array(
        canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height).data.buffer);
    const drawn = new Set(pixels(document.querySelector('#map canvas')));
    const colourOf = (canvas) => pixels(canvas)[canvas.width * 3 + (canvas.width >> 1)];
    return [...document.querySelectorAll('#map-scale .state')]
        .filter(entry => drawn.has(colourOf(entry.firstChild)))
        .map(entry => entry.textContent).join(', ');
})()";

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn loads_of_85_and_101_per_cent_differ_and_racks_sort_by_their_figure() {
    let gateway = Setup::new().start_with(
        "name,state,cpus,load\nr1n[1-2],busy,100,85\nr2n[1-2],busy,100,101\nr3n1,busy,100,85\nr3n2,busy,100,101\n",
    );
    let browser = Browser::open(&format!("{}/?colour=load", gateway.url));
    browser.await_text("#map-scale", "to 100%");

    let looks = || Some(browser.evaluate(LOOKS_ON_THE_MAP)).filter(|looks| looks != "");
    assert_eq!(wait_for("the map", looks), "to 100%, to 125%");

    for (order, first, last) in [
        ("highest", "r2 is at 101%", "r1 is at 85%"),
        ("lowest", "r1 is at 85%", "r2 is at 101%"),
        ("name", "r1 is at 85%", "r3 is at 93%"),
    ] {
        browser.click(&format!("#map-order [value={order}]"));
        browser.await_text("#live", "Live");

        browser.type_in("#map", &Key::Home);
        assert_has(browser.text("#map-label"), first);
        browser.type_in("#map", &Key::End);
        assert_has(browser.text("#map-label"), last);
    }
}

/// The label reads as in `n: n17 is idle`.
fn labelled_node(browser: &Browser) -> String {
    let label = browser.text("#map-label");
    let name = label
        .split_once(": ")
        .and_then(|(_, rest)| rest.split(' ').next());
    name.unwrap_or_default().to_owned()
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn the_label_names_the_node_that_opens_after_a_scroll_or_an_update() {
    let gateway = Setup::new().start_with("NodeName=n[1001-9999] State=IDLE");
    let browser = Browser::open(&gateway.url);
    browser.await_text("#totals", "8,999 in all");

    let await_other_than = |known: &str| {
        let is_other = |name: &String| name != known && !name.is_empty();
        wait_for("another label", || {
            Some(labelled_node(&browser)).filter(is_other)
        })
    };
    let assert_opens = |name: &str| {
        browser.await_text(".node h2", name);
        browser.type_in(".node [data-key=close]", &Key::Escape);
        browser.await_no(".node");
    };

    // The mouse stands still while other nodes come under it.
    browser.point_at("#map", 0.0, 0.0);
    let at_first = await_other_than("");
    browser.evaluate("document.querySelector('#map').scrollTop = 120");
    let after_scroll = await_other_than(&at_first);
    gateway.import("NodeName=n[1-7] State=IDLE").json();
    let after_update = await_other_than(&after_scroll);

    browser.click_in_place(1);
    assert_opens(&after_update);

    // The keyboard's cursor stays on its node.
    browser.point_at("#totals", 0.0, 0.0);
    browser.type_in("#map", &format!("{}{}", Key::Home, Key::Right));
    assert_eq!(labelled_node(&browser), "n2");
    gateway.import("NodeName=n0 State=IDLE").json();
    browser.await_text("#totals", "9,007 in all");

    assert_eq!(labelled_node(&browser), "n2");
    browser.type_in("#map", &Key::Enter);
    assert_opens("n2");
}
