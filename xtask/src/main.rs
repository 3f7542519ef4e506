//! Developer tasks. Each one installs what it needs; see `docs/development.md`.

mod bench;
mod cargo;
mod conda;
mod demo;
mod duckdb;
mod ecosystem;
mod environment;
mod images;
mod lint;
mod process;
mod test;
mod torture;

use clap::Parser;

use crate::cargo::{Cargo, Profile};

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about = "Developer tasks. Each one installs what it needs.")]
enum Task {
    /// Build both connectors against the prebuilt DuckDB library
    Build {
        #[arg(long)]
        release: bool,
    },
    /// Start MongoDB, Postgres, MinIO and the BigQuery emulator, and run the tests
    Test(test::Options),
    /// Run thousands of random histories, kills and faults, and count them
    Torture {
        /// Repeat the run that printed this seed
        #[arg(long)]
        seed: Option<u32>,
    },
    /// Test the images with Airbyte's own tests and tools, and a stand-in for its platform
    Ecosystem(ecosystem::Options),
    /// Build both Docker images from source
    Images {
        #[arg(long, default_value = "dev")]
        tag: String,
    },
    /// Check formatting, and run clippy, ruff, mypy and actionlint
    Lint,
    /// Sync an invented shop into DuckDB, change it, sync again and show the tables
    Demo {
        /// Copy this database instead, such as mongodb://localhost/shop
        connection_string: Option<String>,
    },
    /// Work out what syncs would be billed in BigQuery, from the SQL that they run on its emulator
    BigqueryCost,
    /// Time the connectors against their peers; `cargo xtask bench --help` lists the options
    #[command(disable_help_flag = true)]
    Bench {
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        options: Vec<String>,
    },
}

fn main() -> anyhow::Result<()> {
    let task = Task::parse();
    let tools = environment::conda("environment.yml")?;
    let cargo = Cargo::new(&tools)?;
    match task {
        Task::Build { release } => {
            let folder = cargo.build(if release { Profile::Release } else { Profile::Dev })?;
            println!("The connectors are in {}", folder.display());
            Ok(())
        }
        Task::Test(options) => test::run(&tools, &cargo, &options),
        Task::Torture { seed } => torture::run(&tools, &cargo, seed),
        Task::Ecosystem(options) => ecosystem::run(&tools, &cargo, &options),
        Task::Images { tag } => images::from_source(&tag),
        Task::Lint => lint::run(&tools, &cargo),
        Task::Demo { connection_string: None } => demo::sync_invented_shop(&tools, &cargo),
        Task::Demo { connection_string: Some(uri) } => demo::copy_database(&tools, &cargo, &uri),
        Task::BigqueryCost => bench::model_bigquery_cost(&tools, &cargo),
        Task::Bench { options } => bench::run(&tools, &cargo, &options),
    }
}
