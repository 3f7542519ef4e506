//! A prebuilt DuckDB of the version that ships, so that no task compiles its C++.
//!
//! conda-forge has no DuckDB 2. DuckDB's Python wheel exports the whole C API, with ICU, JSON and Parquet, so a copy
//! of its extension module serves as `libduckdb.so`.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Result, ensure};
use test_support::Tools;

use crate::{environment, process};

pub const LIBRARY_DIRECTORY_VARIABLE: &str = "DUCKDB_LIB_DIR";
const REQUIREMENTS: &str = "xtask/environments/duckdb.txt";
const LIBRARY_NAME: &str = "libduckdb.so";
const PRINT_MODULE_PATH: &str = "import importlib.util; print(importlib.util.find_spec('_duckdb').origin)";

/// Returns the environment that holds the `duckdb` command, and installs it on first use.
pub fn install_tools(base: &Tools) -> Result<Tools> {
    environment::install_once(REQUIREMENTS, |requirements, prefix| {
        environment::install_python_packages(base, requirements, prefix)?;
        if cfg!(target_os = "linux") { create_library(base, prefix) } else { Ok(()) }
    })
}

/// Returns the directory of the library to link: the value of `DUCKDB_LIB_DIR`, or else the installed library's.
pub fn find_library_directory(base: &Tools) -> Result<PathBuf> {
    if let Some(directory) = env::var_os(LIBRARY_DIRECTORY_VARIABLE) {
        return Ok(directory.into());
    }
    ensure!(
        cfg!(target_os = "linux"),
        "only Linux can link DuckDB's wheel. Set {LIBRARY_DIRECTORY_VARIABLE} to the directory of a libduckdb of the \
         version in {REQUIREMENTS}"
    );
    Ok(install_tools(base)?.folder().with_file_name("lib"))
}

fn create_library(base: &Tools, prefix: &Path) -> Result<()> {
    let module = process::output(Tools::new(prefix.join("bin")).command("python").args(["-c", PRINT_MODULE_PATH]))?;
    let library = prefix.join("lib").join(LIBRARY_NAME);
    fs::copy(module.trim(), &library)?;
    // The module refers to Python's symbols, although the C API calls none of them.
    let python_library = base.folder().with_file_name("lib").join("libpython3.so");
    process::run(base.command("patchelf").args(["--set-soname", LIBRARY_NAME]).arg(&library))?;
    process::run(base.command("patchelf").arg("--add-needed").arg(python_library).arg(&library))
}
