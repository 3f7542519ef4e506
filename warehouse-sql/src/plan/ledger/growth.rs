//! How the books tell of a schema's changes.

use super::{Book, Cell, Cells, Note};
use crate::schema::{Growth, ROOT_TABLE, Schema};

/// Adds a schema's new tables and columns to the map, and logs each change.
pub fn note_growth(stream: &str, schema: &Schema) -> Vec<Note> {
    let (mut tables, mut columns, mut changes, mut widenings) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    let path = |node| Cell::from(serde_json::Value::from(schema.path_in_row(node)).to_string());
    for growth in &schema.growth {
        let Described { table, column, change, kind } = describe(schema, growth);
        let row = |cells: Cells| [vec![("stream", stream.into()), ("table_name", table.into())], cells].concat();
        let name = ("column_name", Cell::from(column));
        let kind = ("type", Cell::from(kind));
        changes.push(row(vec![name.clone(), ("change", change.into()), kind.clone(), ("changed_at", Cell::Now)]));
        match growth {
            Growth::Table(id) => {
                let array = schema.array_of(*id);
                let parent = array.map(|array| schema.table(schema.node(array).table).name.as_str());
                tables.push(row(vec![("parent_table", parent.into()), ("path", array.map_or("[]".into(), path))]));
            }
            Growth::Column { node, is_sibling, .. } => {
                columns.push(row(vec![name, ("path", path(*node)), kind, ("is_sibling", Cell::Bool(*is_sibling))]));
            }
            Growth::History(id) => {
                let of = schema.table(*id).name.as_str();
                tables.push(row(vec![("parent_table", of.into()), ("path", Cell::Null)]));
            }
            Growth::Renamed { from, .. } => {
                let matching = row(vec![("column_name", from.as_str().into())]);
                widenings.push(Note::Change { book: Book::Columns, cells: vec![name], matching });
            }
            Growth::Widened { .. } | Growth::Retyped { .. } => {
                widenings.push(Note::Change { book: Book::Columns, cells: vec![kind], matching: row(vec![name]) });
            }
            Growth::Overflow(_) | Growth::Copied { .. } => {}
        }
    }
    let additions = [(Book::Tables, tables), (Book::Columns, columns), (Book::SchemaChanges, changes)];
    let additions = additions.into_iter().filter(|(_, rows)| !rows.is_empty());
    let is_reset = schema.growth.contains(&Growth::Table(ROOT_TABLE)) && !schema.former_tables.is_empty();
    let outdated_maps = [Book::Tables, Book::Columns].into_iter().filter(|_| is_reset);
    let removals = outdated_maps.map(|book| Note::ForgetTables { book, names: schema.former_tables.clone() });
    removals.chain(additions.map(|(book, rows)| Note::Add(book, rows))).chain(widenings).collect()
}

/// A schema change in words.
pub struct Described<'a> {
    pub table: &'a str,
    pub column: Option<&'a str>,
    pub change: &'static str,
    pub kind: Option<String>,
}

pub fn describe<'a>(schema: &'a Schema, growth: &'a Growth) -> Described<'a> {
    let (table, column, change, kind) = match growth {
        Growth::Table(table) => (*table, None, "new table", None),
        Growth::Column { node, column, .. } => {
            (schema.node(*node).table, Some(column.name.as_str()), "new column", Some(column.kind))
        }
        Growth::Widened { table, column, to } => (*table, Some(column.as_str()), "widened column", Some(*to)),
        Growth::Retyped { table, column, to } => (*table, Some(column.as_str()), "retyped column", Some(*to)),
        Growth::Renamed { table, to, .. } => (*table, Some(to.as_str()), "renamed column", None),
        Growth::History(table) => {
            let table = schema.table(*table).history.as_deref().unwrap_or_default();
            return Described { table, column: None, change: "new table", kind: None };
        }
        Growth::Copied { table, column, kind } => (*table, Some(column.as_str()), "new column", Some(*kind)),
        Growth::Overflow(table) => {
            (*table, Some(crate::names::OVERFLOW), "new column", Some(crate::schema::Kind::Json))
        }
    };
    Described { table: &schema.table(table).name, column, change, kind: kind.map(|kind| kind.to_string()) }
}
