//! A gateway between a cluster and those who ask about it.
//!
//! Each group of modules imports only from the groups before it, and from the crates in `crates/`.
//! `docs/architecture.md` has the whole picture.

// The API's JSON, the settings, files to import, and the database.
pub mod api;
pub mod config;
pub mod files;
pub mod local_socket;
pub mod outbound;
pub mod store;

// The parts that hold the gateway's state.
pub mod service;

// What runs the jobs, and what pretends to.
pub mod backend;
pub mod demo;

// The front ends.
pub mod http;
pub mod socket;

// Programs.
pub mod client;
pub mod server;

pub mod cli;
