//! Conda and Python environments, each installed from a file in the project and kept until that file changes.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use test_support::Tools;

use crate::process::{self, project_root};

const CACHE_NAME: &str = "mongodb-warehouse";

/// Holds environments, downloads and benchmark data. It is outside `target`, so it survives `cargo clean`.
pub fn cache_folder() -> Result<PathBuf> {
    if let Some(folder) = std::env::var_os("XTASK_CACHE") {
        return Ok(std::path::absolute(folder)?);
    }
    // Root runs Postgres as another user, who cannot enter root's home.
    let is_root = dirs::home_dir().context("found no home folder; set XTASK_CACHE")?.metadata()?.uid() == 0;
    let parent = if is_root { Some("/var/cache".into()) } else { dirs::cache_dir() };
    Ok(parent.context("found no cache folder; set XTASK_CACHE")?.join(CACHE_NAME))
}

/// The tools of a conda environment file.
pub fn conda(file: &str) -> Result<Tools> {
    install_once(file, |path, prefix| crate::conda::install(path, prefix, &cache_folder()?.join("downloads")))
}

/// The tools of a pip requirements file, on the Python of `base`.
pub fn python(base: &Tools, file: &str) -> Result<Tools> {
    install_once(file, |requirements, prefix| install_python_packages(base, requirements, prefix))
}

/// Creates a virtual environment at `prefix`, and installs the packages of `requirements` in it.
pub fn install_python_packages(base: &Tools, requirements: &Path, prefix: &Path) -> Result<()> {
    process::run(base.command("python").args(["-m", "venv"]).arg(prefix))?;
    process::run(Tools::new(prefix.join("bin")).command("pip").args(["install", "--quiet", "-r"]).arg(requirements))
}

/// The same for a `base` that has uv, which installs a long list many times faster than pip.
pub fn python_by_uv(base: &Tools, file: &str) -> Result<Tools> {
    install_once(file, |path, prefix| {
        let cache = cache_folder()?.join("downloads/uv");
        let uv = |args: &[&str]| {
            let mut uv = base.command("uv");
            uv.args(["--quiet", "--no-config", "--cache-dir"]).arg(&cache).args(args);
            uv
        };
        process::run(uv(&["venv", "--python"]).arg(base.folder().join("python")).arg(prefix))?;
        process::run(uv(&["pip", "install", "--python"]).arg(prefix).arg("--requirements").arg(path))
    })
}

/// BigQuery's emulator and Google's analyzer.
pub fn bigquery(base: &Tools) -> Result<Tools> {
    python(base, "test-support/bigquery/requirements.txt")
}

/// Calls `install` with the path of `file` and an environment's prefix, unless that file is already installed there.
pub fn install_once(file: &str, install: impl FnOnce(&Path, &Path) -> Result<()>) -> Result<Tools> {
    let path = project_root().join(file);
    let wanted = fs::read(&path).with_context(|| format!("cannot read {file}"))?;
    let cache = cache_folder()?;
    fs::create_dir_all(&cache).with_context(|| format!("cannot create {}; set XTASK_CACHE", cache.display()))?;
    let prefix = cache.join(file.replace(['/', '.'], "-"));
    let lock = File::create(prefix.with_extension("lock"))?;
    lock.lock()?;

    // Written last, so that an interrupted installation is done again.
    let receipt = prefix.join("installed-from");
    if fs::read(&receipt).ok().as_ref() != Some(&wanted) {
        eprintln!("Installing {file} into {}", prefix.display());
        if prefix.exists() {
            fs::remove_dir_all(&prefix)?;
        }
        install(&path, &prefix).with_context(|| format!("cannot install {file}"))?;
        fs::write(receipt, wanted)?;
    }
    Ok(Tools::new(prefix.join("bin")))
}
