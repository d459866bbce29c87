//! Builds the tree from YAML events.

use std::collections::HashMap;

use bytes::Bytes;
use granit_parser::{
    ErrorKind as ScanKind, Event, Parser, Placement, ScalarStyle, ScanError, Span, Tag,
};

use super::separators::{with_line_breaks, without_added_breaks};
use crate::tree::{too_deep, too_many_nodes};
use crate::{Content, Dialect, Entry, Node, Scalar, SecretText};
use crate::{Error, ErrorKind, limits};

/// An anchor takes several times the memory of a node.
const MAX_ANCHORS: usize = 100_000;

/// Only the two comment selectors do.
fn needs_comments(text: &str) -> bool {
    memchr::memmem::find(text.as_bytes(), b"crypted_comment_regex").is_some()
}

/// `file` is the buffer that `text` is in, if ciphertext may share it.
pub(crate) fn parse(
    text: &str,
    dialect: Dialect,
    file: Option<&Bytes>,
) -> Result<Vec<Node>, Error> {
    let broken = with_line_breaks(text);
    let text = broken.as_ref().map_or(text, SecretText::expose);
    let file = file.filter(|_| broken.is_none());
    let options = granit_parser::options! {
        emit_comments: dialect == Dialect::Sops && needs_comments(text),
        // The default refuses a commented-out block of a thousand lines.
        max_buffered_comment_events: 100_000,
        // These three follow libyaml, which sops and Helm descend from.
        bom_inside_document_as_content: true,
        block_scalar_eof_without_line_feed: true,
        block_scalar_indent_at_least_one: true,
        flow_nesting_limit: limits::NESTING + 1,
        block_nesting_limit: limits::NESTING + 1,
    };
    let mut builder = Builder {
        dialect,
        byte_budget: (text.len() * limits::ALIAS_FACTOR).min(limits::EXPANDED_BYTES),
        total: Weight::default(),
        file,
        open: Vec::new(),
        anchors: HashMap::new(),
        documents: Vec::new(),
        comments: Vec::new(),
        comments_after_dash: Vec::new(),
        last_node_line: 0,
    };
    for event in Parser::new_from_str_with_options(text, options) {
        let (mut event, span) = event.map_err(|error| scan_error(&error))?;
        if let (Event::Scalar { value, .. }, Some(_)) = (&mut event, &broken) {
            *value = without_added_breaks(value).into();
        }
        builder
            .accept(event, span)
            .map_err(|kind| kind.at(span.start.line() as u32))?;
    }
    Ok(builder.documents)
}

fn scan_error(error: &ScanError) -> Error {
    let kind = match error.kind() {
        ScanKind::RecursionLimitExceeded => too_deep(),
        // The parser's own message quotes the character, which may belong to a secret.
        ScanKind::UnexpectedCharacter { .. } => {
            ErrorKind::Syntax("invalid YAML: unexpected character".into())
        }
        _ => ErrorKind::Syntax(format!("invalid YAML: {}", error.info())),
    };
    kind.at(error.marker().line() as u32)
}

/// The size of a node with its aliases expanded.
#[derive(Clone, Copy, Default)]
struct Weight {
    nodes: usize,
    bytes: usize,
    depth: usize,
}

struct Collection {
    is_map: bool,
    line: u32,
    column: usize,
    anchor: usize,
    total_at_start: Weight,
    deepest_child: usize,
    entries: Vec<Entry>,
    /// The last entry still waits for its value.
    awaits_value: bool,
}

struct Builder<'a> {
    dialect: Dialect,
    byte_budget: usize,
    total: Weight,
    file: Option<&'a Bytes>,
    open: Vec<Collection>,
    anchors: HashMap<usize, (Node, Weight)>,
    documents: Vec<Node>,
    /// Whole-line comments that wait for the next entry, with their columns.
    comments: Vec<(usize, Box<str>)>,
    /// A comment after a list's dash belongs to the first entry of the item.
    comments_after_dash: Vec<Box<str>>,
    last_node_line: usize,
}

impl Builder<'_> {
    fn accept(&mut self, event: Event<'_>, span: Span) -> Result<(), ErrorKind> {
        let line = span.start.line() as u32;
        match event {
            Event::Scalar {
                value,
                style,
                anchor_id,
                tag,
                ..
            } => {
                let weight = Weight {
                    nodes: 1,
                    bytes: value.len() + 1,
                    depth: 0,
                };
                self.charge(weight)?;
                let node = Node {
                    line,
                    content: Content::Scalar(self.resolve(&value, style, tag.as_deref())?),
                };
                self.remember(anchor_id, &node, weight);
                let may_merge = matches!(style, ScalarStyle::Plain { .. }) && tag.is_none()
                    || tag.is_some_and(|tag| {
                        tag.is_yaml_core_schema_tag("merge") || tag.suffix() == "merge"
                    });
                let is_block = matches!(
                    style,
                    ScalarStyle::Literal { .. } | ScalarStyle::Folded { .. }
                );
                // A block scalar ends at the start of the line after it.
                self.last_node_line = if is_block {
                    span.start.line().min(span.end.line() - 1)
                } else {
                    span.end.line()
                };
                self.add_leaf(node, 0, may_merge && value == "<<")
            }
            Event::Alias { anchor_id, .. } => {
                let unfinished =
                    || ErrorKind::Syntax("an alias refers to the node that contains it".into());
                let weight = self.anchors.get(&anchor_id).ok_or_else(unfinished)?.1;
                self.charge(weight)?;
                self.last_node_line = span.end.line();
                self.add_leaf(self.anchors[&anchor_id].0.clone(), weight.depth, false)
            }
            Event::SequenceStart { anchor_id, .. } => self.open_collection(false, anchor_id, span),
            Event::MappingStart { anchor_id, .. } => self.open_collection(true, anchor_id, span),
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                if !span.is_empty() {
                    self.last_node_line = span.end.line();
                }
                self.close_collection();
                Ok(())
            }
            Event::Comment {
                value, placement, ..
            } => self.add_comment(&value, placement, span),
            Event::DocumentEnd { .. } => {
                self.comments.clear();
                self.comments_after_dash.clear();
                Ok(())
            }
            _ => Ok(()),
        }
    }

    fn resolve(
        &self,
        text: &str,
        style: ScalarStyle,
        tag: Option<&Tag>,
    ) -> Result<Scalar, ErrorKind> {
        let Some(tag) = tag else {
            // The parser lends a scalar that it did not have to unescape or fold.
            let is_in = |file: &&Bytes| {
                text.starts_with("ENC[") && file.as_ptr_range().contains(&text.as_ptr())
            };
            if let Some(file) = self.file.filter(is_in) {
                return Ok(Scalar::Ciphertext(file.slice_ref(text.as_bytes())));
            }
            let is_plain = matches!(style, ScalarStyle::Plain { .. });
            return Ok(if is_plain {
                Scalar::resolve(text, self.dialect)
            } else {
                Scalar::text(text)
            });
        };
        let name = tag
            .suffix_in_namespace("tag:yaml.org,2002:")
            .unwrap_or_default();
        Scalar::resolve_tagged(text, &name, self.dialect)
            .ok_or_else(|| ErrorKind::Syntax(format!("a value does not fit its tag !!{name}")))
    }

    fn charge(&mut self, weight: Weight) -> Result<(), ErrorKind> {
        self.total.nodes += weight.nodes;
        self.total.bytes += weight.bytes;
        if self.total.bytes > self.byte_budget {
            return Err(ErrorKind::Limit(format!(
                "aliases expand the file to more than {} times its size, or to more than {} MiB",
                limits::ALIAS_FACTOR,
                limits::EXPANDED_BYTES >> 20
            )));
        }
        if self.total.nodes > limits::NODES {
            return Err(too_many_nodes());
        }
        if self.anchors.len() > MAX_ANCHORS {
            return Err(ErrorKind::Limit(format!(
                "the file has more than {MAX_ANCHORS} anchors"
            )));
        }
        if self.open.len() + weight.depth > limits::NESTING {
            Err(too_deep())
        } else {
            Ok(())
        }
    }

    fn remember(&mut self, anchor: usize, node: &Node, weight: Weight) {
        if anchor != 0 {
            self.anchors.insert(anchor, (node.clone(), weight));
        }
    }

    fn expects_key(&self) -> bool {
        self.open
            .last()
            .is_some_and(|parent| parent.is_map && !parent.awaits_value)
    }

    fn add_leaf(&mut self, node: Node, depth: usize, is_merge: bool) -> Result<(), ErrorKind> {
        if self.expects_key() {
            let line = node.line;
            self.begin_entry(key_text(node, self.dialect)?, line, is_merge, true);
        } else {
            self.begin_item(node.line, true);
            self.finish_entry(node, depth);
        }
        Ok(())
    }

    fn open_collection(
        &mut self,
        is_map: bool,
        anchor: usize,
        span: Span,
    ) -> Result<(), ErrorKind> {
        if self.expects_key() {
            return Err(not_a_string_key());
        }
        let line = span.start.line() as u32;
        let column = span.start.col();
        let total_at_start = self.total;
        self.charge(Weight {
            nodes: 1,
            bytes: 1,
            depth: 1,
        })?;
        self.begin_item(line, false);
        self.open.push(Collection {
            is_map,
            line,
            column,
            anchor,
            total_at_start,
            deepest_child: 0,
            entries: Vec::new(),
            awaits_value: false,
        });
        Ok(())
    }

    fn close_collection(&mut self) {
        let Some(closed) = self.open.pop() else {
            return;
        };
        let weight = Weight {
            nodes: self.total.nodes - closed.total_at_start.nodes,
            bytes: self.total.bytes - closed.total_at_start.bytes,
            depth: closed.deepest_child + 1,
        };
        let entries = closed.entries.into();
        let content = if closed.is_map {
            Content::Map(entries)
        } else {
            Content::List(entries)
        };
        let node = Node {
            line: closed.line,
            content,
        };
        self.remember(closed.anchor, &node, weight);
        self.finish_entry(node, weight.depth);
    }

    fn begin_item(&mut self, line: u32, is_leaf: bool) {
        if self.open.last().is_some_and(|parent| !parent.is_map) {
            self.begin_entry(Box::default(), line, false, is_leaf);
        }
    }

    fn begin_entry(&mut self, key: Box<str>, line: u32, is_merge: bool, takes_after_dash: bool) {
        let Some(parent) = self.open.last_mut() else {
            return;
        };
        let mut comments = Box::default();
        if !(self.comments.is_empty() && self.comments_after_dash.is_empty()) {
            // A comment indented deeper than this entry ends the previous sibling, and applies to
            // nothing.
            let above = self
                .comments
                .drain(..)
                .filter(|(column, _)| parent.entries.is_empty() || *column <= parent.column);
            let after_dash = if takes_after_dash {
                std::mem::take(&mut self.comments_after_dash)
            } else {
                Vec::new()
            };
            comments = above.map(|(_, text)| text).chain(after_dash).collect();
        }
        let value = Node {
            line,
            content: Content::Scalar(Scalar::Null),
        };
        parent.entries.push(Entry {
            key,
            line,
            is_merge,
            comments,
            value,
        });
        parent.awaits_value = true;
    }

    fn finish_entry(&mut self, node: Node, depth: usize) {
        let Some(parent) = self.open.last_mut() else {
            return self.documents.push(node);
        };
        parent.deepest_child = parent.deepest_child.max(depth);
        parent.awaits_value = false;
        if let Some(entry) = parent.entries.last_mut() {
            entry.value = node;
        }
    }

    fn add_comment(
        &mut self,
        text: &str,
        placement: Placement,
        span: Span,
    ) -> Result<(), ErrorKind> {
        // Comments take memory like nodes do.
        self.charge(Weight {
            nodes: 1,
            ..Weight::default()
        })?;
        let is_inline = placement == Placement::Right;
        // The comment after a block scalar's `|` arrives after the scalar, and so has an earlier
        // line.
        let follows_node = is_inline && span.start.line() <= self.last_node_line;
        match self
            .open
            .last_mut()
            .and_then(|parent| parent.entries.last_mut())
        {
            Some(entry) if follows_node => {
                entry.comments = entry
                    .comments
                    .iter()
                    .cloned()
                    .chain([text.into()])
                    .collect()
            }
            _ if is_inline => self.comments_after_dash.push(text.into()),
            _ => self.comments.push((span.start.col(), text.into())),
        }
        Ok(())
    }
}

/// sops refuses a key that is not a string; Helm prints it.
fn key_text(node: Node, dialect: Dialect) -> Result<Box<str>, ErrorKind> {
    if let Content::Scalar(Scalar::Text(bytes)) = node.content {
        return bytes.into_key().ok_or_else(not_a_string_key);
    }
    match (&node.content, dialect) {
        (Content::Scalar(Scalar::Bool(value)), Dialect::Helm) => Ok(value.to_string().into()),
        (Content::Scalar(Scalar::Int(value)), Dialect::Helm) => Ok(value.to_string().into()),
        (Content::Scalar(Scalar::Float(value)), Dialect::Helm)
            if *value == 0.0 || (1e-4..1e6).contains(&value.abs()) =>
        {
            Ok((*value as f32).to_string().into())
        }
        _ => node
            .expose_str()
            .map(Box::from)
            .ok_or_else(not_a_string_key),
    }
}

fn not_a_string_key() -> ErrorKind {
    ErrorKind::Syntax("a map key is not a string (put it in quotes)".into())
}
