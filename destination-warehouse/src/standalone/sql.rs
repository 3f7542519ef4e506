//! `sql`: what the next merge would run, or a script that does each merge by itself.

use airbyte_protocol::Failure;
use airbyte_protocol::failure::Failures;
use serde_json::json;

use super::console::printable;
use super::maintain::{Parts, on_parts};
use super::source::Item;
use super::{Common, books};
use crate::engine::Connection;
use crate::stream::StreamWriter;
use crate::write::{self, Access};

/// How many documents stand in for a stream that has never been synced.
const SAMPLE: usize = 1_000;

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    common: Common,
    /// Print a script for BigQuery's scheduled queries, which merges raw-only streams and keeps their metatable
    #[arg(long)]
    scheduled: bool,
}

pub fn run(options: &Options) -> Result<(), Failures> {
    let (console, mut pipeline) = options.common.open()?;
    let scheduler = pipeline.destination.warehouse.scheduler().filter(|_| options.scheduled);
    if options.scheduled && scheduler.is_none() {
        return Err(Failure::config("--scheduled is for BigQuery. Elsewhere, have a scheduler run `normalize`.").into());
    }
    let synced = {
        let warehouse = pipeline.destination.warehouse.open()?;
        let mut connection = Connection::open(warehouse.as_ref())?;
        let is_new = !options.scheduled && books::read(&mut connection, &pipeline)?.is_empty();
        if is_new { Vec::new() } else { books::require(&mut connection, &pipeline)? }
    };
    let mut results = Vec::new();
    let mut print = |writer: &mut StreamWriter<'_>, connection: &mut Connection<'_>| {
        let sql = match &scheduler {
            Some(dialect) => writer.script(dialect)?,
            None => writer.explain(connection)?,
        };
        let stream = writer.target.id.to_string();
        console.say(format!("-- {}\n\n{sql}\n", printable(&stream)));
        results.push(json!({"stream": stream, "sql": sql}));
        Ok(())
    };
    let result = if synced.is_empty() {
        let catalog = pipeline.catalog()?;
        write::each_stream(&pipeline.destination, &catalog, Access::Read, |writer, connection| {
            let (id, mut documents) = (&writer.target.id, 0);
            pipeline.source().read_whole(catalog.streams.iter().filter(|it| it.id() == *id))?.for_each(|item| {
                if let Item::Record(record) = item {
                    writer.learn(record.data)?;
                    documents += 1;
                }
                Ok(documents < SAMPLE)
            })?;
            print(writer, connection)
        })
    } else {
        on_parts(&mut pipeline, &synced, Parts::First, Access::Read, &mut print)
    };
    console.conclude(&json!({"streams": results}));
    result
}
