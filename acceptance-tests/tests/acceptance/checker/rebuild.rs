use std::collections::{BTreeMap, HashMap};

use serde_json::Value;

use super::datum::{Datum, column_type};
use crate::warehouse::{Row, Warehouse, quote};

const OVERFLOW: &str = "_ab_overflow";

/// Gives the JSON Schema with which the record of a raw id was read.
type Catalogs<'a> = &'a dyn Fn(&str) -> &'a Value;

/// A document for each row of a stream's table, given the stream as discovered.
///
/// Panics on a child row with no parent, a gap in an array, or a column whose SQL type is not the one in the map.
pub fn rebuild(warehouse: &dyn Warehouse, stream: &Value) -> Vec<Datum> {
    rebuild_across_catalogs(warehouse, stream, &|_| &stream["json_schema"])
}

/// The same for a stream that was discovered again. `stream` is as it was at first.
pub fn rebuild_across_catalogs<'a>(
    warehouse: &'a dyn Warehouse,
    stream: &'a Value,
    catalogs: Catalogs<'a>,
) -> Vec<Datum> {
    let [namespace, name] = ["namespace", "name"].map(|key| stream[key].as_str().unwrap());
    let layout = Layout::read(warehouse, namespace, name, catalogs);
    let root = layout.tables.iter().find(|table| table.parent.is_none()).expect("the map has the stream's table");
    let key_type = plain_key_type(&stream["json_schema"]["properties"]["_id"]);
    let documents = layout.values(root, 0).into_iter().map(|(place, mut document)| {
        let is_json = ["{\"", "[", "\""].iter().any(|start| place.key.starts_with(start))
            || ["{}", "true", "false", "null"].contains(&&*place.key);
        document.put(&["_id".into()], Datum::of_cell(&place.key, if is_json { "json" } else { &key_type }));
        document
    });
    documents.collect()
}

/// Keys of the declared type show plainly, and others as Extended JSON.
fn plain_key_type(property: &Value) -> String {
    match property["bson_type"].as_str() {
        Some("objectId" | "binData" | "string" | "uuid") => column_type(property),
        _ => "long".into(),
    }
}

/// Which value a row holds: a version of a document, and the indexes that lead to an element, outermost first.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Place {
    key: String,
    raw_id: String,
    indexes: Vec<usize>,
}

struct Table {
    name: String,
    parent: Option<String>,
    path: Vec<String>,
}

#[derive(Clone)]
struct Column {
    table: String,
    name: String,
    path: Vec<String>,
    column_type: String,
}

/// The stored map from paths to names, for one stream.
struct Layout<'a> {
    warehouse: &'a dyn Warehouse,
    schema: &'a str,
    catalogs: Catalogs<'a>,
    tables: Vec<Table>,
    columns: Vec<Column>,
    /// By table and column, as the engine itself reports them.
    sql_types: HashMap<(String, String), String>,
}

impl<'a> Layout<'a> {
    fn read(warehouse: &'a dyn Warehouse, schema: &'a str, stream: &str, catalogs: Catalogs<'a>) -> Self {
        let map = |table, fields: &[&str]| {
            warehouse.select(fields, &format!("{schema}_raw.{} WHERE stream = '{stream}'", quote(table)))
        };
        let text = |row: &Row, at: usize| row[at].clone().expect("a value in the map");
        let path =
            |row: &Row, at: usize| row[at].as_ref().map_or(Vec::new(), |json| serde_json::from_str(json).unwrap());

        let tables = map("tables", &["table_name", "parent_table", "path"]);
        let tables = tables.iter().map(|row| Table { name: text(row, 0), parent: row[1].clone(), path: path(row, 2) });
        let columns = map("columns", &["table_name", "column_name", "path", "type"]);
        let columns = columns.iter().map(|row| Column {
            table: text(row, 0),
            name: text(row, 1),
            path: path(row, 2),
            column_type: text(row, 3),
        });
        let tables: Vec<Table> = tables.collect();
        let names = tables.iter().map(|table| table.name.as_str()).collect::<Vec<_>>().join("', '");
        let view = warehouse.get_columns_view(schema);
        let from = format!("{view} WHERE table_schema = '{schema}' AND table_name IN ('{names}')");
        let sql_types = warehouse.select(&["table_name", "column_name", "lower(data_type)"], &from);
        let sql_types = sql_types.iter().map(|row| ((text(row, 0), text(row, 1)), text(row, 2))).collect();
        Self { warehouse, schema, catalogs, tables, columns: columns.collect(), sql_types }
    }

    /// The value in each row of a table, with its arrays put back.
    fn values(&self, table: &Table, depth: usize) -> Vec<(Place, Datum)> {
        let mut rows = self.rows(table, depth);
        for child in self.tables.iter().filter(|child| child.parent.as_ref() == Some(&table.name)) {
            let mut arrays: HashMap<Place, BTreeMap<usize, Datum>> = HashMap::new();
            for (mut place, element) in self.values(child, depth + 1) {
                let index = place.indexes.pop().unwrap();
                let twin = arrays.entry(place).or_default().insert(index, element);
                assert!(twin.is_none(), "{} has two rows for one element", child.name);
            }
            for (place, value) in &mut rows {
                let elements = arrays.remove(place).unwrap_or_default();
                assert!(elements.keys().copied().eq(0..elements.len()), "{} has a gap under {place:?}", child.name);
                value.put(&child.path, Datum::array(elements.into_values().collect()));
            }
            assert!(arrays.is_empty(), "{} has rows with no parent: {:?}", child.name, arrays.keys().next());
        }
        rows
    }

    fn rows(&self, table: &Table, depth: usize) -> Vec<(Place, Datum)> {
        let mut expressions = vec![if depth == 0 { "_id" } else { "_root_id" }.to_owned(), "_airbyte_raw_id".into()];
        expressions.extend((0..depth).rev().map(|levels_up| match levels_up {
            0 => "_index".into(),
            1 => "_parent_index".into(),
            _ => format!("_parent_index_{levels_up}"),
        }));
        let columns = self.data_columns(table, depth);
        expressions.extend(columns.iter().map(|column| match column.column_type.as_str() {
            "timestamp" => self.warehouse.milliseconds(&quote(&column.name)),
            _ => quote(&column.name),
        }));

        let expressions: Vec<&str> = expressions.iter().map(String::as_str).collect();
        let rows = self.warehouse.select(&expressions, &format!("{}.{}", self.schema, quote(&table.name)));
        let read = |row: Row| {
            let mut cells = row.into_iter();
            let mut required = || cells.next().flatten().expect("a row's key, raw id and indexes are never null");
            let (key, raw_id) = (required(), required());
            let place = Place { key, raw_id, indexes: (0..depth).map(|_| required().parse().unwrap()).collect() };
            let mut value = Datum::Nothing;
            for (column, text) in columns.iter().zip(cells).filter_map(|(column, cell)| Some((column, cell?))) {
                let cell = match column.column_type.as_str() {
                    "json" => Datum::of_json_cell(&text, self.declared(&place.raw_id, table, &column.path)),
                    other => Datum::of_cell(&text, other),
                };
                value.put(&column.path, cell);
            }
            (place, value)
        };
        rows.into_iter().map(read).collect()
    }

    /// What a record's catalog says of a path in the rows of a table.
    fn declared(&self, raw_id: &str, table: &Table, path: &[String]) -> &'a Value {
        let row = match self.tables.iter().find(|parent| table.parent.as_ref() == Some(&parent.name)) {
            Some(parent) => &self.declared(raw_id, parent, &table.path)["items"],
            None => (self.catalogs)(raw_id),
        };
        path.iter().fold(row, |declared, name| &declared["properties"][name])
    }

    fn data_columns(&self, table: &Table, depth: usize) -> Vec<Column> {
        let sql_type = |name: &str| self.sql_types.get(&(table.name.clone(), name.to_owned()));
        let is_field = |column: &Column| depth > 0 || !["_id", "_ab_cdc_updated_at"].contains(&&*column.name);
        let mut columns: Vec<Column> =
            self.columns.iter().filter(|column| column.table == table.name && is_field(column)).cloned().collect();
        if sql_type(OVERFLOW).is_some() {
            let (table, name) = (table.name.clone(), OVERFLOW.into());
            columns.push(Column { table, name, path: Vec::new(), column_type: "json".into() });
        }
        for Column { name, column_type, .. } in &columns {
            let found = sql_type(name);
            let is_right = found.is_some_and(|found| found.starts_with(self.warehouse.sql_type(column_type)));
            assert!(is_right, "{}.{name} is {found:?}, but the map says {column_type}", table.name);
        }
        columns
    }
}
