//! The warehouses. An engine only does I/O: the SQL that it runs comes from `warehouse-sql`.

mod bigquery;
mod books;
mod connection;
mod duckdb;
mod erasure;
pub mod fail_point;
mod gzip;
mod postgres;
mod redshift;
mod s3;
mod session;

use std::borrow::Cow;
use std::ops::AddAssign;
use std::time::{Duration, Instant};

use airbyte_protocol::Failure;
use schemars::JsonSchema;
use serde::Deserialize;
use uuid::Uuid;
use warehouse_sql::dialect::{BigQuery, Dialect, Limits, TableName};
use warehouse_sql::plan::{Planner, TableDef};

pub use self::books::{Found, Opening, StoredPart, StoredStream, not_ours};
pub use self::connection::Connection;
pub use self::erasure::Erasure;
use self::session::is_entry_committed;
pub use self::session::{Session, survey};
use crate::stream::Target;

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum WarehouseConfig {
    /// # DuckDB
    DuckDb(duckdb::Config),
    /// # Postgres
    Postgres(Box<postgres::Config>),
    /// # BigQuery
    BigQuery(Box<bigquery::Config>),
    /// # S3
    S3(Box<s3::lake::Config>),
    /// # Redshift
    Redshift(Box<redshift::Config>),
}

impl Default for WarehouseConfig {
    fn default() -> Self {
        Self::DuckDb(duckdb::Config::default())
    }
}

impl WarehouseConfig {
    pub fn can_dedup(&self) -> bool {
        !matches!(self, Self::S3(_))
    }

    /// The dialect of a warehouse that can run a script on a schedule.
    pub fn scheduler(&self) -> Option<BigQuery> {
        if let Self::BigQuery(config) = self { Some(BigQuery { project: config.project_id.clone() }) } else { None }
    }

    /// The pause between the syncs of `--follow`.
    pub fn follow_interval(&self) -> Duration {
        match self {
            Self::DuckDb(_) | Self::Postgres(_) => Duration::from_millis(700),
            // Each merge has a least cost, and BigQuery takes 1,500 loads a table a day.
            _ => Duration::from_secs(300),
        }
    }

    pub fn open(&self) -> Result<Box<dyn Warehouse>, Failure> {
        Ok(match self {
            Self::DuckDb(config) => Box::new(duckdb::Database::open(config)?),
            Self::Postgres(config) => Box::new(postgres::Server::new(config)?),
            Self::BigQuery(config) => Box::new(bigquery::Project::new(config)?),
            Self::S3(config) => Box::new(s3::lake::Lake::open(config)?),
            Self::Redshift(config) => Box::new(redshift::Cluster::open(config)?),
        })
    }
}

/// How much work an engine likes at a time.
#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// How many streams are written at once.
    pub sessions: usize,
    pub load_bytes: usize,
    /// How many loads' worth of text a long sync lands between merges.
    pub batch_loads: i64,
    /// How long a state may wait for more records to share its commit.
    pub state_delay: Duration,
}

pub trait Warehouse: Sync {
    fn dialect(&self) -> &dyn Dialect;
    fn pace(&self) -> Pace;
    fn default_schema(&self) -> &'static str;
    fn connect(&self) -> Result<Box<dyn Session>, Failure>;

    fn limits(&self) -> &Limits {
        self.dialect().limits()
    }

    /// How many of a merge's loads one statement normalises, where records can be this large on average.
    fn step_loads(&self, _loads: i64, _record_bytes: usize) -> i64 {
        self.pace().batch_loads
    }

    /// Refuses a stream that the engine cannot write as asked.
    fn admit(&self, _target: &Target) -> Result<(), Failure> {
        Ok(())
    }

    /// Whether rows and columns can be changed where they are. If not, the tables are rebuilt from raw instead.
    fn changes_in_place(&self) -> bool {
        true
    }

    /// Whether raw is a table that the engine's own SQL normalises.
    fn has_raw_table(&self) -> bool {
        true
    }

    /// Gives `read` a session in which the planner's scans find the stream's tables.
    fn read_tables(&self, _planner: &Planner<'_>, read: &mut SessionHandler<'_>) -> Result<(), Failure> {
        read(self.connect()?.as_mut())
    }

    /// Where the tables are the records themselves: hands over each. False if a file is not as it was published.
    fn read_records(&self, _planner: &Planner<'_>, _each: &mut RecordHandler<'_>) -> Result<bool, Failure> {
        Ok(true)
    }

    /// Creates what is missing of a dataset and its books, and reads them.
    fn open_books(&self, connection: &mut Connection<'_>, opening: &Opening<'_>) -> Result<Found, Failure> {
        books::open_with_sql(connection, opening)
    }

    /// On an engine that takes only few, large loads: an empty spool, in which a stream's loads gather.
    fn spool(&self, _planner: &Planner<'_>) -> Option<Box<dyn Spool>> {
        None
    }

    /// Whether its sessions have already tried again when they report a passing fault.
    fn retries_by_itself(&self) -> bool {
        false
    }

    /// Does what a sync would do with the table `probe`, and undoes it. Its dataset is `raw_dataset`, or one beside it.
    fn check(&self, probe: &TableName, _raw_dataset: &str) -> Result<(), Failure> {
        let (dialect, mut session) = (self.dialect(), self.connect()?);
        let statements = [
            dialect.create_dataset(&probe.dataset),
            format!("CREATE TEMP TABLE {} AS SELECT 1 AS probe", probe.name),
            format!("CREATE TABLE {} AS SELECT 1 AS probe", dialect.table(probe)),
        ];
        session.begin()?;
        // The session ends without a commit.
        session.execute(&statements)
    }
}

/// Holds raw rows outside memory, until they are sent together. Their commit follows.
pub trait Spool: Send {
    fn push(&mut self, load: &RawLoad<'_>) -> Result<(), Failure>;

    /// When the rows should go at the latest. It is in the past once the spool is full.
    fn due(&self) -> Instant;

    /// Adds the rows to a raw table that exists.
    fn send(self: Box<Self>, table: &TableDef) -> Result<(), Failure>;
}

/// What an engine's queries have scanned, and what it charges for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    pub bytes_processed: u64,
    pub bytes_billed: u64,
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        self.bytes_processed += other.bytes_processed;
        self.bytes_billed += other.bytes_billed;
    }
}

/// A result row. Queries select only text.
pub type Row = Vec<Option<String>>;

pub type RowHandler<'a> = dyn FnMut(&[Option<&str>]) -> Result<(), Failure> + 'a;

pub type SessionHandler<'a> = dyn FnMut(&mut dyn Session) -> Result<(), Failure> + 'a;

pub type RecordHandler<'a> = dyn FnMut(Landed<'_>) -> Result<(), Failure> + 'a;

pub type OriginalRecordHandler<'a> = dyn FnMut(OriginalRecord<'_>) -> Result<(), Failure> + 'a;

/// A raw record as the source sent it, with its `_airbyte_meta`.
pub struct OriginalRecord<'a> {
    pub data: &'a str,
    pub meta: &'a str,
    pub extracted_at_millis: i64,
    pub generation: i64,
}

/// A record that has landed. `json` is its cleaned copy, if it has one.
pub struct Landed<'a> {
    pub key: &'a str,
    pub position: &'a str,
    pub is_deleted: bool,
    pub json: &'a str,
}

/// A row's first columns, with empty text for NULL.
pub fn texts<const N: usize>(row: Row) -> [String; N] {
    let mut columns = row.into_iter();
    std::array::from_fn(|_| columns.next().flatten().unwrap_or_default())
}

/// The rows of one load. A row's line number is its place in `rows`, from 0.
pub struct RawLoad<'a> {
    pub number: i64,
    pub part: &'a str,
    pub generation: i64,
    /// The run, and the bytes that the stream landed before this load.
    pub writer: &'a str,
    pub offset: u64,
    pub rows: Vec<RawRow<'a>>,
}

pub struct RawRow<'a> {
    pub id: Uuid,
    pub extracted_at_micros: i64,
    pub is_deleted: bool,
    pub key: Option<Cow<'a, str>>,
    pub position: Cow<'a, str>,
    pub meta: Cow<'a, str>,
    pub data: &'a str,
    pub cleaned: Option<String>,
}

impl RawRow<'_> {
    pub fn landed(&self) -> Landed<'_> {
        let (key, json) = (self.key.as_deref().unwrap_or_default(), self.cleaned.as_deref().unwrap_or(self.data));
        Landed { key, position: &self.position, is_deleted: self.is_deleted, json }
    }
}

/// What every engine says when a fence's assertion fails.
pub fn fenced() -> Failure {
    Failure::system(
        "Another run has written this stream since this one started, so this one stops without changing anything. \
         Run one sync of a stream at a time.",
    )
}
