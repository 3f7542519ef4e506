//! A private temporary folder. If its process is killed, the next one removes it.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Once;

use airbyte_protocol::Failure;
use tempfile::{NamedTempFile, TempDir};

const PREFIX: &str = "destination-warehouse-";
/// Locked for as long as the folder is in use. A folder without it is someone else's.
const MARK: &str = ".removed-once-unlocked";

pub struct WorkFolder {
    folder: TempDir,
    _mark: File,
}

impl WorkFolder {
    pub fn new() -> Result<Self, Failure> {
        static TIDYING: Once = Once::new();
        TIDYING.call_once(remove_abandoned);
        Self::create().map_err(Failure::no_disk)
    }

    fn create() -> io::Result<Self> {
        let folder = tempfile::Builder::new().prefix(PREFIX).permissions(Permissions::from_mode(0o700)).tempdir()?;
        // It gets its name only once it is locked.
        let mark = NamedTempFile::new_in(&folder)?;
        mark.as_file().lock()?;
        Ok(Self { _mark: mark.persist(folder.path().join(MARK))?, folder })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }
}

fn remove_abandoned() {
    let entries = fs::read_dir(tempfile::env::temp_dir()).into_iter().flatten().flatten();
    for entry in entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX)) {
        let mark = File::options().read(true).write(true).open(entry.path().join(MARK));
        if mark.is_ok_and(|mark| mark.try_lock().is_ok()) {
            // What cannot be removed is no reason to stop a sync.
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}
