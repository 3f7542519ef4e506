//! Names of datasets, tables and columns. They are the same on every engine.

use std::collections::HashSet;
use std::sync::{Mutex, PoisonError};

use heck::ToSnakeCase;
use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

/// Postgres cuts longer names.
pub const MAX_NAME_BYTES: usize = 63;

/// The columns that we add to final tables.
pub const RAW_ID: &str = "_airbyte_raw_id";
pub const EXTRACTED_AT: &str = "_airbyte_extracted_at";
pub const META: &str = "_airbyte_meta";
pub const GENERATION_ID: &str = "_airbyte_generation_id";
pub const MERGED_AT: &str = "_ab_merged_at";
pub const KEY: &str = "_ab_key";
pub const POSITION: &str = "_ab_position";
pub const OVERFLOW: &str = "_ab_overflow";
/// On an engine with partitions: a row's bucket, or in a child row the value of its document's partition field.
pub const BUCKET: &str = "_ab_bucket";
pub const PARTITION_VALUE: &str = "_ab_partition_value";
pub const ROOT_ID: &str = "_root_id";
pub const INDEX: &str = "_index";
const PARENT_INDEX: &str = "_parent_index";

/// The columns that history tables add.
pub const VALID_FROM: &str = "valid_from";
pub const VALID_TO: &str = "valid_to";
pub const END_POSITION: &str = "_ab_end_position";
pub const CONTENT_HASH: &str = "_ab_content_hash";

/// The columns that only raw and staging tables have.
pub const DATA: &str = "_airbyte_data";
pub const CLEANED: &str = "_ab_cleaned";
pub const DELETED: &str = "_ab_deleted";
pub const PART: &str = "_ab_part";
pub const LOAD: &str = "_ab_load";
pub const LINE: &str = "_ab_line";
pub const WRITER: &str = "_ab_writer";
pub const OFFSET: &str = "_ab_offset";
pub const FOUND: &str = "_ab_found";
pub const FOUND_IN: &str = "_ab_found_in";
pub const ARRAY_PREFIX: &str = "_ab_array_";

const OURS: [&str; 17] = [
    END_POSITION,
    CONTENT_HASH,
    RAW_ID,
    EXTRACTED_AT,
    META,
    GENERATION_ID,
    MERGED_AT,
    KEY,
    POSITION,
    OVERFLOW,
    ROOT_ID,
    INDEX,
    DELETED,
    BUCKET,
    PARTITION_VALUE,
    FOUND,
    FOUND_IN,
];
const POSTGRES_SYSTEM_COLUMNS: [&str; 6] = ["tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"];
/// Ours, then BigQuery's.
const RESERVED_PREFIXES: [&str; 9] = [
    PARENT_INDEX,
    ARRAY_PREFIX,
    "_table_",
    "_file_",
    "_partition",
    "_row_timestamp",
    "__root__",
    "_colidentifier",
    "_change_",
];

/// The column of a child row that holds the index of the element `levels` above it.
pub fn parent_index(levels: usize) -> String {
    if levels == 1 { PARENT_INDEX.to_owned() } else { format!("{PARENT_INDEX}_{levels}") }
}

/// Keeps leading underscores, so that `_id` and `id` stay apart.
pub(crate) fn snake_case(name: &str) -> String {
    let underscores = name.len() - name.trim_start_matches('_').len();
    let snake = format!("{}{}", &name[..underscores], name.to_snake_case());
    if snake.is_empty() { "_".to_owned() } else { snake }
}

/// A name in its full form: it starts with no digit, and is cut to length with a suffix that keeps it distinct.
pub fn fit(name: &str) -> String {
    let name = if name.starts_with(char::is_numeric) { format!("_{name}") } else { name.to_owned() };
    if name.len() <= MAX_NAME_BYTES { name } else { with_suffix(&name, &name) }
}

/// The style of a stream's names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Naming {
    #[default]
    Native,
    /// As Airbyte's official destinations, which also keep every nested value as JSON.
    Airbyte,
    /// The same, on an engine that keeps no capitals.
    AirbyteLowerCase,
}

impl Naming {
    pub fn spell(self, name: &str) -> String {
        match self {
            Self::Native => snake_case(name),
            Self::Airbyte => airbyte_name(name),
            Self::AirbyteLowerCase => airbyte_name(name).to_lowercase(),
        }
    }

    /// The dataset that holds a namespace's final tables.
    pub fn dataset(self, namespace: &str) -> String {
        let name = self.spell(namespace);
        // Postgres keeps `pg_` schemas for itself.
        fit(&if name.starts_with("pg_") || name == "information_schema" { format!("_{name}") } else { name })
    }
}

/// ASCII in its own case. A long name ends in the last digits of Java's string hash, as in the official Postgres one.
fn airbyte_name(name: &str) -> String {
    let mut letters: Vec<_> = name.nfkd().filter(|letter| !is_combining_mark(*letter)).collect();
    letters.dedup_by(|next, last| next.is_ascii_whitespace() && last.is_ascii_whitespace());
    let name: String =
        letters.into_iter().map(|letter| if letter.is_ascii_alphanumeric() { letter } else { '_' }).collect();
    let name = if name.starts_with(|first: char| !first.is_ascii_digit()) { name } else { format!("_{name}") };
    if name.len() <= MAX_NAME_BYTES {
        return name;
    }
    let hash = name.bytes().fold(0_i32, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into())).to_string();
    format!("{}_{}", &name[..54], &hash[hash.len().saturating_sub(8)..])
}

/// A name for the column of the field that `identity` describes: `wanted` if it is free, else with a stable suffix.
pub fn column(wanted: &str, identity: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let is_reserved = RESERVED_PREFIXES.iter().any(|prefix| wanted.to_lowercase().starts_with(prefix));
    let wanted = if is_reserved { format!("field{wanted}") } else { wanted.to_owned() };
    first_free(&wanted, identity, |name| {
        OURS.contains(&name) || POSTGRES_SYSTEM_COLUMNS.contains(&name) || is_taken(name)
    })
}

/// Whether a user may give a column this name on every engine.
pub fn is_choosable(name: &str) -> bool {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_');
    let is_ours = name.starts_with("_ab_") || name.starts_with("_airbyte_");
    is_plain && !is_ours && !name.is_empty() && column(name, "", |_| false) == name
}

/// `is_taken` is asked in lower case, since most engines ignore case.
fn first_free(wanted: &str, identity: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let wanted = fit(wanted);
    let mut name = wanted.clone();
    let mut salt = identity.to_owned();
    while is_taken(&name.to_lowercase()) {
        name = with_suffix(&wanted, &salt);
        salt.push('+');
    }
    name
}

/// FNV-1a, spelled out because a suffix must never change with a library's version.
fn with_suffix(name: &str, identity: &str) -> String {
    let hash = identity.bytes().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    format!("{}_{hash:08x}", &name[..name.floor_char_boundary(MAX_NAME_BYTES - 9)])
}

/// The table names in use in one dataset, shared by its streams.
#[derive(Debug, Default)]
pub struct TableNames(Mutex<HashSet<String>>);

impl TableNames {
    pub fn new(taken: impl IntoIterator<Item = String>) -> Self {
        Self(Mutex::new(taken.into_iter().map(|name| name.to_lowercase()).collect()))
    }

    pub fn claim(&self, wanted: &str, identity: &str) -> String {
        let mut taken = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let name = first_free(wanted, identity, |name| taken.contains(name));
        taken.insert(name.to_lowercase());
        name
    }

    /// Gives up names that were claimed and never stored, and notes those that another run has stored.
    pub fn exchange<'n>(&self, claimed: impl Iterator<Item = &'n String>, stored: impl Iterator<Item = &'n String>) {
        let mut taken = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        claimed.for_each(|name| _ = taken.remove(&name.to_lowercase()));
        taken.extend(stored.map(|name| name.to_lowercase()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_become_snake_case() {
        let cases = [("postCode", "post_code"), ("HTTPStatus", "http_status"), ("__v", "__v"), ("a.b", "a_b")];
        for (name, expected) in cases.into_iter().chain([("$p", "p"), ("", "_"), ("東京", "東京")]) {
            assert_eq!(snake_case(name), expected);
        }
    }

    #[test]
    fn the_airbyte_layout_spells_names_as_the_official_destinations_do() {
        for (name, expected) in
            [("postCode", "postCode"), ("café  au-lait", "cafe_au_lait"), ("1st", "_1st"), ("", "_")]
        {
            assert_eq!(Naming::Airbyte.spell(name), expected);
        }
        assert_eq!(Naming::Airbyte.spell(&"a".repeat(64)), format!("{}_26890496", "a".repeat(54)));
    }

    #[test]
    fn long_names_stay_distinct_and_within_the_limit() {
        let [first, second] = ["a", "b"].map(|end| fit(&format!("{}{end}", "é".repeat(40))));
        assert_ne!(first, second);
        assert!(first.len() <= MAX_NAME_BYTES);
    }

    #[test]
    fn a_suffix_never_changes() {
        assert_eq!(column("p_x", "a", |name| name == "p_x"), "p_x_e40c292c");
    }
}
