use anyhow::Result;
use test_support::Tools;

use crate::cargo::Cargo;
use crate::{ecosystem, environment, process};

pub fn run(tools: &Tools, cargo: &Cargo) -> Result<()> {
    process::run(cargo.command("fmt").args(["--all", "--check"]))?;

    let linters = environment::python(tools, "xtask/environments/linters.txt")?;
    process::run(linters.command("ruff").args(["format", "--check", "--no-cache"]))?;
    process::run(linters.command("ruff").args(["check", "--no-cache"]))?;
    process::run(linters.command("mypy").arg("--cache-dir").arg(environment::cache_folder()?.join("mypy")))?;

    let checkers = environment::conda(ecosystem::TOOLS)?;
    process::run(checkers.command("actionlint").arg("-shellcheck").arg(checkers.folder().join("shellcheck")))?;

    let everything = ["--workspace", "--no-default-features", "--all-targets"];
    process::run(cargo.command("clippy").args(everything).args(["--", "-D", "warnings"]))
}
