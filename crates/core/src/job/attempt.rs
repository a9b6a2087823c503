use super::Job;

/// One execution of a job, once it is over. A job that ends without having started has one too.
#[derive(Debug, Clone, PartialEq)]
pub struct EndedAttempt {
    /// The job as this attempt left it. Its `restarts` is the attempt's number.
    pub job: Job,
    /// The job went back into the queue, so this was not its last attempt.
    pub is_requeued: bool,
    /// For this long the attempt was suspended, and held no CPUs.
    pub suspended_seconds: u64,
}
