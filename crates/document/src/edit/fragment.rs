//! New YAML, to be written in the style of the place where it goes.

use crate::{Value, parse_first_document};

/// Unlike a [`Value`], it keeps the order of its keys, and is no secret.
#[derive(Clone)]
pub enum Fragment {
    Null,
    Bool(bool),
    Text(String),
    List(Vec<Fragment>),
    Map(Vec<(String, Fragment)>),
}

impl From<&str> for Fragment {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl From<&Value> for Fragment {
    fn from(value: &Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(value) => Self::Bool(*value),
            Value::List(items) => Self::List(items.iter().map(Self::from).collect()),
            Value::Map(map) => Self::Map(
                map.iter()
                    .map(|(key, value)| (key.clone(), value.into()))
                    .collect(),
            ),
            Value::Text(text) => text.expose().into(),
            number => Self::Text(number.expose_json().to_string()),
        }
    }
}

/// Quoted if it could be read as anything but this text, in either style.
fn scalar(text: &str) -> String {
    let read_back = parse_first_document(format!("{{a: [{text}]}}").as_bytes());
    if read_back.is_ok_and(|map| map.get("a") == Some(&Value::List(vec![text.into()]))) {
        text.to_owned()
    } else {
        serde_json::Value::from(text).to_string()
    }
}

fn indented(lines: Vec<String>) -> impl Iterator<Item = String> {
    lines.into_iter().map(|line| format!("  {line}"))
}

impl Fragment {
    pub fn map<'a>(entries: impl IntoIterator<Item = (&'a str, Self)>) -> Self {
        Self::Map(
            entries
                .into_iter()
                .map(|(key, value)| (key.to_owned(), value))
                .collect(),
        )
    }

    /// As a document of its own.
    pub fn to_yaml(&self) -> String {
        self.block_lines()
            .iter()
            .map(|line| format!("{line}\n"))
            .collect()
    }

    pub fn to_value(&self) -> Value {
        match self {
            Self::Null => Value::Null,
            Self::Bool(value) => Value::Bool(*value),
            Self::Text(text) => text.as_str().into(),
            Self::List(items) => Value::List(items.iter().map(Self::to_value).collect()),
            Self::Map(entries) => Value::Map(
                entries
                    .iter()
                    .map(|(key, value)| (key.clone(), value.to_value()))
                    .collect(),
            ),
        }
    }

    pub(super) fn in_flow_style(&self) -> String {
        match self {
            Self::Null => "null".into(),
            Self::Bool(value) => value.to_string(),
            Self::Text(text) => scalar(text),
            Self::List(_) => format!("[{}]", self.flow_members()),
            Self::Map(_) => format!("{{{}}}", self.flow_members()),
        }
    }

    /// What stands between a collection's brackets.
    pub(super) fn flow_members(&self) -> String {
        let members: Vec<String> = match self {
            Self::List(items) => items.iter().map(Self::in_flow_style).collect(),
            Self::Map(entries) => entries
                .iter()
                .map(|(key, value)| format!("{}: {}", scalar(key), value.in_flow_style()))
                .collect(),
            _ => Vec::new(),
        };
        members.join(", ")
    }

    pub(super) fn block_lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        match self {
            Self::List(items) if !items.is_empty() => {
                for item in items {
                    let first = lines.len();
                    lines.extend(indented(item.block_lines()));
                    lines[first].replace_range(..1, "-");
                }
            }
            Self::Map(entries) if !entries.is_empty() => {
                for (key, value) in entries {
                    let key = scalar(key);
                    match value {
                        Self::Text(text) if text.ends_with('\n') => {
                            lines.push(format!("{key}: |"));
                            lines.extend(indented(text.lines().map(str::to_owned).collect()));
                        }
                        _ if value.flow_members().is_empty() => {
                            lines.push(format!("{key}: {}", value.in_flow_style()))
                        }
                        _ => {
                            lines.push(format!("{key}:"));
                            lines.extend(indented(value.block_lines()));
                        }
                    }
                }
            }
            _ => lines.push(self.in_flow_style()),
        }
        lines
    }
}
