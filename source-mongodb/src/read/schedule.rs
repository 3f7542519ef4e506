//! The order of a run's work. Streams that query and streams that follow changes go side by side.

use std::time::{Duration, Instant};

use airbyte_protocol::output;
use airbyte_protocol::threads;

use super::state::{Method, Stage};
use super::stream::{Run, Stream};
use super::{changes, plan, scan};
use crate::error::Result;

pub fn read_all(run: &Run<'_>, streams: &[&Stream<'_>]) {
    let (following, querying): (Vec<_>, Vec<_>) =
        streams.iter().partition(|stream| stream.method == Method::ChangeStream);
    std::thread::scope(|scope| {
        scope.spawn(|| follow(run, following));
        query(run, querying);
    });
}

/// A stream needs another round after it starts over, or after it ends a pass that an earlier run began.
fn query(run: &Run<'_>, mut streams: Vec<&Stream<'_>>) {
    let end_pass = |stream: &Stream<'_>| {
        let is_done = settle(stream)? && (stream.method == Method::FullRefresh || stream.ledger().is_current);
        if is_done { stream.ledger().finish() } else { Ok(()) }
    };
    while !streams.is_empty() {
        for_each(run, &streams, |stream| plan::plan(stream).and_then(|()| end_pass(stream)));
        read_pieces(run, &streams, None, end_pass);
        streams.retain(|stream| stream.is_live());
    }
}

/// Copying and catching up take turns, so positions stay fresh and no document is printed after a newer change.
fn follow(run: &Run<'_>, mut streams: Vec<&Stream<'_>>) {
    while !streams.is_empty() {
        for_each(run, &streams, plan::plan);
        changes::catch_up(run, &streams);
        for_each(run, &streams, |stream| settle(stream).map(drop));
        streams.retain(|stream| stream.is_live());
        let Some(first) = streams.first() else { break };
        let oplog = changes::Oplog::measure(run.server, &first.offer.collection);
        if streams.iter().all(|stream| stream.ledger().state.stage == Stage::Idle) {
            oplog.report();
            for_each(run, &streams, |stream| stream.ledger().finish());
            break;
        }
        let turn = oplog.safe_pause(Duration::from_secs(run.config.catch_up_seconds.into()));
        read_pieces(run, &streams, Some(Instant::now() + turn), |_| Ok(()));
    }
}

fn for_each(run: &Run<'_>, streams: &[&Stream<'_>], step: impl Fn(&Stream<'_>) -> Result<()> + Sync) {
    threads::map(streams, run.config.workers as usize, |stream| stream.attempt(|| step(stream)));
}

fn read_pieces(
    run: &Run<'_>,
    streams: &[&Stream<'_>],
    deadline: Option<Instant>,
    after_last: impl Fn(&Stream<'_>) -> Result<()> + Sync,
) {
    let mut pieces = Vec::new();
    for stream in streams {
        pieces.extend(
            stream.ledger().state.pass().iter().flat_map(|pass| &pass.pieces).map(|piece| (*stream, piece.number)),
        );
    }
    threads::map(&pieces, run.config.workers as usize, |(stream, number)| {
        stream.attempt(|| if scan::read(stream, *number, deadline)? { after_last(stream) } else { Ok(()) })
    });
}

/// Completes the stream's pass if it has no pieces left and its collection was not replaced meanwhile.
fn settle(stream: &Stream<'_>) -> Result<bool> {
    if !stream.ledger().state.pass().is_some_and(|pass| pass.pieces.is_empty()) {
        return Ok(false);
    }
    let collection = &stream.offer.collection;
    let is_same = stream.check_identity(&stream.run.server.collection(&collection.database, &collection.name)?.uuid)?;
    if is_same {
        let is_empty_copy = stream.ledger().state.pass().is_some_and(|pass| pass.is_copy && !pass.has_records);
        if is_empty_copy && !stream.offer.selection.filter.is_empty() {
            output::warn(format!(
                "{}: no document matches its `filter` or date range. Names are case-sensitive, and a date or an \
                 ObjectId in a filter needs its $date or $oid wrapper.",
                stream.offer.id
            ));
        }
        stream.ledger().complete_pass()?;
    }
    Ok(is_same)
}
