//! The lake's settings.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::Granularity;
use crate::engine::s3::raw;
use crate::engine::s3::store::StorageClass;

#[derive(Clone, Debug, Deserialize, JsonSchema)]
pub struct Config {
    #[serde(flatten)]
    pub files: raw::Config,
    /// # Format
    /// Without it: JSONL.
    format: Option<Format>,
    /// # Partition size
    /// How much time one folder holds: of extraction, or of a stream's partition field.
    #[schemars(extend("default" = "day"))]
    pub partition_granularity: Option<Granularity>,
    /// # Path format
    /// Replaces the Hive-style path. It can hold ${NAMESPACE}, ${STREAM_NAME}, ${YEAR}, ${MONTH}, ${DAY}, ${HOUR},
    /// ${MINUTE}, ${SECOND}, ${MILLISECOND}, ${EPOCH}, ${UUID} and ${SYNC_ID}.
    pub s3_path_format: Option<String>,
    /// # Storage class
    /// For the tables' files. Raw files and manifests stay in the bucket's default class.
    pub storage_class: Option<StorageClass>,
    /// # Conditional writes
    /// Turn this off for a server without If-Match. Two runs of one stream must then never overlap.
    #[schemars(extend("default" = true))]
    conditional_writes: Option<bool>,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(tag = "format_type")]
pub enum Format {
    /// # JSON Lines
    /// The records as received, in gzip files.
    #[serde(rename = "JSONL")]
    Jsonl,
    /// # Parquet
    /// Typed, flattened tables and child tables.
    Parquet {
        /// # Compression
        #[schemars(extend("default" = "SNAPPY"))]
        compression_codec: Option<Codec>,
    },
    /// # MongoDB archive
    /// Documents as canonical Extended JSON in gzip files, for mongoimport.
    Archive,
}

#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Codec {
    Snappy,
    Zstd,
    Gzip,
    Uncompressed,
}

impl Config {
    pub fn format(&self) -> Format {
        self.format.unwrap_or(Format::Jsonl)
    }

    pub fn has_path_format(&self) -> bool {
        self.s3_path_format.as_ref().is_some_and(|format| !format.trim().is_empty())
    }

    pub fn has_conditional_writes(&self) -> bool {
        self.conditional_writes.unwrap_or(true)
    }
}

impl Format {
    pub fn name(self) -> &'static str {
        match self {
            Self::Jsonl => "JSONL",
            Self::Parquet { .. } => "Parquet",
            Self::Archive => "Archive",
        }
    }

    /// Whether the tables are made from raw. Otherwise they are the records themselves, which move out of raw.
    pub fn is_typed(self) -> bool {
        matches!(self, Self::Parquet { .. })
    }
}
