//! BigQuery has no connections. A transaction's statements wait here, and go as one script at its commit.

use std::sync::Arc;

use airbyte_protocol::Failure;
use warehouse_sql::dialect::{Dialect, TableName};
use warehouse_sql::names;
use warehouse_sql::plan::TableDef;
use warehouse_sql::plan::ledger::Entry;

use super::Shared;
use super::spool::RawFile;
use crate::engine::{Cost, RawLoad, Row, RowHandler, Session, Spool};

pub struct Client {
    shared: Arc<Shared>,
    stream: String,
    entry: Option<Entry>,
    statements: Vec<String>,
    /// The transaction's raw rows, which go in as few load jobs as can be.
    appended: Option<(Box<RawFile>, TableDef)>,
    /// What the summary, and what the metatable, has yet to hear of.
    unreported: Cost,
    unbooked: Cost,
}

impl Client {
    pub fn new(shared: Arc<Shared>) -> Self {
        let (unreported, unbooked) = Default::default();
        Self {
            shared,
            stream: String::new(),
            entry: None,
            statements: Vec::new(),
            appended: None,
            unreported,
            unbooked,
        }
    }

    fn send_appended(&mut self) -> Result<(), Failure> {
        self.appended.take().map_or(Ok(()), |(spool, table)| spool.send(&table))
    }

    /// Gives the id of the job.
    fn run(&mut self, statements: &[String]) -> Result<String, Failure> {
        let (api, mut cost) = (&self.shared.api, Cost::default());
        let id =
            self.shared.runtime.block_on(api.run_once(&api.script(&self.stream, statements, Vec::new()), &mut cost));
        self.spend(cost);
        Ok(id?)
    }

    fn spend(&mut self, cost: Cost) {
        self.unreported += cost;
        self.unbooked += cost;
    }
}

impl Session for Client {
    /// Runs at once, and so does not see the waiting statements.
    fn query(&mut self, sql: &str) -> Result<Vec<Row>, Failure> {
        let mut rows = Vec::new();
        self.scan(sql, &mut |row| {
            rows.push(row.iter().map(|cell| cell.map(String::from)).collect());
            Ok(())
        })?;
        Ok(rows)
    }

    fn scan(&mut self, sql: &str, each: &mut RowHandler<'_>) -> Result<(), Failure> {
        let id = self.run(&[sql.to_owned()])?;
        let each = |row: Row| each(&row.iter().map(Option::as_deref).collect::<Vec<_>>());
        self.shared.runtime.block_on(self.shared.api.results(&id, each))
    }

    fn execute(&mut self, statements: &[String]) -> Result<(), Failure> {
        self.statements.extend_from_slice(statements);
        Ok(())
    }

    fn append(&mut self, table: &TableDef, load: &RawLoad<'_>) -> Result<(), Failure> {
        let new = || (Box::new(RawFile::new(Arc::clone(&self.shared), &self.stream)), table.clone());
        let (spool, _) = self.appended.get_or_insert_with(new);
        spool.push(load)?;
        if spool.is_full() { self.send_appended() } else { Ok(()) }
    }

    fn begin(&mut self) -> Result<(), Failure> {
        (self.entry, self.statements) = (None, Vec::new());
        Ok(())
    }

    fn begin_entry(&mut self, _: &dyn Dialect, entry: &Entry) -> Result<(), Failure> {
        (self.entry, self.statements) = (Some(entry.clone()), Vec::new());
        Ok(())
    }

    fn commit(&mut self) -> Result<(), Failure> {
        self.send_appended()?;
        let statements = std::mem::take(&mut self.statements);
        // Without an entry they are DDL, which can be repeated, and which a transaction may not hold.
        let Some(entry) = self.entry.take() else {
            let mut cost = Cost::default();
            let defined = self.shared.runtime.block_on(self.shared.define(&self.stream, &statements, &mut cost));
            self.spend(cost);
            return Ok(defined?);
        };
        let unbooked = std::mem::take(&mut self.unbooked);
        self.shared.runtime.block_on(self.shared.commit(&entry, &statements, unbooked, &mut self.unreported))
    }

    fn has_rows(&mut self, _: &dyn Dialect, table: &TableName) -> Result<bool, Failure> {
        let page = self.shared.runtime.block_on(self.shared.api.page(table, None, Some(names::RAW_ID)))?;
        Ok(page.rows.is_some_and(|rows| !rows.is_empty()) || page.total_rows.is_some_and(|rows| rows != "0"))
    }

    fn serve(&mut self, stream: &str) {
        if self.stream != stream {
            (self.stream, self.unbooked, self.unreported) = (stream.to_owned(), Cost::default(), Cost::default());
        }
    }

    fn take_cost(&mut self) -> Option<Cost> {
        Some(std::mem::take(&mut self.unreported))
    }
}
