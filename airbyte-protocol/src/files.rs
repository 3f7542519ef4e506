//! The files that a command is given.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::Failure;

const MAX_FILE_MB: u64 = 256;

/// Reads a text file, in the encoding that its byte order mark names or else UTF-8. `what` names it in errors.
pub fn read_text(what: &str, path: &Path) -> Result<String, Failure> {
    let shown = path.display();
    let mut bytes = Vec::new();
    File::open(expand_home(path)).and_then(|file| file.take((MAX_FILE_MB << 20) + 1).read_to_end(&mut bytes)).map_err(
        |error| {
            Failure::config(format!("Cannot read the {what} file {shown}: {error}. Give the path of a readable file."))
        },
    )?;
    if bytes.len() as u64 > MAX_FILE_MB << 20 {
        return Err(Failure::config(format!("The {what} file {shown} is over {MAX_FILE_MB} MB. Check the path.")));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        _ => Err(Failure::config(format!("The {what} file {shown} is not UTF-8 text. Save it as UTF-8."))),
    }
}

/// Replaces a leading `~` with the home directory, unless `path` exists as it is written.
pub fn expand_home(path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) if !path.exists() => home.join(rest),
        _ => path.to_owned(),
    }
}

pub fn read_json(what: &str, path: &Path) -> Result<Value, Failure> {
    serde_json::from_str(&read_text(what, path)?).map_err(|error| not_json(what, path, &error))
}

/// A syntax error holds a line and a column, and none of the file's text.
pub(crate) fn not_json(what: &str, path: &Path, error: &serde_json::Error) -> Failure {
    Failure::config(format!("The {what} file {} is not valid JSON: {error}. Correct it there.", path.display()))
}
