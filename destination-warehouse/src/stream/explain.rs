//! The SQL that the stream's next merge would run. It is planned by the code that runs it, and changes nothing.

use airbyte_protocol::Failure;
use warehouse_sql::dialect::BigQuery;
use warehouse_sql::dialect::bigquery::Scheduled;
use warehouse_sql::plan::{Batch, Planner, Reach, Staged, Survey, TableDef};

use super::plan::Clears;
use super::pruned::Pruned;
use super::{StreamWriter, Target, unreadable};
use crate::engine::{self, Connection, RawLoad, Row, Session};

const WHILE_WAITING: &str = "Merge the loads that wait in raw";
const WHEN_NEW: &str = "Merge the next load. A sync leaves out the steps that its records do not need";
const BOUNDS: &str = "A sync first works out the values of _ab_after, _ab_through, _ab_floor and _ab_partitions";

/// Notes the statements that it is given. It asks the warehouse only what a merge would ask.
struct Transcript<'c, 'w> {
    statements: Vec<String>,
    /// Without it, the records are not there to look at.
    connection: Option<&'c mut Connection<'w>>,
    may_have_rows: bool,
}

impl Session for Transcript<'_, '_> {
    fn query(&mut self, sql: &str) -> Result<Vec<Row>, Failure> {
        self.connection.as_mut().map_or(Ok(Vec::new()), |connection| connection.query(sql))
    }

    fn execute(&mut self, statements: &[String]) -> Result<(), Failure> {
        self.statements.extend_from_slice(statements);
        Ok(())
    }

    fn append(&mut self, _: &TableDef, _: &RawLoad<'_>) -> Result<(), Failure> {
        Ok(())
    }

    fn survey(&mut self, planner: &Planner<'_>, target: &Target, batch: &Batch) -> Result<Option<Survey>, Failure> {
        if self.connection.is_none() {
            return Ok(Some(Survey::anything(planner.schema)));
        }
        let survey = engine::survey(self, planner, target, batch, self.may_have_rows)?;
        // The table cannot be asked about the rows that this batch would add, so later ones may meet any.
        self.connection = None;
        Ok(survey)
    }
}

impl StreamWriter<'_> {
    /// Grows the schema by a record, in memory.
    pub fn learn(&mut self, json: &str) -> Result<(), Failure> {
        self.observer.observe(&mut self.schema, json).map(drop).map_err(unreadable)
    }

    pub fn explain(&mut self, connection: &mut Connection<'_>) -> Result<String, Failure> {
        if !self.rules.limits.has_columns() {
            return Ok("-- Its files are the records themselves, so no SQL runs.".to_owned());
        }
        self.choose_layout()?;
        let has_new_copies = self.apply_settings()?;
        let alteration = self.plan_tables(has_new_copies)?;
        self.progress.needs_rebuild |=
            self.keeps_rows() && (alteration.cause.is_some() || self.find_emptied(connection)?.is_some());
        let is_waiting = self.has_work() && self.has_records();
        if !is_waiting {
            (self.progress.checkpoint, self.progress.pending.records) = (self.progress.last_load + 1, 1);
        }
        let creates_raw = if self.has_raw() { Vec::new() } else { self.planner().create_raw_table() };
        let raw = self.planner().raw_table();
        self.note_existing(&raw);
        let (merge, planner, variables) = (self.plan_merge(), self.planner(), Batch::in_variables());

        let mut sections = vec![("Make the tables match".to_owned(), [creates_raw, alteration.statements].concat())];
        let pruned = planner.pruned_merge(&variables, self.target.mode, "run").map(|pruned| match pruned.direct() {
            Some(insert) => Pruned { apply: vec![insert], tidy: Vec::new() },
            None => {
                let (reach, staged) = match self.target.is_dedup() {
                    true => (pruned.reach_of_variable(), Staged::anything(&self.schema)),
                    false => (Reach::Nowhere, Staged::default()),
                };
                sections.push((format!("Stage the records. {BOUNDS}"), vec![pruned.stage(&reach)]));
                Pruned { apply: pruned.apply(&staged), tidy: vec![pruned.drop_stage()] }
            }
        });
        let may_have_rows = merge.clears != Clears::Everything && self.parts().any(|(_, it)| it.built > 0);
        let connection = (is_waiting && self.warehouse.has_raw_table()).then_some(connection);
        let mut transcript = Transcript { statements: Vec::new(), connection, may_have_rows };
        self.apply(&merge, pruned.as_ref(), &mut transcript)?;
        let title = format!(
            "{}.\n-- One transaction runs these and moves the metatable's watermark from {} to {}",
            if is_waiting { WHILE_WAITING } else { WHEN_NEW },
            self.watermark(),
            self.progress.checkpoint
        );
        sections.extend([(title, transcript.statements), ("Tidy up".to_owned(), pruned.unwrap_or_default().tidy)]);
        let sections = sections.iter().filter(|(_, statements)| !statements.is_empty());
        let sections = sections.map(|(title, statements)| format!("-- {title}.\n\n{};", statements.join(";\n\n")));
        Ok(sections.collect::<Vec<_>>().join("\n\n"))
    }

    /// A script that does the stream's merges in BigQuery, whenever it is run.
    pub fn script(&mut self, dialect: &BigQuery) -> Result<String, Failure> {
        let is_ready = self.target.custom.is_raw_only && self.has_raw() && self.schema.layout.is_some();
        if !is_ready || self.apply_settings()? || self.schema.is_dirty {
            return Err(Failure::config(
                "A script needs the stream as a `raw_only` sync has left it. Set that, and sync once.",
            ));
        }
        let alteration = self.plan_tables(false)?;
        if alteration.cause.is_some() || self.progress.needs_rebuild {
            return Err(Failure::config("The tables must be rebuilt first. Run `normalize` once."));
        }
        let planner = self.planner();
        let setup = alteration.statements.into_iter().chain(planner.recompute().filter(|_| self.schema.must_recompute));
        let scheduled =
            Scheduled { planner, dialect, mode: self.target.mode, setup: setup.collect(), watermark: self.watermark() };
        Ok(scheduled.script().unwrap_or_default() + ";")
    }
}
