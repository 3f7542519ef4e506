//! Runs `source-mongodb`.

use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};

use airbyte_protocol::catalog::{DestinationSyncMode, Stream, SyncMode};
use airbyte_protocol::input::{self, Message, Reader, Record, State};
use airbyte_protocol::{ConfiguredCatalog, ConfiguredStream, Failure, StreamId, output};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::Deserialize;
use serde_json::Value;

use crate::work_folder::WorkFolder;

const EXECUTABLE: &str = "source-mongodb";

pub struct Source<'a> {
    pub config: &'a Value,
}

/// A running source. Dropping it ends the process.
pub struct Reading {
    child: Child,
    output: ChildStdout,
    is_quiet: bool,
    _files: Option<WorkFolder>,
}

impl Source<'_> {
    pub fn spec() -> Result<Value, Failure> {
        answer(Source { config: &Value::Null }.start(&["spec".as_ref()], None)?, "spec")
    }

    pub fn check(&self) -> Result<(), Failure> {
        let status =
            answer(self.start(&["check", "--config", "/dev/stdin"].map(Path::new), None)?, "connectionStatus")?;
        if status["status"] == "SUCCEEDED" {
            return Ok(());
        }
        Err(status["message"].as_str().map_or_else(mismatch, Failure::config))
    }

    pub fn discover(&self) -> Result<Vec<Stream>, Failure> {
        let catalog = answer(self.start(&["discover", "--config", "/dev/stdin"].map(Path::new), None)?, "catalog")?;
        Vec::deserialize(&catalog["streams"]).map_err(|_| mismatch())
    }

    /// The keys that cut a collection into this many shards, in Extended JSON.
    pub fn split(&self, stream: &StreamId, shards: u32) -> Result<Vec<String>, Failure> {
        let (stream, shards) = (format!("--stream={stream}"), format!("--shards={shards}"));
        let cuts =
            answer(self.start(&["split", "--config", "/dev/stdin", &stream, &shards].map(Path::new), None)?, "cuts")?;
        Vec::deserialize(cuts).map_err(|_| mismatch())
    }

    /// `states` are state objects, as JSON.
    pub fn read(&self, catalog: &ConfiguredCatalog, states: &[&str]) -> Result<Reading, Failure> {
        let files = WorkFolder::new()?;
        let [catalog_file, state_file] = ["catalog.json", "state.json"].map(|name| files.path().join(name));
        std::fs::write(&catalog_file, serde_json::json!(catalog).to_string()).map_err(Failure::no_disk)?;
        std::fs::write(&state_file, format!("[{}]", states.join(","))).map_err(Failure::no_disk)?;
        let [read, config, stdin, with_catalog, with_state] =
            ["read", "--config", "/dev/stdin", "--catalog", "--state"].map(Path::new);
        self.start(&[read, config, stdin, with_catalog, &catalog_file, with_state, &state_file], Some(files))
    }

    /// Every document of these streams, whatever their modes.
    pub fn read_whole<'s>(&self, streams: impl IntoIterator<Item = &'s ConfiguredStream>) -> Result<Reading, Failure> {
        let (sync_mode, destination_sync_mode) = (SyncMode::FullRefresh, DestinationSyncMode::Overwrite);
        let streams = streams.into_iter().map(|it| ConfiguredStream { sync_mode, destination_sync_mode, ..it.clone() });
        let mut config = self.config.clone();
        for settings in config["streams"].as_array_mut().into_iter().flatten().filter_map(Value::as_object_mut) {
            settings.shift_remove("skip_history_until");
        }
        Source { config: &config }.read(&ConfiguredCatalog { streams: streams.collect() }, &[])
    }

    /// The config goes through a pipe, so that its secrets are never in a file or a command line.
    fn start(&self, arguments: &[&Path], files: Option<WorkFolder>) -> Result<Reading, Failure> {
        let mut command = Command::new(executable());
        // In a group of its own, it misses the terminal's Ctrl-C, and stops when this process says so.
        command.args(arguments).process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn().map_err(|error| {
            Failure::config(format!("Cannot run {EXECUTABLE}: {error}. Install it beside this program or on PATH."))
        })?;
        let (Some(mut input), Some(output)) = (child.stdin.take(), child.stdout.take()) else { return Err(mismatch()) };
        // If it has already ended, its output says why.
        let _ = input.write_all(self.config.to_string().as_bytes());
        Ok(Reading { child, output, is_quiet: false, _files: files })
    }
}

fn executable() -> PathBuf {
    let beside = std::env::current_exe().map(|own| own.with_file_name(EXECUTABLE));
    beside.ok().filter(|path| path.is_file()).unwrap_or(EXECUTABLE.into())
}

/// The payload under `key` of the one message that a command answers with.
fn answer(reading: Reading, key: &str) -> Result<Value, Failure> {
    let text = io::read_to_string(reading).map_err(|_| mismatch())?;
    for line in text.lines() {
        relay(input::parse(line).map_err(|_| mismatch())?)?;
    }
    let payload = |line| serde_json::from_str::<Value>(line).ok()?.get_mut(key).map(Value::take);
    text.lines().find_map(payload).ok_or_else(mismatch)
}

fn relay(message: Message<'_>) -> Result<(), Failure> {
    match message {
        Message::Error(failure) => return Err(Failure { stream: None, ..failure }),
        Message::Log { level, message } if level == "WARN" => output::warn(message),
        _ => {}
    }
    Ok(())
}

/// What a command other than `sync` looks at.
pub enum Item<'a> {
    Record(Record<'a>),
    State(State),
}

impl Reading {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Drops the warnings, which would be about settings that the user never wrote.
    pub fn quietly(mut self) -> Self {
        self.is_quiet = true;
        self
    }

    /// Hands over records and states for as long as `each` says true. Fails unless the source succeeds.
    pub fn for_each(mut self, mut each: impl FnMut(Item<'_>) -> Result<bool, Failure>) -> Result<(), Failure> {
        let mut reader = Reader::new(&mut self.output);
        while let Some(message) = reader.next_message()? {
            let goes_on = match message {
                Message::Record(record) => each(Item::Record(record))?,
                Message::State(state) => each(Item::State(state))?,
                Message::Log { .. } if self.is_quiet => true,
                other => relay(other).map(|()| true)?,
            };
            if !goes_on {
                return Ok(());
            }
        }
        match self.child.wait() {
            Ok(status) if status.success() => Ok(()),
            _ => Err(Failure::transient(format!("{EXECUTABLE} was stopped before it finished. Run again."))),
        }
    }
}

/// Asks a source to print its states and end.
pub fn ask_to_stop(process: u32) {
    let _ = i32::try_from(process).map(|id| kill(Pid::from_raw(id), Signal::SIGTERM));
}

impl Read for Reading {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.output.read(buffer)
    }
}

impl Drop for Reading {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn mismatch() -> Failure {
    Failure::system(format!("{EXECUTABLE} gave no usable answer. Install the same version of both programs."))
}
