//! What users choose about a stream's columns: names, types, columns of their own, a freeze, and a history.

use serde::{Deserialize, Serialize};

use super::{Column, Digits, Growth, Kind, NodeId, ROOT_TABLE, Role, Rules, Schema, Seen, Serial, SqlType, TableId};
use crate::names;

/// The name or the kind of a field's column.
#[derive(Clone, Debug)]
pub struct Override {
    /// A dotted path.
    pub field: String,
    pub name: Option<String>,
    pub kind: Option<Kind>,
}

/// A column of the stream's own table that SQL works out from the others.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Computed {
    pub name: String,
    pub kind: Kind,
    pub sql: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum History {
    #[default]
    Off,
    /// It has yet to take in what raw held before.
    Starting,
    Kept,
}

impl Computed {
    pub fn sql_type(&self) -> SqlType {
        // Every engine has a decimal of this size.
        let digits = Digits { whole: 29, scale: 9 };
        Column { digits, ..Column::new(String::new(), self.kind, 0) }.sql_type()
    }
}

impl Schema {
    /// A type other than JSON on an array is that of its elements.
    pub(super) fn override_of<'r>(&self, id: NodeId, rules: Rules<'r>) -> Option<&'r Override> {
        let path = (!rules.overrides.is_empty()).then(|| self.dotted_path(id))?;
        rules.overrides.iter().find(|chosen| chosen.field == path)
    }

    /// Gives the columns that exist their chosen names and kinds. True if one's kind has changed, after which raw's
    /// older records can no longer be read.
    pub fn apply_overrides(&mut self, rules: Rules<'_>) -> Result<bool, String> {
        let mut is_retyped = false;
        for id in (1..self.nodes.len()).map(NodeId) {
            let chosen = self.override_of(id, rules);
            let (name, kind) = (chosen.and_then(|it| it.name.as_deref()), chosen.and_then(|it| it.kind));
            match &self.node(id).role {
                Role::Column(_) => {
                    name.map_or(Ok(()), |name| self.rename(id, name, rules))?;
                    is_retyped |= self.retype(id, kind, rules)?;
                }
                Role::Array(_) if kind != Some(Kind::Json) => {}
                Role::Object | Role::Array(_) if chosen.is_some() => {
                    return Err(format!(
                        "`columns` names {}, which has columns or a table of its own. Name a field inside it. To \
                         keep it as json, say so before its first sync, or send the stream to a new namespace.",
                        self.dotted_path(id)
                    ));
                }
                _ => {}
            }
        }
        Ok(is_retyped)
    }

    fn rename(&mut self, id: NodeId, name: &str, rules: Rules<'_>) -> Result<(), String> {
        let (table, is_in_use) = (self.node(id).table, self.has_column(self.node(id).table, name, rules));
        let Role::Column(column) = &mut self.nodes[id.0].role else { return Ok(()) };
        if column.name == name {
            return Ok(());
        }
        if is_in_use && !column.former_names.iter().any(|former| former == name) {
            return Err(taken(name));
        }
        column.former_names.retain(|former| former != name);
        let from = std::mem::replace(&mut column.name, name.to_owned());
        column.former_names.push(from.clone());
        self.growth.push(Growth::Renamed { table, from, to: name.to_owned() });
        self.is_dirty = true;
        Ok(())
    }

    fn retype(&mut self, id: NodeId, kind: Option<Kind>, rules: Rules<'_>) -> Result<bool, String> {
        let node = &mut self.nodes[id.0];
        let Role::Column(column) = &mut node.role else { return Ok(false) };
        self.is_dirty |= std::mem::replace(&mut column.is_chosen, kind.is_some()) != kind.is_some();
        let Some(kind) = kind.filter(|kind| *kind != column.kind) else { return Ok(false) };
        let (table, old_width) = (node.table, rules.limits.width(column.sql_type()));
        (column.kind, column.digits, column.has_wide_integer) = (kind, Digits::default(), false);
        column.retypes += 1;
        let new_width = rules.limits.width(column.sql_type());
        node.seen = Seen { direct: node.seen.direct, extra: node.seen.extra, ..Seen::default() };
        self.growth.push(Growth::Retyped { table: node.table, column: column.name.clone(), to: kind });
        self.is_dirty = true;
        self.tables[table.0].width = (self.table(table).width + new_width).saturating_sub(old_width);
        if new_width > old_width {
            self.check_row_width(table, rules)?;
        }
        Ok(true)
    }

    fn check_row_width(&self, table: TableId, rules: Rules<'_>) -> Result<(), String> {
        if self.measure_row(table, rules) <= rules.limits.row_width {
            return Ok(());
        }
        Err(format!(
            "With these `columns`, a row of {} could pass the engine's size limit. Add or retype fewer columns. Or send \
             the stream to a new namespace, where the fields that do not fit go to {}.",
            self.table(table).name,
            names::OVERFLOW
        ))
    }

    /// The overrides whose field has no column.
    pub fn unmet_overrides<'r>(&self, overrides: &'r [Override]) -> impl Iterator<Item = &'r Override> {
        let paths =
            (0..self.nodes.len()).map(NodeId).filter(|id| !overrides.is_empty() && self.node(*id).column().is_some());
        let paths: Vec<_> = paths.map(|id| self.dotted_path(id)).collect();
        overrides.iter().filter(move |chosen| !paths.contains(&chosen.field))
    }

    pub fn adopt_computed(&mut self, rules: Rules<'_>) -> Result<(), String> {
        if self.computed == rules.computed {
            return Ok(());
        }
        if let Some(clash) = rules.computed.iter().find(|it| self.has_column(ROOT_TABLE, &it.name, rules)) {
            return Err(taken(&clash.name));
        }
        if rules.computed.len() > self.computed.len() {
            self.check_row_width(ROOT_TABLE, rules)?;
        }
        let old = std::mem::replace(&mut self.computed, rules.computed.to_vec());
        self.retired.extend(old.into_iter().map(|it| it.name));
        self.retired.retain(|name| rules.computed.iter().all(|it| it.name != *name));
        (self.must_recompute, self.is_dirty) = (true, true);
        Ok(())
    }

    /// From now on, leaves out whatever is new, or no longer does.
    pub fn freeze(&mut self, is_frozen: bool) {
        if self.frozen_at.is_some() != is_frozen {
            (self.frozen_at, self.is_dirty) = (is_frozen.then_some(self.next_serial), true);
        }
    }

    pub fn shows(&self, serial: Serial) -> bool {
        self.frozen_at.is_none_or(|frozen_at| serial < frozen_at)
    }

    pub fn shows_column(&self, column: &Column) -> bool {
        self.shows(column.serial) || column.name.starts_with("_ab_cdc_")
    }

    /// The columns of a table's fields, less the frozen ones.
    pub fn columns_of(&self, table: TableId) -> impl Iterator<Item = (NodeId, &Column)> {
        let columns = self.nodes_of(table).flat_map(|(id, node)| node.columns().map(move |column| (id, column)));
        columns.filter(|(_, column)| self.shows_column(column))
    }

    /// The serial of a table's `_ab_overflow`, if it has one that is not frozen.
    pub fn overflow_of(&self, table: TableId) -> Option<Serial> {
        self.table(table).overflow.filter(|serial| self.shows(*serial))
    }

    /// What the freeze keeps out of the tables, for people.
    pub fn frozen_fields(&self) -> Vec<String> {
        let mut fields = Vec::new();
        for table in self.table_ids().filter(|_| self.frozen_at.is_some()) {
            for (id, node) in self.nodes_of(table) {
                let is_array = matches!(node.role, Role::Array(child) if !self.shows(self.table(child).serial));
                if is_array || node.column().is_some_and(|column| !self.shows_column(column)) {
                    fields.push(self.dotted_path(id));
                } else {
                    let siblings = node.siblings.iter().filter(|sibling| !self.shows_column(sibling));
                    fields.extend(siblings.map(|sibling| format!("{} as {}", self.dotted_path(id), sibling.kind)));
                }
            }
            if self.table(table).overflow != self.overflow_of(table) {
                fields.push(format!("{}.{}", self.table(table).name, names::OVERFLOW));
            }
        }
        fields
    }

    /// Names a history table for each table, or stops keeping them.
    pub fn keep_history(&mut self, is_wanted: bool, rules: Rules<'_>) {
        if is_wanted != (self.history != History::Off) {
            (self.history, self.is_dirty) = (if is_wanted { History::Starting } else { History::Off }, true);
        }
        for id in self.table_ids().filter(|_| is_wanted) {
            if self.table(id).history.is_none() {
                let (root, own) = (self.name(), &self.table(id).name);
                let wanted = format!("{root}_history{}", own.strip_prefix(root).unwrap_or(own));
                self.tables[id.0].history = Some(rules.table_names.claim(&wanted, &format!("history of {own}")));
                self.growth.push(Growth::History(id));
                self.is_dirty = true;
            }
        }
    }
}

fn taken(name: &str) -> String {
    format!("`columns` gives the name {name}, which another column has or had. Choose another.")
}
