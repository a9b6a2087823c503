//! One model of what a job takes, and where it fits.
//!
//! [`Rooms`] is what each node has free. A [`Demand`] is a job's request under the rules of one partition, and gives
//! what the job would take on a node. Offers to a scheduler, holds, and the check of a start are all made from these two.

mod demand;
mod forecast;
mod layout;
mod rooms;
mod search;
#[cfg(test)]
mod tests;

pub use demand::{Demand, Portion};
pub use forecast::{Forecast, Question};
pub use layout::{Layout, Misfit};
pub use rooms::{Fit, Kind, Room, Rooms, When};
