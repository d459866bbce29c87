//! The leaves of a tree of values, and the paths that messages name them by.

use std::fmt::Write;

use crate::{Map, Value};

/// Appends a key to a path such as `db.users[0]."odd key"`, and returns the length before.
pub fn push_key(path: &mut String, key: &str) -> usize {
    let before = path.len();
    if before > 0 {
        path.push('.');
    }
    if !key.is_empty()
        && key
            .chars()
            .all(|c| c.is_alphanumeric() || "-_/".contains(c))
    {
        path.push_str(key);
    } else {
        let _ = write!(path, "{key:?}");
    }
    before
}

/// Visits each scalar, empty map and empty list with its path.
pub fn for_each_leaf<'a>(values: &'a Map, visit: &mut dyn FnMut(&str, &'a Value)) {
    fn walk<'a>(value: &'a Value, path: &mut String, visit: &mut dyn FnMut(&str, &'a Value)) {
        let parent_len = path.len();
        match value {
            Value::Map(map) if !map.is_empty() => map.iter().for_each(|(key, value)| {
                push_key(path, key);
                walk(value, path, visit);
                path.truncate(parent_len);
            }),
            Value::List(items) if !items.is_empty() => {
                items.iter().enumerate().for_each(|(index, item)| {
                    let _ = write!(path, "[{index}]");
                    walk(item, path, visit);
                    path.truncate(parent_len);
                })
            }
            leaf => visit(path, leaf),
        }
    }
    for (key, value) in values {
        let mut path = String::new();
        push_key(&mut path, key);
        walk(value, &mut path, visit);
    }
}

/// Whether any string satisfies `test`.
pub fn any_text(values: &Map, test: impl Fn(&str) -> bool) -> bool {
    let mut is_found = false;
    for_each_leaf(values, &mut |_, leaf| {
        is_found |= leaf.expose_str().is_some_and(&test)
    });
    is_found
}
