//! Builds the connectors and starts the servers for the Python package in `bench/`, which does the timing.

use std::fs;

use anyhow::Result;
use test_support::{BigQueryServer, Connector, MinioServer, MongoServer, PostgresServer, Tools, bigquery_settings};

use crate::cargo::{Cargo, Profile};
use crate::{environment, images, process};

const IMAGE_TAG: &str = "bench";

pub fn run(tools: &Tools, cargo: &Cargo, options: &[String]) -> Result<()> {
    let mut bench = environment::python(tools, "bench/requirements.txt")?.command("python");
    bench.args(["-m", "bench"]).args(options);
    if options.iter().any(|option| option == "--help" || option == "-h") {
        return process::run(&mut bench);
    }
    let connectors = cargo.build(Profile::Release)?;

    // Only that comparison needs Docker.
    if options.iter().all(|option| !option.starts_with("--only"))
        || options.iter().any(|it| it.ends_with("docker_pipe"))
    {
        images::from_executables(&connectors, IMAGE_TAG)?;
    }
    bench.env("BENCH_SOURCE_IMAGE", images::SOURCE.name(IMAGE_TAG));
    bench.env("BENCH_DESTINATION_IMAGE", images::DESTINATION.name(IMAGE_TAG));

    let data = environment::cache_folder()?.join("bench-data");
    fs::create_dir_all(&data)?;
    process::outlive_ctrl_c()?;
    let mongodb = MongoServer::builder(tools).replica_set().data_folder(data).start()?;
    let postgres = PostgresServer::builder(tools).start()?;
    let minio = MinioServer::start(tools)?;
    bench.env("BENCH_S3", minio.address().settings("bench").to_string()).env("AWS_EC2_METADATA_DISABLED", "true");
    bench.env("BENCH_CONNECTORS", connectors).env("BENCH_TOOLS", tools.folder());
    bench.env("BENCH_MONGODB", mongodb.address().uri()).env("BENCH_POSTGRES", postgres.address().url());
    process::run(&mut bench)
}

pub fn model_bigquery_cost(tools: &Tools, cargo: &Cargo) -> Result<()> {
    let (python, connectors) = (environment::bigquery(tools)?, cargo.build(Profile::Dev)?);
    process::outlive_ctrl_c()?;
    let emulator = BigQueryServer::start(&python)?;
    let mut model = python.command("python");
    model.args(["-m", "bench.bigquery_cost"]).arg(connectors.join(Connector::DESTINATION));
    process::run(model.arg(bigquery_settings(emulator.port()).to_string()))
}
