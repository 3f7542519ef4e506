//! `normalize`, `rebuild` and `purge`, which work on what the warehouse holds and need no MongoDB.

use std::collections::BTreeMap;

use airbyte_protocol::failure::Failures;
use airbyte_protocol::{ConfiguredCatalog, ConfiguredStream, Failure};
use serde::Deserialize;
use serde_json::json;

use super::Common;
use super::books::{self, Synced};
use super::console::printable;
use super::pipeline::Pipeline;
use crate::engine::{Connection, Erasure};
use crate::relational;
use crate::stream::{Part, StreamWriter, count, list};
use crate::write::{self, Access};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("what").required(true))]
pub struct Purge {
    #[command(flatten)]
    common: Common,
    /// The collection, as orders or shop.orders
    collection: String,
    /// A document to erase, by its key as the table shows it. May be repeated
    #[arg(long, group = "what", allow_negative_numbers = true)]
    key: Vec<String>,
    /// A field to erase from every document, by its dotted path
    #[arg(long, group = "what", value_name = "PATH")]
    field: Option<String>,
}

/// Which of a stream's parts a step is for.
#[derive(Clone, Copy)]
pub enum Parts {
    Each,
    /// Any one can do it for all.
    First,
}

pub fn normalize(common: &Common) -> Result<(), Failures> {
    merge(common, Parts::Each, "is up to date with raw", |writer, connection| writer.normalize(connection))
}

pub fn rebuild(common: &Common) -> Result<(), Failures> {
    merge(common, Parts::First, "is rebuilt from raw", |writer, connection| writer.rebuild(connection))
}

fn merge(
    common: &Common,
    parts: Parts,
    outcome: &str,
    work: impl Fn(&mut StreamWriter<'_>, &mut Connection<'_>) -> Result<(), Failure>,
) -> Result<(), Failures> {
    let (console, mut pipeline) = common.open()?;
    let (synced, mut results) = (open(&mut pipeline)?, Vec::new());
    let result = on_parts(&mut pipeline, &synced, parts, Access::Write, |writer, connection| {
        work(writer, connection)?;
        let (report, watermark) = (writer.report(), writer.watermark());
        console.say(format!("{}: {} {outcome}, at the watermark {watermark}.", report.stream, report.table));
        results.push(
            json!({"stream": report.stream, "table": report.table, "part": writer.target.part, "watermark": watermark}),
        );
        Ok(())
    });
    console.conclude(&json!({"streams": results}));
    result
}

pub fn purge(options: &Purge) -> Result<(), Failures> {
    let (console, mut pipeline) = options.common.open()?;
    pipeline.narrow(std::slice::from_ref(&options.collection));
    let synced = open(&mut pipeline)?;
    let [stream] = synced.as_slice() else {
        let cure = format!("Several databases have {0}. Name one, as in {1}.", options.collection, synced[0].id);
        return Err(Failure::config(cure).into());
    };
    let erasure = options.field.clone().map_or_else(|| Erasure::Keys(options.key.clone()), Erasure::Field);
    // A field that waits for a decision must not hold up an erasure.
    pipeline.destination.freeze_instead_of_failing();
    let mut unknown = options.key.clone();
    on_parts(&mut pipeline, &synced, Parts::Each, Access::Write, |writer, connection| {
        if !unknown.is_empty() {
            let found = writer.find_keys(connection, &unknown)?;
            unknown.retain(|key| !found.contains(key));
        }
        writer.purge_raw(connection, &erasure)
    })?;
    on_parts(&mut pipeline, &synced, Parts::First, Access::Write, |writer, connection| {
        writer.purge_tables(connection, &erasure)
    })?;
    if pipeline.destination.surrogate_keys {
        let kept = relational::find_set_aside(&pipeline.destination, &stream.id, &options.key)?;
        if let Some(keys) = list(kept.iter().map(|key| printable(key)).collect()) {
            return Err(Failure::config(format!(
                "The mirror and raw are purged, but the relational tables refused the change for these keys, whose rows \
                 may still hold the data: {keys}. `set_aside` has each reason. Mend those, and run `sync --retry`."
            ))
            .in_stream(&stream.id)
            .into());
        }
    }
    let erased = (options.key.len() - unknown.len()) as u64;
    console.say(match &options.field {
        None => format!(
            "{}: erased {}. A document that is still in MongoDB can come back.",
            stream.id,
            count(erased, "key")
        ),
        Some(path) => format!("{}: erased {path}. To keep it out, put it in the source's `exclude`.", stream.id),
    });
    console.conclude(&json!({"stream": stream.id.to_string(), "keys_erased": erased, "keys_not_found": unknown}));
    let unmatched = |key: &String| {
        let fault =
            format!("No table and no raw record has the key {}. Write it as the table shows it.", printable(key));
        Failure::config(fault).in_stream(&stream.id)
    };
    Failures::check(unknown.iter().map(unmatched).collect())
}

/// The streams in the warehouse. These commands merge whatever `raw_only` says.
fn open(pipeline: &mut Pipeline) -> Result<Vec<Synced>, Failure> {
    pipeline.destination.merge_now();
    let warehouse = pipeline.destination.warehouse.open()?;
    books::require(&mut Connection::open(warehouse.as_ref())?, pipeline)
}

/// Opens the streams as their catalogs last had them, one part at a time.
pub fn on_parts(
    pipeline: &mut Pipeline,
    synced: &[Synced],
    parts: Parts,
    access: Access,
    mut work: impl FnMut(&mut StreamWriter<'_>, &mut Connection<'_>) -> Result<(), Failure>,
) -> Result<(), Failures> {
    let mut by_name: BTreeMap<&str, Vec<&Part>> = BTreeMap::new();
    for stream in synced {
        let wanted = stream.parts.iter().take(if matches!(parts, Parts::First) { 1 } else { usize::MAX });
        wanted.for_each(|(name, part)| by_name.entry(name).or_default().push(part));
    }
    let mut failures = Vec::new();
    for parts in by_name.into_values() {
        let mut catalog = ConfiguredCatalog { streams: Vec::new() };
        for Part { progress, .. } in parts {
            let stream = ConfiguredStream::deserialize(&progress.stream).map_err(|_| {
                Failure::config("A stream's row in the raw schema's `metatable` is damaged. Sync it, or restore it.")
            })?;
            pipeline.destination.slices.insert(stream.id(), progress.slice.clone());
            catalog.streams.push(stream);
        }
        failures.extend(
            write::each_stream(&pipeline.destination, &catalog, access, &mut work)
                .err()
                .into_iter()
                .flat_map(|it| it.0),
        );
    }
    Failures::check(failures)
}
