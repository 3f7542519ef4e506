//! Checks that a DuckDB path will hold what is written to it.

use std::io::Read;
use std::path::Path;

use airbyte_protocol::{Failure, command};

/// The images set `AIRBYTE_ENTRYPOINT`.
pub fn is_in_container() -> bool {
    command::is_under_platform() || std::env::var_os("AIRBYTE_ENTRYPOINT").is_some()
}

/// Only a mounted volume outlives a container.
pub fn require_lasting(path: &Path) -> Result<(), Failure> {
    let existing = path.ancestors().find_map(|folder| folder.canonicalize().ok()).unwrap_or_default();
    if is_on_volume(&existing, &std::fs::read_to_string("/proc/self/mountinfo").unwrap_or_default()) {
        return Ok(());
    }
    Err(Failure::config(format!(
        "The DuckDB file {} is not on a mounted volume, so it would vanish with this container. In Docker, mount \
         a folder with --volume and set `warehouse.path` to a file in it. In Airbyte, first create the claim \
         airbyte-local-pvc, writable by uid 1000, then set the Helm value global.jobs.kube.localVolume.enabled, and \
         set `warehouse.path` to a file under /local. docs/airbyte.md has the steps.",
        path.display()
    )))
}

fn is_on_volume(path: &Path, mountinfo: &str) -> bool {
    let mounts = mountinfo.lines().filter_map(|line| {
        let (mount, filesystem) = line.split_once(" - ")?;
        let mut fields = mount.split(' ').skip(3);
        Some((fields.next()?, fields.next()?.replace("\\040", " "), filesystem.split(' ').next()?))
    });
    let nearest = mounts.filter(|(_, point, _)| path.starts_with(point)).max_by_key(|(_, point, _)| point.len());
    nearest.is_some_and(|(source, point, filesystem)| {
        point != "/" && filesystem != "tmpfs" && !source.contains("kubernetes.io~empty-dir")
    })
}

/// Whether DuckDB will treat the path as a database of its own.
pub fn is_database_or_absent(path: &Path) -> bool {
    let mut header = [0; 12];
    !path.exists()
        || std::fs::File::open(path)
            .and_then(|mut file| file.read_exact(&mut header))
            .is_ok_and(|()| header.ends_with(b"DUCK"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_lasting_mount_counts_as_a_volume() {
        let mountinfo = "1 0 0:1 / / rw - overlay overlay rw\n\
                         2 1 8:1 /data /local rw - ext4 /dev/sda1 rw\n\
                         3 1 8:1 /pods/1/volumes/kubernetes.io~empty-dir/dest /dest rw - ext4 /dev/sda1 rw\n\
                         4 1 0:2 / /pipes rw - tmpfs tmpfs rw";
        assert!(is_on_volume(Path::new("/local/shop"), mountinfo));
        for path in ["/", "/localhost", "/dest", "/pipes"] {
            assert!(!is_on_volume(Path::new(path), mountinfo), "{path}");
        }
    }
}
