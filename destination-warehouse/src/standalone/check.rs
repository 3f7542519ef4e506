//! `check` for a pipeline: tests its source, and each dataset that it writes.

use airbyte_protocol::Failure;

use super::console::Console;
use super::pipeline::Pipeline;

pub fn check_pipeline(argument: &str) -> Result<(), Failure> {
    let (console, pipeline) = (Console::install(false), Pipeline::load(argument)?);
    pipeline.source().check()?;
    crate::check::run(&pipeline.destination, &pipeline.catalog()?.streams)?;
    console.say("MongoDB can be read, and each of the pipeline's datasets can be written.");
    Ok(())
}
