//! Gzip made of blocks that were compressed apart, and so can be compressed in parallel.
//!
//! Each block ends on a byte boundary, so together they are one deflate stream in one gzip member, which every reader
//! takes. An open file holds no compressor.

use airbyte_protocol::threads::{cores, map};
use crc32fast::Hasher;
use sirocco::Format;
use sirocco::deflate::{Encoder, Flush, Level};

use super::RawRow;

/// Large enough that starting afresh costs under 1% in size.
const BLOCK_BYTES: usize = 1 << 20;
/// About what a line holds besides its record.
const ENVELOPE_BYTES: usize = 220;
const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
const EMPTY_LAST_BLOCK: [u8; 2] = [3, 0];

pub struct Block {
    deflated: Vec<u8>,
    crc: Hasher,
    text_bytes: usize,
}

impl Block {
    /// An empty text has no blocks.
    pub fn of_text(text: &[u8]) -> Vec<Self> {
        let count = (text.len() / BLOCK_BYTES).max(1);
        map(text.chunks(text.len().div_ceil(count).max(1)), cores(), Self::compress)
    }

    fn compress(text: &[u8]) -> Self {
        let (mut crc, mut deflated) = (Hasher::new(), Vec::with_capacity(text.len()));
        crc.update(text);
        // Unlike the library's writer, this reads the text where it lies.
        let (mut encoder, mut buffer) = (Encoder::new(Format::Deflate, Level::FASTEST), [0; 64 << 10]);
        loop {
            let progress = encoder.compress(text, &mut buffer, Flush::Sync);
            deflated.extend_from_slice(progress.output);
            if !progress.full {
                return Self { deflated, crc, text_bytes: text.len() };
            }
        }
    }

    /// `write` adds the lines of some rows to a text. It is given the line number of the first.
    pub fn of_rows(rows: &[RawRow<'_>], write: impl Fn(&mut Vec<u8>, usize, &[RawRow<'_>]) + Sync) -> Vec<Self> {
        let (mut spans, mut start, mut bytes) = (Vec::new(), 0, 0);
        for (line, row) in rows.iter().enumerate() {
            bytes += row.data.len() + ENVELOPE_BYTES;
            if bytes >= BLOCK_BYTES || line + 1 == rows.len() {
                spans.push((start..line + 1, bytes));
                (start, bytes) = (line + 1, 0);
            }
        }
        let blocks = map(spans, cores(), |(lines, bytes)| {
            let mut text = Vec::with_capacity(bytes + BLOCK_BYTES);
            write(&mut text, lines.start, &rows[lines]);
            Self::of_text(&text)
        });
        blocks.into_iter().flatten().collect()
    }
}

/// Puts a header before blocks, and a checksum after them.
#[derive(Default)]
pub struct Frame {
    /// `None` before the first block.
    crc: Option<Hasher>,
    /// Gzip keeps only the low 32 bits.
    text_bytes: u32,
}

impl Frame {
    /// The bytes to write for the next block.
    pub fn add<'b>(&mut self, block: &'b Block) -> [&'b [u8]; 2] {
        let header: &[u8] = if self.crc.is_none() { &HEADER } else { &[] };
        self.crc.get_or_insert_default().combine(&block.crc);
        self.text_bytes = self.text_bytes.wrapping_add(block.text_bytes as u32);
        [header, &block.deflated]
    }

    /// The bytes that end a file, which must have a block.
    pub fn finish(self) -> Vec<u8> {
        let [sum, length] = [self.crc.unwrap_or_default().finalize(), self.text_bytes].map(u32::to_le_bytes);
        [&EMPTY_LAST_BLOCK[..], &sum, &length].concat()
    }
}
