//! The bookkeeping of a dataset's relational tables, in the raw dataset of its mirror. `books.sql` defines it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Loader, Plan, dotted, literal, mirror_dataset, quote};
use crate::dialect::{Dialect, Postgres, TableName};
use crate::plan::ledger::{Book, Cells, Ledger};
use crate::{names, plan};

/// The version of `books.sql`.
pub const FORMAT: u32 = 1;

pub(super) const CHANGED_KEYS: &str = "changed_keys";
pub(super) const DANGLING: &str = "dangling";
pub(super) const MAPPINGS: &str = "mappings";
pub(super) const RETIRED_IDS: &str = "retired_ids";
pub(super) const SET_ASIDE: &str = "set_aside";
const MIGRATION: &str = "migration";
/// The SQLSTATE of a value that a conversion would change. It is in the class of data exceptions.
pub(super) const REFUSED: &str = "22AB0";

#[derive(Clone, Debug)]
pub struct Books {
    pub dataset: String,
    pub(super) mirror: String,
    raw: String,
}

/// A table's row in `mappings`.
#[derive(Debug, Deserialize)]
pub struct Stored {
    pub(super) target: String,
    pub(super) oid: u32,
    pub(super) is_dropped: bool,
    pub(super) file: u32,
    /// By what each holds, which a rename does not change.
    pub(super) columns: BTreeMap<String, Made>,
    pub(super) fingerprint: String,
    /// After a reset of the schema: the column that holds the keys until they move to the column of `_id`.
    #[serde(skip)]
    pub(super) former_key_column: Option<String>,
}

/// A column that we made.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Made {
    pub name: String,
    pub sql_type: String,
}

impl Books {
    pub fn of(dataset: &str) -> Self {
        let mirror = mirror_dataset(dataset);
        Self { dataset: dataset.to_owned(), raw: plan::raw_dataset(&mirror), mirror }
    }

    pub(super) fn name(&self, object: &str) -> String {
        Postgres.table(&TableName { dataset: self.raw.clone(), name: object.to_owned() })
    }

    pub(super) fn id_map(&self, label: &str) -> String {
        self.name(&names::fit(&format!("_ab_ids_{label}")))
    }

    /// Where people find the rows that were set aside, and the dangling references.
    pub fn listings(&self) -> [String; 2] {
        [SET_ASIDE, DANGLING].map(|book| format!("{}.{book}", self.raw))
    }

    /// Gives a row if the books exist.
    pub fn exist(&self) -> String {
        format!("SELECT 'found' WHERE to_regclass({}) IS NOT NULL", literal(&self.name(MIGRATION)))
    }

    pub fn create(&self) -> Vec<String> {
        let script = include_str!("books.sql").replace("{refused}", REFUSED).replace("{loading}", &self.lock("load"));
        vec![
            script.replace("{books}", &quote(&self.raw)),
            format!("INSERT INTO {} (format) VALUES ({FORMAT})", self.name(MIGRATION)),
        ]
    }

    /// Lets a publication include the tables beside the mirror, which have no primary keys.
    pub fn set_replica_identity(&self) -> Option<String> {
        Postgres.set_replica_identity(&self.mirror, &self.raw)
    }

    /// Gives the format, and the time of the cut-over if there has been one.
    pub fn status(&self) -> String {
        format!("SELECT format, date_trunc('second', finished_at) FROM {}", self.name(MIGRATION))
    }

    pub fn note_finished(&self) -> String {
        format!("UPDATE {} SET finished_at = now()", self.name(MIGRATION))
    }

    /// Gives each stream's namespace, name and learned schema.
    pub fn streams(&self) -> String {
        self.select(Book::Streams, &["namespace", "stream", "learned"])
    }

    /// Gives the stream and the progress of each part.
    pub fn parts(&self) -> String {
        self.select(Book::Metatable, &["stream", "progress"])
    }

    fn select(&self, book: Book, columns: &[&str]) -> String {
        let ledger = Ledger { dialect: &Postgres, raw_dataset: &self.raw };
        ledger.select(book, columns, &Cells::new()) + " ORDER BY table_name"
    }

    /// Gives one JSON object of each table's [`Stored`].
    pub fn mappings(&self) -> String {
        format!(
            "SELECT coalesce(json_object_agg(table_name, json_build_object('target', target, 'oid', \
             relation::oid::bigint, 'is_dropped', NOT EXISTS (SELECT FROM pg_class WHERE oid = relation), \
             'file', file, 'columns', columns, 'fingerprint', fingerprint)), '{{}}') FROM {}",
            self.name(MAPPINGS)
        )
    }

    pub fn settings(&self) -> String {
        "SET LOCAL maintenance_work_mem = '256MB'; SET LOCAL plan_cache_mode = force_custom_plan; \
         SET CONSTRAINTS ALL IMMEDIATE"
            .to_owned()
    }

    /// Keeps other loads, and merges into the mirror, out until the transaction ends.
    pub fn lock_for_load(&self) -> String {
        format!("SELECT pg_advisory_xact_lock({})", self.lock("load"))
    }

    /// Gives a row unless a cut-over has begun. One then waits until the transaction ends.
    pub fn lock_for_sync(&self) -> String {
        format!("{MAY_IDLE}; SELECT 'locked' WHERE pg_try_advisory_xact_lock_shared({})", self.lock("sync"))
    }

    /// Waits for the syncs that are running, and keeps others out until the transaction ends.
    pub fn lock_for_cut_over(&self) -> String {
        format!("{MAY_IDLE}; SELECT pg_advisory_xact_lock({})", self.lock("sync"))
    }

    fn lock(&self, purpose: &str) -> String {
        format!("hashtext('destination-warehouse {purpose}'), hashtext({})", literal(&self.raw))
    }

    /// Gives the label of each stream's table that has queued keys, and their number.
    pub fn count_changed(&self) -> String {
        self.count(CHANGED_KEYS, "TRUE")
    }

    /// These give labels and numbers in the same way.
    pub fn count_dangling(&self) -> String {
        self.count(DANGLING, "TRUE")
    }

    pub fn count_set_aside(&self) -> String {
        self.count(SET_ASIDE, "TRUE")
    }

    pub fn count_undeleted(&self) -> String {
        self.count(RETIRED_IDS, "NOT is_deleted")
    }

    pub fn count_conflicts(&self) -> String {
        self.count(SET_ASIDE, IS_CONFLICT)
    }

    fn count(&self, book: &str, condition: &str) -> String {
        format!("SELECT table_name, count(*) FROM {} WHERE {condition} GROUP BY table_name", self.name(book))
    }

    /// The books can grow a thousandfold in one transaction, which autovacuum does not see.
    pub(super) fn analyze(&self) -> String {
        format!("ANALYZE {}", [DANGLING, SET_ASIDE, RETIRED_IDS].map(|book| self.name(book)).join(", "))
    }
}

const MAY_IDLE: &str = "SET LOCAL idle_in_transaction_session_timeout = 0";
/// A row that clashed with another in this transaction. The other may since have changed or gone.
pub(super) const IS_CONFLICT: &str = "code IN ('23505', '23P01') AND set_aside_at = now()";

impl Plan {
    /// Stores the mapping of each table for which it has changed.
    pub(super) fn save_mappings(&self) -> impl Iterator<Item = String> {
        self.tables.iter().filter_map(|table| {
            let (columns, fingerprint) = (table.made_columns(), self.fingerprint(table));
            if self.stored.get(&table.label).is_some_and(|it| it.columns == columns && it.fingerprint == fingerprint) {
                return None;
            }
            let (mappings, label) = (self.books.name(MAPPINGS), literal(&table.label));
            let [target, columns, fingerprint] =
                [dotted(&table.name), json!(columns).to_string(), fingerprint].map(|text| literal(&text));
            Some(format!(
                "DELETE FROM {mappings} WHERE table_name = {label};\n\
                 INSERT INTO {mappings} VALUES ({label}, {target}, {}::oid, {}, {columns}, {fingerprint})",
                table.shape.oid, table.shape.file
            ))
        })
    }
}

impl Loader<'_> {
    /// Queues the documents whose keys a query gives, in a column called `key`.
    pub(super) fn queue(&self, keys: &str) -> String {
        let (queue, root) = (self.books().name(CHANGED_KEYS), literal(self.root()));
        format!("INSERT INTO {queue} SELECT DISTINCT {root}, key FROM (\n  {keys}\n) AS queued")
    }

    pub fn queue_keys(&self, keys: &[&str]) -> String {
        let keys: Vec<_> = keys.iter().map(|key| literal(key)).collect();
        self.queue(&format!("SELECT unnest(ARRAY[{}]::text[]) AS key", keys.join(", ")))
    }

    /// Queues the documents of the rows that were set aside.
    pub fn retry(&self) -> String {
        self.queue(&format!(
            "SELECT key FROM {} AS noted WHERE {}",
            self.books().name(SET_ASIDE),
            self.is_mine("noted")
        ))
    }
}
