//! The dashboard, in headless Chromium.

use std::{
    net::TcpStream,
    process::{Command, Stdio},
};

use fantoccini::{Client, ClientBuilder, Locator, key::Key};
use hyper_util::client::legacy::connect::HttpConnector;
use serde_json::json;
use tokio::runtime::Runtime;

use crate::{
    CLUSTER,
    support::{Process, Setup, assert_has, gateway::TOKEN, spare_port, wait_for, wait_until},
};

const MARKUP: &str = "<script>document.title='run'</script><img src=x>";

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn an_operator_filters_drains_and_sees_changes_as_they_happen() {
    let mut gateway = Setup::new().start_with(CLUSTER);
    let browser = Browser::open(&gateway.url);
    browser.await_text("#groups", "tux[3-12]");

    browser.type_in(
        "#filters input[name=feature]",
        &format!("nvlink{}", Key::Enter),
    );
    browser.await_text("#totals", "2 in all");
    assert!(!browser.text("#groups").contains("tux"));
    assert_has(browser.evaluate("location.search"), "feature=nvlink");

    browser.click("#sign");
    browser.type_in("#token input", &format!("{TOKEN}{}", Key::Enter));
    browser.click("#selection [data-key=drain]");
    browser.type_in(
        "#act input[name=reason]",
        &format!("{MARKUP}{}", Key::Enter),
    );
    browser.await_text("#problems", MARKUP);
    assert_eq!(gateway.hostlist("state=drained"), "gpu[01-02]");

    browser.type_in("#map", &format!("{}{}", Key::End, Key::Enter));
    browser.await_text("#detail-title", "gpu02");
    browser.await_text("#detail-body ol", MARKUP);
    assert_eq!(
        browser.evaluate(
            "document.title + document.querySelectorAll('body script, img[src=x]').length"
        ),
        "wikigate0"
    );

    gateway.drain("gpu02", "told by another").json();
    browser.await_text("#detail-body dl", "told by another");
    gateway.process.kill();
    browser.await_text("#banner", "Not updated since");
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn a_link_holds_its_filters_and_closed_reads_ask_for_a_token() {
    let gateway = Setup::new().set("open_reads", false).start_with(CLUSTER);
    let browser = Browser::open(&format!("{}/?partition=debug", gateway.url));
    browser.await_text("#banner", "Sign in to see this cluster");
    browser.click("#sign");
    browser.type_in("#token input", &format!("{TOKEN}{}", Key::Enter));
    browser.await_text("#groups", "tux[1-2]");
    assert!(!browser.text("#groups").contains("gpu"));
    browser.type_in(
        "#filters input[name=nodes]",
        &format!("tux[2-{}", Key::Enter),
    );
    browser.await_text("#filter-error", "unbalanced");
}

struct Browser {
    client: Client,
    runtime: Runtime,
    _driver: Process,
}

impl Browser {
    fn open(url: &str) -> Self {
        let (port, runtime) = (spare_port(), Runtime::new().unwrap());
        let driver = Process::spawn(
            Command::new("chromedriver")
                .arg(format!("--port={port}"))
                .stdout(Stdio::null()),
        );
        wait_until("chromedriver", || {
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        let quiet = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --window-size=1400,1000";
        let flags: Vec<_> = quiet
            .split(' ')
            .chain(
                rustix::process::geteuid()
                    .is_root()
                    .then_some("--no-sandbox"),
            )
            .collect();
        let client = runtime.block_on(async {
            let mut builder = ClientBuilder::new(HttpConnector::new());
            builder.capabilities(
                [("goog:chromeOptions".to_owned(), json!({"args": flags}))]
                    .into_iter()
                    .collect(),
            );
            builder
                .connect(&format!("http://127.0.0.1:{port}"))
                .await
                .unwrap()
        });
        let browser = Self {
            client,
            runtime,
            _driver: driver,
        };
        browser.runtime.block_on(browser.client.goto(url)).unwrap();
        browser
    }

    fn evaluate(&self, expression: &str) -> String {
        let value = self
            .runtime
            .block_on(
                self.client
                    .execute(&format!("return {expression}"), Vec::new()),
            )
            .unwrap();
        value.as_str().unwrap_or_default().to_owned()
    }

    fn text(&self, selector: &str) -> String {
        self.evaluate(&format!("document.querySelector({selector:?})?.innerText"))
    }

    #[track_caller]
    fn await_text(&self, selector: &str, part: &str) {
        wait_until(&format!("{part:?} in {selector}"), || {
            self.text(selector).contains(part)
        });
    }

    #[track_caller]
    fn click(&self, selector: &str) {
        wait_for(selector, || {
            self.runtime
                .block_on(async {
                    self.client
                        .find(Locator::Css(selector))
                        .await?
                        .click()
                        .await
                })
                .ok()
        });
    }

    #[track_caller]
    fn type_in(&self, selector: &str, keys: &str) {
        wait_for(selector, || {
            self.runtime
                .block_on(async {
                    self.client
                        .find(Locator::Css(selector))
                        .await?
                        .send_keys(keys)
                        .await
                })
                .ok()
        });
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.runtime.block_on(self.client.clone().close());
    }
}
