//! Sends statements one at a time, as simple queries, and explains what Redshift refuses.

use airbyte_protocol::Failure;
use tokio_postgres::Error;
use warehouse_sql::dialect::Redshift;
use warehouse_sql::plan::ledger::FENCED;

use super::Shared;
use crate::engine::{Row, RowHandler, fenced, postgres, texts};

pub enum Statement {
    Plain(String),
    /// No message may hold one of the secrets.
    Copy {
        sql: String,
        secrets: Vec<String>,
    },
}

pub struct Wire(postgres::Wire);

impl Wire {
    pub fn connect(shared: &Shared) -> Result<Self, Failure> {
        let mut wire = shared.login.connect().map(Self).map_err(reword)?;
        if wire.query("SELECT db_collation()")?.concat() == [Some("case_insensitive".to_owned())] {
            return Err(Failure::config(
                "This database ignores case, so keys that differ only in case would become one row. Use a database \
                 created with COLLATE CASE_SENSITIVE.",
            ));
        }
        Ok(wire)
    }

    pub fn query(&mut self, sql: &str) -> Result<Vec<Row>, Failure> {
        self.0.query(sql).map_err(explain)
    }

    pub fn scan(&mut self, sql: &str, each: &mut RowHandler<'_>) -> Result<(), Failure> {
        // By default a double is printed with only 15 digits.
        self.query("SET extra_float_digits = 2")?;
        self.0.scan(sql, explain, each)
    }

    pub fn run(&mut self, statement: &Statement) -> Result<(), Failure> {
        match statement {
            Statement::Plain(sql) if self.query(sql)?.concat() == [Some(FENCED.to_owned())] => Err(fenced()),
            Statement::Plain(_) => Ok(()),
            Statement::Copy { sql, secrets } => self.0.query(sql).map(drop).map_err(|error| {
                let failure = self.explain_copy(error);
                let message = secrets.iter().fold(failure.message, |message, secret| message.replace(secret, "***"));
                Failure { message, ..failure }
            }),
        }
    }

    fn explain_copy(&mut self, error: Error) -> Failure {
        let Some(refusal) = error.as_db_error().filter(|refusal| !is_passing(refusal)) else { return explain(error) };
        if !refusal.message().contains("load_error") {
            let detail = refusal.detail().unwrap_or_default().lines().map(str::trim);
            let detail: String = detail.filter_map(|line| line.strip_prefix("error:")).collect();
            return Failure::config(format!(
                "Redshift could not load from S3: {} {}. Check that `iam_role` is attached to the cluster and may read \
                 the bucket, and that the region is the bucket's. The records are safe in raw.",
                refusal.message(),
                detail.trim()
            ));
        }
        let found = self.query("ROLLBACK").and_then(|_| self.query(Redshift::LAST_LOAD_ERROR));
        let [column, column_type, reason] = texts(found.unwrap_or_default().concat());
        let cause = match reason.split(['\'', '"', '[']).next().filter(|reason| !reason.is_empty()) {
            // What follows a quotation mark is part of a record.
            Some(reason) => {
                format!("the column {column} ({column_type}): {}", reason.trim_end_matches(", Value ").trim())
            }
            None => refusal.message().to_owned(),
        };
        Failure::system(format!("Redshift refused a row: {cause}. Please report it. The records are safe in raw."))
    }
}

/// 1023 is Redshift's own number for a transaction that must be run again.
fn is_passing(refusal: &tokio_postgres::error::DbError) -> bool {
    refusal.message().starts_with("1023") || matches!(refusal.code().code().get(..2), Some("08" | "40" | "57"))
}

fn explain(error: Error) -> Failure {
    match error.as_db_error() {
        Some(refusal) if is_passing(refusal) => {
            Failure::transient(format!("Redshift says: {}. Check the cluster, then run again.", refusal.message()))
        }
        Some(refusal) if refusal.code().code() == "2BP01" || refusal.message().contains("used by a view") => {
            Failure::config(format!(
                "A column must widen, and a view stands in the way. Redshift says: {}. Create the views on this \
                 stream's tables WITH NO SCHEMA BINDING. The records are safe in raw.",
                refusal.message()
            ))
        }
        // Redshift gives this code for many errors, with any value in their detail.
        Some(refusal) if refusal.code().code() == "XX000" => {
            Failure::system(format!("Redshift says: {}. The records are safe in raw.", refusal.message()))
        }
        _ => reword(postgres::errors::of_statement(error)),
    }
}

/// The protocol, and so most failures, are those of Postgres.
pub fn reword(failure: Failure) -> Failure {
    let message = failure.message.replace("Postgres", "Redshift").replace(", and the server's pg_hba.conf", "");
    Failure { message, ..failure }
}
