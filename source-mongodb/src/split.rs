//! The `split` command: where the shards of a collection meet.

use std::path::Path;

use airbyte_protocol::{Failure, output};
use bson::{Bson, Document, rawdoc};
use record_format::ID;
use serde_json::json;

use crate::config::Config;
use crate::discover::offer;
use crate::raw::Class;
use crate::server::Server;

/// Enough for the shards to be within about a tenth of one size.
const SAMPLES_PER_SHARD: usize = 250;

pub fn run(config: &Path, stream: &str, shards: usize) -> Result<(), Failure> {
    let config = Config::load(config)?;
    let server = Server::connect(&config)?;
    let offer = offer::list(&server, &config)?.into_iter().find(|offer| offer.id.is_called(stream) && offer.is_keyed());
    let collection = offer.map(|offer| offer.collection).ok_or_else(|| {
        Failure::config(format!("{stream} is no collection with a unique _id, so it has no shards. Use windows."))
    })?;
    // The server sorts, since only it knows the collation.
    let sample = rawdoc! {"aggregate": collection.name.as_str(), "cursor": {}, "allowDiskUse": true, "pipeline": [
        {"$sample": {"size": (shards * SAMPLES_PER_SHARD) as i64}}, {"$project": {"_id": 1}}, {"$sort": {"_id": 1}},
    ]};
    let documents =
        server.documents(&collection.database, &sample).map_err(|error| error.needing("find", &collection))?;
    let keys = documents.iter().filter_map(|document| {
        let class = Class::of(document.get().get(ID)?).filter(|class| !class.is_single())?;
        let key = Document::from_reader(document.get().bytes).ok()?.remove(ID)?;
        // No range holds NaN.
        (!document.get().get(ID)?.number().is_some_and(f64::is_nan)).then_some((class, key))
    });
    let keys: Vec<(Class, Bson)> = keys.collect();
    let commonest = keys.chunk_by(|a, b| a.0 == b.0).max_by_key(|keys| keys.len()).unwrap_or_default();
    let cuts = (1..shards).filter_map(|shard| commonest.get(shard * commonest.len() / shards));
    let cuts: Vec<_> = cuts.map(|(_, key)| key.clone().into_canonical_extjson().to_string()).collect();
    output::message(&json!({"type": "CUTS", "cuts": cuts}))
}
