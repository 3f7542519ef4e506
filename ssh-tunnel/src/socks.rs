//! A SOCKS5 proxy on loopback that sends its connections through the tunnel.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use airbyte_protocol::{Failure, Secret, output};
use fast_socks5::ReplyError;
use fast_socks5::server::Socks5ServerProtocol;
use tokio::io::copy_bidirectional_with_sizes;
use tokio::net::{TcpListener, TcpStream};

use crate::Tunnel;

const BUFFER_BYTES: usize = 64 * 1024;
const USERNAME: &str = "tunnel";

/// The password is random, so other users of this machine cannot use the tunnel.
pub struct SocksProxy {
    pub address: SocketAddr,
    pub username: String,
    pub password: Secret,
}

struct Relay {
    tunnel: Tunnel,
    password: String,
    has_warned: AtomicBool,
}

impl Tunnel {
    /// The proxy lives as long as the current runtime.
    pub async fn into_socks_proxy(self) -> Result<SocksProxy, Failure> {
        let cannot_listen = |error| Failure::system(format!("Cannot listen on loopback for the SSH tunnel: {error}"));
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(cannot_listen)?;
        let address = listener.local_addr().map_err(cannot_listen)?;
        let password = uuid::Uuid::new_v4().to_string();
        let relay = Arc::new(Relay { tunnel: self, password: password.clone(), has_warned: false.into() });
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay.clone().serve(client));
            }
        });
        Ok(SocksProxy { address, username: USERNAME.into(), password: password.into() })
    }
}

impl Relay {
    /// The client sees any fault as a closed connection, and reports it in its own terms.
    async fn serve(self: Arc<Self>, client: TcpStream) -> Option<()> {
        client.set_nodelay(true).ok()?;
        let is_authorized = |username: String, password: String| username == USERNAME && password == self.password;
        let (protocol, _) = Socks5ServerProtocol::accept_password_auth(client, is_authorized).await.ok()?;
        let (request, _, target) = protocol.read_command().await.ok()?;
        let (host, port) = target.into_string_and_port();
        match self.tunnel.connect(&host, port).await {
            Ok(mut server) => {
                let mut client = request.reply_success((Ipv4Addr::UNSPECIFIED, 0).into()).await.ok()?;
                let relay = copy_bidirectional_with_sizes(&mut client, &mut server, BUFFER_BYTES, BUFFER_BYTES);
                relay.await.ok().map(drop)
            }
            Err(failure) => {
                if !self.has_warned.swap(true, Ordering::Relaxed) {
                    output::warn(failure);
                }
                request.reply_error(&ReplyError::HostUnreachable).await.ok()
            }
        }
    }
}
