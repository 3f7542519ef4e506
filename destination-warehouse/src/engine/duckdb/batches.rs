//! Raw rows as Arrow columns, which DuckDB takes in far faster than single values.

use std::collections::HashMap;
use std::sync::Arc;

use duckdb::arrow::array::{
    ArrayRef, BooleanArray, FixedSizeBinaryArray, Int64Array, StringArray, StringBuilder, TimestampMicrosecondArray,
};
use duckdb::arrow::datatypes::{Field, Schema};
use duckdb::arrow::error::ArrowError;
use duckdb::arrow::record_batch::RecordBatch;
use warehouse_sql::plan::TableDef;
use warehouse_sql::schema::SqlType;

use super::memory::VECTOR_ROWS;
use crate::engine::{RawLoad, RawRow};

pub fn of<'a>(
    table: &'a TableDef,
    load: &'a RawLoad<'_>,
) -> impl Iterator<Item = Result<RecordBatch, ArrowError>> + 'a {
    (0_i64..).step_by(VECTOR_ROWS).zip(load.rows.chunks(VECTOR_ROWS)).map(|(first_line, rows)| {
        let columns = columns(load, first_line, rows)?;
        let fields = table.columns.iter().zip(&columns).map(|(column, values)| {
            let field = Field::new(&column.name, values.data_type().clone(), true);
            let uuid = || HashMap::from([("ARROW:extension:name".to_owned(), "arrow.uuid".to_owned())]);
            if column.sql_type == SqlType::RowId { field.with_metadata(uuid()) } else { field }
        });
        RecordBatch::try_new(Arc::new(Schema::new(fields.collect::<Vec<_>>())), columns)
    })
}

fn columns<'a>(load: &'a RawLoad<'a>, first_line: i64, rows: &'a [RawRow<'a>]) -> Result<Vec<ArrayRef>, ArrowError> {
    let times = TimestampMicrosecondArray::from_iter_values(rows.iter().map(|row| row.extracted_at_micros));
    Ok(vec![
        Arc::new(FixedSizeBinaryArray::try_from_iter(rows.iter().map(|row| row.id.as_bytes()))?),
        Arc::new(times.with_timezone("+00:00")),
        Arc::new(Int64Array::from_value(load.generation, rows.len())),
        Arc::new(Int64Array::from_value(load.number, rows.len())),
        Arc::new(Int64Array::from_iter_values(first_line..first_line + rows.len() as i64)),
        Arc::new(rows.iter().map(|row| Some(row.is_deleted)).collect::<BooleanArray>()),
        Arc::new(texts(rows, |_| Some(load.part))),
        Arc::new(texts(rows, |row| row.key.as_deref())),
        Arc::new(texts(rows, |row| Some(&row.position))),
        Arc::new(texts(rows, |row| Some(&row.meta))),
        Arc::new(texts(rows, |row| Some(row.data))),
        Arc::new(texts(rows, |row| row.cleaned.as_deref())),
    ])
}

fn texts<'a>(rows: &'a [RawRow<'a>], text: impl Fn(&'a RawRow<'a>) -> Option<&'a str>) -> StringArray {
    let mut column = StringBuilder::with_capacity(rows.len(), rows.iter().filter_map(&text).map(str::len).sum());
    column.extend(rows.iter().map(text));
    column.finish()
}
