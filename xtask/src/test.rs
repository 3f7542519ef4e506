use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use test_support::{BigQueryServer, MinioServer, MongoServer, PostgresServer, Tools, shared};

use crate::cargo::{Cargo, Profile};
use crate::{environment, process};

#[derive(clap::Args)]
pub struct Options {
    /// Also run the slow tests, which are in modules named `full`
    #[arg(long)]
    full: bool,
    /// Test the two executables in this directory, in place of a debug build
    #[arg(long, value_name = "DIRECTORY")]
    executables: Option<PathBuf>,
    /// Run only the tests whose names contain one of these
    filters: Vec<String>,
}

pub fn run(tools: &Tools, cargo: &Cargo, options: &Options) -> Result<()> {
    let debug_build = cargo.build(Profile::Dev)?;
    let executables = std::path::absolute(options.executables.as_ref().unwrap_or(&debug_build))?;
    let mut test = cargo.on_product("test");
    test.args(["--no-fail-fast", "--"]).args(&options.filters);
    if options.full {
        for (variable, file) in [
            (shared::OLDEST_MONGODB_TOOLS, "xtask/environments/oldest-mongodb.yml"),
            (shared::OLDEST_POSTGRES_TOOLS, "xtask/environments/oldest-postgres.yml"),
            (shared::LAKE_READER_TOOLS, "xtask/environments/lake-readers.yml"),
        ] {
            test.env(variable, environment::conda(file)?.folder());
        }
    } else {
        test.args(["--skip", "full::"]);
    }
    with_servers(tools, &executables, test)
}

/// Starts the shared servers, and runs a test command that can find them and the connectors in `executables`.
pub fn with_servers(tools: &Tools, executables: &Path, mut test: Command) -> Result<()> {
    let bigquery_tools = environment::bigquery(tools)?;
    test.env(shared::TOOLS, tools.folder()).env(shared::EXECUTABLES, executables);

    process::outlive_ctrl_c()?;
    let bigquery = BigQueryServer::start(&bigquery_tools)?;
    test.env(shared::BIGQUERY_PORT, bigquery.port().to_string()).env(shared::BIGQUERY_GCS, bigquery.gcs_folder());
    test.env(shared::BIGQUERY_TOOLS, bigquery_tools.folder());
    let mongodb = MongoServer::builder(tools).replica_set().args(["--wiredTigerCacheSizeGB", "1"]).start()?;
    let postgres = PostgresServer::builder(tools).setting("fsync", "off").setting("max_connections", "300");
    // SCRAM is most of a short sync's time in a debug build. The tests' own servers still use it.
    let postgres = postgres.file("pg_hba.conf", "host all all 127.0.0.1/32 password").start()?;
    let minio = MinioServer::start(tools)?;
    test.env(shared::S3_PORT, minio.address().port.to_string()).env("AWS_EC2_METADATA_DISABLED", "true");
    test.env(shared::MONGODB_PORT, mongodb.address().port.to_string());
    test.env(shared::POSTGRES_PORT, postgres.address().port.to_string());
    process::run(&mut test)
}
