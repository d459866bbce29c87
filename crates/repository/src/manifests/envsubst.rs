//! Substitutes `${...}` as kustomize-controller does, which is close to a shell but not the same.

use std::collections::BTreeSet;

use document::limits::FILE_BYTES;
use globset::GlobBuilder;

use super::variables::{Secrecy, Variables};

const DEEPEST: usize = 32;
const TOO_DEEP: &str = "limit exceeded: variables are nested deeper than 32 levels";
const TOO_LARGE: &str = "limit exceeded: with its variables it is larger than 16 MiB";
const MALFORMED: &str = "a `${...}` is malformed; write `$${` for a `${` that is no variable";

/// Each of these gives its argument if the variable is empty or not set.
const DEFAULTS: [&str; 5] = [":=", ":-", ":?", ":+", "="];
const REPLACEMENTS: [&str; 4] = ["//", "/#", "/%", "/"];
const TRIMS: [&str; 4] = ["##", "#", "%%", "%"];
const CASES: [&str; 6] = ["^^", ",,", "^,", ",^", "^", ","];
const SUBSTRING: &str = ":";

#[derive(Default)]
pub struct Substituted {
    pub text: String,
    /// The variables that the text names, and that are set.
    pub used: BTreeSet<String>,
    /// Those with no value and no default. They became empty.
    pub unset: BTreeSet<String>,
    /// Those whose value is not at hand. They were left as they are written.
    pub unresolved: BTreeSet<String>,
    /// As in `${NAME:1:-1}`.
    pub has_negative_length: bool,
}

/// Why a text cannot be substituted. It quotes no value.
#[derive(Debug)]
pub struct Fault {
    pub cause: &'static str,
    /// From the `${` to the end of its line.
    pub expression: String,
}

pub fn substitute(text: &str, variables: &Variables) -> Result<Substituted, Fault> {
    let mut reader = Reader {
        rest: text,
        variables,
        result: Substituted::default(),
    };
    let mut output = String::new();
    while let Some(dollar) = reader.rest.find('$') {
        output += &reader.rest[..dollar];
        reader.rest = &reader.rest[dollar..];
        let start = reader.rest;
        if !reader.skip("${") {
            output.push('$');
            reader.take_one_of(&["$$", "$"]);
            continue;
        }
        let fault = |cause| Fault {
            cause,
            expression: start.lines().next().unwrap_or_default().to_owned(),
        };
        match reader.expression(0).map_err(fault)? {
            Some(value) => output += &value,
            None => output += &start[..start.len() - reader.rest.len()],
        }
        if output.len() > FILE_BYTES {
            return Err(fault(TOO_LARGE));
        }
    }
    Ok(Substituted {
        text: output + reader.rest,
        ..reader.result
    })
}

/// `None` if it depends on a variable whose value is not at hand.
type Outcome = Result<Option<String>, &'static str>;

struct Reader<'a> {
    rest: &'a str,
    variables: &'a Variables,
    result: Substituted,
}

impl<'a> Reader<'a> {
    fn skip(&mut self, prefix: &'static str) -> bool {
        self.take_one_of(&[prefix]).is_some()
    }

    fn take_one_of(&mut self, prefixes: &[&'static str]) -> Option<&'static str> {
        let found = prefixes.iter().find(|one| self.rest.starts_with(**one))?;
        self.rest = &self.rest[found.len()..];
        Some(found)
    }

    fn take_while(&mut self, accepts: impl Fn(char) -> bool) -> Result<&'a str, &'static str> {
        let end = self.rest.find(|c| !accepts(c)).unwrap_or(self.rest.len());
        let (taken, rest) = self.rest.split_at(end);
        self.rest = rest;
        if taken.is_empty() {
            return Err(MALFORMED);
        }
        Ok(taken)
    }

    /// Reads from after a `${` to its `}`.
    fn expression(&mut self, depth: usize) -> Outcome {
        if depth > DEEPEST {
            return Err(TOO_DEEP);
        }
        let wants_length = self.skip("#");
        let name = self.take_while(|c| c.is_alphanumeric() || c == '_')?;
        let (operator, arguments) = if wants_length {
            ("", Vec::new())
        } else {
            self.operation(depth)?
        };
        if !self.skip("}") {
            return Err(MALFORMED);
        }
        let has_default = DEFAULTS.contains(&operator);
        let Some(value) = self.look_up(name, has_default) else {
            return Ok(None);
        };
        if wants_length {
            return Ok(Some(value.len().to_string()));
        }
        if has_default && !value.is_empty() {
            return Ok(Some(value.to_owned()));
        }
        let Some(arguments) = arguments.into_iter().collect::<Option<Vec<String>>>() else {
            return Ok(None);
        };
        if has_default {
            return Ok(Some(arguments.concat()));
        }
        transform(value, operator, &arguments).map(Some)
    }

    fn look_up(&mut self, name: &str, has_default: bool) -> Option<&'a str> {
        let variable = self.variables.by_name.get(name);
        if variable.is_some() {
            self.result.used.insert(name.to_owned());
        }
        match variable {
            Some(known) if known.secrecy != Secrecy::Sealed => Some(known.value.expose()),
            None if !self.variables.is_incomplete => {
                if !has_default {
                    self.result.unset.insert(name.to_owned());
                }
                Some("")
            }
            _ => {
                self.result.unresolved.insert(name.to_owned());
                None
            }
        }
    }

    /// The operator after a variable's name, and its arguments.
    fn operation(
        &mut self,
        depth: usize,
    ) -> Result<(&'static str, Vec<Option<String>>), &'static str> {
        let mut arguments = Vec::new();
        if let Some(operator) = self.take_one_of(&DEFAULTS) {
            let mut size = 0;
            while !self.rest.starts_with('}') {
                let part = self.argument(&['}'], false, depth)?;
                size += part.as_ref().map_or(0, String::len);
                if size > FILE_BYTES {
                    return Err(TOO_LARGE);
                }
                arguments.push(part);
            }
            return Ok((operator, arguments));
        }
        if let Some(operator) = self.take_one_of(&REPLACEMENTS) {
            arguments.push(self.argument(&['/'], true, depth)?);
            self.take_while(|c| c == '/')?;
            if !self.rest.starts_with('}') {
                arguments.push(self.argument(&['}'], true, depth)?);
            }
            return Ok((operator, arguments));
        }
        if let Some(operator) = self.take_one_of(&TRIMS) {
            arguments.push(self.argument(&['}'], false, depth)?);
            return Ok((operator, arguments));
        }
        if self.skip(SUBSTRING) {
            arguments.push(self.argument(&[':', '}'], false, depth)?);
            if !self.rest.starts_with('}') {
                self.take_while(|c| c == ':')?;
                let length = self.argument(&['}'], false, depth)?;
                self.result.has_negative_length |=
                    length.as_ref().is_some_and(|text| text.starts_with('-'));
                arguments.push(length);
            }
            return Ok((SUBSTRING, arguments));
        }
        Ok((self.take_one_of(&CASES).unwrap_or_default(), arguments))
    }

    /// Another expression, or text up to one or to any of `ends`.
    fn argument(&mut self, ends: &[char], has_escapes: bool, depth: usize) -> Outcome {
        if self.skip("${") {
            return self.expression(depth + 1);
        }
        let mut text = String::new();
        while !self.rest.starts_with("${") {
            if has_escapes && let Some(escape) = self.take_one_of(&["$$", "\\/", "\\\\"]) {
                text += &escape[1..];
                continue;
            }
            let Some(next) = self.rest.chars().next().filter(|c| !ends.contains(c)) else {
                break;
            };
            text.push(next);
            self.rest = &self.rest[next.len_utf8()..];
        }
        if text.is_empty() {
            return Err(MALFORMED);
        }
        Ok(Some(text))
    }
}

fn transform(value: &str, operator: &str, arguments: &[String]) -> Result<String, &'static str> {
    let (initial, others) = value.split_at(value.ceil_char_boundary(1));
    let pattern = arguments.first().map_or("", String::as_str);
    let second = arguments.get(1).map(String::as_str);
    let replacement = second.unwrap_or_default();
    let changed = match operator {
        "^" => Some(initial.to_uppercase() + others),
        "," => Some(initial.to_lowercase() + others),
        "^^" => Some(value.to_uppercase()),
        ",," => Some(value.to_lowercase()),
        SUBSTRING => substring(value, pattern, second),
        "/" => Some(value.replacen(pattern, replacement, 1)),
        "//" if value.matches(pattern).count() * replacement.len() > FILE_BYTES => {
            return Err(TOO_LARGE);
        }
        "//" => Some(value.replace(pattern, replacement)),
        "/#" if second.is_some() => value
            .strip_prefix(pattern)
            .map(|rest| format!("{replacement}{rest}")),
        "/%" if second.is_some() => value
            .strip_suffix(pattern)
            .map(|rest| format!("{rest}{replacement}")),
        _ if TRIMS.contains(&operator) => trim(value, operator, pattern).map(str::to_owned),
        _ => None,
    };
    Ok(changed.unwrap_or_else(|| value.to_owned()))
}

/// `None` if an argument is no number. Both count bytes.
fn substring(value: &str, position: &str, length: Option<&str>) -> Option<String> {
    let from_end = |count: isize| value.len().saturating_sub(count.unsigned_abs());
    let start = match position.parse::<isize>().ok()? {
        position @ ..0 => from_end(position),
        position => position.unsigned_abs().min(value.len()),
    };
    let end = match length.map(str::parse::<isize>).transpose().ok()? {
        None => value.len(),
        Some(length @ ..0) => from_end(length).max(start),
        Some(length) => start.saturating_add_signed(length).min(value.len()),
    };
    Some(String::from_utf8_lossy(&value.as_bytes()[start..end]).into_owned())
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
    use crate::manifests::variables::Variable;

    fn variables(values: &[(&str, &str)]) -> Variables {
        let public = |(name, value): &(&str, &str)| {
            let variable = Variable {
                value: (*value).into(),
                secrecy: Secrecy::Public,
                holders: BTreeSet::new(),
            };
            ((*name).to_owned(), variable)
        };
        Variables {
            by_name: values.iter().map(public).collect(),
            ..Variables::default()
        }
    }

    const VALUES: [(&str, &str); 3] = [("A", "path/to.some.file"), ("UP", "ÉTÉ"), ("EMPTY", "")];

    /// `None` if flux refuses the line.
    fn by_flux(line: &str) -> Option<String> {
        let mut flux = Command::new("flux")
            .arg("envsubst")
            .envs(VALUES)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .expect("`make test` provides flux");
        let mut input = flux.stdin.take().unwrap();
        input.write_all(line.as_bytes()).unwrap();
        drop(input);
        let output = flux.wait_with_output().unwrap();
        let text = String::from_utf8(output.stdout).unwrap();
        output.status.success().then_some(text)
    }

    #[test]
    fn it_agrees_with_flux_envsubst() {
        let accepted = "${A} $A $${A} $$ $ $$${A} ${NONE}. ${NONE:=a b} ${EMPTY:-${A}} ${A=x} ${#A} ${A^} ${A^^} \
            ${UP,} ${UP,,} ${A^,} ${A:5} ${A:5:2} ${A:99} ${A: -4} ${A:2::3} ${A:x} ${A/./-} ${A//./-} ${A//\\//-} \
            ${A/#path/x} ${A/#path/} ${A/%file/x} ${A//./} ${A/.//x} ${A/./$$} ${A/./${UP}} ${A#*.} ${A##*.} ${A%.*} \
            ${A%%.*} ${A#no} ${EMPTY:=$$x} ${EMPTY:=a${UP}b} ${EMPTY:=} ${EMPTY:+x} ${EMPTY:={a}}";
        let substituted = substitute(accepted, &variables(&VALUES)).unwrap();
        assert_eq!(substituted.text, by_flux(accepted).unwrap().trim_end());
        assert_eq!(Vec::from_iter(substituted.unset), ["NONE"]);

        for refused in [
            "${A",
            "${}",
            "${A.B}",
            "${A[@]}",
            "${A-x}",
            "${A/x}",
            "${A#}",
            "${A:}",
            "${#A:=1}",
            "${A/x/a${UP}}",
            "${A^^^}",
            "${A:=x",
        ] {
            assert!(by_flux(refused).is_none(), "flux takes {refused}");
            assert!(
                substitute(refused, &variables(&VALUES)).is_err(),
                "{refused}"
            );
        }
    }

    /// The flux that `make test` provides is too old for it.
    #[test]
    fn a_negative_length_counts_from_the_end() {
        let substituted = substitute("${A:5:-5} ${A:5:-99}. ${A:99:-1}.", &variables(&VALUES));
        assert_eq!(substituted.unwrap().text, "to.some . .");
    }

    #[test]
    fn what_may_be_set_elsewhere_is_left_as_written() {
        let variables = Variables {
            is_incomplete: true,
            ..variables(&VALUES)
        };
        let substituted = substitute("${UP} ${B:=c} ${A/x/${C}}", &variables).unwrap();
        assert_eq!(substituted.text, "ÉTÉ ${B:=c} ${A/x/${C}}");
        assert_eq!(Vec::from_iter(substituted.unresolved), ["B", "C"]);
    }

    #[test]
    fn replacements_that_multiply_are_refused() {
        let nested = format!("{}${{A}}{}", "${A//a/".repeat(20), "}".repeat(20));
        let outcome = substitute(&nested, &variables(&[("A", "aaaaaaaaaa")]));
        assert_eq!(outcome.err().unwrap().cause, TOO_LARGE);
    }
}
