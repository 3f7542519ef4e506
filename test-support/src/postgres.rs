use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::server::Process;
use crate::{Tools, free_port};

/// Postgres refuses to run as root, so root runs it as `nobody`.
const NOBODY: u32 = 65_534;

/// A Postgres server on loopback, and its superuser.
#[derive(Clone, Copy, Debug)]
pub struct PostgresAddress {
    pub port: u16,
}

impl PostgresAddress {
    pub const HOST: &str = "127.0.0.1";
    pub const DATABASE: &str = "postgres";
    pub const USERNAME: &str = "postgres";
    pub const PASSWORD: &str = "local-test-password";

    pub fn url(self) -> String {
        format!("postgresql://{}:{}@{}:{}/{}", Self::USERNAME, Self::PASSWORD, Self::HOST, self.port, Self::DATABASE)
    }

    /// The least config that makes `destination-warehouse` write here.
    pub fn destination_config(self) -> Value {
        json!({"warehouse": {
            "type": "postgres",
            "host": Self::HOST,
            "port": self.port,
            "database": Self::DATABASE,
            "username": Self::USERNAME,
            "password": Self::PASSWORD,
        }})
    }
}

/// A running Postgres that asks for passwords. Dropping it stops the server and deletes its data.
pub struct PostgresServer {
    process: Process,
    address: PostgresAddress,
    home: Home,
}

impl PostgresServer {
    pub fn builder(tools: &Tools) -> PostgresBuilder {
        PostgresBuilder { tools: tools.clone(), settings: Vec::new(), files: Vec::new() }
    }

    pub fn address(&self) -> PostgresAddress {
        self.address
    }

    pub fn log(&self) -> String {
        self.process.log()
    }

    /// Stops the server as a crash would, and starts it again. It does not wait until it answers.
    pub fn restart(&mut self) -> io::Result<()> {
        self.stop();
        self.process.restart()
    }

    /// A plain kill would leave its shared memory behind.
    fn stop(&self) {
        let _ = self.home.command("pg_ctl").args(["stop", "--mode=immediate"]).output();
    }
}

impl Drop for PostgresServer {
    fn drop(&mut self) {
        self.stop();
    }
}

pub struct PostgresBuilder {
    tools: Tools,
    settings: Vec<String>,
    files: Vec<(String, Vec<u8>)>,
}

impl PostgresBuilder {
    pub fn setting(mut self, name: &str, value: &str) -> Self {
        self.settings.push(format!("--{name}={value}"));
        self
    }

    /// Puts a file in the data folder, readable only by the server: `server.crt`, `server.key` or `pg_hba.conf`, say.
    pub fn file(mut self, name: &str, contents: impl Into<Vec<u8>>) -> Self {
        self.files.push((name.to_owned(), contents.into()));
        self
    }

    pub fn start(self) -> io::Result<PostgresServer> {
        let home = Home::new(self.tools)?;
        home.initialise()?;
        for (name, contents) in &self.files {
            home.write(&format!("data/{name}"), contents)?;
        }

        let address = PostgresAddress { port: free_port()? };
        let port = address.port.to_string();
        let mut command = home.command("postgres");
        command.args(["-h", PostgresAddress::HOST, "-p", &port, "--unix_socket_directories="]).args(&self.settings);
        let mut process = Process::start(command, home.folder.path())?;
        process.wait_until("Postgres accepts connections", || {
            let probe = home.command("pg_isready").args(["-h", PostgresAddress::HOST, "-p", &port]).output();
            probe.is_ok_and(|probe| probe.status.success())
        })?;
        Ok(PostgresServer { process, address, home })
    }
}

/// A server's folder, and the user who owns it.
struct Home {
    tools: Tools,
    folder: TempDir,
    other_user: Option<u32>,
}

impl Home {
    fn new(tools: Tools) -> io::Result<Self> {
        let folder = TempDir::with_prefix("postgres-")?;
        let is_root = folder.path().metadata()?.uid() == 0;
        let other_user = is_root.then_some(NOBODY);
        chown(folder.path(), other_user, other_user)?;
        Ok(Self { tools, folder, other_user })
    }

    fn initialise(&self) -> io::Result<()> {
        let password_file = self.write("password", PostgresAddress::PASSWORD.as_bytes())?;
        let mut initdb = self.command("initdb");
        initdb.args(["--username", PostgresAddress::USERNAME, "--auth=scram-sha-256", "--pwfile"]).arg(password_file);
        let output = initdb.args(["--encoding=UTF8", "--locale=C", "--no-sync"]).output().map_err(|error| {
            io::Error::new(error.kind(), format!("cannot start {}: {error}", initdb.get_program().display()))
        })?;
        if !output.status.success() {
            return Err(io::Error::other(format!("initdb failed: {}", String::from_utf8_lossy(&output.stderr))));
        }
        Ok(())
    }

    fn write(&self, name: &str, contents: &[u8]) -> io::Result<PathBuf> {
        let path = self.folder.path().join(name);
        fs::write(&path, contents)?;
        fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        chown(&path, self.other_user, self.other_user)?;
        Ok(path)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = self.tools.command(program);
        command.current_dir(self.folder.path()).env("PGDATA", self.folder.path().join("data"));
        if let Some(user) = self.other_user {
            command.uid(user).gid(user);
        }
        command
    }
}
