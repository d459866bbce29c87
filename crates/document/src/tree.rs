//! YAML and JSON as an ordered tree with lines and comments, within the [limits](crate::limits).

mod encoding;
mod json;
mod scalar;
pub(crate) mod time;
mod written;
mod yaml;

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;

pub use encoding::decode_text;
pub use scalar::Scalar;

use crate::{Error, ErrorKind, Map, SecretText, Value, limits};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Yaml,
    Json,
}

impl Format {
    /// As sops chooses: by the extension.
    pub fn of_path(path: &str) -> Self {
        if path.ends_with(".json") { Self::Json } else { Self::Yaml }
    }
}

/// sops and Helm read some plain scalars differently: `yes` is a string to one and a boolean to the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Sops,
    Helm,
}

#[derive(Clone)]
pub struct Node {
    pub line: u32,
    pub content: Content,
}

/// Collections are shared, so an alias costs nothing until it is walked.
#[derive(Clone)]
pub enum Content {
    Scalar(Scalar),
    List(Arc<[Entry]>),
    Map(Arc<[Entry]>),
}

/// A map entry, or a list item (whose key is empty).
#[derive(Clone)]
pub struct Entry {
    pub key: Box<str>,
    pub line: u32,
    /// The key is YAML's `<<`.
    pub is_merge: bool,
    /// The comments since the previous sibling and the entry's inline comment, without `#`.
    pub(crate) comments: Box<[Box<str>]>,
    pub value: Node,
}

fn file_text(bytes: &[u8]) -> Result<SecretText, Error> {
    if bytes.len() > limits::FILE_BYTES {
        return Err(ErrorKind::Limit(format!("the file is larger than {} MiB", limits::FILE_BYTES >> 20)).into());
    }
    decode_text(bytes)
}

/// Parses every document of a file.
pub fn parse(bytes: &[u8], format: Format, dialect: Dialect) -> Result<Vec<Node>, Error> {
    let text = file_text(bytes)?;
    let parsed = match format {
        Format::Yaml => yaml::parse(text.expose(), dialect, Default::default()),
        Format::Json => json::parse(text.expose()).map(|root| vec![root]),
    };
    parsed.map_err(|error| merge_conflict(text.expose()).unwrap_or(error))
}

/// What [`parse`] gives in sops's dialect, sooner for a file as sops wrote it. Its ciphertext is not copied.
pub fn parse_encrypted(file: &Bytes, format: Format) -> Result<Vec<Node>, Error> {
    let is_usual = format == Format::Yaml && file.len() <= limits::FILE_BYTES && memchr::memchr(0, file).is_none();
    let text = str::from_utf8(file).ok().filter(|text| is_usual && !yaml::needs_comments(text));
    match text.map(|text| (text, written::read_head(file, text))).filter(|(_, head)| head.len > 0) {
        Some((text, head)) => {
            yaml::parse(text, Dialect::Sops, head).map_err(|error| merge_conflict(text).unwrap_or(error))
        }
        None => parse(file, format, Dialect::Sops),
    }
}

/// Any two branches that edit a SOPS file conflict at its MAC, so this is the commonest cause of bad syntax.
fn merge_conflict(text: &str) -> Option<Error> {
    Some(ErrorKind::MergeConflict.at(text.lines().position(|line| line.starts_with("<<<<<<< "))? as u32 + 1))
}

/// Reads a plaintext values file as `helm -f` does: YAML whatever its name, documents merged in order.
pub fn parse_plain_values(bytes: &[u8]) -> Result<Map, Error> {
    let mut text = file_text(bytes)?;
    // Helm ends the last line, which shows in a block scalar.
    if !text.expose().ends_with('\n') {
        text = [text.expose(), "\n"].concat().into();
    }
    let mut merged = Map::new();
    for document in yaml::parse(text.expose(), Dialect::Helm, Default::default())? {
        Value::merge_maps(&mut merged, document.to_map()?);
    }
    Ok(merged)
}

impl Node {
    /// The entries of a map; none for anything else.
    pub fn entries(&self) -> &[Entry] {
        match &self.content {
            Content::Map(entries) => entries,
            _ => &[],
        }
    }

    /// The items of a list; none for anything else.
    pub fn items(&self) -> impl Iterator<Item = &Node> {
        let items: &[Entry] = if let Content::List(items) = &self.content { items } else { &[] };
        items.iter().map(|item| &item.value)
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        self.entries().iter().rev().find(|entry| &*entry.key == key).map(|entry| &entry.value)
    }

    pub fn expose_str(&self) -> Option<&str> {
        match &self.content {
            Content::Scalar(Scalar::Text(bytes)) => str::from_utf8(bytes.expose()).ok(),
            Content::Scalar(Scalar::Ciphertext(bytes)) => str::from_utf8(bytes).ok(),
            _ => None,
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.content, Content::Scalar(Scalar::Null))
    }

    /// The value as it stands, with merge keys applied.
    pub fn to_value(&self) -> Result<Value, Error> {
        match &self.content {
            Content::Scalar(scalar) => scalar.to_value().map_err(|kind| kind.at(self.line)),
            Content::List(_) => self.items().map(Node::to_value).collect::<Result<_, _>>().map(Value::List),
            Content::Map(entries) => {
                let mut map = Map::new();
                for entry in entries.iter() {
                    entry.insert_into(&mut map, entry.value.to_value()?)?;
                }
                Ok(Value::Map(map))
            }
        }
    }

    /// The value of a document, which must be a map or empty.
    pub fn to_map(&self) -> Result<Map, Error> {
        match self.to_value()? {
            Value::Map(map) => Ok(map),
            Value::Null => Ok(Map::new()),
            _ => Err(self.not_a_map()),
        }
    }

    pub(crate) fn not_a_map(&self) -> Error {
        ErrorKind::Syntax("the document is not a map of keys to values".into()).at(self.line)
    }

    /// Fails at the first key that stands twice in one map.
    pub fn refuse_duplicate_keys(&self) -> Result<(), Error> {
        let entries = self.entries();
        let mut seen = HashSet::new();
        for (index, entry) in entries.iter().enumerate() {
            // Most maps are small, and for those comparing beats hashing.
            let is_repeated = match entries.len() {
                0..=16 => entries[..index].iter().any(|earlier| earlier.key == entry.key),
                _ => !seen.insert(&*entry.key),
            };
            if is_repeated {
                return Err(ErrorKind::DuplicateKey(entry.key.to_string()).at(entry.line));
            }
            entry.value.refuse_duplicate_keys()?;
        }
        self.items().try_for_each(Node::refuse_duplicate_keys)
    }
}

impl Entry {
    /// Helm applies `<<` shallowly and at its position. In a list of maps the first wins.
    pub(crate) fn insert_into(&self, map: &mut Map, value: Value) -> Result<(), Error> {
        if !self.is_merge {
            map.insert(self.key.to_string(), value);
            return Ok(());
        }
        let sources = match value {
            Value::List(items) => items,
            single => vec![single],
        };
        for source in sources.into_iter().rev() {
            let Value::Map(source) = source else {
                return Err(ErrorKind::Syntax("the merge key `<<` needs a map or a list of maps".into()).at(self.line));
            };
            map.extend(source);
        }
        Ok(())
    }
}

fn too_deep() -> ErrorKind {
    ErrorKind::Limit(format!("nesting is deeper than {} levels", limits::NESTING))
}

fn too_many_nodes() -> ErrorKind {
    ErrorKind::Limit(format!("the file has more than {} keys and values, aliases expanded", limits::NODES))
}
