//! A stream's learned schema: which column or child table each field has, and the forms in which its values lie in raw.
//!
//! It only grows, so SQL planned from the newest schema reads every earlier load correctly.

mod choices;
mod column;
mod expected;
mod grow;
mod kind;
mod layout;
mod reset;
mod settings;

use std::collections::BTreeMap;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

pub use self::choices::{Computed, History, Override};
pub use self::column::{Column, Demand, Fit};
pub use self::expected::Expected;
pub use self::grow::{ArrayMode, Growth, Rules};
pub use self::kind::{Digits, Kind, SqlType};
pub use self::layout::{Granularity, Layout, Partition, Wish};
pub use self::reset::OutdatedTable;
pub use self::settings::{Copied, MAP_KEY, MAP_VALUE};
use crate::names::{self, Naming};

/// The version of the stored schema.
pub const FORMAT: u32 = 1;
/// The key, in a cleaned record, of the fields of a row that got no column.
pub const OVERFLOW_KEY: &str = "$overflow";
const ALIAS_PREFIX: &str = "$field_";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NodeId(usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TableId(pub usize);

/// Numbers tables and columns in the order in which they appeared.
pub type Serial = u32;

pub const ROOT: NodeId = NodeId(0);
pub const ROOT_TABLE: TableId = TableId(0);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Schema {
    pub format: u32,
    /// Rises each time that a changed schema is stored.
    pub edition: u32,
    pub naming: Naming,
    pub key: Key,
    pub order: Order,
    /// Whether any record was a delete.
    pub has_deletes: bool,
    pub next_serial: Serial,
    /// Chosen when the final tables are first made, on an engine with partitions.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub layout: Option<Layout>,
    /// Tables and columns with this serial or a later one are left out, so their values stay in raw.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub frozen_at: Option<Serial>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub computed: Vec<Computed>,
    /// Computed columns that are no longer wanted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub retired: Vec<String>,
    /// Whether the rows hold computed columns from before those last changed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub must_recompute: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub history: History,
    /// For each number of shards, the keys at which they meet, in Extended JSON.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub cuts: BTreeMap<u32, Vec<String>>,
    /// Rises when an overwrite of the whole stream replaces its parts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub era: u32,
    /// The names of the stream's tables when the schema was last reset.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub former_tables: Vec<String>,
    /// Those that keep their old shape until the next merge.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outdated_tables: Vec<OutdatedTable>,
    /// The copies of history tables that resets have made. A purge cannot reach their old columns.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub history_backups: Vec<String>,
    tables: Vec<Table>,
    nodes: Vec<Node>,
    /// Top-level fields that are not found by name, because a field that the source adds has the same one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    namesakes: Vec<NodeId>,
    /// Whether anything changed since the schema was last stored.
    #[serde(skip)]
    pub is_dirty: bool,
    /// The changes since then that people want to hear of.
    #[serde(skip)]
    pub growth: Vec<Growth>,
}

/// What identifies a row.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Key {
    pub paths: Vec<Vec<String>>,
    /// Whether the key is MongoDB's `_id`, which is a column of that name. Any other key is in `_ab_key`.
    pub is_id: bool,
    /// Keys of this kind show plainly, and others as Extended JSON.
    pub pinned: Option<Kind>,
    /// An `_id` column is an integer column for as long as every key is an integer.
    pub is_integer: bool,
    /// Whether any integer key had ten digits, as times and generated ids do. Their neighbours are far apart.
    pub is_sparse: bool,
    /// Whether any key was too long for a B-tree index.
    pub has_long_keys: bool,
}

impl Key {
    pub fn column(&self) -> &'static str {
        if self.is_id { record_format::ID } else { names::KEY }
    }

    pub fn sql_type(&self) -> SqlType {
        if self.is_integer { SqlType::Long } else { SqlType::Key }
    }
}

/// The field that orders the versions of a row.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Order {
    pub path: Vec<String>,
    /// Rises when the field changes, and leads each position, so that new rows beat those ordered by the old field.
    pub epoch: u32,
}

/// The stream's table, or the child table of an array.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Table {
    pub name: String,
    pub serial: Serial,
    /// The value that one row holds: the record, or an element.
    pub row: NodeId,
    /// Set once a field found no room for a column.
    pub overflow: Option<Serial>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    copies: Vec<Copied>,
    /// The table that holds every version of these rows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub history: Option<String>,
    /// How much of a row's limit its columns take.
    width: usize,
}

/// One path in the records.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Node {
    /// `None` for the record itself and for an array's element.
    pub name: Option<String>,
    pub parent: Option<NodeId>,
    pub table: TableId,
    pub role: Role,
    /// Columns for the values that did not fit.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub siblings: Vec<Column>,
    /// The key that cleaned records use, where an engine could not find the field by its name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alias: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub seen: Seen,
    /// Whether its values are objects whose entries are the rows of its child table.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_map: bool,
    #[serde(skip)]
    members: HashMap<String, NodeId>,
    /// The type that this run's catalog declares here, which tells what a plain value means.
    #[serde(skip)]
    pub(crate) declared: Option<Kind>,
    /// The same for each key of a map.
    #[serde(skip)]
    declared_entries: BTreeMap<String, Expected>,
    /// The object in which the observer last met this field, to notice a repeated name.
    #[serde(skip)]
    pub(crate) last_object: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Only nulls and empty objects so far.
    Unknown,
    Column(Column),
    /// Flattened into its members' columns.
    Object,
    Array(TableId),
}

/// Where and how a node's values lie in raw, so that the SQL looks only there.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Seen {
    #[serde(skip_serializing_if = "is_default")]
    pub plain: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub empty_object: bool,
    /// The wrappers around values of the node's own column.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub wrappers: Vec<String>,
    /// Whether a top-level field came in its own place, or inside `_ab_extra`.
    #[serde(skip_serializing_if = "is_default")]
    pub direct: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub extra: bool,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The key, in a cleaned record, that wraps a value for the sibling column of this kind.
pub fn sibling_key(kind: Kind) -> String {
    format!("$as_{kind}")
}

impl Table {
    fn new(name: String, serial: Serial, row: NodeId) -> Self {
        Self { name, serial, row, overflow: None, copies: Vec::new(), history: None, width: 0 }
    }
}

impl Node {
    fn new(name: Option<String>, parent: Option<NodeId>, table: TableId) -> Self {
        Self {
            name,
            parent,
            table,
            role: Role::Unknown,
            siblings: Vec::new(),
            alias: None,
            seen: Seen::default(),
            members: HashMap::default(),
            is_map: false,
            declared: None,
            declared_entries: BTreeMap::new(),
            last_object: 0,
        }
    }

    /// The key under which the SQL finds this field.
    pub fn key(&self) -> &str {
        self.alias.as_deref().or(self.name.as_deref()).unwrap_or_default()
    }

    pub fn member(&self, name: &str) -> Option<NodeId> {
        self.members.get(name).copied()
    }

    pub fn column(&self) -> Option<&Column> {
        if let Role::Column(column) = &self.role { Some(column) } else { None }
    }

    pub fn columns(&self) -> impl Iterator<Item = &Column> {
        self.column().into_iter().chain(&self.siblings)
    }
}

impl Schema {
    pub fn new(table_name: String) -> Self {
        Self {
            format: FORMAT,
            edition: 0,
            naming: Naming::Native,
            key: Key::default(),
            order: Order::default(),
            has_deletes: false,
            next_serial: 1,
            layout: None,
            frozen_at: None,
            computed: Vec::new(),
            retired: Vec::new(),
            must_recompute: false,
            history: History::Off,
            cuts: BTreeMap::new(),
            era: 0,
            former_tables: Vec::new(),
            outdated_tables: Vec::new(),
            history_backups: Vec::new(),
            tables: vec![Table::new(table_name, 0, ROOT)],
            nodes: vec![Node { role: Role::Object, ..Node::new(None, None, ROOT_TABLE) }],
            namesakes: Vec::new(),
            is_dirty: true,
            growth: vec![Growth::Table(ROOT_TABLE)],
        }
    }

    pub fn from_json(json: &str) -> serde_json::Result<Self> {
        let mut schema: Self = serde_json::from_str(json)?;
        for index in (0..schema.nodes.len()).filter(|index| !schema.namesakes.contains(&NodeId(*index))) {
            let Node { name: Some(name), parent: Some(parent), .. } = &schema.nodes[index] else { continue };
            let (name, parent) = (name.clone(), *parent);
            let parent = schema.nodes.get_mut(parent.0).ok_or_else(|| serde::de::Error::custom("no such parent"))?;
            parent.members.insert(name, NodeId(index));
        }
        Ok(schema)
    }

    pub fn to_json(&self) -> String {
        serde_json::json!(self).to_string()
    }

    /// The name of the stream's own table.
    pub fn name(&self) -> &str {
        &self.tables[0].name
    }

    pub fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id.0]
    }

    pub(crate) fn node_mut(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id.0]
    }

    pub fn table(&self, id: TableId) -> &Table {
        &self.tables[id.0]
    }

    /// Parents come before their children. Frozen tables are left out.
    pub fn table_ids(&self) -> impl Iterator<Item = TableId> + use<> {
        (0..self.tables.partition_point(|table| self.shows(table.serial))).map(TableId)
    }

    /// Every name that the stream has claimed in its dataset.
    pub fn table_names(&self) -> impl Iterator<Item = &String> {
        self.tables.iter().flat_map(|table| [&table.name].into_iter().chain(&table.history))
    }

    pub fn nodes_of(&self, table: TableId) -> impl Iterator<Item = (NodeId, &Node)> {
        self.nodes.iter().enumerate().filter(move |(_, node)| node.table == table).map(|(id, node)| (NodeId(id), node))
    }

    /// The member that a cleaned record has under this key.
    pub fn member_at(&self, object: NodeId, key: &str) -> Option<NodeId> {
        let aliased = key.strip_prefix(ALIAS_PREFIX).and_then(|number| number.parse().ok());
        aliased.filter(|id| *id < self.nodes.len()).map(NodeId).or_else(|| self.node(object).member(key))
    }

    /// In the order in which they appeared.
    pub fn members(&self, object: NodeId) -> Vec<NodeId> {
        let mut members: Vec<_> = self.node(object).members.values().copied().collect();
        members.extend(self.namesakes.iter().filter(|_| object == ROOT));
        members.sort_by_key(|id| id.0);
        members
    }

    /// The array whose elements a child table holds.
    pub fn array_of(&self, table: TableId) -> Option<NodeId> {
        self.node(self.table(table).row).parent
    }

    /// The child tables from the top level down to `table`. Empty for the stream's own table.
    pub fn lineage(&self, table: TableId) -> Vec<TableId> {
        let Some(array) = self.array_of(table) else { return Vec::new() };
        let mut lineage = self.lineage(self.node(array).table);
        lineage.push(table);
        lineage
    }

    fn ancestry(&self, id: NodeId) -> impl Iterator<Item = &Node> {
        std::iter::successors(Some(self.node(id)), |node| node.parent.map(|parent| self.node(parent)))
    }

    /// The names that lead to a node from its table's row.
    pub fn path_in_row(&self, id: NodeId) -> Vec<&str> {
        let mut path: Vec<_> = self.ancestry(id).map_while(|node| node.name.as_deref()).collect();
        path.reverse();
        path
    }

    /// A node's path as people write it: `items.price`.
    pub fn dotted_path(&self, id: NodeId) -> String {
        let mut path: Vec<_> = self.ancestry(id).filter_map(|node| node.name.as_deref()).collect();
        path.reverse();
        path.join(".")
    }

    /// The column of a top-level field.
    pub fn top_column(&self, name: &str) -> Option<&Column> {
        self.node(self.node(ROOT).member(name)?).column()
    }
}
