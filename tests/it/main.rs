//! Every test, in one binary. Those that need more than Rust are ignored, with what they need; `.ci/run` runs them all.

/// Runs functions that take a `Setup` as tests, once on each database.
macro_rules! on_both_databases {
    ($($test:ident),+ $(,)?) => {
        mod sqlite {
            $(#[test] fn $test() { super::$test(crate::support::Setup::new()) })+
        }
        mod postgres {
            $(#[test] #[ignore = "needs PostgreSQL"] fn $test() { super::$test(crate::support::Setup::on_postgres()) })+
        }
    };
}

mod access;
mod agents;
mod api;
mod checkpoints;
mod cli;
mod clusters;
mod dashboard;
mod doctor;
mod faults;
mod formats;
mod grafana;
mod job_control;
mod limits;
mod pooler;
mod queue;
mod replicas;
mod route;
mod settings;
mod slurm;
mod slurm_conf;
mod socket;
mod store;
mod support;
mod tools;
mod trend;

const CLUSTER: &str = "\
NodeName=DEFAULT State=IDLE TmpDisk=500
NodeName=tux[1-12] CPUs=8 RealMemory=16000 Features=ib
NodeName=gpu[01-02] CPUs=32 RealMemory=64000 Gres=gpu:a100:4 Features=ib,nvlink
PartitionName=batch Nodes=tux[1-12]
PartitionName=debug Nodes=tux[1-2]
PartitionName=gpu Nodes=gpu[01-02]
";
