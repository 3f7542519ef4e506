//! Prepares the images, the servers and Airbyte's tools for the tests in `acceptance-tests/ecosystem/`.

use std::env;

use anyhow::Result;
use tempfile::TempDir;
use test_support::{MongoServer, PostgresServer, Tools, shared};

use crate::cargo::{Cargo, Profile};
use crate::{environment, images, process};

pub const TOOLS: &str = "xtask/environments/ecosystem.yml";
const DEBUG_TAG: &str = "debug";

#[derive(clap::Args)]
pub struct Options {
    /// Test the images with this tag, and the executables in them, in place of a debug build
    #[arg(long)]
    tag: Option<String>,
    /// Use no Docker: run the executables, and leave out the tests that need an image
    #[arg(long, conflicts_with = "tag")]
    executables: bool,
    /// Arguments for pytest, after `--`
    #[arg(last = true)]
    pytest: Vec<String>,
}

pub fn run(tools: &Tools, cargo: &Cargo, options: &Options) -> Result<()> {
    let base = environment::conda(TOOLS)?;
    let mut pytest = environment::python_by_uv(&base, "xtask/environments/airbyte.txt")?.command("pytest");
    let faker = environment::python_by_uv(&base, "xtask/environments/faker.txt")?;
    pytest.arg("acceptance-tests/ecosystem").env("TEST_FAKER", faker.folder().join("source-faker"));
    pytest.env("TEST_DBT", environment::python_by_uv(&base, "xtask/environments/dbt.txt")?.folder().join("dbt"));
    let path = env::var_os("PATH").unwrap_or_default();
    pytest.env("PATH", env::join_paths(env::split_paths(&path).chain([base.folder().to_owned()]))?);

    let extracted = TempDir::with_prefix("executables-")?;
    let executables = match &options.tag {
        Some(tag) => images::extract(tag, extracted.path()).map(|()| extracted.path().to_owned())?,
        None => cargo.build(Profile::Dev)?,
    };
    if options.executables {
        pytest.args(["-m", "not image"]);
    } else {
        if options.tag.is_none() {
            images::from_executables(&executables, DEBUG_TAG)?;
        }
        pytest.env("TEST_IMAGE_TAG", options.tag.as_deref().unwrap_or(DEBUG_TAG));
    }

    process::outlive_ctrl_c()?;
    let mongodb = MongoServer::builder(tools).replica_set().start()?;
    let postgres = PostgresServer::builder(tools).setting("fsync", "off").start()?;
    pytest.env("TEST_MONGODB", mongodb.address().uri()).env("TEST_POSTGRES", postgres.address().url());
    process::run(pytest.env(shared::EXECUTABLES, executables).args(&options.pytest))
}
