//! The back ends that run jobs. Each implements [`crate::service::jobs::Backend`].

pub mod queue;
mod slurm;

use std::sync::Arc;

use self::queue::Queue;
use crate::service::Services;

/// Gives the `Jobs` service the back end that the settings ask for, if any. Returns it if it is the
/// gateway's own queue, which also takes submissions.
pub fn attach(services: &Services, has_scheduler: bool) -> Option<Arc<Queue>> {
    let settings = &services.settings;
    if settings.slurm {
        services.jobs.attach(None, |handles| {
            Arc::new(slurm::SlurmBackend::new(settings.clone(), handles))
        });
    }

    let mut queue = None;
    if settings.queue {
        // The agents' links go to the replica that hears their reports.
        services
            .jobs
            .attach(Some(services.fleet.lease()), |handles| {
                queue
                    .insert(Arc::new(Queue::new(services, handles, has_scheduler)))
                    .clone()
            });
    }
    queue
}
