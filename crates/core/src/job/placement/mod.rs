//! One model of what a job takes, and where it fits.
//!
//! [`FreeResources`] is what each node has free. A [`Demand`] is a job's request under the rules of one partition, and gives
//! what the job would take on a node. Offers to a scheduler, holds, and the check of a start are all made from these two.

mod bisect;
mod demand;
mod forecast;
mod free_resources;
mod layout;
mod search;
#[cfg(test)]
mod tests;

pub use demand::{Demand, NodeRequest};
pub use forecast::{Forecast, Question};
pub use free_resources::{Fit, FreeResources, NodeClass, Room, When};
pub use layout::{Layout, PlacementError};
