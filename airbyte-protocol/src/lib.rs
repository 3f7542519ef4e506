//! The Airbyte protocol, as the platform really speaks it: messages, line I/O, specs and the command runner.

pub mod catalog;
pub mod command;
pub mod config;
pub mod failure;
pub mod files;
pub mod input;
pub mod json;
pub mod output;
pub mod secret;
pub mod slips;
pub mod spec;
pub mod state;
pub mod testing;
pub mod threads;

pub use catalog::{ConfiguredCatalog, ConfiguredStream, StreamId};
pub use failure::{Failure, FailureKind};
pub use secret::Secret;
