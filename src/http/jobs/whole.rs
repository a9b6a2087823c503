//! The list of all jobs with all their fields, from text that is kept for each job.

use std::sync::Mutex;

use bytes::Bytes;
use wikigate_core::{
    job::{
        Job, JobList,
        texts::{Draft, Form, JobTexts},
    },
    time::UnixSeconds,
};
use wikigate_host::lock;

use crate::api::{self, elapsed_seconds, seconds_between, waiting_seconds};

pub struct WholeList(Mutex<JobTexts<JsonForm>>);

impl Default for WholeList {
    fn default() -> Self {
        Self(Mutex::new(JobTexts::new(JsonForm)))
    }
}

impl WholeList {
    /// The members of the JSON array, with commas between them. Each piece is made only when it is asked for.
    pub(super) fn pieces(
        &self,
        jobs: &JobList,
        now: UnixSeconds,
    ) -> impl Iterator<Item = Bytes> + use<> {
        let fill = move |since: &UnixSeconds, text: &mut Vec<u8>| {
            let seconds = seconds_between(*since, now);
            text.extend_from_slice(itoa::Buffer::new().format(seconds).as_bytes());
        };

        let pieces = lock(&self.0).of(jobs).into_iter().enumerate();
        pieces.map(move |(index, piece)| {
            let first_comma = usize::from(index == 0);
            piece.filled(fill).slice(first_comma..)
        })
    }
}

/// A comma, and then the job as an [`api::TimedJob`].
struct JsonForm;

impl Form for JsonForm {
    /// The seconds from this time until now.
    type Gap = UnixSeconds;
    type Digest = ();

    fn write(&self, job: &Job, jobs: &JobList, draft: &mut Draft<UnixSeconds>) {
        draft.push(",");
        // A job has no map with odd keys, and memory takes all that is written to it.
        let _ = serde_json::to_writer(&mut draft.text, &api::Job::new(job, jobs));
        let _closing_brace = draft.text.pop();

        draft.push(",\"waiting_seconds\":");
        match job.started_at.or(job.ended_at) {
            Some(end) => draft.push(&waiting_seconds(job, end).to_string()),
            None => draft.leave_gap(job.submitted_at),
        }

        draft.push(",\"elapsed_seconds\":");
        match (
            job.started_at,
            job.ended_at.and_then(|end| elapsed_seconds(job, end)),
        ) {
            (None, _) => draft.push("null"),
            (Some(_), Some(seconds)) => draft.push(&seconds.to_string()),
            (Some(start), None) => draft.leave_gap(start),
        }
        draft.push("}");
    }

    fn digest(_: &[u8]) {}
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_what_encoding_each_job_gives() {
        let times = [
            (None, None),
            (Some(20), None),
            (Some(20), Some(50)),
            (None, Some(40)),
        ];
        let job = |(number, (start, end)): (u32, (Option<i64>, Option<i64>))| Job {
            id: number.into(),
            submitted_at: UnixSeconds(10),
            started_at: start.map(UnixSeconds),
            ended_at: end.map(UnixSeconds),
            ..Job::default()
        };
        let jobs = JobList {
            all: (0..300).zip(times.into_iter().cycle()).map(job).collect(),
            ..JobList::default()
        };

        let whole = WholeList::default();
        for now in [5, 99, 1000].map(UnixSeconds) {
            let each = jobs.jobs().map(|job| api::TimedJob::new(job, &jobs, now));
            let expected = serde_json::to_string(&each.collect::<Vec<_>>()).unwrap();

            let text: Vec<u8> = whole.pieces(&jobs, now).flatten().collect();
            assert_eq!(format!("[{}]", String::from_utf8_lossy(&text)), expected);
        }
    }
}
