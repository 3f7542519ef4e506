//! The commands that need no Airbyte. They run the same source and the same `write` as a pipe does.

mod books;
mod check;
mod console;
mod finish;
mod init;
mod maintain;
mod parts;
mod pipeline;
mod references;
mod schema;
mod source;
mod sql;
mod status;
mod sync;
mod verify;

use airbyte_protocol::failure::Failures;
use clap::Subcommand;

pub use self::check::check_pipeline;
use self::console::Console;

pub const EXAMPLES: &str = "\
Examples:
  destination-warehouse sync mongodb://localhost/shop
  destination-warehouse init mongodb://localhost/shop > pipeline.yml
  destination-warehouse check pipeline.yml
  destination-warehouse sync pipeline.yml --follow
  destination-warehouse sync pipeline.yml --only orders --shard 1/4
  destination-warehouse sql pipeline.yml --only orders
  destination-warehouse purge pipeline.yml customers --key 650000000000000000000001
  destination-warehouse status pipeline.yml --max-lag 15m
  destination-warehouse verify pipeline.yml --repair
  destination-warehouse init mongodb://localhost/shop --relational > migration.yml
  destination-warehouse finish migration.yml";

#[derive(Subcommand)]
pub enum Command {
    /// Bring the warehouse up to date with MongoDB
    Sync(sync::Options),
    /// Print a commented pipeline file for a database
    Init(init::Options),
    /// Show how far each stream has come, and its flagged values
    Status(status::Options),
    /// Show each field's types, how often it occurs and its column, and the DDL
    Schema(schema::Options),
    /// Compare the tables with MongoDB, value by value
    Verify(verify::Options),
    /// Print the SQL that the next merge would run
    Sql(sql::Options),
    /// Merge the records that wait in raw, without MongoDB
    Normalize(Common),
    /// Remake the tables from raw, without MongoDB
    Rebuild(Common),
    /// Erase documents or a field from the tables, their history and raw
    Purge(maintain::Purge),
    /// End a migration to relational tables: sync, verify, set the sequences, and refuse later syncs
    Finish(finish::Options),
}

/// What every command that reads a pipeline takes.
#[derive(clap::Args)]
pub struct Common {
    /// A pipeline file, or a connection string that names a database
    pipeline: String,
    /// Leave out all other collections. May be repeated
    #[arg(long, value_name = "COLLECTION")]
    only: Vec<String>,
    /// Print the result as one line of JSON
    #[arg(long)]
    json: bool,
}

impl Command {
    pub fn run(self) -> Result<(), Failures> {
        match self {
            Self::Sync(options) => sync::run(&options),
            Self::Init(options) => Ok(init::run(&options)?),
            Self::Status(options) => status::run(&options),
            Self::Schema(options) => Ok(schema::run(&options)?),
            Self::Verify(options) => verify::run(&options),
            Self::Sql(options) => sql::run(&options),
            Self::Normalize(common) => maintain::normalize(&common),
            Self::Rebuild(common) => maintain::rebuild(&common),
            Self::Purge(options) => maintain::purge(&options),
            Self::Finish(options) => finish::run(&options),
        }
    }
}

impl Common {
    fn open(&self) -> Result<(Console, pipeline::Pipeline), airbyte_protocol::Failure> {
        let console = Console::install(self.json);
        let mut pipeline = pipeline::Pipeline::load(&self.pipeline)?;
        pipeline.narrow(&self.only);
        Ok((console, pipeline))
    }
}
