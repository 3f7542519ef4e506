//! The settings. Doc comments on fields are the titles and descriptions of the spec.

mod database;
mod stream;

use std::path::Path;

use airbyte_protocol::{Failure, Secret, StreamId, config, files, spec};
pub use database::{AuthMechanism, Database, DatabaseConfig};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use ssh_tunnel::TunnelMethod;
pub use stream::StreamConfig;

use crate::record::columns::Packing;

/// # MongoDB source
#[derive(Debug, Deserialize, JsonSchema)]
pub struct Config {
    /// # Cluster
    /// The server and the databases to read.
    database_config: DatabaseConfig,
    /// # Streams
    /// Settings for single collections, and streams defined by a pipeline.
    #[serde(default)]
    pub streams: Vec<StreamConfig>,
    /// # SSH tunnel
    /// Reach the server through a jump host.
    pub tunnel_method: Option<TunnelMethod>,
    /// # Hash salt
    /// The secret key for the fields that streams `hash`. Changing it copies those streams afresh.
    pub hash_salt: Option<Secret>,
    /// # Whole documents
    /// A record is `_id` and the document as canonical Extended JSON text, which an archive in S3 needs.
    #[serde(default)]
    whole_documents: bool,
    /// # Documents to sample
    /// Discovery types each collection from this many documents. Fields that it misses still arrive.
    #[serde(default = "number::<10_000>")]
    #[schemars(range(min = 10, max = 100_000))]
    pub discover_sample_size: u32,
    /// # Discovery timeout
    /// Seconds after which the sampling of one collection stops. All sampling stops within eight minutes.
    #[serde(default = "number::<600>")]
    #[schemars(range(min = 5, max = 1200))]
    pub discover_timeout_seconds: u32,
    /// # When change history is lost
    /// What to do when the oplog no longer reaches back to the saved position.
    #[serde(default)]
    #[schemars(extend("default" = "Fail sync"))]
    pub invalid_cdc_cursor_position_behavior: Recovery,
    /// # When a collection is replaced
    /// What an incremental stream does after `$out`, a rename, or a drop and a new collection of the same name.
    #[serde(default = "Recovery::copy_afresh")]
    #[schemars(extend("default" = "Re-sync data"))]
    pub replaced_collection_behavior: Recovery,
    /// # Capture mode
    /// Lookup reads an updated document as it is now. Post Image gives every version, and needs MongoDB 6.0 and
    /// `changeStreamPreAndPostImages` on each collection.
    #[serde(default)]
    #[schemars(extend("default" = "Lookup"))]
    pub update_capture_mode: CaptureMode,
    /// # Workers
    /// The most queries that copy documents at one time, over all streams.
    #[serde(default = "number::<4>")]
    #[schemars(range(min = 1, max = 64))]
    pub workers: u32,
    /// # Batch size
    /// Documents per reply from the server. By default, as many as make about 1 MB.
    #[schemars(range(min = 1, max = 1_000_000))]
    pub batch_size: Option<u32>,
    /// # Documents per second
    /// The most documents that queries read in a second, over all streams. By default there is no limit.
    #[schemars(range(min = 1, max = 100_000_000))]
    pub max_documents_per_second: Option<u32>,
    /// # Read preference
    /// The members to read from. By default, what the connection string says, or the primary.
    pub read_preference: Option<ReadMode>,
    /// # Buffer size
    /// The most megabytes of replies held in memory. A reply that is on its way counts as 16.
    #[serde(default = "number::<64>")]
    #[schemars(range(min = 48, max = 4096))]
    pub buffer_megabytes: u32,
    /// # Records per checkpoint
    /// Print a stream's state after this many records. It is always printed after 128 MB or a minute.
    #[schemars(range(min = 1, max = 1_000_000_000))]
    pub checkpoint_records: Option<u32>,
    /// # Seconds between catch-ups
    /// A long first load pauses this often to read changes, so that it outlasts a short oplog.
    #[serde(default = "number::<120>")]
    #[schemars(range(min = 1, max = 86_400))]
    pub catch_up_seconds: u32,
    /// # Initial waiting time
    /// Accepted from configs of Airbyte's own source, and ignored.
    #[serde(rename = "initial_waiting_seconds")]
    #[schemars(extend("airbyte_hidden" = true))]
    _initial_waiting_seconds: Option<i64>,
    /// # Queue size
    /// Accepted from configs of Airbyte's own source, and ignored.
    #[serde(rename = "queue_size")]
    #[schemars(extend("airbyte_hidden" = true))]
    _queue_size: Option<i64>,
    /// # Initial load timeout
    /// Accepted from configs of Airbyte's own source, and ignored.
    #[serde(rename = "initial_load_timeout_hours")]
    #[schemars(extend("airbyte_hidden" = true))]
    _initial_load_timeout_hours: Option<i64>,
}

fn number<const N: u32>() -> u32 {
    N
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum Recovery {
    #[default]
    #[serde(rename = "Fail sync")]
    Fail,
    #[serde(rename = "Re-sync data")]
    CopyAfresh,
}

impl Recovery {
    fn copy_afresh() -> Self {
        Self::CopyAfresh
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum CaptureMode {
    #[default]
    Lookup,
    #[serde(rename = "Post Image")]
    PostImage,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum ReadMode {
    Primary,
    PrimaryPreferred,
    Secondary,
    SecondaryPreferred,
    Nearest,
}

pub fn spec() -> Value {
    json!({"connectionSpecification": spec::connection_specification::<Config>(), "supportsIncremental": true})
}

impl Config {
    pub fn load(path: &Path) -> Result<Self, Failure> {
        let mut json = files::read_json("config", path)?;
        if let Some(Value::Object(database)) = json.get_mut("database_config") {
            database::normalise(database);
        }
        if let Some(Value::Array(streams)) = json.get_mut("streams") {
            streams.iter_mut().filter_map(Value::as_object_mut).for_each(stream::normalise);
        }
        let config: Self = config::parse(json)?;
        config.database().validate()?;
        Ok(config)
    }

    pub fn database(&self) -> &Database {
        let (DatabaseConfig::Atlas(database) | DatabaseConfig::SelfManaged(database)) = &self.database_config;
        database
    }

    pub fn packing(&self) -> Packing {
        match (self.whole_documents, self.database().schema_enforced) {
            (true, _) => Packing::Text,
            (false, true) => Packing::Fields,
            (false, false) => Packing::Data,
        }
    }

    pub fn stream(&self, id: &StreamId) -> Result<Option<&StreamConfig>, Failure> {
        let mut entries = self.streams.iter().filter(|entry| id.is_called(&entry.name));
        match (entries.next(), entries.next()) {
            (first, None) => Ok(first),
            _ => Err(Failure::config(format!("Two entries of `streams` name {id}. Merge them into one."))),
        }
    }
}
