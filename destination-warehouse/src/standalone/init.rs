//! `init`: a pipeline file to start from.

use std::fmt::Write;

use airbyte_protocol::Failure;
use airbyte_protocol::catalog::Stream;
use record_format::declared::Declared;
use serde_json::Value;
use warehouse_sql::names::{self, Naming};

use super::console::Console;
use super::pipeline;
use super::references::{self, Proposal};
use super::source::Source;

#[derive(clap::Args)]
pub struct Options {
    /// A connection string that names a database
    #[arg(required_unless_present = "json_schema")]
    connection_string: Option<String>,
    /// Print the JSON Schema of pipeline files instead, for an editor
    #[arg(long, conflicts_with = "connection_string")]
    json_schema: bool,
    /// Make it a migration to relational tables in Postgres
    #[arg(long, conflicts_with = "json_schema")]
    relational: bool,
}

const DESTINATION: &str = "\
destination:
  warehouse:
    type: duckdb
    path: warehouse.duckdb
  # warehouse:
  #   type: postgres
  #   host: localhost
  #   database: analytics
  #   username: loader
  #   password: ${POSTGRES_PASSWORD}
  # surrogate_keys: true  # In Postgres: integer ids, and foreign keys for `references`.";

const RELATIONAL_DESTINATION: &str = "\
destination:
  warehouse:
    type: postgres
    host: ${PGHOST}
    port: ${PGPORT}
    database: ${PGDATABASE}
    username: ${PGUSER}
    password: ${PGPASSWORD}
  surrogate_keys: true";

const COLLECTIONS: &str = "\
# The first entry that matches counts, and a name may hold *. A new collection needs no entry.
# Modes: dedup, append, overwrite, append_copies, skip.
collections:";

pub fn run(options: &Options) -> Result<(), Failure> {
    let console = Console::install(false);
    let Some(connection_string) = &options.connection_string else {
        console.say(format!("{:#}", pipeline::json_schema()?));
        return Ok(());
    };
    let config = pipeline::source_for(connection_string)?;
    let streams = Source { config: &config }.discover()?;
    // The file will be shared, and a log-in or an option can be a secret.
    let address = if connection_string.contains(['@', '?']) {
        "${MONGODB_URI}  # Set this variable to the connection string.".to_owned()
    } else {
        quote(connection_string)
    };
    let destination = if options.relational { RELATIONAL_DESTINATION } else { DESTINATION };
    let mut text = format!(
        "# Run it with: destination-warehouse sync FILE\n\
         source:\n  database_config:\n    cluster_type: SELF_MANAGED_REPLICA_SET\n    connection_string: {address}\n    \
         databases: {}\n\n{destination}\n\n{COLLECTIONS}",
        config["database_config"]["databases"]
    );
    let proposals = references::propose(&config, &streams)?;
    for stream in &streams {
        describe(stream, options.relational, &mut text);
        suggest(proposals.get(&stream.name).map_or(&[], Vec::as_slice), options.relational, &mut text);
    }
    console.say(text);
    Ok(())
}

fn describe(stream: &Stream, is_relational: bool, text: &mut String) {
    let fields = Declared::properties(&stream.json_schema);
    let dates = fields.iter().filter(|(name, declared)| **declared == Declared::Date && !name.starts_with("_ab_"));
    let cursor = dates
        .map(|(name, _)| name)
        .max_by_key(|name| ["updat", "modif"].iter().any(|it| name.to_lowercase().contains(it)));
    let _ = write!(text, "\n  - name: {}", quote(&stream.name));
    let _ = match (&stream.default_cursor_field, cursor) {
        _ if is_relational && stream.source_defined_primary_key.is_none() => {
            write!(text, "\n    mode: skip  # It has no key.")
        }
        (Some(_), _) => write!(text, "\n    mode: dedup  # Inserts, updates and deletes, by change streams."),
        (None, None) => write!(text, "\n    mode: overwrite  # It has no change streams."),
        (None, Some(cursor)) => write!(
            text,
            "\n    mode: overwrite  # It has no change streams. To read only what changed, and miss deletes:\n    \
             # mode: dedup\n    # cursor: {}",
            quote(cursor)
        ),
    };
}

/// Without `is_relational` they are comments.
fn suggest(proposals: &[Proposal], is_relational: bool, text: &mut String) {
    let start = if is_relational { "\n    " } else { "\n    # " };
    if !proposals.is_empty() {
        let _ = write!(text, "{start}destination:{start}  references:");
    }
    for Proposal { field, parent, found, sampled } in proposals {
        // A field that refers to several collections needs a column for each.
        let is_shared = proposals.iter().any(|other| other.field == *field && other.parent != *parent);
        let column = is_shared.then(|| names::fit(&Naming::Native.spell(&format!("{field}_{parent}_id"))));
        let column = column.map(|name| format!(", column: {}", quote(&name))).unwrap_or_default();
        let entry = format!("{{field: {}, stream: {}{column}}}", quote(field), quote(parent));
        let _ = write!(text, "{start}    - {entry}  # {found} of {sampled} sampled ids found.");
    }
}

/// A JSON string is a YAML string.
fn quote(text: &str) -> String {
    Value::from(text.replace("${", "$${")).to_string()
}
