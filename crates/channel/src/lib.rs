//! The channel between the ranks of one step, and its checkpoint rounds. Nothing here does I/O.
//!
//! A [`Node`] on each agent carries its ranks' messages, and keeps each until its rank has received
//! it. The gateway holds the step's [`Rounds`], repeats them to the nodes, and hears their
//! [`Answer`]s. A round has three phases:
//!
//! 1. **Counting.** Each node closes its ranks' gates, and answers with their highest count of `due`.
//!    The first `due` that no rank has reached becomes the one that says yes.
//! 2. **Saving.** Each rank saves there, and goes on. As in Chandy and Lamport's snapshot, a message
//!    that was sent before its sender's save and received after its receiver's is logged. One that
//!    was sent after the sender's save is withheld until the receiver's, since a restart sends it
//!    again. A node answers once its ranks have saved and all that they sent before has arrived.
//! 3. **Copying.** Each node adds the logs to its ranks' [`part`]s, and copies them to a partner.

mod node;
pub mod part;
mod rounds;
#[cfg(test)]
mod tests;

pub use node::{Envelope, Node, Ports, Saved, Transit, Violation};
pub use part::Part;
pub use rounds::{Answer, Decision, Phase, Round, Rounds, Standing, Verdict};
