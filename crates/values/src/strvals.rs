//! Helm's `--set` syntax, which Flux applies to a `valuesFrom` entry that has a `targetPath`.
//! Errors are fixed phrases: Helm's own quote the value.

use std::iter::Peekable;
use std::str::Chars;

use document::{Map, SecretText, Value};

const MAX_INDEX: usize = 65_536;
const MAX_STEPS: usize = 30;
/// List slots that one entry may create by naming high indexes.
const MAX_PADDING: usize = 1 << 18;

type Outcome<T> = Result<T, &'static str>;

pub(crate) enum Step {
    Key(String),
    Index(usize),
}

/// Sets `path` to `content`. As in Flux, content in quotes is a string and loses them.
pub(crate) fn set(values: &mut Map, path: &str, content: &str, literal: bool) -> Outcome<()> {
    let is_quoted = ['\'', '"']
        .iter()
        .any(|quote| content.starts_with(*quote) && content.ends_with(*quote));
    let syntax = match (literal, is_quoted) {
        (true, _) => "",
        (_, true) => content.trim_matches(['\'', '"']),
        _ => content,
    };
    let text = SecretText::from(format!("{path}={syntax}"));
    let mut parser = Parser {
        rest: text.expose().chars().peekable(),
        as_strings: is_quoted,
    };
    let mut root = Value::Map(std::mem::take(values));
    let mut padding = 0;
    // An unescaped comma starts another assignment.
    while parser.rest.peek().is_some() {
        let steps = parser.path()?;
        let value = if literal {
            content.into()
        } else {
            parser.value()?
        };
        *slot(&mut root, &steps, &mut padding)? = value;
    }
    if let Value::Map(map) = root {
        *values = map;
    }
    Ok(())
}

/// The keys and indexes of a path; none if it is invalid.
pub(crate) fn steps(path: &str) -> Vec<Step> {
    let assignment = format!("{path}=");
    Parser {
        rest: assignment.chars().peekable(),
        as_strings: false,
    }
    .path()
    .unwrap_or_default()
}

fn slot<'a>(mut at: &'a mut Value, steps: &[Step], padding: &mut usize) -> Outcome<&'a mut Value> {
    let mut in_list = false;
    for (position, step) in steps.iter().enumerate() {
        let empty = |next: Option<&Step>| match next {
            Some(Step::Key(_)) => Value::Map(Map::new()),
            Some(Step::Index(_)) => Value::List(Vec::new()),
            None => Value::Null,
        };
        // A list item gives way to the map or list that the path needs; a map's entry does not.
        if in_list
            && matches!(
                (step, &*at),
                (_, Value::Null)
                    | (
                        Step::Key(_),
                        Value::Bool(_)
                            | Value::Int(_)
                            | Value::Float(_)
                            | Value::Text(_)
                            | Value::List(_)
                    )
            )
        {
            *at = empty(Some(step));
        }
        in_list = matches!(step, Step::Index(_));
        at = match (step, at) {
            (Step::Key(key), Value::Map(map)) => map
                .entry(key.clone())
                .or_insert_with(|| empty(steps.get(position + 1))),
            (Step::Index(index), Value::List(items)) => {
                *padding += (index + 1).saturating_sub(items.len());
                if *padding > MAX_PADDING {
                    return Err("its list indexes exceed the limit");
                }
                items.resize(items.len().max(index + 1), Value::Null);
                &mut items[*index]
            }
            _ => return Err("the path leads through a value of another type"),
        };
    }
    Ok(at)
}

struct Parser<'a> {
    rest: Peekable<Chars<'a>>,
    as_strings: bool,
}

impl Parser<'_> {
    fn until(&mut self, stops: &str) -> (String, Option<char>) {
        let mut text = String::new();
        while let Some(c) = self.rest.next() {
            match c {
                _ if stops.contains(c) => return (text, Some(c)),
                '\\' => text.extend(self.rest.next()),
                _ => text.push(c),
            }
        }
        (text, None)
    }

    fn path(&mut self) -> Outcome<Vec<Step>> {
        let mut steps = Vec::new();
        while steps.len() <= MAX_STEPS {
            let (key, mut stop) = self.until("=[,.");
            if key.is_empty() {
                return Err("a key is empty");
            }
            steps.push(Step::Key(key));
            while stop == Some('[') && steps.len() <= MAX_STEPS {
                let index = self
                    .until("]")
                    .0
                    .parse()
                    .ok()
                    .filter(|index| *index <= MAX_INDEX);
                steps.push(Step::Index(index.ok_or("a list index is invalid")?));
                stop = self.rest.next();
            }
            match stop {
                Some('=') => return Ok(steps),
                Some('.') => {}
                _ => return Err("a key has no value"),
            }
        }
        Err("the path is too deep")
    }

    fn value(&mut self) -> Outcome<Value> {
        if self.rest.next_if_eq(&'{').is_none() {
            let text = self.until(",").0;
            return Ok(self.typed(text));
        }
        let mut items = Vec::new();
        loop {
            let (text, stop) = self.until(",}");
            items.push(self.typed(text));
            if stop.ok_or("a list lacks its closing brace")? == '}' {
                self.rest.next_if_eq(&',');
                return Ok(Value::List(items));
            }
        }
    }

    fn typed(&self, text: String) -> Value {
        let is = |word: &str| text.eq_ignore_ascii_case(word);
        match text.parse() {
            _ if self.as_strings => Value::Text(text.into()),
            Ok(number) if text == "0" || !text.starts_with('0') => Value::Int(number),
            _ if is("true") || is("false") => Value::Bool(is("true")),
            _ if is("null") => Value::Null,
            _ => Value::Text(text.into()),
        }
    }
}
