//! The rows and cells that a record must give, worked out without SQL so that the SQL's result can be checked.

use foldhash::HashMap;
use record_format::{EXTRA, tags};

use super::scanner::{Scanner, Unreadable};
use crate::schema::{
    Column, Kind, NodeId, OVERFLOW_KEY, ROOT, ROOT_TABLE, Role, Schema, Serial, SqlType, TableId, sibling_key,
};

/// Takes the rows of one record. A row is known by its table and by the index of each element above it and its own.
pub trait Visitor {
    fn row(&mut self, table: TableId, indexes: &[i64]);

    /// A cell that is not NULL. `text` is a string's contents, a number's digits, a time in RFC 3339, or JSON.
    fn cell(&mut self, indexes: &[i64], column: Serial, sql_type: SqlType, text: &str);
}

/// `json` is an observed record, or its cleaned copy if it has one.
pub fn visit(schema: &Schema, json: &str, visitor: &mut impl Visitor) -> Result<(), Unreadable> {
    visitor.row(ROOT_TABLE, &[]);
    Cells { schema, scanner: Scanner::new(json), indexes: Vec::new(), visitor }.value(ROOT)
}

/// Gives the cells that child rows repeat from the rows above them, which [`visit`] leaves out.
pub fn visit_copies(schema: &Schema, json: &str, visitor: &mut impl Visitor) -> Result<(), Unreadable> {
    if schema.table_ids().all(|table| schema.copies(table).next().is_none()) {
        return Ok(());
    }
    let mut all = Gathered::default();
    visit(schema, json, &mut all)?;
    for (table, indexes) in &all.rows {
        for (copy, of) in schema.copies(*table) {
            let above = indexes[..schema.lineage(schema.node(copy.of).table).len()].to_vec();
            all.cells.get(&(of.serial, above)).inspect(|text| visitor.cell(indexes, of.serial, of.sql_type(), text));
        }
    }
    Ok(())
}

#[derive(Default)]
struct Gathered {
    rows: Vec<(TableId, Vec<i64>)>,
    cells: HashMap<(Serial, Vec<i64>), String>,
}

impl Visitor for Gathered {
    fn row(&mut self, table: TableId, indexes: &[i64]) {
        self.rows.push((table, indexes.to_vec()));
    }

    fn cell(&mut self, indexes: &[i64], column: Serial, _: SqlType, text: &str) {
        self.cells.insert((column, indexes.to_vec()), text.to_owned());
    }
}

/// Whether a column holds what the source says about a change, and not a field of the document.
pub fn is_about_change(schema: &Schema, node: NodeId) -> bool {
    let name = schema.node(node).name.as_deref().unwrap_or_default();
    name.starts_with("_ab_cdc_") && schema.node(ROOT).member(name) == Some(node)
}

struct Cells<'a, V> {
    schema: &'a Schema,
    scanner: Scanner<'a>,
    indexes: Vec<i64>,
    visitor: &'a mut V,
}

impl<V: Visitor> Cells<'_, V> {
    fn value(&mut self, id: NodeId) -> Result<(), Unreadable> {
        match (self.scanner.peek(), &self.schema.node(id).role) {
            (b'n', _) => self.skip(),
            (b'{', Role::Column(column)) if column.kind != Kind::Json => self.members(id),
            (_, Role::Column(column)) => self.cell(column),
            (b'{', _) => self.members(id),
            (b'[', Role::Array(table)) if self.schema.shows(self.schema.table(*table).serial) => self.elements(*table),
            _ => self.skip(),
        }
    }

    fn members(&mut self, id: NodeId) -> Result<(), Unreadable> {
        let (schema, node) = (self.schema, self.schema.node(id));
        self.scanner.enter()?;
        while self.scanner.has_next() {
            let key = self.scanner.key()?.decode();
            if let Some(member) = schema.member_at(id, &key) {
                if is_about_change(schema, member) { self.skip() } else { self.value(member) }?;
            } else if let Some(sibling) = node.siblings.iter().find(|sibling| sibling_key(sibling.kind) == key) {
                self.cell(sibling)?;
            } else {
                match (key.as_ref(), node.column(), schema.overflow_of(node.table)) {
                    (EXTRA, ..) if id == ROOT => self.value(ROOT)?,
                    (tags::BINARY, Some(_), _) => self.members(id)?,
                    (key, Some(column), _) if key == "base64" || tags::is_tag(key) => self.cell(column)?,
                    (OVERFLOW_KEY, _, Some(column)) => {
                        self.visitor.cell(&self.indexes, column, SqlType::Json, self.scanner.skip()?);
                    }
                    _ => self.skip()?,
                }
            }
        }
        Ok(())
    }

    fn elements(&mut self, table: TableId) -> Result<(), Unreadable> {
        self.scanner.enter()?;
        let mut index = 0;
        while self.scanner.has_next() {
            self.indexes.push(index);
            self.visitor.row(table, &self.indexes);
            self.value(self.schema.table(table).row)?;
            self.indexes.pop();
            index += 1;
        }
        Ok(())
    }

    fn cell(&mut self, column: &Column) -> Result<(), Unreadable> {
        if !self.schema.shows_column(column) {
            return self.skip();
        }
        let is_string = self.scanner.peek() == b'"' && column.kind != Kind::Json;
        let text = if is_string { self.scanner.string()?.decode() } else { self.scanner.skip()?.into() };
        self.visitor.cell(&self.indexes, column.serial, column.sql_type(), &text);
        Ok(())
    }

    fn skip(&mut self) -> Result<(), Unreadable> {
        self.scanner.skip().map(drop)
    }
}
