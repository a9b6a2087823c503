//! The variables that describe a step and its ranks, for scripts and for each MPI.

use std::{ops::Range, path::Path};

use wikigate_pmi::{Mapping, Rank};
use wikigate_rank::protocol::SOCKET_VARIABLE;
use wikigate_wire::launch::Ranks;

use crate::launch::{
    channel,
    shim::{Setup, environment::Environment},
};

/// The beginnings of the names by which a process would take itself for a rank of some step.
const IDENTITY_PREFIXES: [&str; 16] = [
    "FLUX_JOB_ID",
    "FLUX_PMI_",
    "PMIX_BFROP_",
    "PMIX_DSTORE_",
    "PMIX_GDS_",
    "PMIX_HOSTNAME",
    "PMIX_ID",
    "PMIX_NAMESPACE",
    "PMIX_PTL_",
    "PMIX_RANK",
    "PMIX_SECURITY_",
    "PMIX_SERVER_",
    "PMIX_SYSTEM_",
    "PMIX_VERSION",
    "SLURM_LAUNCH_",
    "SLURM_STEP",
];

/// Open MPI's files are removed with the step, and two agents on one machine do not share them.
const OPEN_MPI_FOLDERS: [&str; 3] = [
    "OMPI_MCA_btl_sm_backing_directory",
    "OMPI_MCA_btl_vader_backing_directory",
    "OMPI_MCA_orte_tmpdir_base",
];

/// For a job or a step that a rank has asked for.
pub(in crate::launch::shim) fn forget_outer_step(environment: &mut Environment) {
    if environment.get("SLURM_STEP_ID").is_some() {
        for name in OPEN_MPI_FOLDERS {
            environment.remove(name);
        }
    }

    environment.0.retain(|name, _| {
        let name = name.as_encoded_bytes();
        let mut prefixes = IDENTITY_PREFIXES.iter();
        !prefixes.any(|prefix| name.starts_with(prefix.as_bytes()))
    });
}

pub(super) fn describe_step(
    environment: &mut Environment,
    setup: &Setup,
    ranks: &Ranks,
    mapping: &Mapping,
) {
    let ticket = &setup.ticket;
    let options = &ranks.options;
    let local_ranks = mapping.ranks_on(ticket.position);

    let socket = channel::socket_name(&setup.launch, ticket.position);
    environment.set(SOCKET_VARIABLE, socket);
    environment.set("WIKIGATE_JOB_LOCAL_SIZE", local_ranks.len());

    let mut set = |names: &[&str], value: &dyn ToString| {
        for name in names {
            environment.set(name, value.to_string());
        }
    };
    set(&["SLURM_STEP_ID", "SLURM_STEPID"], &options.number);
    set(&["SLURM_STEP_NODELIST"], &ranks.hostlist);
    set(
        &["SLURM_STEP_NUM_NODES", "SLURM_NNODES"],
        &mapping.counts().count(),
    );
    set(
        &["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS", "SLURM_NPROCS"],
        &mapping.size(),
    );
    set(
        &["SLURM_STEP_TASKS_PER_NODE", "SLURM_TASKS_PER_NODE"],
        mapping,
    );
    set(&["SLURMD_NODENAME"], &setup.node);
    set(&["SLURM_NODEID"], &ticket.position);
    set(&["SLURM_GTIDS"], &listed(local_ranks));
    set(&["SLURM_CPUS_ON_NODE"], &ticket.cpu_count);

    if let Some(count) = options.cpus_per_task {
        set(&["SLURM_CPUS_PER_TASK"], &count);
    }
    if let Some(name) = &options.name {
        set(&["SLURM_JOB_NAME"], name);
    }
    if let Some(address) = options.first_address {
        set(&["SLURM_LAUNCH_NODE_IPADDR"], &address);
    }
    if !ticket.gpus.is_empty() {
        set(&["SLURM_STEP_GPUS"], &listed(ticket.gpus.iter().copied()));
        set(&["SLURM_GPUS_ON_NODE"], &ticket.gpus.len());
    }
}

/// What differs between the ranks of a node.
pub(super) fn describe_rank(
    rank: Rank,
    local_ranks: &Range<Rank>,
    gpus: Option<&[u32]>,
) -> Environment {
    let mut environment = Environment(Default::default());
    let local_rank = rank - local_ranks.start;

    environment.set("SLURM_PROCID", rank);
    environment.set("SLURM_LOCALID", local_rank);
    environment.set("WIKIGATE_JOB_LOCAL_RANK", local_rank);
    if let Some(gpus) = gpus {
        let on_node = listed(gpus.iter().copied());
        environment.set("CUDA_VISIBLE_DEVICES", &on_node);
        environment.set("ROCR_VISIBLE_DEVICES", &on_node);
        environment.set("HIP_VISIBLE_DEVICES", listed(0..gpus.len() as u32));
    }
    environment
}

pub(super) fn name_open_mpi_folders(environment: &mut Environment, folder: &Path) {
    for name in OPEN_MPI_FOLDERS {
        environment.set_bytes(name, folder);
    }
}

/// `library` is the descriptor of the PMI library that Open MPI 4 loads.
pub(super) fn offer_pmi(environment: &mut Environment, ranks: &Ranks, size: u32, library: i32) {
    environment.set("PMI_SIZE", size);
    environment.set("FLUX_PMI_LIBRARY_PATH", format!("/proc/self/fd/{library}"));
    if ranks.spawner.is_some() {
        environment.set("PMI_SPAWNED", 1);
    }
}

/// Without this, Open MPI 4 runs each rank as a job of its own. It names its shared memory after
/// the number, takes bit 15 for a mark of its own, and a low half of 0 for a daemon's job.
pub(super) fn name_open_mpi_job(environment: &mut Environment, step: u64) {
    environment.set("FLUX_JOB_ID", (step & 0x7fff_7ffe) | 1);
}

pub(super) fn offer_pmix(environment: &mut Environment) {
    // Ranks would otherwise fetch each other's addresses one by one, which is not served.
    environment.set("OMPI_MCA_pmix_base_collect_data", 1);

    // MPICH 5 aborts if it is offered both interfaces, unless it is told which to take.
    let choice = "MPIR_CVAR_PMI_VERSION";
    if environment.get("PMI_SIZE").is_some() && environment.get(choice).is_none() {
        environment.set(choice, 1);
    }
}

/// An MPI that speaks only PMIx would run each rank as a job of its own, and succeed. This makes it
/// fail at once, with a message that quotes the cause.
pub(super) fn refuse_pmix(environment: &mut Environment, cause: &str) {
    let cause = cause.replace(
        |character: char| !character.is_ascii_alphanumeric() && character != '.',
        "-",
    );
    environment.set("PMIX_MCA_gds", format!("none-because-{cause}"));
}

fn listed(numbers: impl Iterator<Item = u32>) -> String {
    Vec::from_iter(numbers.map(|number| number.to_string())).join(",")
}
