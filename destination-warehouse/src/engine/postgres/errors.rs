//! Postgres errors as failures. The codes are those of the manual's appendix A.

use std::error::Error as _;

use airbyte_protocol::Failure;
use tokio_postgres::Error;
use tokio_postgres::error::DbError;
use warehouse_sql::plan::ledger::FENCED;

pub fn of_statement(error: Error) -> Failure {
    match error.as_db_error() {
        Some(refusal) => of_refusal(refusal),
        None => Failure::transient(format!(
            "Lost the connection to Postgres: {}. Check the server, then run again.",
            cause(&error)
        )),
    }
}

pub fn of_connect(error: &Error, address: &str) -> Failure {
    let cause = cause(error);
    let is_tls = error.to_string().contains("TLS");
    let is_network = error
        .source()
        .and_then(|source| source.downcast_ref::<std::io::Error>())
        .is_some_and(|io| io.kind() != std::io::ErrorKind::InvalidData);
    match error.as_db_error() {
        Some(refusal) => of_refusal(refusal),
        None if is_network || error.is_closed() => unreachable(address, &cause),
        None if is_tls => Failure::config(format!(
            "Cannot secure the connection to Postgres at {address}: {cause}. {}",
            if cause.contains("mismatch") {
                "Connect by a name in the server's certificate, or reissue it with `-addext subjectAltName=DNS:HOST`, \
                 or `IP:ADDRESS`. The mode verify-ca checks no name."
            } else {
                "Give the server's authority as `ssl_mode.ca_certificate` with the mode verify-full, or choose another \
                 `ssl_mode`."
            }
        )),
        None => {
            Failure::config(format!("Cannot log in to Postgres at {address}: {cause}. Check `port` and `password`."))
        }
    }
}

pub fn unreachable(address: &str, cause: &str) -> Failure {
    Failure::transient(format!(
        "Cannot reach Postgres at {address}: {cause}. Check `host` and `port`, and that the server is running and \
         accepts connections from here."
    ))
}

fn cause(error: &Error) -> String {
    error.source().map_or_else(|| error.to_string(), ToString::to_string)
}

fn of_refusal(refusal: &DbError) -> Failure {
    let (code, message) = (refusal.code().code(), refusal.message());
    // Our own procedures are inline blocks. A user's can quote a record under any code.
    let is_users = |context: &str| context.contains("SQL function") && !context.contains("inline_code_block");
    let says = |cure: &str| match refusal.where_().is_some_and(is_users) {
        true => format!("Postgres reported the error {code} in a trigger or function of yours. {cure}"),
        false => format!("Postgres says: {message}. {cure}"),
    };
    match (code, &code[..2.min(code.len())]) {
        _ if message == FENCED => crate::engine::fenced(),
        (_, "28") => {
            Failure::config(says("Check `username`, `password` and `ssl_mode`, and the server's pg_hba.conf."))
        }
        ("3D000", _) => Failure::config(says("Create it, or correct `database`.")),
        ("42501", _) if message.contains("to create the schema") => Failure::config(says(
            "Create it and grant the user USAGE and CREATE on it, or grant CREATE on the database.",
        )),
        ("42501", _) if message.contains("for schema") => {
            Failure::config(says("Grant the user USAGE and CREATE on it."))
        }
        // The detail lists the dependent objects by name.
        ("2BP01", _) => {
            let dependents = refusal.detail().unwrap_or_default().replace('\n', "; ");
            Failure::config(says(&format!("Change or drop them: {dependents}.")))
        }
        ("42501", _) => Failure::config(says(
            "The user needs TEMPORARY on the database, and must own the tables and any view on a column that widens.",
        )),
        ("25006", _) => Failure::config(says("Point `host` at the primary server.")),
        ("53100", _) => Failure::system(says("Free some disk space, then run again.")),
        ("53200", _) if refusal.hint().is_some_and(|hint| hint.contains("max_locks_per_transaction")) => {
            Failure::config(says("Raise the server's `max_locks_per_transaction`."))
        }
        ("55000", _) if message.contains("replica identity") => {
            Failure::config(says("Give that table REPLICA IDENTITY FULL, or leave it out of the publication."))
        }
        ("55P03", _) => Failure::transient(says("End the long transaction that holds this stream's tables.")),
        ("25P03", _) | (_, "08" | "40" | "53" | "57" | "58") => {
            Failure::transient(says("Check the server, then run again."))
        }
        (_, "42" | "0A" | "2B" | "3F" | "54") => Failure::config(says(
            "If a view or a constraint of yours on this stream's tables stands in the way, change or drop it.",
        )),
        // The rest can quote a record.
        (_, "23") => Failure::config(format!(
            "The constraint {} on the table {} refused a change. Remove it: these tables mirror the source.",
            refusal.constraint().or(refusal.column()).unwrap_or_default(),
            refusal.table().unwrap_or_default()
        )),
        _ => Failure::system(format!("Postgres reported the error {code}. Its log has the details. Raw data is safe.")),
    }
}
