//! An object that is sent in parts while it is still being written.

use std::collections::VecDeque;
use std::fs::File;
use std::io::Read;
use std::sync::Arc;

use airbyte_protocol::Failure;
use aws_sdk_s3::types::{CompletedMultipartUpload, CompletedPart};
use bytes::Bytes;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;

use super::bucket::{Bucket, compute_md5, new_object, unless_missing};
use super::errors::{self, Fault, HASTY, PATIENT};

/// Above S3's least of 5 MiB. All parts but the last are equal, as some other servers demand.
const PART_BYTES: usize = 6 << 20;
/// A part gathers in pieces of one size, which the allocator can give out again. Growing buffers leave gaps.
const PIECE_BYTES: usize = 32 << 10;
/// How many parts are under way at once: of all files that are still being written, and of one finished file.
pub const STREAMED_PARTS: usize = 2;
const FILE_PARTS: usize = 4;

/// Dropping it unfinished aborts it.
pub struct Upload {
    bucket: Bucket,
    key: String,
    /// What has not been sent. All but the last are full.
    pieces: Vec<Vec<u8>>,
    size: u64,
    /// Set once the object has outgrown a single request.
    id: Option<String>,
    parts: Vec<CompletedPart>,
    sending: VecDeque<JoinHandle<Result<CompletedPart, Fault>>>,
    /// A permit for each part that may be under way.
    lanes: Arc<Semaphore>,
}

impl Upload {
    pub fn new(bucket: &Bucket, key: String) -> Self {
        let (pieces, parts, sending) = Default::default();
        let lanes = Arc::clone(&bucket.place.lanes);
        Self { bucket: bucket.clone(), key, pieces, size: 0, id: None, parts, sending, lanes }
    }

    pub fn key(&self) -> &str {
        &self.key
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// The memory that it holds until more is written. Parts under way are bounded apart.
    pub fn held_bytes(&self) -> usize {
        self.pieces.iter().map(Vec::capacity).sum()
    }

    pub fn write(&mut self, mut bytes: &[u8]) -> Result<(), Failure> {
        self.size += bytes.len() as u64;
        while !bytes.is_empty() {
            match self.pieces.last_mut().filter(|piece| piece.len() < PIECE_BYTES) {
                Some(piece) => {
                    let (fitting, rest) = bytes.split_at(bytes.len().min(PIECE_BYTES - piece.len()));
                    piece.extend_from_slice(fitting);
                    bytes = rest;
                }
                None => self.add_piece().map_err(self.bucket.failed("write", &self.key))?,
            }
        }
        Ok(())
    }

    fn add_piece(&mut self) -> Result<(), Fault> {
        self.await_parts(FILE_PARTS)?;
        if self.pieces.len() * PIECE_BYTES == PART_BYTES {
            self.send_part()?;
        }
        // The first grows with its bytes, since thousands of small files can be open.
        self.pieces.push(Vec::with_capacity(if self.pieces.is_empty() { 0 } else { PIECE_BYTES }));
        Ok(())
    }

    /// Gives the object's size.
    pub fn finish(mut self) -> Result<u64, Failure> {
        match self.id {
            None => self.bucket.put(&self.key, std::mem::take(&mut self.pieces).concat())?,
            Some(_) => self.complete().map_err(self.bucket.failed("write", &self.key))?,
        }
        Ok(self.size)
    }

    /// Starts to send the pieces.
    fn send_part(&mut self) -> Result<(), Fault> {
        let (bucket, key) = (&self.bucket, &self.key);
        if self.id.is_none() {
            let request = new_object!(bucket.client().create_multipart_upload(), bucket, key);
            self.id = bucket.call(|| async { Ok(request.clone().send().await?) })?.upload_id;
        }
        let (place, key, id) = (bucket.place.clone(), bucket.full_key(key), self.id.clone());
        let lane = bucket.runtime.block_on(Arc::clone(&self.lanes).acquire_owned()).map_err(Fault::broken)?;
        let body = Bytes::from(std::mem::take(&mut self.pieces).concat());
        let number = (self.parts.len() + self.sending.len()) as i32 + 1;
        self.sending.push_back(bucket.runtime.spawn(async move {
            let md5 = compute_md5(&body);
            let send = || async {
                let request = place.login.client.upload_part().bucket(&place.name).key(&key).set_upload_id(id.clone());
                Ok(request.part_number(number).content_md5(&md5).body(body.clone().into()).send().await?)
            };
            let sent = errors::retry(PATIENT, send).await?;
            drop(lane);
            Ok(CompletedPart::builder().part_number(number).set_e_tag(sent.e_tag).build())
        }));
        Ok(())
    }

    /// Waits until at most this many are under way. It fails as soon as the oldest has.
    fn await_parts(&mut self, most: usize) -> Result<(), Fault> {
        while (self.sending.len() > most || self.sending.front().is_some_and(JoinHandle::is_finished))
            && let Some(sending) = self.sending.pop_front()
        {
            self.parts.push(self.bucket.runtime.block_on(sending).map_err(Fault::broken)??);
        }
        Ok(())
    }

    fn complete(&mut self) -> Result<(), Fault> {
        self.send_part()?;
        self.await_parts(0)?;
        let (bucket, parts) = (&self.bucket, std::mem::take(&mut self.parts));
        let request = (bucket.client().complete_multipart_upload().bucket(&bucket.place.name))
            .key(bucket.full_key(&self.key))
            .set_upload_id(self.id.clone())
            .multipart_upload(CompletedMultipartUpload::builder().set_parts(Some(parts)).build());
        if unless_missing(bucket.call(|| async { Ok(request.clone().send().await?) }))?.is_none() {
            // The upload is gone: either it was aborted, or a try whose reply was lost has completed it.
            let request = bucket.client().head_object().bucket(&bucket.place.name).key(bucket.full_key(&self.key));
            bucket.call(|| async { Ok(request.clone().send().await?) })?;
        }
        self.id = None;
        Ok(())
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.sending.iter().for_each(JoinHandle::abort);
        if let Some(id) = &self.id {
            // If this fails too, the journal lets the next run do it.
            let _ = self.bucket.abort(&self.key, id);
        }
    }
}

impl Bucket {
    /// Sends the rest of a file, and gives that size.
    pub fn put_file(&self, key: &str, file: &File) -> Result<u64, Failure> {
        let (mut upload, mut piece) = (Upload::new(self, key.to_owned()), Vec::new());
        upload.lanes = Arc::new(Semaphore::new(FILE_PARTS));
        while file.take(1 << 20).read_to_end(&mut piece).map_err(Failure::no_disk)? > 0 {
            upload.write(&piece)?;
            piece.clear();
        }
        upload.finish()
    }

    /// Aborts every unfinished upload to exactly this key.
    pub fn abort_uploads(&self, key: &str) -> Result<(), Failure> {
        let full_key = self.full_key(key);
        let request = self.client().list_multipart_uploads().bucket(&self.place.name).prefix(&full_key);
        let found = self.call(|| async { Ok(request.clone().send().await?) });
        let found = found.map_err(self.failed("list the uploads to", key))?;
        let ours = found.uploads().iter().filter(|upload| upload.key() == Some(&full_key));
        ours.filter_map(|upload| upload.upload_id()).try_for_each(|id| self.abort(key, id))
    }

    fn abort(&self, key: &str, id: &str) -> Result<(), Failure> {
        let request = self.client().abort_multipart_upload().bucket(&self.place.name).key(self.full_key(key));
        let aborted = errors::retry(HASTY, || async { Ok(request.clone().upload_id(id).send().await?) });
        unless_missing(self.runtime.block_on(aborted)).map(drop).map_err(self.failed("abort the upload to", key))
    }
}
