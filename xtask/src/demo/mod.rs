//! Syncs a database into DuckDB with the real connectors, and shows the tables.

mod shop;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result, anyhow};
use serde_json::{Value, json};
use test_support::{Connector, MongoServer, Outcome, Pipeline, SyncMode, Tools, source_config};

use crate::cargo::{Cargo, Profile};
use crate::{duckdb, process};

const LIST_TABLES: &str = "
    SELECT schema_name || '.' || table_name AS \"table\", column_count AS \"columns\"
    FROM duckdb_tables() ORDER BY schema_name, table_name";

pub fn sync_invented_shop(tools: &Tools, cargo: &Cargo) -> Result<()> {
    let connectors = cargo.build(Profile::Dev)?;
    let warehouse = Warehouse::empty(tools, cargo)?;
    process::outlive_ctrl_c()?;
    let server = MongoServer::builder(tools).replica_set().start()?;

    println!("\nFilling MongoDB with a shop, and syncing it into DuckDB.");
    shop::fill(server.address())?;
    let config = server.address().source_config(shop::DATABASE);
    let mut pipeline = warehouse.pipeline(&connectors, config, SyncMode::IncrementalDedup(shop::CURSOR))?;
    sync(&mut pipeline)?;
    warehouse.show(shop::QUERIES)?;

    println!("\n{} Syncing again.", shop::CHANGES);
    shop::change(server.address())?;
    sync(&mut pipeline)?;
    warehouse.show(shop::QUERIES)?;
    warehouse.show_how_to_open();
    Ok(())
}

pub fn copy_database(tools: &Tools, cargo: &Cargo, uri: &str) -> Result<()> {
    let database = database_in(uri).context("name the database in the connection string: mongodb://HOST/DATABASE")?;
    let connectors = cargo.build(Profile::Release)?;
    let warehouse = Warehouse::empty(tools, cargo)?;

    println!("\nCopying {database} into DuckDB.");
    sync(&mut warehouse.pipeline(&connectors, source_config(uri, database), SyncMode::FullRefreshOverwrite)?)?;
    warehouse.show(&[LIST_TABLES])?;
    warehouse.show_how_to_open();
    Ok(())
}

fn database_in(uri: &str) -> Option<&str> {
    let (_scheme, rest) = uri.split_once("://")?;
    let after_login = rest.split('?').next()?.rsplit('@').next()?;
    let (_hosts, database) = after_login.split_once('/')?;
    (!database.is_empty()).then_some(database)
}

fn sync(pipeline: &mut Pipeline) -> Result<()> {
    let piped = pipeline.sync();
    for line in piped.destination.logs().lines() {
        println!("  {line}");
    }
    match [&piped.destination, &piped.source].into_iter().find(|outcome| outcome.code != Some(0)) {
        Some(failed) => Err(failure(failed)),
        None => Ok(()),
    }
}

fn failure(outcome: &Outcome) -> Error {
    let errors = outcome.errors();
    let messages: Vec<&str> = errors.iter().filter_map(|error| error["message"].as_str()).collect();
    anyhow!("the sync failed: {}\n{}", messages.join("\n"), outcome.stderr)
}

struct Warehouse {
    tools: Tools,
    path: PathBuf,
}

impl Warehouse {
    fn empty(tools: &Tools, cargo: &Cargo) -> Result<Self> {
        let folder = cargo.find_target_directory()?.join("demo");
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        fs::create_dir(&folder)?;
        Ok(Self { tools: duckdb::install_tools(tools)?, path: folder.join("warehouse.duckdb") })
    }

    fn pipeline(&self, connectors: &Path, source_config: Value, mode: SyncMode) -> Result<Pipeline> {
        let source = Connector::at(connectors.join(Connector::SOURCE));
        let destination = Connector::at(connectors.join(Connector::DESTINATION));
        let config = json!({"warehouse": {"type": "duckdb", "path": self.path}});
        Pipeline::discover((source, source_config), (destination, config), mode).map_err(|outcome| failure(&outcome))
    }

    fn show(&self, queries: &[&str]) -> Result<()> {
        for query in queries {
            println!("\n{}", query.split_whitespace().collect::<Vec<_>>().join(" "));
            process::run(self.tools.command("duckdb").args(["-readonly", "-box"]).arg(&self.path).arg(query))?;
        }
        Ok(())
    }

    fn show_how_to_open(&self) {
        let duckdb = self.tools.folder().join("duckdb");
        println!("\nQuery the tables yourself, until the next demo replaces them:");
        println!("  {} {}", duckdb.display(), self.path.display());
    }
}
