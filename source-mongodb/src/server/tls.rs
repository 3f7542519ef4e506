//! Gives the driver the config's certificates, which it takes only as files.

use std::io::Write;

use airbyte_protocol::{Failure, files, output};
use base64::prelude::{BASE64_STANDARD, Engine};
use mongodb::options::{Tls, TlsOptions};
use openssl::x509::X509;
use tempfile::NamedTempFile;

use crate::config::Database;

/// OpenSSL's trust settings for "server authentication", in DER. A certificate that is followed by them is a trust
/// anchor even if it is not a root, so an intermediate authority is enough.
const TRUSTED_FOR_SERVERS: &[u8] = b"\x30\x0c\x30\x0a\x06\x08\x2b\x06\x01\x05\x05\x07\x03\x01";
const PEM_LINE_BYTES: usize = 48;

/// Adds the certificates of `database` to `tls`, which turns it on. Keep the returned files until the client exists.
pub fn configure_tls(tls: &mut Option<Tls>, database: &Database) -> Result<Vec<NamedTempFile>, Failure> {
    let has_certificates = database.tls_ca_certificate.is_some() || database.tls_client_certificate.is_some();
    if has_certificates && !matches!(tls, Some(Tls::Enabled(_))) {
        *tls = Some(Tls::Enabled(TlsOptions::default()));
    }
    let Some(Tls::Enabled(options)) = tls else { return Ok(Vec::new()) };

    let authorities = match (&database.tls_ca_certificate, &options.ca_file_path) {
        (Some(pem), _) => Some(encode_trust_anchors("tls_ca_certificate", pem.expose())?),
        (None, Some(path)) => Some(encode_trust_anchors("tlsCAFile", &files::read_text("tlsCAFile", path)?)?),
        (None, None) => None,
    };
    let mut files = Vec::new();
    if let Some(pem) = authorities {
        options.ca_file_path = Some(files.push_mut(write_private_file(&pem)?).path().into());
    }
    if let Some(pem) = &database.tls_client_certificate {
        parse_certificates("tls_client_certificate", pem.expose())?;
        options.cert_key_file_path = Some(files.push_mut(write_private_file(pem.expose())?).path().into());
    }
    // Without a password, OpenSSL would prompt on the terminal for an encrypted key.
    options.tls_certificate_key_file_password.get_or_insert_default();
    if options.allow_invalid_hostnames == Some(true) && options.allow_invalid_certificates != Some(true) {
        output::warn(
            "With `tlsAllowInvalidHostnames`, any certificate from a public authority is accepted. Remove it, and \
             connect by the name in the certificate. `tunnel_method` does that through a jump host.",
        );
    }
    Ok(files)
}

/// Returns at least one certificate, or an error that names `setting`.
fn parse_certificates(setting: &str, pem: &str) -> Result<Vec<X509>, Failure> {
    X509::stack_from_pem(pem.as_bytes()).ok().filter(|certificates| !certificates.is_empty()).ok_or_else(|| {
        Failure::config(format!("`{setting}` holds no certificate. Give the PEM text, from -----BEGIN on."))
    })
}

fn encode_trust_anchors(setting: &str, pem: &str) -> Result<String, Failure> {
    let encode = |certificate: X509| {
        let der = [&certificate.to_der().unwrap_or_default(), TRUSTED_FOR_SERVERS].concat();
        let lines: Vec<_> = der.chunks(PEM_LINE_BYTES).map(|line| BASE64_STANDARD.encode(line)).collect();
        format!("-----BEGIN TRUSTED CERTIFICATE-----\n{}\n-----END TRUSTED CERTIFICATE-----\n", lines.join("\n"))
    };
    Ok(parse_certificates(setting, pem)?.into_iter().map(encode).collect())
}

/// Only this user can read the file, and it is deleted when dropped.
fn write_private_file(text: &str) -> Result<NamedTempFile, Failure> {
    let file = NamedTempFile::new().and_then(|mut file| file.write_all(text.as_bytes()).map(|()| file));
    file.map_err(Failure::no_disk)
}
