//! What a stream's own settings add to its schema: maps that are child tables, and fields copied onto child rows.

use serde::{Deserialize, Serialize};

use super::{Column, Expected, Growth, Kind, NodeId, ROOT_TABLE, Role, Rules, Schema, TableId};
use crate::names;

/// The fields of a row of a map's table.
pub const MAP_KEY: &str = "key";
pub const MAP_VALUE: &str = "value";

/// A child table's column that repeats the column of a field above it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Copied {
    pub name: String,
    pub of: NodeId,
}

impl Schema {
    /// Makes a new field a map's child table if the settings ask for that. False if they do not.
    pub(crate) fn become_map(&mut self, id: NodeId, rules: Rules<'_>) -> bool {
        if rules.maps.is_empty() || !rules.maps.contains(&self.dotted_path(id)) {
            return false;
        }
        self.become_array(id, Rules { arrays: super::ArrayMode::Tables, ..rules });
        if let Role::Array(table) = self.node(id).role {
            let row = self.table(table).row;
            (self.node_mut(id).is_map, self.node_mut(row).role) = (true, Role::Object);
            if let Some(key) = self.add_member(row, MAP_KEY, rules) {
                self.become_column(key, Kind::String, rules);
                self.node_mut(key).seen.plain = true;
            }
            self.add_member(row, MAP_VALUE, rules);
        }
        true
    }

    /// A catalog that took a map for an ordinary object declares types key by key. They apply to the coming value.
    pub(crate) fn declare_entry(&mut self, map: NodeId, value: NodeId, key: &str, rules: Rules<'_>) {
        if !self.node(map).declared_entries.is_empty() {
            let expected = self.node(map).declared_entries.get(key).cloned().unwrap_or(Expected::Any);
            self.undeclare(value);
            self.seed_node(value, &expected, rules);
        }
    }

    fn undeclare(&mut self, id: NodeId) {
        self.node_mut(id).declared = None;
        self.node_mut(id).declared_entries.clear();
        let element = if let Role::Array(table) = self.node(id).role { Some(self.table(table).row) } else { None };
        self.members(id).into_iter().chain(element).for_each(|below| self.undeclare(below));
    }

    /// Whether the field at this dotted path is a map's child table. `None` if no value has decided that yet.
    pub fn is_map(&self, path: &str) -> Option<bool> {
        self.fields_at(path).map(|id| self.node(id)).find(|node| node.role != Role::Unknown).map(|node| node.is_map)
    }

    /// Gives every child table below a field's own table a copy of its column. False if it has no column, no table
    /// is below it, or one of them is full.
    pub fn copy_to_children(&mut self, path: &str, rules: Rules<'_>) -> bool {
        let Some(of) = self.fields_at(path).find(|id| self.node(*id).column().is_some()) else { return false };
        let home = self.node(of).table;
        let is_below = |table: &TableId| *table != home && (home == ROOT_TABLE || self.lineage(*table).contains(&home));
        let below: Vec<_> = self.table_ids().filter(is_below).collect();
        let added: Vec<_> = below.into_iter().map(|table| self.add_copy(table, of, rules)).collect();
        !added.is_empty() && !added.contains(&false)
    }

    /// The copies in a table, each with the column that it repeats.
    pub fn copies(&self, table: TableId) -> impl Iterator<Item = (&Copied, &Column)> {
        let copies = self.table(table).copies.iter().filter_map(|copy| Some((copy, self.node(copy.of).column()?)));
        copies.filter(|(_, of)| self.shows_column(of))
    }

    fn add_copy(&mut self, table: TableId, of: NodeId, rules: Rules<'_>) -> bool {
        if self.table(table).copies.iter().any(|copy| copy.of == of) {
            return true;
        }
        let Some(column) = self.node(of).column().filter(|_| self.has_room(table, true, rules)).cloned() else {
            return false;
        };
        let owner = if self.node(of).table == ROOT_TABLE { "_root" } else { "_parent" };
        let wanted = format!("{owner}_{}", column.name);
        let name = names::column(&wanted, &self.dotted_path(of), |name| self.is_taken(table, name, rules));
        self.tables[table.0].width += rules.limits.width(column.sql_type());
        self.tables[table.0].copies.push(Copied { name: name.clone(), of });
        self.growth.push(Growth::Copied { table, column: name, kind: column.kind });
        self.is_dirty = true;
        true
    }

    pub(crate) fn fields_at<'s>(&'s self, path: &'s str) -> impl Iterator<Item = NodeId> + 's {
        let is_named = move |id: &NodeId| self.node(*id).name.as_ref().is_some_and(|name| path.ends_with(name));
        (0..self.nodes.len()).map(NodeId).filter(is_named).filter(move |id| self.dotted_path(*id) == path)
    }
}
