//! Removes the rows whose documents or elements are gone. A row is first retired, which makes the references to it
//! dangle, and is deleted once nothing refers to it.

use super::attempt::{Action, IN_ATTEMPT, STAGE};
use super::books::{IS_CONFLICT, RETIRED_IDS, SET_ASIDE};
use super::shape::Referrer;
use super::table::Cell;
use super::{Loader, cast, literal, quote};

const GONE: &str = "_ab_gone";

impl Loader<'_> {
    /// Retires the batch's rows that are not staged, and queues the documents that refer to them.
    pub(super) fn retire(&self) -> Vec<String> {
        let retired = self.books().name(RETIRED_IDS);
        let is_staged = |row| format!("EXISTS (SELECT FROM {STAGE} AS staged WHERE {})", self.same_row("staged", row));
        let mut statements = vec![
            format!(
                "DELETE FROM {retired} AS noted WHERE {} AND NOT is_deleted AND {}",
                self.is_mine("noted"),
                is_staged("noted")
            ),
            format!(
                "CREATE TEMP TABLE {GONE} AS SELECT * FROM {} AS listed\nWHERE {} AND NOT {}\n  AND NOT {}",
                self.directory(),
                self.in_batch("listed.key"),
                is_staged("listed"),
                self.is_noted(RETIRED_IDS, "listed", "NOT noted.is_deleted")
            ),
            format!("ANALYZE {GONE}"),
            format!(
                "INSERT INTO {retired} SELECT {}, key, place, CAST(id AS text), FALSE FROM {GONE}\n\
                 ON CONFLICT (key, table_name, place) DO UPDATE SET id = excluded.id, is_deleted = FALSE",
                literal(self.label())
            ),
        ];
        let referring = self.referring().filter(|(child, _)| !child.table.is_new);
        statements.extend(referring.map(|(child, cell)| child.queue(&child.orphans(cell))));
        statements.push(format!("DROP TABLE {GONE}"));
        statements
    }

    /// A query for the documents whose `cell` holds the id of a row that has just been retired.
    fn orphans(&self, cell: &Cell) -> String {
        let (holder, column) = match &self.table.owner {
            Some(owner) => (self.plan.loader(&owner.label), quote(&owner.column)),
            None => (*self, self.id_column()),
        };
        format!(
            "SELECT listed.key FROM {} AS stored JOIN {} AS listed ON listed.id = stored.{column}\n  \
             WHERE stored.{} IN (SELECT {} FROM {GONE})",
            self.target(),
            holder.directory(),
            quote(&cell.name),
            cast(&cast("id", "text"), &cell.column.bare_type)
        )
    }

    pub(super) fn id_column(&self) -> String {
        quote(self.table.id.as_ref().map_or("", |id| &id.name))
    }

    /// A query for the retired rows that are still in the table.
    fn undeleted(&self) -> String {
        let (id, retired) = (cast("id", self.table.id_type()), self.books().name(RETIRED_IDS));
        format!(
            "SELECT key, place, {id} AS id FROM {retired} AS noted WHERE {} AND NOT is_deleted",
            self.is_mine("noted")
        )
    }

    /// Retired rows that refer to each other would each wait for the other to go first.
    pub fn unlink_retired(&self) -> Vec<String> {
        let later: Vec<_> = self.plan.loaders().skip_while(|it| it.root() != self.root()).collect();
        let unlink = |parent: &Loader<'_>, cell: &Cell| {
            let (column, parent_id) = (quote(&cell.name), cast(&cast("id", "text"), &cell.column.bare_type));
            let code = format!(
                "BEGIN UPDATE {} SET {column} = NULL\nWHERE {} IN (SELECT id FROM ({}) AS own)\n  \
                 AND {column} IN (SELECT {parent_id} FROM ({}) AS parents);\n\
                 EXCEPTION WHEN integrity_constraint_violation OR plpgsql_error THEN NULL; END",
                self.target(),
                self.id_column(),
                self.undeleted(),
                parent.undeleted()
            );
            format!("DO {}", literal(&code))
        };
        let links = self.table.links().map(|(index, link)| (&self.table.cells[index], link));
        let backward = links.filter_map(|(cell, link)| {
            Some((later.iter().find(|it| link.parent.as_deref() == Some(it.label()))?, cell))
        });
        backward.filter(|(_, cell)| !cell.column.is_required).map(|(parent, cell)| unlink(parent, cell)).collect()
    }

    /// Deletes the retired rows. One that is still referred to is set aside, so that no cascade reaches the
    /// application's own rows.
    pub fn delete_retired(&self) -> Vec<String> {
        let (target, id, mine) = (self.target(), self.id_column(), self.is_mine("noted"));
        let [set_aside, retired] = [SET_ASIDE, RETIRED_IDS].map(|book| self.books().name(book));
        let attempted = |row| format!("{STAGE} AS staged WHERE {IN_ATTEMPT} AND {}", self.same_row("staged", row));
        let mut deletes = vec![
            format!(
                "DELETE FROM {target} AS stored USING {STAGE} AS staged WHERE {IN_ATTEMPT} AND stored.{id} = staged.id"
            ),
            format!("UPDATE {retired} AS noted SET is_deleted = TRUE FROM {} AND {mine}", attempted("noted")),
        ];
        if self.table.key_column.is_none() {
            deletes.push(format!("DELETE FROM {} AS listed USING {}", self.id_map(), attempted("listed")));
        }
        let mut statements = self.stage(&self.undeleted(), "");
        statements.push(format!(
            "DELETE FROM {set_aside} AS noted USING {STAGE} AS staged WHERE {mine} AND {}",
            self.same_row("staged", "noted")
        ));
        statements.extend(self.table.shape.referrers.iter().map(|referrer| {
            let is_held = format!(
                "EXISTS (SELECT FROM {target} AS stored WHERE stored.{id} = staged.id AND {})",
                refers(referrer)
            );
            self.refuse(Action::Delete, &is_held, "23503", &format!("a row of {} still refers to it", referrer.table))
        }));
        statements.extend([self.attempt(Action::Delete, &deletes), format!("DROP TABLE {STAGE}")]);
        statements
    }

    /// Queues the rows that clashed with others. Elements that swap places each block the other, so they go first,
    /// and come back under the same ids, unless that would lose a column that the application writes.
    pub fn retry_conflicts(&self) -> Vec<String> {
        let (table, set_aside) = (self.table, self.books().name(SET_ASIDE));
        let conflicts =
            format!("SELECT key, place FROM {set_aside} AS noted WHERE {} AND {IS_CONFLICT}", self.is_mine("noted"));
        let mut statements = vec![self.queue(&conflicts)];
        let is_written = |name: &String| {
            table.cells.iter().map(|cell| &cell.name).chain(table.id.iter().map(|id| &id.name)).any(|it| it == name)
        };
        let loses_nothing = table.shape.columns.iter().all(|column| column.is_generated || is_written(&column.name));
        if table.owner.is_some() && table.id.is_some() && loses_nothing {
            statements.push(format!(
                "DELETE FROM {} AS stored USING ({conflicts}) AS clashing JOIN {} AS listed ON {}\nWHERE stored.{} = listed.id{}",
                self.target(),
                self.directory(),
                self.same_row("listed", "clashing"),
                self.id_column(),
                String::from_iter(table.shape.referrers.iter().map(|referrer| format!(" AND NOT {}", refers(referrer))))
            ));
        }
        statements
    }

    /// In a table with no id, the batch's rows are found by what we wrote, and replaced. Of equal rows, only as many
    /// go as we wrote.
    pub(super) fn remove_by_value(&self) -> [String; 2] {
        let (target, map, in_batch) = (self.target(), self.id_map(), self.in_batch("key"));
        let rows = format!(
            "SELECT stored.tableoid, stored.ctid, copies, row_number() OVER (PARTITION BY listed.id) AS copy\n  \
             FROM (SELECT id, count(*) AS copies FROM {map} WHERE {in_batch} GROUP BY id) AS listed\n  \
             JOIN {target} AS stored ON {}",
            self.has_written_values()
        );
        [
            format!(
                "DELETE FROM {target} AS stored USING (\n  {rows}\n) AS ours (home, address)\n\
                 WHERE stored.tableoid = ours.home AND stored.ctid = ours.address AND ours.copy <= ours.copies"
            ),
            format!("DELETE FROM {map} WHERE {in_batch}"),
        ]
    }

    /// Whether the row called `stored` has the values of the directory's entry called `listed`.
    pub(super) fn has_written_values(&self) -> String {
        let owner = &self.table.cells[0].column;
        let id = cast(&format!("listed.id ->> {}", literal(&owner.name)), &owner.bare_type);
        format!("stored.{} = {id} AND to_jsonb(stored.*) @> listed.id", quote(&owner.name))
    }

    /// After a `TRUNCATE` our rows are gone, and with `RESTART IDENTITY` their ids may now be the application's.
    pub(super) fn forget_lost_ids(&self) -> Vec<String> {
        let (table, map, mut statements) = (self.table, self.id_map(), Vec::new());
        let Some(id) = &table.id else { return statements };
        let has_map = table.key_column.is_none();
        if let Some(sequence) = id.sequence.as_ref().filter(|_| !table.id_from_key) {
            let next = format!("(SELECT last_value + CAST(is_called AS integer) FROM {sequence})");
            let retired = format!("{} AS noted WHERE {}", self.books().name(RETIRED_IDS), self.is_mine("noted"));
            for rows in [retired].into_iter().chain(has_map.then(|| format!("{map} WHERE TRUE"))) {
                statements
                    .push(format!("DELETE FROM {rows} AND {next} <= (SELECT max(CAST(id AS bigint)) FROM {rows})"));
            }
        }
        let is_stored =
            format!("EXISTS (SELECT FROM {} AS stored WHERE stored.{} = listed.id)", self.target(), self.id_column());
        statements.extend(has_map.then(|| format!("DELETE FROM {map} AS listed WHERE NOT {is_stored}")));
        statements
    }
}

/// Whether another row refers to the one called `stored`.
fn refers(Referrer { table, condition }: &Referrer) -> String {
    format!(
        "EXISTS (SELECT FROM {table} AS referrer WHERE {condition} \
         AND (referrer.tableoid, referrer.ctid) <> (stored.tableoid, stored.ctid))"
    )
}
