//! A gzip object, which is sent while blocks are added to it.

use airbyte_protocol::Failure;

use super::Bucket;
use super::upload::Upload;
use crate::engine::gzip::{Block, Frame};

pub struct GzipFile {
    upload: Upload,
    frame: Frame,
}

impl GzipFile {
    pub fn new(bucket: &Bucket, key: String) -> Self {
        Self { upload: Upload::new(bucket, key), frame: Frame::default() }
    }

    pub fn key(&self) -> &str {
        self.upload.key()
    }

    pub fn size(&self) -> u64 {
        self.upload.size()
    }

    pub fn held_bytes(&self) -> usize {
        self.upload.held_bytes()
    }

    pub fn add(&mut self, blocks: &[Block]) -> Result<(), Failure> {
        blocks.iter().flat_map(|block| self.frame.add(block)).try_for_each(|bytes| self.upload.write(bytes))
    }

    pub fn add_text(&mut self, text: &[u8]) -> Result<(), Failure> {
        self.add(&Block::of_text(text))
    }

    /// Gives the object's size. It must have a block.
    pub fn finish(mut self) -> Result<u64, Failure> {
        self.upload.write(&self.frame.finish())?;
        self.upload.finish()
    }
}
