//! The back ends that run jobs. Each implements [`crate::service::jobs::Backend`].

mod slurm;

use std::sync::Arc;

use crate::service::Services;

/// Gives the `Jobs` service the back end that the settings ask for, if any.
pub fn attach(services: &Services) {
    let settings = &services.settings;
    if settings.slurm {
        services.jobs.attach(None, |handles| {
            Arc::new(slurm::SlurmBackend::new(settings.clone(), handles))
        });
    }
}
