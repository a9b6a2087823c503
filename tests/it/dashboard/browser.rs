//! Drives Chromium through chromedriver, with real clicks and keys.

use std::{
    net::TcpStream,
    process::{Command, Stdio},
};

use fantoccini::{
    Client, ClientBuilder, Locator,
    actions::{InputSource, MOUSE_BUTTON_LEFT, MouseActions, PointerAction},
    elements::Element,
    error::CmdError,
    key::Key,
};
use hyper_util::client::legacy::connect::HttpConnector;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::support::{Process, gateway::TOKEN, spare_port, wait_for, wait_until};

/// A name for this machine that, unlike `localhost`, Chromium does not count as secure.
pub const PLAIN_HOST: &str = "gateway.test";

const FLAGS: [&str; 8] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--window-size=1280,1000",
];

pub struct Browser {
    client: Client,
    runtime: Runtime,
    _driver: Process,
}

impl Browser {
    pub fn open(url: &str) -> Self {
        Self::open_with(url, json!({}))
    }

    pub fn signed_in(url: &str) -> Self {
        let browser = Self::open(url);
        browser.sign_in(TOKEN);
        browser
    }

    /// A desktop window cannot be made this narrow.
    pub fn on_a_phone(url: &str) -> Self {
        let screen = json!({"width": 390, "height": 844, "touch": false});
        Self::open_with(url, json!({"mobileEmulation": {"deviceMetrics": screen}}))
    }

    fn open_with(url: &str, mut options: Value) -> Self {
        let port = spare_port();
        let mut command = Command::new("chromedriver");
        let driver = Process::spawn(command.arg(format!("--port={port}")).stdout(Stdio::null()));
        wait_until("chromedriver", || {
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });

        let mut flags = FLAGS.map(str::to_owned).to_vec();
        flags.push(format!("--host-resolver-rules=MAP {PLAIN_HOST} 127.0.0.1"));
        if rustix::process::geteuid().is_root() {
            flags.push("--no-sandbox".into());
        }
        options["args"] = json!(flags);

        let runtime = Runtime::new().unwrap();
        let client = runtime.block_on(async {
            let mut builder = ClientBuilder::new(HttpConnector::new());
            builder.capabilities(
                [("goog:chromeOptions".to_owned(), options)]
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
        browser.go_to(url);
        browser
    }

    pub fn go_to(&self, url: &str) {
        self.runtime.block_on(self.client.goto(url)).unwrap();
    }

    #[track_caller]
    pub fn sign_in(&self, token: &str) {
        self.click("#sign");
        self.submit(".sign-in input", token);
        self.await_text("#sign", "Sign out ");
        self.await_no(".sign-in");
    }

    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.try_evaluate(expression).unwrap()
    }

    fn try_evaluate(&self, expression: &str) -> Result<Value, CmdError> {
        let script = format!("return {expression}");
        self.runtime
            .block_on(self.client.execute(&script, Vec::new()))
    }

    /// What a user can read in the element: nothing if it is hidden or absent.
    pub fn text(&self, selector: &str) -> String {
        let expression = format!(
            "[document.querySelector({selector:?})].find(e => e?.checkVisibility())?.innerText"
        );

        // A script fails while the page is being loaded again, and then there is nothing to read.
        let value = self.try_evaluate(&expression).unwrap_or_default();
        value.as_str().unwrap_or_default().replace('\u{a0}', " ")
    }

    pub fn count(&self, selector: &str) -> u64 {
        let expression = format!("document.querySelectorAll({selector:?}).length");
        self.evaluate(&expression).as_u64().unwrap()
    }

    pub fn query_string(&self) -> String {
        self.evaluate("decodeURIComponent(location.search)")
            .as_str()
            .unwrap()
            .to_owned()
    }

    #[track_caller]
    pub fn await_text(&self, selector: &str, part: &str) {
        wait_until(&format!("{part:?} in {selector}"), || {
            self.text(selector).contains(part)
        });
    }

    #[track_caller]
    pub fn await_no(&self, selector: &str) {
        wait_until(&format!("{selector} to go"), || self.count(selector) == 0);
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.with_element(selector, async |element| element.click().await);
    }

    #[track_caller]
    pub fn double_click(&self, selector: &str) {
        self.point_at(selector, 0.0, 0.0);
        self.click_in_place(2);
    }

    /// Moves the mouse to a point, in pixels from the middle of the element.
    #[track_caller]
    pub fn point_at(&self, selector: &str, x: f64, y: f64) {
        self.with_element(selector, async |element| {
            let duration = None;
            let motion = PointerAction::MoveToElement {
                element,
                duration,
                x,
                y,
            };
            self.client.perform_actions(mouse().then(motion)).await
        });
    }

    /// Presses and releases the button where the mouse is, so many times.
    pub fn click_in_place(&self, times: usize) {
        let button = MOUSE_BUTTON_LEFT;
        let mut actions = mouse();
        for _ in 0..times {
            actions = actions
                .then(PointerAction::Down { button })
                .then(PointerAction::Up { button });
        }
        self.runtime
            .block_on(self.client.perform_actions(actions))
            .unwrap();
    }

    #[track_caller]
    pub fn type_in(&self, selector: &str, keys: &str) {
        self.with_element(selector, async |element| element.send_keys(keys).await);
    }

    /// Replaces what a field holds, and presses Enter.
    #[track_caller]
    pub fn submit(&self, selector: &str, text: &str) {
        self.with_element(selector, async |element| element.clear().await);
        self.type_in(selector, &format!("{text}{}", Key::Enter));
    }

    /// Pastes into a field that is added to the page for the purpose.
    pub fn clipboard(&self) -> String {
        self.evaluate("document.body.append(document.createElement('textarea'))");
        self.type_in("body > textarea", &format!("{}v", Key::Control));

        let pasted = self.evaluate("document.querySelector('body > textarea').value");
        self.evaluate("document.querySelector('body > textarea').remove()");
        pasted.as_str().unwrap().to_owned()
    }

    /// Tries until it works, since the element may not be there yet, or may just have been redrawn.
    #[track_caller]
    fn with_element(&self, selector: &str, act: impl AsyncFn(Element) -> Result<(), CmdError>) {
        wait_for(selector, || {
            let attempt = async { act(self.client.find(Locator::Css(selector)).await?).await };
            self.runtime.block_on(attempt).ok()
        });
    }
}

fn mouse() -> MouseActions {
    MouseActions::new("mouse".into())
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the page reads:\n{}", self.text("body"));
        }
        if let Err(error) = self.runtime.block_on(self.client.clone().close()) {
            eprintln!("Chromium was not closed: {error}");
        }
    }
}
