use std::fs;
use std::io::{self, Write};
use std::net::TcpStream;
use std::os::unix::fs::symlink;

use serde_json::Value;
use tempfile::TempDir;

use crate::server::Process;
use crate::{S3Address, free_port, shared};

/// Trino, the engine that Athena is built on, with a Hive catalog on the shared MinIO. Dropping it stops the server.
pub struct TrinoServer {
    _process: Process,
    port: u16,
    _folder: TempDir,
}

impl TrinoServer {
    pub fn start() -> io::Result<Self> {
        let (tools, folder, port) = (shared::lake_reader_tools(), TempDir::with_prefix("trino-")?, free_port()?);
        let (home, path) = (tools.folder().join("../opt/trino-server"), |name| folder.path().join(name));
        ["etc/catalog", "plugin"].into_iter().try_for_each(|name| fs::create_dir_all(path(name)))?;
        symlink(home.join("plugin/hive"), path("plugin/hive"))?;
        let server = [
            "node.environment=test\nnode.bind-ip=127.0.0.1\nnode.internal-address=127.0.0.1".to_owned(),
            format!("http-server.http.port={port}\ndiscovery.uri=http://127.0.0.1:{port}"),
        ];
        fs::write(path("etc/config.properties"), server.join("\n"))?;
        let catalog = [
            "connector.name=hive\nhive.metastore=file\nhive.s3.path-style-access=true".to_owned(),
            format!("hive.metastore.catalog.dir=file://{}", path("metastore").display()),
            format!("hive.s3.endpoint={}\nhive.s3.signer-type=AWSS3V4SignerType", shared::s3().url()),
            format!("hive.s3.aws-access-key={}", S3Address::ACCESS_KEY),
            format!("hive.s3.aws-secret-key={}", S3Address::SECRET_KEY),
        ];
        fs::write(path("etc/catalog/hive.properties"), catalog.join("\n"))?;

        let mut java = tools.command("java");
        java.args(["-Xmx2g", "-XX:TieredStopAtLevel=1", "-Duser.timezone=UTC", "-Dconfig=etc/config.properties"]);
        java.arg("-cp").arg(home.join("lib/*")).arg("io.trino.server.TrinoServer");
        java.current_dir(&folder).env("AWS_EC2_METADATA_DISABLED", "true");
        let mut process = Process::start(java, folder.path())?;
        process.wait_until("Trino has a worker", || query(port, "SELECT * FROM system.runtime.nodes").is_ok())?;
        query(port, "CREATE SCHEMA lake")?;
        Ok(Self { _process: process, port, _folder: folder })
    }

    /// Runs a statement in the schema `hive.lake`, and gives its rows as lines like `1|a|NULL`.
    pub fn query(&self, sql: &str) -> Vec<String> {
        query(self.port, sql).unwrap_or_else(|error| panic!("{error}\n{sql}"))
    }
}

fn query(port: u16, sql: &str) -> io::Result<Vec<String>> {
    let show = |cell: &Value| match cell {
        Value::Null => "NULL".to_owned(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    let (mut page, mut rows) = (call(port, "POST /v1/statement", sql)?, Vec::new());
    loop {
        let data = page["data"].as_array().into_iter().flatten().filter_map(Value::as_array);
        rows.extend(data.map(|row| row.iter().map(show).collect::<Vec<_>>().join("|")));
        match (page["error"]["message"].as_str(), page["nextUri"].as_str()) {
            (Some(message), _) => return Err(io::Error::other(message)),
            (None, Some(next)) => page = call(port, &format!("GET {next}"), "")?,
            (None, None) => return Ok(rows),
        }
    }
}

fn call(port: u16, request: &str, body: &str) -> io::Result<Value> {
    let mut socket = TcpStream::connect(("127.0.0.1", port))?;
    let session = "X-Trino-User: test\r\nX-Trino-Catalog: hive\r\nX-Trino-Schema: lake";
    write!(socket, "{request} HTTP/1.0\r\n{session}\r\nContent-Length: {}\r\n\r\n{body}", body.len())?;
    let reply = io::read_to_string(socket)?;
    Ok(serde_json::from_str(reply.split_once("\r\n\r\n").unwrap_or_default().1)?)
}
