//! Queries that compare a table with the mirror.

use super::books::{CHANGED_KEYS, MAPPINGS, SET_ASIDE};
use super::{Loader, Plan, dotted, literal};
use crate::dialect::{Postgres, literal_list};

impl Plan {
    /// Readies every table to be compared. False if the last load was not made with these settings and tables.
    pub fn compare_all(&mut self) -> bool {
        let is_current = self.watch().is_empty() && self.define().is_empty() && !self.loaders().any(|it| it.is_whole());
        self.tables.iter_mut().for_each(|table| table.is_whole = true);
        is_current
    }
}

impl Loader<'_> {
    /// Gives the key of each row that is wrong, and whether it is `missing`, `extra` or `different`. It leaves out the
    /// rows that are set aside or queued.
    pub fn compare(&self, limit: usize) -> String {
        let (is_found, differs) = match self.table.id {
            Some(_) => (format!("stored.{} = listed.id", self.id_column()), self.differs()),
            None => (self.has_written_values(), format!("NOT to_jsonb(stored.*) @> {}", self.written_values())),
        };
        let row = "(SELECT COALESCE(staged.key, listed.key) AS key, COALESCE(staged.place, listed.place) AS place)";
        // `OFFSET 0` keeps the conversions, which can fail, away from the rows that are left out.
        format!(
            "SELECT key, fault FROM (\nSELECT compared.key, CASE WHEN staged.key IS NULL THEN 'extra' \
             WHEN stored.tableoid IS NULL THEN 'missing' WHEN {differs} THEN 'different' END AS fault\n\
             FROM (\n{}\n) AS staged\nFULL JOIN {} AS listed ON {}\nLEFT JOIN {} AS stored ON {is_found}\n\
             CROSS JOIN LATERAL {row} AS compared\nWHERE NOT {}\n  \
             AND NOT EXISTS (SELECT FROM {} AS queued WHERE queued.table_name = {} AND queued.key = compared.key)\n\
             OFFSET 0\n) AS verdicts WHERE fault IS NOT NULL LIMIT {limit}",
            self.wanted(),
            self.directory(),
            self.same_row("listed", "staged"),
            self.target(),
            self.is_noted(SET_ASIDE, "compared", "TRUE"),
            self.books().name(CHANGED_KEYS),
            literal(self.root())
        )
    }

    /// For an application's table that has been rewritten: a query that gives a row if none of the rows under our ids
    /// is what we wrote, and what to tell the user then. `TRUNCATE … RESTART IDENTITY` lets other rows take them.
    pub fn find_strangers(&self) -> Option<(String, String)> {
        let (table, map, label) = (self.table, self.id_map(), literal(self.label()));
        let query = || {
            format!(
                "SELECT 'found' WHERE (SELECT count(*) FROM ({}) AS faults WHERE fault <> 'missing') >= greatest(1, (\n  \
             SELECT count(*) FROM {map} AS listed WHERE NOT {}\n  AND key NOT IN (SELECT key FROM {} WHERE table_name = {})))",
                self.compare(i64::MAX as usize),
                self.is_noted(SET_ASIDE, "listed", "TRUE"),
                self.books().name(CHANGED_KEYS),
                literal(self.root()),
            )
        };
        let message = format!(
            "{} has been emptied or rewritten, and its rows under the migration's ids are not what the migration wrote. \
             Nothing was changed. If they are the application's, run: DELETE FROM {map}. If they are the migration's, \
             run: UPDATE {} SET file = {} WHERE table_name = {label}.",
            dotted(&table.name),
            self.books().name(MAPPINGS),
            table.shape.file
        );
        (table.was_rewritten && !table.is_ours && table.id.is_some()).then(|| (query(), message))
    }

    /// Gives the keys of the rows that are set aside: all, or those among some.
    pub fn find_set_aside(&self, keys: &[String]) -> String {
        let among = (!keys.is_empty()).then(|| format!(" AND key IN ({})", literal_list(&Postgres, keys)));
        let (set_aside, mine) = (self.books().name(SET_ASIDE), self.is_mine("noted"));
        format!("SELECT DISTINCT key FROM {set_aside} AS noted WHERE {mine}{} LIMIT 1000", among.unwrap_or_default())
    }

    /// Gives the key and the reason of some rows that are set aside.
    pub fn list_set_aside(&self, limit: usize) -> String {
        let (set_aside, mine) = (self.books().name(SET_ASIDE), self.is_mine("noted"));
        format!("SELECT key, reason FROM {set_aside} AS noted WHERE {mine} ORDER BY key, place LIMIT {limit}")
    }
}
