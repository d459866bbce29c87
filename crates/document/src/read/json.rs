//! Builds the tree from JSON, keeping key order and repeated keys: the MAC covers both.

use std::cell::Cell;
use std::fmt;

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};

use crate::tree::{too_deep, too_many_nodes};
use crate::{Content, Entry, Node, Scalar};
use crate::{Error, ErrorKind, limits};

pub(crate) fn parse(text: &str) -> Result<Node, Error> {
    let state = State {
        nodes: Cell::new(0),
        line: Cell::new(1),
        limit_hit: Cell::new(None),
    };
    let mut parser = serde_json::Deserializer::from_reader(LineCounter {
        rest: text.as_bytes(),
        line: &state.line,
    });
    parser.disable_recursion_limit();
    let root = NodeSeed {
        state: &state,
        depth: 0,
    }
    .deserialize(&mut parser);
    root.and_then(|root| parser.end().map(|()| root))
        .map_err(|error| {
            // Syntax errors of serde_json name what was expected and quote no input.
            let message = error.to_string();
            let cause = message.split(" at line ").next().unwrap_or_default();
            let kind = state
                .limit_hit
                .take()
                .unwrap_or_else(|| ErrorKind::Syntax(format!("invalid JSON: {cause}")));
            kind.at(error.line() as u32)
        })
}

struct State {
    nodes: Cell<usize>,
    line: Cell<u32>,
    limit_hit: Cell<Option<ErrorKind>>,
}

/// serde_json reads byte by byte and tells a visitor no position, so lines are counted on the way
/// in.
struct LineCounter<'a> {
    rest: &'a [u8],
    line: &'a Cell<u32>,
}

impl std::io::Read for LineCounter<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let (Some(slot), Some((&byte, rest))) = (buffer.first_mut(), self.rest.split_first())
        else {
            return Ok(0);
        };
        *slot = byte;
        self.rest = rest;
        self.line.set(self.line.get() + u32::from(byte == b'\n'));
        Ok(1)
    }
}

#[derive(Clone, Copy)]
struct NodeSeed<'a> {
    state: &'a State,
    depth: usize,
}

impl NodeSeed<'_> {
    fn refuse<E: de::Error>(self, kind: ErrorKind) -> E {
        self.state.limit_hit.set(Some(kind));
        E::custom("limit")
    }

    fn child<E: de::Error>(self) -> Result<Self, E> {
        if self.depth == limits::NESTING {
            Err(self.refuse(too_deep()))
        } else {
            Ok(Self {
                depth: self.depth + 1,
                ..self
            })
        }
    }
}

impl<'de> DeserializeSeed<'de> for NodeSeed<'_> {
    type Value = Node;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<Node, D::Error> {
        self.state.nodes.set(self.state.nodes.get() + 1);
        if self.state.nodes.get() > limits::NODES {
            return Err(self.refuse(too_many_nodes()));
        }
        Ok(Node {
            line: self.state.line.get(),
            content: deserializer.deserialize_any(self)?,
        })
    }
}

fn entry(key: Box<str>, value: Node) -> Entry {
    Entry {
        key,
        line: value.line,
        is_merge: false,
        comments: Box::default(),
        value,
    }
}

impl<'de> Visitor<'de> for NodeSeed<'_> {
    type Value = Content;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Content, E> {
        Ok(Content::Scalar(Scalar::Null))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Content, E> {
        Ok(Content::Scalar(Scalar::Bool(value)))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Content, E> {
        Ok(Content::Scalar(Scalar::Int(value)))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Content, E> {
        Ok(Content::Scalar(
            i64::try_from(value).map_or(Scalar::Float(value as f64), Scalar::Int),
        ))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Content, E> {
        Ok(Content::Scalar(Scalar::Float(value)))
    }

    fn visit_str<E>(self, text: &str) -> Result<Content, E> {
        Ok(Content::Scalar(Scalar::text(text)))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Content, A::Error> {
        let child = self.child()?;
        let mut entries = Vec::new();
        while let Some(value) = items.next_element_seed(child)? {
            entries.push(entry(Box::default(), value));
        }
        Ok(Content::List(entries.into()))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Content, A::Error> {
        let child = self.child()?;
        let mut entries = Vec::new();
        while let Some(key) = fields.next_key()? {
            // A key counts too, as in YAML.
            self.state.nodes.set(self.state.nodes.get() + 1);
            entries.push(entry(key, fields.next_value_seed(child)?));
        }
        Ok(Content::Map(entries.into()))
    }
}
