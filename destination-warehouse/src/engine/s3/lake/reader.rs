//! Reads a stream's published files back, as they are now. One that is gone has no rows.

use std::io;

use airbyte_protocol::Failure;
use airbyte_protocol::threads::{in_parallel, lock};
use warehouse_sql::plan::Planner;
use warehouse_sql::schema::SqlType;

use super::Shared;
use super::config::Format;
use super::manifest::File;
use crate::engine::s3::raw::{RawFile, Scratch, planned_stream};
use crate::engine::s3::store::REQUESTS;
use crate::engine::{RecordHandler, Session, SessionHandler};

/// Each file of a table that still exists, with its size.
fn present(shared: &Shared, planner: &Planner<'_>, table: &str) -> Result<Vec<(File, Option<u64>)>, Failure> {
    let files = lock(&shared.manifests).get(&planned_stream(planner)).and_then(|(it, _)| it.tables.get(table).cloned());
    in_parallel(files.unwrap_or_default().files, REQUESTS, |file| {
        shared.tables.size(&file.key).map(|size| (file, size))
    })
}

/// Downloads the Parquet files, and makes a view of each table's.
pub fn read_tables(shared: &Shared, planner: &Planner<'_>, read: &mut SessionHandler<'_>) -> Result<(), Failure> {
    let mut scratch = Scratch::to_read(&shared.raw, planner)?;
    let (dialect, folder) = (scratch.planner().dialect, scratch.path(""));
    std::fs::create_dir(&folder).map_err(Failure::no_disk)?;
    for id in planner.schema.table_ids() {
        let table = planner.final_definition(id);
        let files =
            present(shared, planner, &table.name.name)?.into_iter().filter_map(|(file, size)| Some((file, size?)));
        let paths = in_parallel(files.enumerate(), REQUESTS, |(number, (file, size))| {
            let path = folder.join(format!("{}_{number}.parquet", id.0));
            let mut local = std::fs::File::create(&path).map_err(Failure::no_disk)?;
            let copied = io::copy(&mut shared.tables.read(&file.key, size), &mut local);
            copied.map_err(|error| error.downcast().unwrap_or_else(Failure::no_disk))?;
            Ok(dialect.literal(&path.display().to_string()))
        })?;
        // Older files lack the newer columns.
        let columns = table.columns.iter().map(|column| {
            let sql_type = if column.sql_type == SqlType::RowId { SqlType::Text } else { column.sql_type };
            format!("{} AS {}", dialect.cast("NULL", sql_type), dialect.quote(&column.name))
        });
        let mut rows = format!("SELECT {} WHERE FALSE", columns.collect::<Vec<_>>().join(", "));
        if !paths.is_empty() {
            rows += &format!(" UNION ALL BY NAME FROM read_parquet([{}], union_by_name = true)", paths.join(", "));
        }
        scratch.session.execute(&[format!("CREATE VIEW {} AS {rows}", dialect.table(&table.name))])?;
    }
    read(&mut scratch.session)
}

/// False if a file is not as it was published.
pub fn read_records(shared: &Shared, planner: &Planner<'_>, each: &mut RecordHandler<'_>) -> Result<bool, Failure> {
    if matches!(shared.config.format(), Format::Archive) {
        return Err(Failure::config(
            "An archive has no keys or positions to compare. Restore it with mongoimport to check it.",
        ));
    }
    let mut is_intact = true;
    for (File { key, bytes, rows, part }, size) in present(shared, planner, planner.schema.name())? {
        is_intact &= size == Some(bytes);
        if let Some(bytes) = size {
            let file = RawFile { key, part, bytes, rows, after: 0, through: i64::MAX - 1, earliest: 0, latest: 0 };
            is_intact &= file.scan(&shared.tables, (file.after, file.through), each)? == rows;
        }
    }
    Ok(is_intact)
}
