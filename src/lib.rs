//! A gateway between a cluster and those who ask about it.
//!
//! Each group of modules imports only from the groups before it; `docs/architecture.md` has the whole picture.

// The rules, without I/O.
pub mod api;
pub mod hostlist;
pub mod import;
pub mod inventory;
pub mod job;
pub mod report;
pub mod route;
pub mod wiki;

// The outside: settings, files, listeners, the database and Slurm.
pub mod config;
pub mod files;
pub mod net;
pub mod slurm;
pub mod store;
pub mod trust;

// The only writer.
pub mod service;

// The front ends.
pub mod http;
pub mod socket;

// Programs.
pub mod agent;
pub mod client;
pub mod server;

pub mod cli;
