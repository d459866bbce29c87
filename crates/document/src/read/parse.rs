//! From a file's bytes to its documents, within the [limits](crate::limits).

use bytes::Bytes;

use super::{decode_text, json, yaml};
use crate::{Dialect, Error, ErrorKind, Format, Map, Node, SecretText, Value, limits};

fn file_text(bytes: &[u8]) -> Result<SecretText, Error> {
    if bytes.len() > limits::FILE_BYTES {
        return Err(ErrorKind::Limit(format!(
            "the file is larger than {} MiB",
            limits::FILE_BYTES >> 20
        ))
        .into());
    }
    decode_text(bytes)
}

/// Parses every document of a file.
pub fn parse(bytes: &[u8], format: Format, dialect: Dialect) -> Result<Vec<Node>, Error> {
    let text = file_text(bytes)?;
    let parsed = match format {
        Format::Yaml => yaml::parse(text.expose(), dialect, None),
        Format::Json => json::parse(text.expose()).map(|root| vec![root]),
    };
    parsed.map_err(|error| merge_conflict(text.expose()).unwrap_or(error))
}

/// What [`parse`] gives in sops's dialect. Ciphertext, which is most of such a file, is not copied.
pub fn parse_encrypted(file: &Bytes, format: Format) -> Result<Vec<Node>, Error> {
    let is_usual = format == Format::Yaml
        && file.len() <= limits::FILE_BYTES
        && memchr::memchr(0, file).is_none();
    match str::from_utf8(file)
        .ok()
        .filter(|text| is_usual && !text.starts_with('\u{feff}'))
    {
        Some(text) => yaml::parse(text, Dialect::Sops, Some(file))
            .map_err(|error| merge_conflict(text).unwrap_or(error)),
        None => parse(file, format, Dialect::Sops),
    }
}

/// Any two branches that edit a SOPS file conflict at its MAC, so this is the commonest cause of
/// bad syntax.
fn merge_conflict(text: &str) -> Option<Error> {
    Some(
        ErrorKind::MergeConflict
            .at(text.lines().position(|line| line.starts_with("<<<<<<< "))? as u32 + 1),
    )
}

/// Reads a plaintext values file as `helm -f` does: YAML whatever its name, documents merged in
/// order.
pub fn parse_plain_values(bytes: &[u8]) -> Result<Map, Error> {
    let mut text = file_text(bytes)?;
    // Helm ends the last line, which shows in a block scalar.
    if !text.expose().ends_with('\n') {
        text = [text.expose(), "\n"].concat().into();
    }
    let mut merged = Map::new();
    for document in yaml::parse(text.expose(), Dialect::Helm, None)? {
        Value::merge_maps(&mut merged, document.to_map()?);
    }
    Ok(merged)
}

/// Reads plaintext values as Flux does in `valuesFiles` and `valuesFrom`: documents after the first
/// are ignored.
pub fn parse_first_document(bytes: &[u8]) -> Result<Map, Error> {
    let documents = parse(bytes, Format::Yaml, Dialect::Helm)?;
    documents.first().map_or(Ok(Map::new()), Node::to_map)
}
