//! An OpenSSH jump host.

use std::net::{Ipv4Addr, TcpStream};
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{fs, io};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::server::Process;
use crate::{Tools, free_port};

/// As root, sshd would need a system account of its own, so root runs it as `daemon`. It lets only that user in.
const DAEMON: u32 = 1;

/// It has three key pairs: `host`, the `user` whom it lets in, and a `stranger`.
pub struct SshServer {
    process: Process,
    folder: TempDir,
    port: u16,
    user: String,
    /// The SHA256 fingerprint of the host's key.
    pub fingerprint: String,
}

impl SshServer {
    pub fn start(tools: &Tools) -> io::Result<Self> {
        let folder = tempfile::tempdir()?;
        let owner = Some(folder.path().metadata()?.uid()).filter(|uid| *uid != 0).unwrap_or(DAEMON);
        chown(folder.path(), Some(owner), None)?;
        let path = |name: &str| folder.path().join(name).display().to_string();
        let output =
            |command: &mut Command| String::from_utf8(command.uid(owner).output()?.stdout).map_err(io::Error::other);
        for (name, kind) in [("host", &["ed25519"][..]), ("user", &["rsa", "-m", "PEM"]), ("stranger", &["ed25519"])] {
            output(tools.command("ssh-keygen").args(["-N", "", "-f", &path(name), "-t"]).args(kind))?;
        }
        let listing = output(tools.command("ssh-keygen").args(["-lf", &path("host.pub")]))?;
        let fingerprint = listing.split(' ').nth(1).ok_or_else(|| io::Error::other("ssh-keygen made no key"))?.into();
        let user = output(Command::new("id").arg("-un"))?.trim().into();

        let port = free_port()?;
        let mut sshd = tools.command("sshd");
        sshd.uid(owner).args(["-D", "-e", "-f", "/dev/null", "-h", &path("host"), "-p", &port.to_string()]);
        let keys = format!("AuthorizedKeysFile={}", path("user.pub"));
        for option in [
            "ListenAddress=127.0.0.1",
            "PidFile=none",
            "StrictModes=no",
            "LogLevel=DEBUG",
            "PerSourcePenalties=no",
            &keys,
        ] {
            sshd.args(["-o", option]);
        }
        let mut process = Process::start(sshd, folder.path())?;
        process.wait_until("sshd listens", || TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok())?;
        Ok(Self { process, folder, port, user, fingerprint })
    }

    /// The text of a key file, such as `user` or `host.pub`.
    pub fn key(&self, name: &str) -> String {
        fs::read_to_string(self.folder.path().join(name)).expect("the server has this key")
    }

    /// A `tunnel_method` setting that works.
    pub fn tunnel_method(&self) -> Value {
        json!({
            "tunnel_method": "SSH_KEY_AUTH", "tunnel_host": "127.0.0.1", "tunnel_port": self.port,
            "tunnel_user": self.user, "ssh_key": self.key("user"), "tunnel_host_key": self.fingerprint,
        })
    }

    /// Whether it has opened a connection to this loopback port.
    pub fn has_forwarded_to(&self, port: u16) -> bool {
        self.process.log().contains(&format!("target 127.0.0.1 port {port}"))
    }
}
