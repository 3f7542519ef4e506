//! The merge on an engine with partitions, in two phases.
//!
//! Before the transaction, the batch's winners are staged, each with the partition where its key is now. The
//! transaction then names those partitions in literals. A bound never comes from where a row is going: that would hide
//! a row whose partition value has changed, and insert it twice.

use std::collections::BTreeSet;

use super::custom::ANYWHERE;
use super::merge::{Pick, insert_into};
use super::normalise::Select;
use super::variables::PARTITIONS;
use super::{Batch, Deletes, Mode, Planner, lines};
use crate::dialect::{BucketOf, PartitionDef, Partitioner, Scheme, Storage, TableName};
use crate::names::{self, *};
use crate::schema::{Layout, Partition, ROOT_TABLE, Schema, SqlType};

/// Partitions, by their numbers. `None` is that of NULL.
pub type Partitions = BTreeSet<Option<i64>>;

/// Where rows with the batch's keys can be.
#[derive(Clone, Debug)]
pub enum Reach {
    /// The tables are empty, or will be emptied first, or the stream only appends.
    Nowhere,
    Within(Partitions),
    Between(String, String),
    Anywhere,
}

/// What was staged.
#[derive(Clone, Debug, Default)]
pub struct Staged {
    /// Where the staged keys are now.
    pub found: Partitions,
    /// Where the staged rows go.
    pub bound_for: Partitions,
    pub has_deletes: bool,
}

/// Plans one batch's merge.
pub struct PrunedMerge<'a> {
    planner: Planner<'a>,
    partitioner: &'a dyn Partitioner,
    layout: &'a Layout,
    batch: &'a Batch,
    mode: Mode,
    /// The run's own, so that a stale run cannot change what this one merges.
    stage: TableName,
    /// Whether the stage lasts only as long as its script. Such a table counts toward no daily quota.
    pub is_temporary: bool,
}

impl<'a> Planner<'a> {
    /// `None` on an engine without partitions.
    pub fn pruned_merge(&self, batch: &'a Batch, mode: Mode, run: &str) -> Option<PrunedMerge<'a>> {
        let stage = self.raw_dataset_name(&format!("_ab_stage_{}_", names::snake_case(&run[..run.len().min(8)])));
        let (partitioner, layout) = self.dialect.partitioner().zip(self.schema.layout.as_ref())?;
        Some(PrunedMerge { planner: *self, partitioner, layout, batch, mode, stage, is_temporary: false })
    }

    /// The partition value of a raw record that is not parsed yet, unless a field decides it.
    pub(super) fn bucket(&self) -> Option<String> {
        let of = match self.schema.layout.as_ref()?.partition {
            Partition::ObjectId => BucketOf::ObjectId(KEY),
            // Scattered keys fill every bucket, and a transaction may make 100,000 changes to partitions: with 500,
            // each of 100 tables can take a delete and an insert.
            Partition::IntegerKey500 => BucketOf::Integer(KEY, 500),
            Partition::IntegerKey4000 => BucketOf::Integer(KEY, 4_000),
            Partition::Arrival => BucketOf::Offset(OFFSET),
            Partition::Field { .. } => return None,
        };
        Some(self.dialect.partitioner()?.bucket(of))
    }
}

impl PrunedMerge<'_> {
    /// The whole merge, where rows go straight from raw to the stream's only table.
    pub fn direct(&self) -> Option<String> {
        let rows = || self.planner.rows(self.batch, &self.records(), false, ANYWHERE);
        let is_direct = self.mode == Mode::Append && self.planner.needs_no_stage();
        is_direct.then(|| insert_into(&self.planner.final_table(ROOT_TABLE), &rows()))
    }

    /// In a script: puts the partitions that the batch's keys can be in into their variable, if keys tell that.
    pub fn set_reached(&self) -> Option<String> {
        let bucket = self.planner.bucket().filter(|_| self.layout.partition.is_fixed_by_key())?;
        Some(format!("SET {PARTITIONS} = ARRAY(SELECT DISTINCT {bucket}\n{})", self.planner.landed_rows(self.batch)))
    }

    pub fn reach_of_variable(&self) -> Reach {
        if self.layout.partition.is_fixed_by_key() { Reach::Within(Partitions::new()) } else { Reach::Anywhere }
    }

    /// In a script: puts the partitions that the staged keys are in, and for a mark go to, into their variable.
    pub fn set_found(&self) -> String {
        let (PartitionDef { column, scheme }, stage) = (self.partition(), self.stage_table());
        let mut starts =
            format!("SELECT {} AS start FROM {stage}", self.partitioner.start_of_ordinal(scheme, FOUND_IN));
        if self.mode == Mode::Dedup(Deletes::Mark) {
            let start = self.partitioner.start(scheme, &self.planner.dialect.quote(&column));
            starts += &format!(" UNION ALL SELECT {start} FROM {stage}");
        }
        format!("SET {PARTITIONS} = ARRAY(SELECT DISTINCT start FROM ({starts}) WHERE start IS NOT NULL)")
    }

    pub fn partition_type(&self) -> SqlType {
        if let Scheme::Time(sql_type, _) = self.partition().scheme { sql_type } else { SqlType::Long }
    }

    /// A query on raw's keys, whose rows [`Self::reach`] reads. Records that do not count can only widen the result.
    pub fn survey_keys(&self) -> Option<String> {
        let (planner, key) = (&self.planner, &self.planner.schema.key);
        let rows = planner.landed_rows(self.batch);
        match planner.bucket().filter(|_| self.layout.partition.is_fixed_by_key()) {
            Some(bucket) => Some(format!("SELECT DISTINCT {}\n{rows}", planner.as_texts(&[bucket]))),
            None if key.is_integer || key.has_long_keys => None,
            None => Some(format!("SELECT MIN({KEY}), MAX({KEY})\n{rows}")),
        }
    }

    pub fn reach(&self, rows: Vec<Vec<Option<String>>>) -> Reach {
        if self.layout.partition.is_fixed_by_key() {
            return Reach::Within(rows.iter().flatten().map(ordinal).collect());
        }
        match rows.concat().as_slice() {
            [Some(lowest), Some(highest)] => Reach::Between(lowest.clone(), highest.clone()),
            _ => Reach::Anywhere,
        }
    }

    /// Stages the records, less those that are older than their row or its delete. A tie goes to the later load.
    pub fn stage(&self, reach: &Reach) -> String {
        let (planner, dialect) = (&self.planner, self.planner.dialect);
        let (key, partition) = (planner.schema.key.column(), self.partition());
        let storage = Storage { partition: Some(partition.clone()), expires: true, ..Storage::default() };
        let create = match self.is_temporary {
            true => format!("CREATE OR REPLACE TEMP TABLE {} AS", self.stage_table()),
            false => {
                format!("CREATE OR REPLACE TABLE {}{}\nAS", self.stage_table(), self.partitioner.storage(&storage))
            }
        };
        let reached = match reach {
            Reach::Within(partitions) => self.within("stored.", &partition, partitions),
            _ => ANYWHERE.to_owned(),
        };
        let Select { sql, .. } = planner.rows(self.batch, &self.records(), true, &reached);
        let bounds = |key: &str, partition: &PartitionDef| match reach {
            Reach::Within(partitions) => self.within("", partition, partitions),
            Reach::Between(lowest, highest) => {
                format!("{key} BETWEEN {} AND {}", dialect.literal(lowest), dialect.literal(highest))
            }
            Reach::Nowhere | Reach::Anywhere => "TRUE".to_owned(),
        };
        if matches!(reach, Reach::Nowhere) {
            return format!("{create} SELECT *, FALSE AS {FOUND}, 0 AS {FOUND_IN} FROM (\n{sql}\n)");
        }
        let is_newer = |other| format!("({other}.{POSITION} IS NULL OR {other}.{POSITION} <= _ab_new.{POSITION})");
        let mut joins = format!(
            "LEFT JOIN (\n  SELECT {key}, {POSITION}, {} AS {FOUND_IN} FROM {} AS _ab_row\n  WHERE {}\n) AS _ab_old \
             ON _ab_old.{key} = _ab_new.{key}",
            self.partitioner.ordinal(partition.scheme, &dialect.quote(&partition.column)),
            planner.final_table(ROOT_TABLE),
            bounds(key, &partition),
        );
        let mut wins = is_newer("_ab_old");
        if planner.schema.has_deletes {
            joins += &format!(
                "\nLEFT JOIN (\n  SELECT {KEY}, MAX({POSITION}) AS {POSITION} FROM {}\n  WHERE {} GROUP BY {KEY}\n) \
                 AS _ab_gone ON _ab_gone.{KEY} = {}",
                dialect.table(&planner.tombstones().name),
                bounds(KEY, &PartitionDef { column: BUCKET.to_owned(), scheme: Scheme::Buckets }),
                planner.key_text(&format!("_ab_new.{key}")),
            );
            wins += &format!(" AND {}", is_newer("_ab_gone"));
        }
        format!(
            "{create} SELECT _ab_new.*, _ab_old.{key} IS NOT NULL AS {FOUND}, _ab_old.{FOUND_IN}\n\
             FROM (\n{sql}\n) AS _ab_new\n{joins}\nWHERE {wins}"
        )
    }

    /// A query on the staged rows, which [`Staged::read`] reads. `None` if the merge is the same whatever they are.
    pub fn survey_stage(&self, reach: &Reach) -> Option<String> {
        let is_plain =
            self.mode == Mode::Append || (matches!(reach, Reach::Nowhere) && !self.planner.schema.has_deletes);
        let PartitionDef { column, scheme } = self.partition();
        let goes_to = self.partitioner.ordinal(scheme, &self.planner.dialect.quote(&column));
        // Only a mark needs both partitions of a row, whose pairs can be many.
        let goes_to = if self.mode == Mode::Dedup(Deletes::Mark) { goes_to } else { "NULL".to_owned() };
        let columns = self.planner.as_texts(&[FOUND.into(), FOUND_IN.into(), DELETED.into(), goes_to]);
        (!is_plain).then(|| format!("SELECT DISTINCT {columns} FROM {}", self.stage_table()))
    }

    /// Applies the staged rows. Runs in the transaction that advances the watermark.
    pub fn apply(&self, staged: &Staged) -> Vec<String> {
        let (planner, stage) = (&self.planner, self.stage_table());
        let (table, key) = (planner.final_table(ROOT_TABLE), planner.schema.key.column());
        let columns = planner.rows(self.batch, "", true, ANYWHERE).columns;
        let deletes = match self.mode {
            Mode::Dedup(deletes @ (Deletes::Hard | Deletes::Mark)) if staged.has_deletes => Some(deletes),
            _ => None,
        };
        let rows = |condition: &str| format!("(SELECT * FROM {stage} WHERE {condition})");
        let kept = if deletes.is_some() { rows(&format!("NOT {DELETED}")) } else { stage.clone() };
        let replacing = if deletes == Some(Deletes::Mark) { &kept } else { &stage };

        let mut statements = Vec::new();
        let bounds = if self.mode == Mode::Append {
            ANYWHERE.into()
        } else {
            self.within("stored.", &self.partition(), &staged.found)
        };
        let custom = planner.custom_merge(self.batch, &kept, &columns, &bounds);
        if staged.found.is_empty() {
            let columns = columns.join(", ");
            statements
                .push(custom.unwrap_or(format!("INSERT INTO {table} ({columns})\nSELECT {columns}\nFROM {kept}")));
        } else {
            // From the staged keys, not the staged arrays: an array that is now empty must lose its rows too.
            statements.extend(planner.child_ids().filter_map(|child| {
                let bounds = self.within("", &planner.partition_of(child)?, &staged.found);
                let keys = format!("SELECT {key} FROM {replacing} WHERE {FOUND}");
                Some(format!("DELETE FROM {} WHERE {bounds} AND {ROOT_ID} IN ({keys})", planner.final_table(child)))
            }));
            let is_hard = deletes == Some(Deletes::Hard);
            if custom.is_some() && is_hard {
                let keys = format!("SELECT {key} FROM {stage} WHERE {DELETED}");
                statements.push(format!("DELETE FROM {table} AS stored WHERE {bounds} AND {key} IN ({keys})"));
            }
            statements.push(custom.unwrap_or_else(|| self.merge(replacing, &staged.found, &columns, is_hard)));
        }
        statements.extend(planner.insert_children(&kept));
        if deletes == Some(Deletes::Mark) {
            // The row to stamp may have moved, or come, just above.
            let anywhere = staged.found.union(&staged.bound_for).copied().collect();
            statements.push(self.update(&rows(DELETED), &anywhere, &planner.stamped_columns(), ""));
        }
        if deletes.is_some() {
            let bucket = if self.layout.partition.is_fixed_by_key() { BUCKET } else { "0" };
            statements.push(format!(
                "INSERT INTO {} ({KEY}, {POSITION}, {BUCKET})\nSELECT {}, {POSITION}, {bucket} FROM {stage} WHERE {DELETED}",
                planner.dialect.table(&planner.tombstones().name),
                planner.key_text(key),
            ));
        }
        statements
    }

    pub fn drop_stage(&self) -> String {
        format!("DROP TABLE IF EXISTS {}", self.stage_table())
    }

    fn merge(&self, source: &str, bounds: &Partitions, columns: &[String], is_hard: bool) -> String {
        let (delete, unless_delete) = match is_hard {
            true => {
                (format!("WHEN MATCHED AND _ab_new.{DELETED} THEN DELETE\n"), format!(" AND NOT _ab_new.{DELETED}"))
            }
            false => Default::default(),
        };
        format!(
            "{}\nWHEN NOT MATCHED{unless_delete} THEN INSERT ({})\nVALUES ({})",
            self.update(source, bounds, &columns[1..], &delete),
            columns.join(", "),
            columns.iter().map(|column| format!("_ab_new.{column}")).collect::<Vec<_>>().join(", "),
        )
    }

    /// A MERGE that sets these columns of the rows that it finds, unless an `earlier` clause takes them.
    fn update(&self, source: &str, bounds: &Partitions, columns: &[String], earlier: &str) -> String {
        let key = self.planner.schema.key.column();
        format!(
            "MERGE INTO {} AS _ab_old\nUSING {source} AS _ab_new\nON _ab_old.{key} = _ab_new.{key} AND {}\n\
             {earlier}WHEN MATCHED THEN UPDATE SET{}",
            self.planner.final_table(ROOT_TABLE),
            self.within("_ab_old.", &self.partition(), bounds),
            lines(columns.iter().map(|column| format!("{column} = _ab_new.{column}"))),
        )
    }

    /// A mark needs a key's last values and its delete, so it stages up to two rows for each key.
    fn records(&self) -> String {
        let records = |pick| self.planner.records(self.batch, pick, self.mode != Mode::Append);
        if self.mode == Mode::Dedup(Deletes::Mark) && self.planner.schema.has_deletes {
            format!("{}\n  UNION ALL\n  {}", records(Pick::NotDeletes), records(Pick::FinalDeletes))
        } else {
            records(Pick::All)
        }
    }

    /// A condition that holds in these partitions and no others. Only neighbours share a range.
    fn within(&self, alias: &str, partition: &PartitionDef, partitions: &Partitions) -> String {
        let column = format!("{alias}{}", self.planner.dialect.quote(&partition.column));
        if self.batch.is_in_variables {
            let listed = format!("{} IN UNNEST({PARTITIONS})", self.partitioner.start(partition.scheme, &column));
            return if partition.scheme == Scheme::Buckets {
                listed
            } else {
                format!("({listed} OR {column} IS NULL)")
            };
        }
        let ordinals: Vec<_> = partitions.iter().flatten().copied().collect();
        let (mut conditions, mut singles) = (Vec::new(), Vec::new());
        for run in ordinals.chunk_by(|before, after| before + 1 == *after) {
            if partition.scheme == Scheme::Buckets && run.len() < 8 {
                singles.extend(run.iter().map(i64::to_string));
                continue;
            }
            let ends = [(">=", run[0]), ("<", run[run.len() - 1] + 1)].into_iter().filter_map(|(operator, ordinal)| {
                Some(format!("{column} {operator} {}", self.partitioner.lowest(partition.scheme, ordinal)?))
            });
            conditions.push(format!("({})", ends.collect::<Vec<_>>().join(" AND ")));
        }
        conditions.extend((!singles.is_empty()).then(|| format!("{column} IN ({})", singles.join(", "))));
        conditions.extend(partitions.contains(&None).then(|| format!("{column} IS NULL")));
        if conditions.is_empty() { "FALSE".to_owned() } else { format!("({})", conditions.join(" OR ")) }
    }

    fn partition(&self) -> PartitionDef {
        super::tables::partition_def(self.layout, ROOT_TABLE)
    }

    fn stage_table(&self) -> String {
        let dialect = self.planner.dialect;
        if self.is_temporary { dialect.quote(&self.stage.name) } else { dialect.table(&self.stage) }
    }
}

impl Staged {
    /// For a script, which cannot look first.
    pub fn anything(schema: &Schema) -> Self {
        Self { found: [None].into(), bound_for: Partitions::new(), has_deletes: schema.has_deletes }
    }

    /// From the rows of [`PrunedMerge::survey_stage`].
    pub fn read(rows: Vec<Vec<Option<String>>>) -> Self {
        let mut staged = Self::default();
        let is_true = |cell: &Option<String>| cell.as_deref() == Some("true");
        for row in &rows {
            if let [found, found_in, deleted, goes_to] = row.as_slice() {
                staged.found.extend(is_true(found).then(|| ordinal(found_in)));
                staged.bound_for.extend((!is_true(deleted)).then(|| ordinal(goes_to)));
                staged.has_deletes |= is_true(deleted);
            }
        }
        staged
    }
}

fn ordinal(text: &Option<String>) -> Option<i64> {
    text.as_ref()?.parse().ok()
}
