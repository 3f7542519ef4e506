//! Writes typed tables as Parquet files.

use std::path::PathBuf;
use std::sync::Arc;

use airbyte_protocol::threads::in_parallel;
use airbyte_protocol::{Failure, output};
use warehouse_sql::names::{EXTRACTED_AT, RAW_ID};
use warehouse_sql::plan::{Batch, Planner, TableDef};
use warehouse_sql::schema::{Partition, ROOT_TABLE, SqlType};

use super::config::Codec;
use super::manifest::File;
use super::paths::{self, Naming};
use super::session::Transaction;
use crate::config::Granularity;
use crate::engine::s3::raw::{RawFile, Scratch};
use crate::engine::s3::store::REQUESTS;
use crate::engine::{Session, texts};
use crate::stream::Target;

/// Holds a row's partition. No field's column has a space in its name.
const PARTITION: &str = "\"ab partition\"";

struct Written {
    partition: paths::Partition,
    path: PathBuf,
    rows: u64,
}

pub fn publish(
    transaction: &mut Transaction,
    planner: &Planner<'_>,
    target: &Target,
    files: &[RawFile],
    batch: &Batch,
    codec: Option<Codec>,
) -> Result<(), Failure> {
    if files.is_empty() {
        return Ok(());
    }
    let (shared, paths) = (Arc::clone(&transaction.shared), transaction.adopt_paths(target)?);
    let partition = partition(planner, target, paths.unit());
    Scratch::normalise(&shared.raw, planner, files, batch, |scratch| {
        let local = scratch.planner();
        let root = local.dialect.table(&local.final_name(ROOT_TABLE));
        let facts = format!(
            "SELECT CAST(epoch_ms(MIN({EXTRACTED_AT})) AS TEXT), \
             CAST(COUNT(DISTINCT [{partition}]) AS TEXT) FROM {root} AS document"
        );
        let [earliest, partitions] = texts(scratch.session.query(&facts)?.concat());
        for table in local.schema.table_ids().map(|id| local.final_definition(id)) {
            let codec = codec.unwrap_or(Codec::Snappy);
            let written = write_locally(scratch, &table, (&partition, partitions == "1"), codec)?;
            let name = |Written { partition, path, rows }| {
                let naming = Naming {
                    target,
                    table: &table.name.name,
                    partition,
                    extracted_at: earliest.parse().unwrap_or_default(),
                    load: batch.after + 1,
                    extension: "parquet",
                };
                (File::new(paths.key(&naming), 0, rows), path)
            };
            let named: Vec<_> = written.into_iter().map(name).collect();
            transaction.work.journal.note(named.iter().map(|(file, _)| file.key.clone()))?;
            let upload = |(file, path): (File, PathBuf)| {
                let local = std::fs::File::open(path).map_err(Failure::no_disk)?;
                Ok(File { bytes: shared.tables.put_file(&file.key, &local)?, ..file })
            };
            transaction.publish(&table.name.name, in_parallel(named, REQUESTS, upload)?);
        }
        Ok(())
    })
}

/// The partition of a row of the stream's own table, which is called `document`.
fn partition(planner: &Planner<'_>, target: &Target, unit: Option<Granularity>) -> String {
    let layout = match planner.schema.layout_for(&target.layout) {
        Ok(layout) => layout,
        Err(reason) => {
            output::warn(format!("{}: {reason} Its rows go to the default partition.", target.id));
            return "CAST(NULL AS BIGINT)".to_owned();
        }
    };
    let column = if let Partition::Field { column, .. } = &layout.partition { column } else { EXTRACTED_AT };
    let unit = match unit {
        Some(Granularity::Hour) => "hour",
        Some(Granularity::Day) => "day",
        Some(Granularity::Month) => "month",
        Some(Granularity::Year) => "year",
        None => return "0".to_owned(),
    };
    // By way of microseconds, so that no time zone comes into it.
    format!("epoch_ms(date_trunc('{unit}', make_timestamp(epoch_us(document.{}))))", planner.dialect.quote(column))
}

/// Writes a file for each partition that has rows. Child rows go to their document's partition.
fn write_locally(
    scratch: &mut Scratch<'_>,
    table: &TableDef,
    (partition, is_single): (&str, bool),
    codec: Codec,
) -> Result<Vec<Written>, Failure> {
    let (planner, dialect) = (scratch.planner(), scratch.planner().dialect);
    let (root, own) = (dialect.table(&planner.final_name(ROOT_TABLE)), dialect.table(&table.name));
    let mut rows = if is_single {
        format!("(SELECT *, (SELECT {partition} FROM {root} AS document LIMIT 1) AS {PARTITION} FROM {own})")
    } else if root == own {
        format!("(SELECT *, {partition} AS {PARTITION} FROM {root} AS document)")
    } else {
        format!("(SELECT own.*, {partition} AS {PARTITION} FROM {own} AS own JOIN {root} AS document USING ({RAW_ID}))")
    };
    // DuckDB's own PARTITION_BY needs a megabyte for each column. Sorted rows let each statement skip the others'.
    if !is_single {
        scratch
            .session
            .execute(&[format!("CREATE OR REPLACE TEMP TABLE sorted AS FROM {rows} ORDER BY {PARTITION}")])?;
        rows = "sorted".to_owned();
    }
    let columns = table.columns.iter().map(|column| match (dialect.quote(&column.name), column.sql_type) {
        // Spark and Athena read neither Parquet's UUID nor its time of day.
        (name, SqlType::RowId | SqlType::Time) => format!("CAST({name} AS TEXT) AS {name}"),
        (name, _) => name,
    });
    let columns = columns.collect::<Vec<_>>().join(", ");
    let count = format!("SELECT CAST({PARTITION} AS TEXT), CAST(COUNT(*) AS TEXT) FROM {rows} GROUP BY {PARTITION}");
    // Each column takes this much at once, whether or not it needs it.
    let dictionary_bytes = ((64 << 20) / table.columns.len()).min(1 << 20);
    let mut written = Vec::new();
    for [millis, count] in scratch.session.query(&count)?.into_iter().map(texts) {
        let (partition, path) = (millis.parse().ok(), scratch.path(&format!("{millis}.parquet")));
        let test = if partition.is_some() { format!("= {millis}") } else { "IS NULL".to_owned() };
        let filter = if is_single { String::new() } else { format!(" WHERE {PARTITION} {test}") };
        scratch.session.execute(&[format!(
            "COPY (SELECT {columns} FROM {rows}{filter}) TO {} \
             (FORMAT parquet, COMPRESSION {codec:?}, ROW_GROUP_SIZE_BYTES '64MB', \
             STRING_DICTIONARY_PAGE_SIZE_LIMIT {dictionary_bytes})",
            dialect.literal(&path.display().to_string())
        )])?;
        written.push(Written { partition, path, rows: count.parse().unwrap_or_default() });
    }
    Ok(written)
}
