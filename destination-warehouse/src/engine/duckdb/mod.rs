//! DuckDB, embedded.

mod batches;
pub mod memory;
mod torn_block;
mod volume;

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use airbyte_protocol::threads::lock;
use airbyte_protocol::{Failure, files};
use backon::{BlockingRetryable, ConstantBuilder};
use duckdb::arrow::array::{Array, AsArray};
use schemars::JsonSchema;
use serde::Deserialize;
use warehouse_sql::dialect::{Dialect, DuckDb};
use warehouse_sql::plan::TableDef;
use warehouse_sql::plan::ledger::FENCED;

use super::{Pace, RawLoad, Row, RowHandler, Session, Warehouse};

const DEFAULT_PATH: &str = "warehouse.duckdb";
const DEFAULT_MEMORY_MB: u32 = 2048;
/// Long enough to meet a pause of `sync --follow`.
const LOCK_WAIT: ConstantBuilder = ConstantBuilder::new().with_delay(Duration::from_millis(100)).with_max_times(50);

#[derive(Debug, Default, Deserialize, JsonSchema)]
pub struct Config {
    /// # Path
    /// The database file. It is created if need be. In Airbyte it must be on a mounted volume, such as /local.
    #[schemars(length(min = 1), extend("default" = DEFAULT_PATH))]
    path: Option<PathBuf>,
    /// # Memory limit (MB)
    /// The memory that DuckDB may use. Past it, DuckDB spills to a directory beside the file. Without it: 2048, or 40%
    /// of the container's memory if that is less.
    #[schemars(range(min = 256))]
    memory_limit_mb: Option<u32>,
}

pub struct Database {
    root: Mutex<duckdb::Connection>,
    dialect: DuckDb,
    memory_mb: u32,
}

impl Database {
    pub fn open(config: &Config) -> Result<Self, Failure> {
        let given = config.path.clone().unwrap_or(DEFAULT_PATH.into());
        let unusable = |cause: &dyn std::fmt::Display| {
            Failure::config(format!(
                "Cannot open the DuckDB file {}: {cause}. Set `warehouse.path` to a DuckDB file, or a new file, in a \
                 folder that this user can write.",
                given.display()
            ))
        };
        // To DuckDB, `:memory:` or `md:` at the start would mean something other than a file.
        let path = std::path::absolute(files::expand_home(&given)).map_err(|error| unusable(&error))?;
        if volume::is_in_container() {
            volume::require_lasting(&path)?;
        }
        // DuckDB would open a data file as a view in a database that lives only in memory.
        if !volume::is_database_or_absent(&path) {
            return Err(unusable(&"something else is there"));
        }
        path.parent().map_or(Ok(()), std::fs::create_dir_all).map_err(|error| unusable(&error))?;
        let memory_mb = memory::choose_limit_mb(config.memory_limit_mb, DEFAULT_MEMORY_MB);
        let is_locked = |error: &duckdb::Error| error.to_string().contains("Could not set lock");
        let open = || {
            // If the repair cannot lock or write the file, neither can DuckDB, which then says why.
            let _ = torn_block::repair_torn_block(&path, memory_mb);
            duckdb::Connection::open_with_flags(&path, flags(memory_mb)?)
        };
        let root = open.retry(LOCK_WAIT).when(is_locked).call().map_err(|error| {
            if is_locked(&error) {
                Failure::transient(format!(
                    "Another process has the DuckDB file {} open. Close it there, then run again.",
                    given.display()
                ))
            } else {
                unusable(&first_line(&error))
            }
        })?;
        Self::new(root, memory_mb)
    }

    /// A database that lasts only as long as its sessions, and spills into a directory.
    pub fn in_memory(folder: &Path, memory_mb: u32) -> Result<Self, Failure> {
        let flags =
            flags(memory_mb).and_then(|flags| flags.with("temp_directory", folder.join("spill").to_string_lossy()));
        Self::new(flags.and_then(duckdb::Connection::open_in_memory_with_flags).map_err(failure)?, memory_mb)
    }

    fn new(root: duckdb::Connection, memory_mb: u32) -> Result<Self, Failure> {
        // Both default to the machine's, which would make a computed column depend on where the sync runs.
        root.execute_batch("SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian'").map_err(failure)?;
        let catalog = root.query_row("SELECT current_database()", [], |row| row.get(0)).map_err(failure)?;
        Ok(Self { root: Mutex::new(root), dialect: DuckDb { catalog }, memory_mb })
    }

    pub fn client(&self) -> Result<Client, Failure> {
        let connection = lock(&self.root).try_clone().map_err(failure)?;
        Ok(Client { connection, catalog: self.dialect.catalog.clone() })
    }
}

fn flags(memory_mb: u32) -> duckdb::Result<duckdb::Config> {
    let settings = [
        ("memory_limit", format!("{memory_mb}MiB")),
        ("autoinstall_known_extensions", "false".into()),
        ("autoload_known_extensions", "false".into()),
        // At the default of 16 MB, every load would compress the raw table's last rows again.
        ("checkpoint_threshold", format!("{}MiB", memory_mb / 2)),
        ("preserve_insertion_order", "false".into()),
        // By default DuckDB 2 writes files that users' DuckDB 1 cannot open.
        ("storage_compatibility_version", "v1.0.0".into()),
    ];

    settings.into_iter().try_fold(duckdb::Config::default(), |flags, (key, value)| flags.with(key, value))
}

impl Warehouse for Database {
    fn dialect(&self) -> &dyn Dialect {
        &self.dialect
    }

    fn pace(&self) -> Pace {
        let batch_loads = i64::from(self.memory_mb / 128);
        Pace { sessions: 2, load_bytes: 16 << 20, batch_loads, state_delay: Duration::from_secs(1) }
    }

    fn step_loads(&self, _: i64, record_bytes: usize) -> i64 {
        let Pace { load_bytes, batch_loads, .. } = self.pace();
        let limit = memory::parsing_limit(self.memory_mb as usize, record_bytes);
        limit.map_or(batch_loads, |bytes| (bytes / load_bytes).max(1) as i64)
    }

    fn default_schema(&self) -> &'static str {
        "main"
    }

    fn connect(&self) -> Result<Box<dyn Session>, Failure> {
        Ok(Box::new(self.client()?))
    }
}

pub struct Client {
    connection: duckdb::Connection,
    catalog: String,
}

impl Session for Client {
    fn query(&mut self, sql: &str) -> Result<Vec<Row>, Failure> {
        let read = |row: &duckdb::Row<'_>| (0..row.as_ref().column_count()).map(|column| row.get(column)).collect();
        self.connection.prepare(sql).and_then(|mut query| query.query_map([], read)?.collect()).map_err(failure)
    }

    fn scan(&mut self, sql: &str, each: &mut RowHandler<'_>) -> Result<(), Failure> {
        let mut query = self.connection.prepare(sql).map_err(failure)?;
        for batch in query.stream_arrow([]).map_err(failure)? {
            let batch = batch.map_err(failure)?;
            let columns: Vec<_> = batch.columns().iter().map(|column| column.as_string_opt::<i32>()).collect();
            let mut row = Vec::with_capacity(columns.len());
            for index in 0..batch.num_rows() {
                row.clear();
                row.extend(
                    columns.iter().map(|column| column.filter(|it| it.is_valid(index)).map(|it| it.value(index))),
                );
                each(&row)?;
            }
        }
        Ok(())
    }

    fn execute(&mut self, statements: &[String]) -> Result<(), Failure> {
        statements.iter().try_for_each(|sql| self.connection.execute_batch(sql)).map_err(failure)
    }

    fn append(&mut self, table: &TableDef, load: &RawLoad<'_>) -> Result<(), Failure> {
        let name = &table.name;
        let mut appender =
            self.connection.appender_to_catalog_and_db(&name.name, &self.catalog, &name.dataset).map_err(failure)?;
        for batch in batches::of(table, load) {
            let batch = batch.map_err(|error| Failure::system(format!("Cannot lay out a load for DuckDB: {error}")))?;
            appender.append_record_batch(batch).map_err(failure)?;
        }
        appender.flush().map_err(failure)
    }
}

fn first_line(error: &duckdb::Error) -> String {
    error.to_string().lines().next().unwrap_or_default().to_owned()
}

/// Only errors about the file, the catalog and memory are shown whole: the others can quote a record.
fn failure(error: duckdb::Error) -> Failure {
    let text = first_line(&error);
    let class = text.split_once(" Error: ").map_or("Internal", |(class, _)| class);
    match class {
        _ if text.ends_with(FENCED) => super::fenced(),
        "Out of Memory" => Failure::config(format!("DuckDB ran out of memory. Raise `memory_limit_mb`. {text}")),
        "TransactionContext" if text.to_lowercase().contains("conflict") => {
            Failure::transient(format!("DuckDB: {text}"))
        }
        "IO" | "TransactionContext" | "FATAL" | "Permission" => Failure::system(format!(
            "DuckDB could not write: {text}. Check the disk's free space and the file's permissions, then run again."
        )),
        "Dependency" => Failure::config(
            "DuckDB cannot change a table that has an index. Drop the indexes on this stream's tables, run again, and \
             then make them again. The records are safe in raw.",
        ),
        "Catalog" | "Binder" | "Parser" => Failure::config(format!(
            "DuckDB refused a statement: {text}. Undo any change made by hand to this stream's tables, such as an index."
        )),
        "Extension Autoloading" => Failure::config(
            "The SQL needs a DuckDB extension other than icu, json and parquet, which are the only ones built in. \
             Rewrite the expression without it.",
        ),
        "Constraint" => Failure::config("A constraint added to this stream's tables refused a row. Remove it."),
        _ => Failure::system(format!(
            "DuckDB reported an error of the kind \"{class}\". Please report it. Raw data is safe."
        )),
    }
}
