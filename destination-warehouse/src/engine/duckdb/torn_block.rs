//! Repairs the metadata block that a kill in the middle of a checkpoint can leave half written.
//!
//! DuckDB adds new metadata to the free slots of a block that is in use, and rewrites that block in place. If the write
//! is cut short, the checksum is wrong and DuckDB refuses the file. The slots in use are the same in the old and the new
//! block, and the write-ahead log has every later commit, so correcting the checksum loses nothing.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use airbyte_protocol::output;
use duckdb::{AccessMode, Connection};
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

/// Three headers of 4 KiB come before the first block.
const FIRST_BLOCK_OFFSET: u64 = 3 * 4096;
/// Where the first database header holds the size of a block.
const BLOCK_SIZE_OFFSET: u64 = 4096 + 40;
const CHECKSUM_SEED: u64 = 5381;
const CHECKSUM_MULTIPLIER: u64 = 0xbf58_476d_1ce4_e5b9;

/// A block starts with the checksum of its other bytes.
type Checksum = [u8; 8];

/// Does nothing unless the last writer of `path` left a write-ahead log. Any other damage is left for DuckDB to report.
pub fn repair_torn_block(path: &Path, memory_mb: u32) -> io::Result<()> {
    if !path.canonicalize().is_ok_and(|path| path.with_added_extension("wal").exists()) {
        return Ok(());
    }
    let block_size = u64::from_le_bytes(read_word(&File::open(path)?, BLOCK_SIZE_OFFSET)?);
    let list_offsets = || list_metadata_offsets(path, block_size, memory_mb);
    // DuckDB reads some metadata when it opens the file, and the rest when a query needs it.
    let offsets = list_offsets().unwrap_or_else(|error| Vec::from_iter(parse_corrupt_offset(&error)));
    let Some((offset, old_checksum)) = correct_first_checksum(path, &offsets, block_size)? else { return Ok(()) };
    if !list_offsets().is_ok_and(|offsets| offsets.contains(&offset)) {
        return open_locked(path)?.write_all_at(&old_checksum, offset);
    }
    output::warn(format!("Repaired {}, whose last writer was killed during a checkpoint.", path.display()));
    Ok(())
}

fn list_metadata_offsets(path: &Path, block_size: u64, memory_mb: u32) -> duckdb::Result<Vec<u64>> {
    let connection = Connection::open_with_flags(path, super::flags(memory_mb)?.access_mode(AccessMode::ReadOnly)?)?;
    let mut query = connection.prepare("SELECT block_id FROM pragma_metadata_info()")?;
    query.query_map([], |row| Ok(FIRST_BLOCK_OFFSET + row.get::<_, u64>(0)? * block_size))?.collect()
}

fn parse_corrupt_offset(error: &duckdb::Error) -> Option<u64> {
    let message = error.to_string();
    let (_, rest) = message.split_once("in block at location ")?;
    rest.split(|character: char| !character.is_ascii_digit())
        .next()?
        .parse()
        .ok()
        .filter(|it| *it >= FIRST_BLOCK_OFFSET)
}

/// Returns the offset and the old checksum of the block that it corrected. A kill tears at most one.
fn correct_first_checksum(path: &Path, offsets: &[u64], block_size: u64) -> io::Result<Option<(u64, Checksum)>> {
    if offsets.is_empty() {
        return Ok(None);
    }
    let (file, mut block) = (open_locked(path)?, vec![0; block_size as usize]);
    for &offset in offsets {
        file.read_exact_at(&mut block, offset)?;
        let Some((stored, words)) = block.as_chunks().0.split_first() else { continue };
        let hashes = words.iter().map(|word| u64::from_le_bytes(*word).wrapping_mul(CHECKSUM_MULTIPLIER));
        let computed = hashes.fold(CHECKSUM_SEED, |checksum, hash| checksum ^ hash).to_le_bytes();
        if computed != *stored {
            file.write_all_at(&computed, offset)?;
            return file.sync_data().map(|()| Some((offset, *stored)));
        }
    }
    Ok(None)
}

fn read_word(file: &File, offset: u64) -> io::Result<[u8; 8]> {
    let mut word = [0; 8];
    file.read_exact_at(&mut word, offset).map(|()| word)
}

/// Takes the record lock that DuckDB takes, until the file is closed.
fn open_locked(path: &Path) -> io::Result<File> {
    let file = OpenOptions::new().read(true).write(true).open(path)?;
    let lock = libc::flock { l_type: libc::F_WRLCK as _, l_whence: 0, l_start: 0, l_len: 0, l_pid: 0 };
    fcntl(&file, FcntlArg::F_SETLK(&lock))?;
    Ok(file)
}
