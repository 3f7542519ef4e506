//! Makes the final tables match the schema, and decides whether they must be remade from raw.

use airbyte_protocol::{Failure, output};
use warehouse_sql::plan::TableDef;
use warehouse_sql::schema::{History, ROOT_TABLE};

use super::StreamWriter;
use super::commit::Step;
use super::progress::Progress;
use super::summary::list;
use crate::config::SchemaChange;
use crate::engine::{Connection, not_ours};

/// The metadata tables and the tombstones, which a merge changes besides the final tables.
const METADATA_TABLE_COUNT: usize = 5;

/// The tables as they should be, and what gets them there.
#[derive(Default)]
pub(super) struct Alteration {
    tables: Vec<TableDef>,
    pub statements: Vec<String>,
    /// Why their rows must then be made again.
    pub cause: Option<String>,
}

impl StreamWriter<'_> {
    pub(super) fn prepare_tables(&mut self, connection: &mut Connection<'_>) -> Result<(), Failure> {
        let has_new_copies = self.shape_schema(connection)?;
        self.reshape_before_merge(connection)?;
        let Alteration { tables, statements, mut cause } = self.plan_tables(has_new_copies)?;
        if cause.is_none() {
            cause = self.find_emptied(connection)?.map(|table| format!("{}.{} was emptied", table.dataset, table.name));
        }
        let mut progress = self.progress.clone();
        if let Some(cause) = cause.filter(|_| self.keeps_rows()) {
            if !self.has_whole_raw(connection)? {
                self.commit(connection, Step::merge(Progress { needs_copy: true, ..progress }, Vec::new()), |_, _| {
                    Ok(())
                })?;
                let cure = if self.target.is_dedup() && self.target.contract.is_mongodb {
                    "Clear the stream's state to copy it afresh, which `sync` does by itself"
                } else {
                    "Clear the stream, or run it once in overwrite mode"
                };
                return Err(Failure::config(format!(
                    "The tables must be rebuilt because {cause}, but raw no longer holds every record. {cure}."
                )));
            }
            output::warn(format!("{}: rebuilding the tables from raw, because {cause}.", self.target.id));
            progress.needs_rebuild = true;
        }
        // First the books, so that a crash after the DDL cannot hide what it was for.
        if self.schema.is_dirty || progress != self.progress {
            self.store(connection, progress)?;
        }
        let statements = self.one_at_a_time(statements);
        connection.retry(|session, _| session.define(&self.planner(), &tables, &statements))?;
        tables.iter().for_each(|table| self.note_existing(table));
        Ok(())
    }

    /// Whether any merged rows are to outlast the coming merge.
    pub(super) fn keeps_rows(&self) -> bool {
        let (keeps_others, keeps_own) = self.keeps();
        (keeps_own && self.progress.merged.records > 0)
            || (keeps_others && self.others.values().any(|it| it.merged.records > 0))
    }

    /// Applies the settings that need to know the fields. True if a child table gained a copied column.
    pub(super) fn shape_schema(&mut self, connection: &mut Connection<'_>) -> Result<bool, Failure> {
        self.settle_layout(connection)?;
        self.apply_settings()
    }

    pub(super) fn apply_settings(&mut self) -> Result<bool, Failure> {
        self.schema.apply_overrides(self.rules).map_err(Failure::config)?;
        let frozen = list(self.schema.frozen_fields());
        if let Some(fields) = frozen.filter(|_| self.target.custom.on_change == SchemaChange::Fail) {
            return Err(refused_change(&format!("there are new fields: {fields}")));
        }
        self.check_history_size()?;
        self.schema.keep_history(self.target.custom.keeps_history, self.rules);
        let known = self.schema.growth.len();
        let copy = |path: &&String| !self.schema.copy_to_children(path, self.rules);
        self.summary.uncopied = self.target.copy_to_children.iter().filter(copy).cloned().collect();
        Ok(self.schema.growth.len() > known)
    }

    fn check_history_size(&self) -> Result<(), Failure> {
        let table_count = self.schema.table_ids().count();
        let is_exceeded = |limit: &usize| 2 * table_count + METADATA_TABLE_COUNT > *limit;
        match self.rules.limits.transaction_tables.filter(is_exceeded).filter(|_| self.rules.keeps_history) {
            Some(limit) => Err(Failure::config(format!(
                "`history` would double this stream's {table_count} tables, and a transaction may change only {limit}. \
                 Turn `history` off, or send the stream to a new namespace, where further arrays stay JSON. The \
                 records are safe in raw."
            ))),
            None => Ok(()),
        }
    }

    pub(super) fn plan_tables(&mut self, has_new_copies: bool) -> Result<Alteration, Failure> {
        let (mut alteration, planner) = (Alteration::default(), self.planner());
        if self.rules.limits.has_columns() {
            alteration.tables = [planner.merged_tables(), planner.history_tables()].concat();
        }
        let reshaped = self.plan_reshape_in_merge().tables;
        alteration.tables.retain(|table| reshaped.iter().all(|it| it.name != table.name));
        let built = self.parts().map(|(_, progress)| progress.built).max().unwrap_or(0);
        let (root, history) = (planner.final_name(ROOT_TABLE), planner.history_name(ROOT_TABLE));
        let (mut lacks_computed, mut lacks_history) = (false, false);
        for table in &alteration.tables {
            let repair = table.repair(self.dialect, self.existing(&table.name));
            let name = format!("{}.{}", table.name.dataset, table.name.name);
            if repair.is_foreign {
                return Err(not_ours(&table.name));
            }
            if let Some(column) = repair.altered {
                return Err(Failure::config(
                    if self.schema.table_ids().any(|id| planner.history_name(id).as_ref() == Some(&table.name)) {
                        format!("The column {column} of {name} has another type than the stream's. Rename or drop it.")
                    } else {
                        format!(
                            "The type of the column {column} of {name} was changed by hand. Drop the column, and the next \
                         sync will rebuild it."
                        )
                    },
                ));
            }
            if repair.widens && self.target.custom.on_change == SchemaChange::Fail && self.schema.frozen_at.is_some() {
                return Err(refused_change(&format!("a column of {name} must widen")));
            }
            if repair.missing.iter().any(|column| column.serial < built) {
                let what = if has_new_copies { "gains a copied field" } else { "or one of its columns is missing" };
                alteration.cause = Some(format!("{name} {what}"));
            }
            if repair.changes_columns && !self.warehouse.changes_in_place() {
                alteration.cause =
                    Some(format!("a column of {name} has {}", if repair.widens { "widened" } else { "changed" }));
            }
            let is_computed = |name: &String| self.schema.computed.iter().any(|it| it.name == *name);
            lacks_computed |= table.name == root && repair.missing.iter().any(|column| is_computed(&column.name));
            lacks_history |= Some(&table.name) == history.as_ref() && self.existing(&table.name).is_none();
            alteration.statements.extend(repair.statements);
        }
        if lacks_computed && !self.schema.must_recompute {
            (self.schema.must_recompute, self.schema.is_dirty) = (true, true);
        }
        if lacks_history && self.schema.history == History::Kept {
            (self.schema.history, self.schema.is_dirty) = (History::Starting, true);
        }
        if self.schema.must_recompute && !self.warehouse.has_raw_table() {
            alteration.cause = Some("its own columns have changed".to_owned());
        }
        if self.target.is_dedup()
            && self.parts().any(|(_, it)| !it.is_deduplicated && it.has_rows)
            && !self.progress.is_deduplicated
        {
            alteration.cause = Some("the stream is now deduplicated".to_owned());
        }
        Ok(alteration)
    }

    /// Two parts that make the same table at once would collide.
    pub(super) fn one_at_a_time(&self, statements: Vec<String>) -> Vec<String> {
        let lock = self.dialect.lock(&self.dialect.table(&self.planner().final_name(ROOT_TABLE)));
        lock.filter(|_| self.is_shared() && !statements.is_empty()).into_iter().chain(statements).collect()
    }
}

fn refused_change(change: &str) -> Failure {
    Failure::config(format!(
        "`on_schema_change` is fail, and {change}. The tables are unchanged, and the records are safe in raw. To take \
         the change, run once with evolve. To go on without new fields, choose freeze."
    ))
}
