//! A document as an ordered tree, with lines and comments.

use std::collections::HashSet;
use std::sync::Arc;

use crate::{Error, ErrorKind, Map, Scalar, Value, limits};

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
    pub comments: Box<[Box<str>]>,
    pub value: Node,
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
        let items: &[Entry] = if let Content::List(items) = &self.content {
            items
        } else {
            &[]
        };
        items.iter().map(|item| &item.value)
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        self.entries()
            .iter()
            .rev()
            .find(|entry| &*entry.key == key)
            .map(|entry| &entry.value)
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
            Content::List(_) => self
                .items()
                .map(Node::to_value)
                .collect::<Result<_, _>>()
                .map(Value::List),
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

    /// The error for a document whose root is this node.
    pub fn not_a_map(&self) -> Error {
        ErrorKind::Syntax("the document is not a map of keys to values".into()).at(self.line)
    }

    /// Fails at the first key that stands twice in one map.
    pub fn refuse_duplicate_keys(&self) -> Result<(), Error> {
        let entries = self.entries();
        let mut seen = HashSet::new();
        for (index, entry) in entries.iter().enumerate() {
            // Most maps are small, and for those comparing beats hashing.
            let is_repeated = match entries.len() {
                0..=16 => entries[..index]
                    .iter()
                    .any(|earlier| earlier.key == entry.key),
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
    pub fn insert_into(&self, map: &mut Map, value: Value) -> Result<(), Error> {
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
                return Err(ErrorKind::Syntax(
                    "the merge key `<<` needs a map or a list of maps".into(),
                )
                .at(self.line));
            };
            map.extend(source);
        }
        Ok(())
    }
}

pub(crate) fn too_deep() -> ErrorKind {
    ErrorKind::Limit(format!("nesting is deeper than {} levels", limits::NESTING))
}

pub(crate) fn too_many_nodes() -> ErrorKind {
    ErrorKind::Limit(format!(
        "the file has more than {} keys and values, aliases expanded",
        limits::NODES
    ))
}
