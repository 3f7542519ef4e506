//! Queries that turn raw JSON into the typed rows of each table.

use record_format::{EXTRA, tags};

use super::{Planner, lines};
use crate::dialect::{JsonPath, Shape};
use crate::names::{self, *};
use crate::schema::{Kind, Node, NodeId, OVERFLOW_KEY, ROOT, ROOT_TABLE, Role, SqlType, TableId, sibling_key};

/// What one row's JSON gives.
#[derive(Default)]
struct Row {
    /// The expression of each column, and its quoted name.
    expressions: Vec<String>,
    names: Vec<String>,
    /// The array of each child table.
    arrays: Vec<(TableId, String)>,
}

impl Row {
    fn columns(&self) -> impl Iterator<Item = String> {
        self.expressions.iter().zip(&self.names).map(|(expression, name)| format!("{expression} AS {name}"))
    }

    fn expression(&self, name: &str) -> &str {
        self.expressions.iter().zip(&self.names).find(|(_, known)| *known == name).map_or("NULL", |(sql, _)| sql)
    }
}

/// A query, and the columns of its result that belong in the final table.
pub(super) struct Select {
    pub sql: String,
    pub columns: Vec<String>,
}

impl Planner<'_> {
    /// The typed rows of the stream's own table, from a query over raw. For staging, they also carry their arrays.
    pub(super) fn select_rows(&self, records: &str, is_staging: bool) -> Select {
        let dialect = self.dialect;
        if dialect.takes_typed_rows() {
            return self.typed_rows(records, is_staging);
        }
        let shape = self.row_shape(ROOT_TABLE);
        let parsed = dialect.parse(&format!("COALESCE({CLEANED}, {DATA})"), &shape);
        let row = self.read_row(ROOT_TABLE, &JsonPath::new("document"));
        let key = self.schema.key.column();
        let mut columns = vec![format!("{} AS {key}", self.typed_key(KEY))];
        columns.extend(row.columns());
        columns.extend([RAW_ID, EXTRACTED_AT].map(String::from));
        columns.push(format!("{} AS {META}", dialect.parse_json(META)));
        columns.extend([GENERATION_ID.to_owned(), format!("{} AS {MERGED_AT}", dialect.now()), POSITION.to_owned()]);
        let bucket = self.bucket();
        columns.extend(bucket.as_ref().map(|_| BUCKET.to_owned()));
        if is_staging {
            columns.push(DELETED.to_owned());
            columns.extend(row.arrays.iter().map(|(table, array)| format!("{array} AS {}", array_column(*table))));
        }
        let sql = format!(
            "WITH records AS (\n  {records}\n), parsed AS (\n  \
             SELECT {KEY}, {RAW_ID}, {EXTRACTED_AT}, {META}, {GENERATION_ID}, {POSITION}, {DELETED},\n    \
             {}{parsed} AS document\n  FROM records{}\n)\nSELECT{}\nFROM parsed",
            bucket.as_ref().map(|bucket| format!("{bucket} AS {BUCKET},\n    ")).unwrap_or_default(),
            dialect.evaluate_once(),
            lines(columns)
        );
        let ours = [RAW_ID, EXTRACTED_AT, META, GENERATION_ID, MERGED_AT, POSITION]
            .into_iter()
            .chain(bucket.map(|_| BUCKET))
            .map(String::from);
        Select { sql, columns: [key.to_owned()].into_iter().chain(row.names).chain(ours).collect() }
    }

    /// The rows of a child table, from the staged rows of the stream's own table.
    pub(super) fn select_elements(&self, table: TableId, staged: &str) -> Select {
        if self.dialect.takes_typed_rows() {
            return self.typed_elements(table, staged);
        }
        let lineage = self.schema.lineage(table);
        let key = self.schema.key.column();
        let (mut from, mut array) = (staged.to_owned(), array_column(lineage[0]));
        // The columns that repeat one of a table above, each with that table and its name there.
        let mut copies: Vec<_> = (self.schema.copies(table))
            .map(|(copy, of)| (self.dialect.quote(&copy.name), self.schema.node(copy.of).table, of.name.clone()))
            .collect();
        let partitions = self.partition_of(ROOT_TABLE).zip(self.partition_of(table));
        copies.extend(partitions.map(|(root, own)| (own.column, ROOT_TABLE, root.column)));
        let copies_of = |home| copies.iter().filter(move |(_, table, _)| *table == home);
        let mut ours = vec![RAW_ID.to_owned()];
        ours.extend(copies_of(ROOT_TABLE).map(|(name, ..)| name.clone()));
        if ours.len() > 1 {
            // Only these columns, so that no field's name can clash with those of the levels.
            let values = copies_of(ROOT_TABLE).map(|(name, _, of)| format!("{} AS {name}, ", self.dialect.quote(of)));
            from = format!("(SELECT {key}, {RAW_ID}, {}{array} FROM {staged}) AS documents", String::from_iter(values));
        }
        let (mut levels, mut indexes, mut row, mut parent) = (Vec::new(), Vec::new(), Row::default(), None);
        for (depth, level) in lineage.iter().enumerate() {
            if let Some((_, nested)) = row.arrays.iter().find(|(table, _)| table == level) {
                array.clone_from(nested);
            }
            let mut carried = [&[key.to_owned()], &ours[..], &indexes].concat();
            for (name, _, of) in parent.replace(*level).into_iter().flat_map(copies_of) {
                carried.push(format!("{} AS {name}", row.expression(&self.dialect.quote(of))));
                ours.push(name.clone());
            }
            let above = lineage.len() - 1 - depth;
            let index = if above == 0 { INDEX.to_owned() } else { names::parent_index(above) };
            let name = format!("level_{}", depth + 1);
            levels.push(format!("{name} AS (\n  {}\n)", self.dialect.unnest(&carried, &array, &index, &from)));
            indexes.push(index);
            (from, row) = (name, self.read_row(*level, &JsonPath::new("element")));
        }
        let selected = [format!("{key} AS {ROOT_ID}")].into_iter().chain(indexes.clone()).chain(row.columns());
        let sql = format!("WITH {}\nSELECT{}\nFROM {from}", levels.join(", "), lines(selected.chain(ours.clone())));
        let columns = [ROOT_ID.to_owned()].into_iter().chain(indexes).chain(row.names).chain(ours);
        Select { sql, columns: columns.collect() }
    }

    /// A key's text from raw, as the type of the key column.
    pub(super) fn typed_key(&self, text: &str) -> String {
        if self.schema.key.is_integer { self.dialect.cast(text, SqlType::Long) } else { text.to_owned() }
    }

    fn read_row(&self, table: TableId, json: &JsonPath) -> Row {
        let mut row = Row::default();
        self.read_node(self.schema.table(table).row, Some(json), &mut row);
        if self.schema.overflow_of(table).is_some() {
            self.add_column(
                &mut row,
                OVERFLOW,
                SqlType::Json,
                vec![self.dialect.typed(&json.member(OVERFLOW_KEY), SqlType::Json)],
            );
        }
        row
    }

    /// `json` is `None` for a declared field that no record has had.
    fn read_node(&self, id: NodeId, json: Option<&JsonPath>, row: &mut Row) {
        let (dialect, node) = (self.dialect, self.schema.node(id));
        // Where a value is now plain and now an object, each is looked at on its own.
        let is_mixed = is_mixed(node);
        let view = |shape: Option<Shape>| {
            let (json, shape) = json.zip(shape)?;
            Some(if is_mixed { dialect.reshape(json, &shape) } else { json.clone() })
        };
        let unless_object = |sql: String| match json {
            Some(json) if is_mixed => format!("CASE WHEN NOT {} THEN {sql} END", dialect.is_object(json)),
            _ => sql,
        };
        let (plain, object) = (view(self.plain_shape(node)), view(self.object_shape(id)));
        match &node.role {
            Role::Unknown => {}
            Role::Column(column) if !self.schema.shows_column(column) => {}
            Role::Array(table) if !self.schema.shows(self.schema.table(*table).serial) => {}
            Role::Column(column) => {
                let sql_type = column.sql_type();
                let plain = plain.map(|plain| unless_object(dialect.typed(&plain, sql_type)));
                let wrapped = object.iter().flat_map(|object| {
                    node.seen.wrappers.iter().map(move |wrapper| dialect.typed(&payload(object, wrapper), sql_type))
                });
                self.add_column(row, &column.name, sql_type, plain.into_iter().chain(wrapped).collect());
            }
            Role::Array(table) => row.arrays.extend(plain.map(|plain| (*table, unless_object(dialect.array(&plain))))),
            Role::Object => {
                for member in self.schema.members(id) {
                    let located = object.as_ref().and_then(|object| self.locate(member, object));
                    self.read_node(member, located.as_ref(), row);
                }
            }
        }
        for sibling in node.siblings.iter().filter(|sibling| self.schema.shows_column(sibling)) {
            let value = object
                .iter()
                .map(|object| dialect.typed(&object.member(&sibling_key(sibling.kind)), sibling.sql_type()));
            self.add_column(row, &sibling.name, sibling.sql_type(), value.collect());
        }
    }

    /// Where a member lies in its object. A top-level field may have come in `_ab_extra`, or in both places.
    fn locate(&self, member: NodeId, object: &JsonPath) -> Option<JsonPath> {
        self.shape(member)?;
        let node = self.schema.node(member);
        let (direct, extra) = (object.member(node.key()), object.member(EXTRA).member(node.key()));
        Some(match (node.seen.direct, node.seen.extra) {
            (_, false) => direct,
            (false, true) => extra,
            (true, true) => {
                JsonPath::new(format!("COALESCE({}, {})", self.dialect.json(&direct), self.dialect.json(&extra)))
            }
        })
    }

    fn add_column(&self, row: &mut Row, name: &str, sql_type: SqlType, mut sources: Vec<String>) {
        let expression = match sources.len() {
            0 => self.dialect.cast("NULL", sql_type),
            1 => sources.remove(0),
            _ => format!("COALESCE({})", sources.join(", ")),
        };
        row.expressions.push(expression);
        row.names.push(self.dialect.quote(name));
    }

    fn row_shape(&self, table: TableId) -> Shape {
        self.shape(self.schema.table(table).row).unwrap_or(Shape::Value(SqlType::Json))
    }

    /// `None` if there is nothing to read.
    fn shape(&self, id: NodeId) -> Option<Shape> {
        let node = self.schema.node(id);
        if is_mixed(node) {
            Some(Shape::Value(SqlType::Json))
        } else {
            self.plain_shape(node).or(self.object_shape(id))
        }
    }

    fn plain_shape(&self, node: &Node) -> Option<Shape> {
        match &node.role {
            Role::Column(column) if node.seen.plain => Some(Shape::Value(column.sql_type())),
            Role::Array(table) => Some(Shape::Array(Box::new(self.row_shape(*table)))),
            _ => None,
        }
    }

    /// The members that are read where the value is an object: its own, its wrappers and its siblings'.
    fn object_shape(&self, id: NodeId) -> Option<Shape> {
        let node = self.schema.node(id);
        let (mut members, mut extra) = (Vec::new(), Vec::new());
        for member in self.schema.members(id) {
            let (field, Some(shape)) = (self.schema.node(member), self.shape(member)) else { continue };
            if field.seen.extra {
                extra.push((field.key().to_owned(), shape.clone()));
            }
            if field.seen.direct || !field.seen.extra {
                members.push((field.key().to_owned(), shape));
            }
        }
        if id == ROOT && !extra.is_empty() {
            members.push((EXTRA.to_owned(), Shape::Object(extra)));
        }
        if let Some(column) = node.column() {
            members.extend(node.seen.wrappers.iter().map(|wrapper| {
                let value = Shape::Value(column.sql_type());
                let is_binary = wrapper == tags::BINARY;
                (wrapper.clone(), if is_binary { Shape::Object(vec![("base64".into(), value)]) } else { value })
            }));
        }
        members.extend(node.siblings.iter().map(|it| (sibling_key(it.kind), Shape::Value(it.sql_type()))));
        let table = self.schema.table(node.table);
        if table.row == id && table.overflow.is_some() {
            members.push((OVERFLOW_KEY.to_owned(), Shape::Value(SqlType::Json)));
        }
        (!members.is_empty()).then_some(Shape::Object(members))
    }
}

/// Whether the node has had both plain values and objects.
fn is_mixed(node: &Node) -> bool {
    let has_objects = node.seen.empty_object || !node.seen.wrappers.is_empty() || !node.siblings.is_empty();
    match &node.role {
        Role::Column(column) => column.kind != Kind::Json && node.seen.plain && has_objects,
        Role::Array(_) => has_objects,
        Role::Unknown | Role::Object => false,
    }
}

fn payload(object: &JsonPath, wrapper: &str) -> JsonPath {
    if wrapper == tags::BINARY { object.member(wrapper).member("base64") } else { object.member(wrapper) }
}

fn array_column(table: TableId) -> String {
    format!("{ARRAY_PREFIX}{}", table.0)
}
