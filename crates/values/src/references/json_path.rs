//! The part of kubectl's JSONPath that picks values: text, fields, indexes, `*` and equality filters.

use document::Value;

pub(super) struct JsonPath(Vec<Piece>);

enum Piece {
    Text(String),
    Steps(Vec<Step>),
}

enum Step {
    Field(String),
    /// From the end, if negative.
    Index(i64),
    Every,
    Where(Vec<Step>, String),
}

impl JsonPath {
    pub(super) fn parse(mut template: &str) -> Result<Self, String> {
        let unsupported =
            || "jsonPath takes {.field}, {['field']}, {[0]}, {[*]} and {[?(@.field==\"text\")]}".to_owned();
        let mut pieces = Vec::new();
        while let Some((text, rest)) = template.split_once('{') {
            let (expression, rest) = rest.split_once('}').ok_or_else(unsupported)?;
            pieces.push(Piece::Text(text.to_owned()));
            pieces.push(Piece::Steps(steps(expression.trim().trim_start_matches('$')).ok_or_else(unsupported)?));
            template = rest;
        }
        // Without braces kubectl prints the expression itself, which nobody means.
        if pieces.is_empty() {
            return Err(unsupported());
        }
        pieces.push(Piece::Text(template.to_owned()));
        Ok(Self(pieces))
    }

    pub(super) fn print(&self, root: &Value) -> Result<String, String> {
        let mut out = String::new();
        for piece in &self.0 {
            match piece {
                Piece::Text(text) => out.push_str(text),
                Piece::Steps(steps) => {
                    let found = select(steps, root).filter(|found| !found.is_empty());
                    let found = found.ok_or("jsonPath: the value has nothing at that path")?;
                    out.push_str(&found.into_iter().map(print).collect::<Vec<_>>().join(" "));
                }
            }
            super::size::check_size(out.len())?;
        }
        Ok(out)
    }
}

fn print(value: &Value) -> String {
    value.expose_str().map_or_else(|| value.expose_json().to_string(), str::to_owned)
}

fn unquote(text: &str) -> Option<&str> {
    ['\'', '"'].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote))
}

fn steps(mut rest: &str) -> Option<Vec<Step>> {
    let mut found = Vec::new();
    while !rest.is_empty() && rest != "." {
        if let Some(inner) = rest.strip_prefix('[') {
            let (inside, after) = inner.split_once(']')?;
            found.push(match inside.strip_prefix("?(@").and_then(|filter| filter.strip_suffix(')')) {
                Some(filter) => {
                    let (path, wanted) = filter.split_once("==")?;
                    Step::Where(steps(path.trim())?, unquote(wanted.trim()).unwrap_or(wanted.trim()).to_owned())
                }
                None if inside == "*" => Step::Every,
                None => {
                    unquote(inside).map(|name| Step::Field(name.into())).or(inside.parse().ok().map(Step::Index))?
                }
            });
            rest = after;
        } else {
            rest = rest.strip_prefix('.')?;
            let is_end = |(at, _): &(usize, &str)| !rest[..*at].ends_with('\\');
            let (name, after) =
                rest.split_at(rest.match_indices(['.', '[']).find(is_end).map_or(rest.len(), |(at, _)| at));
            match name {
                "" if after.starts_with('[') => {}
                "" => return None,
                "*" => found.push(Step::Every),
                _ => found.push(Step::Field(name.replace('\\', ""))),
            }
            rest = after;
        }
    }
    Some(found)
}

fn select<'a>(steps: &[Step], root: &'a Value) -> Option<Vec<&'a Value>> {
    steps.iter().try_fold(vec![root], |current, step| {
        let mut next = Vec::new();
        for value in current {
            match (step, value) {
                (Step::Field(name), _) => next.extend(value.get(name).filter(|found| **found != Value::Null)),
                (Step::Index(index), Value::List(items)) => {
                    next.push(
                        items
                            .get(usize::try_from(if *index < 0 { items.len() as i64 + index } else { *index }).ok()?)?,
                    );
                }
                (Step::Every, Value::List(items)) => next.extend(items),
                (Step::Every, Value::Map(map)) => next.extend(map.values()),
                (Step::Where(path, wanted), Value::List(items)) => next.extend(
                    items
                        .iter()
                        .filter(|item| select(path, item).into_iter().flatten().any(|found| print(found) == *wanted)),
                ),
                _ => return None,
            }
        }
        Some(next)
    })
}
