//! The tables that a stream needs, and the DDL that gets there from what exists.

use std::collections::HashMap;

use super::{Planner, lines, raw_dataset, raw_table_name};
use crate::dialect::{Dialect, Lookup, PartitionDef, Scheme, Storage, TableName};
use crate::names::{self, *};
use crate::schema::{Digits, Kind, Layout, Partition, ROOT_TABLE, Serial, SqlType, TableId};

#[derive(Clone, Debug)]
pub struct ColumnDef {
    pub name: String,
    pub sql_type: SqlType,
    /// When it first appeared in the schema.
    pub serial: Serial,
    /// Whether the settings chose its type, so that a column of another type makes way for it.
    pub is_chosen: bool,
    pub former_names: Vec<String>,
    /// Where such a column goes, if it is not to be dropped.
    pub set_aside_as: Option<String>,
}

#[derive(Clone, Debug)]
pub struct TableDef {
    pub name: TableName,
    pub columns: Vec<ColumnDef>,
    /// Columns that we made and no longer want.
    pub retired: Vec<String>,
    pub storage: Storage,
}

/// The columns that a table has in the warehouse, with their types as the engine spells them.
pub type Existing = HashMap<String, String>;

/// What it takes to make a table match its definition.
#[derive(Debug, Default)]
pub struct Repair {
    pub statements: Vec<String>,
    /// The columns that it adds. If one was ever built, someone dropped it or its table.
    pub missing: Vec<ColumnDef>,
    /// Whether a column that is there is renamed, dropped or given another type.
    pub changes_columns: bool,
    /// Whether a column takes a wider type.
    pub widens: bool,
    /// A column whose type someone else changed.
    pub altered: Option<String>,
    /// Whether the table has none of our own columns, so that someone must have put it in the place of ours.
    pub is_foreign: bool,
}

impl TableDef {
    pub fn fixed(name: TableName, columns: &[(&str, SqlType)]) -> Self {
        let columns = columns.iter().map(|&(name, sql_type)| ColumnDef::new(name, sql_type, 0)).collect();
        Self { name, columns, retired: Vec::new(), storage: Storage::default() }
    }

    pub fn book(name: TableName, columns: &[(&str, SqlType)]) -> Self {
        let storage = Storage { is_book: true, ..Storage::default() };
        Self { storage, ..Self::fixed(name, columns) }.stored(None, &["table_name"])
    }

    pub(super) fn stored(self, partition: Option<PartitionDef>, cluster_by: &[&str]) -> Self {
        let cluster_by = cluster_by.iter().map(|&column| column.to_owned()).collect();
        Self { storage: Storage { partition, cluster_by, ..self.storage }, ..self }
    }

    pub fn create(&self, dialect: &dyn Dialect) -> String {
        dialect.create_table(self)
    }

    pub(crate) fn create_as(
        &self,
        dialect: &(impl Dialect + ?Sized),
        type_of: impl Fn(&ColumnDef) -> String,
        attributes: &str,
    ) -> String {
        let columns = self.columns.iter().map(|it| format!("{} {}", dialect.quote(&it.name), type_of(it)));
        format!("CREATE TABLE IF NOT EXISTS {} ({}\n){attributes}", dialect.table(&self.name), lines(columns))
    }

    /// The columns that exist once the table matches.
    pub fn as_existing(&self, dialect: &dyn Dialect) -> Existing {
        self.columns.iter().map(|column| (column.name.clone(), dialect.type_name(column.sql_type))).collect()
    }

    pub fn repair(&self, dialect: &dyn Dialect, existing: Option<&Existing>) -> Repair {
        let Some(existing) = existing else {
            return Repair {
                statements: vec![self.create(dialect)],
                missing: self.columns.clone(),
                ..Repair::default()
            };
        };
        let (mut repair, table) = (Repair::default(), dialect.table(&self.name));
        let find = |name: &String| existing.get(name).or_else(|| existing.get(&name.to_lowercase()));
        let is_own = |name: &str| name.starts_with("_airbyte_") || name.starts_with("_ab_") || name == ROOT_ID;
        let own: Vec<_> = self.columns.iter().filter(|column| is_own(&column.name)).collect();
        repair.is_foreign = !existing.is_empty() && !own.is_empty() && own.iter().all(|it| find(&it.name).is_none());
        let drop = |name| format!("ALTER TABLE {table} DROP COLUMN {}", dialect.quote(name));
        let rename =
            |from, to| format!("ALTER TABLE {table} RENAME COLUMN {} TO {}", dialect.quote(from), dialect.quote(to));
        repair.statements.extend(self.retired.iter().filter(|name| find(name).is_some()).map(|name| drop(name)));
        for column in &self.columns {
            let names = [&column.name].into_iter().chain(&column.former_names);
            let Some((name, found)) = names.filter_map(|name| Some((name, find(name)?))).next() else {
                repair.missing.push(column.clone());
                continue;
            };
            if *name != column.name {
                repair.statements.push(rename(name, &column.name));
            }
            let is = |sql_type| found.eq_ignore_ascii_case(&dialect.type_name(sql_type));
            if is(column.sql_type) {
                continue;
            } else if narrower_types(column.sql_type).into_iter().any(is) {
                repair.widens = true;
                repair.statements.push(dialect.change_type(self, &column.name, column.sql_type));
            } else if column.is_chosen {
                let aside = column.set_aside_as.as_ref().map(|aside| rename(&column.name, aside));
                let replacement = dialect.replace_column(self, column).or(aside);
                repair.statements.push(replacement.unwrap_or_else(|| drop(&column.name)));
                repair.missing.push(column.clone());
            } else {
                repair.altered = Some(column.name.clone());
            }
        }
        repair.changes_columns = !repair.statements.is_empty();
        let definitions: Vec<_> = repair.missing.iter().map(|column| column.definition(dialect)).collect();
        repair.statements.extend(dialect.add_columns(&self.name, &definitions));
        repair
    }
}

/// The types that a column of this type may have had earlier.
fn narrower_types(sql_type: SqlType) -> Vec<SqlType> {
    match sql_type {
        SqlType::Double | SqlType::Key => vec![SqlType::Long],
        SqlType::Decimal(Digits { whole, scale }) => {
            let fewer_whole = (0..whole.min(80)).map(|whole| Digits { whole, scale: 0 });
            let fewer_scale = (0..scale.min(80)).map(|scale| Digits { whole: 0, scale });
            fewer_whole.chain(fewer_scale).map(SqlType::Decimal).collect()
        }
        _ => Vec::new(),
    }
}

impl ColumnDef {
    pub(super) fn new(name: &str, sql_type: SqlType, serial: Serial) -> Self {
        Self { name: name.to_owned(), sql_type, serial, is_chosen: false, former_names: Vec::new(), set_aside_as: None }
    }

    fn definition(&self, dialect: &dyn Dialect) -> String {
        format!("{} {}", dialect.quote(&self.name), dialect.column_type(self.sql_type))
    }
}

/// Child rows carry their document's partition value, so one set of bounds serves every table.
pub(super) fn partition_def(layout: &Layout, table: TableId) -> PartitionDef {
    let Partition::Field { column, kind, granularity } = &layout.partition else {
        return PartitionDef { column: BUCKET.to_owned(), scheme: Scheme::Buckets };
    };
    let sql_type = match kind {
        Kind::Date => SqlType::Date,
        Kind::LocalTimestamp => SqlType::LocalTimestamp,
        _ => SqlType::Timestamp,
    };
    let column = if table == ROOT_TABLE { column } else { PARTITION_VALUE };
    PartitionDef { column: column.to_owned(), scheme: Scheme::Time(sql_type, *granularity) }
}

impl Planner<'_> {
    /// Engines write rows in this order of columns.
    pub fn raw_table(&self) -> TableDef {
        let columns = [
            (RAW_ID, SqlType::RowId),
            (EXTRACTED_AT, SqlType::Timestamp),
            (GENERATION_ID, SqlType::Long),
            (LOAD, SqlType::Long),
            (LINE, SqlType::Long),
            (DELETED, SqlType::Bool),
            (PART, SqlType::Text),
            (KEY, SqlType::Key),
            (POSITION, SqlType::Key),
            (META, SqlType::Text),
            (DATA, SqlType::Text),
            (CLEANED, SqlType::Text),
        ];
        let writer = self.dialect.lands_apart().then_some((WRITER, SqlType::Text));
        let offset = self.dialect.partitioner().map(|_| (OFFSET, SqlType::Long));
        let columns: Vec<_> = columns.into_iter().chain(writer).chain(offset).collect();
        let partition = PartitionDef { column: LOAD.to_owned(), scheme: Scheme::Loads };
        let name = TableName { dataset: raw_dataset(self.dataset), name: raw_table_name(self.schema.name()) };
        TableDef::fixed(name, &columns).stored(Some(partition), &[LOAD])
    }

    pub fn create_raw_table(&self) -> Vec<String> {
        if self.dialect.takes_typed_rows() {
            return Vec::new();
        }
        let raw = self.raw_table();
        [vec![raw.create(self.dialect)], self.dialect.index(&raw.name, LOAD, Lookup::Range)].concat()
    }

    /// Follows the statements that create a table, on an engine that needs it.
    pub fn set_replica_identity(&self) -> Option<String> {
        self.dialect.set_replica_identity(self.dataset, &raw_dataset(self.dataset))
    }

    /// The key and position of each row that was deleted, so that a replay cannot bring it back.
    pub(super) fn tombstones(&self) -> TableDef {
        let mut columns = vec![(KEY, SqlType::Key), (POSITION, SqlType::Key)];
        columns.extend(self.dialect.partitioner().map(|_| (BUCKET, SqlType::Long)));
        let partition = PartitionDef { column: BUCKET.to_owned(), scheme: Scheme::Buckets };
        TableDef::fixed(self.raw_dataset_name("_ab_deleted_"), &columns).stored(Some(partition), &[KEY])
    }

    /// The tables that a merge writes.
    pub fn merged_tables(&self) -> Vec<TableDef> {
        let mut tables: Vec<_> = self.schema.table_ids().map(|table| self.final_definition(table)).collect();
        if self.schema.has_deletes {
            let mut tombstones = self.tombstones();
            tombstones.columns.iter_mut().for_each(|column| column.serial = Serial::MAX);
            tables.push(tombstones);
        }
        tables
    }

    pub fn final_definition(&self, id: TableId) -> TableDef {
        let (table, key) = (self.schema.table(id), &self.schema.key);
        let ours = |name: &str, sql_type| ColumnDef::new(name, sql_type, table.serial);
        let mut columns = Vec::new();
        if id == ROOT_TABLE {
            columns.push(ours(key.column(), key.sql_type()));
        } else {
            columns.push(ours(ROOT_ID, key.sql_type()));
            let levels_above = (1..self.schema.lineage(id).len()).rev();
            columns.extend(levels_above.map(|levels| ours(&names::parent_index(levels), SqlType::Long)));
            columns.push(ours(INDEX, SqlType::Long));
        }
        columns.extend(self.schema.columns_of(id).map(|(_, field)| ColumnDef {
            is_chosen: field.is_chosen,
            former_names: field.former_names.clone(),
            ..ColumnDef::new(&field.name, field.sql_type(), field.serial)
        }));
        // A copy is as old as what it repeats, so one that is missing from older rows is filled by a rebuild.
        columns.extend(self.schema.copies(id).map(|(copy, of)| ColumnDef {
            is_chosen: of.is_chosen,
            ..ColumnDef::new(&copy.name, of.sql_type(), of.serial.max(table.serial))
        }));
        let computed = self.schema.computed.iter().filter(|_| id == ROOT_TABLE);
        columns.extend(
            computed.map(|it| ColumnDef { is_chosen: true, ..ColumnDef::new(&it.name, it.sql_type(), Serial::MAX) }),
        );
        columns.extend(self.schema.overflow_of(id).map(|serial| ColumnDef::new(OVERFLOW, SqlType::Json, serial)));
        columns.push(ours(RAW_ID, SqlType::RowId));
        if id == ROOT_TABLE {
            columns.extend([
                ours(EXTRACTED_AT, SqlType::Timestamp),
                ours(META, SqlType::Json),
                ours(GENERATION_ID, SqlType::Long),
                ours(MERGED_AT, SqlType::Timestamp),
                ours(POSITION, SqlType::Key),
            ]);
        }
        let partition = self.partition_of(id);
        columns.extend(partition.as_ref().and_then(|partition| match partition.scheme {
            Scheme::Time(sql_type, _) => (id != ROOT_TABLE).then(|| ours(&partition.column, sql_type)),
            _ => Some(ours(&partition.column, SqlType::Long)),
        }));
        let chosen = self.schema.layout.iter().flat_map(|layout| &layout.cluster_by).map(String::as_str);
        let cluster_by = if id == ROOT_TABLE { chosen.chain([key.column()]).collect() } else { vec![ROOT_ID] };
        let retired = if id == ROOT_TABLE { self.schema.retired.clone() } else { Vec::new() };
        TableDef { name: self.final_name(id), columns, retired, storage: Storage::default() }
            .stored(partition, &cluster_by)
    }

    pub(super) fn partition_of(&self, table: TableId) -> Option<PartitionDef> {
        self.schema.layout.as_ref().map(|layout| partition_def(layout, table))
    }

    /// The tables that a deduplicating merge searches by key, each with that column.
    fn keyed_tables(&self) -> impl Iterator<Item = (TableName, &'static str)> {
        let root = (self.final_name(ROOT_TABLE), self.schema.key.column());
        let children = self.child_ids().map(|table| (self.final_name(table), ROOT_ID));
        [root].into_iter().chain(children).chain(self.schema.has_deletes.then(|| (self.tombstones().name, KEY)))
    }

    /// Best run after a first load, when building an index costs far less than having kept it.
    pub fn key_indexes(&self) -> Vec<String> {
        let lookup = if self.schema.key.has_long_keys { Lookup::LongEquality } else { Lookup::Range };
        let history = self.history_tables().into_iter().take(1).map(|table| (table.name, self.schema.key.column()));
        self.keyed_tables()
            .chain(history)
            .flat_map(|(table, column)| self.dialect.index(&table, column, lookup))
            .collect()
    }

    pub fn analyze_keys(&self) -> Vec<String> {
        let analyze = |(table, column)| self.dialect.analyze(&self.dialect.table(&table), column);
        self.keyed_tables().filter_map(analyze).collect()
    }
}
