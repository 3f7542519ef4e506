//! Takes keys or a field out of raw.

use airbyte_protocol::Failure;
use uuid::Uuid;
use warehouse_sql::observe;
use warehouse_sql::plan::Planner;

use super::{RawLoad, RawRow, Session, texts};
use crate::stream::unreadable;

/// How much of raw is in memory while it is rewritten.
const GROUP_BYTES: u64 = 24 << 20;

#[derive(Debug)]
pub enum Erasure {
    /// As the key column shows them.
    Keys(Vec<String>),
    /// A dotted path.
    Field(String),
}

/// A record's text and its cleaned copy without a field. `None` if neither has it.
pub fn erase_field(
    planner: &Planner<'_>,
    path: &str,
    data: &str,
    cleaned: Option<&str>,
) -> Result<Option<(String, Option<String>)>, Failure> {
    let erase = |json| observe::without_field(planner.schema, json, path).map_err(unreadable);
    let Some(data) = erase(data)? else { return Ok(None) };
    let cleaned = cleaned.map(|json| erase(json).map(|left| left.unwrap_or_else(|| json.to_owned())));
    Ok(Some((data, cleaned.transpose()?)))
}

/// No engine's SQL can edit JSON and keep the rest of its text, so each load that has the field lands again.
pub fn erase_with_sql(
    session: &mut (impl Session + ?Sized),
    planner: &Planner<'_>,
    erasure: &Erasure,
    run: &str,
) -> Result<(), Failure> {
    let path = match erasure {
        Erasure::Keys(keys) => return session.execute(&[planner.purge_raw_keys(keys)]),
        Erasure::Field(path) => path,
    };
    let listed = session.query(&planner.list_loads())?.into_iter().map(texts);
    let mut loads: Vec<(i64, u64)> =
        listed.map(|[load, bytes]| (load.parse().unwrap_or(0), bytes.parse().unwrap_or(0))).collect();
    loads.sort_unstable();
    let (mut after, mut offset, mut bytes, mut rewritten) = (0, 0, 0, Vec::new());
    for (place, (through, size)) in loads.iter().enumerate() {
        bytes += size;
        if bytes < GROUP_BYTES && place + 1 < loads.len() {
            continue;
        }
        let mut rows = session.query(&planner.read_raw(after, *through))?;
        for rows in rows.chunk_by_mut(|before, next| before[0] == next[0]) {
            let mut is_changed = false;
            for row in rows.iter_mut() {
                if let [.., Some(data), cleaned] = row.as_mut_slice()
                    && let Some(left) = erase_field(planner, path, data, cleaned.as_deref())?
                {
                    ((*data, *cleaned), is_changed) = (left, true);
                }
            }
            if is_changed {
                let (number, generation) = (number(&rows[0][0]), number(&rows[0][2]));
                let rows = rows.iter().filter_map(|row| raw_row(row)).collect();
                if !planner.dialect.lands_apart() {
                    session.discard(planner, number - 1, number)?;
                }
                session.append(
                    &planner.raw_table(),
                    &RawLoad { number, part: planner.part, generation, writer: run, offset, rows },
                )?;
                rewritten.push(number);
            }
        }
        (after, offset, bytes) = (*through, offset + bytes, 0);
    }
    if planner.dialect.lands_apart() { session.execute(&planner.adopt_loads(&rewritten, run)) } else { Ok(()) }
}

/// From a row of [`Planner::read_raw`].
fn raw_row(row: &[Option<String>]) -> Option<RawRow<'_>> {
    let [_, id, _, extracted_at, is_deleted, key, position, meta, data, cleaned] = row else { return None };
    Some(RawRow {
        id: id.as_deref().and_then(|id| Uuid::try_parse(id).ok()).unwrap_or_default(),
        extracted_at_micros: number(extracted_at),
        is_deleted: is_deleted.as_deref() == Some("true"),
        key: key.as_deref().map(Into::into),
        position: position.as_deref().unwrap_or_default().into(),
        meta: meta.as_deref().unwrap_or("{}").into(),
        data: data.as_deref().unwrap_or("{}"),
        cleaned: cleaned.clone(),
    })
}

fn number(text: &Option<String>) -> i64 {
    text.as_deref().and_then(|text| text.parse().ok()).unwrap_or(0)
}
