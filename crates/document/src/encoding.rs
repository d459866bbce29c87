//! Text as editors save it.

use crate::{Error, ErrorKind, SecretText};

/// Decodes UTF-8, or UTF-16 with a byte-order mark, and drops the mark.
pub fn decode_text(bytes: &[u8]) -> Result<SecretText, Error> {
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => str::from_utf8(rest).ok().map(SecretText::from),
    };
    // A NUL means UTF-16 without a mark, or a binary file; the YAML parser would take it for the end.
    text.filter(|text| !text.expose().contains('\0')).ok_or_else(|| {
        ErrorKind::Syntax("the text is not UTF-8, or UTF-16 with a byte-order mark (save it as UTF-8)".into()).into()
    })
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Option<SecretText> {
    let (pairs, []) = bytes.as_chunks::<2>() else { return None };
    char::decode_utf16(pairs.iter().copied().map(unit)).collect::<Result<String, _>>().ok().map(SecretText::from)
}
