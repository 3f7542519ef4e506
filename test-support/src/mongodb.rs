use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::path::PathBuf;

use bson::{Document, doc};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::server::Process;
use crate::{Tools, free_port};

const REPLICA_SET: &str = "test";

/// The least config that makes `source-mongodb` read one database.
pub fn source_config(uri: &str, database: &str) -> Value {
    json!({"database_config": {
        "cluster_type": "SELF_MANAGED_REPLICA_SET",
        "connection_string": uri,
        "databases": [database],
    }})
}

/// A MongoDB server on loopback.
#[derive(Clone, Copy, Debug)]
pub struct MongoAddress {
    pub port: u16,
}

impl MongoAddress {
    pub fn host(self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// A connection string with no options.
    pub fn uri(self) -> String {
        format!("mongodb://{}/", self.host())
    }

    pub fn source_config(self, database: &str) -> Value {
        source_config(&self.uri(), database)
    }

    /// Runs one command, in clear text and with no log-in. A refused command or write is an error.
    ///
    /// This speaks OP_MSG itself so that `cargo xtask` starts without compiling the driver.
    pub fn command(self, database: &str, mut command: Document) -> io::Result<Document> {
        const OP_MSG: usize = 2013;
        /// The message header, the flags, and the byte that says that one document follows.
        const PREFIX_BYTES: usize = 21;

        command.insert("$db", database);
        let body = command.to_vec().map_err(io::Error::other)?;
        let words = [PREFIX_BYTES + body.len(), 1, 0, OP_MSG, 0];
        let mut request: Vec<u8> = words.into_iter().flat_map(|word| (word as u32).to_le_bytes()).collect();
        request.push(0);
        request.extend(body);

        let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port))?;
        socket.write_all(&request)?;
        socket.read_exact(&mut [0; PREFIX_BYTES])?;
        let reply = Document::from_reader(socket).map_err(io::Error::other)?;
        if reply.contains_key("errmsg") || reply.contains_key("writeErrors") {
            return Err(io::Error::other(format!("MongoDB answered {reply}")));
        }
        Ok(reply)
    }
}

/// A running `mongod` with test commands enabled. Dropping it kills the server and deletes its temporary folder.
pub struct MongoServer {
    process: Process,
    address: MongoAddress,
    _folder: TempDir,
}

impl MongoServer {
    /// A standalone server, unless [`MongoBuilder::replica_set`] is called.
    pub fn builder(tools: &Tools) -> MongoBuilder {
        MongoBuilder { tools: tools.clone(), args: Vec::new(), is_replica_set: false, data_folder: None }
    }

    pub fn address(&self) -> MongoAddress {
        self.address
    }

    pub fn log(&self) -> String {
        self.process.log()
    }

    /// Kills the server, and starts it again on the same port and data. It does not wait until it answers.
    pub fn restart(&mut self) -> io::Result<()> {
        self.process.restart()
    }

    fn become_primary(&mut self) -> io::Result<()> {
        let address = self.address;
        let config = doc! {"_id": REPLICA_SET, "version": 1, "members": [{"_id": 0, "host": address.host()}]};
        if address.command("admin", doc! {"replSetInitiate": &config}).is_err() {
            // A kept data folder remembers the set, at its old port.
            let reconfigure = doc! {"replSetReconfig": config, "force": true};
            self.process
                .wait_until("MongoDB takes its new port", || address.command("admin", reconfigure.clone()).is_ok())?;
        }
        self.process.wait_until("MongoDB is primary", || {
            let reply = address.command("admin", doc! {"isMaster": 1});
            reply.is_ok_and(|reply| reply.get_bool("ismaster").unwrap_or(false))
        })
    }
}

pub struct MongoBuilder {
    tools: Tools,
    args: Vec<OsString>,
    is_replica_set: bool,
    data_folder: Option<PathBuf>,
}

impl MongoBuilder {
    /// Makes it the primary of a one-node replica set. The server must accept clear text (`--tlsMode preferTLS` will
    /// do); otherwise pass `--replSet` to [`Self::args`] and initiate the set with the driver.
    pub fn replica_set(mut self) -> Self {
        self.is_replica_set = true;
        self
    }

    /// More arguments for `mongod`, such as `--auth`.
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Keeps the data in this existing folder, which outlives the server.
    pub fn data_folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.data_folder = Some(folder.into());
        self
    }

    pub fn start(self) -> io::Result<MongoServer> {
        let folder = TempDir::with_prefix("mongodb-")?;
        let address = MongoAddress { port: free_port()? };
        let mut command = self.tools.command("mongod");
        command.arg("--dbpath").arg(self.data_folder.as_deref().unwrap_or(folder.path()));
        command.args(["--bind_ip", "127.0.0.1", "--port", &address.port.to_string(), "--nounixsocket"]);
        command.args(["--setParameter", "enableTestCommands=1"]);
        command.args(["--setParameter", "diagnosticDataCollectionEnabled=false"]);
        if self.is_replica_set {
            command.args(["--replSet", REPLICA_SET]);
        }
        command.args(&self.args);
        let mut process = Process::start(command, folder.path())?;
        process.wait_until("MongoDB listens", || TcpStream::connect(address.host()).is_ok())?;

        let mut server = MongoServer { process, address, _folder: folder };
        if self.is_replica_set {
            server.become_primary()?;
        }
        Ok(server)
    }
}

#[cfg(test)]
mod full {
    use super::*;
    use crate::shared;

    #[test]
    fn a_replica_set_starts_again_on_its_kept_data() {
        for tools in [shared::tools(), shared::oldest_mongodb_tools()] {
            let data = TempDir::new().unwrap();
            for count in 1..=2 {
                let server = MongoServer::builder(&tools).replica_set().data_folder(data.path()).start().unwrap();
                let insert = doc! {"insert": "starts", "documents": [{}], "writeConcern": {"j": true}};
                server.address().command("kept", insert).unwrap();
                let found = server.address().command("kept", doc! {"count": "starts", "query": {"_id": {"$ne": 0}}});
                assert_eq!(found.unwrap().get_i32("n").unwrap(), count);
            }
        }
    }
}
