//! The commands that put jobs on the gateway's own queue, with sbatch's and srun's options.

mod batch_options;
mod begin;
mod directives;
mod export;
mod inherited;
mod new_job;
mod options;
mod run;
mod script;
mod submit;
mod values;
mod wait;

pub(super) use run::Run;
pub(super) use submit::Submit;
pub(super) use values::megabytes;
