//! Builds the two Docker images.

mod prebuilt;
mod stand_in;

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use test_support::Connector;

use self::stand_in::Parent;
use crate::process;

pub const SOURCE: Image = Image { connector: Connector::SOURCE, dockerfile: "Dockerfile.source", limit_mb: 120 };
pub const DESTINATION: Image =
    Image { connector: Connector::DESTINATION, dockerfile: "Dockerfile.destination", limit_mb: 230 };

pub struct Image {
    connector: &'static str,
    dockerfile: &'static str,
    limit_mb: u64,
}

impl Image {
    pub fn name(&self, tag: &str) -> String {
        format!("mongodb-warehouse/{}:{tag}", self.connector)
    }

    fn build(&self, tag: &str) -> Command {
        let mut command = docker("build");
        command.args(["--tag", &self.name(tag)]);
        command
    }
}

/// Builds both Dockerfiles as they are, and fails if an image is over its size limit.
pub fn from_source(tag: &str) -> Result<()> {
    let arguments = [Parent::Base.build_argument()?, Parent::Build.build_argument()?];
    for image in [SOURCE, DESTINATION] {
        process::run(image.build(tag).args(&arguments).args(["--file", image.dockerfile, "."]))?;
        let bytes = process::output(docker("image").args(["inspect", "--format={{.Size}}", &image.name(tag)]))?;
        let megabytes = bytes.trim().parse::<u64>()? / 1_000_000;
        println!("{} is {megabytes} MB", image.name(tag));
        ensure!(megabytes < image.limit_mb, "the image must be under {} MB", image.limit_mb);
    }
    Ok(())
}

/// Puts executables that are already built into each Dockerfile's last stage.
pub fn from_executables(folder: &Path, tag: &str) -> Result<()> {
    let argument = Parent::Base.build_argument()?;
    for (image, connectors) in
        [(SOURCE, &[Connector::SOURCE][..]), (DESTINATION, &[Connector::SOURCE, Connector::DESTINATION])]
    {
        let context = prebuilt::context(image.dockerfile, connectors.iter().map(|name| folder.join(name)))?;
        process::run(image.build(tag).args(["--quiet", &argument]).arg(context.path()))?;
    }
    Ok(())
}

/// Copies both executables out of the destination's image.
pub fn extract(tag: &str, folder: &Path) -> Result<()> {
    let created = process::output(docker("create").args(["--pull=never", &DESTINATION.name(tag)]))?;
    let container = created.trim();
    let copied = process::run(docker("cp").arg(format!("{container}:/usr/local/bin/.")).arg(folder));
    process::output(docker("rm").arg(container))?;
    copied
}

fn docker(subcommand: &str) -> Command {
    let mut command = Command::new("docker");
    command.arg(subcommand);
    command
}
