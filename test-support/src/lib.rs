//! Starts real servers and runs the connectors, for tests and for `cargo xtask`.
//!
//! Most tests use the [`shared`] servers under a [`unique_name`]. A test that needs other settings, or that stops its
//! server, starts its own. Slow tests go in a module named `full`, which only `cargo xtask test --full` runs.

mod bigquery;
mod catalog;
mod certificates;
mod connector;
mod managed_mongodb;
mod minio;
mod mongodb;
mod network;
mod pipeline;
mod postgres;
#[cfg(feature = "s3")]
pub mod s3;
mod server;
pub mod shared;
mod ssh;
mod tools;
pub mod torture;

use std::path::{Path, PathBuf};

pub use bigquery::{BigQueryServer, bigquery_analyzer, bigquery_settings};
pub use catalog::{SyncMode, configure, select_all};
pub use certificates::Certificates;
pub use connector::{Connector, Invocation, Outcome, Piped, Running, pipe, spawn_pipe};
pub use managed_mongodb::{ManagedMongoDb, ManagedService};
pub use minio::{MinioServer, S3Address};
pub use mongodb::{MongoAddress, MongoBuilder, MongoServer, source_config};
pub use network::{Mishap, Network};
pub use pipeline::Pipeline;
pub use postgres::{PostgresAddress, PostgresBuilder, PostgresServer};
pub use server::free_port;
pub use ssh::SshServer;
pub use tools::Tools;

/// A database or schema name that no other test uses, and that the destination's naming leaves as it is.
pub fn unique_name(prefix: &str) -> String {
    let suffix: String = std::iter::repeat_with(fastrand::lowercase).take(10).collect();
    format!("{prefix}_{suffix}")
}

/// Checks a file under `spec/` against what the code gives. With `UPDATE_SPEC` set, it writes the file first.
#[track_caller]
pub fn assert_spec_is_current(file: &str, text: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../spec").join(file);
    if std::env::var_os("UPDATE_SPEC").is_some() {
        std::fs::write(&path, text).expect("a writable spec");
    }
    assert!(std::fs::read_to_string(path).is_ok_and(|kept| kept == text), "run this test with UPDATE_SPEC=1");
}

/// A folder of public test data kept beside the project. Where it is absent, this prints that the test is skipped.
pub fn public_data(folder: &str) -> Option<PathBuf> {
    use std::io::Write;

    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../shared/data").join(folder);
    if path.is_dir() {
        return Some(path);
    }
    let thread = std::thread::current();
    let test = thread.name().unwrap_or("a test");
    // The test harness would hide `eprintln!` in a test that passes.
    let _ = writeln!(std::io::stderr(), "SKIPPED {test}: ../shared/data/{folder} is absent");
    None
}
