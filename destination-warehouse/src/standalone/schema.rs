//! `schema`: what a sync would make of the documents. It writes nothing.

use std::collections::HashMap;

use airbyte_protocol::Failure;
use serde::Serialize;
use serde_json::json;
use warehouse_sql::names::TableNames;
use warehouse_sql::observe::Observer;
use warehouse_sql::observe::cells::{self, Visitor};
use warehouse_sql::plan::Planner;
use warehouse_sql::schema::{ROOT_TABLE, Rules, Schema, Serial, SqlType, TableId};

use super::Common;
use super::books;
use super::console::{printable, table};
use super::source::Item;
use crate::engine::Connection;
use crate::stream::{self, Target};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    common: Common,
    /// How many documents of each collection to look at
    #[arg(long, value_name = "DOCUMENTS", default_value_t = 10_000)]
    sample: u64,
    /// Look at every document
    #[arg(long, conflicts_with = "sample")]
    full: bool,
}

#[derive(Serialize)]
struct Field {
    path: String,
    #[serde(rename = "type")]
    kind: String,
    /// How many of the table's rows have a value of this type, and how many rows it has.
    values: u64,
    rows: u64,
    table: String,
    column: String,
}

#[derive(Default)]
struct Counts {
    rows: HashMap<usize, u64>,
    cells: HashMap<Serial, u64>,
}

impl Visitor for Counts {
    fn row(&mut self, table: TableId, _: &[i64]) {
        *self.rows.entry(table.0).or_default() += 1;
    }

    fn cell(&mut self, _: &[i64], column: Serial, _: SqlType, _: &str) {
        *self.cells.entry(column).or_default() += 1;
    }
}

pub fn run(options: &Options) -> Result<(), Failure> {
    let (console, pipeline) = options.common.open()?;
    let catalog = pipeline.catalog()?;
    let warehouse = pipeline.destination.warehouse.open()?;
    let (dialect, synced) = (warehouse.dialect(), books::read(&mut Connection::open(warehouse.as_ref())?, &pipeline)?);
    let mut results = Vec::new();
    for configured in &catalog.streams {
        let target = Target::new(configured, &pipeline.destination, warehouse.default_schema())?;
        let neighbours = synced.iter().filter(|it| it.dataset == target.dataset).map(|it| &it.schema);
        let table_names = TableNames::new(neighbours.flat_map(Schema::table_names).cloned());
        let stored = synced.iter().find(|it| it.id == target.id).map(|it| it.schema.clone());
        let mut schema = stored.unwrap_or_else(|| target.new_schema(&table_names));
        // Files of whole records have no columns, so those of Parquet are shown.
        let rules = Rules { limits: dialect.limits(), ..target.rules(warehouse.as_ref(), &table_names) };
        schema.freeze(false);
        schema.apply_overrides(rules).and_then(|_| schema.adopt_computed(rules)).map_err(Failure::config)?;
        let mut observer = Observer::new(&mut schema, &target.contract, rules);
        let (mut counts, mut documents) = (Counts::default(), 0);
        pipeline.source().read_whole([configured])?.for_each(|item| {
            if let Item::Record(record) = item {
                let json = record.data;
                let observed = observer.observe(&mut schema, json).map_err(stream::unreadable)?;
                cells::visit(&schema, observed.cleaned.as_deref().unwrap_or(json), &mut counts)
                    .map_err(stream::unreadable)?;
                documents += 1;
            }
            Ok(options.full || documents < options.sample)
        })?;

        let fields = fields(&schema, &counts);
        let planner = Planner::new(dialect, &target.dataset, &schema);
        let tables = planner.merged_tables().into_iter().filter(|table| table.name.dataset == target.dataset);
        let ddl: Vec<_> = tables.map(|table| table.create(dialect) + ";").collect();
        let header = ["field", "type", "occurs", "column"].map(String::from);
        let listing = table(&[vec![header.into()], fields.iter().map(line).collect()].concat());
        console.say(format!(
            "{}, from {}:\n\n{listing}\n\n{}\n",
            target.id,
            stream::count(documents, "document"),
            ddl.join("\n")
        ));
        results.push(json!({"stream": target.id.to_string(), "documents": documents, "fields": fields, "ddl": ddl}));
    }
    console.conclude(&json!({"streams": results}));
    Ok(())
}

fn fields(schema: &Schema, counts: &Counts) -> Vec<Field> {
    let rows = |table: TableId| counts.rows.get(&table.0).copied().unwrap_or(0);
    let mut fields = Vec::new();
    if let (true, Some(kind)) = (schema.key.is_id, schema.key.pinned) {
        let (column, rows) = (schema.key.column().to_owned(), rows(ROOT_TABLE));
        fields.push(Field {
            path: column.clone(),
            kind: kind.to_string(),
            values: rows,
            rows,
            table: schema.name().into(),
            column,
        });
    }
    for table in schema.table_ids() {
        for (id, node) in schema.nodes_of(table).filter(|(id, _)| !cells::is_about_change(schema, *id)) {
            fields.extend(node.columns().map(|column| Field {
                path: schema.dotted_path(id),
                kind: column.kind.to_string(),
                values: counts.cells.get(&column.serial).copied().unwrap_or(0),
                rows: rows(table),
                table: schema.table(table).name.clone(),
                column: column.name.clone(),
            }));
        }
    }
    fields
}

fn line(field: &Field) -> Vec<String> {
    let share = format!("{} of {}", field.values, field.rows);
    vec![printable(&field.path), field.kind.clone(), share, format!("{}.{}", field.table, field.column)]
}
