//! Jobs on the page, from a real Slurm.

use super::{Browser, MARKUP, views::assert_nothing_is_clipped};
use crate::support::{Setup, assert_has, gateway::TOKEN, slurm::Slurm, wait_until};

#[test]
#[ignore = "needs Slurm, Chromium and chromedriver"]
fn one_job_is_found_among_2000_and_then_held_released_and_cancelled() {
    let slurm = Slurm::start();
    slurm.submit(&["--array=1-1000", "--job-name=sweep"]);
    let wanted = slurm.submit(&[&format!("--job-name=Needle {MARKUP}"), "--ntasks=3"]);
    slurm.submit(&["--array=1-999", "--job-name=sweep"]);
    let gateway = slurm.behind(Setup::new()).start();

    let browser = Browser::open(&format!("{}/?view=jobs", gateway.url));
    browser.await_text("#refusal", "Sign in to see jobs");
    browser.sign_in(TOKEN);
    browser.await_text("#job-pages", "1–50 of 2,000 jobs");
    assert!(!browser.text("#jobs").contains("Needle"));

    browser.click("#job-pages [data-key=Next]");
    browser.await_text("#job-pages", "51–100 of");
    browser.click("#jobs th [data-key=CPUs]");
    browser.await_text("#jobs tbody tr", "Needle");

    browser.submit("#job-filters [name=search]", "needle");
    browser.await_text("#job-pages", "1 job");
    browser.click("#jobs td .link");
    browser.await_text(".job h2", &format!("Job {wanted}"));
    browser.await_text(".job .facts", "Why it waits");
    assert_has(browser.text(".job .facts"), MARKUP);

    for (command, state) in [
        ("hold", "hold"),
        ("release", "idle"),
        ("cancel", "cancelled"),
    ] {
        browser.click(&format!(".job [data-key={command}]"));
        browser.click(".action [type=submit]");
        browser.await_no(".action");
        browser.await_text(".job .facts .state", state);
        browser.await_text(".job .history li", command);
    }
    assert_eq!(slurm.show(&wanted, "%T"), "CANCELLED");
}

#[test]
#[ignore = "needs Slurm, Chromium and chromedriver"]
fn a_node_leads_to_its_jobs_and_a_job_to_its_nodes() {
    let slurm = Slurm::start();
    let gateway = slurm.behind(Setup::new()).start();
    let job = slurm.submit(&["--partition=own", "--nodelist=n3", "--job-name=resident"]);
    wait_until("the job to run", || slurm.show(&job, "%T") == "RUNNING");

    let browser = Browser::on_a_phone(&gateway.url);
    browser.sign_in(TOKEN);
    browser.go_to(&format!("{}/?view=jobs&node=n3", gateway.url));
    browser.await_text(".node .related", "resident");
    assert_nothing_is_clipped(&browser);

    browser.click(".node .related .link");
    browser.await_text(".job .facts", "n3");
    assert_nothing_is_clipped(&browser);

    browser.click(".job .facts .link");
    browser.await_text("#totals", "1 in all");
    assert_has(browser.text("#groups"), "n3");

    browser.click("#views [value=use]");
    browser.await_text("#users", "daemon");
}
