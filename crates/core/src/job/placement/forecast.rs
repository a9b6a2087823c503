//! When a job could start, going by the running jobs alone.

use super::{Rooms, When};
use crate::{
    inventory::Node,
    job::{Forecast, Job, JobList},
    time::UnixSeconds,
};

/// The first moment from `earliest` on at which the job fits on some of `nodes`, if each running job uses all of its
/// time. Other waiting jobs do not count, since their order is the scheduler's affair.
pub fn forecast<'a>(
    job: &Job,
    nodes: impl IntoIterator<Item = &'a Node>,
    jobs: &'a JobList,
    earliest: UnixSeconds,
) -> Option<Forecast> {
    let nodes: Vec<_> = nodes.into_iter().collect();
    let layout_at = |time| Rooms::later(&nodes, jobs, time, time).place(job, When::Now, time);

    let job_ends = jobs.jobs().filter_map(Job::latest_end);
    let mut job_ends: Vec<_> = job_ends.filter(|end| *end > earliest).collect();
    job_ends.sort_unstable();
    job_ends.dedup();

    let reservation_ends = jobs
        .reservations
        .iter()
        .map(|reservation| reservation.ends_at);
    let mut openings: Vec<_> = reservation_ends.filter(|end| *end > earliest).collect();
    openings.push(earliest);
    openings.sort_unstable();

    // With the reservations taken as they stand at one opening, room only grows, so it can be searched by halves.
    let first_from = |opening: UnixSeconds| {
        let mut times = vec![opening];
        times.extend(job_ends.iter().filter(|end| **end > opening));

        let has_no_room = |time: &UnixSeconds| {
            let rooms = Rooms::later(&nodes, jobs, *time, opening);
            rooms.place(job, When::Now, opening).is_none()
        };
        let time = *times.get(times.partition_point(has_no_room))?;
        Some((time, layout_at(time)?))
    };

    let found = openings.into_iter().filter_map(first_from);
    let (starts_at, layout) = found.min_by_key(|(time, _)| *time)?;
    Some(Forecast {
        starts_at,
        tasks: layout.allocation.tasks(),
        nodes: layout.allocation.hostlist(),
    })
}
