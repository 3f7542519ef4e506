//! Reads a raw file back, a page of lines at a time.

use std::io::{self, BufRead, BufReader, Read};

use airbyte_protocol::Failure;
use airbyte_protocol::threads::{cores, in_parallel};
use sirocco::{Format, inflate};

use super::{Line, RawFile};
use crate::engine::s3::store::Bucket;
use crate::engine::{OriginalRecordHandler, RecordHandler};

/// How much text a reader hands over at a time.
const PAGE_BYTES: usize = 4 << 20;

impl RawFile {
    /// Hands over those loads' records one by one, and gives their number.
    pub fn scan(&self, bucket: &Bucket, loads: (i64, i64), each: &mut RecordHandler<'_>) -> Result<u64, Failure> {
        let mut count = 0;
        self.read(bucket, loads, |lines| {
            count += lines.len() as u64;
            lines.iter().try_for_each(|line| each(line.to_row().landed()))
        })?;
        Ok(count)
    }

    pub fn scan_original_records(
        &self,
        bucket: &Bucket,
        loads: (i64, i64),
        each: &mut OriginalRecordHandler<'_>,
    ) -> Result<(), Failure> {
        self.read(bucket, loads, |lines| lines.iter().try_for_each(|line| each(line.to_original_record())))
    }

    /// Hands over the rows of the loads above `after`, up to and including `through`, a few megabytes at a time.
    pub fn read(
        &self,
        bucket: &Bucket,
        (after, through): (i64, i64),
        mut take: impl FnMut(&[Line<'_>]) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let damaged = || {
            Failure::config(format!(
                "{} is damaged. Restore it, or send the stream to a new namespace.",
                bucket.url(&self.key)
            ))
        };
        let unreadable = |error: io::Error| error.downcast().unwrap_or_else(|_| damaged());
        let mut reader = BufReader::new(inflate::Reader::new(Format::Gzip, bucket.read(&self.key, self.bytes)));
        let loads = after.max(self.after) + 1..=through.min(self.through);
        std::thread::scope(|scope| {
            // The next page is fetched and inflated while this one is used.
            let (sender, pages) = crossbeam_channel::bounded(0);
            let inflating = scope.spawn(move || {
                let mut room = PAGE_BYTES;
                loop {
                    let page = next_page(&mut reader, room)?;
                    room = room.max(page.len());
                    if page.is_empty() || sender.send(page).is_err() {
                        return Ok(());
                    }
                }
            });
            for page in pages {
                let texts = split(simdutf8::basic::from_utf8(&page).map_err(|_| damaged())?);
                let shares = texts.chunks(texts.len().div_ceil(cores()));
                let shares = in_parallel(shares, cores(), |texts| Line::parse_all(texts).ok_or_else(damaged))?;
                let mut lines = Vec::with_capacity(texts.len());
                lines.extend(shares.into_iter().flatten().filter(|line| loads.contains(&line.load())));
                if !lines.is_empty() {
                    take(&lines)?;
                }
            }
            inflating.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).map_err(unreadable)
        })
    }
}

/// Whole lines. It is empty at the end. With room for the longest so far, a large line is not copied as it grows.
fn next_page(reader: &mut impl BufRead, room: usize) -> io::Result<Vec<u8>> {
    let mut page = Vec::with_capacity(room + room / 8);
    reader.take(PAGE_BYTES as u64).read_to_end(&mut page)?;
    reader.read_until(b'\n', &mut page)?;
    Ok(page)
}

/// As `split_inclusive`, with a vectorised search.
fn split(mut page: &str) -> Vec<&str> {
    let mut lines = Vec::new();
    while !page.is_empty() {
        let (line, rest) = page.split_at(memchr::memchr(b'\n', page.as_bytes()).map_or(page.len(), |end| end + 1));
        lines.push(line);
        page = rest;
    }
    lines
}
