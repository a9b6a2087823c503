//! The codes for a start that is refused: -910 less the number that Slurm 16.05 gave the job's reason.

use std::fmt::Display;

use crate::{
    job::{PendingReason, placement::PlacementError},
    wiki::{Code, Refusal},
};

const NO_REASON: i32 = 0;
const DEPENDENCY: i32 = 2;
const RESOURCES: i32 = 3;
const PARTITION_NODE_LIMIT: i32 = 4;
const PARTITION_TIME_LIMIT: i32 = 5;
const PARTITION_DOWN: i32 = 6;
const HELD: i32 = 8;
const BEGIN_TIME: i32 = 9;
const ASSOCIATION_LIMIT: i32 = 12;
const RESERVATION: i32 = 14;
const NODES_NOT_AVAILABLE: i32 = 15;
const HELD_BY_USER: i32 = 16;
const BAD_CONSTRAINTS: i32 = 20;
const QOS_LIMIT: i32 = 30;
const CLEANING: i32 = 34;
const DEPENDENCY_NEVER_SATISFIED: i32 = 38;
const ARRAY_TASK_LIMIT: i32 = 71;

const LIMITS: [(&str, i32); 17] = [
    ("Licenses", 10),
    ("QOSGrpCpuLimit", 39),
    ("QOSGrpJobsLimit", 42),
    ("QOSMaxCpuPerJobLimit", 47),
    ("QOSMaxWallDurationPerJobLimit", 50),
    ("QOSMaxCpuPerUserLimit", 51),
    ("QOSMaxJobsPerUserLimit", 52),
    ("AssocGrpCpuLimit", 56),
    ("AssocGrpJobsLimit", 59),
    ("AssocGrpMemLimit", 60),
    ("AssocMaxJobsLimit", 64),
    ("AssocMaxCpuPerJobLimit", 65),
    ("AssocMaxWallDurationPerJobLimit", 68),
    ("AssocGrpGRES", 98),
    ("QOSGrpGRES", 143),
    ("QOSMaxGRESPerUser", 148),
    ("MaxJobsPerAccount", 175),
];

pub fn refusal_for_hold(hold: &PendingReason, text: impl Display) -> Refusal {
    let reason = match hold {
        PendingReason::Owner => HELD_BY_USER,
        PendingReason::Administrator | PendingReason::NotAdopted | PendingReason::Fault(_) => HELD,
        PendingReason::Dependency => DEPENDENCY,
        PendingReason::DependencyNeverSatisfied => DEPENDENCY_NEVER_SATISFIED,
        PendingReason::BeginTime => BEGIN_TIME,
        PendingReason::ArrayLimit(_) => ARRAY_TASK_LIMIT,
        PendingReason::PartitionDown => PARTITION_DOWN,
        PendingReason::PartitionTimeLimit => PARTITION_TIME_LIMIT,
        PendingReason::PartitionNodeLimit => PARTITION_NODE_LIMIT,
        PendingReason::NeedsReservation | PendingReason::Reserved => RESERVATION,
        PendingReason::NoNodes => NODES_NOT_AVAILABLE,
        PendingReason::Requeuing => CLEANING,
        PendingReason::Limit(name) => limit_number(name),
        _ => NO_REASON,
    };
    not_started(reason, text)
}

pub fn refusal_for_misfit(placement_error: &PlacementError) -> Refusal {
    let reason = match placement_error {
        // wiki2 refused these itself, without asking Slurm.
        PlacementError::NoSuchNode(_)
        | PlacementError::Foreign(_)
        | PlacementError::OutOfService(..) => {
            return Code::Failed.because(placement_error);
        }
        PlacementError::Reserved(_) => RESERVATION,
        _ if placement_error.is_lack_of_room() => RESOURCES,
        _ => BAD_CONSTRAINTS,
    };
    not_started(reason, placement_error)
}

fn limit_number(name: &str) -> i32 {
    match LIMITS.iter().find(|(known, _)| *known == name) {
        Some((_, number)) => *number,
        None if name.starts_with("QOS") => QOS_LIMIT,
        None => ASSOCIATION_LIMIT,
    }
}

fn not_started(reason: i32, text: impl Display) -> Refusal {
    Refusal {
        code: -910 - reason,
        text: text.to_string(),
    }
}
