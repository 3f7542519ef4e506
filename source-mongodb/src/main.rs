//! An Airbyte source that reads MongoDB exactly and fast. `docs/source.md` describes its behaviour.

mod check;
mod config;
mod discover;
mod error;
mod raw;
mod read;
mod record;
mod selection;
mod server;
mod spelling;
mod split;

use std::path::PathBuf;
use std::process::ExitCode;

use airbyte_protocol::command;
use clap::Parser;

/// Reads MongoDB and prints Airbyte messages, one to a line.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Prints the JSON Schema of the config.
    Spec,
    /// Tests the config against the server.
    Check {
        #[arg(long)]
        config: PathBuf,
    },
    /// Prints the catalog: every collection, with the types found in a sample.
    Discover {
        #[arg(long)]
        config: PathBuf,
    },
    /// Prints the records and states of the catalog's streams.
    Read {
        #[arg(long)]
        config: PathBuf,
        #[arg(long)]
        catalog: PathBuf,
        /// The states that the destination printed in the previous run.
        #[arg(long)]
        state: Option<PathBuf>,
    },
    /// Prints the keys that cut a collection into ranges of about one size.
    Split {
        #[arg(long)]
        config: PathBuf,
        /// The stream, as shop.orders.
        #[arg(long)]
        stream: String,
        #[arg(long, value_parser = clap::value_parser!(u32).range(1..=1000))]
        shards: u32,
    },
}

fn main() -> ExitCode {
    let chosen = Command::parse();
    command::run(|| match chosen {
        Command::Spec => command::print_spec(&config::spec()),
        Command::Check { config } => command::print_check(check::run(&config)),
        Command::Discover { config } => discover::run(&config),
        Command::Read { config, catalog, state } => read::run(&config, &catalog, state.as_deref()),
        Command::Split { config, stream, shards } => Ok(split::run(&config, &stream, shards as usize)?),
    })
}
