//! What must hold before a run copies anything.

use airbyte_protocol::Failure;
use warehouse_sql::dialect::{Dialect, Postgres};
use warehouse_sql::relational::Books;
use warehouse_sql::schema::{Kind, Override};

use super::survey::{self, refuse_finished};
use crate::config::Config;
use crate::engine::{Connection, Session, Warehouse};
use crate::stream::Target;

/// Each stream needs one row a key, and the tables that it names.
pub fn streams(connection: &mut Connection<'_>, config: &Config, targets: &mut [Target]) -> Result<(), Failure> {
    let settings = targets.iter().map(|target| config.relational_settings(&target.namespace, &target.id.name));
    let settings = settings.collect::<Result<Vec<_>, _>>()?;
    let shapes =
        connection.retry(|session, _| survey::shapes(session, settings.iter().flat_map(|it| it.existing_tables())))?;
    for (index, settings) in settings.iter().enumerate() {
        let target = &targets[index];
        let refuse = |fault: String| Err(Failure::config(fault).in_stream(&target.id));
        let is_copied_whole = target.is_overwrite && target.contract.is_mongodb && !target.contract.key.is_empty();
        if !target.is_dedup() && !is_copied_whole {
            return refuse(
                "A relational table has one row for each key. Give the stream a key and deduplicate it, or leave it out."
                    .into(),
            );
        }
        if let Some(fault) = settings.existing_tables().find_map(|table| shapes.find(table).err()) {
            return refuse(fault);
        }
        let is_elsewhere = |name: &&String| {
            let mut named = targets.iter().filter(|other| other.id.is_called(name)).peekable();
            named.peek().is_some() && named.all(|other| other.namespace != target.namespace)
        };
        if let Some(name) = settings.references.iter().map(|reference| &reference.stream).find(is_elsewhere) {
            return refuse(format!(
                "`references` cannot reach {name}, which is in another database. Remove the entry."
            ));
        }
        let fields = settings.whole_fields(&target.contract.expected, &shapes);
        let overrides = &mut targets[index].custom.overrides;
        for field in fields {
            if overrides.iter().all(|chosen| chosen.field != field) {
                overrides.push(Override { field, name: None, kind: Some(Kind::Json) });
            }
        }
    }
    Ok(())
}

/// An open transaction that keeps a cut-over waiting.
pub struct Permit(Box<dyn Session>);

impl Drop for Permit {
    /// The server would log a transaction that is left open.
    fn drop(&mut self) {
        let _ = self.0.commit();
    }
}

pub fn sync(warehouse: &dyn Warehouse, datasets: &[Books]) -> Result<Permit, Failure> {
    let mut session = warehouse.connect()?;
    session.begin()?;
    for books in datasets {
        if session.query(&books.lock_for_sync())?.is_empty() {
            return Err(Failure::transient("`finish` is making the cut-over, so no sync can start. Wait for it."));
        }
        refuse_finished(session.as_mut(), books)?;
    }
    Ok(Permit(session))
}

/// A type goes into DDL as it is written, so it must be a type and nothing else.
pub fn types(connection: &mut Connection<'_>, config: &Config) -> Result<(), Failure> {
    let mut names: Vec<_> =
        config.streams.iter().flat_map(|it| &it.fields).filter_map(|it| it.sql_type.as_deref()).collect();
    names.sort_unstable();
    names.dedup();
    for name in names {
        let is_plain = name.chars().all(|letter| letter.is_alphanumeric() || "_ .,()[]".contains(letter));
        let exists = format!("SELECT 'found' WHERE to_regtype({}) IS NOT NULL", Postgres.literal(name));
        let is_type = match is_plain.then(|| connection.query(&exists)) {
            Some(Err(failure)) if failure.is_transient() => return Err(failure),
            Some(Ok(rows)) => !rows.is_empty(),
            // Before version 16, what does not parse as a type is an error.
            Some(Err(_)) | None => false,
        };
        if !is_type && name.eq_ignore_ascii_case("hstore") {
            let create =
                Postgres.lock("hstore").into_iter().chain(["CREATE EXTENSION IF NOT EXISTS hstore".to_owned()]);
            connection.transact(&create.collect::<Vec<_>>())?;
        } else if !is_type {
            return Err(Failure::config(format!(
                "`fields` gives the type {name:?}, which this database lacks. Correct it, or create the type."
            )));
        }
    }
    Ok(())
}
