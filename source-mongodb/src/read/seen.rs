//! Remembers which versions of documents were read, so that reading them again prints nothing.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::raw::Value;

/// Keeps a state under about 55 kB for each set.
const MOST_LISTED: u64 = 5000;

/// A set of hashes. Past its limit it lists no more, and can only tell whether it equals another.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Seen {
    count: u64,
    sum: u64,
    listed: BTreeSet<u64>,
}

pub fn hash(document: Value<'_>) -> u64 {
    u64::from_le_bytes(Sha256::digest(document.bytes).first_chunk().copied().unwrap_or_default())
}

impl Seen {
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn is_fully_listed(&self) -> bool {
        self.listed.len() as u64 == self.count
    }

    /// Keeps as many listed hashes as `budget` allows, and subtracts them from it.
    pub fn truncate(&mut self, budget: &mut usize) {
        if let Some(&first_dropped) = self.listed.iter().nth(*budget) {
            self.listed.split_off(&first_dropped);
        }
        *budget -= self.listed.len();
    }

    pub fn insert(&mut self, hash: u64) {
        if self.listed.contains(&hash) {
            return;
        }
        self.count = self.count.saturating_add(1);
        self.sum = self.sum.wrapping_add(hash);
        if self.count <= MOST_LISTED {
            self.listed.insert(hash);
        }
    }

    pub fn lists(&self, hash: u64) -> bool {
        self.listed.contains(&hash)
    }

    pub fn has_same_members(&self, other: &Self) -> bool {
        (self.count, self.sum) == (other.count, other.sum)
    }
}

impl From<Seen> for String {
    fn from(seen: Seen) -> Self {
        let words = [seen.count, seen.sum].into_iter().chain(seen.listed);
        BASE64_STANDARD.encode(words.flat_map(u64::to_le_bytes).collect::<Vec<_>>())
    }
}

impl TryFrom<String> for Seen {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let bytes = BASE64_STANDARD.decode(text).unwrap_or_default();
        let mut words = bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes);
        let (count, sum) = words.next().zip(words.next()).ok_or("not a set of hashes")?;
        Ok(Self { count, sum, listed: words.collect() })
    }
}
