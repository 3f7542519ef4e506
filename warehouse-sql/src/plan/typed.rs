//! For an engine that takes typed rows: a merge reads them from temporary tables, in place of raw.

use super::merge::Pick;
use super::normalise::Select;
use super::{Batch, ColumnDef, Planner, TableDef, lines};
use crate::names::*;
use crate::schema::{ROOT_TABLE, SqlType, TableId};

impl Planner<'_> {
    /// The temporary table for every version in a batch. Its raw ids must sort in the order of arrival.
    pub fn typed_table(&self, id: TableId) -> TableDef {
        let mut table = self.final_definition(id);
        table.name.name = format!("_ab_typed_{}", id.0);
        table.columns.retain(|column| column.name != MERGED_AT);
        // Redshift's `COPY` may not read a TIME from JSON.
        table.columns.iter_mut().filter(|it| it.sql_type == SqlType::Time).for_each(|it| it.sql_type = SqlType::Text);
        if id == ROOT_TABLE {
            table.columns.push(ColumnDef::new(DELETED, SqlType::Bool, 0));
        }
        table
    }

    pub(super) fn typed_records(&self, batch: &Batch, pick: Pick, only_newest: bool) -> String {
        let (table, key) = (self.typed_table(ROOT_TABLE).name.name, self.schema.key.column());
        let mut wanted = match &batch.floor {
            Some(floor) => format!("{POSITION} >= {}", self.dialect.literal(floor)),
            None => "TRUE".to_owned(),
        };
        if pick == Pick::NotDeletes {
            wanted += &format!(" AND NOT {DELETED}");
        }
        if only_newest {
            wanted = format!(
                "{RAW_ID} IN (\n  SELECT {RAW_ID} FROM (\n  SELECT {RAW_ID}, ROW_NUMBER() OVER (PARTITION BY {key} \
                 ORDER BY {POSITION} DESC, {RAW_ID} DESC) AS age\n  FROM {table} WHERE {wanted}\n  ) AS ranked \
                 WHERE age = 1\n)"
            );
        }
        if pick == Pick::FinalDeletes {
            wanted += &format!(" AND {DELETED}");
        }
        format!("FROM {table} WHERE {wanted}")
    }

    pub(super) fn typed_rows(&self, records: &str, is_staging: bool) -> Select {
        let (columns, selected) = self.select_typed_columns(ROOT_TABLE);
        let selected = selected.into_iter().chain(is_staging.then(|| DELETED.to_owned()));
        Select { sql: format!("SELECT{}\n{records}", lines(selected)), columns }
    }

    pub(super) fn typed_elements(&self, table: TableId, staged: &str) -> Select {
        let ((columns, selected), typed) = (self.select_typed_columns(table), self.typed_table(table).name.name);
        let sql =
            format!("SELECT {}\nFROM {typed} WHERE {RAW_ID} IN (SELECT {RAW_ID} FROM {staged})", selected.join(", "));
        Select { sql, columns }
    }

    /// Returns the final table's quoted columns, and the expression that reads each from the typed table.
    fn select_typed_columns(&self, table: TableId) -> (Vec<String>, Vec<String>) {
        let select = |column: ColumnDef| {
            let name = self.dialect.quote(&column.name);
            let expression = match column.sql_type {
                _ if column.name == MERGED_AT => format!("{} AS {MERGED_AT}", self.dialect.now()),
                SqlType::Time => format!("{} AS {name}", self.dialect.cast(&name, SqlType::Time)),
                _ => name.clone(),
            };
            (name, expression)
        };
        self.final_definition(table).columns.into_iter().map(select).unzip()
    }
}
