//! An Airbyte destination that lands raw JSON, normalises it with SQL, and merges it under a watermark.

mod check;
mod config;
mod dataset;
mod engine;
mod relational;
mod standalone;
mod stream;
mod work_folder;
mod write;

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use airbyte_protocol::{ConfiguredCatalog, Failure, command};
use clap::Parser;

use crate::config::Config;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Keeps a warehouse an exact, typed copy of an Airbyte source.
#[derive(Parser)]
#[command(version, after_help = standalone::EXAMPLES)]
enum Command {
    #[command(flatten)]
    Standalone(standalone::Command),
    /// Print the settings that a config can hold
    Spec,
    /// Test that the warehouse can be reached and written
    Check {
        /// A pipeline file, whose source is tested too, or a connection string that names a database
        #[arg(required_unless_present = "config", conflicts_with_all = ["config", "catalog"])]
        pipeline: Option<String>,
        /// The destination's config. The result is then an Airbyte message
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
        /// A configured catalog, whose streams' datasets are then tested
        #[arg(long, value_name = "FILE")]
        catalog: Option<PathBuf>,
    },
    /// Load the Airbyte messages on standard input, and print each state once its records are safe
    Write {
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
        /// The configured catalog that the source was given
        #[arg(long, value_name = "FILE")]
        catalog: PathBuf,
    },
}

impl Command {
    /// A container's first process ignores the signals that it does not handle. `sync` saves its work first.
    fn ending_on_signals(self) -> Result<Self, Failure> {
        if !matches!(self, Self::Spec | Self::Standalone(standalone::Command::Sync(_))) {
            command::on_stop(|| std::process::exit(130))?;
        }
        Ok(self)
    }
}

/// Leaves an empty input behind, since a program that an AWS profile names would otherwise share the records.
fn take_stdin() -> io::Result<File> {
    let input = io::stdin().as_fd().try_clone_to_owned()?;
    nix::unistd::dup2_stdin(File::open("/dev/null")?)?;
    Ok(input.into())
}

fn check_files(config: &Path, catalog: Option<PathBuf>) -> Result<(), Failure> {
    let (config, catalog) = (Config::load(config)?, catalog.as_deref().map(ConfiguredCatalog::load).transpose()?);
    check::run(&config, catalog.as_ref().map_or(&[], |catalog| &catalog.streams))
}

fn main() -> ExitCode {
    let command = Command::parse();
    command::run(|| match command.ending_on_signals()? {
        Command::Standalone(command) => command.run(),
        Command::Spec => command::print_spec(&config::spec()),
        Command::Check { config: Some(config), catalog, .. } => command::print_check(check_files(&config, catalog)),
        Command::Check { pipeline, .. } => Ok(standalone::check_pipeline(&pipeline.unwrap_or_default())?),
        Command::Write { config, catalog } => {
            let (config, mut catalog) = (Config::load(&config)?, ConfiguredCatalog::load(&catalog)?);
            let input =
                take_stdin().map_err(|error| Failure::system(format!("Cannot open standard input: {error}")))?;
            let input = write::restore_catalog(&mut catalog, input);
            write::run(&config, &catalog, &write::Unwatched, |_, _| Ok(input))
        }
    })
}
