//! The part of kubectl's JSONPath that picks values: text, fields, indexes, slices, `*`, equality
//! filters and `range`.

use std::num::NonZeroUsize;

use document::Value;

pub(super) struct JsonPath(Vec<Piece>);

enum Piece {
    Text(String),
    Steps(Vec<Step>),
    /// Prints its pieces for each value that the steps select.
    Range(Vec<Step>, Vec<Piece>),
}

enum Step {
    Field(String),
    /// From the end, if negative.
    Index(i64),
    /// From the first bound up to the second, with a stride.
    Slice(Option<i64>, Option<i64>, NonZeroUsize),
    Every,
    Where(Vec<Step>, String),
}

const UNSUPPORTED: &str = "jsonPath takes {.field}, {['field']}, {[0]}, {[1:3]}, {[*]}, {[?(@.field==\"text\")]}, {'text'} and {range}";
/// Each level multiplies the work.
const DEEPEST_RANGE: usize = 8;

impl JsonPath {
    pub(super) fn parse(mut template: &str) -> Result<Self, String> {
        // Without braces kubectl prints the expression itself, which nobody means.
        let pieces = template
            .contains('{')
            .then(|| pieces(&mut template, 0))
            .flatten();
        pieces.map(Self).ok_or_else(|| UNSUPPORTED.to_owned())
    }

    pub(super) fn print(&self, root: &Value) -> Result<String, String> {
        let mut out = String::new();
        print_pieces(&self.0, root, &mut out)?;
        Ok(out)
    }
}

/// Reads up to the `{end}` of the range at this depth, or at depth 0 to the end of the template.
fn pieces(template: &mut &str, depth: usize) -> Option<Vec<Piece>> {
    let mut found = Vec::new();
    while let Some((text, rest)) = template.split_once('{') {
        let quote = rest
            .chars()
            .next()
            .filter(|first| ['\'', '"'].contains(first));
        let after_literal = quote.map_or(Some(0), |quote| Some(rest[1..].find(quote)? + 1))?;
        let end = after_literal + rest[after_literal..].find('}')?;
        let expression = rest[..end].trim();
        *template = &rest[end + 1..];
        found.push(Piece::Text(text.to_owned()));
        let path = |text: &str| steps(text.trim().trim_start_matches(['$', '@']));
        found.push(
            match (unquote(expression), expression.strip_prefix("range ")) {
                _ if expression == "end" => return (depth > 0).then_some(found),
                (Some(literal), _) => {
                    Piece::Text(literal.replace("\\n", "\n").replace("\\t", "\t"))
                }
                (None, Some(over)) if depth < DEEPEST_RANGE => {
                    Piece::Range(path(over)?, pieces(template, depth + 1)?)
                }
                (None, _) => Piece::Steps(path(expression)?),
            },
        );
    }
    found.push(Piece::Text((*template).to_owned()));
    (depth == 0).then_some(found)
}

fn print_pieces(pieces: &[Piece], current: &Value, out: &mut String) -> Result<(), String> {
    const NOTHING: &str = "jsonPath: the value has nothing at that path";
    for piece in pieces {
        match piece {
            Piece::Text(text) => out.push_str(text),
            Piece::Steps(steps) => {
                let found = select(steps, current)
                    .filter(|found| !found.is_empty())
                    .ok_or(NOTHING)?;
                out.push_str(&found.into_iter().map(print).collect::<Vec<_>>().join(" "));
            }
            Piece::Range(steps, inner) => {
                // All but the last of one item is no mistake.
                let may_be_empty = matches!(steps[..], [.., Step::Slice(..)])
                    && select(&steps[..steps.len() - 1], current)
                        .is_some_and(|lists| !lists.is_empty());
                let found = select(steps, current)
                    .filter(|found| may_be_empty || !found.is_empty())
                    .ok_or(NOTHING)?;
                found
                    .into_iter()
                    .try_for_each(|item| print_pieces(inner, item, out))?;
            }
        }
        super::size::check_size(out.len())?;
    }
    Ok(())
}

fn slice(inside: &str) -> Option<Step> {
    let bound = |text: &str| {
        if text.is_empty() {
            Some(None)
        } else {
            text.parse().ok().map(Some)
        }
    };
    let (from, to) = inside.split_once(':')?;
    let (to, stride) = to.split_once(':').unwrap_or((to, ""));
    let stride = if stride.is_empty() {
        NonZeroUsize::MIN
    } else {
        stride.parse().ok()?
    };
    Some(Step::Slice(bound(from)?, bound(to)?, stride))
}

fn print(value: &Value) -> String {
    value
        .expose_str()
        .map_or_else(|| value.expose_json().to_string(), str::to_owned)
}

fn unquote(text: &str) -> Option<&str> {
    ['\'', '"']
        .into_iter()
        .find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote))
}

fn steps(mut rest: &str) -> Option<Vec<Step>> {
    let mut found = Vec::new();
    while !rest.is_empty() && rest != "." {
        if let Some(inner) = rest.strip_prefix('[') {
            let (inside, after) = inner.split_once(']')?;
            found.push(
                match inside
                    .strip_prefix("?(@")
                    .and_then(|filter| filter.strip_suffix(')'))
                {
                    Some(filter) => {
                        let (path, wanted) = filter.split_once("==")?;
                        Step::Where(
                            steps(path.trim())?,
                            unquote(wanted.trim()).unwrap_or(wanted.trim()).to_owned(),
                        )
                    }
                    None if inside == "*" => Step::Every,
                    None => unquote(inside)
                        .map(|name| Step::Field(name.into()))
                        .or(inside.parse().ok().map(Step::Index))
                        .or_else(|| slice(inside))?,
                },
            );
            rest = after;
        } else {
            rest = rest.strip_prefix('.')?;
            let is_end = |(at, _): &(usize, &str)| !rest[..*at].ends_with('\\');
            let (name, after) = rest.split_at(
                rest.match_indices(['.', '['])
                    .find(is_end)
                    .map_or(rest.len(), |(at, _)| at),
            );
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
                (Step::Field(name), _) => {
                    next.extend(value.get(name).filter(|found| **found != Value::Null))
                }
                (Step::Index(index), Value::List(items)) => {
                    next.push(
                        items.get(
                            usize::try_from(if *index < 0 {
                                items.len() as i64 + index
                            } else {
                                *index
                            })
                            .ok()?,
                        )?,
                    );
                }
                (Step::Slice(from, to, stride), Value::List(items)) => {
                    let position = |bound: i64| {
                        usize::try_from(if bound < 0 {
                            items.len() as i64 + bound
                        } else {
                            bound
                        })
                        .ok()
                    };
                    let range =
                        from.map_or(Some(0), position)?..to.map_or(Some(items.len()), position)?;
                    next.extend(items.get(range)?.iter().step_by(stride.get()));
                }
                (Step::Every, Value::List(items)) => next.extend(items),
                (Step::Every, Value::Map(map)) => next.extend(map.values()),
                (Step::Where(path, wanted), Value::List(items)) => {
                    next.extend(items.iter().filter(|item| {
                        select(path, item)
                            .into_iter()
                            .flatten()
                            .any(|found| print(found) == *wanted)
                    }))
                }
                _ => return None,
            }
        }
        Some(next)
    })
}
