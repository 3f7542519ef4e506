//! BigQuery: free load jobs land the records, and one script for each commit does the rest.

mod api;
mod auth;
mod books;
mod check;
mod commit;
mod config;
mod fault;
mod gcs;
mod jobs;
mod session;
mod spool;
mod upload;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use airbyte_protocol::Failure;
use airbyte_protocol::threads::lock;
use tokio::runtime::Runtime;
use warehouse_sql::dialect::{BigQuery, Dialect, TableName};
use warehouse_sql::plan::Planner;

use self::api::Api;
use self::books::Page;
pub use self::config::Config;
use self::config::{DEFAULT_LOAD_INTERVAL, LoadingMethod};
use self::fault::Fault;
use super::s3::store::Bucket;
use super::{Connection, Cost, Found, Opening, Pace, Session, Spool, Warehouse};
use crate::config::Granularity;
use crate::stream::Target;

/// A person waits for `check`.
const CHECK_RETRY_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Project {
    config: Config,
    shared: Arc<Shared>,
}

/// What all sessions use.
struct Shared {
    api: Api,
    bucket: Option<Bucket>,
    dialect: BigQuery,
    load_interval: Duration,
    /// Each stream's books as this run last saw them, by raw dataset and table.
    pages: Mutex<HashMap<(String, String), Page>>,
    history: tokio::sync::Mutex<()>,
    runtime: Runtime,
}

impl Project {
    pub fn new(config: &Config) -> Result<Self, Failure> {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let runtime = runtime.map_err(|error| Failure::system(format!("Cannot start network I/O: {error}")))?;
        let bucket = match &config.loading_method {
            Some(LoadingMethod::GcsStaging(staging)) => Some(gcs::open(staging)?),
            Some(LoadingMethod::Standard) | None => None,
        };
        let shared = Shared {
            api: runtime.block_on(Api::new(config))?,
            bucket,
            dialect: BigQuery { project: config.project_id.clone() },
            load_interval: Duration::from_secs(config.load_interval_seconds.unwrap_or(DEFAULT_LOAD_INTERVAL)),
            pages: Mutex::default(),
            history: tokio::sync::Mutex::default(),
            runtime,
        };
        Ok(Self { config: config.clone(), shared: Arc::new(shared) })
    }
}

impl Shared {
    /// Runs DDL, in as few jobs as is safe.
    async fn define(&self, stream: &str, statements: &[String], cost: &mut Cost) -> Result<(), Fault> {
        // A script is repeated whole, so a statement that would fail the second time runs alone.
        let is_repeatable = |sql: &String| {
            let is_change = sql.starts_with("ALTER TABLE") || sql.starts_with("CREATE OR REPLACE");
            !is_change || sql.contains(" IF NOT EXISTS ")
        };
        for statements in statements.chunk_by(|first, second| is_repeatable(first) && is_repeatable(second)) {
            self.run_ddl_script(stream, statements, cost).await?;
        }
        Ok(())
    }

    /// Parts that start at once can collide even on `IF NOT EXISTS`, and the loser then only has to repeat it.
    async fn run_ddl_script(&self, stream: &str, statements: &[String], cost: &mut Cost) -> Result<(), Fault> {
        let script = self.api.script(stream, statements, Vec::new());
        let mut collisions = statements.iter().filter(|statement| statement.contains(" IF NOT EXISTS ")).count();
        loop {
            match self.api.run_once(&script, cost).await {
                Err(fault) if fault.is_collision() && collisions > 0 => collisions -= 1,
                result => return result.map(drop),
            }
        }
    }

    fn remember(&self, raw_dataset: &str, table_name: &str, page: Page) {
        let mut pages = lock(&self.pages);
        pages.insert((raw_dataset.to_owned(), table_name.to_owned()), page);
    }

    fn recall(&self, raw_dataset: &str, table_name: &str) -> Page {
        let pages = lock(&self.pages);
        pages.get(&(raw_dataset.to_owned(), table_name.to_owned())).cloned().unwrap_or_default()
    }
}

impl Warehouse for Project {
    fn dialect(&self) -> &dyn Dialect {
        &self.shared.dialect
    }

    fn pace(&self) -> Pace {
        // Sessions mostly wait for jobs. Each merge rewrites partitions, so a long sync merges only every 32 GiB.
        Pace { sessions: 8, load_bytes: 8 << 20, batch_loads: 4096, state_delay: self.shared.load_interval / 4 }
    }

    fn default_schema(&self) -> &'static str {
        "airbyte"
    }

    fn admit(&self, target: &Target) -> Result<(), Failure> {
        match (target.granularity, &target.layout.partition_by) {
            (Some(_), None) => {
                Err(Failure::config("`partition_granularity` needs a `partition_by` beside it. Add one."))
            }
            (Some(Granularity::Hour), _) => Err(Failure::config(
                "One merge can change at most 4,000 partitions, which is under half a year of hours. Set \
                 `partition_granularity` to day, month or year.",
            )),
            _ => Ok(()),
        }
    }

    fn connect(&self) -> Result<Box<dyn Session>, Failure> {
        Ok(Box::new(session::Client::new(Arc::clone(&self.shared))))
    }

    fn open_books(&self, _: &mut Connection<'_>, opening: &Opening<'_>) -> Result<Found, Failure> {
        self.shared.runtime.block_on(self.shared.open_books(opening))
    }

    fn spool(&self, planner: &Planner<'_>) -> Option<Box<dyn Spool>> {
        Some(Box::new(spool::RawFile::new(Arc::clone(&self.shared), planner.schema.name())))
    }

    fn retries_by_itself(&self) -> bool {
        true
    }

    fn check(&self, probe: &TableName, _raw_dataset: &str) -> Result<(), Failure> {
        let timeout = self.shared.api.retry_timeout.min(CHECK_RETRY_TIMEOUT).as_secs();
        let hasty = Self::new(&Config { retry_timeout_seconds: Some(timeout), ..self.config.clone() })?;
        check::run(&hasty.shared, probe)
    }
}
