//! Names and labels: those that users give, random ones, and those that must never change.

use api::conditions::Reason;
use aws_lc_rs::digest;

use crate::runtime::{Failure, Outcome};

/// Lets a name from a user's spec through if it is valid. The client puts names into URLs as they
/// are.
pub(crate) fn checked_name(name: &str) -> Outcome<&str> {
    let is_allowed = |byte: u8| {
        byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-' || byte == b'.'
    };
    if name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.bytes().all(is_allowed) {
        return Ok(name);
    }
    let message =
        format!("{name:?} is not a valid object name; use lower-case letters, digits, `-` and `.`");
    Err(Failure::stall(Reason::UnsupportedField, message))
}

/// The SHA-256 of some texts, each after its length, in hex. Stored names and labels are made of
/// it.
pub(crate) fn stable_hash<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
    let mut hash = digest::Context::new(&digest::SHA256);
    for part in parts {
        hash.update(&(part.len() as u64).to_le_bytes());
        hash.update(part.as_bytes());
    }
    hex::encode(hash.finish())
}

/// The start of [`stable_hash`], for telling versions of one thing apart.
pub(crate) fn short_hash<'a>(parts: impl IntoIterator<Item = &'a str>) -> String {
    format!("{:.16}", stable_hash(parts))
}

/// Lower-case hex of `N` random bytes.
pub(crate) fn random_hex<const N: usize>() -> String {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system has a source of randomness");
    hex::encode(bytes)
}
