//! A build context in which finished files take the place of a Dockerfile's build stage.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::process::{self, project_root};

const CERTIFICATES: &str = "/etc/ssl/certs/ca-certificates.crt";

pub fn context(dockerfile: &str, executables: impl Iterator<Item = PathBuf>) -> Result<TempDir> {
    let context = TempDir::with_prefix("image-")?;
    let (build, libraries) = (context.path().join("build"), context.path().join("libraries"));
    fs::create_dir(&libraries)?;
    copy_under(&build, Path::new(CERTIFICATES))?;
    for executable in executables {
        let mut install = Command::new("install");
        process::run(install.args(["-D", "--strip", "--target-directory"]).arg(build.join("out")).arg(&executable))?;
        for library in own_libraries(&executable)? {
            copy_under(&libraries, &library)?;
        }
    }

    let text = fs::read_to_string(project_root().join(dockerfile))?;
    let (_, last_stage) = text.rsplit_once("\nFROM ").with_context(|| format!("{dockerfile} has no stage"))?;
    fs::write(
        context.path().join("Dockerfile"),
        format!("ARG BASE_IMAGE\nFROM scratch AS build\nCOPY build /\nFROM {last_stage}COPY libraries /\n"),
    )?;
    Ok(context)
}

/// The libraries that are not the system's: the prebuilt DuckDB and those that it needs.
fn own_libraries(executable: &Path) -> Result<Vec<PathBuf>> {
    // `cargo run` sets this variable to folders that the image will not search.
    let listing = process::output(Command::new("ldd").arg(executable).env_remove("LD_LIBRARY_PATH"))?;
    // A line is `NAME => PATH (ADDRESS)`, or `PATH (ADDRESS)` for a library that is linked by its path.
    let paths = listing.lines().filter_map(|line| line.rsplit_once(" (")?.0.rsplit(" => ").next().map(str::trim));
    let paths = paths.filter(|path| path.starts_with('/'));
    Ok(paths.filter(|path| !path.starts_with("/lib") && !path.starts_with("/usr/lib")).map(Into::into).collect())
}

fn copy_under(root: &Path, file: &Path) -> Result<()> {
    process::run(Command::new("install").arg("-D").arg(file).arg(root.join(file.strip_prefix("/")?)))
}
