//! A proxy before a real MongoDB that gives the replies of a managed service.
//!
//! The replies follow AWS's developer guide for DocumentDB, `ismaster.rs` in documentdb/documentdb, Microsoft's pages on
//! Cosmos DB for MongoDB, and Atlas's list of unsupported commands.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bson::{Bson, DateTime, Document, Timestamp, doc};

use crate::MongoAddress;
use crate::network::listen;

/// An OP_MSG's header, its flags, and the byte that says that one document follows.
const PREFIX_BYTES: usize = 21;
const DOCUMENTDB_RETENTION_SECONDS: u32 = 3 * 3600;
const ATLAS_MAX_TIME_MILLIS: i64 = 300_000;
/// Cosmos DB throttles one in this many requests for documents.
const THROTTLE_INTERVAL: usize = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ManagedService {
    /// Change streams are enabled only for collections whose names start with `enabled`.
    AmazonDocumentDb,
    AzureDocumentDb {
        has_change_streams: bool,
    },
    AzureCosmos,
    /// The user has privileges only on single collections.
    AtlasFree,
}

pub struct ManagedMongoDb {
    address: MongoAddress,
    state: Arc<Mutex<State>>,
}

struct State {
    service: ManagedService,
    host: String,
    /// Each second of the real clock from which the service's clock is further ahead, and by how much in all.
    clock_offsets: Vec<(u32, u32)>,
    read_count: usize,
}

impl ManagedMongoDb {
    pub fn start(service: ManagedService, server: MongoAddress) -> Self {
        let state = State { service, host: String::new(), clock_offsets: vec![(0, 0)], read_count: 0 };
        let state = Arc::new(Mutex::new(state));
        let shared_state = Arc::clone(&state);
        let address = MongoAddress { port: listen(move |client| serve_client(client, server, &shared_state)) };
        state.lock().unwrap().host = address.host();
        Self { address, state }
    }

    pub fn address(&self) -> MongoAddress {
        self.address
    }

    /// Moves the service's clock forward, as if `duration` had passed with no write.
    pub fn advance_clock(&self, duration: Duration) {
        let next_second = get_real_seconds() + 1;
        std::thread::sleep(Duration::from_secs(1));
        let offsets = &mut self.state.lock().unwrap().clock_offsets;
        offsets.push((next_second, offsets[offsets.len() - 1].1 + duration.as_secs() as u32));
    }
}

fn serve_client(mut client: TcpStream, server: MongoAddress, state: &Mutex<State>) -> io::Result<()> {
    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, server.port))?;
    loop {
        let (mut prefix, mut command) = read_message(&mut client)?;
        let early_reply = state.lock().unwrap().intercept_command(&mut command);
        let mut reply = match early_reply {
            Some(reply) => reply,
            None => write_message(&mut server, prefix, &command).and_then(|()| read_message(&mut server))?.1,
        };
        state.lock().unwrap().rewrite_reply(&mut reply);
        // The reply's `responseTo` is the request's id, and it has no flags.
        prefix.copy_within(4..8, 8);
        prefix[16..20].fill(0);
        write_message(&mut client, prefix, &reply)?;
    }
}

fn read_message(socket: &mut TcpStream) -> io::Result<([u8; PREFIX_BYTES], Document)> {
    let mut prefix = [0; PREFIX_BYTES];
    socket.read_exact(&mut prefix)?;
    Ok((prefix, Document::from_reader(socket).map_err(io::Error::other)?))
}

fn write_message(socket: &mut TcpStream, mut prefix: [u8; PREFIX_BYTES], body: &Document) -> io::Result<()> {
    let body = body.to_vec().map_err(io::Error::other)?;
    prefix[..4].copy_from_slice(&((PREFIX_BYTES + body.len()) as u32).to_le_bytes());
    socket.write_all(&[&prefix[..], &body].concat())
}

fn build_error(code: i32, message: &str) -> Option<Document> {
    Some(doc! {"ok": 0, "code": code, "errmsg": message})
}

fn get_real_seconds() -> u32 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() as u32
}

fn find_change_stream_options(command: &mut Document) -> Option<&mut Document> {
    command.get_array_mut("pipeline").ok()?.first_mut()?.as_document_mut()?.get_document_mut("$changeStream").ok()
}

impl State {
    /// Returns the service's own reply to `command`, or `None` to pass the command on.
    fn intercept_command(&mut self, command: &mut Document) -> Option<Document> {
        let text = command.to_string();
        let is_change_stream = text.contains("$changeStream");
        match self.service {
            ManagedService::AtlasFree if command.get_i64("maxTimeMS").is_ok_and(|it| it > ATLAS_MAX_TIME_MILLIS) => {
                build_error(8000, "maxTimeMS is limited to 300000")
            }
            ManagedService::AtlasFree => {
                let lists_all =
                    command.contains_key("listCollections") && !command.contains_key("authorizedCollections");
                let watches_all = is_change_stream && command.get_str("aggregate").is_err();
                let action = if lists_all { "listCollections" } else { "changeStream" };
                build_error(8000, &format!("user is not allowed to do action [{action}] on [shop.]"))
                    .filter(|_| lists_all || watches_all)
            }
            _ if text.contains("afterClusterTime") => build_error(303, "Feature not supported: 'causal consistency'"),
            _ if text.contains(r#""$type": ["#) => build_error(303, "Feature not supported: array for $type filter"),
            // A replica that has yet to receive any write.
            _ if command.contains_key("find") && text.contains("secondary") => {
                Some(doc! {"ok": 1, "cursor": {"id": 0_i64, "ns": "shop.c", "firstBatch": []}})
            }
            ManagedService::AmazonDocumentDb if is_change_stream => self.intercept_change_stream(command),
            ManagedService::AzureDocumentDb { has_change_streams: false } if is_change_stream => {
                build_error(115, "Stage $changeStream is not supported yet in native pipeline")
            }
            ManagedService::AzureCosmos if is_change_stream => {
                build_error(2, "Change stream must be followed by a match and then a project stage")
            }
            ManagedService::AzureCosmos if command.contains_key("find") => {
                self.read_count += 1;
                build_error(16500, "Error=16500, RetryAfterMs=5")
                    .filter(|_| self.read_count.is_multiple_of(THROTTLE_INTERVAL))
            }
            _ => None,
        }
    }

    fn intercept_change_stream(&self, command: &mut Document) -> Option<Document> {
        if !command.get_str("aggregate").is_ok_and(|collection| collection.starts_with("enabled")) {
            return build_error(136, "modifyChangeStreams has not been run for this collection/database");
        }
        let start = find_change_stream_options(command)?.get_timestamp_mut("startAtOperationTime").ok()?;
        if start.time + DOCUMENTDB_RETENTION_SECONDS < self.to_service_seconds(get_real_seconds()) {
            return build_error(
                136,
                "CappedPositionLost: CollectionScan died due to position in capped collection being deleted.",
            );
        }
        // The earliest real time at which the service's clock had reached the start.
        let candidates = self.clock_offsets.iter().map(|(since, offset)| (start.time - offset).max(*since));
        let real_seconds = candidates.filter(|seconds| self.to_service_seconds(*seconds) >= start.time).min()?;
        if self.to_service_seconds(real_seconds) > start.time {
            start.increment = 0;
        }
        start.time = real_seconds;
        None
    }

    fn to_service_seconds(&self, real_seconds: u32) -> u32 {
        real_seconds + self.clock_offsets.iter().rfind(|(since, _)| *since <= real_seconds).map_or(0, |it| it.1)
    }

    fn rewrite_reply(&self, reply: &mut Document) {
        let is_hello = reply.contains_key("maxWireVersion");
        if is_hello {
            // Without a topology version, the driver polls and asks for no stream of replies.
            reply.remove("topologyVersion");
            reply.extend(doc! {"hosts": [&self.host], "primary": &self.host, "me": &self.host});
        }
        if self.service == ManagedService::AtlasFree {
            return;
        }
        reply.remove("$clusterTime");
        reply.remove("operationTime");
        if is_hello {
            self.rewrite_hello(reply);
        }
        if let Ok(cursor) = reply.get_document_mut("cursor") {
            cursor.remove("postBatchResumeToken");
            let batches = cursor.iter_mut().filter_map(|(_, batch)| batch.as_array_mut());
            batches.flatten().filter_map(Bson::as_document_mut).for_each(|entry| self.rewrite_entry(entry));
        }
    }

    fn rewrite_hello(&self, hello: &mut Document) {
        let seconds = self.to_service_seconds(get_real_seconds());
        let millis = i64::from(seconds) * 1000 + DateTime::now().timestamp_millis() % 1000;
        let operation_time = Timestamp { time: seconds, increment: (millis % 1000) as u32 };
        match self.service {
            ManagedService::AzureDocumentDb { has_change_streams } => {
                let max_wire_version = hello.get("maxWireVersion").cloned();
                *hello = doc! {
                    "ismaster": true, "msg": "isdbgrid", "maxBsonObjectSize": 16 << 20, "maxMessageSizeBytes": 48_000_000,
                    "maxWriteBatchSize": 25_000, "localTime": millis, "logicalSessionTimeoutMinutes": 30,
                    "minWireVersion": 0, "maxWireVersion": max_wire_version, "internal": {"kind": ""}, "ok": 1,
                };
                hello.extend(has_change_streams.then(|| ("operationTime".to_owned(), operation_time.into())));
            }
            ManagedService::AzureCosmos => {
                hello.remove("localTime");
                hello.extend(doc! {"_t": "IsMasterResponse", "setName": "globaldb"});
            }
            _ => hello.extend(doc! {"localTime": DateTime::from_millis(millis), "operationTime": operation_time}),
        }
    }

    /// Rewrites a change event, or an entry of `listCollections`.
    fn rewrite_entry(&self, entry: &mut Document) {
        if let Ok(info) = entry.get_document_mut("info") {
            info.remove("uuid");
        }
        if self.service != ManagedService::AmazonDocumentDb {
            entry.remove("clusterTime");
        } else if let Ok(time) = entry.get_timestamp_mut("clusterTime") {
            time.time = self.to_service_seconds(time.time);
        }
    }
}
