//! Works out the tables and columns from the mirror's schemas and the settings, and the order in which to load them.

mod cells;

use serde_json::json;

use self::cells::Cells;
use super::shape::{Attribute, Form};
use super::table::{ID, Mirror, Owner, Table};
use super::{ArrayTable, Books, Settings, Shapes, dotted};
use crate::dialect::TableName;
use crate::names::{self, INDEX, ROOT_ID};
use crate::schema::{ROOT_TABLE, Role, Schema, TableId};

const PARENT_ID: &str = "_parent_id";

pub struct Stream {
    pub namespace: String,
    pub name: String,
    pub schema: Schema,
    pub settings: Settings,
}

/// Something about a stream that people should hear of.
#[derive(Debug)]
pub enum Notice {
    /// Fields for which the application's table has no column.
    Unmapped { stream: String, table: String, paths: Vec<String> },
    /// A path in the settings that no document has had a value at.
    UnknownField { stream: String, path: String, known: Vec<String> },
}

#[derive(Default)]
pub(super) struct Design {
    pub tables: Vec<Table>,
    pub omitted: Vec<String>,
    pub notices: Vec<Notice>,
}

/// What the design of any one table may need to know.
#[derive(Clone, Copy)]
struct Context<'a> {
    books: &'a Books,
    streams: &'a [Stream],
    shapes: &'a Shapes,
}

impl Stream {
    /// Its name after its namespace.
    pub fn id(&self) -> String {
        format!("{}.{}", self.namespace, self.name)
    }

    /// The tables whose shapes a plan needs: each of the mirror, and the one that it goes to.
    pub fn table_names(&self, books: &Books) -> Vec<TableName> {
        self.schema.table_ids().flat_map(|id| [self.mirror_name(books, id), self.target_name(books, id)]).collect()
    }

    fn mirror_name(&self, books: &Books, id: TableId) -> TableName {
        TableName { dataset: books.mirror.clone(), name: self.schema.table(id).name.clone() }
    }

    fn target_name(&self, books: &Books, id: TableId) -> TableName {
        let ours = || TableName { dataset: books.dataset.clone(), name: self.schema.table(id).name.clone() };
        self.existing(id).cloned().unwrap_or_else(ours)
    }

    fn existing(&self, id: TableId) -> Option<&TableName> {
        if id == ROOT_TABLE { self.settings.into.as_ref() } else { self.array_table(id)?.into.as_ref() }
    }

    /// An array of arrays has one path for both, and its settings are for the outer.
    fn array_table(&self, id: TableId) -> Option<&ArrayTable> {
        let array = self.schema.array_of(id).filter(|array| self.schema.node(*array).name.is_some())?;
        self.settings.array_table(&self.schema.dotted_path(array))
    }

    /// Refuses settings that the shape of their field rules out, and lists those that name no field.
    fn check(&self) -> Result<Vec<Notice>, String> {
        let (schema, settings) = (&self.schema, &self.settings);
        if schema.key.has_long_keys {
            return Err("A key is too long for an index. Leave its document out, and start the migration again.".into());
        }
        let mut known = vec![schema.key.column().to_owned()];
        let nodes = schema.table_ids().flat_map(|table| schema.nodes_of(table));
        for (id, node) in nodes.filter(|(_, node)| node.name.is_some() && node.role != Role::Unknown) {
            let path = schema.dotted_path(id);
            let field = settings.field(&path).filter(|field| !field.is_omitted);
            let is_whole = field.and_then(|it| it.sql_type.as_deref()).is_some_and(|it| Form::of(it) != Form::Scalar);
            let is_reference = settings.references.iter().any(|reference| reference.path == path);
            let is_array = matches!(node.role, Role::Array(_));
            if (node.role == Role::Object && field.is_some() && !is_reference) || (is_array && is_whole) {
                return Err(format!(
                    "`fields` gives {path} one column, but the mirror has unfolded it. Name the fields inside it, or \
                     give it the type of an array, hstore or jsonb and start the migration again."
                ));
            }
            if !is_array && settings.array_table(&path).is_some() {
                return Err(format!("`array_tables` names {path}, which is not an array with a table. Remove it."));
            }
            known.push(path);
        }
        let unknown = settings.paths().filter(|path| !known.contains(path));
        let notice =
            |path: &String| Notice::UnknownField { stream: self.id(), path: path.clone(), known: known.clone() };
        Ok(unknown.map(notice).collect())
    }
}

impl Design {
    pub fn new(books: &Books, streams: &[Stream], shapes: &Shapes) -> Result<Self, String> {
        let (context, mut design, mut families) = (Context { books, streams, shapes }, Self::default(), Vec::new());
        for stream in streams.iter().filter(|stream| context.is_mirrored(stream, ROOT_TABLE)) {
            let family = design.family(context, stream);
            families.push(family.map_err(|fault| format!("{}: {fault}", stream.id()))?);
        }
        design.tables = in_order(families);
        Ok(design)
    }

    fn family(&mut self, context: Context<'_>, stream: &Stream) -> Result<Vec<Table>, String> {
        self.notices.extend(stream.check()?);
        let (schema, mut family) = (&stream.schema, Vec::<Table>::new());
        for id in schema.table_ids().filter(|id| context.is_mirrored(stream, *id)) {
            let array = schema.array_of(id);
            if array.is_some_and(|array| stream.settings.omits(&schema.dotted_path(array))) {
                self.omitted.push(schema.table(id).name.clone());
                continue;
            }
            let owner = array.map(|array| &schema.table(schema.node(array).table).name);
            let owner = match owner.map(|label| family.iter().find(|table| table.label == *label)) {
                Some(None) => continue,
                found => found.flatten(),
            };
            let mut table = context.table(stream, id, owner)?;
            let paths = Cells { context, stream, id }.fill(&mut table, owner)?;
            if !paths.is_empty() {
                self.notices.push(Notice::Unmapped { stream: stream.id(), table: dotted(&table.name), paths });
            }
            family.push(table);
        }
        Ok(family)
    }
}

impl Context<'_> {
    /// A schema grows when records land, and its tables only when they merge.
    fn is_mirrored(&self, stream: &Stream, id: TableId) -> bool {
        self.shapes.get(&stream.mirror_name(self.books, id)).is_some()
    }

    /// The primary key of one of a stream's tables.
    fn id(&self, stream: &Stream, id: TableId) -> Option<Attribute> {
        match stream.existing(id) {
            Some(name) => self.shapes.get(name)?.id().filter(|it| id == ROOT_TABLE || it.default.is_some()).cloned(),
            None => Some(Attribute { name: ID.into(), bare_type: "bigint".into(), ..Attribute::default() }),
        }
    }

    /// A table without its cells.
    fn table(&self, stream: &Stream, id: TableId, owner: Option<&Table>) -> Result<Table, String> {
        let (schema, name, is_ours) =
            (&stream.schema, stream.target_name(self.books, id), stream.existing(id).is_none());
        let shape = if is_ours {
            self.shapes.get(&name).cloned().unwrap_or_default()
        } else {
            self.shapes.find(&name)?.clone()
        };
        let keyless = owner.filter(|owner| owner.id.is_none()).map(|owner| &owner.name);
        if let Some(name) = keyless.or((id == ROOT_TABLE && self.id(stream, id).is_none()).then_some(&name)) {
            return Err(format!(
                "{} needs a primary key of one column with a default, for rows to be found by. Add one.",
                dotted(name)
            ));
        }
        let mirror = stream.mirror_name(self.books, id);
        let mirror_shape = self.shapes.get(&mirror).cloned().unwrap_or_default();
        let key = if id == ROOT_TABLE { schema.key.column() } else { ROOT_ID };
        let index = |levels| if levels == 0 { INDEX.to_owned() } else { names::parent_index(levels) };
        let parent_column = stream.array_table(id).and_then(|table| table.parent_column.as_deref());
        Ok(Table {
            stream: stream.id(),
            label: mirror.name.clone(),
            root: schema.name().to_owned(),
            mirror: Mirror {
                name: mirror,
                key,
                has_integer_key: mirror_shape.column(key).is_some_and(|key| key.sql_type == "bigint"),
                indexes: (0..schema.lineage(id).len()).rev().map(index).collect(),
                shape: mirror_shape,
            },
            name,
            is_ours,
            shape,
            id: self.id(stream, id),
            id_from_key: false,
            key_column: None,
            owner: owner
                .map(|owner| Owner { label: owner.label.clone(), column: parent_column.unwrap_or(PARENT_ID).into() }),
            cells: Vec::new(),
            pinned: schema.key.pinned,
            settings: json!([stream.settings, schema.computed]),
            is_new: false,
            is_whole: false,
            was_rewritten: false,
        })
    }
}

/// Parents first. A cycle is entered where no reference is required, at its smallest table: that one is written twice.
fn in_order(mut waiting: Vec<Vec<Table>>) -> Vec<Table> {
    let mut ordered = Vec::new();
    while !waiting.is_empty() {
        let rank = |family: &Vec<Table>| {
            let is_waiting =
                |parent: &String| *parent != family[0].label && waiting.iter().any(|it| it[0].label == *parent);
            let mut early = Vec::new();
            for table in family {
                let links = table.links().filter(|(_, link)| link.parent.as_ref().is_some_and(is_waiting));
                early.extend(links.map(|(index, _)| table.shape.column(&table.cells[index].name)));
            }
            let is_required = early.iter().flatten().any(|column| column.is_required);
            (!early.is_empty(), is_required, family[0].mirror.shape.bytes)
        };
        let next = (0..waiting.len()).min_by_key(|index| rank(&waiting[*index])).unwrap_or(0);
        ordered.append(&mut waiting.remove(next));
    }
    ordered
}
