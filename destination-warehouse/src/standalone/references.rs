//! Proposes references, by looking sampled ObjectIds up among the keys of every collection.

use std::collections::{BTreeMap, BTreeSet};

use airbyte_protocol::catalog::{DestinationSyncMode, Stream, SyncMode};
use airbyte_protocol::{ConfiguredCatalog, ConfiguredStream, Failure};
use record_format::declared::Declared;
use record_format::{EXTRA, ID, tags};
use serde_json::{Value, json};

use super::source::{Item, Source};

const SAMPLE_DOCUMENTS: usize = 1_000;
const IDS_PER_FIELD: usize = 50;
/// So that the query for them all fits MongoDB's 16 MB.
const MAX_FIELDS: usize = 5_000;

pub struct Proposal {
    pub field: String,
    pub parent: String,
    /// How many of the sampled ids are keys of the parent, and how many were sampled.
    pub found: usize,
    pub sampled: usize,
}

/// The distinct ids at each dotted path.
type Sample = BTreeMap<String, BTreeSet<String>>;

/// By the name of the collection that has the field.
pub fn propose(config: &Value, streams: &[Stream]) -> Result<BTreeMap<String, Vec<Proposal>>, Failure> {
    // Only these have keys to look up, and a view can be costly to read.
    let streams: Vec<_> = streams.iter().filter(|it| it.source_defined_primary_key.is_some()).collect();
    let samples = streams.iter().map(|stream| sample(config, stream)).collect::<Result<Vec<_>, _>>()?;
    let ids: BTreeSet<_> = samples.iter().flat_map(Sample::values).take(MAX_FIELDS).flatten().collect();
    let keys = look_up(config, &streams, &ids)?;
    let proposals = |sample: &Sample| {
        let matches = sample.iter().flat_map(|(field, ids)| {
            keys.iter().map(move |(parent, keys)| Proposal {
                field: field.clone(),
                parent: parent.clone(),
                found: ids.intersection(keys).count(),
                sampled: ids.len(),
            })
        });
        matches.filter(|proposal| proposal.found > 0).collect()
    };
    Ok(streams.iter().zip(&samples).map(|(stream, sample)| (stream.name.clone(), proposals(sample))).collect())
}

fn sample(config: &Value, stream: &Stream) -> Result<Sample, Failure> {
    let declared = Declared::Object(Declared::properties(&stream.json_schema));
    let (mut sample, mut documents) = (Sample::new(), 0);
    read(config, stream, |document| {
        collect(&document, Some(&declared), "", &mut sample);
        documents += 1;
        documents < SAMPLE_DOCUMENTS
    })?;
    sample.remove(ID);
    Ok(sample)
}

fn collect(value: &Value, declared: Option<&Declared>, path: &str, sample: &mut Sample) {
    if let Some(id) = object_id(value, declared) {
        let ids = sample.entry(path.to_owned()).or_default();
        ids.extend((ids.len() < IDS_PER_FIELD).then(|| id.to_owned()));
        return;
    }
    match (value, declared) {
        (Value::Array(elements), _) => {
            let element = if let Some(Declared::Array(element)) = declared { Some(&**element) } else { None };
            elements.iter().for_each(|value| collect(value, element, path, sample));
        }
        // A map has no columns to be references.
        (Value::Object(_), Some(Declared::Json)) => {}
        (Value::Object(members), _) => {
            for (name, value) in members {
                let member = if let Some(Declared::Object(members)) = declared { members.get(name) } else { None };
                let path = match (path, name.as_str()) {
                    (_, "$id") | ("", EXTRA) => path.to_owned(),
                    ("", name) => name.to_owned(),
                    _ => format!("{path}.{name}"),
                };
                collect(value, member, &path, sample);
            }
        }
        _ => {}
    }
}

/// Also where the application keeps one as a string.
fn object_id<'v>(value: &'v Value, declared: Option<&Declared>) -> Option<&'v str> {
    let plain = value.as_str().filter(|_| matches!(declared, Some(Declared::ObjectId | Declared::String)));
    let text = plain.or_else(|| value.get(tags::OBJECT_ID)?.as_str())?;
    (text.len() == 24 && text.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(text)
}

/// Those of the ids that are keys, by collection.
fn look_up(config: &Value, streams: &[&Stream], ids: &BTreeSet<&String>) -> Result<Sample, Failure> {
    let mut keys = Sample::new();
    let filter =
        json!({ID: {"$in": ids.iter().map(|id| json!({tags::OBJECT_ID: id})).collect::<Vec<_>>()}}).to_string();
    let mut config = config.clone();
    for stream in streams.iter().filter(|_| !ids.is_empty()) {
        config["streams"] = json!([{"name": stream.id().to_string(), "filter": filter}]);
        read(&config, stream, |document| {
            let key = object_id(&document[ID], Some(&Declared::ObjectId));
            keys.entry(stream.name.clone()).or_default().extend(key.map(String::from));
            true
        })?;
    }
    Ok(keys)
}

/// Hands over documents for as long as `each` says true.
fn read(config: &Value, stream: &Stream, mut each: impl FnMut(Value) -> bool) -> Result<(), Failure> {
    let whole = ConfiguredStream {
        stream: stream.clone(),
        sync_mode: SyncMode::FullRefresh,
        destination_sync_mode: DestinationSyncMode::Overwrite,
        cursor_field: None,
        primary_key: None,
        generation_id: None,
        minimum_generation_id: None,
        sync_id: None,
    };
    Source { config }.read(&ConfiguredCatalog { streams: vec![whole] }, &[])?.quietly().for_each(|item| match item {
        // A document that is too deep to parse is left out of the sample.
        Item::Record(record) => Ok(serde_json::from_str(record.data).map_or(true, &mut each)),
        Item::State(_) => Ok(true),
    })
}
