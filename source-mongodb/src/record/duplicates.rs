//! Removes repeated field names, of which the Airbyte platform would keep the last value. MongoDB reads the first.

use bson::RawDocumentBuf;
use foldhash::HashSet;

use super::scalars;
use crate::raw::{Builder, Malformed, Value, kind};

/// Returns `container` without the later fields of each name, at any depth, or `None` if it repeats no name. The
/// dotted paths of the removed fields are added to `removed_paths`.
pub fn remove_duplicate_fields(
    container: Value<'_>,
    removed_paths: &mut Vec<String>,
) -> Result<Option<RawDocumentBuf>, Malformed> {
    let initial_count = removed_paths.len();
    let (mut names, mut members) = (HashSet::default(), Vec::new());
    for member in container.members() {
        let (name, value) = member?;
        if container.kind == kind::DOCUMENT && !names.insert(name) {
            removed_paths.push(scalars::repaired(name));
            continue;
        }
        let nested_start = removed_paths.len();
        let is_container = matches!(value.kind, kind::DOCUMENT | kind::ARRAY);
        let replacement = if is_container { remove_duplicate_fields(value, removed_paths)? } else { None };
        for path in &mut removed_paths[nested_start..] {
            *path = format!("{}.{path}", scalars::repaired(name));
        }
        members.push((name, value, replacement));
    }
    Ok((removed_paths.len() > initial_count).then(|| {
        let mut builder = Builder::new();
        for (name, value, replacement) in &members {
            builder.put(name, Value { bytes: replacement.as_ref().map_or(value.bytes, |it| it.as_bytes()), ..*value });
        }
        builder.finish()
    }))
}
