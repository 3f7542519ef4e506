//! Cargo, set up to link a prebuilt DuckDB instead of compiling it.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;
use test_support::{Connector, Tools};

use crate::{duckdb, process};

#[derive(Clone, Copy)]
pub enum Profile {
    Dev,
    Release,
}

pub struct Cargo {
    duckdb_directory: PathBuf,
}

impl Cargo {
    pub fn new(tools: &Tools) -> Result<Self> {
        Ok(Self { duckdb_directory: duckdb::find_library_directory(tools)? })
    }

    pub fn command(&self, subcommand: &str) -> Command {
        let mut command = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
        command.arg(subcommand).env(duckdb::LIBRARY_DIRECTORY_VARIABLE, &self.duckdb_directory);
        // `cargo run` set these for xtask. Build scripts that watch them would run again and rebuild their dependants.
        for (name, _) in env::vars_os() {
            if name.to_str().is_some_and(|name| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")) {
                command.env_remove(name);
            }
        }
        command
    }

    /// A command on every crate but xtask. All tasks choose the same features, so that they share one build.
    pub fn on_product(&self, subcommand: &str) -> Command {
        let mut command = self.command(subcommand);
        command.args(["--workspace", "--exclude", "xtask", "--no-default-features"]);
        command
    }

    /// Builds the connectors, and returns the directory in which Cargo reports their executables.
    pub fn build(&self, profile: Profile) -> Result<PathBuf> {
        let targets = match profile {
            // Building the tests too gives dependencies the features that they have in `cargo test`.
            Profile::Dev => ["--bins", "--tests"],
            Profile::Release => ["--bins", "--release"],
        };
        let mut build = self.on_product("build");
        let messages = process::output(build.args(targets).arg("--message-format=json-render-diagnostics"))?;
        let source = (messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()))
            .find(|artifact| artifact["target"]["name"] == Connector::SOURCE && artifact["profile"]["test"] == false);
        let directory = source.as_ref().and_then(|artifact| Path::new(artifact["executable"].as_str()?).parent());
        Ok(directory.context("Cargo reported no executable for the source")?.to_owned())
    }

    /// Returns Cargo's target directory, where the tasks also keep their output.
    pub fn find_target_directory(&self) -> Result<PathBuf> {
        let metadata = process::output(self.command("metadata").args(["--no-deps", "--format-version=1"]))?;
        let metadata: Value = serde_json::from_str(&metadata)?;
        Ok(metadata["target_directory"].as_str().context("Cargo reported no target directory")?.into())
    }
}
