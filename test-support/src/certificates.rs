//! Makes certificates with the `openssl` command, as people do for their own servers.

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

use crate::shared;

/// A directory of certificates, which starts with a root authority named `authority`.
pub struct Certificates(TempDir);

impl Certificates {
    /// Arguments for a certificate that `authority` signs.
    pub const SIGNED: &str = "-CA authority.crt -CAkey authority.key";
    /// Arguments for the extensions that a server certificate for `localhost` has today.
    pub const LOCALHOST: &str = "-addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:localhost";
    /// An argument for X.509 version 1, which has no extensions. OpenSSL 1 signed requests that way.
    pub const VERSION_1: &str = "-x509v1 -config /dev/null";

    pub fn create() -> Self {
        let certificates = Self(TempDir::with_prefix("certificates-").unwrap());
        certificates.issue("authority", "/CN=authority", &[]);
        certificates
    }

    /// Writes `NAME.crt`, `NAME.key`, and `NAME.pem` with both. Without `arguments`, it is a self-signed authority.
    pub fn issue(&self, name: &str, subject: &str, arguments: &[&str]) {
        let mut openssl = shared::tools().command("openssl");
        openssl.args(["req", "-x509", "-newkey", "rsa:2048", "-noenc", "-days", "2", "-subj", subject]);
        openssl.args(["-keyout", &format!("{name}.key"), "-out", &format!("{name}.crt")]);
        let output = openssl.args(arguments.join(" ").split_whitespace()).current_dir(&self.0).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let pem = self.read(&format!("{name}.crt")) + &self.read(&format!("{name}.key"));
        fs::write(self.get_path(&format!("{name}.pem")), pem).unwrap();
    }

    pub fn get_path(&self, file_name: &str) -> PathBuf {
        self.0.path().join(file_name)
    }

    pub fn read(&self, file_name: &str) -> String {
        fs::read_to_string(self.get_path(file_name)).unwrap()
    }
}
