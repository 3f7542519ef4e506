//! `status`: what the warehouse says of each stream. It does not need MongoDB.

use airbyte_protocol::failure::Failures;
use airbyte_protocol::{Failure, output};
use indicatif::HumanCount;
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use serde_json::{Value, json};

use super::Common;
use super::books::{self, Synced};
use super::console::{printable, table};
use crate::engine::{Connection, texts};
use crate::stream::{Part, Progress, count};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    common: Common,
    /// Exit 1 if a stream is further behind than this, such as 90s, 15m or 6h
    #[arg(long, value_name = "DURATION", value_parser = str::parse::<SignedDuration>)]
    max_lag: Option<SignedDuration>,
    /// How many rows with flagged values to list for each stream
    #[arg(long, value_name = "ROWS", default_value_t = 10)]
    flagged: usize,
}

#[derive(Serialize)]
struct Status {
    stream: String,
    table: String,
    rows: u64,
    watermark: i64,
    highest_cursor: Option<String>,
    /// Since the start of the last `sync` that caught up.
    lag_seconds: Option<i64>,
    /// In raw, and not yet in the tables.
    records_waiting: u64,
    /// Whether raw-only loads wait too, whose records are not counted.
    awaits_normalize: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    frozen_fields: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    parts: Vec<PartStatus>,
    /// The newest first.
    runs: Vec<Run>,
    flagged: Vec<Flagged>,
}

#[derive(Serialize)]
struct PartStatus {
    part: String,
    records: u64,
    is_complete: bool,
}

#[derive(Serialize)]
struct Run {
    started_at: String,
    records: u64,
}

#[derive(Serialize)]
struct Flagged {
    key: String,
    field: String,
    reason: String,
}

pub fn run(options: &Options) -> Result<(), Failures> {
    let (console, pipeline) = options.common.open()?;
    let warehouse = pipeline.destination.warehouse.open()?;
    let mut connection = Connection::open(warehouse.as_ref())?;
    let synced = books::require(&mut connection, &pipeline)?;
    let statuses = synced.iter().map(|stream| status(&mut connection, stream, options.flagged));
    let statuses = statuses.collect::<Result<Vec<_>, _>>()?;

    let header = ["stream", "rows", "watermark", "lag", "waiting", "records in the last runs"].map(String::from);
    console.say(table(&[vec![header.into()], statuses.iter().map(line).collect()].concat()));
    for Status { stream, flagged, parts, frozen_fields, .. } in &statuses {
        for PartStatus { part, records, is_complete } in parts {
            let state = if *is_complete { "complete" } else { "not complete" };
            console.say(printable(&format!("part: {stream} {part}: {}, {state}", count(*records, "record"))));
        }
        frozen_fields.iter().for_each(|field| console.say(printable(&format!("frozen: {stream} {field}"))));
        for Flagged { key, field, reason } in flagged {
            console.say(printable(&format!("flagged: {stream} {key} {field}: {reason}")));
        }
    }
    console.conclude(&json!({"streams": statuses}));

    let Some(limit) = options.max_lag else { return Ok(()) };
    let late = statuses.iter().filter(|status| status.lag_seconds.is_none_or(|lag| lag > limit.as_secs()));
    Failures::check(
        late.map(|it| {
            Failure::transient(format!("{} is over {limit:#} behind. See why its sync is not running.", it.stream))
        })
        .collect(),
    )
}

fn status(connection: &mut Connection<'_>, stream: &Synced, most_flagged: usize) -> Result<Status, Failure> {
    let (planner, unsynced) = (stream.planner(connection.warehouse.dialect()), Part::default());
    let Part { progress, watermark, .. } = stream.parts.get("").or(stream.parts.values().next()).unwrap_or(&unsynced);
    let total = |figure: fn(&Progress) -> u64| stream.parts.values().map(|part| figure(&part.progress)).sum::<u64>();
    // The lake's files are not read for this. Its rows are its records.
    let has_sql = connection.warehouse.changes_in_place();
    // During an upgrade, the tables still have the rows of the old schema.
    let has_tables = stream.has_tables() || !stream.schema.outdated_tables.is_empty();
    let mut query = |is_worthwhile: bool, sql: String| {
        if has_sql && has_tables && is_worthwhile { connection.query(&sql) } else { Ok(Vec::new()) }
    };
    let [rows] = texts(query(true, planner.count_rows())?.concat());
    let is_behind = *watermark < progress.watermark;
    let records = |name: &String| stream.parts.get(name).map_or(0, |part| part.progress.records());
    let parts = stream.slices().into_iter().map(|(part, is_complete)| PartStatus {
        records: records(&part),
        part,
        is_complete,
    });
    let parts: Vec<_> = parts.collect();
    let last_run = progress.runs.last().filter(|_| stream.is_covered() || parts.iter().all(|part| part.is_complete));
    let mut flagged = Vec::new();
    for [key, meta] in
        query(stream.has_tables() && total(|it| it.merged.flagged_values) > 0, planner.flagged_rows(most_flagged))?
            .into_iter()
            .map(texts)
    {
        let meta: Value = serde_json::from_str(&meta).unwrap_or_default();
        for change in meta["changes"].as_array().into_iter().flatten() {
            let [field, reason] = ["field", "reason"].map(|name| change[name].as_str().unwrap_or_default().to_owned());
            flagged.push(Flagged { key: key.clone(), field, reason });
        }
    }
    let time = |millis| Timestamp::from_millisecond(millis).map(|time| format!("{time:.0}")).unwrap_or_default();
    Ok(Status {
        stream: stream.id.to_string(),
        table: format!("{}.{}", stream.dataset, stream.schema.name()),
        rows: if has_sql {
            rows.parse().unwrap_or(0)
        } else {
            total(|it| it.merged.records.saturating_sub(it.thinning.removed))
        },
        watermark: *watermark,
        highest_cursor: progress.merged.highest_cursor.as_ref().map(|cursor| cursor.shown.clone()),
        lag_seconds: last_run.map(|run| (output::now_millis() - run.started_at).max(0) / 1000),
        records_waiting: total(|it| it.pending.records),
        awaits_normalize: is_behind,
        frozen_fields: stream.schema.frozen_fields(),
        parts,
        runs: progress
            .runs
            .iter()
            .rev()
            .map(|run| Run { started_at: time(run.started_at), records: run.records })
            .collect(),
        flagged,
    })
}

fn line(status: &Status) -> Vec<String> {
    let runs: Vec<_> = status.runs.iter().map(|run| HumanCount(run.records).to_string()).collect();
    vec![
        printable(&status.stream),
        HumanCount(status.rows).to_string(),
        status.watermark.to_string(),
        status.lag_seconds.map_or("unknown".into(), |lag| format!("{:#}", SignedDuration::from_secs(lag))),
        if status.awaits_normalize { "for normalize".into() } else { HumanCount(status.records_waiting).to_string() },
        runs.join(" | "),
    ]
}
