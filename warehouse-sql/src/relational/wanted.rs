//! The query that joins a table's mirror to the ids of its parents.

use super::books::RETIRED_IDS;
use super::load::BATCH;
use super::{Loader, NO_PLACE, cast};
use crate::dialect::{Dialect, Postgres};
use crate::plan::lines;

impl Loader<'_> {
    /// A query for the rows that the table should have. Cell `c` has its values in `v{c}_0` on, not yet converted,
    /// and a reference has its parent's key in `k{c}`.
    pub(super) fn wanted(&self) -> String {
        self.wanted_from(&Postgres.table(&self.table.mirror.name), self.table.mirror.key)
    }

    /// `rank` is the column of `source` that orders new ids.
    pub(super) fn wanted_from(&self, source: &str, rank: &str) -> String {
        let (table, mirror) = (self.table, &self.table.mirror);
        let key = cast(&format!("mirror.{}", mirror.key), "text") + " COLLATE \"C\"";
        let mut columns = vec![format!("{key} AS key"), format!("{} AS place", place(&mirror.indexes))];
        columns.push(format!("mirror.{rank} AS rank"));
        let mut joins = String::new();
        if let Some(owner) = &table.owner {
            let (directory, above) = (self.plan.loader(&owner.label).directory(), mirror.indexes.len() - 1);
            let within = if above > 0 {
                format!(" AND owner.place = {}", place(&mirror.indexes[..above]))
            } else {
                String::new()
            };
            joins += &format!("\nJOIN {directory} AS owner ON owner.key = {key}{within}");
        }
        for (index, cell) in table.cells.iter().enumerate() {
            columns.extend(cell.link.iter().map(|link| format!("{} AS k{index}", link.key)));
            let parent = cell.link.as_ref().and_then(|link| Some((self.plan.loader(link.parent.as_ref()?), &link.key)));
            let Some((parent, key)) = parent.filter(|(parent, _)| !parent.table.is_new) else {
                columns.extend(cell.values.iter().enumerate().map(|(at, it)| format!("{} AS v{index}_{at}", it.sql)));
                continue;
            };
            let (found, gone) = (format!("parent_{index}"), format!("gone_{index}"));
            joins += &format!(
                "\nLEFT JOIN {} AS {found} ON {found}.key = {key}\n\
                 LEFT JOIN {} AS {gone} ON {} AND {gone}.key = {found}.key AND NOT {gone}.is_deleted",
                parent.directory(),
                self.books().name(RETIRED_IDS),
                parent.is_mine(&gone),
            );
            columns.push(format!("CASE WHEN {gone}.key IS NULL THEN {found}.id END AS v{index}_0"));
        }
        let scope = if table.is_whole { String::new() } else { format!("\nWHERE {}", self.has_key_in(BATCH)) };
        format!("SELECT{}\nFROM {source} AS mirror{joins}{scope}", lines(columns))
    }

    /// Whether a row of the mirror has one of the keys in `keys`, in a form that its index serves.
    pub(super) fn has_key_in(&self, keys: &str) -> String {
        let mirror = &self.table.mirror;
        let key =
            if mirror.has_integer_key { "CASE WHEN key ~ '^-?[0-9]+$' THEN CAST(key AS bigint) END" } else { "key" };
        format!("mirror.{} IN (SELECT {key} FROM {keys})", mirror.key)
    }
}

fn place(indexes: &[String]) -> String {
    let indexes: Vec<_> = indexes.iter().map(|index| format!("mirror.{index}")).collect();
    if indexes.is_empty() { NO_PLACE.to_owned() } else { format!("ARRAY[{}]", indexes.join(", ")) }
}
