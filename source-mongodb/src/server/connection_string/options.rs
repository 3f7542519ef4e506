//! Translates the options that other drivers and tools write into those that this driver accepts.

use airbyte_protocol::output;

const ALLOW_INVALID_CERTIFICATES: &str = "tlsAllowInvalidCertificates";
const ALLOW_INVALID_HOSTNAMES: &str = "tlsAllowInvalidHostnames";

/// Each option that is passed on, with its other names in PyMongo, the Node.js, Java and C drivers, and Studio 3T.
const SUPPORTED: &[(&str, &[&str])] = &[
    ("appName", &[]),
    ("authMechanism", &[]),
    ("authMechanismProperties", &[]),
    ("authSource", &[]),
    ("compressors", &[]),
    ("connectTimeoutMS", &[]),
    ("directConnection", &[]),
    ("enableOverloadRetargeting", &[]),
    ("heartbeatFrequencyMS", &[]),
    ("loadBalanced", &[]),
    ("localThresholdMS", &[]),
    ("maxAdaptiveRetries", &[]),
    ("maxConnecting", &[]),
    ("maxIdleTimeMS", &[]),
    ("maxPoolSize", &[]),
    ("maxStalenessSeconds", &[]),
    ("minPoolSize", &[]),
    ("proxyHost", &[]),
    ("proxyPassword", &[]),
    ("proxyPort", &[]),
    ("proxyUsername", &[]),
    ("readConcernLevel", &[]),
    ("readPreference", &[]),
    ("readPreferenceTags", &[]),
    ("replicaSet", &[]),
    ("retryReads", &[]),
    ("serverMonitoringMode", &[]),
    ("serverSelectionTimeoutMS", &[]),
    ("socketTimeoutMS", &[]),
    ("srvMaxHosts", &[]),
    ("srvServiceName", &[]),
    ("tls", &["ssl"]),
    (ALLOW_INVALID_CERTIFICATES, &["sslAllowInvalidCertificates"]),
    (ALLOW_INVALID_HOSTNAMES, &["sslAllowInvalidHostnames", "sslInvalidHostNameAllowed"]),
    ("tlsCAFile", &["ssl_ca_certs", "sslCA", "sslCAFile", "sslCertificateAuthorityFile", "3t.rootCAPath"]),
    ("tlsCertificateKeyFile", &["ssl_certfile", "sslPEMKeyFile", "sslClientCertificateKeyFile", "3t.clientCertPath"]),
    ("tlsCertificateKeyFilePassword", &["ssl_pem_passphrase", "sslPEMKeyPassword", "sslClientCertificateKeyPassword"]),
    ("tlsInsecure", &["sslInsecure"]),
    ("zlibCompressionLevel", &[]),
];

/// Standard options that concern only writes or an application's own calls, in lower case.
const IRRELEVANT: &[&str] = &[
    "j",
    "journal",
    "retrywrites",
    "timeoutms",
    "tlsusesystemca",
    "uuidrepresentation",
    "w",
    "waitqueuetimeoutms",
    "wtimeout",
    "wtimeoutms",
];

/// An unknown option with one of these in its name is refused, since ignoring it could weaken the connection.
const SECURITY_TERMS: &[&str] = &["auth", "cert", "encrypt", "gssapi", "password", "proxy", "ssh", "ssl", "tls"];

enum Translation<'a> {
    Supported(&'static str, &'a str),
    Irrelevant,
    Unknown,
    UnsupportedSecurity,
}

#[derive(Default)]
pub struct UriOptions<'a> {
    /// Names and percent-encoded values, in order.
    pairs: Vec<(&'static str, &'a str)>,
    /// The driver has this setting, but no option for it.
    pub allows_invalid_hostnames: bool,
}

impl<'a> UriOptions<'a> {
    /// Parses the text after the `?`, and warns of each unknown option. An error is a clause that names the option.
    pub fn parse(query: &'a str, has_tunnel: bool) -> Result<Self, String> {
        let mut options = Self::default();
        let separator = if query.contains('&') || query.matches('=').count() < 2 { '&' } else { ';' };
        let pairs = query.split(separator).map(|pair| pair.strip_prefix("amp;").unwrap_or(pair));
        for (number, pair) in (1..).zip(pairs).filter(|(_, pair)| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').ok_or(format!("option number {number} is not name=value"))?;
            // Text before an `@` could be part of a password.
            let label = if pair.contains('@') { format!("number {number}") } else { format!("`{name}`") };
            match translate_option(&name.to_lowercase(), value, has_tunnel) {
                Translation::Supported(name, value) => options.add(name, value)?,
                Translation::Irrelevant => {}
                Translation::Unknown => {
                    output::warn(format!("The option {label} of `connection_string` is unknown, and is ignored."));
                }
                Translation::UnsupportedSecurity => {
                    return Err(format!(
                        "the option {label} is about security, and is not supported. Remove it, or use \
                         `tls_ca_certificate`, `tls_client_certificate` or `tunnel_method` in its place"
                    ));
                }
            }
        }
        if options.pairs.contains(&("tlsInsecure", "true")) {
            // It implies this one, and the driver refuses the two together.
            options.pairs.retain(|(name, _)| *name != ALLOW_INVALID_CERTIFICATES);
        }
        Ok(options)
    }

    fn add(&mut self, name: &'static str, value: &'a str) -> Result<(), String> {
        match self.pairs.iter().find(|(known, _)| *known == name && name != "readPreferenceTags") {
            _ if name == ALLOW_INVALID_HOSTNAMES => self.allows_invalid_hostnames = value == "true",
            Some((_, earlier)) if *earlier == value => {}
            Some(_) => return Err(format!("the option `{name}` has two different values")),
            None => self.pairs.push((name, value)),
        }
        Ok(())
    }

    pub fn to_query(&self) -> String {
        self.pairs.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join("&")
    }
}

/// `name` is in lower case.
fn translate_option<'a>(name: &str, value: &'a str, has_tunnel: bool) -> Translation<'a> {
    use Translation::{Irrelevant, Supported, Unknown, UnsupportedSecurity};
    let supported = SUPPORTED.iter().find(|(standard, aliases)| {
        std::iter::once(standard).chain(*aliases).any(|known| known.eq_ignore_ascii_case(name))
    });
    match (name, value.to_lowercase().as_str(), supported) {
        ("readpreferencetags", ..) => Supported("readPreferenceTags", value),
        (_, "", _) | ("authmechanism", "default", _) | ("compressors", "none" | "disabled", _) => Irrelevant,
        // In other drivers these mean no limit.
        ("maxpoolsize", "0" | "none", _) => Irrelevant,
        ("ssl_cert_reqs", "cert_none", _) | ("sslvalidate" | "sslverifycertificate" | "ssl_verify", "false", _) => {
            Supported(ALLOW_INVALID_CERTIFICATES, "true")
        }
        ("ssl_match_hostname", "false", _) => Supported(ALLOW_INVALID_HOSTNAMES, "true"),
        // These ask for what happens anyway: certificates are verified, and revocation is not checked.
        ("ssl_cert_reqs", "cert_required" | "cert_optional", _)
        | ("sslvalidate" | "sslverifycertificate" | "ssl_verify" | "ssl_match_hostname", "true", _)
        | ("tlsdisablecertificaterevocationcheck" | "tlsdisableocspendpointcheck", "true", _) => Irrelevant,
        ("3t.ssh", "true", _) if !has_tunnel => UnsupportedSecurity,
        // Python writes `True`.
        (_, "true", Some((standard, _))) if !name.contains("password") => Supported(standard, "true"),
        (_, "false", Some((standard, _))) if !name.contains("password") => Supported(standard, "false"),
        (_, _, Some((standard, _))) => Supported(standard, value),
        // Studio 3T's other options describe its own window.
        _ if IRRELEVANT.contains(&name) || name.starts_with("3t.") => Irrelevant,
        _ if SECURITY_TERMS.iter().any(|term| name.contains(term)) => UnsupportedSecurity,
        _ => Unknown,
    }
}
