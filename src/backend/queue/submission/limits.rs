//! The site's default partition, and its partitions' times.

use wikigate_core::job::{Elapsed, Request, TimeLimit};

use super::flaws::Flaws;
use crate::{api::Submission, config::Settings};

/// Leaves the request with the partitions that allow the job's time, and returns that in seconds.
pub(super) fn apply(
    settings: &Settings,
    submission: &Submission,
    request: &mut Request,
    flaws: &mut Flaws,
) -> Option<u64> {
    if request.partitions.is_empty() {
        request
            .partitions
            .extend(settings.default_partition.clone());
    }

    let first = request.partitions.first();
    let times = first.and_then(|name| settings.partitions.get(name));
    let default = times.and_then(|times| times.default_time.or(times.max_time)?.finite());
    let default = default.filter(|_| !submission.no_time_limit).map(u64::from);
    let seconds = flaws.positive("time_limit_seconds", submission.time_limit_seconds);
    let seconds = seconds.or(default);

    let passed_limit = |name: &String| {
        let most = settings
            .partitions
            .get(name)?
            .max_time
            .and_then(TimeLimit::finite)?;
        (seconds.unwrap_or(u64::MAX) > most.into()).then_some(Elapsed(most.into()))
    };
    if request
        .partitions
        .iter()
        .any(|name| passed_limit(name).is_none())
    {
        request
            .partitions
            .retain(|name| passed_limit(name).is_none());
    }
    for name in &request.partitions {
        if let Some(most) = passed_limit(name) {
            flaws.add(format!(
                "--time: the partition {name} allows at most {most}"
            ));
        }
    }
    seconds
}
