//! The images that the Dockerfiles start from, and stand-ins for a machine that reaches no registry.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::docker;
use crate::environment;
use crate::process::{self, project_root};

const DEBIAN_RELEASE: &str = "bookworm";
/// What Debian's slim images leave out too.
const LEFT_OUT: [&str; 7] = [
    "dev",
    "usr/share/doc",
    "usr/share/info",
    "usr/share/locale",
    "usr/share/man",
    "var/cache/apt",
    "var/lib/apt/lists",
];

#[derive(Clone, Copy)]
pub enum Parent {
    Base,
    Build,
}

impl Parent {
    /// Chooses the image: the one in the environment variable, else the Dockerfiles' own if Docker has it, else a
    /// stand-in if `debootstrap` is installed. Failing all that, Docker pulls the Dockerfiles' own.
    pub fn build_argument(self) -> Result<String> {
        let variable = match self {
            Self::Base => "BASE_IMAGE",
            Self::Build => "BUILD_IMAGE",
        };
        let official = default_of(variable)?;
        let image = match env::var(variable) {
            Ok(image) => image,
            Err(_) if docker_has(&official)? || Command::new("debootstrap").arg("--version").output().is_err() => {
                official
            }
            Err(_) => {
                self.stand_in().with_context(|| format!("cannot make a stand-in; run `docker pull {official}`"))?
            }
        };
        Ok(format!("--build-arg={variable}={image}"))
    }

    fn stand_in(self) -> Result<String> {
        let name = match self {
            Self::Base => format!("mongodb-warehouse/stand-in-base:{DEBIAN_RELEASE}"),
            Self::Build => format!("mongodb-warehouse/stand-in-build:{:x}", toolchain_and_crates_hash()?),
        };
        if docker_has(&name)? {
            return Ok(name);
        }
        eprintln!("Making {name} with debootstrap");
        // The usual temporary folder may forbid the devices and programs that debootstrap puts in it.
        let folder = TempDir::with_prefix_in("stand-in-", environment::cache_folder()?)?;
        let (root, archive) = (folder.path().join("root"), folder.path().join("root.tar"));
        let mut import = docker("import");
        match self {
            Self::Base => bootstrap(&root, &[])?,
            Self::Build => {
                bootstrap(&root, &["--include=ca-certificates,g++,make,perl"])?;
                add_toolchain_and_crates(&root)?;
                import.arg("--change=ENV CARGO_NET_OFFLINE=true");
            }
        }
        let mut tar = Command::new("tar");
        tar.args(LEFT_OUT.map(|path| format!("--exclude=./{path}/*")));
        process::run(tar.arg("--create").arg("--file").arg(&archive).arg("--directory").arg(&root).arg("."))?;
        process::output(import.arg(&archive).arg(&name))?;
        Ok(name)
    }
}

fn default_of(variable: &str) -> Result<String> {
    let dockerfile = fs::read_to_string(project_root().join(super::SOURCE.dockerfile))?;
    let default = dockerfile.lines().find_map(|line| line.strip_prefix(&format!("ARG {variable}=")));
    Ok(default.with_context(|| format!("the Dockerfile has no default for {variable}"))?.to_owned())
}

fn docker_has(image: &str) -> Result<bool> {
    Ok(!process::output(docker("images").args(["--quiet", image]))?.is_empty())
}

fn bootstrap(root: &Path, options: &[&str]) -> Result<()> {
    process::output(Command::new("debootstrap").arg("--variant=minbase").args(options).arg(DEBIAN_RELEASE).arg(root))?;
    Ok(())
}

fn toolchain_and_crates_hash() -> Result<u64> {
    let mut hasher = DefaultHasher::new();
    process::output(Command::new("rustc").arg("--version"))?.hash(&mut hasher);
    fs::read(project_root().join("Cargo.lock"))?.hash(&mut hasher);
    Ok(hasher.finish())
}

/// With the crates inside, the build needs no network.
fn add_toolchain_and_crates(root: &Path) -> Result<()> {
    process::run(Command::new("cargo").args(["fetch", "--locked"]))?;
    let toolchain = PathBuf::from(process::output(Command::new("rustc").arg("--print=sysroot"))?.trim());
    let registry = PathBuf::from(env::var_os("CARGO_HOME").context("CARGO_HOME is not set")?).join("registry");
    for (from, folders, to) in
        [(toolchain, ["bin", "lib"], "usr/local"), (registry, ["cache", "index"], "root/.cargo/registry")]
    {
        fs::create_dir_all(root.join(to))?;
        process::run(Command::new("cp").arg("--archive").args(folders.map(|name| from.join(name))).arg(root.join(to)))?;
    }
    Ok(())
}
