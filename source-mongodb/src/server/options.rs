//! Turns the config into a driver client.

use std::net::IpAddr;
use std::time::Duration;

use airbyte_protocol::Failure;
use bson::doc;
use mongodb::Client;
use mongodb::options::{self, ClientOptions, Compressor, Credential, ReadPreference, ServerAddress, Socks5Proxy, Tls};
use ssh_tunnel::Tunnel;

use super::patience::Patience;
use super::{connection_string, tls};
use crate::config::{AuthMechanism, Config, Database, ReadMode};
use crate::error::Result;

/// Gives the client, and how long to wait for each reply.
pub async fn client(config: &Config) -> Result<(Client, Patience)> {
    let (mut options, patience) = build_options(config).await?;
    let _certificate_files = tls::configure_tls(&mut options.tls, config.database())?;
    Ok((Client::with_options(options)?, patience))
}

/// Returns why the server's certificate was rejected. The driver does not say, so this connects once more, without
/// credentials and without checking the host name.
pub async fn diagnose_certificate(config: &Config) -> Result<Failure> {
    let (mut options, _) = build_options(config).await?;
    let _certificate_files = tls::configure_tls(&mut options.tls, config.database())?;
    options.credential = None;
    if let Some(Tls::Enabled(tls)) = &mut options.tls {
        tls.allow_invalid_hostnames = Some(true);
    }
    let database = Client::with_options(options)?.database("admin");
    Ok(Failure::config(match database.run_command(doc! {"isMaster": 1}).selection_criteria(super::FRESHEST).await {
        Ok(_) => {
            "MongoDB's TLS certificate does not list this host in its subjectAltName, and a common name (CN) does \
             not count. Connect by a name that it lists, or reissue it with `-addext subjectAltName=DNS:HOST`, or \
             `IP:ADDRESS`."
        }
        Err(_) => {
            "MongoDB's TLS certificate has expired, or its authority is unknown. Give the certificate of the \
             authority that signed it as `tls_ca_certificate`."
        }
    }))
}

async fn build_options(config: &Config) -> Result<(ClientOptions, Patience)> {
    let database = config.database();
    let tunnel = Tunnel::open(config.tunnel_method.as_ref()).await?;
    let mut address = connection_string::parse(database, tunnel.is_some())?;
    // The driver refuses this option.
    #[expect(deprecated)]
    let patience = Patience::new(address.socket_timeout.take());
    log_in(&mut address.credential, database);
    if let Some(mode) = config.read_preference {
        address.read_preference = Some(read_preference(mode, address.read_preference.as_ref()));
    }
    let mut options = ClientOptions::parse(address).await?;
    options.app_name.get_or_insert_with(|| env!("CARGO_PKG_NAME").into());
    options.server_selection_timeout.get_or_insert(Duration::from_secs(10));
    // Compression costs more than it saves on loopback.
    if !options.hosts.iter().all(is_local) {
        options.compressors.get_or_insert_with(|| vec![Compressor::Zstd { level: Some(1) }, Compressor::Snappy]);
    }
    if let Some(tunnel) = tunnel {
        let proxy = tunnel.into_socks_proxy().await?;
        let login = Some((proxy.username, proxy.password.expose().to_owned()));
        let address = Socks5Proxy::builder().host(proxy.address.ip().to_string()).port(Some(proxy.address.port()));
        options.socks5_proxy = Some(address.authentication(login).build());
    }
    Ok((options, patience))
}

fn log_in(credential: &mut Option<Credential>, database: &Database) {
    use options::AuthMechanism::{MongoDbAws, MongoDbX509, ScramSha1, ScramSha256};
    if credential.is_none() && database.auth_mechanism.is_none() {
        return;
    }
    let credential = credential.get_or_insert_default();
    if let Some(mechanism) = database.auth_mechanism {
        credential.mechanism = Some(match mechanism {
            AuthMechanism::ScramSha256 => ScramSha256,
            AuthMechanism::ScramSha1 => ScramSha1,
            AuthMechanism::X509 => MongoDbX509,
            AuthMechanism::Aws => MongoDbAws,
        });
    }
    credential.source = match credential.mechanism {
        Some(MongoDbX509 | MongoDbAws) => Some("$external".into()),
        _ => database.auth_source.clone().or(credential.source.take()),
    };
}

/// Keeps the tags and the staleness limit of the connection string.
fn read_preference(mode: ReadMode, given: Option<&ReadPreference>) -> ReadPreference {
    use ReadPreference::{Nearest, PrimaryPreferred, Secondary, SecondaryPreferred};
    let options = match given {
        Some(
            PrimaryPreferred { options } | Secondary { options } | SecondaryPreferred { options } | Nearest { options },
        ) => options.clone(),
        _ => None,
    };
    match mode {
        ReadMode::Primary => ReadPreference::Primary,
        ReadMode::PrimaryPreferred => PrimaryPreferred { options },
        ReadMode::Secondary => Secondary { options },
        ReadMode::SecondaryPreferred => SecondaryPreferred { options },
        ReadMode::Nearest => Nearest { options },
    }
}

fn is_local(address: &ServerAddress) -> bool {
    let ServerAddress::Tcp { host, .. } = address else { return true };
    host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}
