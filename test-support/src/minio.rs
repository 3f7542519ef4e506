use std::io::{self, Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::server::Process;
use crate::{Tools, free_port};

/// A MinIO server on loopback, and its root user.
#[derive(Clone, Copy, Debug)]
pub struct S3Address {
    pub port: u16,
}

impl S3Address {
    pub const ACCESS_KEY: &str = "local-test-key";
    pub const SECRET_KEY: &str = "local-test-secret";
    pub const KMS_KEY: &str = "local-test-kms";

    pub fn url(self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// The settings that name a bucket here.
    pub fn settings(self, bucket: &str) -> Value {
        json!({
            "s3_bucket_name": bucket,
            "s3_endpoint": self.url(),
            "access_key_id": Self::ACCESS_KEY,
            "secret_access_key": Self::SECRET_KEY,
        })
    }

    fn is_ready(self) -> io::Result<bool> {
        let (mut socket, mut reply) = (TcpStream::connect(("127.0.0.1", self.port))?, String::new());
        socket.write_all(b"GET /minio/health/cluster HTTP/1.0\r\nHost: 127.0.0.1\r\n\r\n")?;
        socket.read_to_string(&mut reply)?;
        Ok(reply.split(' ').nth(1) == Some("200"))
    }
}

/// A running MinIO. Dropping it stops the server and deletes its data.
pub struct MinioServer {
    process: Process,
    address: S3Address,
    _folder: TempDir,
}

impl MinioServer {
    pub fn start(tools: &Tools) -> io::Result<Self> {
        let (folder, address) = (TempDir::with_prefix("minio-")?, S3Address { port: free_port()? });
        let mut command = tools.command("minio");
        command.args(["server", "data", "--quiet", "--certs-dir", "certs", "--address"]);
        command.arg(format!("127.0.0.1:{}", address.port)).current_dir(folder.path());
        command.env("MINIO_ROOT_USER", S3Address::ACCESS_KEY).env("MINIO_ROOT_PASSWORD", S3Address::SECRET_KEY);
        command.env("MINIO_KMS_SECRET_KEY", format!("{}:{}=", S3Address::KMS_KEY, "A".repeat(43)));
        command.envs(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"].map(|name| (name, "off")));
        let mut process = Process::start(command, folder.path())?;
        process.wait_until("MinIO is ready", || address.is_ready().unwrap_or(false))?;
        Ok(Self { process, address, _folder: folder })
    }

    /// Kills the server, and starts it again on the same port and data. It does not wait until it answers.
    pub fn restart(&mut self) -> io::Result<()> {
        self.process.restart()
    }

    pub fn address(&self) -> S3Address {
        self.address
    }
}
