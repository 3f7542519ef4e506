//! One stream under verification, and the digests of its documents and of its rows.

use std::borrow::Cow;

use airbyte_protocol::input::Record;
use airbyte_protocol::{ConfiguredStream, Failure};
use warehouse_sql::names::TableNames;
use warehouse_sql::observe::Observer;
use warehouse_sql::observe::cells::{self, Visitor};
use warehouse_sql::observe::digest::{self, Digest};
use warehouse_sql::plan::{Scan, Versions};
use warehouse_sql::schema::{ROOT_TABLE, Schema, TableId};

use super::tally::{Finding, Origin};
use crate::engine::{Landed, Session, Warehouse};
use crate::standalone::books::Synced;
use crate::stream::{self, Target};

pub struct Subject<'a> {
    pub configured: &'a ConfiguredStream,
    pub target: Target,
    pub synced: &'a Synced,
}

/// Reads records as a sync would. Its schema grows where they need what the tables lack, so such records differ.
pub struct Reader<'a> {
    observer: Observer<'a>,
    schema: Schema,
    has_columns: bool,
}

impl Reader<'_> {
    pub fn key<'j>(&mut self, record: &Record<'j>) -> Result<(Cow<'j, str>, Option<String>), Failure> {
        let observed = self.observer.observe(&mut self.schema, record.data).map_err(stream::unreadable)?;
        Ok((observed.key.unwrap_or_default(), observed.cleaned))
    }

    pub fn digest<'j>(&mut self, record: &Record<'j>) -> Result<(Cow<'j, str>, Digest), Failure> {
        let (key, cleaned) = self.key(record)?;
        Ok((key, digest(self.has_columns.then_some(&self.schema), cleaned.as_deref().unwrap_or(record.data))?))
    }
}

/// Of a record's cells, or of the record itself where there are no columns.
pub fn digest(columns: Option<&Schema>, json: &str) -> Result<Digest, Failure> {
    let Some(schema) = columns else { return digest::of_record(json).map_err(stream::unreadable) };
    let mut digest = Digest::default();
    let visited = cells::visit(schema, json, &mut digest).and_then(|()| cells::visit_copies(schema, json, &mut digest));
    visited.map(|()| digest).map_err(stream::unreadable)
}

impl Subject<'_> {
    pub fn reader<'r>(&'r self, warehouse: &'r dyn Warehouse, table_names: &'r TableNames) -> Reader<'r> {
        let mut schema = self.synced.schema.clone();
        let observer = Observer::new(&mut schema, &self.target.contract, self.target.rules(warehouse, table_names));
        Reader { observer, schema, has_columns: warehouse.limits().has_columns() }
    }

    pub fn sent(&self, record: &Record<'_>) -> bool {
        self.target.id.name == record.stream && self.target.id.namespace.as_deref() == record.namespace()
    }

    /// Whether the tables hold older versions too.
    pub fn is_appended(&self) -> bool {
        !self.target.is_dedup() && !self.target.is_overwrite
    }

    /// Gives `each` a digest for every row or record that stands for a document. False if a file of records is not as
    /// it was published.
    pub fn scan(
        &self,
        warehouse: &dyn Warehouse,
        mut each: impl FnMut(Finding<'_>) -> Result<(), Failure>,
    ) -> Result<bool, Failure> {
        let (planner, schema) = (self.synced.planner(warehouse.dialect()), &self.synced.schema);
        let floor =
            self.synced.whole().and_then(|whole| whole.floor.as_deref()).filter(|_| self.is_appended()).unwrap_or("");
        if !warehouse.limits().has_columns() {
            return warehouse.read_records(&planner, &mut |Landed { key, position, is_deleted, json }| {
                let origin = if is_deleted { Origin::Delete } else { Origin::Record };
                if position < floor {
                    Ok(())
                } else {
                    each(Finding { key, origin, digest: digest(None, json)?, position })
                }
            });
        }
        let versions = if self.is_appended() { Versions::NewestSince(floor) } else { Versions::All };
        let mut scan_all = |session: &mut dyn Session| {
            schema
                .table_ids()
                .try_for_each(|table| scan_table(session, table, &planner.scan(table, versions), &mut each))
        };
        warehouse.read_tables(&planner, &mut scan_all).map(|()| true)
    }
}

fn scan_table(
    session: &mut dyn Session,
    table: TableId,
    scan: &Scan,
    each: &mut impl FnMut(Finding<'_>) -> Result<(), Failure>,
) -> Result<(), Failure> {
    let mut indexes = Vec::new();
    session.scan(&scan.sql, &mut |row| {
        let [key, deleted_at, rest @ ..] = row else { return Ok(()) };
        let (places, values) = rest.split_at(scan.indexes.min(rest.len()));
        indexes.clear();
        indexes.extend(places.iter().map(|place| place.and_then(|text| text.parse().ok()).unwrap_or(-1)));
        let mut digest = Digest::default();
        digest.row(table, &indexes);
        for ((column, sql_type), value) in scan.cells.iter().zip(values) {
            value.inspect(|text| digest.cell(&indexes, *column, *sql_type, text));
        }
        let origin = match (table, deleted_at) {
            (ROOT_TABLE, None) => Origin::Row,
            (ROOT_TABLE, Some(_)) => Origin::SoftDeletedRow,
            _ => Origin::ChildRows,
        };
        each(Finding { key: key.unwrap_or_default(), origin, digest, position: "" })
    })
}
