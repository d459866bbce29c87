//! Plaintext values.

use std::collections::BTreeMap;
use std::fmt;

use crate::SecretText;

/// Sorted, as Helm holds it, so that equal values are always written the same way.
pub type Map = BTreeMap<String, Value>;

/// A tree of plaintext. It has no `Serialize` and no `Display`, and its `Debug` shows no scalar.
#[derive(Clone, PartialEq)]
pub enum Value {
    Null,
    Bool(bool),
    Int(i64),
    /// Always finite.
    Float(f64),
    Text(SecretText),
    List(Vec<Value>),
    Map(Map),
}

impl Value {
    /// Helm's merge: two maps merge key by key; in any other pairing the later value wins, null
    /// included.
    pub fn merge_maps(base: &mut Map, later: Map) {
        if base.is_empty() {
            *base = later;
            return;
        }
        for (key, value) in later {
            match (base.get_mut(&key), value) {
                (Some(Value::Map(inner)), Value::Map(later)) => Self::merge_maps(inner, later),
                (_, value) => {
                    base.insert(key, value);
                }
            }
        }
    }

    /// The entry `key`, if this is a map that has it.
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.as_map()?.get(key)
    }

    pub fn as_map(&self) -> Option<&Map> {
        match self {
            Self::Map(map) => Some(map),
            _ => None,
        }
    }

    pub fn as_list(&self) -> Option<&[Value]> {
        match self {
            Self::List(items) => Some(items),
            _ => None,
        }
    }

    pub fn expose_str(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text.expose()),
            _ => None,
        }
    }

    /// Roughly the bytes of memory that it takes.
    pub fn memory_size(&self) -> usize {
        match self {
            Self::Text(text) => 32 + text.expose().len(),
            Self::List(items) => 32 + items.iter().map(Self::memory_size).sum::<usize>(),
            Self::Map(map) => {
                512 + map
                    .iter()
                    .map(|(key, value)| 32 + key.len() + value.memory_size())
                    .sum::<usize>()
            }
            _ => 32,
        }
    }

    /// A copy that can be printed.
    pub fn expose_json(&self) -> serde_json::Value {
        match self {
            Self::Null => serde_json::Value::Null,
            Self::Bool(value) => (*value).into(),
            Self::Int(value) => (*value).into(),
            Self::Float(value) => (*value).into(),
            Self::Text(text) => text.expose().into(),
            Self::List(items) => items.iter().map(Self::expose_json).collect(),
            Self::Map(map) => map
                .iter()
                .map(|(key, value)| (key.clone(), value.expose_json()))
                .collect(),
        }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<&serde_json::Value> for Value {
    fn from(json: &serde_json::Value) -> Self {
        use serde_json::Value as Json;
        match json {
            Json::Null => Self::Null,
            Json::Bool(value) => Self::Bool(*value),
            Json::Number(n) => n
                .as_i64()
                .map(Self::Int)
                .or(n.as_f64().map(Self::Float))
                .unwrap_or(Self::Null),
            Json::String(text) => text.as_str().into(),
            Json::Array(items) => Self::List(items.iter().map(Self::from).collect()),
            Json::Object(map) => Self::Map(
                map.iter()
                    .map(|(key, value)| (key.clone(), value.into()))
                    .collect(),
            ),
        }
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::List(items) => items.fmt(f),
            Self::Map(map) => map.fmt(f),
            _ => f.write_str("<secret>"),
        }
    }
}
