//! Keys and plaintext: wiped on drop, no `Display`, and a `Debug` that shows nothing.

use std::fmt;

use serde::{Deserialize, Deserializer};
use zeroize::Zeroizing;

/// Text that must not be printed. Reading it takes an explicit [`expose`](Self::expose).
#[derive(Clone, Default, PartialEq, Eq)]
pub struct SecretText(Zeroizing<String>);

impl SecretText {
    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Decodes as Go does when it writes JSON: one U+FFFD for each byte that is not UTF-8.
    pub fn from_bytes_lossy(bytes: &[u8]) -> Self {
        let mut text = String::with_capacity(bytes.len());
        for chunk in bytes.utf8_chunks() {
            text.push_str(chunk.valid());
            text.extend(chunk.invalid().iter().map(|_| char::REPLACEMENT_CHARACTER));
        }
        text.into()
    }
}

impl From<String> for SecretText {
    fn from(text: String) -> Self {
        Self(Zeroizing::new(text))
    }
}

impl From<&str> for SecretText {
    fn from(text: &str) -> Self {
        text.to_owned().into()
    }
}

impl<'de> Deserialize<'de> for SecretText {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(Self::from)
    }
}

impl fmt::Debug for SecretText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

/// Bytes that must not be printed.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct SecretBytes(Zeroizing<Vec<u8>>);

impl SecretBytes {
    pub fn expose(&self) -> &[u8] {
        &self.0
    }

    /// A map's key is no secret. `None` unless it is UTF-8.
    pub(crate) fn into_key(mut self) -> Option<Box<str>> {
        String::from_utf8(std::mem::take(&mut *self.0))
            .ok()
            .map(String::into_boxed_str)
    }

    /// As [`SecretText::from_bytes_lossy`], without a copy if it is UTF-8.
    pub(crate) fn into_text_lossy(mut self) -> SecretText {
        let invalid = |error: std::string::FromUtf8Error| {
            SecretText::from_bytes_lossy(Self::from(error.into_bytes()).expose())
        };
        String::from_utf8(std::mem::take(&mut *self.0)).map_or_else(invalid, SecretText::from)
    }
}

impl From<Vec<u8>> for SecretBytes {
    fn from(bytes: Vec<u8>) -> Self {
        Self(Zeroizing::new(bytes))
    }
}

impl From<&[u8]> for SecretBytes {
    fn from(bytes: &[u8]) -> Self {
        bytes.to_vec().into()
    }
}

impl fmt::Debug for SecretBytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn debug_output_holds_no_content() {
        let shown = format!(
            "{:?} {:?}",
            crate::Value::from("CANARY"),
            SecretBytes::from(vec![b'7'; 32])
        );
        assert!(
            !shown.contains("CANARY") && !shown.contains('7') && !shown.contains("55"),
            "{shown}"
        );
    }

    #[test]
    fn each_invalid_byte_becomes_one_replacement_character() {
        assert_eq!(
            SecretText::from_bytes_lossy(b"a\xe2\x82b").expose(),
            "a\u{fffd}\u{fffd}b"
        );
    }
}
