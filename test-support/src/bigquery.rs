use std::io;
use std::net::{Ipv4Addr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::server::Process;
use crate::{Tools, free_port};

/// The `local-bigquery` emulator on loopback. Dropping it stops the server and deletes its data.
pub struct BigQueryServer {
    _process: Process,
    port: u16,
    folder: TempDir,
}

impl BigQueryServer {
    /// `tools` is the Python environment of `test-support/bigquery/requirements.txt`.
    pub fn start(tools: &Tools) -> io::Result<Self> {
        let (port, folder) = (free_port()?, TempDir::with_prefix("bigquery-")?);
        let mut command = script(tools, "emulator.py");
        command.arg(port.to_string()).arg(folder.path());
        let mut process = Process::start(command, folder.path())?;
        process
            .wait_until("the BigQuery emulator listens", || TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok())?;
        Ok(Self { _process: process, port, folder })
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// The object `gs://BUCKET/KEY` is the file `BUCKET/KEY` in this folder.
    pub fn gcs_folder(&self) -> PathBuf {
        self.folder.path().join("gcs")
    }
}

/// The `warehouse` settings that make `destination-warehouse` write to an emulator on this port.
pub fn bigquery_settings(port: u16) -> Value {
    json!({
        "type": "bigquery",
        "project_id": "local",
        "dataset_location": "US",
        "endpoint": format!("http://127.0.0.1:{port}"),
        "access_token": "local-test-token",
    })
}

/// Google's analyzer. It reads the cases that `analyzer.py` describes, and prints each fault.
pub fn bigquery_analyzer(tools: &Tools) -> Command {
    script(tools, "analyzer.py")
}

fn script(tools: &Tools, name: &str) -> Command {
    let mut command = tools.command("python");
    command.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("bigquery").join(name));
    command
}
