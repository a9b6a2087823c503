//! The demo, in which every view shows something.

use std::{
    io::{BufRead, BufReader},
    process::Stdio,
};

use super::{Browser, views::assert_nothing_is_clipped};
use crate::support::{Process, Setup, assert_has, gateway::TOKEN, wait_until};

struct Demo {
    _process: Process,
    _setup: Setup,
    /// The one for an operator, and the one for a user.
    links: Vec<String>,
}

impl Demo {
    fn start() -> Self {
        let setup = Setup::new();
        let mut command = setup.command(&["serve", "--demo", "--wiki", "127.0.0.1:0"]);
        command.env("TMPDIR", setup.path("")).stderr(Stdio::null());
        let mut process = Process::spawn(command.stdout(Stdio::piped()));

        let lines = BufReader::new(process.0.stdout.take().unwrap()).lines();
        let greeting = lines
            .map(Result::unwrap)
            .take_while(|line| !line.starts_with("Try:"));
        let links = greeting.filter_map(|line| Some(line.rsplit_once(' ')?.1.to_owned()));

        Self {
            links: links.filter(|link| link.contains("#token=")).collect(),
            _process: process,
            _setup: setup,
        }
    }

    fn url(&self, query: &str) -> String {
        format!("{}?{query}", self.links[0].split_once('#').unwrap().0)
    }
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn the_demos_link_signs_in_and_every_view_shows_something() {
    let demo = Demo::start();
    assert!(
        !demo.links.concat().contains(TOKEN),
        "the site's own token is printed"
    );

    for open in [Browser::open, Browser::on_a_phone] {
        let browser = open(&demo.links[0]);
        browser.await_text("#sign", "Sign out demo-operator");
        browser.await_text("#demo", "invented");
        assert_eq!(browser.evaluate("location.hash"), "");

        for (query, selector, text) in [
            ("colour=load", "#map-scale", "to 125%"),
            ("node=tux040", ".node .history", "Power feed B"),
            ("view=jobs&state=running", "#jobs", "train-model"),
            ("view=jobs&outcome=timeout", "#jobs tbody tr", "timed out"),
            ("view=jobs&job=1001", ".job .history", "end-job"),
            ("view=use&period=week", "#outage-chart", "Most down: 102"),
            ("view=use&period=hour", "#outage-chart", "Most down: 46"),
            ("view=use&by=account", "#report", "chemistry"),
        ] {
            browser.go_to(&demo.url(query));
            browser.await_text(selector, text);
            assert_nothing_is_clipped(&browser);
        }
    }
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn a_reason_to_wait_is_in_words_and_leads_to_its_jobs() {
    let demo = Demo::start();
    let browser = Browser::open(&demo.links[1]);
    browser.await_text("#own-jobs [aria-pressed=true]", "My jobs");

    browser.click("#views [value=use]");
    browser.click("#reasons [data-key='it waits for another job']");
    browser.await_text("#job-pages", "6 jobs");
    assert_has(browser.text("#jobs tbody tr"), "_5");

    // A task of an array is controlled like any job.
    browser.click("#jobs td .link");
    browser.click(".job [data-key=cancel]");
    browser.click(".action [type=submit]");
    browser.await_text(".job .facts .state", "cancelled");
    browser.await_text("#job-pages", "5 jobs");
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn a_job_that_ended_days_ago_is_found_by_a_search() {
    let demo = Demo::start();
    let browser = Browser::open(&demo.links[0]);
    browser.click("#views [value=jobs]");
    browser.await_text("#job-scope", "ended earlier");

    browser.submit("#job-filters [name=search]", "1001");
    wait_until("the job", || browser.text("#jobs td").starts_with("1001"));
}
