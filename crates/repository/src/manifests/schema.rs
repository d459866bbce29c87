//! Holds a part of a manifest against a CRD's schema, as the API server does. CEL rules are not
//! evaluated.

use std::cell::RefCell;
use std::collections::HashMap;

use document::{Map, Value};
use regex::Regex;
use serde_json::Value as Json;

use super::manifest::Manifest;
use super::unknowns::is_unknown;

/// In a schema of ours for Flux's fields, which a newer Flux may add to. Only what looks like a
/// misspelling is refused.
pub const MAY_HAVE_MORE: &str = "x-may-have-more";

/// The known name that `name` is most likely a misspelling of.
pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a String>) -> Option<&'a String> {
    let sorted = |text: &str| {
        let mut letters: Vec<char> = text
            .to_lowercase()
            .chars()
            .filter(|c| c.is_alphabetic() && *c != 's')
            .collect();
        letters.sort_unstable();
        letters
    };
    let likeness = |known: &String| {
        // The same words in another order, such as encryptedValuesFiles.
        if sorted(name) == sorted(known) {
            return 1.0;
        }
        strsim::normalized_damerau_levenshtein(&name.to_lowercase(), &known.to_lowercase())
    };
    known
        .into_iter()
        .map(|known| (likeness(known), known))
        .filter(|(likeness, _)| *likeness >= 0.7)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, known)| known)
}

pub struct Validation<'a> {
    pub manifest: &'a Manifest,
    /// No patch can add a field any more.
    pub is_whole: bool,
    pub faults: Vec<values::Error>,
}

impl Validation<'_> {
    fn fault(&mut self, path: &[&str], message: impl std::fmt::Display) {
        let message = format!("{} {message}", self.manifest.name_of(path));
        self.faults.push(self.manifest.error_at(path, message));
    }

    pub fn check(&mut self, path: &[&str], value: &Value, schema: &Json) {
        if value.expose_str().is_some() && is_unknown(self.manifest, value) {
            return;
        }
        match (schema["type"].as_str().unwrap_or_default(), value) {
            ("", _) | (_, Value::Null) | ("boolean", Value::Bool(_)) => {}
            ("integer" | "number", Value::Int(_)) | ("number", Value::Float(_)) => {}
            ("object", Value::Map(fields)) => self.check_map(path, fields, schema),
            ("array", Value::List(items)) => self.check_list(path, items, schema),
            ("string", Value::Text(text)) => self.check_text(path, text.expose(), schema),
            ("object", _) => self.fault(path, "must be a map"),
            ("array", _) => self.fault(path, "must be a list"),
            ("integer", _) => self.fault(path, "must be a whole number"),
            (expected, _) => self.fault(path, format_args!("must be a {expected}")),
        }
    }

    fn check_map(&mut self, path: &[&str], fields: &Map, schema: &Json) {
        let none = serde_json::Map::new();
        let known = schema["properties"].as_object().unwrap_or(&none);
        let is_free = schema["x-kubernetes-preserve-unknown-fields"] == true || known.is_empty();
        for (name, value) in fields {
            let path = [path, &[name]].concat();
            if let Some(schema) = known.get(name).or(schema.get("additionalProperties")) {
                self.check(&path, value, schema);
                continue;
            }
            match nearest(name, known.keys()) {
                _ if is_free => {}
                Some(near) => self.fault(
                    &path,
                    format_args!("is an unknown field; did you mean {near}?"),
                ),
                None if schema[MAY_HAVE_MORE] == true => {}
                None => self.fault(&path, "is an unknown field"),
            }
        }
        for name in texts(&schema["required"]) {
            let is_missing = fields.get(name).is_none_or(|value| *value == Value::Null);
            let has_default = schema["properties"][name].get("default").is_some();
            if self.is_whole && is_missing && !has_default {
                self.fault(path, format_args!("needs {name}"));
            }
        }
    }

    fn check_list(&mut self, path: &[&str], items: &[Value], schema: &Json) {
        if items.is_empty() && schema["minItems"].as_u64().is_some_and(|least| least > 0) {
            self.fault(path, "is empty; add an item, or remove it");
        }
        for (index, item) in items.iter().enumerate() {
            self.check(
                &[path, &[&index.to_string()]].concat(),
                item,
                &schema["items"],
            );
        }
    }

    fn check_text(&mut self, path: &[&str], text: &str, schema: &Json) {
        let allowed: Vec<&str> = texts(&schema["enum"]).collect();
        if !allowed.is_empty() && !allowed.contains(&text) {
            self.fault(path, format_args!("must be {}", allowed.join(" or ")));
        }
        let length = text.chars().count() as u64;
        if let Some(most) = schema["maxLength"].as_u64().filter(|most| length > *most) {
            self.fault(path, format_args!("must have at most {most} characters"));
        }
        if let Some(least) = schema["minLength"].as_u64().filter(|least| length < *least) {
            self.fault(
                path,
                format_args!("must have at least {least} character(s)"),
            );
        }
        let pattern = schema["pattern"].as_str().and_then(compiled);
        if let Some(pattern) = pattern.filter(|pattern| !pattern.is_match(text)) {
            self.fault(path, format_args!("must match {pattern}"));
        }
    }
}

fn texts(list: &Json) -> impl Iterator<Item = &str> {
    list.as_array()
        .into_iter()
        .flatten()
        .filter_map(Json::as_str)
}

/// A few patterns serve all objects, and compiling one takes far longer than matching it.
fn compiled(pattern: &str) -> Option<Regex> {
    thread_local! {
        static KNOWN: RefCell<HashMap<String, Option<Regex>>> = RefCell::default();
    }
    KNOWN.with_borrow_mut(|known| {
        let entry = known.entry(pattern.to_owned());
        entry.or_insert_with(|| Regex::new(pattern).ok()).clone()
    })
}
