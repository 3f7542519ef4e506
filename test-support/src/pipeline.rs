use serde_json::Value;

use crate::{Connector, Invocation, Outcome, Piped, SyncMode, pipe, select_all};

/// A source, a destination and a catalog, with the state that passes from one sync to the next.
pub struct Pipeline {
    source: Connector,
    pub source_config: Value,
    destination: Connector,
    pub destination_config: Value,
    pub catalog: Value,
    /// The destination's output in the syncs so far. A stream's last state counts.
    pub state: Option<String>,
}

impl Pipeline {
    /// Discovers the source's streams and selects them all.
    pub fn discover(
        (source, source_config): (Connector, Value),
        (destination, destination_config): (Connector, Value),
        mode: SyncMode,
    ) -> Result<Self, Outcome> {
        let outcome = source.command("discover").config(&source_config).run();
        let Some(discovered) = outcome.payloads("catalog").pop() else { return Err(outcome) };
        let catalog = select_all(&discovered, mode);
        Ok(Self { source, source_config, destination, destination_config, catalog, state: None })
    }

    pub fn read(&self) -> Invocation {
        self.read_with(&self.source_config)
    }

    pub fn read_with(&self, config: &Value) -> Invocation {
        let read = self.source.command("read").config(config).catalog(&self.catalog);
        match &self.state {
            Some(state) => read.file("state", state),
            None => read,
        }
    }

    pub fn write(&self) -> Invocation {
        self.destination.command("write").config(&self.destination_config).catalog(&self.catalog)
    }

    pub fn sync(&mut self) -> Piped {
        let piped = pipe(self.read(), self.write());
        self.keep_state(&piped.destination);
        piped
    }

    pub fn keep_state(&mut self, written: &Outcome) {
        if !written.states().is_empty() {
            self.state.get_or_insert_default().push_str(&written.stdout);
        }
    }
}
