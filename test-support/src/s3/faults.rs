use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::Mutex;

use crate::network::listen;
use crate::{S3Address, shared};

/// What becomes of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    None,
    /// It is answered with a 503 and not passed on.
    SlowDown,
    Denied,
    ExpiredToken,
    StorageFull,
    /// The connection drops when half of the body has been passed on.
    CutRequest,
    /// The server does it, and the connection drops before the reply, or in the middle of it.
    LoseReply,
    CutReply,
    /// As in a bucket with Object Lock, a body without `Content-MD5` is refused.
    RequireChecksum,
    /// A write whose condition fails is reported as done.
    IgnoreCondition,
}

/// An address in front of the shared server. `decide` is given the first line of each request.
pub fn faulty(decide: impl FnMut(&str) -> Fault + Send + 'static) -> S3Address {
    let decide = Mutex::new(decide);
    S3Address { port: listen(move |client| relay(&client, |line| decide.lock().unwrap()(line))) }
}

/// Serves one request, and closes the connection.
fn relay(mut client: &TcpStream, decide: impl FnOnce(&str) -> Fault) -> io::Result<()> {
    let (mut reader, mut head) = (BufReader::new(client), String::new());
    while !head.ends_with("\r\n\r\n") {
        if reader.read_line(&mut head)? == 0 {
            return Ok(());
        }
    }
    let length = head.lines().find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body)?;

    let fault = decide(head.lines().next().unwrap_or_default());
    if let Some((status, code)) = match fault {
        Fault::SlowDown => Some((503, "SlowDown")),
        Fault::Denied => Some((403, "AccessDenied")),
        Fault::ExpiredToken => Some((400, "ExpiredToken")),
        Fault::StorageFull => Some((507, "XMinioStorageFull")),
        Fault::RequireChecksum if head.starts_with("PUT") && !body.is_empty() => {
            (!head.to_lowercase().contains("\r\ncontent-md5: ")).then_some((400, "InvalidRequest"))
        }
        _ => None,
    } {
        let xml = format!("<Error><Code>{code}</Code><Message>Not now</Message></Error>");
        return write!(
            client,
            "HTTP/1.1 {status} No\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{xml}",
            xml.len()
        );
    }
    let mut server = TcpStream::connect(("127.0.0.1", shared::s3().port))?;
    server.write_all(head.replacen("\r\n", "\r\nConnection: close\r\n", 1).as_bytes())?;
    if fault == Fault::CutRequest {
        return server.write_all(&body[..body.len() / 2]);
    }
    // MinIO refuses a conditional write without reading its body, and so resets the connection after its reply.
    let mut reply = Vec::new();
    let _ = server.write_all(&body);
    let _ = server.read_to_end(&mut reply);
    match fault {
        Fault::LoseReply => Ok(()),
        Fault::IgnoreCondition if reply.starts_with(b"HTTP/1.1 412") => {
            write!(client, "HTTP/1.1 200 OK\r\nConnection: close\r\nETag: \"0\"\r\nContent-Length: 0\r\n\r\n")
        }
        Fault::CutReply => client.write_all(&reply[..reply.len().saturating_sub(20)]),
        _ => client.write_all(&reply),
    }
}
