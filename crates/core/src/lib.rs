//! wikigate's rules, as plain functions and types. Nothing here does I/O or reads a clock: the time is an argument.

pub mod actor;
pub mod byte_string;
pub mod hostlist;
pub mod import;
pub mod inventory;
pub mod job;
pub mod route;
pub mod time;
pub mod wiki;
