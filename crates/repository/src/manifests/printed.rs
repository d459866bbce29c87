//! The YAML that kustomize and helm print.

use document::{Map, Value};
use values::pipeline::ValuesFile;

use super::manifest::{self, Manifest};

/// kustomize writes YAML 1.1, where these end a line, and indents after them.
const LINE_SEPARATORS: [char; 2] = ['\u{2028}', '\u{2029}'];
/// Stands before a line break that is ours. Unicode reserves it for such use.
const ADDED_BREAK: char = '\u{fdd0}';

/// Each object's text. kustomize indents every string that has several lines, so only a document
/// starts with `---`.
pub fn documents(output: &str) -> Vec<String> {
    let mut documents = vec![String::new()];
    for line in output.split_inclusive(['\n', LINE_SEPARATORS[0], LINE_SEPARATORS[1]]) {
        match documents.last_mut() {
            Some(document) if line != "---\n" => document.push_str(line),
            _ => documents.push(String::new()),
        }
    }
    documents.retain(|document| !document.is_empty());
    documents
}

/// `None` unless the text is a map in YAML.
pub fn parse(text: &str) -> Option<Manifest> {
    let has_separators = text.contains(LINE_SEPARATORS);
    let content = if has_separators {
        with_line_breaks(text)
    } else {
        text.to_owned()
    };
    let file = ValuesFile {
        name: String::new(),
        content: content.into(),
    };
    let manifest = manifest::parse(&file).ok()?.pop()?;
    if !has_separators {
        return Some(manifest);
    }
    Some(manifest.with_fields(map_texts(&manifest.fields, &without_added_breaks)))
}

fn with_line_breaks(text: &str) -> String {
    let mut broken = String::new();
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        broken.push(character);
        let continues = characters
            .peek()
            .is_some_and(|next| *next == '\'' || LINE_SEPARATORS.contains(next));
        if LINE_SEPARATORS.contains(&character) && !continues {
            broken.extend([ADDED_BREAK, '\n']);
        }
    }
    broken
}

/// In quotes, the break has been folded to a space.
fn without_added_breaks(text: &str) -> String {
    let mut parts = text.split(ADDED_BREAK);
    let mut whole = parts.next().unwrap_or_default().to_owned();
    whole.extend(parts.map(|part| part.strip_prefix(['\n', ' ']).unwrap_or(part)));
    whole
}

/// The same tree, with each string put through `change`.
fn map_texts(fields: &Map, change: &dyn Fn(&str) -> String) -> Map {
    fn changed(value: &Value, change: &dyn Fn(&str) -> String) -> Value {
        match value {
            Value::Map(map) => Value::Map(map_texts(map, change)),
            Value::List(items) => {
                Value::List(items.iter().map(|item| changed(item, change)).collect())
            }
            Value::Text(text) => Value::Text(change(text.expose()).into()),
            other => other.clone(),
        }
    }
    let entries = fields.iter();
    entries
        .map(|(key, value)| (key.clone(), changed(value, change)))
        .collect()
}
