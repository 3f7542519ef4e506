//! What every server needs: a port, a log, a wait until it answers, and an end.

use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

const START_LIMIT: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(50);
const LOG_LINES_IN_ERROR: usize = 15;

/// A loopback port on which nothing listens.
pub fn free_port() -> io::Result<u16> {
    // Below the range that the system gives to clients, one of which could take the port before the server binds it.
    let mut candidates = std::iter::repeat_with(|| fastrand::u16(10_000..32_768)).take(100);
    candidates
        .find(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).is_ok())
        .ok_or_else(|| io::Error::other("found no free loopback port"))
}

/// A server's process, killed on drop.
pub(crate) struct Process {
    command: Command,
    child: Child,
    log: PathBuf,
}

impl Process {
    pub fn start(mut command: Command, folder: &Path) -> io::Result<Self> {
        let log = folder.join("server.log");
        let file = File::create(&log)?;
        let child = command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file).spawn().map_err(|error| {
            io::Error::new(error.kind(), format!("cannot start {}: {error}", command.get_program().display()))
        })?;
        Ok(Self { command, child, log })
    }

    /// Kills it, and runs the same command again.
    pub fn restart(&mut self) -> io::Result<()> {
        self.child.kill()?;
        self.child.wait()?;
        self.child = self.command.spawn()?;
        Ok(())
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    pub fn wait_until(&mut self, goal: &str, mut is_reached: impl FnMut() -> bool) -> io::Result<()> {
        let started = Instant::now();
        while !is_reached() {
            if self.child.try_wait()?.is_some() || started.elapsed() > START_LIMIT {
                let log = self.log();
                let lines: Vec<&str> = log.lines().collect();
                let tail = lines[lines.len().saturating_sub(LOG_LINES_IN_ERROR)..].join("\n");
                return Err(io::Error::other(format!("gave up waiting until {goal}. Its log ends:\n{tail}")));
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        Ok(())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
