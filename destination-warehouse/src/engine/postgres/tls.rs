//! Builds the TLS connector for each `ssl_mode`.

use airbyte_protocol::{Failure, Secret};
use openssl::error::ErrorStack;
use openssl::pkey::PKey;
use openssl::ssl::{SslConnector, SslConnectorBuilder, SslMethod, SslVerifyMode, SslVersion};
use openssl::x509::X509;
use openssl::x509::store::{X509Store, X509StoreBuilder};
use openssl::x509::verify::{X509CheckFlags, X509VerifyFlags};
use postgres_openssl::MakeTlsConnector;

use super::config::{Certificates, SslMode};

pub fn build_connector(mode: &SslMode) -> Result<MakeTlsConnector, Failure> {
    let mut builder = SslConnector::builder(SslMethod::tls_client()).map_err(describe_setup_error)?;
    builder.set_min_proto_version(Some(SslVersion::TLS1_2)).map_err(describe_setup_error)?;
    match mode {
        SslMode::VerifyFull(certificates) | SslMode::VerifyCa(certificates) => {
            builder.set_cert_store(build_trust_store(certificates)?);
            set_client_identity(&mut builder, certificates)?;
        }
        SslMode::Require | SslMode::Prefer | SslMode::Allow | SslMode::Disable => {
            builder.set_verify(SslVerifyMode::NONE);
        }
    }
    let verifies_hostname = matches!(mode, SslMode::VerifyFull(_));
    let mut connector = MakeTlsConnector::new(builder.build());
    connector.set_callback(move |connection, host| {
        connection.set_verify_hostname(false);
        if !verifies_hostname {
            return Ok(());
        }
        // As in libpq, a common name counts. OpenSSL 4 ignores it by default.
        let parameters = connection.param_mut();
        parameters.set_hostflags(X509CheckFlags::NO_PARTIAL_WILDCARDS | X509CheckFlags::ALWAYS_CHECK_SUBJECT);
        match host.parse() {
            Ok(address) => parameters.set_ip(address),
            Err(_) => parameters.set_host(host),
        }
    });
    Ok(connector)
}

/// Trusts only `ca_certificate` where it is set, and otherwise the system's authorities.
fn build_trust_store(certificates: &Certificates) -> Result<X509Store, Failure> {
    let authorities = match get_pem(&certificates.ca_certificate) {
        Some(pem) => parse_certificates(pem, "ca_certificate")?,
        None => {
            let system = rustls_native_certs::load_native_certs().certs;
            system.iter().filter_map(|der| X509::from_der(der).ok()).collect()
        }
    };
    let build = || {
        let mut store = X509StoreBuilder::new()?;
        // An intermediate authority, or the server's own certificate, can then be the trust anchor.
        store.set_flags(X509VerifyFlags::PARTIAL_CHAIN)?;
        authorities.into_iter().try_for_each(|authority| store.add_cert(authority))?;
        Ok(store.build())
    };
    build().map_err(describe_setup_error)
}

fn set_client_identity(builder: &mut SslConnectorBuilder, certificates: &Certificates) -> Result<(), Failure> {
    let (chain, key) = match (get_pem(&certificates.client_certificate), get_pem(&certificates.client_key)) {
        (None, None) => return Ok(()),
        (chain, key) => (chain.unwrap_or_default(), key.unwrap_or_default()),
    };
    let mut chain = parse_certificates(chain, "client_certificate")?;
    // Without a passphrase argument, OpenSSL would prompt on the terminal for an encrypted key.
    let key = PKey::private_key_from_pem_passphrase(key, b"").map_err(|_| {
        Failure::config(
            "`ssl_mode.client_key` is not the PEM text of an unencrypted key. Give the file's contents, from \
             -----BEGIN on. `openssl pkey -in FILE` removes a passphrase.",
        )
    })?;
    builder.set_certificate(&chain.remove(0)).map_err(|error| {
        Failure::config(format!("`ssl_mode.client_certificate` cannot be used: {error}. Issue a new certificate."))
    })?;
    chain.into_iter().try_for_each(|issuer| builder.add_extra_chain_cert(issuer)).map_err(describe_setup_error)?;
    builder.set_private_key(&key).and_then(|()| builder.check_private_key()).map_err(|_| {
        Failure::config("`ssl_mode.client_key` is not the key of `ssl_mode.client_certificate`. Give the pair.")
    })
}

/// Returns a setting's text, unless it is absent or is the empty string that a form sends for an empty box.
fn get_pem(setting: &Option<Secret>) -> Option<&[u8]> {
    setting.as_ref().map(|pem| pem.expose().trim().as_bytes()).filter(|pem| !pem.is_empty())
}

/// Returns at least one certificate, or an error that names `setting`.
fn parse_certificates(pem: &[u8], setting: &str) -> Result<Vec<X509>, Failure> {
    X509::stack_from_pem(pem).ok().filter(|certificates| !certificates.is_empty()).ok_or_else(|| {
        Failure::config(format!("`ssl_mode.{setting}` is not PEM text. Give the file's contents, from -----BEGIN on."))
    })
}

pub fn describe_setup_error(error: ErrorStack) -> Failure {
    Failure::system(format!("Cannot set up TLS: {error}"))
}
