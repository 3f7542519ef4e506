//! What `read` does differently under the Airbyte platform, because of the limits of its relay.

use airbyte_protocol::{ConfiguredCatalog, StreamId, command, output};
use serde_json::Value;

use super::state::Method;

/// The platform saves the states of all streams in one request of at most 10 MB. This many hashes take 6 MB.
const MAX_HASH_COUNT: usize = 560_000;
/// The relay has two queues of 1,000 messages, and a few more messages are in transit between them.
const RELAY_CAPACITY: usize = 2_100;

/// Returns how many document hashes one stream's state may list, or `None` where states have no size limit.
pub fn compute_hash_budget(catalog: &ConfiguredCatalog) -> Option<usize> {
    let cursor_stream_count = catalog.streams.iter().filter(|stream| Method::of(stream).cursor().is_some()).count();
    command::is_under_platform().then(|| MAX_HASH_COUNT / cursor_stream_count.max(1))
}

/// Pushes every earlier message through the relay to the destination, before a run exits with a failure.
///
/// When a source fails, the platform discards the messages that are still queued, which would cut off the streams that
/// succeeded. The queues accept only records and states, so this fills them with the smallest of `last_states`. Each
/// of those was already printed, so losing the copies loses nothing.
pub fn flush_relay(last_states: impl Iterator<Item = (StreamId, Value)>) {
    if !command::is_under_platform() {
        return;
    }
    if let Some((id, state)) = last_states.min_by_key(|(_, state)| state.to_string().len()) {
        // If the output is closed, the run's own failure is still the one to report.
        let _ = (0..RELAY_CAPACITY).try_for_each(|_| output::stream_state(&id, &state, 0));
    }
}
