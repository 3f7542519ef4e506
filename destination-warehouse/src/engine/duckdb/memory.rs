//! DuckDB's memory limit, and the memory that it cannot spill.

use airbyte_protocol::output;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

const MIN_LIMIT_MB: u32 = 256;
/// DuckDB works on whole vectors of rows, however large each row is.
pub const VECTOR_ROWS: usize = 2048;
/// Parsing takes up to this many times the text. Arrays of small numbers take the most.
const PARSING_FACTOR: usize = 32;

/// How much text a statement may parse, if two vectors of such records would be more than that.
pub fn parsing_limit(memory_mb: usize, record_bytes: usize) -> Option<usize> {
    Some((memory_mb << 20) / PARSING_FACTOR).filter(|limit| 2 * VECTOR_ROWS * record_bytes > *limit)
}

/// Returns DuckDB's limit, such that the whole process fits in its container.
pub fn choose_limit_mb(configured_mb: Option<u32>, default_mb: u32) -> u32 {
    let Some(available_mb) = read_available_mb() else { return configured_mb.unwrap_or(default_mb) };
    // The process can take twice DuckDB's limit.
    let safe_mb = (available_mb / 5 * 2).max(MIN_LIMIT_MB);
    match configured_mb {
        Some(configured_mb) if configured_mb > safe_mb.max(available_mb / 4 * 3) => {
            output::warn(format!(
                "`memory_limit_mb` is {configured_mb}, but this process may use only {available_mb} MB in all. Using \
                 {safe_mb} instead. Remove the setting, or give the process more memory."
            ));
            safe_mb
        }
        Some(configured_mb) => configured_mb,
        None => default_mb.min(safe_mb),
    }
}

/// Returns the lower of the cgroup's limit and the machine's memory. `None` outside Linux.
fn read_available_mb() -> Option<u32> {
    let (mut system, pid) = (System::new().ok()?, sysinfo::get_current_pid().ok()?);
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, ProcessRefreshKind::nothing());
    u32::try_from(system.process(pid)?.cgroup_limits()?.total_memory >> 20).ok()
}
