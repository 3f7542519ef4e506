use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::Value;

use super::Bucket;
use crate::network::listen;
use crate::{PostgresAddress, S3Address, shared};

const MAX_LINE_BYTES: usize = 4_000_000;
/// What Postgres would run, and Redshift's documentation does not allow.
const NOT_IN_REDSHIFT: [&str; 12] = [
    "ADD COLUMN IF NOT EXISTS",
    "AS staged WHERE EXISTS",
    "COLLATE",
    "CREATE INDEX",
    "CURRENT_TIMESTAMP",
    "DISTINCT ON",
    "DO '",
    "jsonb",
    "MERGE INTO",
    "ON CONFLICT",
    "SET LOCAL",
    "TRUNCATE ",
];

/// The shared Postgres behind a relay that stands in for `COPY` and drops the table attributes. All else runs as sent.
pub struct RedshiftStandIn {
    pub bucket: Bucket,
    port: u16,
    script: Arc<Mutex<Script>>,
}

#[derive(Default)]
struct Script {
    statements: Vec<String>,
    copy_error: Option<String>,
    commits_to_cut: usize,
}

impl RedshiftStandIn {
    pub fn start() -> Self {
        let (bucket, script) = (Bucket::create(), Arc::default());
        let relay = Relay { bucket: bucket.clone(), script: Arc::clone(&script) };
        Self { bucket, port: listen(move |client| relay.serve(client)), script }
    }

    /// The config's `warehouse`.
    pub fn config(&self) -> Value {
        let mut config = PostgresAddress { port: self.port }.destination_config()["warehouse"].take();
        (config["type"], config["uploading_method"]) = ("redshift".into(), self.bucket.settings());
        config
    }

    /// Everything that was sent so far, as it was sent.
    pub fn statements(&self) -> Vec<String> {
        self.script.lock().unwrap().statements.clone()
    }

    /// Makes each `COPY` fail with this message, or work again.
    pub fn fail_copies(&self, message: Option<&str>) {
        self.script.lock().unwrap().copy_error = message.map(String::from);
    }

    /// The next commits of a stream happen, and their replies are lost.
    pub fn lose_commit_replies(&self, count: usize) {
        self.script.lock().unwrap().commits_to_cut = count;
    }
}

struct Relay {
    bucket: Bucket,
    script: Arc<Mutex<Script>>,
}

impl Relay {
    fn serve(&self, mut client: TcpStream) -> io::Result<()> {
        let mut server = TcpStream::connect((PostgresAddress::HOST, shared::postgres().port))?;
        server.set_nodelay(true)?;
        let (mut replies, mut to_client) = (server.try_clone()?, client.try_clone()?);
        std::thread::spawn(move || io::copy(&mut replies, &mut to_client).and(to_client.shutdown(Shutdown::Both)));
        let result = self.relay(&mut client, &mut server);
        server.shutdown(Shutdown::Write).and(result)
    }

    fn relay(&self, client: &mut TcpStream, server: &mut TcpStream) -> io::Result<()> {
        // In Redshift's literals, as in those of old Postgres, a backslash is an escape.
        let mut startup = read_body(client)?;
        startup.pop();
        startup.extend(b"standard_conforming_strings\0off\0escape_string_warning\0off\0\0");
        server.write_all(&framed(&[], &startup))?;
        let (mut in_transaction, mut has_lock, mut kind) = (false, false, [0]);
        loop {
            client.read_exact(&mut kind)?;
            let mut body = read_body(client)?;
            if kind == *b"Q" {
                let sql = String::from_utf8_lossy(&body[..body.len() - 1]).into_owned();
                let mut script = self.script.lock().unwrap();
                if sql == "COMMIT" && std::mem::take(&mut has_lock) && script.commits_to_cut > 0 {
                    script.commits_to_cut -= 1;
                    client.shutdown(Shutdown::Both)?;
                }
                has_lock |= sql.starts_with("LOCK ");
                in_transaction = sql == "BEGIN" || (in_transaction && sql != "COMMIT" && sql != "ROLLBACK");
                body = (self.translate(&sql, in_transaction, &script) + "\0").into_bytes();
                script.statements.push(sql);
            }
            server.write_all(&framed(&kind, &body))?;
        }
    }

    fn translate(&self, sql: &str, in_transaction: bool, script: &Script) -> String {
        // The books' rows quote the source's names.
        let code = if sql.contains("_raw\".") {
            sql.split('\'').step_by(2).collect::<Vec<_>>().join("'")
        } else {
            sql.to_owned()
        };
        if let Some(construct) = NOT_IN_REDSHIFT.iter().find(|construct| code.contains(**construct)) {
            return raise(&format!("Redshift has no {construct}"));
        }
        if in_transaction && code.contains(" ALTER COLUMN ") {
            return raise("ALTER TABLE ALTER COLUMN cannot run inside a transaction block");
        }
        if code.starts_with("CREATE TEMP TABLE _ab_typed") && code.contains("time without time zone") {
            return raise("COPY cannot load a TIME column from JSON");
        }
        if let Some(rest) = sql.strip_prefix("COPY ") {
            return script.copy_error.as_deref().map_or_else(|| self.copy(rest), raise);
        }
        if !sql.starts_with("CREATE") && !sql.starts_with("ALTER") {
            let detail = "(SELECT 'n' AS column_name, 'int8' AS column_type, $$Invalid digit, Value 'hunter2', Pos 0$$ \
                          AS error_message, pg_backend_pid() AS session_id, now() AS start_time) AS detail";
            let sql = sql.replace("FROM sys_load_error_detail", &format!("FROM {detail}"));
            return sql.replace("SELECT db_collation()", "SELECT 'case_sensitive'");
        }
        let line = |line: &'_ str| match line.strip_prefix("DISTKEY (") {
            Some(rest) => rest.rsplit_once(')').unwrap().1.to_owned(),
            None => line.replace(" ENCODE ZSTD", "").replace(" ENCODE RAW", ""),
        };
        sql.lines().map(line).collect::<Vec<_>>().join("\n")
    }

    /// Reads the manifest and its files, and inserts their rows.
    fn copy(&self, statement: &str) -> String {
        if !statement.contains(S3Address::SECRET_KEY) && !statement.contains("IAM_ROLE") {
            return raise("S3ServiceException:Access Denied,Status 403");
        }
        let table = statement.split(' ').next().unwrap();
        let key = |url: &str| url.strip_prefix(&format!("s3://{}/", self.bucket.name())).unwrap().to_owned();
        let manifest = self.bucket.json(&key(statement.split('\'').nth(1).unwrap()));
        let entries = manifest["entries"].as_array().unwrap().iter();
        let text: String = entries.map(|entry| self.bucket.text(&key(entry["url"].as_str().unwrap()))).collect();
        if text.lines().any(|line| line.len() > MAX_LINE_BYTES) {
            return raise("The total size of the JSON object exceeds the max limit");
        }
        let mut rows = text.lines().collect::<Vec<_>>().join(",");
        if statement.contains("TIMEFORMAT 'auto'") {
            rows = rows.replace("\"0001-", "\"2001-");
        }
        format!("INSERT INTO {table} SELECT * FROM json_populate_recordset(NULL::{table}, $rows$[{rows}]$rows$)")
    }
}

fn raise(message: &str) -> String {
    format!("DO $do$ BEGIN RAISE '%', $message${message}$message$ USING ERRCODE = '0A000'; END $do$")
}

fn read_body(socket: &mut TcpStream) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    socket.read_exact(&mut length)?;
    let mut body = vec![0; u32::from_be_bytes(length) as usize - 4];
    socket.read_exact(&mut body).map(|()| body)
}

fn framed(kind: &[u8], body: &[u8]) -> Vec<u8> {
    [kind, &(body.len() as u32 + 4).to_be_bytes(), body].concat()
}
