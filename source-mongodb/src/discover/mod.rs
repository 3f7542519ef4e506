//! The `discover` command.

mod infer;
pub mod offer;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use airbyte_protocol::catalog::{Stream, SyncMode};
use airbyte_protocol::failure::Failures;
use airbyte_protocol::{Failure, FailureKind, output, testing, threads};
use bson::rawdoc;
use infer::Inference;
use offer::Offer;
use record_format::declared::{DISCOVERY, Declared, Discovery};
use record_format::{CDC_CURSOR, CDC_DELETED_AT, CDC_UPDATED_AT, DOCUMENT, EXTRA, ID, VERSION};
use serde_json::{Map, json};

use crate::config::Config;
use crate::error::{Result, retrying};
use crate::raw::{self, Value};
use crate::read::changes;
use crate::record::columns::{DATA, Packing};
use crate::selection::Query;
use crate::server::Server;

/// Large documents end a sample early.
const MAX_SAMPLE_BYTES: usize = 128 << 20;
/// For all collections together. The Airbyte platform ends a discovery after nine minutes.
const DISCOVERY_TIMEOUT: Duration = Duration::from_mins(8);

pub fn run(config: &Path) -> Result<(), Failures> {
    let deadline = Instant::now() + testing::patience(DISCOVERY_TIMEOUT);
    let config = Config::load(config)?;
    let server = Server::connect(&config)?;
    let offers = offer::list(&server, &config).map_err(Failure::from)?;
    let ids: Vec<_> = offers.iter().map(|offer| offer.id.clone()).collect();
    offer::check_entries(&server, &config, &ids).map_err(Failure::from)?;

    let mut streams = Vec::new();
    let described = threads::map(&offers, config.workers as usize, |offer| describe(&server, &config, offer, deadline));
    for (offer, stream) in offers.iter().zip(described) {
        match stream.map_err(|error| Failure::from(error.needing("find", &offer.collection)).in_stream(&offer.id)) {
            Ok(stream) => streams.push(stream),
            // A broken view or a forbidden collection that the user never named must not hide the others.
            Err(failure) if failure.kind == FailureKind::Config && offer.selection.settings.name.is_empty() => {
                output::warn(format!("{failure} It is left out of the catalog."));
            }
            Err(failure) => return Err(failure.into()),
        }
    }
    let is_empty = |database: &&String| !streams.iter().any(|stream| stream.namespace.as_ref() == Some(database));
    for failure in config.database().databases.iter().filter(is_empty).map(|database| offer::nothing_in(database)) {
        if streams.is_empty() {
            return Err(failure.into());
        }
        output::warn(failure);
    }
    Ok(output::catalog(&streams)?)
}

fn describe(server: &Server, config: &Config, offer: &Offer, deadline: Instant) -> Result<Stream> {
    let mut fields = retrying(|| sample(server, config, offer, deadline))?;
    // Airbyte stops a connection whose cursor or key leaves the schema, as it would if the sample lacked it.
    let settings = &offer.selection.settings;
    for path in settings.cursor_field.iter().chain(settings.primary_key.iter().flatten()) {
        declare_path(&mut fields, path);
    }
    if offer.is_keyed() {
        fields.entry(ID.into()).or_default();
    }
    let (holder, declared) = match config.packing() {
        Packing::Fields => (EXTRA, Declared::Json),
        Packing::Data => (DATA, Declared::Json),
        Packing::Text => (DOCUMENT, Declared::String),
    };
    fields.retain(|name, _| holder == EXTRA || name == ID);
    fields.insert(holder.into(), declared);
    fields.insert(CDC_CURSOR.into(), Declared::Long);
    let has_changes = match changes::probe(server, config, offer) {
        Err(error) if error.is_passing() => return Err(error),
        probed => probed.is_ok(),
    };
    if has_changes {
        fields.extend([CDC_UPDATED_AT, CDC_DELETED_AT].map(|name| (name.into(), Declared::Date)));
    }

    let Offer { id, selection, .. } = offer;
    let cursor = selection.settings.cursor_field.as_deref().or(has_changes.then_some(CDC_CURSOR));
    // `sync` takes the first mode as the default.
    let modes = match cursor {
        _ if !selection.keeps_documents() => vec![SyncMode::FullRefresh],
        Some(_) if !selection.reads_other_collections() => vec![SyncMode::Incremental, SyncMode::FullRefresh],
        _ => vec![SyncMode::FullRefresh, SyncMode::Incremental],
    };
    let key = if offer.is_keyed() { Some(vec![ID.to_owned()]) } else { selection.settings.primary_key.clone() };
    let segments = |path: &str| path.split('.').map(str::to_owned).collect();
    let discovery = Discovery { format: VERSION, fields: fields.keys().cloned().collect() };
    let properties: Map<_, _> = fields.into_iter().map(|(name, declared)| (name, declared.to_schema())).collect();
    Ok(Stream {
        name: id.name.clone(),
        namespace: id.namespace.clone(),
        json_schema: json!({"type": "object", "properties": properties, DISCOVERY: discovery}),
        // Without this, Airbyte makes full refresh the default.
        source_defined_cursor: Some(modes[0] == SyncMode::Incremental),
        supported_sync_modes: Some(modes),
        default_cursor_field: cursor.map(segments),
        source_defined_primary_key: key.map(|key| key.iter().map(|path| segments(path)).collect()),
        is_resumable: Some(offer.is_keyed()),
    })
}

/// Adds the dotted `path` to `fields` with no type, unless it is there or lies inside a value that is not an object.
fn declare_path(fields: &mut BTreeMap<String, Declared>, path: &str) {
    let Some((name, rest)) = path.split_once('.') else {
        fields.entry(path.to_owned()).or_default();
        return;
    };
    if let Declared::Object(members) = fields.entry(name.to_owned()).or_insert(Declared::Object(BTreeMap::new())) {
        declare_path(members, rest);
    }
}

/// Reads both ends of the `_id` index, so the oldest and the newest documents, and the same ones each time.
fn sample(
    server: &Server,
    config: &Config,
    offer: &Offer,
    discovery_deadline: Instant,
) -> Result<BTreeMap<String, Declared>> {
    // Half of the time is left for the other collections. That is also under the five minutes that Atlas allows.
    let time_limit = discovery_deadline.saturating_duration_since(Instant::now()) / 2;
    let deadline = Instant::now() + time_limit.min(Duration::from_secs(config.discover_timeout_seconds.into()));
    let sorts = if offer.is_keyed() { vec![Some((ID, -1)), Some((ID, 1))] } else { vec![None] };
    let limit = config.discover_sample_size.div_ceil(sorts.len() as u32);
    let now = server.now()?;
    let mut inference = Inference::default();
    for sort in sorts {
        let query = Query { sort, limit: Some(limit), batch_size: Some(1000), ..Query::default() };
        let time_left = deadline.saturating_duration_since(Instant::now()).as_millis().max(1);
        let command = raw::merged([&offer.selection.command(&query), &rawdoc! {"maxTimeMS": time_left as i64}]);
        let (mut documents, mut bytes) = (0, 0);
        for batch in server.open(&offer.collection.database, server.seeing(now, &command), query.batch_size) {
            let batch = match batch {
                Err(error) if error.is_timeout() => return Ok(finish_early(offer, inference)),
                batch => batch?,
            };
            for document in batch.documents()? {
                let hashed = offer.selection.masking.as_ref().map(|masking| masking.apply(document)).transpose()?;
                inference.observe(hashed.as_ref().map_or(document, Value::from))?;
                documents += 1;
                bytes += document.bytes.len();
            }
            if bytes > MAX_SAMPLE_BYTES {
                break;
            }
            // `maxTimeMS` does not count the time on the network.
            if Instant::now() >= deadline {
                return Ok(finish_early(offer, inference));
            }
        }
        if documents < limit && bytes <= MAX_SAMPLE_BYTES {
            break;
        }
    }
    Ok(inference.finish())
}

fn finish_early(offer: &Offer, inference: Inference) -> BTreeMap<String, Declared> {
    output::warn(format!("{}: sampling timed out. Fields that it missed will still arrive.", offer.id));
    inference.finish()
}
