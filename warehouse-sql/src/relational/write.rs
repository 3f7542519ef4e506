//! Converts staged rows, compares them with the table's, and writes them.

use super::attempt::{Action, IN_ATTEMPT, STAGE};
use super::table::{Cell, Value};
use super::{Loader, cast, coalesce, quote};
use crate::plan::lines;

impl Loader<'_> {
    /// A million children without their required parent would otherwise fail one by one.
    pub(super) fn refuse_nulls(&self) -> Vec<String> {
        let table = self.table;
        let is_id = |name: &String| table.id.as_ref().is_some_and(|id| id.name == *name);
        let required =
            table.shape.columns.iter().filter(|it| it.is_required && it.default.is_none() && !is_id(&it.name));
        let refuse = |name: &String| {
            let condition = match table.cells.iter().enumerate().find(|(_, cell)| cell.name == *name) {
                Some((index, cell)) if self.is_parent_in(cell) => {
                    format!("v{index}_0 IS NULL AND k{index} IS DISTINCT FROM key")
                }
                Some((index, cell)) => {
                    let values: Vec<_> = (0..cell.values.len()).map(|at| format!("v{index}_{at}")).collect();
                    format!("num_nonnulls({}) = 0", values.join(", "))
                }
                None => "NOT is_stored".to_owned(),
            };
            self.refuse(Action::Write, &condition, "23502", &format!("the column {name} needs a value"))
        };
        required.filter(|_| !table.shape.edits_rows).map(|column| refuse(&column.name)).collect()
    }

    pub(super) fn writes(&self) -> Vec<String> {
        let (table, target, mut statements) = (self.table, self.target(), Vec::new());
        let cells = || table.cells.iter().enumerate();
        let id = match &table.id {
            Some(id) if table.id_from_key => self.books().convert("staged.key", &Value::new("", "text"), id),
            Some(_) => "staged.id".to_owned(),
            None => self.written_values(),
        };
        if let Some(column) = table.id.as_ref().filter(|_| !table.is_new && !table.cells.is_empty()) {
            let assign = |(index, cell): (usize, &Cell)| {
                let kept = cell.varying_default().map(|_| format!("stored.{}", quote(&cell.name)));
                format!("{} = {}", quote(&cell.name), coalesce([self.value(index)].into_iter().chain(kept).collect()))
            };
            statements.push(format!(
                "UPDATE {target} AS stored SET{}\nFROM {STAGE} AS staged\n\
                 WHERE {IN_ATTEMPT} AND staged.is_stored AND stored.{} = staged.id AND {}",
                lines(cells().map(assign)),
                quote(&column.name),
                self.differs()
            ));
        }
        let first_value = |(index, cell): (usize, &Cell)| {
            // A row may be its own required parent.
            let own =
                (self.is_parent_in(cell)).then(|| format!("CASE WHEN staged.k{index} = staged.key THEN {id} END"));
            coalesce(
                [self.value(index)].into_iter().chain(own).chain(cell.varying_default().map(String::from)).collect(),
            )
        };
        statements.push(format!(
            "INSERT INTO {target} ({}) OVERRIDING SYSTEM VALUE\nSELECT{}\n\
             FROM {STAGE} AS staged WHERE {IN_ATTEMPT} AND NOT staged.is_stored",
            self.column_list(),
            lines(table.id.iter().map(|_| id.clone()).chain(cells().map(first_value)))
        ));
        if table.key_column.is_none() {
            statements.push(format!(
                "INSERT INTO {} SELECT staged.key, staged.place, {id}\n\
                 FROM {STAGE} AS staged WHERE {IN_ATTEMPT} AND NOT staged.is_listed",
                self.id_map()
            ));
        }
        statements
    }

    pub(super) fn column_list(&self) -> String {
        let columns = self.table.id.iter().map(|id| &id.name).chain(self.table.cells.iter().map(|cell| &cell.name));
        columns.map(|name| quote(name)).collect::<Vec<_>>().join(", ")
    }

    /// A cell of the row called `staged`, in its column's type.
    pub(super) fn value(&self, index: usize) -> String {
        let cell = &self.table.cells[index];
        let convert = |(at, value)| self.books().convert(&format!("staged.v{index}_{at}"), value, &cell.column);
        let default = cell.fallback().filter(|_| cell.column.is_constant).map(|it| cast(it, &cell.column.sql_type));
        coalesce(cell.values.iter().enumerate().map(convert).chain(default).collect())
    }

    /// What stands for the row called `staged` in a table with no id.
    pub(super) fn written_values(&self) -> String {
        let cells = self.table.cells.iter().enumerate().filter(|(_, cell)| cell.varying_default().is_none());
        let values: Vec<_> =
            cells.map(|(index, cell)| format!("{} AS {}", self.value(index), quote(&cell.name))).collect();
        format!("(SELECT to_jsonb(written.*) FROM (SELECT {}) AS written)", values.join(", "))
    }

    /// Whether the row called `stored` differs from the one called `staged`. Not every type has an equality but text.
    pub(super) fn differs(&self) -> String {
        let differs = |(index, cell): (usize, &Cell)| {
            let [stored, wanted] =
                [format!("stored.{}", quote(&cell.name)), self.value(index)].map(|it| cast(&it, "text"));
            let operator = if cell.varying_default().is_some() { "<>" } else { "IS DISTINCT FROM" };
            format!("{stored} COLLATE \"C\" {operator} {wanted}")
        };
        let tests: Vec<_> = self.table.cells.iter().enumerate().map(differs).chain(["FALSE".to_owned()]).collect();
        format!("({})", tests.join("\n  OR "))
    }
}

impl Cell {
    /// What a missing value becomes, where the column cannot be null. A missing parent never becomes another.
    fn fallback(&self) -> Option<&str> {
        self.column.default.as_deref().filter(|_| self.column.is_required && self.link.is_none())
    }

    /// A default such as `now()`, which a row gets only once.
    fn varying_default(&self) -> Option<&str> {
        self.fallback().filter(|_| !self.column.is_constant)
    }
}
