//! Runs the built connectors as a user would. Anything that goes wrong around them is a panic.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use crate::shared;

/// A connector's executable.
#[derive(Clone, Debug)]
pub struct Connector(PathBuf);

impl Connector {
    pub const SOURCE: &str = "source-mongodb";
    pub const DESTINATION: &str = "destination-warehouse";

    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    /// The source under test.
    pub fn source() -> Self {
        Self(shared::executables_directory().join(Self::SOURCE))
    }

    /// The destination under test.
    pub fn destination() -> Self {
        Self(shared::executables_directory().join(Self::DESTINATION))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Prepares a run of `spec`, `read` or another command, in a temporary working folder.
    pub fn command(&self, name: &str) -> Invocation {
        let folder = TempDir::with_prefix("connector-").expect("a temporary folder");
        let mut command = Command::new(&self.0);
        // With this variable, a connector takes itself to be under the Airbyte platform.
        command.arg(name).current_dir(folder.path()).env_remove("WORKER_JOB_ID").stdin(Stdio::null());
        command.env("AWS_EC2_METADATA_DISABLED", "true");
        Invocation { command, folder }
    }
}

/// A command line being put together.
pub struct Invocation {
    command: Command,
    folder: TempDir,
}

impl Invocation {
    pub fn config(self, config: &Value) -> Self {
        self.file("config", config.to_string())
    }

    pub fn catalog(self, catalog: &Value) -> Self {
        self.file("catalog", catalog.to_string())
    }

    pub fn state(self, state: &Value) -> Self {
        self.file("state", state.to_string())
    }

    /// Passes `--OPTION PATH`, where the file holds exactly these bytes.
    pub fn file(self, option: &str, contents: impl AsRef<[u8]>) -> Self {
        self.arg(format!("--{option}")).positional_file(&format!("{option}.json"), contents)
    }

    pub fn positional_file(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        let path = self.write(name, contents.as_ref());
        self.arg(path)
    }

    pub fn arg(mut self, arg: impl AsRef<OsStr>) -> Self {
        self.command.arg(arg);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Lets no file grow past this size. A write then fails, as on a full disk. Call this before giving any input.
    pub fn limit_files(mut self, kilobytes: u32) -> Self {
        let mut shell = Command::new("sh");
        shell.arg("-c").arg(format!(r#"trap "" XFSZ; ulimit -f {}; exec "$0" "$@""#, kilobytes * 2));
        shell.arg(self.command.get_program()).args(self.command.get_args()).current_dir(self.folder.path());
        for (name, value) in self.command.get_envs() {
            match value {
                Some(value) => shell.env(name, value),
                None => shell.env_remove(name),
            };
        }
        self.command = shell;
        self
    }

    /// Gives these bytes as the whole of standard input.
    pub fn stdin(mut self, input: impl AsRef<[u8]>) -> Self {
        let path = self.write("stdin", input.as_ref());
        self.command.stdin(File::open(path).expect("the input file opens"));
        self
    }

    /// Runs to the end.
    pub fn run(self) -> Outcome {
        self.start().finish()
    }

    /// Starts with standard input open, for a test that feeds, watches or kills the process.
    pub fn spawn(mut self) -> Running {
        self.command.stdin(Stdio::piped());
        self.start()
    }

    fn start(mut self) -> Running {
        let stderr = File::create(self.folder.path().join("stderr")).expect("a file for stderr");
        let mut child = self.command.stdout(Stdio::piped()).stderr(stderr).spawn().expect("the connector starts");
        Running { stdout: child.stdout.take().map(BufReader::new), child, seen: String::new(), folder: self.folder }
    }

    fn write(&self, name: &str, contents: &[u8]) -> PathBuf {
        let path = self.folder.path().join(name);
        fs::write(&path, contents).expect("a temporary file");
        path
    }
}

/// A live connector, killed on drop.
pub struct Running {
    child: Child,
    /// `None` where it goes to another process.
    stdout: Option<BufReader<ChildStdout>>,
    seen: String,
    folder: TempDir,
}

impl Running {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn stdin(&mut self) -> &mut ChildStdin {
        self.child.stdin.as_mut().expect("stdin is open")
    }

    /// For a thread that feeds the process while the test reads from it.
    pub fn take_stdin(&mut self) -> ChildStdin {
        self.child.stdin.take().expect("stdin is open")
    }

    /// Waits for the next line of output, with its line break. `None` once the output ends.
    pub fn next_line(&mut self) -> Option<&str> {
        let start = self.seen.len();
        let length = self.stdout.as_mut()?.read_line(&mut self.seen).expect("stdout is UTF-8");
        (length > 0).then(|| &self.seen[start..])
    }

    pub fn next_message(&mut self) -> Option<Value> {
        self.next_line().map(parse)
    }

    /// The most memory that it has used so far.
    #[cfg(target_os = "linux")]
    pub fn peak_megabytes(&self) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).expect("the process has a status");
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).expect("the process is alive");
        peak.trim_end_matches("kB").trim().parse::<u64>().expect("a size") >> 10
    }

    /// Sends SIGKILL. The outcome holds every whole line that was printed.
    pub fn kill(mut self) -> Outcome {
        self.child.kill().expect("the connector can be killed");
        self.finish()
    }

    /// Closes standard input and waits. The outcome also holds the lines that were already read.
    pub fn finish(mut self) -> Outcome {
        drop(self.child.stdin.take());
        let mut stdout = std::mem::take(&mut self.seen).into_bytes();
        if let Some(rest) = &mut self.stdout {
            rest.read_to_end(&mut stdout).expect("stdout can be read");
        }
        Outcome::wait_for(&mut self.child, stdout, &self.folder)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The two ends of a finished pipe. The source's output went to the destination, so its outcome has no messages.
#[derive(Debug)]
pub struct Piped {
    pub source: Outcome,
    pub destination: Outcome,
}

impl Piped {
    #[track_caller]
    pub fn succeeded(self) -> Self {
        Self { destination: self.destination.succeeded(), source: self.source.succeeded() }
    }
}

/// Runs `source | destination` through an operating system pipe.
pub fn pipe(source: Invocation, destination: Invocation) -> Piped {
    let (source, destination) = spawn_pipe(source, destination);
    Piped { destination: destination.finish(), source: source.finish() }
}

/// Starts `source | destination`, for a test that kills either. Finish the destination first.
pub fn spawn_pipe(source: Invocation, mut destination: Invocation) -> (Running, Running) {
    let mut source = source.start();
    destination.command.stdin(source.stdout.take().expect("stdout is piped").into_inner());
    (source, destination.start())
}

/// What a finished connector printed and returned.
#[derive(Debug)]
pub struct Outcome {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    fn wait_for(child: &mut Child, mut stdout: Vec<u8>, folder: &TempDir) -> Self {
        let code = child.wait().expect("the connector ends").code();
        if code.is_none() {
            stdout.truncate(stdout.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1));
        }
        let stderr = fs::read(folder.path().join("stderr")).expect("the file for stderr");
        let stdout = String::from_utf8(stdout).expect("stdout is UTF-8");
        Self { code, stdout, stderr: String::from_utf8_lossy(&stderr).into_owned() }
    }

    /// Panics, showing all but the records, unless the exit code is 0.
    #[track_caller]
    pub fn succeeded(self) -> Self {
        if self.code != Some(0) {
            let said: Vec<&str> = self.stdout.lines().filter(|line| !line.contains(r#""type":"RECORD""#)).collect();
            panic!("exit code {:?}\nstdout:\n{}\nstderr:\n{}", self.code, said.join("\n"), self.stderr);
        }
        self
    }

    /// Every line of standard output. Panics on one that is not JSON.
    pub fn messages(&self) -> Vec<Value> {
        self.stdout.lines().map(parse).collect()
    }

    /// The value under this key, such as `catalog` or `connectionStatus`, of each message that has it.
    pub fn payloads(&self, key: &str) -> Vec<Value> {
        self.messages().iter_mut().filter_map(|message| message.get_mut(key).map(Value::take)).collect()
    }

    /// The `data` of each record.
    pub fn records(&self) -> Vec<Value> {
        self.payloads("record").iter_mut().map(|record| record["data"].take()).collect()
    }

    pub fn states(&self) -> Vec<Value> {
        self.payloads("state")
    }

    /// The `error` of each error trace, with its `message` and `failure_type`.
    pub fn errors(&self) -> Vec<Value> {
        self.payloads("trace").iter_mut().filter_map(|trace| trace.get_mut("error").map(Value::take)).collect()
    }

    /// The text of all LOG messages, one a line.
    pub fn logs(&self) -> String {
        self.payloads("log").iter().filter_map(|log| log["message"].as_str()).collect::<Vec<_>>().join("\n")
    }
}

fn parse(line: &str) -> Value {
    serde_json::from_str(line).unwrap_or_else(|error| panic!("a line of stdout is not JSON ({error}): {line}"))
}
