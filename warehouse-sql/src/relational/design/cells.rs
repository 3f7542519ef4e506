//! The columns of one table: what each holds, and its name.

use record_format::CDC_DELETED_AT;
use serde_json::json;

use super::{Context, Stream};
use crate::names::{self, INDEX, OVERFLOW};
use crate::observe::cells::is_about_change;
use crate::relational::link::{DbRef, Parent};
use crate::relational::settings::flat_name;
use crate::relational::table::{Cell, Link, Table, Value};
use crate::relational::{Reference, cast, dotted, literal, quote};
use crate::schema::{Column, Kind, NodeId, ROOT_TABLE, Role, Serial, TableId};

const RELATION_IDS: &str = "relation_ids";
const DB_REF: [&str; 3] = ["$ref", "$db", "$id"];

pub(super) struct Cells<'a> {
    pub context: Context<'a>,
    pub stream: &'a Stream,
    pub id: TableId,
}

impl Cells<'_> {
    /// Gives the table its cells. Gives back the fields for which the application's table has no column.
    pub fn fill(&self, table: &mut Table, owner: Option<&Table>) -> Result<Vec<String>, String> {
        let mut cells = match table.owner.as_ref().zip(owner) {
            Some((column, owner)) => self.place(&column.column, owner),
            None => vec![self.key(table)?],
        };
        if !self.stream.settings.references.is_empty() {
            cells.push(ours(RELATION_IDS, None, Value::new("NULL", "jsonb")));
        }
        let mut fields = self.fields(table);
        // The oldest field keeps a name that two would share.
        fields.sort_by_key(|(serial, _)| *serial);
        cells.extend(fields.into_iter().map(|(_, cell)| cell));
        take_id(table, &mut cells)?;
        name(table, &mut cells)?;
        let unmapped = keep_existing(table, &mut cells)?;
        fill_relation_ids(&mut cells);
        table.key_column = cells.first().filter(|_| table.is_ours && owner.is_none()).map(|key| key.name.clone());
        table.cells = cells;
        Ok(unmapped)
    }

    fn key(&self, table: &Table) -> Result<Cell, String> {
        let column = table.mirror.key;
        let field = self.stream.settings.field(column);
        if table.is_ours && field.is_some_and(|field| field.is_omitted || field.sql_type.is_some()) {
            return Err(format!(
                "Rows are found by {column}, so `fields` can only rename it. Give it just a `column`."
            ));
        }
        let value = Value::new(cast(&format!("mirror.{column}"), "text"), "text");
        let cell = ours(column, field.and_then(|field| field.column.as_deref()), value);
        Ok(Cell { declared: r#"text COLLATE "C""#.to_owned(), ..cell })
    }

    fn place(&self, parent_column: &str, owner: &Table) -> Vec<Cell> {
        let index_column = self.stream.array_table(self.id).and_then(|table| table.index_column.as_deref());
        vec![
            ours("parent", Some(parent_column), Value::new("owner.id", owner.id_type())),
            ours(INDEX, index_column, Value::new(format!("mirror.{INDEX}"), "bigint")),
        ]
    }

    fn fields(&self, table: &Table) -> Vec<(Serial, Cell)> {
        let (schema, settings, mut cells) = (&self.stream.schema, &self.stream.settings, Vec::new());
        for (id, node) in schema.nodes_of(self.id) {
            let path = schema.dotted_path(id);
            let is_shown = !is_about_change(schema, id) || (settings.keeps_deleted && path == CDC_DELETED_AT);
            if !is_shown || settings.omits(&path) || self.is_in_db_ref(id) {
                continue;
            }
            // An array's references are in its elements' table, unless it has values that are no arrays.
            let references: Vec<_> = self.references(&path).filter(|_| !matches!(node.role, Role::Array(_))).collect();
            if references.is_empty() {
                cells.extend(self.plain(table, id, &path));
            }
            cells.extend(references.into_iter().filter_map(|reference| self.link(table, id, reference)));
        }
        let computed = schema.computed.iter().filter(|_| self.id == ROOT_TABLE).map(|it| (it.name.as_str(), it.kind));
        for (name, kind) in computed.chain([(OVERFLOW, Kind::Json)]).filter(|(name, _)| !settings.omits(name)) {
            let (identity, path) = (json!([name]).to_string(), Some(name.to_owned()));
            let cell = value(table, name, kind).map(|value| Cell { identity, path, ..ours(name, None, value) });
            cells.extend(cell.map(|cell| (Serial::MAX, cell)));
        }
        cells
    }

    fn references<'s>(&'s self, path: &'s str) -> impl Iterator<Item = &'s Reference> {
        self.stream.settings.references.iter().filter(move |reference| reference.path == path)
    }

    fn is_in_db_ref(&self, id: NodeId) -> bool {
        let (schema, node) = (&self.stream.schema, self.stream.schema.node(id));
        node.name.as_deref().is_some_and(|name| DB_REF.contains(&name))
            && node.parent.is_some_and(|parent| self.references(&schema.dotted_path(parent)).next().is_some())
    }

    /// The columns of a field that the mirror has by now.
    fn columns(&self, table: &Table, id: Option<NodeId>) -> Vec<(&Column, Value)> {
        let columns = id.into_iter().flat_map(|id| self.stream.schema.node(id).columns());
        columns.filter_map(|column| Some((column, value(table, &column.name, column.kind)?))).collect()
    }

    /// Where the column's type is given, it takes the values of the field's siblings too.
    fn plain(&self, table: &Table, id: NodeId, path: &str) -> Vec<(Serial, Cell)> {
        let own = self.stream.schema.node(id).column();
        let field = self.stream.settings.field(path).filter(|_| own.is_some());
        let (chosen, sql_type) = (field.and_then(|it| it.column.as_ref()), field.and_then(|it| it.sql_type.as_ref()));
        let mut cells: Vec<(Serial, Cell)> = Vec::new();
        for (column, value) in self.columns(table, Some(id)) {
            if let Some((_, first)) =
                cells.first_mut().filter(|_| own.is_some() && (sql_type.is_some() || !table.is_ours))
            {
                first.values.push(value);
                continue;
            }
            let is_own = Some(column) == own;
            let renamed = chosen.map(|name| if is_own { name.clone() } else { format!("{name}__as_{}", column.kind) });
            let cell = Cell {
                identity: column.serial.to_string(),
                path: Some(path.to_owned()),
                name: renamed.unwrap_or_else(|| column.name.clone()),
                is_chosen: is_own && chosen.is_some(),
                declared: sql_type.unwrap_or(&value.sql_type).clone(),
                values: vec![value],
                ..Cell::default()
            };
            cells.push((column.serial, cell));
        }
        cells
    }

    fn link(&self, table: &Table, id: NodeId, reference: &Reference) -> Option<(Serial, Cell)> {
        let (Stream { schema, settings, namespace, .. }, node) = (self.stream, self.stream.schema.node(id));
        let own = self.columns(table, Some(id));
        let [collection, database, ids] = DB_REF.map(|member| self.columns(table, node.member(member)));
        let serial = own.iter().chain(&ids).map(|(column, _)| column.serial).min()?;
        let values = |columns: Vec<(_, Value)>| columns.into_iter().map(|(_, value)| value).collect::<Vec<_>>();
        let first = |columns| values(columns).into_iter().next().map(|value| value.sql);

        let is_parent = |it: &&Stream| it.name == reference.stream && it.namespace == *namespace;
        let parent = self.context.streams.iter().find(is_parent).filter(|it| self.context.is_mirrored(it, ROOT_TABLE));
        let others = self.references(&reference.path).map(|other| other.stream.as_str());
        let key = Parent {
            namespace,
            stream: &reference.stream,
            pinned: parent.and_then(|parent| parent.schema.key.pinned),
            alternatives: others.filter(|other| *other != reference.stream).collect(),
        }
        .key(&values(own), &DbRef { collection: first(collection), database: first(database), id: values(ids) });
        let id_type = parent.and_then(|it| self.context.id(it, ROOT_TABLE)).map_or("bigint".into(), |it| it.bare_type);
        let chosen = reference.column.clone().or_else(|| settings.field(&reference.path)?.column.clone());
        let usual = node.column().map_or_else(|| flat_name(&schema.path_in_row(id)), |column| column.name.clone());
        let cell = Cell {
            identity: json!([serial, reference.stream]).to_string(),
            path: Some(reference.path.clone()),
            is_chosen: chosen.is_some(),
            name: chosen.unwrap_or(usual),
            values: vec![Value::new(cast("NULL", &id_type), &id_type)],
            declared: id_type,
            link: Some(Link { parent: parent.map(|parent| parent.schema.name().to_owned()), key }),
            ..Cell::default()
        };
        Some((serial, cell))
    }
}

fn value(table: &Table, column: &str, kind: Kind) -> Option<Value> {
    let sql_type = &table.mirror.shape.column(column)?.sql_type;
    Some(Value { kind: Some(kind), ..Value::new(format!("mirror.{}", quote(column)), sql_type) })
}

/// A column that holds no field.
fn ours(usual: &str, chosen: Option<&str>, value: Value) -> Cell {
    Cell {
        identity: usual.to_owned(),
        name: chosen.unwrap_or(usual).to_owned(),
        is_chosen: chosen.is_some(),
        declared: value.sql_type.clone(),
        values: vec![value],
        ..Cell::default()
    }
}

/// An application's primary key may hold the documents' own keys.
fn take_id(table: &mut Table, cells: &mut Vec<Cell>) -> Result<(), String> {
    let Some(id) = table.id.as_ref().filter(|_| !table.is_ours && table.owner.is_none()) else { return Ok(()) };
    table.id_from_key = cells[0].name == id.name;
    if table.id_from_key {
        cells.remove(0);
    } else if id.default.is_none() {
        return Err(format!(
            "The primary key of {} has no default. Give it one, or give `_id` the `column` {} in `fields`.",
            dotted(&table.name),
            id.name
        ));
    }
    Ok(())
}

/// Chosen names come first. A field whose usual name is taken, such as a document's own `id`, gets another.
fn name(table: &Table, cells: &mut [Cell]) -> Result<(), String> {
    let mut taken: Vec<_> = table.id.iter().map(|id| id.name.clone()).collect();
    for cell in cells.iter().filter(|cell| cell.is_chosen) {
        if taken.contains(&cell.name) {
            return Err(format!(
                "The column {} of {} is given to two things. Choose another name for one.",
                cell.name,
                dotted(&table.name)
            ));
        }
        taken.push(cell.name.clone());
    }
    for cell in cells.iter_mut().filter(|cell| !cell.is_chosen) {
        if taken.contains(&cell.name) {
            let is_taken = |name: &str| taken.iter().any(|it| it == name);
            cell.name = names::column(&format!("source_{}", cell.name), &cell.identity, is_taken);
        }
        cell.name = names::fit(&cell.name);
        taken.push(cell.name.clone());
    }
    Ok(())
}

/// Drops the cells that the application's table has no column for, and gives their fields.
fn keep_existing(table: &Table, cells: &mut Vec<Cell>) -> Result<Vec<String>, String> {
    let is_lacking =
        |cell: &mut Cell| !table.is_ours && table.shape.column(&cell.name).is_none_or(|it| it.is_generated);
    let mut unmapped = Vec::new();
    for cell in cells.extract_if(.., is_lacking) {
        if cell.is_chosen || cell.link.is_some() {
            let columns = table.shape.columns.iter().filter(|it| !it.is_generated).map(|it| it.name.as_str());
            return Err(format!(
                "{} has no column {} to write {} to. Name one of its columns in the settings: {}.",
                dotted(&table.name),
                cell.name,
                cell.path.unwrap_or(format!("the {}", cell.identity)),
                columns.collect::<Vec<_>>().join(", ")
            ));
        }
        unmapped.extend(cell.path);
    }
    unmapped.dedup();
    Ok(unmapped)
}

/// Only a table with references has the column.
fn fill_relation_ids(cells: &mut Vec<Cell>) {
    let links: Vec<_> = cells.iter().filter_map(|cell| Some((literal(&cell.name), &cell.link.as_ref()?.key))).collect();
    let pairs: Vec<_> = links.iter().map(|(column, key)| format!("{column}, {key}")).collect();
    let object = format!("jsonb_object(ARRAY[{}])", pairs.join(", "));
    let sql = match links.as_slice() {
        [] => return cells.retain(|cell| cell.identity != RELATION_IDS),
        // Stripping nulls would double its cost.
        [(_, key)] => format!("CASE WHEN {key} IS NOT NULL THEN {object} END"),
        _ => format!("NULLIF(jsonb_strip_nulls({object}), '{{}}')"),
    };
    if let Some(cell) = cells.iter_mut().find(|cell| cell.identity == RELATION_IDS) {
        cell.values[0].sql = sql;
    }
}
