//! Steps: a job's script, or one set of ranks, and how they are started down a tree of agents.
//!
//! The gateway writes one [`Launch`] for a step, and a [`Ticket`] for each of its nodes. A script
//! goes to the job's first node on that node's [link](crate::link). Ranks are started by
//! `wikigate run`, which is the root of their tree: it sends a [`Start`] to the first node of each
//! branch. The connections then carry [`Up`] and [`Down`] messages until the step is over.
//!
//! An agent does not keep such a connection. It sends [`Up::HandOver`], and gives the socket to the
//! step's supervisor, so that the step outlives the agent.

mod job;
mod step;

pub use job::*;
pub use step::*;
