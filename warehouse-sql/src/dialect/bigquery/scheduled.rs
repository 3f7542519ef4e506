//! A script that normalises a raw-only stream by itself, as a scheduled query.

use super::{BigQuery, StreamBooks};
use crate::dialect::Dialect;
use crate::plan::variables::{AFTER, FLOOR, PARTITIONS, THROUGH};
use crate::plan::{self, Batch, Mode, Planner, Reach, Staged};
use crate::schema::History;

pub struct Scheduled<'a> {
    pub planner: Planner<'a>,
    pub dialect: &'a BigQuery,
    pub mode: Mode,
    /// What the tables need now, and the watermark that they have. It runs only while they still have that one.
    pub setup: Vec<String>,
    pub watermark: i64,
}

impl Scheduled<'_> {
    /// `None` until the stream has a layout.
    pub fn script(&self) -> Option<String> {
        let (planner, dialect, batch) = (&self.planner, self.dialect, Batch::in_variables());
        let mut merge = planner.pruned_merge(&batch, self.mode, "script")?;
        merge.is_temporary = true;
        let books = self.books();
        let is_dedup = self.mode != Mode::Append;
        let is_current = format!("JSON_VALUE(learned, '$.edition') = '{}'", planner.schema.edition);
        let needs_product = if is_dedup { " AND _ab_watermark >= _ab_replaced_at" } else { "" };
        let sweeps_nothing = "JSON_QUERY(_ab_progress, '$.sweeps') = '[]'";

        let mut steps = vec![
            dialect.assert(
                &format!("EXISTS (SELECT 1 FROM {books} WHERE part = '' AND {is_current})"),
                "The stream has new fields or settings. Replace this script with a new one from sql --scheduled.",
            ),
            dialect.assert(
                &format!("{sweeps_nothing}{needs_product}"),
                "The stream was copied afresh. Run normalize once.",
            ),
        ];
        steps.extend(only_if(&format!("_ab_watermark = {}", self.watermark), &self.setup));
        let reach = if is_dedup { merge.reach_of_variable() } else { Reach::Nowhere };
        steps.extend(merge.set_reached().filter(|_| is_dedup));
        steps.push(merge.stage(&reach));
        steps.extend(is_dedup.then(|| merge.set_found()));
        steps.push("BEGIN TRANSACTION".into());
        steps.push(format!(
            "UPDATE {books} SET\n  watermark = {THROUGH}, records_merged = {},\n  merged_at = CURRENT_TIMESTAMP, \
             {revision} = {revision} + 1, {} = GENERATE_UUID()\nWHERE part = '' AND watermark = _ab_watermark AND \
             {is_current}\n  AND JSON_VALUE(progress, '$.base') = JSON_VALUE(_ab_progress, '$.base')",
            number("merged.records"),
            StreamBooks::COMMIT,
            revision = StreamBooks::SCHEMA_REVISION,
        ));
        steps.push(dialect.assert("@@row_count = 1", "Another run has merged this stream. The next one goes on."));
        steps.extend(planner.before_merge(&batch));
        steps.extend(only_if("_ab_watermark < _ab_replaced_at", &planner.clear()).filter(|_| !is_dedup));
        steps.extend(merge.apply(&if is_dedup { Staged::anything(planner.schema) } else { Staged::default() }));
        if planner.schema.history != History::Off {
            steps.extend(planner.add_versions(&batch));
            steps.extend(only_if("_ab_watermark < _ab_replaced_at", &[planner.close_versions(self.mode, None)]));
        }
        steps.extend(planner.after_merge(&batch));
        steps.extend(["COMMIT TRANSACTION".into(), merge.drop_stage()]);

        let declarations = [
            format!("DECLARE _ab_watermark, _ab_replaced_at, {AFTER}, {THROUGH} INT64"),
            format!("DECLARE _ab_progress, {FLOOR} STRING"),
            format!("DECLARE {PARTITIONS} ARRAY<{}>", dialect.type_name(merge.partition_type())),
            format!("SET _ab_watermark = (SELECT watermark FROM {books} WHERE part = '')"),
            format!("SET _ab_progress = (SELECT progress FROM {books} WHERE part = '')"),
            format!("SET _ab_replaced_at = {}", number("replaced_at")),
            format!("SET {AFTER} = GREATEST(_ab_watermark, {})", number("base")),
            format!("SET {THROUGH} = {}", number("watermark")),
            format!(
                "SET {FLOOR} = {}",
                if is_dedup { "COALESCE(JSON_VALUE(_ab_progress, '$.floor'), '')" } else { "''" }
            ),
        ];
        let work = only_if(&format!("{THROUGH} > _ab_watermark"), &steps)?;
        Some(format!("BEGIN\n{};\n\n{work};\nEND", declarations.join(";\n")))
    }

    fn books(&self) -> String {
        let (raw_dataset, table_name) = (&plan::raw_dataset(self.planner.dataset), self.planner.schema.name());
        self.dialect.table(&StreamBooks { dialect: self.dialect, raw_dataset, table_name }.definition().name)
    }
}

/// A number in the stream's stored progress.
fn number(path: &str) -> String {
    format!("CAST(JSON_VALUE(_ab_progress, '$.{path}') AS INT64)")
}

fn only_if(condition: &str, statements: &[String]) -> Option<String> {
    (!statements.is_empty()).then(|| format!("IF {condition} THEN\n\n{};\n\nEND IF", statements.join(";\n\n")))
}
