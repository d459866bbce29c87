//! Text as editors save it.

use crate::{Error, ErrorKind, SecretText};

/// Decodes UTF-8, or UTF-16 with a byte-order mark, and drops the mark.
pub fn decode_text(bytes: &[u8]) -> Result<SecretText, Error> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let text = SecretText::from(text.into_owned());
    // The YAML parser would take a NUL for the end of the file.
    if is_malformed || text.expose().contains('\0') {
        let cause = "the text is not UTF-8, or UTF-16 with a byte-order mark (save it as UTF-8)";
        return Err(ErrorKind::Syntax(cause.into()).into());
    }
    Ok(text)
}
