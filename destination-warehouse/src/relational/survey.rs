//! Reads a dataset's books and tables, and plans from them.

use std::collections::HashMap;

use airbyte_protocol::Failure;
use serde::de::DeserializeOwned;
use warehouse_sql::dialect::TableName;
use warehouse_sql::relational::{self, Books, Plan, Shapes, Stream};

use crate::config::Config;
use crate::engine::{Session, texts};
use crate::stream;

pub struct Survey<'a> {
    pub config: &'a Config,
    pub books: Books,
}

/// A plan, and what it was made from.
pub struct Surveyed {
    pub plan: Plan,
    pub streams: Vec<Stream>,
    pub shapes: Shapes,
}

/// A number for each of some tables, by label.
pub type Counts = HashMap<String, u64>;

impl<'a> Survey<'a> {
    pub fn of(config: &'a Config, database: &str) -> Self {
        Self { config, books: Books::of(&config.naming().dataset(database)) }
    }

    /// The books must exist.
    pub fn plan(&self, session: &mut dyn Session) -> Result<Surveyed, Failure> {
        let mut streams = Vec::new();
        for [namespace, name, learned] in session.query(&self.books.streams())?.into_iter().map(texts) {
            let (schema, settings) =
                (stream::parse_schema(&learned)?, self.config.relational_settings(&namespace, &name)?);
            streams.push(Stream { namespace, name, schema, settings });
        }
        let (shapes, stored) = (self.shapes(session, &streams)?, read_json(session, &self.books.mappings())?);
        let plan = Plan::new(self.books.clone(), &streams, &shapes, stored).map_err(Failure::config)?;
        Ok(Surveyed { plan, streams, shapes })
    }

    pub fn shapes(&self, session: &mut dyn Session, streams: &[Stream]) -> Result<Shapes, Failure> {
        shapes(session, &streams.iter().flat_map(|stream| stream.table_names(&self.books)).collect::<Vec<_>>())
    }

    /// The plan of the last load, for every row. `None` if there has been no load.
    pub fn current_plan(&self, session: &mut dyn Session) -> Result<Option<Plan>, Failure> {
        if status(session, &self.books)? == Status::Unstarted {
            return Ok(None);
        }
        let Surveyed { mut plan, shapes, .. } = self.plan(session)?;
        plan.adopt(&shapes);
        if !plan.compare_all() {
            return Err(Failure::config(
                "The settings or the tables have changed since the relational tables were loaded. Run `sync` first.",
            ));
        }
        Ok(Some(plan))
    }
}

#[derive(PartialEq)]
pub enum Status {
    Unstarted,
    Running,
    /// With the time of the cut-over.
    Finished(String),
}

fn status(session: &mut dyn Session, books: &Books) -> Result<Status, Failure> {
    if session.query(&books.exist())?.is_empty() {
        return Ok(Status::Unstarted);
    }
    let [format, finished_at] = texts(session.query(&books.status())?.concat());
    if format.parse().is_ok_and(|format: u32| format > relational::FORMAT) {
        return Err(Failure::config("A newer release wrote these relational tables. Upgrade destination-warehouse."));
    }
    Ok(if finished_at.is_empty() { Status::Running } else { Status::Finished(finished_at) })
}

pub fn refuse_finished(session: &mut dyn Session, books: &Books) -> Result<Status, Failure> {
    match status(session, books)? {
        Status::Finished(time) => Err(Failure::config(format!(
            "The migration of {} was finished at {time}, and another sync would overwrite what the application has \
             written since. Stop running it.",
            books.dataset
        ))),
        status => Ok(status),
    }
}

pub fn shapes<'t>(
    session: &mut dyn Session,
    tables: impl IntoIterator<Item = &'t TableName>,
) -> Result<Shapes, Failure> {
    read_json(session, &Shapes::query(tables))
}

pub fn counts(session: &mut dyn Session, query: &str) -> Result<Counts, Failure> {
    Ok(session.query(query)?.into_iter().map(texts).map(|[label, count]| (label, count.parse().unwrap_or(0))).collect())
}

fn read_json<T: DeserializeOwned>(session: &mut dyn Session, query: &str) -> Result<T, Failure> {
    let [json] = texts(session.query(query)?.concat());
    serde_json::from_str(&json).map_err(|_| {
        Failure::config("The `mappings` table beside the mirror is damaged. Restore it, or start the migration again.")
    })
}
