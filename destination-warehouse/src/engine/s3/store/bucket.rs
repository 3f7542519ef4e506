//! The requests that we make of a bucket. Each blocks, and is repeated after a passing fault.

use std::io::{self, BufRead, Read};
use std::sync::Arc;

use airbyte_protocol::Failure;
use aws_sdk_s3::config::Credentials;
use aws_sdk_s3::types::ServerSideEncryption;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::{Buf, Bytes};
use md5::{Digest, Md5};
use tokio::runtime::Runtime;
use tokio::sync::Semaphore;

use super::config::{Config, Encryption, StorageClass, given};
use super::errors::{self, Fault, HASTY, PATIENT};
use super::login::Login;
use super::upload::STREAMED_PARTS;

/// How much of an object one request reads.
const RANGE_BYTES: u64 = 8 << 20;

/// A folder of a bucket. Keys are given from that folder down.
#[derive(Clone)]
pub struct Bucket {
    pub(super) place: Arc<Place>,
    pub(super) runtime: Arc<Runtime>,
    pub(super) class: Option<aws_sdk_s3::types::StorageClass>,
}

pub(super) struct Place {
    pub login: Login,
    service: Service,
    pub name: String,
    /// Empty, or ends in a slash.
    prefix: String,
    pub encryption: Option<ServerSideEncryption>,
    pub kms_key: Option<String>,
    pub lanes: Arc<Semaphore>,
}

/// How messages speak of the server.
#[derive(Clone, Copy)]
pub struct Service {
    pub scheme: &'static str,
    /// Replaces each cure that names the settings of S3.
    pub cure: Option<&'static str>,
}

impl Service {
    pub const S3: Self = Self { scheme: "s3", cure: None };
}

pub struct Object {
    pub body: Bytes,
    pub etag: String,
}

/// What must be at a key for a write to happen.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Condition<'a> {
    Anything,
    Nothing,
    Etag(&'a str),
}

/// Adds the bucket, the key and the settings of a new object to a request.
macro_rules! new_object {
    ($request:expr, $bucket:expr, $key:expr) => {
        $request
            .bucket(&$bucket.place.name)
            .key($bucket.full_key($key))
            .set_storage_class($bucket.class.clone())
            .set_server_side_encryption($bucket.place.encryption.clone())
            .set_ssekms_key_id($bucket.place.kms_key.clone())
    };
}
pub(super) use new_object;

impl Bucket {
    pub fn open(config: &Config, service: Service) -> Result<Self, Failure> {
        if config.s3_bucket_name.contains('/') {
            return Err(Failure::config("Give only the bucket's name as its name, and the folder as its path."));
        }
        let folders: Vec<_> =
            given(&config.s3_bucket_path).unwrap_or_default().split('/').filter(|name| !name.is_empty()).collect();
        if folders.iter().any(|name| matches!(*name, "." | "..") || name.ends_with(':')) {
            return Err(Failure::config("The bucket's path must be plain folder names, such as lake/mongodb."));
        }
        let kms_key = given(&config.kms_key_id).map(String::from);
        let encryption = match (config.server_side_encryption, &kms_key) {
            (Some(Encryption::Aes256), Some(_)) => {
                return Err(Failure::config("`kms_key_id` needs `server_side_encryption` to be aws:kms."));
            }
            (Some(Encryption::Aes256), None) => Some(ServerSideEncryption::Aes256),
            (Some(Encryption::Kms), _) | (None, Some(_)) => Some(ServerSideEncryption::AwsKms),
            (None, None) => None,
        };
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
        let runtime = runtime.map_err(|error| Failure::system(format!("Cannot start network I/O: {error}")))?;
        let login = runtime.block_on(Login::new(config))?;
        let prefix = folders.iter().map(|name| format!("{name}/")).collect();
        let (name, lanes) = (config.s3_bucket_name.clone(), Arc::new(Semaphore::new(STREAMED_PARTS)));
        let place = Place { login, service, name, prefix, encryption, kms_key, lanes };
        Ok(Self { place: Arc::new(place), runtime: Arc::new(runtime), class: None })
    }

    /// Fails at once if the bucket cannot be reached or listed.
    pub fn probe(&self) -> Result<(), Failure> {
        let request = self.client().list_objects_v2().bucket(&self.place.name).prefix(self.full_key("")).max_keys(1);
        let listed = errors::retry(HASTY, || async { Ok(request.clone().send().await?) });
        self.runtime.block_on(listed).map(drop).map_err(self.failed("list", ""))
    }

    /// The same folder, where new objects get this class.
    pub fn in_class(&self, class: Option<StorageClass>) -> Self {
        Self { class: class.map(Into::into), ..self.clone() }
    }

    pub fn url(&self, key: &str) -> String {
        format!("{}://{}/{}", self.place.service.scheme, self.place.name, self.full_key(key))
    }

    pub fn region(&self) -> &str {
        &self.place.login.region
    }

    pub fn credentials(&self) -> Result<Credentials, Failure> {
        self.runtime.block_on(self.place.login.credentials())
    }

    pub fn put(&self, key: &str, body: impl Into<Bytes>) -> Result<(), Failure> {
        self.put_if(key, body.into(), Condition::Anything).map(drop)
    }

    /// Gives the new ETag, or `None` if the condition did not hold.
    pub fn put_if(&self, key: &str, body: Bytes, condition: Condition<'_>) -> Result<Option<String>, Failure> {
        let md5 = compute_md5(&body);
        let put = self.call(|| async {
            let request =
                new_object!(self.client().put_object(), self, key).content_md5(&md5).body(body.clone().into());
            let request = match condition {
                Condition::Anything => request,
                Condition::Nothing => request.if_none_match("*"),
                Condition::Etag(etag) => request.if_match(etag),
            };
            Ok(request.send().await?.e_tag.unwrap_or_default())
        });
        match put {
            // An earlier try, whose reply was lost, may be what stands in the way.
            Err(fault) if condition != Condition::Anything && (fault.status == Some(412) || fault.is_missing()) => {
                Ok(self.get(key)?.filter(|found| found.body == body).map(|found| found.etag))
            }
            put => put.map(Some).map_err(self.failed("write", key)),
        }
    }

    pub fn get(&self, key: &str) -> Result<Option<Object>, Failure> {
        unless_missing(self.get_range(key, None)).map_err(self.failed("read", key))
    }

    /// `None` if there is no such object.
    pub fn size(&self, key: &str) -> Result<Option<u64>, Failure> {
        // A listing tells a missing object from a refusal, which a HEAD request does not.
        let request = self.client().list_objects_v2().bucket(&self.place.name).prefix(self.full_key(key)).max_keys(1);
        let page = self.call(|| async { Ok(request.clone().send().await?) }).map_err(self.failed("list", key))?;
        let object = page.contents().first().filter(|object| object.key() == Some(&self.full_key(key)));
        Ok(object.and_then(|object| object.size()?.try_into().ok()))
    }

    /// Reads an object of a known size, a range at a time. A failure is the inner error of an `io::Error`.
    pub fn read<'a>(&'a self, key: &'a str, size: u64) -> impl BufRead + 'a {
        Download { bucket: self, key, size, next: 0, range: Bytes::new() }
    }

    /// Copies on the server. False if there is no such object.
    pub fn copy(&self, from: &str, to: &str) -> Result<bool, Failure> {
        let source = format!("{}/{}", self.place.name, self.full_key(from));
        let source = percent_encoding::utf8_percent_encode(&source, NOT_IN_PATH).to_string();
        let request = new_object!(self.client().copy_object(), self, to).copy_source(source);
        let copied = unless_missing(self.call(|| async { Ok(request.clone().send().await?) }));
        copied.map(|copied| copied.is_some()).map_err(self.failed("copy", from))
    }

    pub fn delete(&self, key: &str) -> Result<(), Failure> {
        let request = self.client().delete_object().bucket(&self.place.name).key(self.full_key(key));
        let deleted = unless_missing(self.call(|| async { Ok(request.clone().send().await?) }));
        deleted.map(drop).map_err(self.failed("delete", key))
    }

    /// The keys that start with `folder`.
    pub fn list(&self, folder: &str) -> Result<Vec<String>, Failure> {
        let request = self.client().list_objects_v2().bucket(&self.place.name).prefix(self.full_key(folder));
        let pages = self.call(|| async { Ok(request.clone().into_paginator().send().try_collect().await?) });
        let pages = pages.map_err(self.failed("list", folder))?;
        let keys = pages.iter().flat_map(|page| page.contents()).filter_map(|object| object.key());
        Ok(keys.filter_map(|key| key.strip_prefix(&self.place.prefix)).map(String::from).collect())
    }

    pub(super) fn client(&self) -> &aws_sdk_s3::Client {
        &self.place.login.client
    }

    pub(super) fn full_key(&self, key: &str) -> String {
        format!("{}{key}", self.place.prefix)
    }

    pub(super) fn call<T, Request: Future<Output = Result<T, Fault>>>(
        &self,
        request: impl FnMut() -> Request,
    ) -> Result<T, Fault> {
        self.runtime.block_on(errors::retry(PATIENT, request))
    }

    pub(super) fn failed<'a>(&'a self, verb: &'a str, key: &'a str) -> impl Fn(Fault) -> Failure + 'a {
        move |fault| fault.explain(&format!("{verb} {}", self.url(key)), self.place.service.cure)
    }

    pub(super) fn get_range(&self, key: &str, range: Option<String>) -> Result<Object, Fault> {
        let request = self.client().get_object().bucket(&self.place.name).key(self.full_key(key)).set_range(range);
        self.call(|| async {
            let object = request.clone().send().await?;
            let body = object.body.collect().await.map_err(Fault::broken)?.into_bytes();
            Ok(Object { body, etag: object.e_tag.unwrap_or_default() })
        })
    }
}

/// Returns the value of `Content-MD5`, without which a bucket with Object Lock refuses a body.
pub(super) fn compute_md5(body: &[u8]) -> String {
    BASE64_STANDARD.encode(Md5::digest(body))
}

const NOT_IN_PATH: &percent_encoding::AsciiSet =
    &percent_encoding::NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.');

pub(super) fn unless_missing<T>(result: Result<T, Fault>) -> Result<Option<T>, Fault> {
    match result {
        Err(fault) if fault.is_missing() => Ok(None),
        result => result.map(Some),
    }
}

struct Download<'a> {
    bucket: &'a Bucket,
    key: &'a str,
    size: u64,
    next: u64,
    range: Bytes,
}

impl BufRead for Download<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.range.is_empty() && self.next < self.size {
            let range = format!("bytes={}-{}", self.next, self.size.min(self.next + RANGE_BYTES) - 1);
            let object = self.bucket.get_range(self.key, Some(range)).map_err(self.bucket.failed("read", self.key));
            self.range = object.map_err(io::Error::other)?.body;
            self.next += self.range.len() as u64;
        }
        Ok(&self.range)
    }

    fn consume(&mut self, amount: usize) {
        self.range.advance(amount);
    }
}

impl Read for Download<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let amount = self.fill_buf()?.read(buffer)?;
        self.consume(amount);
        Ok(amount)
    }
}
