//! A stream's raw table as gzip JSON Lines files. The engine's books say which files count.

mod lines;
mod normalise;
mod reader;
mod scratch;
mod spool;
mod work;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use airbyte_protocol::Failure;
use airbyte_protocol::threads::lock;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use warehouse_sql::plan::ledger::Entry;
use warehouse_sql::plan::{Planner, raw_dataset, raw_id_prefix};

pub use self::lines::Line;
pub use self::scratch::Scratch;
pub use self::work::Work;
use super::store::{self, Bucket, Journal, Service};
use crate::engine::duckdb::memory;
use crate::engine::{Pace, Spool};

const DEFAULT_FILE_MB: u32 = 200;
const DEFAULT_FILE_SECONDS: u32 = 300;
const DEFAULT_MEMORY_MB: u32 = 1024;
const LOAD_BYTES: usize = 4 << 20;
pub const EXTENSION: &str = "jsonl.gz";

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Config {
    #[serde(flatten)]
    pub bucket: store::Config,
    /// # File size (MB)
    /// A file is closed once it is about this large, compressed.
    #[schemars(range(min = 1, max = 4096), extend("default" = DEFAULT_FILE_MB))]
    file_size_mb: Option<u32>,
    /// # File age (seconds)
    /// A file is also closed once it is this old. A state is confirmed only when its file is closed.
    #[schemars(range(min = 1), extend("default" = DEFAULT_FILE_SECONDS))]
    file_age_seconds: Option<u32>,
    /// # Memory limit (MB)
    /// The memory in which typed rows are made. Past it, they spill to the temporary directory. JSONL needs none.
    /// Without it: 1024, or 40% of the container's memory if that is less.
    #[schemars(range(min = 256))]
    memory_limit_mb: Option<u32>,
}

/// Holds the loads above `after`, up to and including `through`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RawFile {
    pub key: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub part: String,
    pub bytes: u64,
    pub rows: u64,
    pub after: i64,
    pub through: i64,
    /// The lowest and the highest time of extraction, in milliseconds.
    pub earliest: i64,
    pub latest: i64,
}

impl RawFile {
    pub fn overlaps(&self, after: i64, through: i64) -> bool {
        self.after.max(after) < self.through.min(through)
    }

    pub fn is_within(&self, after: i64, through: i64) -> bool {
        after <= self.after && self.through <= through
    }
}

/// A stream's raw dataset and table name.
pub type StreamKey = (String, String);

pub fn planned_stream(planner: &Planner<'_>) -> StreamKey {
    (raw_dataset(planner.dataset), planner.schema.name().to_owned())
}

pub fn stream_key(entry: &Entry) -> StreamKey {
    (entry.raw_dataset.clone(), entry.table_name.clone())
}

/// Parts run at once, so each has journals of its own.
pub fn journal_owner(table: &str, part: &str) -> String {
    if part.is_empty() { table.to_owned() } else { format!("{table}.{:016x}", raw_id_prefix(part)) }
}

/// What all streams share.
pub struct RawStore {
    pub bucket: Bucket,
    /// Whose books say what counts. A run must never judge the journal of another's.
    owner: String,
    pub file_bytes: u64,
    file_age: Duration,
    memory_mb: u32,
    spools: Mutex<spool::Usage>,
    /// The file that a stream has completed, until its commit.
    sent: Mutex<HashMap<StreamKey, (RawFile, Journal)>>,
    /// Held while a stream's rows are typed or sorted, so that the memory limit is that of the whole process.
    pub turn: Mutex<()>,
}

impl RawStore {
    pub fn open(config: &Config, owner: String) -> Result<Arc<Self>, Failure> {
        let bucket = Bucket::open(&config.bucket, Service::S3)?;
        bucket.probe()?;
        Ok(Arc::new(Self {
            bucket,
            owner,
            file_bytes: u64::from(config.file_size_mb.unwrap_or(DEFAULT_FILE_MB)) << 20,
            file_age: Duration::from_secs(config.file_age_seconds.unwrap_or(DEFAULT_FILE_SECONDS).into()),
            memory_mb: memory::choose_limit_mb(config.memory_limit_mb, DEFAULT_MEMORY_MB),
            spools: Mutex::default(),
            sent: Mutex::default(),
            turn: Mutex::default(),
        }))
    }

    /// A merge closes the open file, so a long sync merges only after some files' worth of text.
    pub fn pace(&self) -> Pace {
        let batch_loads = ((self.file_bytes * 16).max(1 << 30) / LOAD_BYTES as u64) as i64;
        Pace { sessions: 2, load_bytes: LOAD_BYTES, batch_loads, state_delay: Duration::from_millis(500) }
    }

    pub fn spool(self: &Arc<Self>, planner: &Planner<'_>) -> Box<dyn Spool> {
        Box::new(spool::OpenFile::new(Arc::clone(self), planner))
    }

    pub fn journals_left(&self, raw_dataset: &str) -> Result<Vec<(String, Journal)>, Failure> {
        Journal::left_in(&self.bucket, &self.journal_folder(raw_dataset))
    }

    fn journal(&self, (raw_dataset, table): &StreamKey, part: &str) -> Journal {
        Journal::new(&self.bucket, &self.journal_folder(raw_dataset), &journal_owner(table, part))
    }

    fn journal_folder(&self, raw_dataset: &str) -> String {
        format!("{raw_dataset}/_pending/{}/", self.owner)
    }

    /// Call it once the stream's sent file is in the books.
    pub fn forget_sent(&self, stream: &StreamKey) {
        lock(&self.sent).remove(stream);
    }

    /// How many records of some loads are in those of their files that still exist.
    pub fn count(&self, planner: &Planner<'_>, files: &[RawFile], after: i64, through: i64) -> Result<u64, Failure> {
        let table = planner.raw_table().name;
        let present = HashSet::<_>::from_iter(self.bucket.list(&format!("{}/{}/", table.dataset, table.name))?);
        let mut count = 0;
        for file in files.iter().filter(|file| file.overlaps(after, through) && present.contains(&file.key)) {
            if file.is_within(after, through) {
                count += file.rows;
                continue;
            }
            file.read(&self.bucket, (after, through), |lines| {
                count += lines.len() as u64;
                Ok(())
            })?;
        }
        Ok(count)
    }

    /// Writes, reads and deletes an object, and looks for its uploads as a clean-up would.
    pub fn check(&self, key: &str) -> Result<(), Failure> {
        self.bucket.put(key, "{}")?;
        let read = self.bucket.get(key);
        self.bucket.delete(key).and(read).and_then(|_| self.bucket.abort_uploads(key))
    }
}

/// A time in milliseconds, in UTC. One outside the calendar counts as 1970.
pub fn format_time(millis: i64, format: &str) -> String {
    Timestamp::from_millisecond(millis).unwrap_or_default().strftime(format).to_string()
}

/// A name that no other try or run takes. Names sort by their time of extraction, and then by load.
pub fn file_name(extracted_at: i64, load: i64, extension: &str) -> String {
    let (time, random) = (format_time(extracted_at, "%Y%m%dT%H%M%S%3fZ"), uuid::Uuid::new_v4().as_u64_pair().1);
    format!("{time}_{load:08}_{random:016x}.{extension}")
}
