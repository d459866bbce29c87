//! One change to a YAML text.

use std::ops::Range;

use super::fragment::Fragment;
use super::layout::{self, Layout, Shape, line_end, line_start};
use crate::{Dialect, Format, Value};

const BYTE_ORDER_MARK: &str = "\u{feff}";

/// A change to one map or list.
#[derive(Clone)]
pub enum Edit {
    /// Replaces an entry's value, or adds the entry: before the one that is named, or else last.
    Set {
        key: String,
        value: Fragment,
        before: Option<String>,
    },
    Insert(usize, Fragment),
    /// An entry by its key, or an item by its number. Its comments stay.
    Remove(String),
}

/// Each document's content. One that is empty counts too.
pub fn values_of(text: &str) -> Option<Vec<Value>> {
    let roots = crate::parse(text.as_bytes(), Format::Yaml, Dialect::Helm).ok()?;
    roots.iter().map(|root| root.to_value().ok()).collect()
}

/// The text less one of its documents. `None` if that would change another.
pub fn without_document(text: &str, document: usize) -> Option<String> {
    let roots = layout::of(text)?;
    let span = &roots.get(document)?.span;
    let markers: Vec<usize> = text
        .match_indices("---")
        .map(|(at, _)| at)
        .filter(|at| line_start(text, *at) == *at)
        .collect();
    let start = markers.iter().rfind(|at| **at < span.start);
    let next = markers.iter().find(|at| **at >= span.end);
    let removed = match (start, next) {
        (Some(start), _) => *start..next.map_or(text.len(), |next| *next),
        (None, _) => 0..next.map_or(text.len(), |next| line_end(text, *next)),
    };
    let edited = spliced(text, removed, "");
    let mut expected = values_of(text)?;
    expected.remove(document);
    (values_of(&edited)? == expected).then_some(edited)
}

fn spliced(text: &str, range: Range<usize>, replacement: &str) -> String {
    [&text[..range.start], replacement, &text[range.end..]].concat()
}

impl Edit {
    pub fn set(key: &str, value: Fragment) -> Self {
        Self::Set {
            key: key.to_owned(),
            value,
            before: None,
        }
    }

    /// Changes the collection at `path`, where a number stands for a list's item. `None` unless the
    /// result reads as exactly that change, which an alias or a merge key can keep it from.
    pub fn apply(&self, text: &str, document: usize, path: &[&str]) -> Option<String> {
        if let Some(rest) = text.strip_prefix(BYTE_ORDER_MARK) {
            return Some(format!(
                "{BYTE_ORDER_MARK}{}",
                self.apply(rest, document, path)?
            ));
        }
        let roots = layout::of(text)?;
        let mut node = roots.get(document)?;
        for step in path {
            node = node.value_at(node.position_of(step)?);
        }
        let edited = self.edited(&Collection { text, node })?;
        let mut expected = values_of(text)?;
        self.apply_to_value(expected.get_mut(document)?, path)?;
        (values_of(&edited)? == expected).then_some(edited)
    }

    fn apply_to_value(&self, mut target: &mut Value, path: &[&str]) -> Option<()> {
        for step in path {
            target = match target {
                Value::Map(map) => map.get_mut(*step)?,
                Value::List(items) => items.get_mut(step.parse::<usize>().ok()?)?,
                _ => return None,
            };
        }
        match (self, target) {
            (Self::Set { key, value, .. }, Value::Map(map)) => {
                _ = map.insert(key.clone(), value.to_value())
            }
            (Self::Insert(index, item), Value::List(items)) => {
                items.insert(*index, item.to_value())
            }
            (Self::Remove(key), Value::Map(map)) => _ = map.remove(key),
            (Self::Remove(index), Value::List(items)) => _ = items.remove(index.parse().ok()?),
            _ => return None,
        }
        Some(())
    }

    fn edited(&self, collection: &Collection<'_>) -> Option<String> {
        let Collection { text, node } = *collection;
        match (self, &node.shape) {
            (Self::Remove(step), _) => collection.remove(node.position_of(step)?),
            (Self::Insert(index, item), Shape::List) if *index <= node.member_count() => {
                // An item that goes among items in braces gets braces too.
                let has_braces = node.children.iter().any(|other| other.is_flow);
                let as_flow = has_braces.then(|| vec![format!("- {}", item.in_flow_style())]);
                collection.insert(*index, &Fragment::List(vec![item.clone()]), as_flow)
            }
            (Self::Set { key, value, before }, Shape::Map) => {
                let entry = Fragment::map([(key.as_str(), value.clone())]);
                let Some(position) = node.position_of(key) else {
                    let before = before.as_ref().and_then(|key| node.position_of(key));
                    return collection.insert(before.unwrap_or(node.member_count()), &entry, None);
                };
                let span = node.member_span(text, position)?;
                let is_on_one_line = node.is_flow || node.value_at(position).is_flow;
                let replacement = if is_on_one_line {
                    entry.flow_members()
                } else {
                    entry.block_lines().join(&collection.line_break(span.start))
                };
                Some(spliced(text, span, &replacement))
            }
            _ => None,
        }
    }
}

#[derive(Clone, Copy)]
struct Collection<'a> {
    text: &'a str,
    node: &'a Layout,
}

impl Collection<'_> {
    fn ending(&self) -> &'static str {
        if self.text.contains("\r\n") {
            "\r\n"
        } else {
            "\n"
        }
    }

    /// Leads to the column of `at` in a new line.
    fn line_break(&self, at: usize) -> String {
        let column = self.text[line_start(self.text, at)..at].chars().count();
        format!("{}{:column$}", self.ending(), "")
    }

    /// `members` is a collection of the new ones. In block style, `lines` can stand in for it.
    fn insert(
        &self,
        position: usize,
        members: &Fragment,
        lines: Option<Vec<String>>,
    ) -> Option<String> {
        let Self { text, node } = *self;
        let count = node.member_count();
        if node.is_flow {
            let (at, added) = match position {
                _ if count == 0 => (node.span.end - 1, members.flow_members()),
                _ if position < count => (
                    node.member_span(text, position)?.start,
                    members.flow_members() + ", ",
                ),
                _ => (
                    node.member_span(text, count - 1)?.end,
                    format!(", {}", members.flow_members()),
                ),
            };
            return Some(spliced(text, at..at, &added));
        }
        let neighbour = node.member_span(text, position.min(count - 1))?;
        let line_break = self.line_break(neighbour.start);
        let added = line_break.clone()
            + &lines
                .unwrap_or_else(|| members.block_lines())
                .join(&line_break);
        // It goes after the line before, so that a comment stays above what it is about.
        let previous_end = match position {
            0 => line_start(text, neighbour.start).checked_sub(1),
            _ if position < count => Some(self.end_of_line_above_comments(neighbour.start)),
            _ => Some(neighbour.end),
        };
        let Some(previous_end) = previous_end else {
            return Some(format!(
                "{}{}{text}",
                &added[self.ending().len()..],
                self.ending()
            ));
        };
        let at = text[..line_end(text, previous_end)]
            .trim_end_matches(['\r', '\n'])
            .len();
        Some(spliced(text, at..at, &added))
    }

    fn end_of_line_above_comments(&self, at: usize) -> usize {
        let mut end = line_start(self.text, at).saturating_sub(1);
        loop {
            let start = line_start(self.text, end);
            let line = self.text[start..end].trim_start();
            if start == 0 || !line.starts_with('#') || self.node.has_scalar_at(end - line.len()) {
                return end;
            }
            end = start - 1;
        }
    }

    fn remove(&self, position: usize) -> Option<String> {
        let Self { text, node } = *self;
        let span = node.member_span(text, position)?;
        let next = (position + 1 < node.member_count())
            .then(|| node.member_span(text, position + 1))
            .flatten();
        let start = line_start(text, span.start);
        let end = line_end(text, span.end);
        let is_alone_on_its_lines = text[start..span.start].trim().is_empty()
            && text[span.end..end]
                .split('#')
                .next()?
                .trim_matches([' ', ',', '\r', '\n'])
                .is_empty();
        if is_alone_on_its_lines {
            return Some(spliced(text, start..end, &self.comments_in(start..end)));
        }
        let removed = match next {
            Some(next) => span.start..next.start,
            None if position > 0 => node.member_span(text, position - 1)?.end..span.end,
            None => span,
        };
        Some(spliced(text, removed, ""))
    }

    /// Each on a line of its own.
    fn comments_in(&self, lines: Range<usize>) -> String {
        let mut comments = String::new();
        let mut start = lines.start;
        for line in self.text[lines].split_inclusive('\n') {
            let mut signs = line.match_indices('#').map(|(at, _)| at);
            if let Some(at) = signs.find(|at| !self.node.has_scalar_at(start + at)) {
                let indentation = line.len() - line.trim_start().len();
                comments += &line[..indentation];
                comments += &line[at..];
            }
            start += line.len();
        }
        comments
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry() -> Fragment {
        Fragment::map([("kind", "Secret".into()), ("name", "no".into())])
    }

    #[test]
    fn an_edit_takes_the_style_of_its_place() {
        let before = |key: &str| Edit::Set {
            key: "new".into(),
            value: Fragment::List(vec!["a, b".into()]),
            before: Some(key.into()),
        };
        for (text, edit, path, edited) in [
            (
                "a: 1\n# about b\nb: 2\n",
                before("b"),
                &[][..],
                "a: 1\nnew:\n  - \"a, b\"\n# about b\nb: 2\n",
            ),
            (
                "\u{feff}a: 1\r\n",
                before("a"),
                &[],
                "\u{feff}new:\r\n  - \"a, b\"\r\na: 1\r\n",
            ),
            (
                "s: {é: 1, b: 2}",
                before("b"),
                &["s"],
                "s: {é: 1, new: [\"a, b\"], b: 2}",
            ),
            ("s: {}", before("b"), &["s"], "s: {new: [\"a, b\"]}"),
            (
                "s:\n  a: |\n    # text\n\nt: 1",
                Edit::set("b", "c".into()),
                &["s"],
                "s:\n  a: |\n    # text\n  b: c\n\nt: 1",
            ),
            (
                "n: &n x\nl:\n- name: *n # why\n",
                Edit::set("name", "w".into()),
                &["l", "0"],
                "n: &n x\nl:\n- name: w # why\n",
            ),
            (
                "l:\n- a # one\n",
                Edit::Insert(1, entry()),
                &["l"],
                "l:\n- a # one\n- kind: Secret\n  name: \"no\"\n",
            ),
            (
                "l:\n  - {a: b}",
                Edit::Insert(0, entry()),
                &["l"],
                "l:\n  - {kind: Secret, name: \"no\"}\n  - {a: b}",
            ),
            (
                "l:\n  - a: '#' # one\n    b: 1\n  - c\n",
                Edit::Remove("0".into()),
                &["l"],
                "l:\n  # one\n  - c\n",
            ),
            (
                "l: [a, 'b', c]",
                Edit::Remove("1".into()),
                &["l"],
                "l: [a, c]",
            ),
            (
                "l: [a, b] # c",
                Edit::Remove("1".into()),
                &["l"],
                "l: [a] # c",
            ),
            (
                "l: [\n  a,\n  b, # two\n]",
                Edit::Remove("0".into()),
                &["l"],
                "l: [\n  b, # two\n]",
            ),
            (
                "- a: 1\n  b: 2\n",
                Edit::Remove("a".into()),
                &["0"],
                "- b: 2\n",
            ),
            (
                "a:\n- x\n- z\nb: 1\n",
                Edit::Remove("a".into()),
                &[],
                "b: 1\n",
            ),
        ] {
            assert_eq!(edit.apply(text, 0, path).as_deref(), Some(edited), "{text}");
        }
    }

    #[test]
    fn an_edit_that_an_alias_would_spread_is_refused() {
        let text = "a: &list [x]\nb: *list\n";
        assert!(Edit::Insert(0, "w".into()).apply(text, 0, &["a"]).is_none());
        assert!(Edit::Remove("a".into()).apply(text, 0, &[]).is_none());
    }

    #[test]
    fn a_document_goes_with_its_marker() {
        let text = "a: 1\n---\n# two\nb: 2\n---\nc: 3\n";
        assert_eq!(
            without_document(text, 0).unwrap(),
            "# two\nb: 2\n---\nc: 3\n"
        );
        assert_eq!(without_document(text, 1).unwrap(), "a: 1\n---\nc: 3\n");
        assert_eq!(
            without_document(text, 2).unwrap(),
            "a: 1\n---\n# two\nb: 2\n"
        );
    }
}
