//! Rebuilds documents from a warehouse's tables. It follows the docs, and shares no code with the connectors.

mod datum;
mod rebuild;
mod tests;

pub use datum::Datum;
pub use rebuild::{rebuild, rebuild_across_catalogs};

/// Panics unless both lists hold the same documents, as often, in any order.
#[track_caller]
pub fn assert_same(mut found: Vec<Datum>, mut expected: Vec<Datum>, what: &str) {
    found.sort();
    expected.sort();
    if found == expected {
        return;
    }
    let absent_from = |list: &[Datum], document: &Datum| list.binary_search(document).is_err();
    let lost = expected.iter().find(|document| absent_from(&found, document));
    let strays: Vec<&Datum> = found.iter().filter(|document| absent_from(&expected, document)).collect();
    let twin = strays.iter().find(|stray| lost.is_some_and(|lost| lost.key() == stray.key()));
    let difference = match (lost, twin) {
        (Some(lost), Some(twin)) => format!("document {:?} differs at {}", lost.key(), lost.difference(twin)),
        _ => format!("first missing: {lost:?}\nfirst unexpected: {:?}", strays.first()),
    };
    panic!("{what}: found {} documents and expected {}; {difference:.3000}", found.len(), expected.len());
}
