//! The state of a Slurm site.

use std::sync::Arc;

use wikigate_core::job::{Licence, Reservation, Site};

use crate::Limits;

/// All that decides whether a job can start, besides the jobs and the nodes.
#[derive(Debug, Clone, Default)]
pub struct Conditions {
    pub site: Arc<Site>,
    /// The site's own, without the gate's and the fences.
    pub reservations: Arc<[Reservation]>,
    pub licences: Arc<[Licence]>,
    pub limits: Arc<Limits>,
    /// The partitions that Slurm schedules by itself.
    pub exempt: Vec<String>,
    /// `job_submit.lua` gives new jobs the gate, so any other job should have it too.
    pub has_rules: bool,
}

impl Conditions {
    /// Whether the scheduler, and not Slurm, decides when a job of these partitions starts.
    pub fn is_managed(&self, partitions: &[String]) -> bool {
        partitions.iter().any(|name| !self.exempt.contains(name))
    }
}
