//! Notes of the files that a stream is about to write or to give up, stored before it does either.
//!
//! Only a file that a note names is ever deleted, and only if the books do not count it. So whatever a dead run left is
//! found without listing any table, and nobody else's object is touched.

use airbyte_protocol::Failure;
use airbyte_protocol::threads::in_parallel;
use serde::{Deserialize, Serialize};

use super::{Bucket, REQUESTS, refuse_newer};

const FORMAT: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
struct Note {
    format: u32,
    files: Vec<String>,
}

#[derive(Clone)]
pub struct Journal {
    bucket: Bucket,
    folder: String,
    /// Each with its own key.
    notes: Vec<(String, Note)>,
    /// Whether an earlier run wrote the notes, so that uploads may be open.
    is_inherited: bool,
}

impl Journal {
    /// `folder` holds the journals of a dataset's streams.
    pub fn new(bucket: &Bucket, folder: &str, table: &str) -> Self {
        let folder = format!("{folder}{table}/");
        Self { bucket: bucket.clone(), folder, notes: Vec::new(), is_inherited: false }
    }

    /// The journals that other runs left in a folder, by table. Read them before taking the streams over: then each
    /// of their files is in the books by the time of the take-over, or never will be.
    pub fn left_in(bucket: &Bucket, folder: &str) -> Result<Vec<(String, Self)>, Failure> {
        let read = |key: String| {
            let Some(object) = bucket.get(&key)? else { return Ok(None) };
            refuse_newer(&object.body, FORMAT)?;
            let table = key[folder.len()..].split('/').next().unwrap_or_default().to_owned();
            Ok(serde_json::from_slice(&object.body).ok().map(|note| {
                let journal = Self::new(bucket, folder, &table);
                (table, Self { notes: vec![(key, note)], is_inherited: true, ..journal })
            }))
        };
        Ok(in_parallel(bucket.list(folder)?, REQUESTS, read)?.into_iter().flatten().collect())
    }

    pub fn note(&mut self, files: impl IntoIterator<Item = String>) -> Result<(), Failure> {
        let note = Note { format: FORMAT, files: files.into_iter().collect() };
        if !note.files.is_empty() {
            let key = format!("{}{}.json", self.folder, uuid::Uuid::new_v4().simple());
            self.bucket.put(&key, serde_json::json!(note).to_string())?;
            self.notes.push((key, note));
        }
        Ok(())
    }

    pub fn files(&self) -> impl Iterator<Item = &String> {
        self.notes.iter().flat_map(|(_, note)| &note.files)
    }

    /// Deletes the noted files that do not count, and then the notes.
    pub fn settle(self, counts: impl Fn(&str) -> bool) -> Result<(), Failure> {
        in_parallel(self.files().filter(|key| !counts(key)), REQUESTS, |key| {
            if self.is_inherited {
                self.bucket.abort_uploads(key)?;
            }
            self.bucket.delete(key)
        })?;
        in_parallel(&self.notes, REQUESTS, |(key, _)| self.bucket.delete(key)).map(drop)
    }
}
