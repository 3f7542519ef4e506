//! Tables that hold each version of a document, and the time for which it was the newest.

use record_format::CDC_CURSOR;

use super::merge::{STAGE, insert_into, ranked};
use super::{Batch, ColumnDef, Deletes, Mode, Planner, TableDef, lines};
use crate::dialect::TableName;
use crate::names::*;
use crate::schema::{History, ROOT_TABLE, Serial, SqlType, TableId};

const EVENTS: &str = "_ab_events";
/// The members that end a record and tell of the change, not of the document.
const ABOUT_THE_CHANGE: &str = r#"(,"_ab_cdc_[a-z_]+":("[^"]*"|[^,}"]*))*[}]$"#;

impl Planner<'_> {
    /// `None` if the stream has never kept a history of this table.
    pub fn history_name(&self, table: TableId) -> Option<TableName> {
        Some(TableName { dataset: self.dataset.to_owned(), name: self.schema.table(table).history.clone()? })
    }

    pub fn history_tables(&self) -> Vec<TableDef> {
        let tables = self.schema.table_ids().filter(|_| self.schema.history != History::Off);
        tables.filter_map(|table| self.history_definition(table)).collect()
    }

    pub(super) fn history_definition(&self, id: TableId) -> Option<TableDef> {
        let mut table = TableDef { name: self.history_name(id)?, ..self.final_definition(id) };
        // Old versions cannot be made again, so nothing here is dropped, or is a reason to rebuild.
        table.retired.clear();
        let own = self.schema.columns_of(id).map(|(_, column)| (&column.name, column.retypes));
        let retypes: Vec<_> = own.chain(self.schema.copies(id).map(|(copy, of)| (&copy.name, of.retypes))).collect();
        for column in &mut table.columns {
            let count = retypes.iter().find(|(name, count)| **name == column.name && *count > 0);
            column.set_aside_as = count.map(|(name, count)| name_before_retype(name, *count));
            (column.serial, column.is_chosen) = (Serial::MAX, count.is_some());
            for name in column.former_names.iter_mut().chain([&mut column.name]).filter(|_| id == ROOT_TABLE) {
                *name = name_in_history(name);
            }
        }
        let ours = [
            (VALID_FROM, SqlType::Timestamp),
            (VALID_TO, SqlType::Timestamp),
            (END_POSITION, SqlType::Key),
            (CONTENT_HASH, SqlType::Text),
        ];
        let ours = ours.into_iter().filter(|_| id == ROOT_TABLE);
        table.columns.extend(ours.map(|(name, sql_type)| ColumnDef::new(name, sql_type, Serial::MAX)));
        Some(table)
    }

    /// Adds the batch's versions that differ from the one before, and ends those that they replace. A replay adds none.
    pub fn add_versions(&self, batch: &Batch) -> Vec<String> {
        let Some(history) = self.history_name(ROOT_TABLE).map(|name| self.dialect.table(&name)) else {
            return Vec::new();
        };
        let (key, typed_key) = (self.schema.key.column(), self.typed_key(KEY));
        let hash = self.dialect.hash_without(DATA, ABOUT_THE_CHANGE);
        let seen = format!(
            "{RAW_ID}, {typed_key} AS row_key, {POSITION}, {DELETED}, {} AS seen_at,\n    \
             CASE WHEN {DELETED} THEN 'deleted' ELSE {hash} END AS content",
            self.time_of(POSITION, EXTRACTED_AT)
        );
        let in_order = format!("OVER (PARTITION BY row_key ORDER BY {POSITION})");
        let events = format!(
            "CREATE TEMP TABLE {EVENTS} AS\nWITH seen AS (\n  SELECT * FROM {} WHERE age = 1\n), known AS (\n  \
             SELECT {key} AS known_key, MAX(COALESCE({END_POSITION}, {POSITION})) AS known_position,\n    \
             MAX(CASE WHEN {VALID_TO} IS NULL THEN {CONTENT_HASH} END) AS known_content\n  \
             FROM {history} WHERE {key} IN (SELECT row_key FROM seen) GROUP BY {key}\n), compared AS (\n  \
             SELECT seen.*, COALESCE(LAG(content) {in_order}, known_content, 'deleted') AS earlier_content\n  \
             FROM seen LEFT JOIN known ON known_key = row_key\n  \
             WHERE known_position IS NULL OR {POSITION} >= known_position\n)\n\
             SELECT {RAW_ID}, row_key, {POSITION}, {DELETED}, seen_at, content,\n  \
             ROW_NUMBER() {in_order} AS place,\n  LEAD(seen_at) {in_order} AS ended_at,\n  \
             LEAD({POSITION}) {in_order} AS ended_by\nFROM compared WHERE content != earlier_content",
            ranked(&seen, &format!("{KEY}, {POSITION}"), &self.raw_rows(batch)),
        );
        let end = format!(
            "UPDATE {history} AS stored SET {VALID_TO} = events.seen_at, {END_POSITION} = events.{POSITION}\n\
             FROM {EVENTS} AS events WHERE stored.{key} = events.row_key AND events.place = 1 AND stored.{VALID_TO} IS NULL"
        );
        let records = format!(
            "SELECT * {}\n    AND {RAW_ID} IN (SELECT {RAW_ID} FROM {EVENTS} WHERE NOT {DELETED})",
            self.raw_rows(batch)
        );
        let (stage, columns) = self.stage(batch, &records);
        let renamed =
            |column: &String| match [VALID_FROM, VALID_TO].into_iter().find(|it| self.dialect.quote(it) == *column) {
                Some(name) => name_in_history(name),
                None => column.clone(),
            };
        let insert = format!(
            "INSERT INTO {history} ({}, {VALID_FROM}, {VALID_TO}, {END_POSITION}, {CONTENT_HASH})\n\
             SELECT {}, events.seen_at, events.ended_at, events.ended_by, events.content\n\
             FROM {STAGE} AS staged JOIN {EVENTS} AS events ON events.{RAW_ID} = staged.{RAW_ID}",
            columns.iter().map(renamed).collect::<Vec<_>>().join(", "),
            columns.iter().map(|column| format!("staged.{column}")).collect::<Vec<_>>().join(", "),
        );
        let children = self.child_ids().filter_map(|child| {
            Some(insert_into(&self.dialect.table(&self.history_name(child)?), &self.select_elements(child, STAGE)))
        });
        let drops = [STAGE, EVENTS].map(|table| format!("DROP TABLE {table}"));
        [events, end].into_iter().chain(stage).chain([insert]).chain(children).chain(drops).collect()
    }

    /// Ends the versions of the documents that a snapshot did not find: at its position, or else now.
    pub fn close_versions(&self, mode: Mode, position: Option<&str>) -> String {
        let history = self.history_name(ROOT_TABLE).map(|name| self.dialect.table(&name)).unwrap_or_default();
        let stamp = self.deleted_at_column().filter(|_| !matches!(mode, Mode::Append | Mode::Dedup(Deletes::Hard)));
        let now = self.dialect.now();
        let time = position.map_or(now.to_owned(), |position| self.time_of(&self.dialect.literal(position), now));
        // A swept record stays in raw, so its end sorts just after its position and a replay does not open it again.
        // A record that an overwrite has replaced is never replayed, and may come back at the same position.
        let end_position = if mode == Mode::Append { POSITION.to_owned() } else { format!("{POSITION} || '+'") };
        format!(
            "UPDATE {history} AS stored SET {VALID_TO} = GREATEST({VALID_FROM}, {time}), {END_POSITION} = {end_position}\n\
             WHERE {VALID_TO} IS NULL AND NOT EXISTS (\n  SELECT 1 FROM {} AS live WHERE live.{key} = stored.{key}{}\n)",
            self.final_table(ROOT_TABLE),
            stamp.map(|column| format!(" AND live.{column} IS NULL")).unwrap_or_default(),
            key = self.schema.key.column(),
        )
    }

    /// Gives the current versions the values of their rows, which may have gained columns since.
    pub fn refresh_versions(&self) -> Vec<String> {
        let (dialect, key) = (self.dialect, self.schema.key.column());
        let Some(history) = self.history_name(ROOT_TABLE).map(|name| dialect.table(&name)) else { return Vec::new() };
        let fields = self.schema.columns_of(ROOT_TABLE).map(|(_, column)| column.name.as_str());
        let fields = fields.chain(self.schema.computed.iter().map(|it| it.name.as_str())).chain([MERGED_AT]);
        let fields = fields.chain(self.schema.overflow_of(ROOT_TABLE).map(|_| OVERFLOW));
        let mut statements = vec![format!(
            "UPDATE {history} AS stored SET{}\nFROM {} AS live WHERE live.{key} = stored.{key} \
             AND live.{POSITION} >= stored.{POSITION} AND stored.{VALID_TO} IS NULL",
            lines(fields.map(|name| format!(
                "{} = live.{}",
                dialect.quote(&name_in_history(name)),
                dialect.quote(name)
            ))),
            self.final_table(ROOT_TABLE),
        )];
        for (child, name) in self.child_ids().filter_map(|child| Some((child, self.history_name(child)?))) {
            let (table, columns) = (dialect.table(&name), self.final_definition(child).columns);
            let value =
                |name: &str| format!("{}.{}", if name == RAW_ID { "stored" } else { "live" }, dialect.quote(name));
            statements.extend([
                format!(
                    "DELETE FROM {table} WHERE {RAW_ID} IN (SELECT {RAW_ID} FROM {history} WHERE {VALID_TO} IS NULL)"
                ),
                format!(
                    "INSERT INTO {table} ({})\nSELECT {}\nFROM {} AS live JOIN {history} AS stored \
                     ON stored.{key} = live.{ROOT_ID} WHERE stored.{VALID_TO} IS NULL",
                    columns.iter().map(|it| dialect.quote(&it.name)).collect::<Vec<_>>().join(", "),
                    columns.iter().map(|it| value(&it.name)).collect::<Vec<_>>().join(", "),
                    self.final_table(child),
                ),
            ]);
        }
        statements
    }

    /// After raw's records have changed, so that reading them again adds no version.
    pub(super) fn hash_again(&self, history: &TableName) -> String {
        format!(
            "UPDATE {} AS stored SET {CONTENT_HASH} = {}\nFROM {} AS landed WHERE landed.{RAW_ID} = stored.{RAW_ID}",
            self.dialect.table(history),
            self.dialect.hash_without(DATA, ABOUT_THE_CHANGE),
            self.dialect.table(&self.raw_table().name),
        )
    }

    /// MongoDB's own time, whose seconds are the first ten of a position's 19 digits.
    fn time_of(&self, position: &str, otherwise: &str) -> String {
        if self.schema.order.path != [CDC_CURSOR] {
            return otherwise.to_owned();
        }
        let seconds = self.dialect.cast(&format!("RPAD(SUBSTR({position}, 9, 10), 10, '0')"), SqlType::Long);
        format!(
            "CASE WHEN SUBSTR({position}, 4, 5) = 'p5019' THEN {} ELSE {otherwise} END",
            self.dialect.time_at(&seconds)
        )
    }
}

/// Where a history keeps the values that a column had before a change of its type.
pub(super) fn name_before_retype(name: &str, count: u32) -> String {
    fit(&format!("_ab_before_{count}_{name}"))
}

/// A field's column gives way to ours.
pub(super) fn name_in_history(name: &str) -> String {
    let is_ours = name.eq_ignore_ascii_case(VALID_FROM) || name.eq_ignore_ascii_case(VALID_TO);
    if is_ours { format!("_ab_field_{name}") } else { name.to_owned() }
}
