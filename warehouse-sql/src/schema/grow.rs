//! How a schema gains fields, columns and child tables, within its limits.

use super::{Column, Demand, Expected, Fit, Kind, Node, NodeId, Override, Role, Schema, Serial, Table, TableId};
use crate::dialect::Limits;
use crate::names::{self, Naming, TableNames};

/// Objects and arrays nested deeper than this stay JSON.
const MAX_DEPTH: usize = 24;
/// BigQuery changes at most 100 tables in a transaction.
const MAX_TABLES: usize = 90;
const MAX_NODES: usize = 20_000;

/// What becomes of an array.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ArrayMode {
    #[default]
    Tables,
    Json,
}

/// What steers a schema's growth.
#[derive(Clone, Copy)]
pub struct Rules<'a> {
    pub limits: &'a Limits,
    pub arrays: ArrayMode,
    /// The dotted paths of the objects that become child tables of keys and values.
    pub maps: &'a [String],
    pub overrides: &'a [Override],
    pub keeps_history: bool,
    /// Names that no field may take.
    pub computed: &'a [super::Computed],
    pub table_names: &'a TableNames,
}

impl Rules<'_> {
    /// A history doubles the tables that a merge changes.
    fn get_max_table_count(&self) -> usize {
        if self.keeps_history && self.limits.transaction_tables.is_some() { MAX_TABLES / 2 } else { MAX_TABLES }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Growth {
    Table(TableId),
    Column { node: NodeId, column: Column, is_sibling: bool },
    Widened { table: TableId, column: String, to: Kind },
    Copied { table: TableId, column: String, kind: Kind },
    Overflow(TableId),
    History(TableId),
    Renamed { table: TableId, from: String, to: String },
    Retyped { table: TableId, column: String, to: Kind },
}

impl Schema {
    /// Gives each declared path its column, in sorted order, and notes the declared types for this run.
    pub(crate) fn seed(&mut self, expected: &Expected, rules: Rules<'_>) {
        self.nodes.iter_mut().for_each(|node| node.declared = None);
        self.seed_node(super::ROOT, expected, rules);
    }

    pub(super) fn seed_node(&mut self, id: NodeId, expected: &Expected, rules: Rules<'_>) {
        let mut is_new = self.node(id).role == Role::Unknown;
        if is_new && matches!(expected, Expected::Object(_) | Expected::Value(Kind::Json)) {
            is_new = !self.become_map(id, rules);
        }
        match expected {
            Expected::Object(entries) if self.node(id).is_map => self.node_mut(id).declared_entries = entries.clone(),
            _ if self.node(id).is_map => {}
            Expected::Any => {}
            Expected::Value(kind) => {
                self.node_mut(id).declared = Some(*kind);
                if is_new {
                    self.become_column(id, *kind, rules);
                }
            }
            Expected::Object(members) => {
                if is_new && (!members.is_empty() || self.naming != Naming::Native) {
                    self.become_object(id, rules);
                }
                if self.node(id).role == Role::Object {
                    for (name, expected) in members {
                        if let Some(member) = self.node(id).member(name).or_else(|| self.add_member(id, name, rules)) {
                            self.seed_node(member, expected, rules);
                        }
                    }
                }
            }
            Expected::Array(element) => {
                if is_new {
                    self.become_array(id, rules);
                }
                if let Role::Array(table) = self.node(id).role {
                    self.seed_node(self.table(table).row, element, rules);
                }
            }
        }
    }

    /// Adds a field to an object, unless its table is full.
    pub(crate) fn add_member(&mut self, object: NodeId, name: &str, rules: Rules<'_>) -> Option<NodeId> {
        let id = self.add_node(object, name, rules)?;
        // DuckDB ignores case in the fields of a struct, and JSON paths cannot spell every name.
        let needs_alias = name.is_empty()
            || name.len() > 255
            || name.contains(|c: char| c.is_control() || matches!(c, '"' | '\'' | '\\' | '*' | '\u{fffd}'))
            || (name.starts_with('$') && !matches!(name, "$ref" | "$id" | "$db"))
            || (name != record_format::EXTRA && name.eq_ignore_ascii_case(record_format::EXTRA))
            || self.node(object).members.keys().any(|other| other.eq_ignore_ascii_case(name));
        self.node_mut(id).alias = needs_alias.then(|| alias(id));
        self.node_mut(object).members.insert(name.to_owned(), id);
        Some(id)
    }

    /// The node of a document's own top-level field that is named like one that the source adds.
    pub(crate) fn namesake(&mut self, name: &str, rules: Rules<'_>) -> Option<NodeId> {
        self.namesakes.iter().copied().find(|id| self.node(*id).name.as_deref() == Some(name)).or_else(|| {
            let id = self.add_node(super::ROOT, name, rules)?;
            self.node_mut(id).alias = Some(alias(id));
            self.namesakes.push(id);
            Some(id)
        })
    }

    fn add_node(&mut self, object: NodeId, name: &str, rules: Rules<'_>) -> Option<NodeId> {
        let table = self.node(object).table;
        if self.nodes.len() >= MAX_NODES || !self.has_room(table, false, rules) {
            return None;
        }
        self.nodes.push(Node::new(Some(name.to_owned()), Some(object), table));
        self.is_dirty = true;
        Some(NodeId(self.nodes.len() - 1))
    }

    /// The node stays unknown if its table is full.
    pub(crate) fn become_column(&mut self, id: NodeId, kind: Kind, rules: Rules<'_>) {
        if let Some(column) = self.new_column(id, kind, false, rules) {
            self.node_mut(id).role = Role::Column(column);
        }
    }

    pub(crate) fn become_object(&mut self, id: NodeId, rules: Rules<'_>) {
        if !self.can_unfold(id, rules) {
            return self.become_column(id, Kind::Json, rules);
        }
        self.node_mut(id).role = Role::Object;
        self.is_dirty = true;
    }

    pub(crate) fn become_array(&mut self, id: NodeId, rules: Rules<'_>) {
        let parent = self.node(id).table;
        let is_within_limits = self.can_unfold(id, rules) && self.tables.len() < rules.get_max_table_count();
        if rules.arrays == ArrayMode::Json || !is_within_limits || !self.has_room(parent, false, rules) {
            return self.become_column(id, Kind::Json, rules);
        }
        let wanted = format!("{}__{}", self.table(parent).name, self.flat_name(id));
        let name = rules.table_names.claim(&wanted, &format!("{}{}", self.table(parent).name, self.identity(id)));
        let (table, row, serial) = (TableId(self.tables.len()), NodeId(self.nodes.len()), self.take_serial());
        self.tables.push(Table::new(name, serial, row));
        self.nodes.push(Node::new(None, Some(id), table));
        // Staging carries the array in a column of its own.
        self.tables[parent.0].width += rules.limits.variable_width;
        self.node_mut(id).role = Role::Array(table);
        self.growth.push(Growth::Table(table));
    }

    /// Whether an object or array here may become columns or a table, and need not stay JSON.
    fn can_unfold(&self, id: NodeId, rules: Rules<'_>) -> bool {
        let stays_json = self.override_of(id, rules).is_some_and(|chosen| chosen.kind == Some(Kind::Json));
        self.naming == Naming::Native && self.ancestry(id).count() <= MAX_DEPTH && !stays_json
    }

    /// Offers a value to a node's own column.
    pub(crate) fn accept(&mut self, id: NodeId, demand: Demand, limits: &Limits) -> bool {
        let node = &mut self.nodes[id.0];
        let Role::Column(column) = &mut node.role else { return false };
        match column.accept(demand, limits) {
            Fit::Fits => return true,
            Fit::Misfit => return false,
            Fit::Learned => {}
            Fit::Widened => {
                self.growth.push(Growth::Widened { table: node.table, column: column.name.clone(), to: column.kind });
            }
        }
        self.is_dirty = true;
        true
    }

    /// Offers a value to the node's sibling column of the value's kind, which appears if need be.
    pub(crate) fn accept_in_sibling(&mut self, id: NodeId, demand: Demand, rules: Rules<'_>) -> bool {
        let kind = demand.kind();
        if !self.node(id).siblings.iter().any(|sibling| sibling.kind == kind) {
            let sibling = self.new_column(id, kind, true, rules);
            self.node_mut(id).siblings.extend(sibling);
        }
        let sibling = self.node_mut(id).siblings.iter_mut().find(|sibling| sibling.kind == kind);
        let fit = sibling.map_or(Fit::Misfit, |sibling| sibling.accept(demand, rules.limits));
        self.is_dirty |= fit == Fit::Learned;
        fit != Fit::Misfit
    }

    pub(crate) fn use_overflow(&mut self, table: TableId) {
        if self.table(table).overflow.is_none() {
            self.tables[table.0].overflow = Some(self.take_serial());
            self.growth.push(Growth::Overflow(table));
        }
    }

    fn new_column(&mut self, id: NodeId, kind: Kind, is_sibling: bool, rules: Rules<'_>) -> Option<Column> {
        let table = self.node(id).table;
        if !self.has_room(table, is_sibling, rules) {
            return None;
        }
        let suffix = if is_sibling { format!("__as_{kind}") } else { String::new() };
        let chosen = self.override_of(id, rules).filter(|_| !is_sibling);
        let (chosen_name, chosen_kind) = (chosen.and_then(|it| it.name.clone()), chosen.and_then(|it| it.kind));
        let is_taken = |name: &str| match &chosen_name {
            Some(_) => self.has_column(table, name, rules),
            None => self.is_taken(table, name, rules),
        };
        let stem = chosen_name.clone().or(self.node(id).column().map(|column| column.name.clone()));
        let stem = stem.unwrap_or_else(|| self.flat_name(id));
        let name = names::column(&format!("{stem}{suffix}"), &format!("{}{suffix}", self.identity(id)), is_taken);
        let column = Column::new(name, chosen_kind.unwrap_or(kind), self.take_serial());
        let column = Column { is_chosen: chosen_kind.is_some(), ..column };
        self.tables[table.0].width += rules.limits.width(column.sql_type());
        self.growth.push(Growth::Column { node: id, column: column.clone(), is_sibling });
        Some(column)
    }

    /// Whether a column has this name, or the settings keep it for one.
    pub(super) fn is_taken(&self, table: TableId, name: &str, rules: Rules<'_>) -> bool {
        let is_computed = rules.computed.iter().any(|it| it.name == name) || self.retired.iter().any(|it| it == name);
        let is_chosen = rules.overrides.iter().any(|chosen| chosen.name.as_deref() == Some(name));
        self.has_column(table, name, rules) || (table == super::ROOT_TABLE && (is_computed || is_chosen))
    }

    pub(super) fn has_column(&self, table: TableId, name: &str, rules: Rules<'_>) -> bool {
        (table == super::ROOT_TABLE && name == self.key.column())
            || rules.limits.reserved_columns.contains(&name)
            || self.table(table).copies.iter().any(|copy| copy.name == name)
            || self
                .nodes_of(table)
                .flat_map(|(_, node)| node.columns())
                .flat_map(|column| column.former_names.iter().chain([&column.name]))
                .any(|taken| taken.eq_ignore_ascii_case(name))
    }

    /// A twentieth of the row is kept for sibling columns.
    pub(super) fn has_room(&self, table: TableId, is_sibling: bool, rules: Rules<'_>) -> bool {
        let limit = rules.limits.row_width - if is_sibling { 0 } else { rules.limits.row_width / 20 };
        self.measure_row(table, rules) + rules.limits.variable_width <= limit
    }

    /// Returns how much of the engine's `row_width` the table's columns take, with the computed ones.
    pub(super) fn measure_row(&self, table: TableId, rules: Rules<'_>) -> usize {
        let computed = rules.computed.iter().filter(|_| table == super::ROOT_TABLE);
        self.table(table).width + computed.map(|column| rules.limits.width(column.sql_type())).sum::<usize>()
    }

    fn flat_name(&self, id: NodeId) -> String {
        let path = self.path_in_row(id);
        if path.is_empty() {
            return "value".to_owned();
        }
        path.into_iter().map(|name| self.naming.spell(name)).collect::<Vec<_>>().join("__")
    }

    /// Differs between any two fields of a table, `a.b` and `a: {b}` too.
    fn identity(&self, id: NodeId) -> String {
        serde_json::Value::from(self.path_in_row(id)).to_string()
    }

    fn take_serial(&mut self) -> Serial {
        self.is_dirty = true;
        self.next_serial += 1;
        self.next_serial - 1
    }
}

fn alias(id: NodeId) -> String {
    format!("{}{}", super::ALIAS_PREFIX, id.0)
}
