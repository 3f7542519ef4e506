//! Parses a connection string as people and other tools write it.

mod options;

use airbyte_protocol::Failure;
use mongodb::error::ErrorKind;
use mongodb::options::{ConnectionString, Tls};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use self::options::UriOptions;
use crate::config::Database;

/// Parses `database.connection_string`. `username` and `password` replace the ones in it, so that its `authSource` and
/// `authMechanism` apply to them. `has_tunnel` tells whether the config has an SSH tunnel.
pub fn parse(database: &Database, has_tunnel: bool) -> Result<ConnectionString, Failure> {
    let (scheme, rest) = (database.connection_string.expose().trim().split_once("://"))
        .filter(|(scheme, _)| matches!(*scheme, "mongodb" | "mongodb+srv"))
        .ok_or_else(|| describe_invalid("it must start with mongodb:// or mongodb+srv://"))?;
    let (login, location) = split_login(rest);
    let (address, query) = location.split_once('?').unwrap_or((location, ""));
    let base = format!("{scheme}://{}{address}", build_login(login, database));
    // The driver's message is not shown, since it would quote a password with no host after it as a bad port.
    ConnectionString::parse(&base).map_err(|_| describe_invalid("its host, port or database is malformed"))?;

    let options = UriOptions::parse(query, has_tunnel).map_err(|cause| describe_invalid(&cause))?;
    let mut parsed = ConnectionString::parse(format!("{base}?{}", options.to_query())).map_err(|error| {
        describe_invalid(match &*error.kind {
            ErrorKind::InvalidArgument { message, .. } => message.trim_end_matches('.'),
            _ => "its options are malformed",
        })
    })?;
    if options.allows_invalid_hostnames
        && let Tls::Enabled(tls) = parsed.tls.get_or_insert(Tls::Enabled(Default::default()))
    {
        tls.allow_invalid_hostnames = Some(true);
    }
    Ok(parsed)
}

fn describe_invalid(cause: &str) -> Failure {
    Failure::config(format!(
        "`connection_string` is not valid: {cause}. It looks like mongodb://host:27017/?option=value or \
         mongodb+srv://cluster.example.com/."
    ))
}

/// Returns `user:password@`, percent-encoded, or nothing if neither `login` nor `database` names a user.
fn build_login(login: Option<&str>, database: &Database) -> String {
    let (username, password) = login.and_then(|login| login.split_once(':')).unzip();
    let username = database.username.as_deref().map(encode).or(username.or(login).map(escape));
    let password = database.password.as_ref().map(|secret| encode(secret.expose())).or(password.map(escape));
    match (username, password) {
        (Some(username), Some(password)) => format!("{username}:{password}@"),
        (Some(username), None) => format!("{username}@"),
        (None, _) => String::new(),
    }
}

fn encode(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

/// Splits at the `@` before the host. A password may hold any character, and an option's value may hold `@`.
fn split_login(text: &str) -> (Option<&str>, &str) {
    let is_in_option = |at: usize| {
        let options = text[..at].split_once('/').and_then(|(_, path)| path.split_once('?'));
        options.is_some_and(|(_, options)| options.contains('='))
    };
    match text.rmatch_indices('@').find(|(at, _)| !is_in_option(*at)) {
        Some((at, _)) => (Some(&text[..at]), &text[at + 1..]),
        None => (None, text),
    }
}

/// Percent-encodes a name or password, unless it already is.
fn escape(text: &str) -> String {
    let is_escape =
        |part: &str| part.as_bytes().get(..2).is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit));
    let is_encoded = !text.contains([':', '/', '?', '#', '[', ']', '@']) && text.split('%').skip(1).all(is_escape);
    let decoded = percent_decode_str(text).decode_utf8().ok().filter(|_| is_encoded);
    encode(decoded.as_deref().unwrap_or(text))
}
