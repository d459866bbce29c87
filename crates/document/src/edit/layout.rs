//! Where each node of a YAML text stands.

use std::ops::Range;

use granit_parser::{Event, Parser, StructureStyle};

pub(super) struct Layout {
    /// In bytes, from its first character to its last.
    pub span: Range<usize>,
    pub shape: Shape,
    pub is_flow: bool,
    /// A list's items, or a map's keys and values in turn.
    pub children: Vec<Layout>,
}

#[derive(PartialEq, Eq)]
pub(super) enum Shape {
    /// With its text. An alias has none.
    Scalar(String),
    Map,
    List,
}

/// The root of each document. `None` if the text is not YAML.
pub(super) fn of(text: &str) -> Option<Vec<Layout>> {
    let mut roots = Vec::new();
    let mut open: Vec<Layout> = Vec::new();
    for event in Parser::new_from_str(text) {
        let (event, span) = event.ok()?;
        let node = |shape: Shape, is_flow: bool| {
            let span = span.byte_range()?;
            // A block of text takes in the line breaks after it.
            let end = span.start + text[span.clone()].trim_end().len();
            Some(Layout {
                span: span.start..end,
                shape,
                is_flow,
                children: Vec::new(),
            })
        };
        let finished = match event {
            Event::Scalar { value, .. } => node(Shape::Scalar(value.into_owned()), false)?,
            Event::Alias { .. } => node(Shape::Scalar(String::new()), false)?,
            Event::MappingStart { style, .. } => {
                open.push(node(Shape::Map, style == StructureStyle::Flow)?);
                continue;
            }
            Event::SequenceStart { style, .. } => {
                open.push(node(Shape::List, style == StructureStyle::Flow)?);
                continue;
            }
            Event::MappingEnd { .. } | Event::SequenceEnd { .. } => {
                let mut collection = open.pop()?;
                if collection.is_flow {
                    collection.span.end = span.byte_range()?.start + 1;
                } else {
                    let first = collection.children.first()?.span.start;
                    let is_list = collection.shape == Shape::List;
                    collection.span.start = if is_list {
                        dash_before(text, first)?
                    } else {
                        first
                    };
                    collection.span.end = collection.children.last()?.span.end;
                }
                collection
            }
            _ => continue,
        };
        match open.last_mut() {
            Some(parent) => parent.children.push(finished),
            None => roots.push(finished),
        }
    }
    Some(roots)
}

/// The dash of the item that starts at `start`. An anchor or a comment can stand between them.
fn dash_before(text: &str, start: usize) -> Option<usize> {
    let mut dashes = text[..start].rmatch_indices('-').map(|(at, _)| at);
    dashes.find(|at| {
        text[line_start(text, *at)..*at]
            .chars()
            .all(|c| c == ' ' || c == '-')
    })
}

pub(super) fn line_start(text: &str, at: usize) -> usize {
    text[..at].rfind('\n').map_or(0, |newline| newline + 1)
}

/// The start of the next line.
pub(super) fn line_end(text: &str, at: usize) -> usize {
    text[at..]
        .find('\n')
        .map_or(text.len(), |newline| at + newline + 1)
}

impl Layout {
    /// The number of a map's entry, or of a list's item.
    pub fn position_of(&self, step: &str) -> Option<usize> {
        match self.shape {
            Shape::List => step
                .parse()
                .ok()
                .filter(|index| *index < self.children.len()),
            _ => {
                let mut keys = self.children.iter().step_by(2);
                keys.position(|key| matches!(&key.shape, Shape::Scalar(text) if text == step))
            }
        }
    }

    pub fn member_count(&self) -> usize {
        match self.shape {
            Shape::Map => self.children.len() / 2,
            _ => self.children.len(),
        }
    }

    pub fn value_at(&self, position: usize) -> &Self {
        match self.shape {
            Shape::Map => &self.children[2 * position + 1],
            _ => &self.children[position],
        }
    }

    /// An entry from its key, or an item from its dash.
    pub fn member_span(&self, text: &str, position: usize) -> Option<Range<usize>> {
        let value = &self.value_at(position).span;
        let start = match self.shape {
            Shape::Map => self.children[2 * position].span.start,
            _ if self.is_flow => value.start,
            _ => dash_before(text, value.start)?,
        };
        Some(start..value.end)
    }

    /// Whether the character at `at` belongs to a key or a value, and so starts no comment.
    pub fn has_scalar_at(&self, at: usize) -> bool {
        match self.shape {
            Shape::Scalar(_) => self.span.contains(&at),
            _ => self.children.iter().any(|child| child.has_scalar_at(at)),
        }
    }
}
