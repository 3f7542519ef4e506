//! Where records are kept only as they came, the pass need only find the watched fields.

use record_format::{CDC_CURSOR, CDC_DELETED_AT};

use super::scanner::Unreadable;
use super::walk::Walk;

impl Walk<'_, '_> {
    pub(super) fn skim(&mut self) -> Result<(), Unreadable> {
        let (json, mut missing) = (self.scanner.json, self.watched.len());
        // Most of our source's records have their key first and their position last, so the rest can go unread.
        if self.reading.has_wrappers {
            for (name, found) in self.watched.iter().zip(&mut self.found) {
                if name == CDC_CURSOR {
                    *found = last_integer(json, name);
                }
                let is_absent = name == CDC_DELETED_AT && !json.contains(CDC_DELETED_AT);
                missing -= usize::from(found.is_some() || is_absent);
            }
        }
        self.scanner.enter()?;
        while missing > 0 && self.scanner.has_next() {
            let (name, json) = (self.scanner.key()?.decode(), self.scanner.skip()?);
            let index = self.watched.iter().position(|watched| *watched == name);
            if let Some(index) = index.filter(|index| self.found[*index].is_none()) {
                self.found[index] = Some(json);
                missing -= 1;
            }
        }
        Ok(())
    }
}

/// The digits of an object's last member, if that has this name.
fn last_integer<'a>(object: &'a str, name: &str) -> Option<&'a str> {
    let members = object.strip_suffix('}')?;
    let (before, digits) = members.split_at(members.bytes().rposition(|byte| !byte.is_ascii_digit())? + 1);
    before.strip_suffix("\":")?.strip_suffix(name)?.ends_with(",\"").then_some(digits)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_objects_own_last_member_counts() {
        assert_eq!(last_integer(r#"{"a":1,"n":25}"#, "n"), Some("25"));
        for other in [r#"{"a":{"b":1,"n":25}}"#, r#"{"a":1,"b,\"n":25}"#, r#"{"a":1,"n":2.5}"#, r#"{"n":2,"m":5}"#] {
            assert_eq!(last_integer(other, "n"), None, "{other}");
        }
    }
}
