//! `--shard`, `--start` and `--end`. A part is a full read of some of a collection's documents.

use airbyte_protocol::catalog::{DestinationSyncMode, SyncMode};
use airbyte_protocol::{ConfiguredCatalog, ConfiguredStream, Failure, StreamId};
use jiff::tz::TimeZone;
use jiff::{Timestamp, civil};
use record_format::marks::DateRange;
use serde_json::{Value, json};

use super::pipeline::Pipeline;
use crate::engine::Connection;
use crate::stream::{Shard, Slice, StreamWriter};

const MAX_SHARDS: u32 = 1_000;

#[derive(clap::Args)]
#[group(id = "part", multiple = true, conflicts_with = "follow")]
pub struct Options {
    /// Copy only the Kth of N ranges of _id, from 1/N to N/N
    #[arg(long, value_name = "K/N", value_parser = shard)]
    pub shard: Option<Shard>,
    /// Copy only the documents from this time on, such as 2024-01-31 or 2024-01-31T12:00:00Z
    #[arg(long, value_name = "TIME", value_parser = time)]
    start: Option<Timestamp>,
    /// Copy only the documents before this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    end: Option<Timestamp>,
    /// The date that --start and --end apply to. By default, the collection's `date_field` or `cursor`
    #[arg(long, value_name = "PATH")]
    date_field: Option<String>,
}

fn shard(text: &str) -> Result<Shard, String> {
    let parsed = text.split_once('/').and_then(|(number, count)| number.parse().ok().zip(count.parse().ok()));
    match parsed {
        Some((number, count @ ..=MAX_SHARDS)) if (1..=count).contains(&number) => Ok(Shard { number, count }),
        _ => Err(format!("write K/N, such as 2/4, with K from 1 to N and N at most {MAX_SHARDS}")),
    }
}

/// A time with no offset is in UTC. MongoDB's dates stop at the millisecond.
fn time(text: &str) -> Result<Timestamp, String> {
    let in_utc = || TimeZone::UTC.to_timestamp(text.parse::<civil::DateTime>().ok()?).ok();
    let time = text.parse::<Timestamp>().ok().or_else(in_utc);
    time.and_then(|time| Timestamp::from_millisecond(time.as_millisecond()).ok())
        .ok_or_else(|| "write 2024-01-31 or 2024-01-31T12:00:00Z".to_owned())
}

impl Options {
    pub fn has_window(&self) -> bool {
        self.start.is_some() || self.end.is_some()
    }

    /// Makes each stream of the catalog the part that the options name, if they name one.
    pub fn apply(&self, pipeline: &mut Pipeline, catalog: &mut ConfiguredCatalog) -> Result<(), Failure> {
        if self.start.zip(self.end).is_some_and(|(start, end)| start >= end) {
            return Err(Failure::config(
                "--start is not before --end. A window includes its start and excludes its end.",
            ));
        }
        if self.date_field.is_some() && !self.has_window() {
            return Err(Failure::config("--date-field needs a window. Add --start or --end."));
        }
        for stream in catalog.streams.iter_mut().filter(|_| self.shard.is_some() || self.has_window()) {
            let window = self.has_window().then(|| self.window(pipeline.source().config, stream));
            let window = window.transpose().map_err(|failure| failure.in_stream(&stream.id()))?;
            pipeline.destination.slices.insert(stream.id(), Slice { shard: self.shard, window });
            stream.sync_mode = SyncMode::FullRefresh;
            if stream.destination_sync_mode != DestinationSyncMode::AppendDedup {
                stream.destination_sync_mode = DestinationSyncMode::Overwrite;
            }
        }
        Ok(())
    }

    fn window(&self, source: &Value, stream: &ConfiguredStream) -> Result<DateRange, Failure> {
        let settings = settings_of(&mut source.clone(), &stream.id()).take();
        if !settings["start"].is_null() || !settings["end"].is_null() {
            return Err(Failure::config(
                "Its settings have a `start` or an `end` already. Remove those, or the options.",
            ));
        }
        let cursor =
            Some(stream.cursor().join(".")).filter(|path| !path.is_empty() && path != record_format::CDC_CURSOR);
        let field = self.date_field.clone().or(settings["date_field"].as_str().map(String::from)).or(cursor);
        let field =
            field.ok_or_else(|| Failure::config("--start and --end need a date to apply to. Add --date-field."))?;
        let path: Vec<_> = field.split('.').map(String::from).collect();
        let declared = path.iter().fold(&stream.stream.json_schema, |schema, name| &schema["properties"][name]);
        if declared["bson_type"] != "date" {
            return Err(Failure::config(format!(
                "{field} is not a date in its documents. Name one with --date-field, or choose collections with --only."
            )));
        }
        let [start, end] = [self.start, self.end].map(|time| time.map(|time| time.to_string()));
        Ok(DateRange { path, start, end })
    }
}

/// The source's config, with each stream limited to its part.
pub fn source_config(
    pipeline: &Pipeline,
    writers: &mut [&mut StreamWriter<'_>],
    connection: &mut Connection<'_>,
) -> Result<Value, Failure> {
    let (source, mut config) = (pipeline.source(), pipeline.source().config.clone());
    for writer in writers.iter_mut().filter(|writer| !writer.target.part.is_empty()) {
        let (id, Slice { shard, window }) = (&writer.target.id, &writer.target.slice);
        let settings = settings_of(&mut config, id);
        settings["skip_history_until"] = Value::Null;
        if let Some(DateRange { path, start, end }) = window {
            (settings["date_field"], settings["start"], settings["end"]) =
                (path.join(".").into(), json!(start), json!(end));
        }
        if let Some(shard) = *shard {
            let cuts = writer.agree_on_cuts(connection, shard.count, || source.split(id, shard.count));
            let range = key_range(&cuts.map_err(|failure| failure.in_stream(id))?, shard.number as usize);
            settings["filter"] = match &settings["filter"] {
                Value::String(own) if !own.is_empty() => format!(r#"{{"$and":[{own},{range}]}}"#),
                own @ Value::Object(_) => format!(r#"{{"$and":[{own},{range}]}}"#),
                _ => range,
            }
            .into();
        }
    }
    Ok(config)
}

/// A stream's entry in the source's `streams`, which is added if need be.
fn settings_of<'c>(config: &'c mut Value, id: &StreamId) -> &'c mut Value {
    let mut entries = config["streams"].as_array().cloned().unwrap_or_default();
    let place = entries.iter().position(|entry| entry["name"].as_str().is_some_and(|name| id.is_called(name)));
    let place = place.unwrap_or_else(|| {
        entries.push(json!({"name": id.to_string()}));
        entries.len() - 1
    });
    config["streams"] = entries.into();
    &mut config["streams"][place]
}

/// The cuts are of one type, and a comparison matches no other. So the first shard takes every key that no later does.
fn key_range(cuts: &[String], number: usize) -> String {
    let (from, to) = (number.checked_sub(2).and_then(|place| cuts.get(place)), cuts.get(number - 1));
    match (from, to) {
        (None, Some(to)) => format!(r#"{{"_id":{{"$not":{{"$gte":{to}}}}}}}"#),
        (Some(from), Some(to)) => format!(r#"{{"_id":{{"$gte":{from},"$lt":{to}}}}}"#),
        (Some(from), None) => format!(r#"{{"_id":{{"$gte":{from}}}}}"#),
        (None, None) if number == 1 => "{}".to_owned(),
        (None, None) => r#"{"_id":{"$in":[]}}"#.to_owned(),
    }
}
