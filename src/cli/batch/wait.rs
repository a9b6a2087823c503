//! `submit --wait`.

use std::{thread::sleep, time::Duration};

use anyhow::Result;

use crate::{
    api::JobEnd,
    client::{Client, RequestError},
};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// Waits through restarts of the gateway. Returns the job's exit status, or the highest of an array's.
pub(super) fn for_end(client: &Client, id: &str) -> Result<u8> {
    let mut pause = FIRST_PAUSE;
    loop {
        match client.json(client.get(&["v1", "jobs", id, "end"])) {
            Ok(JobEnd {
                status: Some(status),
            }) => return Ok(status),
            Ok(JobEnd { status: None }) => {}
            Err(error) if error.downcast_ref().is_some_and(RequestError::may_pass) => {}
            Err(error) => return Err(error),
        }

        sleep(pause);
        pause = (pause + pause / 8).min(LONGEST_PAUSE);
    }
}
