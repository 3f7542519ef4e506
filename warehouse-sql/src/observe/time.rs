//! Dates and times at a path that is declared to hold them.

use std::borrow::Cow;

use jiff::civil::{Date, Time};
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;

use crate::schema::Kind;

/// A time in the one spelling that every engine reads alike.
pub struct Spelled<'a> {
    /// Borrowed if it was already spelled so.
    pub text: Cow<'a, str>,
    /// Whether digits past the microsecond were cut.
    pub is_truncated: bool,
}

/// `None` if the text is not a value of that kind in the years 1 to 9999.
pub fn spell(text: &str, kind: Kind) -> Option<Spelled<'_>> {
    if kind == Kind::Timestamp && is_utc_millis(text.as_bytes()) {
        return Some(Spelled { text: text.into(), is_truncated: false });
    }
    let (date, time) =
        if kind == Kind::Time { (Date::constant(2000, 1, 1), text.parse().ok()?) } else { civil(text, kind)? };
    if date.year() < 1 {
        return None;
    }
    let is_truncated = time.nanosecond() != 0;
    if !is_truncated && is_standard(text.as_bytes(), kind) {
        return Some(Spelled { text: text.into(), is_truncated });
    }
    let text = match kind {
        Kind::Date => date.to_string(),
        Kind::Time => format!("{time:.6}"),
        Kind::LocalTimestamp => format!("{date}T{time:.6}"),
        _ => format!("{date}T{time:.6}Z"),
    };
    Some(Spelled { text: text.into(), is_truncated })
}

/// As [`spell`], and also for the other common formats that have only one meaning: a space before the offset, a named
/// UTC, slashes after a leading year, and RFC 2822.
pub fn parse_any_format(text: &str, kind: Kind) -> Option<Spelled<'static>> {
    let (head, tail) = text.trim().split_at_checked(text.trim().len().min(10))?;
    let iso = match jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text) {
        Ok(timestamp) if kind == Kind::Timestamp => timestamp.to_string(),
        _ => {
            let tail = [" UTC", " GMT", " Z"].iter().find_map(|name| tail.strip_suffix(name)).map_or_else(
                || tail.to_owned(),
                |local| if local.contains(['+', '-']) { local.to_owned() } else { format!("{local}Z") },
            );
            head.replace('/', "-") + &tail.replace(" +", "+").replace(" -", "-")
        }
    };
    spell(&iso, kind).map(|time| Spelled { text: time.text.into_owned().into(), ..time })
}

/// Text that sorts as the times do.
pub fn sortable(text: &str, kind: Kind) -> Option<String> {
    if is_utc_millis(text.as_bytes()) {
        return Some([&text[..23], "000000"].concat());
    }
    civil(text, kind).map(|(date, time)| format!("{date}T{time:.9}"))
}

/// Microseconds since 1970.
pub fn micros(text: &str) -> Option<i128> {
    let (date, time) = civil(text, Kind::Timestamp)?;
    Some(date.to_datetime(time).duration_since(Date::constant(1970, 1, 1).at(0, 0, 0, 0)).as_micros())
}

/// Whether it is a real time of the form `2024-01-02T03:04:05.678Z`. Nearly all are, and skip the general parser.
fn is_utc_millis(text: &[u8]) -> bool {
    const FORM: &[u8; 24] = b"0000-00-00T00:00:00.000Z";
    let Ok(text) = <&[u8; 24]>::try_from(text) else { return false };
    let fits = |(byte, form): (&u8, &u8)| if *form == b'0' { byte.is_ascii_digit() } else { byte == form };
    let pair = |at: usize| ((text[at] - b'0') * 10 + (text[at + 1] - b'0')) as i8;
    text.iter().zip(FORM).all(fits)
        && Date::new(i16::from(pair(0)) * 100 + i16::from(pair(2)), pair(5), pair(8)).is_ok_and(|date| date.year() > 0)
        && Time::new(pair(11), pair(14), pair(17), 0).is_ok()
}

/// The date and time, in UTC where there is an offset. A timestamp without one is taken as UTC.
fn civil(text: &str, kind: Kind) -> Option<(Date, Time)> {
    let pieces = Pieces::parse(text).ok()?;
    let local = pieces.date().to_datetime(pieces.time().unwrap_or_default());
    let offset = pieces.to_numeric_offset().unwrap_or(Offset::UTC);
    let is_unplaced = pieces.offset().is_none() && pieces.time_zone_annotation().is_some();
    let would_change = match kind {
        Kind::Date => local.time() != Time::midnight(),
        Kind::LocalTimestamp => offset != Offset::UTC,
        _ => false,
    };
    if is_unplaced || would_change {
        return None;
    }
    let is_local = offset == Offset::UTC || kind == Kind::Date;
    let utc = if is_local { local } else { local.checked_sub(offset.duration_since(Offset::UTC)).ok()? };
    Some((utc.date(), utc.time()))
}

/// Whether text that parsed is `2024-01-02T03:04:05.678Z`, or the part of that which its kind has.
fn is_standard(text: &[u8], kind: Kind) -> bool {
    let is_date = |date: &[u8]| matches!(date, [_, _, _, _, b'-', _, _, b'-', _, _]);
    let is_time = |time: &[u8]| match time {
        [_, _, b':', _, _, b':', b'0'..=b'5', _] => true,
        [_, _, b':', _, _, b':', b'0'..=b'5', _, b'.', digits @ ..] => {
            digits.len() <= 6 && digits.iter().all(u8::is_ascii_digit)
        }
        _ => false,
    };
    let is_local = |text: &[u8]| text.get(10) == Some(&b'T') && is_date(&text[..10]) && is_time(&text[11..]);
    let offset_start = text.len().saturating_sub(6);
    match (kind, &text[offset_start..]) {
        (Kind::Date, _) => is_date(text),
        (Kind::Time, _) => is_time(text),
        (Kind::LocalTimestamp, _) => is_local(text),
        (_, [.., b'Z']) => is_local(&text[..text.len() - 1]),
        // Postgres refuses offsets past 15 hours.
        (_, [b'+' | b'-', b'0', _, b':', _, _]) => is_local(&text[..offset_start]),
        _ => false,
    }
}
