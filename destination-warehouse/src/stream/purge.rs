//! Erases keys or a field from a stream: from each part's raw records, and then from the tables.

use airbyte_protocol::Failure;
use warehouse_sql::dialect::TableName;
use warehouse_sql::plan::Holder;
use warehouse_sql::schema::ROOT_TABLE;

use super::StreamWriter;
use super::commit::Step;
use super::summary::list;
use super::upgrade::describe_unfinished_upgrade;
use crate::engine::{Connection, Erasure, Landed};

impl StreamWriter<'_> {
    /// Those of these keys that the tables, or the part's raw records, have.
    pub fn find_keys(&self, connection: &mut Connection<'_>, keys: &[String]) -> Result<Vec<String>, Failure> {
        let (planner, mut found) = (self.planner(), Vec::new());
        for query in planner.find_keys(keys, |table| self.has_in_sql(table)) {
            found.extend(connection.query(&query)?.into_iter().flatten().flatten());
        }
        if !self.warehouse.has_raw_table() {
            let mut note = |record: Landed<'_>| {
                found.extend(keys.iter().find(|key| *key == record.key).cloned());
                Ok(())
            };
            connection.retry(|session, _| session.scan_raw(&planner, 0, self.progress.last_load, &mut note))?;
        }
        Ok(found)
    }

    pub fn purge_raw(&mut self, connection: &mut Connection<'_>, erasure: &Erasure) -> Result<(), Failure> {
        self.check_retyped(false)?;
        if self.needs_replay() || !self.schema.outdated_tables.is_empty() {
            return Err(describe_unfinished_upgrade());
        }
        self.refuse_history_backups()?;
        self.notice_lost_raw(connection)?;
        if self.purges_by_rebuild(erasure)? {
            self.require_whole_raw(connection)?;
        }
        if !self.has_raw() {
            return Ok(());
        }
        self.in_turn(connection, Self::store_schema)?;
        self.thin_raw(connection, |writer, session| session.erase(&writer.planner(), erasure, writer.run))
    }

    fn refuse_history_backups(&self) -> Result<(), Failure> {
        let exists =
            |name: &&String| self.dataset.had(&TableName { dataset: self.dataset.name.clone(), name: (*name).clone() });
        list(self.schema.history_backups.iter().filter(exists).cloned().collect()).map_or(Ok(()), |names| {
            Err(Failure::config(format!(
                "An upgrade copied this stream's history to {names}, which a purge cannot change. Drop each copy, or \
                 erase the data in it yourself and rename it."
            )))
        })
    }

    fn has_in_sql(&self, table: &TableName) -> bool {
        self.warehouse.changes_in_place() && self.existing(table).is_some_and(|columns| !columns.is_empty())
    }

    pub fn purge_tables(&mut self, connection: &mut Connection<'_>, erasure: &Erasure) -> Result<(), Failure> {
        if self.purges_by_rebuild(erasure)? {
            return self.rebuild(connection);
        }
        self.in_turn(connection, |writer, connection| {
            // A column that is yet to be renamed would be missed.
            writer.prepare_tables(connection)?;
            let planner = writer.planner();
            let has_column = |table: &TableName, column: &str| {
                writer.existing(table).is_some_and(|it| it.keys().any(|name| name.eq_ignore_ascii_case(column)))
            };
            let statements = match erasure {
                Erasure::Keys(keys) => planner.purge_keys(keys, |table| writer.has_in_sql(table)),
                Erasure::Field(path) => {
                    planner.purge_field(path, has_column).into_iter().chain(planner.recompute()).collect()
                }
            };
            let (statements, step) = (writer.with_hooks(statements), Step::merge(writer.progress.clone(), Vec::new()));
            writer.commit(connection, step, |_, session| session.execute(&statements))
        })?;
        self.notice_emptied(connection).and_then(|()| self.note_ending(connection, None))
    }

    /// Whether SQL cannot reach it in the tables, so that they must be remade from the purged raw.
    fn purges_by_rebuild(&self, erasure: &Erasure) -> Result<bool, Failure> {
        let is_in_files = !self.warehouse.changes_in_place();
        let path = match erasure {
            Erasure::Keys(_) if self.schema.key.paths.is_empty() => {
                return Err(Failure::config("This stream has no key. Purge a field, or overwrite the stream."));
            }
            Erasure::Field(path) if self.rules.limits.has_columns() => path,
            _ => return Ok(is_in_files),
        };
        let is_in_key = |key: &Vec<String>| {
            let [key, path] = [&key.join("."), path].map(|path| format!("{path}."));
            key.starts_with(&path) || path.starts_with(&key)
        };
        let fault = match self.planner().holder_of(path) {
            _ if path.starts_with("_ab_")
                || self.schema.key.paths.iter().chain([&self.target.contract.cursor]).any(is_in_key) =>
            {
                format!("{path} identifies or orders the rows. Purge the documents by their keys instead.")
            }
            Holder::Nowhere => {
                format!("No record of this stream has had the field {path}. Check its path with `schema`.")
            }
            Holder::Map(map) => format!("{path} lies in the map {map}. Purge that whole field."),
            Holder::Json(holder)
                if self.planner().history_name(ROOT_TABLE).is_some_and(|it| self.existing(&it).is_some()) =>
            {
                format!(
                    "{path} may lie in the JSON of {holder}, also in the history. Purge that whole field, or drop \
                     the history tables."
                )
            }
            Holder::Json(_) => return Ok(true),
            Holder::Itself => {
                return Ok(is_in_files || (!self.warehouse.has_raw_table() && !self.schema.computed.is_empty()));
            }
        };
        Err(Failure::config(fault))
    }
}
