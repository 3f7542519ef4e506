//! TLS with the certificates that people make themselves, and X.509 log-in.

use bson::doc;
use serde_json::{Value, json};
use test_support::{Certificates, MongoServer, shared};

use crate::fixture::*;

/// A server that presents the certificate `server`, and a database with one collection on it.
struct TlsServer {
    shop: Shop,
    server: MongoServer,
}

impl TlsServer {
    fn start(certificates: &Certificates) -> Self {
        let builder = MongoServer::builder(&shared::tools()).args(["--auth", "--tlsMode", "preferTLS"]);
        let builder = builder.args(["--tlsCertificateKeyFile".into(), certificates.get_path("server.pem")]);
        let builder = builder.args(["--tlsCAFile".into(), certificates.get_path("authority.crt")]);
        let server = builder.args(["--tlsAllowConnectionsWithoutCertificates"]).start().unwrap();
        server.address().command("admin", doc! {"createUser": "root", "pwd": "root", "roles": ["root"]}).unwrap();
        let shop = Shop::on(&format!("mongodb://root:root@{}/", server.address().host()));
        shop.insert("c", numbered(0..2));
        Self { shop, server }
    }

    /// Returns the message of a failed check. `target` is the connection string's part up to the port.
    fn check(&mut self, target: &str, options: &str, mut settings: Value) -> Option<String> {
        let port = self.server.address().port;
        settings["connection_string"] =
            format!("mongodb://{target}:{port}/?serverSelectionTimeoutMS=1000&{options}").into();
        settings["databases"] = json!([self.shop.name]);
        self.shop.config["database_config"] = settings;
        check_failure(&self.shop.check())
    }
}

const BY_NAME: &str = "root:root@localhost";
const BY_ADDRESS: &str = "root:root@127.0.0.1";

#[test]
fn a_private_authority_is_verified_and_client_certificates_of_any_version_log_in() {
    let certificates = Certificates::create();
    certificates.issue("server", "/O=servers/CN=server", &[Certificates::SIGNED, Certificates::LOCALHOST]);
    certificates.issue("unrelated", "/CN=unrelated", &[]);
    let mut server = TlsServer::start(&certificates);
    let trusted = json!({"tls_ca_certificate": certificates.read("authority.crt")});
    assert_eq!(server.check(BY_NAME, "", trusted.clone()), None);
    for (target, settings, expected) in [
        (BY_NAME, json!({}), "`tls_ca_certificate`"),
        (BY_NAME, json!({"tls_ca_certificate": certificates.read("unrelated.crt")}), "`tls_ca_certificate`"),
        (BY_ADDRESS, trusted.clone(), "subjectAltName"),
    ] {
        assert_mentions(&server.check(target, "tls=true", settings).unwrap(), expected);
    }
    assert_eq!(server.check(BY_ADDRESS, "sslInvalidHostNameAllowed=true", trusted.clone()), None);
    let pymongo_options = format!("ssl=True&ssl_ca_certs={}", certificates.get_path("authority.crt").display());
    assert_eq!(server.check(BY_NAME, &pymongo_options, json!({})), None);

    let roles = [doc! {"role": "read", "db": &server.shop.name}];
    server.shop.run_on("$external", doc! {"createUser": "CN=reader,O=clients", "roles": &roles[..]});
    for version in [Certificates::LOCALHOST, Certificates::VERSION_1] {
        certificates.issue("client", "/O=clients/CN=reader", &[Certificates::SIGNED, version]);
        let mut settings = trusted.clone();
        settings["tls_client_certificate"] = certificates.read("client.pem").into();
        assert_eq!(server.check("localhost", "authMechanism=MONGODB-X509", settings), None);
        assert_eq!(ids(&server.shop.connect(&["c"], FULL_REFRESH).sync()), [0, 1]);
    }
}

#[test]
fn a_version_1_certificate_is_allowed_on_request_and_its_missing_alternative_name_is_explained() {
    let certificates = Certificates::create();
    certificates.issue("server", "/CN=localhost", &[Certificates::SIGNED, Certificates::VERSION_1]);
    let mut server = TlsServer::start(&certificates);
    assert_eq!(server.check(BY_ADDRESS, "tlsAllowInvalidCertificates=true", json!({})), None);
    assert_eq!(server.check(BY_ADDRESS, "ssl=true&ssl_cert_reqs=CERT_NONE", json!({})), None);
    let trusted = json!({"tls_ca_certificate": certificates.read("authority.crt")});
    assert_mentions(&server.check(BY_NAME, "", trusted).unwrap(), "reissue it with `-addext subjectAltName");
}

#[test]
fn a_self_signed_certificate_is_trusted_as_its_own_authority() {
    let certificates = Certificates::create();
    certificates.issue("server", "/CN=localhost", &["-addext subjectAltName=DNS:localhost"]);
    let pinned = json!({"tls_ca_certificate": certificates.read("server.crt")});
    assert_eq!(TlsServer::start(&certificates).check(BY_NAME, "", pinned), None);
}

#[test]
fn an_intermediate_authority_is_trusted_without_its_root() {
    let certificates = Certificates::create();
    certificates.issue("intermediate", "/CN=intermediate", &[Certificates::SIGNED]);
    let signed = "-CA intermediate.crt -CAkey intermediate.key";
    certificates.issue("server", "/CN=server", &[signed, Certificates::LOCALHOST]);
    let chain = certificates.read("server.pem") + &certificates.read("intermediate.crt");
    std::fs::write(certificates.get_path("server.pem"), chain).unwrap();
    let trusted = json!({"tls_ca_certificate": certificates.read("intermediate.crt")});
    assert_eq!(TlsServer::start(&certificates).check(BY_NAME, "", trusted), None);
}
