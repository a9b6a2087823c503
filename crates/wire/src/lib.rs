//! What the gateway and its agents say to each other.

pub mod broadcast;
pub mod enrolment;
pub mod message;
pub mod permit;
pub mod report;
pub mod trust;
