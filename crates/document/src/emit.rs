//! Writes values so that Helm reads back exactly what they are. Equal values give equal text.

use std::fmt::Write;

use crate::{Map, SecretText, Value};

/// YAML allows an implicit key 1024 characters; an escape takes up to six for one byte.
const LONGEST_SIMPLE_KEY: usize = 160;

pub fn yaml(values: &Map) -> SecretText {
    let mut out = String::new();
    if values.is_empty() {
        out.push_str("{}\n");
    }
    write_map(&mut out, values, 0, false);
    out.into()
}

/// [`yaml`] writes at least this many bytes. Nothing is allocated to find out.
pub fn least_yaml_size(values: &Map) -> usize {
    fn of_map(map: &Map, depth: usize) -> usize {
        // The first key of a list's item is not indented, so one line is left out.
        let indentation = map.len().saturating_sub(1) * 2 * depth;
        indentation
            + map
                .iter()
                .map(|(key, value)| key.len() + of_value(value, depth + 1))
                .sum::<usize>()
    }
    fn of_value(value: &Value, depth: usize) -> usize {
        match value {
            Value::Map(map) if map.is_empty() => 1,
            Value::Map(map) => depth + of_map(map, depth),
            Value::List(items) => items
                .iter()
                .map(|item| depth / 2 + of_value(item, depth + 1))
                .sum(),
            Value::Text(text) => text.expose().len(),
            _ => 1,
        }
    }
    of_map(values, 0)
}

/// YAML in braces. Cut short anywhere, it is invalid; block style would still parse, as other
/// values.
pub fn flow_yaml(values: &Map) -> SecretText {
    fn write_flow_map(out: &mut String, map: &Map) {
        out.push('{');
        for (key, value) in map {
            out.push_str(if key.len() > LONGEST_SIMPLE_KEY {
                "\n ? "
            } else {
                "\n "
            });
            write_text(out, key);
            out.push_str(": ");
            write_flow(out, value);
            out.push(',');
        }
        out.push('}');
    }
    fn write_flow(out: &mut String, value: &Value) {
        match value {
            Value::Map(map) => write_flow_map(out, map),
            Value::List(items) => {
                out.push('[');
                for item in items {
                    write_flow(out, item);
                    out.push_str(", ");
                }
                out.push(']');
            }
            scalar => write_scalar(out, scalar),
        }
    }
    let mut out = String::new();
    write_flow_map(&mut out, values);
    out.push('\n');
    out.into()
}

pub fn json(values: &Map) -> SecretText {
    let tree: serde_json::Value = values
        .iter()
        .map(|(key, value)| (key.clone(), value.expose_json()))
        .collect();
    format!("{tree:#}\n").into()
}

fn indent(out: &mut String, depth: usize) {
    out.extend(std::iter::repeat_n("  ", depth));
}

fn write_map(out: &mut String, map: &Map, depth: usize, after_dash: bool) {
    for (index, (key, value)) in map.iter().enumerate() {
        if index > 0 || !after_dash {
            indent(out, depth);
        }
        if key.len() > LONGEST_SIMPLE_KEY {
            out.push_str("? ");
            write_text(out, key);
            out.push('\n');
            indent(out, depth);
        } else {
            write_text(out, key);
        }
        out.push(':');
        write_value(out, value, depth + 1);
    }
}

/// Writes what follows a colon or a dash.
fn write_value(out: &mut String, value: &Value, depth: usize) {
    match value {
        Value::Map(map) if !map.is_empty() => {
            out.push('\n');
            write_map(out, map, depth, false);
        }
        Value::List(items) if !items.is_empty() => {
            out.push('\n');
            for item in items {
                indent(out, depth);
                out.push('-');
                match item {
                    Value::Map(map) if !map.is_empty() => {
                        out.push(' ');
                        write_map(out, map, depth + 1, true);
                    }
                    _ => write_value(out, item, depth + 1),
                }
            }
        }
        _ => {
            out.push(' ');
            write_scalar(out, value);
            out.push('\n');
        }
    }
}

fn write_scalar(out: &mut String, value: &Value) {
    match value {
        Value::Text(text) => write_text(out, text.expose()),
        // `1e21` is a float to Go, but a string to other YAML 1.1 readers.
        Value::Float(number) if number.abs() >= 1e16 => out.push_str(&format!("{number}.0")),
        Value::Float(number) if number.fract() != 0.0 => out.push_str(&number.to_string()),
        _ => out.push_str(&value.expose_json().to_string()),
    }
}

/// Quotes everything but a word that no YAML version reads as another type.
fn write_text(out: &mut String, text: &str) {
    const OTHER_TYPES: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];
    // `fold` has no early exit, so the compiler can look at many bytes at once.
    let is_word = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.bytes().fold(true, |all, b| {
            all & (b.is_ascii_alphanumeric() | matches!(b, b'-' | b'.' | b'/') | (b == b'_'))
        });
    if is_word
        && !OTHER_TYPES
            .iter()
            .any(|word| word.eq_ignore_ascii_case(text))
    {
        return out.push_str(text);
    }
    if text.bytes().fold(true, |all, b| {
        all & matches!(b, b' '..=b'~') & (b != b'"') & (b != b'\\')
    }) {
        return out.extend(["\"", text, "\""]);
    }
    out.push('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => out.extend(['\\', c]),
            '\n' => out.push_str("\\n"),
            '\t' => out.push_str("\\t"),
            // YAML 1.1 takes some of these for line breaks and refuses the rest.
            '\0'..='\x1f'
            | '\x7f'..='\u{9f}'
            | '\u{2028}'
            | '\u{2029}'
            | '\u{feff}'
            | '\u{fffe}'
            | '\u{ffff}' => {
                let _ = write!(out, "\\u{:04x}", c as u32);
            }
            _ => out.push(c),
        }
    }
    out.push('"');
}
