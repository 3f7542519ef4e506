//! The `check` command: opens what `read` will open.

use std::path::Path;

use airbyte_protocol::threads;
use airbyte_protocol::{Failure, output};
use record_format::CDC_CURSOR;

use crate::config::Config;
use crate::discover::offer::{self, Offer};
use crate::error::Result;
use crate::read::changes;
use crate::selection::Query;
use crate::server::Server;
use crate::spelling;

pub fn run(config: &Path) -> Result<(), Failure> {
    let config = Config::load(config)?;
    let server = Server::connect(&config)?;
    let offers = offer::list(&server, &config)?;
    offer::check_entries(&server, &config, &offers.iter().map(|offer| offer.id.clone()).collect::<Vec<_>>())?;
    if let Some(reason) = server.explain_missing_change_streams() {
        output::warn(format!("{reason} Incremental streams need a cursor field, and miss deletes."));
    }

    let results = threads::map(&offers, config.workers as usize, |offer| {
        let opened = open(&server, &config, offer);
        opened.map_err(|error| Failure::from(error.needing("find", &offer.collection)).in_stream(&offer.id))
    });
    for database in &config.database().databases {
        let own: Vec<_> =
            offers.iter().zip(&results).filter(|(offer, _)| offer.collection.database == *database).collect();
        let is_any_readable = own.iter().any(|(_, result)| result.is_ok());
        for (offer, result) in &own {
            match result {
                Ok(()) => {}
                Err(failure) if is_any_readable && offer.selection.settings.name.is_empty() => output::warn(failure),
                Err(failure) => return Err(failure.clone()),
            }
        }
        if !is_any_readable {
            return Err(offer::nothing_in(database));
        }
    }
    Ok(())
}

fn open(server: &Server, config: &Config, offer: &Offer) -> Result<()> {
    let Offer { id, collection, selection } = offer;
    offer.check_collection(config)?;
    // An empty first batch has the server check the privileges and the query, and read nothing.
    let query = selection.command(&Query { batch_size: Some(0), limit: Some(1), ..Query::default() });
    server.open(&collection.database, server.seeing(server.now()?, &query), None).next().transpose()?;
    let cursor = selection.settings.cursor_field.as_deref().filter(|field| *field != CDC_CURSOR);
    spelling::check(server, offer, cursor, &serde_json::Value::Null)?;
    if server.explain_missing_change_streams().is_some() || !offer.is_keyed() {
        return Ok(());
    }
    if let Err(error) = changes::probe(server, config, offer) {
        output::warn(format!("{id} cannot use change streams. {}", Failure::from(error)));
    }
    let has_ttl = collection.expires || server.indexes(collection).iter().flatten().any(|index| index.expires());
    if has_ttl || collection.is_capped {
        let cause = if has_ttl { "has a TTL index" } else { "is capped" };
        output::warn(format!(
            "{id} {cause}, so documents that expire can be deleted from the warehouse too. To keep them, use soft \
             deletes in the destination, or a cursor field."
        ));
    }
    Ok(())
}
