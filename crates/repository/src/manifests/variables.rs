//! A Kustomization's `postBuild` variables, substituted as Flux's envsubst does.

use std::collections::{BTreeMap, BTreeSet};

use document::SecretText;
use globset::GlobBuilder;
use values::mask::Mask;

#[derive(Clone, Default)]
pub struct Variables {
    pub values: BTreeMap<String, SecretText>,
    /// The names of those that come from a Secret.
    pub secret: BTreeSet<String>,
    /// An object of `substituteFrom` is not at hand, so a variable that we lack may be set all the
    /// same.
    pub is_incomplete: bool,
}

#[derive(Default)]
pub struct Substituted {
    pub text: String,
    /// Variables with no value and no default. If the variables are incomplete, these were left as
    /// they are written.
    pub unset: BTreeSet<String>,
}

/// Longer ones first, as they are tried in order.
const OPERATORS: [&str; 18] = [
    ":=", ":-", ":?", ":+", "//", "/#", "/%", "##", "%%", "^^", ",,", "=", ":", "/", "#", "%", "^",
    ",",
];

impl Variables {
    pub fn add_secrets_to(&self, mask: &mut Mask) {
        self.secret
            .iter()
            .filter_map(|name| self.values.get(name))
            .for_each(|value| mask.add_text(value.expose()));
    }

    /// The error says what is wrong, and quotes no value.
    pub fn substitute(&self, text: &str) -> Result<Substituted, &'static str> {
        let mut unset = BTreeSet::new();
        Ok(Substituted {
            text: self.expand(text, &mut unset, 0)?,
            unset,
        })
    }

    fn expand(
        &self,
        text: &str,
        unset: &mut BTreeSet<String>,
        depth: usize,
    ) -> Result<String, &'static str> {
        if depth > 32 {
            return Err("variables are nested too deeply");
        }
        let mut expanded = String::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once('$') {
            expanded += before;
            if let Some(inside) = after.strip_prefix('{') {
                let end = closing_brace(inside).ok_or("a `${` is not closed")?;
                expanded += &self.evaluate(&inside[..end], unset, depth)?;
                rest = &inside[end + 1..];
            } else {
                expanded.push('$');
                rest = after.strip_prefix('$').unwrap_or(after);
            }
        }
        Ok(expanded + rest)
    }

    fn evaluate(
        &self,
        expression: &str,
        unset: &mut BTreeSet<String>,
        depth: usize,
    ) -> Result<String, &'static str> {
        let named = expression.strip_prefix('#').unwrap_or(expression);
        let (name, rest) = named.split_at(
            named
                .find(|c: char| !c.is_alphanumeric() && c != '_')
                .unwrap_or(named.len()),
        );
        let operator = OPERATORS
            .into_iter()
            .find(|operator| rest.starts_with(operator))
            .unwrap_or_default();
        if name.is_empty() || (operator.is_empty() && !rest.is_empty()) {
            return Err("a `${...}` is malformed");
        }
        let known = self.values.get(name).map(SecretText::expose);
        let has_default = matches!(operator, "=" | ":=" | ":-" | ":?" | ":+");
        if known.is_none() && (self.is_incomplete || !has_default) {
            unset.insert(name.to_owned());
        }
        if known.is_none() && self.is_incomplete {
            return Ok(format!("${{{expression}}}"));
        }
        let value = known.unwrap_or_default();
        if named.len() < expression.len() {
            return Ok(value.len().to_string());
        }
        if has_default && !value.is_empty() {
            return Ok(value.to_owned());
        }
        let argument = self.expand(&rest[operator.len()..], unset, depth + 1)?;
        Ok(if has_default {
            argument
        } else {
            transform(value, operator, &argument)
        })
    }
}

fn closing_brace(inside: &str) -> Option<usize> {
    let mut depth = 0;
    for (at, character) in inside.char_indices() {
        match character {
            '{' if inside[..at].ends_with('$') => depth += 1,
            '}' if depth == 0 => return Some(at),
            '}' => depth -= 1,
            _ => {}
        }
    }
    None
}

fn transform(value: &str, operator: &str, argument: &str) -> String {
    let (first, others) = value.split_at(value.ceil_char_boundary(1));
    let slash = argument
        .match_indices('/')
        .map(|(at, _)| at)
        .find(|at| !argument[..*at].ends_with('\\'));
    let (pattern, replacement) =
        slash.map_or((argument, ""), |at| (&argument[..at], &argument[at + 1..]));
    let pattern = &pattern.replace("\\/", "/");
    let replacement = &replacement.replace("\\/", "/");
    match operator {
        "^" => first.to_uppercase() + others,
        "," => first.to_lowercase() + others,
        "^^" => value.to_uppercase(),
        ",," => value.to_lowercase(),
        ":" => substring(value, argument).unwrap_or(value).to_owned(),
        "/" => value.replacen(pattern, replacement, 1),
        "//" => value.replace(pattern, replacement),
        "/#" => value
            .strip_prefix(pattern)
            .map_or(value.to_owned(), |rest| format!("{replacement}{rest}")),
        "/%" => value
            .strip_suffix(pattern)
            .map_or(value.to_owned(), |rest| format!("{rest}{replacement}")),
        "#" | "##" | "%" | "%%" => trim(value, operator, argument).unwrap_or(value).to_owned(),
        _ => value.to_owned(),
    }
}

fn substring<'a>(value: &'a str, argument: &str) -> Option<&'a str> {
    let (position, length) = argument
        .split_once(':')
        .map_or((argument, None), |(position, length)| {
            (position, Some(length))
        });
    let position: isize = position.trim().parse().ok()?;
    let start = if position < 0 {
        value.len().saturating_sub(position.unsigned_abs())
    } else {
        position.unsigned_abs()
    };
    let length = length.map_or(Some(value.len()), |length| length.trim().parse().ok())?;
    value.get(start.min(value.len())..start.saturating_add(length).min(value.len()))
}

fn trim<'a>(value: &'a str, operator: &str, pattern: &str) -> Option<&'a str> {
    let glob = GlobBuilder::new(pattern).build().ok()?.compile_matcher();
    let cuts = (0..=value.len())
        .filter(|at| value.is_char_boundary(*at))
        .map(|at| value.split_at(at));
    let left = cuts.filter_map(|(head, tail)| {
        let (removed, kept) = if operator.starts_with('#') {
            (head, tail)
        } else {
            (tail, head)
        };
        (!removed.is_empty() && glob.is_match(removed)).then_some(kept)
    });
    if operator.len() == 1 {
        left.max_by_key(|kept| kept.len())
    } else {
        left.min_by_key(|kept| kept.len())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::{Command, Stdio};

    use super::*;

    fn variables() -> Variables {
        let values = [("A", "path/to.some.file"), ("UP", "ÉTÉ"), ("EMPTY", "")];
        Variables {
            values: values
                .map(|(name, value)| (name.to_owned(), value.into()))
                .into(),
            ..Variables::default()
        }
    }

    #[test]
    fn it_agrees_with_flux_envsubst() {
        let text = "${A} $A $${A} $$ $ ${NONE}. ${NONE:=a b} ${EMPTY:-${A}} ${A=x} ${#A} ${A^} ${A^^} ${UP,} ${UP,,} ${A:5} \
            ${A:5:2} ${A:99} ${A/./-} ${A//./-} ${A//\\//-} ${A/#path/x} ${A/%file/x} ${A#*.} ${A##*.} ${A%.*} ${A%%.*} ${A#no}\n";
        let variables = variables();
        let mut flux = Command::new("flux");
        flux.arg("envsubst").envs(
            variables
                .values
                .iter()
                .map(|(name, value)| (name, value.expose())),
        );
        let mut flux = flux
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("`make test` provides flux");
        flux.stdin
            .take()
            .unwrap()
            .write_all(text.as_bytes())
            .unwrap();
        let expected = String::from_utf8(flux.wait_with_output().unwrap().stdout).unwrap();
        let substituted = variables.substitute(text).unwrap();
        assert_eq!(substituted.text, expected);
        assert_eq!(Vec::from_iter(substituted.unset), ["NONE"]);
    }

    #[test]
    fn what_may_be_set_elsewhere_is_left_as_written() {
        let variables = Variables {
            is_incomplete: true,
            ..variables()
        };
        assert_eq!(
            variables.substitute("${UP} ${B:=c}").unwrap().text,
            "ÉTÉ ${B:=c}"
        );
        assert!(
            ["${A", "${}", "${A.B}"]
                .iter()
                .all(|text| variables.substitute(text).is_err())
        );
    }
}
