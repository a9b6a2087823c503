//! The node's health check, whose last result goes into each report.

use std::{path::PathBuf, time::Duration};

use tokio::{sync::watch, time::sleep};
use tracing::{info, warn};

use crate::{hook, membership::Membership};

const CHECK_WITHIN: Duration = Duration::from_secs(60);

pub(crate) struct HealthCheck {
    program: Option<PathBuf>,
    /// `None` until the first check has ended.
    pub result: watch::Sender<Option<Result<(), String>>>,
}

impl HealthCheck {
    pub fn new(program: Option<PathBuf>) -> Self {
        Self {
            result: watch::Sender::new(program.is_none().then_some(Ok(()))),
            program,
        }
    }

    /// Runs the check once in each report interval.
    pub async fn run(&self, membership: &Membership) {
        let Some(program) = &self.program else {
            return;
        };
        let variables = [("WIKIGATE_NODE", membership.name().to_string())];

        loop {
            let result = Some(hook::run(program, &variables, CHECK_WITHIN).await);
            if *self.result.borrow() != result {
                match &result {
                    Some(Err(why)) => warn!("the health check fails: {why}"),
                    _ => info!("the health check passes"),
                }
                self.result.send_replace(result);
            }

            sleep(membership.checked_in().await.assignment.report_interval).await;
        }
    }
}
