//! Erases a key or a field from the tables.

use std::collections::BTreeSet;

use super::history::{name_before_retype, name_in_history};
use super::{Planner, lines};
use crate::dialect::{TableName, literal_list};
use crate::names::*;
use crate::schema::{Column, Kind, NodeId, ROOT, ROOT_TABLE, Role, SqlType, TableId};

/// Where the tables keep a field.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Holder {
    /// Columns and child tables of its own.
    Itself,
    /// At least partly, inside the JSON of the field with this path, or of `_ab_overflow`.
    Json(String),
    /// As a key of the map with this path.
    Map(String),
    Nowhere,
}

impl Planner<'_> {
    /// `keys` are as the key column shows them. `has` tells which tables exist.
    pub fn purge_keys(&self, keys: &[String], has: impl Fn(&TableName) -> bool) -> Vec<String> {
        self.rows_with_keys(keys, has).into_iter().map(|(_, rows)| format!("DELETE {rows}")).collect()
    }

    /// Queries that give those of the keys which a table has.
    pub fn find_keys(&self, keys: &[String], has: impl Fn(&TableName) -> bool) -> Vec<String> {
        self.rows_with_keys(keys, has).into_iter().map(|(key, rows)| format!("SELECT DISTINCT {key} {rows}")).collect()
    }

    /// For each table: its key as text, and its rows with these keys. A history that is no longer kept may have a
    /// narrower key than the stream has now, so keys are compared as text.
    fn rows_with_keys(&self, keys: &[String], has: impl Fn(&TableName) -> bool) -> Vec<(String, String)> {
        let mut tables = vec![(self.tombstones().name, KEY), (self.raw_table().name, KEY)];
        for table in self.schema.table_ids() {
            let column = if table == ROOT_TABLE { self.schema.key.column() } else { ROOT_ID };
            tables.extend(
                [self.final_name(table)].into_iter().chain(self.history_name(table)).map(|name| (name, column)),
            );
        }
        let rows = |(table, column): (TableName, &str)| {
            let key = self.dialect.cast(column, SqlType::Text);
            let rows =
                format!("FROM {} WHERE {key} IN ({})", self.dialect.table(&table), literal_list(self.dialect, keys));
            (key, rows)
        };
        tables.into_iter().filter(|(table, _)| has(table)).map(rows).collect()
    }

    /// Removes the part's records with these keys from raw.
    pub fn purge_raw_keys(&self, keys: &[String]) -> String {
        format!("{} AND {KEY} IN ({})", self.discard(0, i64::MAX), literal_list(self.dialect, keys))
    }

    pub fn holder_of(&self, path: &str) -> Holder {
        let (schema, mut has_own) = (self.schema, false);
        for (id, node) in schema.table_ids().flat_map(|table| schema.nodes_of(table)) {
            let own = schema.dotted_path(id);
            has_own |= own == path;
            if id == ROOT || is_below(path, &own) {
                if node.is_map {
                    return Holder::Map(own);
                } else if node.columns().any(|column| column.kind == Kind::Json) {
                    return Holder::Json(own);
                }
            }
        }
        let may_hold = |table: &TableId| {
            let row = schema.table(*table).row;
            schema.table(*table).overflow.is_some() && (row == ROOT || is_below(path, &schema.dotted_path(row)))
        };
        match schema.table_ids().find(may_hold) {
            Some(_) => Holder::Json(OVERFLOW.to_owned()),
            None if has_own || schema.fields_at(path).next().is_some() => Holder::Itself,
            None => Holder::Nowhere,
        }
    }

    /// Empties the columns and child tables of a field. `has` tells which tables have a column.
    pub fn purge_field(&self, path: &str, has: impl Fn(&TableName, &str) -> bool) -> Vec<String> {
        let schema = self.schema;
        let is_purged = |id: NodeId| schema.dotted_path(id) == path || is_below(&schema.dotted_path(id), path);
        let mut statements = Vec::new();
        for table in schema.table_ids() {
            let is_whole = schema
                .array_of(table)
                .is_some_and(|array| matches!(schema.node(array).role, Role::Array(_)) && is_purged(array));
            let own = schema.nodes_of(table).filter(|(id, _)| is_purged(*id)).flat_map(|(_, node)| node.columns());
            let copies = schema.copies(table).filter(|(copy, _)| is_purged(copy.of));
            let mut columns: Vec<_> = own.flat_map(|column| every_name(column, &column.name)).collect();
            columns.extend(copies.flat_map(|(copy, of)| every_name(of, &copy.name)));
            for name in [self.final_name(table)].into_iter().chain(self.history_name(table)) {
                let (mut columns, is_history) = (columns.clone(), has(&name, CONTENT_HASH));
                if is_history {
                    // They may have been worked out from the field.
                    columns.extend(schema.computed.iter().map(|it| &it.name).chain(&schema.retired).cloned());
                    columns.iter_mut().for_each(|column| *column = name_in_history(column));
                }
                let present: BTreeSet<_> = columns.iter().filter(|column| has(&name, column)).collect();
                let mut changes: Vec<_> =
                    present.iter().map(|it| format!("{} = NULL", self.dialect.quote(it))).collect();
                changes.extend(is_history.then(|| format!("{CONTENT_HASH} = 'purged'")));
                changes.extend(has(&name, MERGED_AT).then(|| format!("{MERGED_AT} = {}", self.dialect.now())));
                if is_whole && has(&name, ROOT_ID) {
                    statements.push(self.dialect.empty(&name));
                } else if !changes.is_empty() {
                    statements.push(format!(
                        "UPDATE {} SET{}\nWHERE TRUE",
                        self.dialect.aliased_table(&name),
                        lines(changes)
                    ));
                }
                statements.extend((is_history && has(&self.raw_table().name, RAW_ID)).then(|| self.hash_again(&name)));
            }
        }
        statements
    }
}

/// The names under which a table, or a history, may hold a column's values.
fn every_name(column: &Column, name: &str) -> Vec<String> {
    let former = column.former_names.iter().filter(|_| name == column.name).map(String::as_str);
    let each = |name: &str| {
        (1..=column.retypes).map(|count| name_before_retype(name, count)).chain([name.to_owned()]).collect::<Vec<_>>()
    };
    former.chain([name]).flat_map(each).collect()
}

fn is_below(path: &str, above: &str) -> bool {
    path.strip_prefix(above).is_some_and(|rest| rest.starts_with('.'))
}
