//! The lake: tables as files in a bucket, and a manifest for each stream.

mod config;
mod lines;
mod manifest;
mod parquet;
mod paths;
mod reader;
mod session;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use airbyte_protocol::threads::{in_parallel, lock};
use airbyte_protocol::{Failure, output};
use warehouse_sql::dialect::{Dialect, DuckDb, Limits, TableName};
use warehouse_sql::plan::{self, Existing, Planner, Templates};

pub use self::config::Config;
use self::config::Format;
use self::manifest::Manifest;
use self::paths::Paths;
use super::raw::{RawStore, StreamKey, journal_owner};
use super::store::{Bucket, Condition, REQUESTS};
use crate::engine::{Connection, Found, Opening, Pace, RecordHandler, Session, SessionHandler, Spool, Warehouse};
use crate::stream::Target;

pub struct Lake {
    shared: Arc<Shared>,
    dialect: DuckDb,
    limits: Limits,
}

struct Shared {
    raw: Arc<RawStore>,
    /// The bucket, with the storage class of the tables' files.
    tables: Bucket,
    config: Config,
    /// Each stream's manifest as this run last wrote it, and its ETag.
    manifests: Mutex<HashMap<StreamKey, (Manifest, String)>>,
}

impl Lake {
    pub fn open(config: &Config) -> Result<Self, Failure> {
        // `check` has no streams, and must still refuse a bad `s3_path_format`.
        Paths::new(config, None)?;
        let raw = RawStore::open(&config.files, "lake".to_owned())?;
        let dialect = DuckDb { catalog: "memory".into() };
        let mut limits = Limits { reserved_columns: paths::PARTITION_COLUMNS, ..*dialect.limits() };
        if !config.format().is_typed() {
            limits.row_width = 0;
            // Huge pages pay only in DuckDB. Here they take a fifth more memory, and the time to clear it.
            #[cfg(target_os = "linux")]
            let _ = nix::sys::prctl::set_thp_disable(true);
        }
        let (tables, manifests) = (raw.bucket.in_class(config.storage_class), Mutex::default());
        let shared = Shared { raw, tables, config: config.clone(), manifests };
        Ok(Self { shared: Arc::new(shared), dialect, limits })
    }
}

impl Shared {
    fn paths(&self, target: &Target) -> Result<Paths, Failure> {
        Paths::new(&self.config, target.granularity)
    }

    /// Writes a manifest if the stored one still has this ETag, or is absent if there is none. Gives the new ETag.
    fn write(&self, key: &str, manifest: &Manifest, etag: Option<&str>) -> Result<Option<String>, Failure> {
        let (bucket, json) = (&self.raw.bucket, serde_json::to_vec(manifest).unwrap_or_default());
        if self.config.has_conditional_writes() {
            return bucket.put_if(key, json.into(), etag.map_or(Condition::Nothing, Condition::Etag));
        }
        let is_unchanged = bucket.get(key)?.map(|found| found.etag).as_deref() == etag;
        if is_unchanged { bucket.put_if(key, json.into(), Condition::Anything) } else { Ok(None) }
    }

    /// Fails unless the server makes the conditional writes that should succeed at `key`, and refuses the others.
    fn check_conditions(&self, key: &str) -> Result<(), Failure> {
        let write = |name, etag| self.write(key, &Manifest::new(name), etag);
        let first = write("first", None)?;
        let second = write("second", first.as_deref())?;
        let stale = write("stale", first.as_deref())?.or(write("repeated", None)?);
        if second.is_some() && stale.is_none() {
            return Ok(());
        }
        Err(Failure::config(
            "This server does not honour If-Match and If-None-Match on a write, so two runs could overwrite each \
             other's manifests. Set `conditional_writes` to false, and run one sync of a stream at a time.",
        ))
    }

    /// Reads a manifest. That of one of the run's streams is taken over, so that an older run can commit no more.
    fn open_manifest(&self, key: &str, opening: &Opening<'_>) -> Result<Option<(Manifest, Option<String>)>, Failure> {
        let bucket = &self.raw.bucket;
        while let Some(object) = bucket.get(key)? {
            let mut manifest = Manifest::parse(&object.body, &bucket.url(key))?;
            if key != manifest::key(opening.raw_dataset, &manifest.table_name) {
                // Taken for the stream's own, an older copy would have its newer files deleted.
                output::warn(format!("{} is a copy of a manifest, and is ignored.", bucket.url(key)));
                return Ok(None);
            }
            if !opening.wants(&manifest.namespace, &manifest.stream) {
                return Ok(Some((manifest, None)));
            }
            if manifest.file_format != self.config.format().name() {
                return Err(Failure::config(format!(
                    "The stream {} is here as {}. Put that format back, or choose another `s3_bucket_path`.",
                    manifest.stream, manifest.file_format
                )));
            }
            if let Some(target) = opening.target(&manifest.namespace, &manifest.stream)
                && !manifest.path_format.is_empty()
                && manifest.path_format != self.paths(target)?.format
            {
                return Err(Failure::config(format!(
                    "The stream {} is here under other paths, {}, and readers need one kind in a folder. Put \
                     `partition_granularity` and `s3_path_format` back, or choose another `s3_bucket_path`.",
                    target.id, manifest.path_format
                )));
            }
            let part = manifest.part(opening.part);
            let Some(run) = opening.run.filter(|_| part.revision > 0) else {
                return Ok(Some((manifest, Some(object.etag))));
            };
            (part.revision, part.writer) = (part.revision + 1, run.to_owned());
            if let Some(etag) = self.write(key, &manifest, Some(&object.etag))? {
                return Ok(Some((manifest, Some(etag))));
            }
            if bucket.get(key)?.is_some_and(|again| again.etag == object.etag) {
                return Err(Failure::config(
                    "This server refuses a condition that holds. Set `conditional_writes` to false.",
                ));
            }
        }
        Ok(None)
    }
}

impl Warehouse for Lake {
    fn dialect(&self) -> &dyn Dialect {
        &self.dialect
    }

    fn limits(&self) -> &Limits {
        &self.limits
    }

    fn pace(&self) -> Pace {
        self.shared.raw.pace()
    }

    fn default_schema(&self) -> &'static str {
        "default"
    }

    fn connect(&self) -> Result<Box<dyn Session>, Failure> {
        Ok(Box::new(session::Client::new(Arc::clone(&self.shared))))
    }

    fn admit(&self, target: &Target) -> Result<(), Failure> {
        if target.is_dedup() {
            return Err(Failure::config(
                "Files in S3 cannot be deduplicated in place. Choose append and query each key's newest version, as \
                 docs/s3.md shows, or choose overwrite, or use a warehouse.",
            ));
        }
        let custom = &target.custom;
        let fault = if custom.templates != Templates::default() {
            "S3 runs no statements or templates. Remove them from the stream's settings, or use a warehouse."
        } else if !self.shared.config.format().is_typed() && custom.shapes_columns() {
            "These files hold whole records, and have no columns to choose or freeze. Use the format Parquet."
        } else if !target.part.is_empty() && !self.shared.config.has_conditional_writes() {
            "Shards and windows share a manifest, which needs `conditional_writes`. Turn that on, or sync the whole stream."
        } else {
            ""
        };
        if !fault.is_empty() {
            return Err(Failure::config(fault));
        }
        self.shared.paths(target)?;
        if matches!(self.shared.config.format(), Format::Archive) { lines::admit_to_archive(target) } else { Ok(()) }
    }

    fn open_books(&self, _: &mut Connection<'_>, opening: &Opening<'_>) -> Result<Found, Failure> {
        let (shared, raw_dataset) = (&*self.shared, opening.raw_dataset);
        let left = if opening.run.is_some() { shared.raw.journals_left(raw_dataset)? } else { Vec::new() };
        let keys =
            shared.raw.bucket.list(&manifest::folder(raw_dataset))?.into_iter().filter(|key| key.ends_with(".json"));
        let found = Mutex::new(Found::default());
        in_parallel(keys, REQUESTS, |key| {
            let Some((manifest, etag)) = shared.open_manifest(&key, opening)? else { return Ok(()) };
            lock(&found).table_names.extend(manifest.table_names());
            let Some(etag) = etag else { return Ok(()) };
            describe(&manifest, opening, &mut lock(&found));
            let counted = manifest.keys();
            for (_, journal) in
                left.iter().filter(|(owner, _)| *owner == journal_owner(&manifest.table_name, opening.part))
            {
                journal.clone().settle(|key| counted.contains(key))?;
            }
            lock(&shared.manifests).insert((raw_dataset.to_owned(), manifest.table_name.clone()), (manifest, etag));
            Ok(())
        })?;
        Ok(std::mem::take(&mut *lock(&found)))
    }

    fn spool(&self, planner: &Planner<'_>) -> Option<Box<dyn Spool>> {
        Some(self.shared.raw.spool(planner))
    }

    fn retries_by_itself(&self) -> bool {
        true
    }

    fn changes_in_place(&self) -> bool {
        false
    }

    fn has_raw_table(&self) -> bool {
        false
    }

    fn read_tables(&self, planner: &Planner<'_>, read: &mut SessionHandler<'_>) -> Result<(), Failure> {
        reader::read_tables(&self.shared, planner, read)
    }

    fn read_records(&self, planner: &Planner<'_>, each: &mut RecordHandler<'_>) -> Result<bool, Failure> {
        reader::read_records(&self.shared, planner, each)
    }

    fn check(&self, probe: &TableName, raw_dataset: &str) -> Result<(), Failure> {
        let (shared, key) = (&self.shared, format!("{}/{}", probe.dataset, probe.name));
        if probe.dataset != raw_dataset && shared.config.has_path_format() {
            // The tables' files are not under the dataset's prefix.
            return Ok(());
        }
        shared.raw.check(&key)?;
        let checked = shared.check_conditions(&key).and_then(|()| shared.tables.put(&key, "{}"));
        shared.raw.bucket.delete(&key).and(checked)
    }
}

/// Tells the stream's writer what its manifest holds.
fn describe(manifest: &Manifest, opening: &Opening<'_>, found: &mut Found) {
    let stream = (manifest.namespace.clone(), manifest.stream.clone());
    found.streams.insert(stream, manifest.stored());
    for (name, table) in manifest.tables.iter().filter(|(_, table)| !table.columns.is_empty()) {
        found.existing.insert((opening.dataset.to_owned(), name.clone()), table.columns.iter().cloned().collect());
    }
    found
        .existing
        .insert((opening.raw_dataset.to_owned(), plan::raw_table_name(&manifest.table_name)), Existing::new());
}
