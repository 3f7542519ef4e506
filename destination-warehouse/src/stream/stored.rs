//! Reads what the books hold of a stream.

use std::collections::BTreeMap;

use airbyte_protocol::Failure;
use serde::Deserialize;
use warehouse_sql::schema::{self, Schema};

use super::{Progress, Target, progress};
use crate::dataset::Dataset;
use crate::engine::{StoredPart, StoredStream, Warehouse};

pub struct Stored {
    pub schema: Schema,
    pub parts: BTreeMap<String, Part>,
}

#[derive(Default)]
pub struct Part {
    pub(super) revision: i64,
    /// The last load that is in the tables.
    pub watermark: i64,
    pub progress: Progress,
}

impl Stored {
    pub fn parse(stored: &StoredStream) -> Result<Self, Failure> {
        let schema = parse_schema(&stored.learned)?;
        let mut parts = BTreeMap::new();
        for (name, StoredPart { revision, watermark, progress }) in &stored.parts {
            let progress = parse_progress(progress)?;
            let progress = if progress.era == schema.era { progress } else { progress.retired(schema.era) };
            let watermark = if progress.is_deferred { *watermark } else { progress.watermark };
            parts.insert(name.clone(), Part { revision: *revision, watermark, progress });
        }
        Ok(Self { schema, parts })
    }

    /// A stream's books, or a new schema that has claimed its table's name.
    pub fn load(target: &Target, dataset: &Dataset, warehouse: &dyn Warehouse) -> Result<Self, Failure> {
        target.check(warehouse)?;
        let Some(stored) = dataset.stored(target).map(Self::parse).transpose()? else {
            return Ok(Self { schema: target.new_schema(&dataset.table_names), parts: BTreeMap::new() });
        };
        if stored.schema.naming != target.naming {
            return Err(Failure::config(
                "This stream's tables were made with the other `layout`. Put it back, or send the stream to a new \
                 namespace.",
            ));
        }
        Ok(stored)
    }
}

pub fn parse_schema(json: &str) -> Result<Schema, Failure> {
    parse_stored(json, "streams", schema::FORMAT, Schema::from_json)
}

pub fn parse_progress(json: &str) -> Result<Progress, Failure> {
    parse_stored(json, "metatable", progress::FORMAT, |json| serde_json::from_str(json))
}

fn parse_stored<T>(
    json: &str,
    book: &str,
    newest: u32,
    parse: impl Fn(&str) -> serde_json::Result<T>,
) -> Result<T, Failure> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    if serde_json::from_str(json).is_ok_and(|Versioned { format }| format > newest) {
        return Err(Failure::config("A newer release wrote this stream's tables. Upgrade destination-warehouse."));
    }
    parse(json).map_err(|_| {
        Failure::config(format!(
            "This stream's row in the raw schema's `{book}` table is damaged. Restore it from a backup, or send the \
             stream to a new namespace."
        ))
    })
}
