//! Matches two sets of digests by key, in bounded memory: they are dealt into files, and each file is matched alone.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};

use foldhash::HashMap;
use serde::Serialize;
use warehouse_sql::observe::digest::{Digest, hash};

const FILES: usize = 96;

/// Where a digest is from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Document,
    Row,
    ChildRows,
    SoftDeletedRow,
    /// A record in a file. Of those with one key, the one with the highest position counts.
    Record,
    Delete,
}

const ORIGINS: [Origin; 6] =
    [Origin::Document, Origin::Row, Origin::ChildRows, Origin::SoftDeletedRow, Origin::Record, Origin::Delete];

/// What one side says of a key.
#[derive(Clone, Copy)]
pub struct Finding<'a> {
    pub key: &'a str,
    pub origin: Origin,
    pub digest: Digest,
    /// Empty but for a record or a delete.
    pub position: &'a str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Fault {
    Missing,
    Extra,
    Different,
}

#[derive(Default)]
struct Entry {
    document: Option<Digest>,
    stored: Option<Digest>,
    has_row: bool,
    is_soft_deleted: bool,
    position: Vec<u8>,
}

pub struct Tally(Vec<BufWriter<File>>);

impl Tally {
    pub fn new() -> io::Result<Self> {
        (0..FILES).map(|_| tempfile::tempfile().map(BufWriter::new)).collect::<Result<_, _>>().map(Self)
    }

    pub fn add(&mut self, stream: usize, Finding { key, origin, digest, position }: Finding<'_>) -> io::Result<()> {
        let file = &mut self.0[hash(key) as usize % FILES];
        for number in [stream as u64, origin as u64, digest.0, key.len() as u64, position.len() as u64] {
            file.write_all(&number.to_le_bytes())?;
        }
        file.write_all(key.as_bytes())?;
        file.write_all(position.as_bytes())
    }

    /// Calls `found` with the stream, the key and the fault of each key that the two do not agree on.
    pub fn compare(self, other: Self, mut found: impl FnMut(usize, String, Fault)) -> io::Result<()> {
        for files in self.0.into_iter().zip(other.0) {
            let mut entries = HashMap::default();
            read(files.0, &mut entries)?;
            read(files.1, &mut entries)?;
            for ((stream, key), entry) in entries {
                let fault = match (entry.document, entry.stored.filter(|_| !entry.is_soft_deleted)) {
                    (None, None) => continue,
                    (None, Some(_)) => Fault::Extra,
                    (Some(document), Some(stored)) if document == stored => continue,
                    (Some(_), Some(_)) if entry.has_row => Fault::Different,
                    (Some(_), _) => Fault::Missing,
                };
                found(stream, String::from_utf8_lossy(&key).into_owned(), fault);
            }
        }
        Ok(())
    }
}

fn read(file: BufWriter<File>, entries: &mut HashMap<(usize, Vec<u8>), Entry>) -> io::Result<()> {
    let mut file = BufReader::new(file.into_inner()?);
    file.rewind()?;
    while !file.fill_buf()?.is_empty() {
        let mut numbers = [[0; 8]; 5];
        file.read_exact(numbers.as_flattened_mut())?;
        let [stream, origin, digest, key_bytes, position_bytes] = numbers.map(u64::from_le_bytes);
        let [mut key, mut position] = [key_bytes, position_bytes].map(|length| vec![0; length as usize]);
        file.read_exact(&mut key)?;
        file.read_exact(&mut position)?;
        let entry = entries.entry((stream as usize, key)).or_default();
        match ORIGINS[origin as usize] {
            Origin::Document => entry.document = Some(Digest(digest)),
            Origin::SoftDeletedRow => entry.is_soft_deleted = true,
            Origin::Record | Origin::Delete if position < entry.position => {}
            origin @ (Origin::Record | Origin::Delete) => {
                (entry.stored, entry.has_row, entry.position) = (Some(Digest(digest)), true, position);
                entry.is_soft_deleted = origin == Origin::Delete;
            }
            origin => {
                entry.stored.get_or_insert_default().add(digest);
                entry.has_row |= origin == Origin::Row;
            }
        }
    }
    Ok(())
}
