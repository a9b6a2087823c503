//! The commands that put jobs on the gateway's own queue, with sbatch's and srun's options.

mod directives;
mod inherited;
mod new_job;
mod options;
mod run;
mod step_name;
mod submit;

pub(super) use options::megabytes;
pub(super) use run::Run;
pub(super) use submit::Submit;
