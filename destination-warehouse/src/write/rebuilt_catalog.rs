//! Restores a catalog of `source-mongodb` that the Airbyte platform has rebuilt.
//!
//! The source starts with one state for each stream, and those hold what the platform removed from the catalog.

use std::collections::HashMap;
use std::io::{self, Read};

use airbyte_protocol::catalog::DestinationSyncMode;
use airbyte_protocol::input::{Message, Reader};
use airbyte_protocol::{ConfiguredCatalog, ConfiguredStream, StreamId, output};
use record_format::declared::Discovery;
use record_format::scalar_types::{self, ScalarTypes};

use super::Marked;

/// What the messages at the start of the input say about the source.
#[derive(Default)]
struct Preamble {
    /// The value is `None` if the source did not discover the stream's schema, or is version 0.1.0.
    announced: HashMap<StreamId, Option<ScalarTypes>>,
    /// Whether a record or state came before any state of `source-mongodb`.
    is_other_source: bool,
}

/// Restores the streams of `catalog` that need it, and returns all of `input`, including what it read for that.
pub fn restore_catalog<Input: Read>(catalog: &mut ConfiguredCatalog, input: Input) -> impl Read + use<Input> {
    let mut recorder = Recorder { input, recorded: Vec::new() };
    if !catalog.streams.iter().all(has_discovery) {
        let preamble = read_preamble(&mut recorder, catalog.streams.len());
        catalog.streams.retain_mut(|stream| has_discovery(stream) || preamble.restore_stream(stream));
    }
    io::Cursor::new(recorder.recorded).chain(recorder.input)
}

fn has_discovery(stream: &ConfiguredStream) -> bool {
    Discovery::of(&stream.stream.json_schema).is_some()
}

/// An invalid line ends the preamble. It is reported when the input is read again.
fn read_preamble(input: impl Read, stream_count: usize) -> Preamble {
    let (mut reader, mut preamble) = (Reader::new(input), Preamble::default());
    while preamble.announced.len() < stream_count {
        let (marked, stream) = match reader.next_message() {
            Ok(Some(Message::Log { .. } | Message::Other)) => continue,
            Ok(Some(Message::State(state))) => (Marked::of(&state), state.stream),
            Ok(Some(Message::Record(_))) => (None, None),
            _ => break,
        };
        match (marked, stream) {
            (Some(Marked { marks, .. }), Some(stream)) => {
                let id = normalize_id(stream.stream_descriptor);
                if preamble.announced.contains_key(&id) {
                    break;
                }
                preamble.announced.insert(id, marks.scalar_types);
            }
            // A Clear job sends only null states.
            (None, Some(stream)) if stream.stream_state.is_none() => break,
            _ => {
                preamble.is_other_source = preamble.announced.is_empty();
                break;
            }
        }
    }
    preamble
}

fn normalize_id(id: StreamId) -> StreamId {
    StreamId { namespace: id.namespace.filter(|namespace| !namespace.is_empty()), ..id }
}

impl Preamble {
    /// Returns false if `stream` must be left out of the run, because its types are unknown and it has no records.
    fn restore_stream(&self, stream: &mut ConfiguredStream) -> bool {
        let (id, schema) = (normalize_id(stream.id()), &mut stream.stream.json_schema);
        let is_recognized = scalar_types::is_rebuilt_schema(schema);
        match self.announced.get(&id) {
            Some(Some(types)) => scalar_types::restore_schema(schema, Some(types)),
            Some(None) if is_recognized => output::warn(format!(
                "{id}: this version of source-mongodb does not send the BSON types that Airbyte removes from the \
                 catalog, so columns have the wrong types and deleted documents can stay. Upgrade the source."
            )),
            Some(None) => {}
            None if self.is_other_source || !(is_recognized || self.announced.values().any(Option::is_some)) => {}
            // This may be a Clear job, which needs no types.
            None if stream.destination_sync_mode == DestinationSyncMode::Overwrite => {
                scalar_types::restore_schema(schema, None);
            }
            None => return false,
        }
        true
    }
}

/// Keeps a copy of the bytes that are read.
struct Recorder<Input> {
    input: Input,
    recorded: Vec<u8>,
}

impl<Input: Read> Read for Recorder<Input> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.input.read(buffer).inspect(|length| self.recorded.extend_from_slice(&buffer[..*length]))
    }
}
