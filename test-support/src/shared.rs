//! The servers and tools that `cargo xtask test` provides, through environment variables.

use std::path::PathBuf;

use serde_json::Value;

use crate::{MongoAddress, PostgresAddress, S3Address, Tools, bigquery_settings};

pub const MONGODB_PORT: &str = "TEST_MONGODB_PORT";
pub const POSTGRES_PORT: &str = "TEST_POSTGRES_PORT";
pub const S3_PORT: &str = "TEST_S3_PORT";
pub const BIGQUERY_PORT: &str = "TEST_BIGQUERY_PORT";
pub const BIGQUERY_GCS: &str = "TEST_BIGQUERY_GCS";
pub const BIGQUERY_TOOLS: &str = "TEST_BIGQUERY_TOOLS";
pub const EXECUTABLES: &str = "TEST_EXECUTABLES";
pub const TOOLS: &str = "TEST_TOOLS";
pub const OLDEST_MONGODB_TOOLS: &str = "TEST_OLDEST_MONGODB_TOOLS";
pub const OLDEST_POSTGRES_TOOLS: &str = "TEST_OLDEST_POSTGRES_TOOLS";
pub const LAKE_READER_TOOLS: &str = "TEST_LAKE_READER_TOOLS";

/// A one-node replica set with test commands and no authentication. Limit a fail point to your own `appName`.
pub fn mongodb() -> MongoAddress {
    MongoAddress { port: port(MONGODB_PORT) }
}

pub fn postgres() -> PostgresAddress {
    PostgresAddress { port: port(POSTGRES_PORT) }
}

/// MinIO. Work in a bucket of your own.
pub fn s3() -> S3Address {
    S3Address { port: port(S3_PORT) }
}

/// The destination's `warehouse` settings for the emulator, or for the real project in `TEST_BIGQUERY_PROJECT`.
pub fn bigquery() -> Value {
    let Ok(project) = std::env::var("TEST_BIGQUERY_PROJECT") else { return bigquery_settings(bigquery_port()) };
    serde_json::json!({
        "type": "bigquery",
        "project_id": project,
        "dataset_location": std::env::var("TEST_BIGQUERY_LOCATION").unwrap_or("US".into()),
        "endpoint": "https://bigquery.googleapis.com",
        "access_token": variable("TEST_BIGQUERY_TOKEN", "TEST_BIGQUERY_TOKEN=$(gcloud auth print-access-token)"),
    })
}

pub fn bigquery_port() -> u16 {
    port(BIGQUERY_PORT)
}

/// Where the emulator looks for `gs://BUCKET/KEY`.
pub fn bigquery_gcs_folder() -> PathBuf {
    variable(BIGQUERY_GCS, "cargo xtask test").into()
}

/// The Python that has the emulator and the analyzer.
pub fn bigquery_tools() -> Tools {
    Tools::new(variable(BIGQUERY_TOOLS, "cargo xtask test"))
}

/// The directory of the two connectors under test.
pub fn executables_directory() -> PathBuf {
    variable(EXECUTABLES, "cargo xtask test").into()
}

/// `mongod`, `mongos`, `mongoimport`, `postgres`, `psql`, `openssl` and the rest of the pinned environment.
pub fn tools() -> Tools {
    Tools::new(variable(TOOLS, "cargo xtask test"))
}

/// The oldest supported `mongod` that conda-forge has. Only for tests in a `full` module.
pub fn oldest_mongodb_tools() -> Tools {
    Tools::new(variable(OLDEST_MONGODB_TOOLS, "cargo xtask test --full"))
}

/// The oldest supported `postgres`. Only for tests in a `full` module.
pub fn oldest_postgres_tools() -> Tools {
    Tools::new(variable(OLDEST_POSTGRES_TOOLS, "cargo xtask test --full"))
}

/// Java, Spark and Trino. Only for tests in a `full` module.
pub fn lake_reader_tools() -> Tools {
    Tools::new(variable(LAKE_READER_TOOLS, "cargo xtask test --full"))
}

fn port(name: &str) -> u16 {
    variable(name, "cargo xtask test").parse().unwrap_or_else(|_| panic!("{name} is not a port number"))
}

fn variable(name: &str, cure: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set. Run this test with `{cure}`."))
}
