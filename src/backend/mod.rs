//! The back ends that run jobs. Each implements [`crate::service::jobs::Backend`].

pub mod queue;
mod slurm;

use std::sync::Arc;

use self::queue::QueueBackend;
use crate::service::Services;

/// Gives the `Jobs` service the back end that the settings ask for, if any.
pub fn attach(services: &Services, has_scheduler: bool) {
    let settings = &services.settings;
    if settings.slurm {
        services.jobs.attach(None, |handles| {
            Arc::new(slurm::SlurmBackend::new(settings.clone(), handles))
        });
    }

    if settings.queue {
        // The agents' links go to the replica that hears their reports.
        services
            .jobs
            .attach(Some(services.fleet.lease()), |handles| {
                Arc::new(QueueBackend::new(services, handles, has_scheduler))
            });
    }
}
