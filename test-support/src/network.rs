//! A bad network in front of any local server. It knows no protocol: a request is what the client sends at once.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::Value;

/// Longer than a client waits before it tries again.
const DELAY: Duration = Duration::from_millis(1_500);

/// What becomes of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    /// The connection drops before the server hears of it. On a first request, that is a refusal.
    Cut,
    /// The server does it, and the connection drops in place of the reply.
    LoseReply,
    /// The connection stays open, and carries nothing more.
    Stall,
    /// The client's side drops, and the server is never told.
    Strand,
    /// The client's side drops, and the request reaches the server a while later.
    Delay,
}

type Plan = Box<dyn FnMut(&[u8]) -> Option<Mishap> + Send>;

pub struct Network {
    pub port: u16,
    relay: Arc<Relay>,
}

struct Relay {
    server: u16,
    plan: Mutex<Plan>,
    mishaps: AtomicUsize,
}

impl Network {
    pub fn before(server: u16) -> Self {
        let relay = Arc::new(Relay { server, plan: Mutex::new(Box::new(|_| None)), mishaps: 0.into() });
        let serving = Arc::clone(&relay);
        Self { port: listen(move |client| serving.serve(client)), relay }
    }

    /// Puts a network before the server of a destination's `warehouse` settings. `None` for DuckDB.
    pub fn before_warehouse(settings: &mut Value) -> Option<Self> {
        let (_, address) = settings
            .as_object_mut()?
            .iter_mut()
            .find(|(name, _)| ["port", "s3_endpoint", "endpoint"].contains(&name.as_str()))?;
        let port = address.to_string().trim_matches('"').rsplit(':').next()?.parse().ok()?;
        let network = Self::before(port);
        *address = if address.is_number() { network.port.into() } else { format!("http://{}", network.host()).into() };
        Some(network)
    }

    pub fn host(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// Strikes once, at the next request that `is_chosen`.
    fn strike(&self, mishap: Mishap, mut is_chosen: impl FnMut(&[u8]) -> bool + Send + 'static) {
        let mut mishap = Some(mishap);
        *self.relay.plan.lock().unwrap() = Box::new(move |request| mishap.take_if(|_| is_chosen(request)));
    }

    /// Strikes once, after this many more requests.
    pub fn strike_after(&self, mishap: Mishap, requests: usize) {
        let mut numbers = 0..;
        self.strike(mishap, move |_| numbers.next() == Some(requests));
    }

    /// Strikes once, at the request that holds the last of these texts, once earlier ones have held the others.
    pub fn strike_at(&self, mishap: Mishap, mut texts: &'static [&'static str]) {
        self.strike(mishap, move |request| {
            if String::from_utf8_lossy(request).contains(texts[0]) {
                texts = &texts[1..];
            }
            texts.is_empty()
        });
    }

    /// Ends the plan, and tells whether it struck.
    pub fn calm(&self) -> bool {
        *self.relay.plan.lock().unwrap() = Box::new(|_| None);
        self.relay.mishaps.swap(0, Ordering::Relaxed) > 0
    }
}

impl Relay {
    fn serve(&self, client: TcpStream) -> io::Result<()> {
        let server = TcpStream::connect((Ipv4Addr::LOCALHOST, self.server))?;
        server.set_nodelay(true)?;
        let loses_reply = AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let _ = pump(&server, &client, |_| !loses_reply.load(Ordering::SeqCst));
                client.shutdown(Shutdown::Both)
            });
            let mut mishap = None;
            let held = pump(&client, &server, |request| {
                mishap = self.decide(request);
                loses_reply.fetch_or(mishap == Some(Mishap::LoseReply), Ordering::SeqCst);
                matches!(mishap, None | Some(Mishap::LoseReply))
            });
            match mishap {
                Some(Mishap::Strand) => return client.shutdown(Shutdown::Both),
                Some(Mishap::Stall) => _ = io::copy(&mut &client, &mut io::sink()),
                Some(Mishap::Delay) => {
                    let _ = client.shutdown(Shutdown::Both);
                    std::thread::sleep(DELAY);
                    let _ = (&server).write_all(&held.unwrap_or_default());
                    return server.shutdown(Shutdown::Write);
                }
                _ => {}
            }
            server.shutdown(Shutdown::Both)
        })
    }

    fn decide(&self, request: &[u8]) -> Option<Mishap> {
        self.plan.lock().unwrap()(request).inspect(|_| _ = self.mishaps.fetch_add(1, Ordering::Relaxed))
    }
}

/// Copies until the end, or until some bytes may not pass. Gives those.
fn pump(mut from: &TcpStream, mut to: &TcpStream, mut may_pass: impl FnMut(&[u8]) -> bool) -> io::Result<Vec<u8>> {
    let mut buffer = vec![0; 1 << 16];
    loop {
        let length = from.read(&mut buffer)?;
        if length == 0 || !may_pass(&buffer[..length]) {
            return Ok(buffer[..length].to_vec());
        }
        to.write_all(&buffer[..length])?;
    }
}

/// Serves each connection to a new loopback port on a thread of its own, until the tests end.
pub(crate) fn listen(serve: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static) -> u16 {
    let (listener, serve) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(serve));
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let serve = Arc::clone(&serve);
            std::thread::spawn(move || client.set_nodelay(true).and_then(|()| serve(client)));
        }
    });
    port
}
