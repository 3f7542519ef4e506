//! Makes the typed gzip JSON files that `COPY` loads, and measures their text.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use airbyte_protocol::Failure;
use warehouse_sql::dialect::{Redshift, TableName};
use warehouse_sql::names::{DELETED, KEY, RAW_ID};
use warehouse_sql::plan::{Batch, ColumnDef, Planner, TableDef};
use warehouse_sql::schema::{SqlType, TableId};

use crate::engine::Session;
use crate::engine::s3::raw::{RawFile, Scratch, Work};
use crate::engine::s3::store::GzipFile;

/// Each of the cluster's slices loads whole files, so there must be many.
const FILE_BYTES: u64 = 32 << 20;

/// The bytes of the longest value in each text column.
type Widths = HashMap<String, usize>;

pub struct Staged {
    /// In the order of the schema's tables.
    pub tables: Vec<StagedTable>,
}

pub struct StagedTable {
    id: TableId,
    pub typed: TableDef,
    pub widths: Widths,
    pub files: Vec<String>,
    pub manifest: String,
}

impl Staged {
    pub fn make(
        redshift: &Redshift,
        work: &mut Work,
        planner: &Planner<'_>,
        files: &[RawFile],
        batch: &Batch,
    ) -> Result<Self, Failure> {
        let folder = format!("{}/_staging/{}/{}", work.stream.0, work.stream.1, uuid::Uuid::new_v4().simple());
        let table = |id: TableId| StagedTable {
            id,
            typed: planner.typed_table(id),
            widths: Widths::new(),
            files: Vec::new(),
            manifest: format!("{folder}/{}.manifest", id.0),
        };
        let mut tables: Vec<_> = planner.schema.table_ids().map(table).collect();
        work.journal.note(tables.iter().map(|table| table.manifest.clone()))?;
        Scratch::normalise(&work.store.clone(), planner, files, batch, |scratch| {
            tables.iter_mut().try_for_each(|table| table.export(redshift, scratch, work))
        })?;
        Ok(Self { tables })
    }

    /// The widths that each table of the merge must have.
    pub fn needs(&self, planner: &Planner<'_>) -> Vec<(TableName, Widths)> {
        let mut of_keys = self.tables[0].widths.clone();
        of_keys.insert(KEY.to_owned(), of_keys.get(planner.schema.key.column()).copied().unwrap_or_default());
        let widths = self.tables.iter().map(|table| table.widths.clone()).chain([of_keys]);
        planner.merged_tables().into_iter().map(|table| table.name).zip(widths).collect()
    }
}

impl StagedTable {
    fn export(&mut self, redshift: &Redshift, scratch: &mut Scratch<'_>, work: &mut Work) -> Result<(), Failure> {
        let (local, duckdb) = (scratch.planner(), scratch.planner().dialect);
        let name = local.final_name(self.id);
        if !scratch.session.has_rows(duckdb, &name)? {
            return Ok(());
        }
        let value = |column: &ColumnDef| match column.name.as_str() {
            DELETED => {
                format!("{RAW_ID} IN (SELECT {RAW_ID} FROM {} WHERE {DELETED})", duckdb.table(&local.raw_table().name))
            }
            name => spell(&format!("typed.{}", duckdb.quote(name)), column.sql_type),
        };
        let from = format!("FROM {} AS typed", duckdb.table(&name));

        let texts: Vec<_> = self.typed.columns.iter().filter(|column| redshift.is_text(column.sql_type)).collect();
        let longest: Vec<_> =
            texts.iter().map(|column| format!("CAST(MAX(strlen({})) AS TEXT)", value(column))).collect();
        let longest = scratch.session.query(&format!("SELECT {} {from}", longest.join(", ")))?.concat();
        for (column, bytes) in texts.into_iter().zip(longest) {
            let width = self.widths.entry(column.name.clone()).or_default();
            *width = bytes.and_then(|bytes| bytes.parse().ok()).unwrap_or(0).max(*width);
        }

        let columns =
            self.typed.columns.iter().map(|column| format!("{} AS {}", value(column), duckdb.quote(&column.name)));
        let path = scratch.path("typed.json");
        scratch.session.execute(&[format!(
            "COPY (SELECT {} {from}) TO {} (FORMAT json)",
            columns.collect::<Vec<_>>().join(", "),
            duckdb.literal(&path.display().to_string())
        )])?;
        self.upload(&path, work)
    }

    fn upload(&mut self, path: &Path, work: &mut Work) -> Result<(), Failure> {
        let mut lines = BufReader::new(std::fs::File::open(path).map_err(Failure::no_disk)?);
        let mut text = Vec::new();
        while lines.by_ref().take(FILE_BYTES).read_to_end(&mut text).map_err(Failure::no_disk)? > 0 {
            lines.read_until(b'\n', &mut text).map_err(Failure::no_disk)?;
            let key = format!("{}_{}.json.gz", self.manifest.trim_end_matches(".manifest"), self.files.len());
            work.journal.note([key.clone()])?;
            let mut file = GzipFile::new(&work.store.bucket, key.clone());
            file.add_text(&text)?;
            text.clear();
            file.finish()?;
            self.files.push(key);
        }
        Ok(())
    }
}

/// DuckDB's SQL for a value as `COPY` reads it. Numbers go as text, since `COPY` would read them through a double.
fn spell(value: &str, sql_type: SqlType) -> String {
    let (text, limit) = (format!("CAST({value} AS TEXT)"), Redshift::MAX_VARCHAR_BYTES);
    match sql_type {
        SqlType::Bool => value.to_owned(),
        SqlType::Double => format!(
            "CASE WHEN isnan({value}) THEN 'NaN' WHEN isinf({value}) THEN replace({text}, 'inf', 'Infinity') ELSE {text} END"
        ),
        SqlType::Timestamp => format!("CAST(make_timestamp(epoch_us({value})) AS TEXT) || '+00'"),
        // A key keeps its start and its identity.
        SqlType::Key => format!(
            "CASE WHEN strlen({text}) > {limit} THEN left({text}, 1000) || '#' || sha256({text}) ELSE {text} END"
        ),
        // The observer has flagged and removed long values, but cannot know how much longer JSON gets when it is rewritten.
        SqlType::Json | SqlType::Text => {
            format!("CASE WHEN strlen({text}) > {limit} THEN '\"too long; whole in raw\"' ELSE {text} END")
        }
        _ => text,
    }
}
