//! Go's regular expressions, rewritten for the `regex` crate where the two differ.

use regex::{Regex, RegexBuilder};

use crate::{ErrorKind, limits};

/// One match takes up to the pattern's compiled size times the text's length, and cannot be
/// interrupted.
const MATCH_WORK: usize = 1 << 30;
const COMPILED_SIZES: [usize; 2] = [64 << 10, 512 << 10];

#[derive(Clone)]
pub(crate) struct Pattern {
    pub(crate) regex: Regex,
    pub(crate) longest_text: usize,
}

/// `None` is a pattern that Go refuses, which to sops is one that matches nothing.
pub(crate) fn compile(pattern: &str) -> Result<Option<Pattern>, ErrorKind> {
    let too_large =
        || ErrorKind::Limit("the selector pattern is too large or too complex; simplify it".into());
    if pattern.len() > limits::PATTERN_BYTES {
        return Err(too_large());
    }
    let Some(translated) = translate(pattern) else {
        return Ok(None);
    };
    for size in COMPILED_SIZES {
        match RegexBuilder::new(&translated)
            .octal(true)
            .size_limit(size)
            .build()
        {
            Ok(regex) => {
                return Ok(Some(Pattern {
                    regex,
                    longest_text: MATCH_WORK / size,
                }));
            }
            Err(regex::Error::CompiledTooBig(_)) => {}
            Err(_) => return Ok(None),
        }
    }
    Err(too_large())
}

fn translate(mut rest: &str) -> Option<String> {
    let mut out = String::new();
    let mut after_repeat = false;
    while let Some(c) = take(&mut rest) {
        let counted = if c == '{' { repeat_count(rest) } else { None };
        let is_repeat = matches!(c, '*' | '+' | '?') || counted.is_some();
        if is_repeat && after_repeat {
            return None;
        }
        after_repeat = is_repeat;
        match c {
            '\\' if rest.starts_with('Q') => {
                let (literal, after) = rest[1..].split_once("\\E").unwrap_or((&rest[1..], ""));
                out.push_str(&regex::escape(literal));
                rest = after;
            }
            '\\' => escape(&mut rest, &mut out)?,
            '[' => class(&mut rest, &mut out)?,
            '(' if rest.starts_with('?') => {
                let flags = &rest[1..rest.find([':', ')', '<'])?];
                if flags != "P" && !flags.chars().all(|flag| "imsU-".contains(flag)) {
                    return None;
                }
                out.push_str("(?");
                rest = &rest[1..];
            }
            '{' => match counted {
                Some(count) if count.split(',').any(|n| n.len() > 3 && n != "1000") => return None,
                Some(count) => {
                    out.push_str(&format!("{{{count}}}"));
                    rest = &rest[count.len() + 1..];
                }
                None => out.push_str("\\{"),
            },
            _ => out.push(c),
        }
        if is_repeat && let Some(after) = rest.strip_prefix('?') {
            out.push('?');
            rest = after;
        }
    }
    Some(out)
}

fn take(rest: &mut &str) -> Option<char> {
    let c = rest.chars().next()?;
    *rest = &rest[c.len_utf8()..];
    Some(c)
}

/// The `2,5` of `{2,5}`. To Go any other brace is a literal.
fn repeat_count(rest: &str) -> Option<&str> {
    let count = rest.split_once('}')?.0;
    let (min, max) = count.split_once(',').unwrap_or((count, ""));
    (!min.is_empty() && min.bytes().chain(max.bytes()).all(|b| b.is_ascii_digit())).then_some(count)
}

/// Go's Perl classes and word boundaries are ASCII only.
fn escape(rest: &mut &str, out: &mut String) -> Option<()> {
    match take(rest)? {
        'd' => out.push_str("[0-9]"),
        'D' => out.push_str("[^0-9]"),
        'w' => out.push_str("[0-9A-Za-z_]"),
        'W' => out.push_str("[^0-9A-Za-z_]"),
        's' => out.push_str(r"[\t\n\f\r ]"),
        'S' => out.push_str(r"[^\t\n\f\r ]"),
        c @ ('b' | 'B') => out.push_str(&format!("(?-u:\\{c})")),
        c @ ('p' | 'P' | 'x') if rest.starts_with('{') => {
            let (name, after) = rest[1..].split_once('}')?;
            match (name.strip_prefix('^'), c) {
                (Some(name), 'p') => out.push_str(&format!("\\P{{{name}}}")),
                (Some(name), 'P') => out.push_str(&format!("\\p{{{name}}}")),
                _ => out.push_str(&format!("\\{c}{{{name}}}")),
            }
            *rest = after;
        }
        // A lone digit would be a back-reference.
        '1'..='7' if !rest.starts_with(|c| matches!(c, '0'..='7')) => return None,
        c @ ('a' | 'f' | 'n' | 'r' | 't' | 'v' | 'A' | 'z' | 'p' | 'P' | 'x' | '0'..='7') => {
            out.extend(['\\', c])
        }
        c if c.is_ascii() && !c.is_ascii_alphanumeric() => {
            out.push_str(&format!("\\x{:02x}", c as u32))
        }
        _ => return None,
    }
    Some(())
}

/// Go has no nested classes and no set operators.
fn class(rest: &mut &str, out: &mut String) -> Option<()> {
    out.push('[');
    if rest.starts_with('^') {
        out.push(take(rest)?);
    }
    let start = out.len();
    loop {
        match take(rest)? {
            ']' if out.len() > start => break,
            '[' if rest.starts_with(':') && rest.contains(":]") => {
                let (name, after) = rest.split_once(":]")?;
                out.push_str(&format!("[{name}:]"));
                *rest = after;
            }
            '\\' => escape(rest, out)?,
            '-' if out.len() == start || out.ends_with(['-', ']']) || rest.starts_with(']') => {
                out.push_str("\\x2d")
            }
            c @ ('[' | ']' | '&' | '~') => out.push_str(&format!("\\x{:02x}", c as u32)),
            c => out.push(c),
        }
    }
    out.push(']');
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_mean_what_they_mean_to_go() {
        for (pattern, text, matches) in [
            (r"^\d$", "7", true),
            (r"^\d$", "٣", false),
            (r"^[\w-]+$", "a-b", true),
            (r"^\w$", "é", false),
            (r"\Qa.b\E$", "a.b", true),
            (r"\Qa.b\E$", "axb", false),
            (r"a{,2}", "a{,2}", true),
            (r"^a{2}$", "aa", true),
            (r"[a&&b]", "&", true),
            (r"[[a]", "[", true),
            (r"[[:upper:]]", "A", true),
            (r"\<a", "<a", true),
            (r"(?i)^PASS", "password", true),
            (r"^a+?b", "aab", true),
            (r"(?x)a", "a", false),
            (r"a**", "a", false),
            (r"(", "(", false),
        ] {
            assert_eq!(
                compile(pattern)
                    .unwrap()
                    .is_some_and(|go| go.regex.is_match(text)),
                matches,
                "{pattern}"
            );
        }
    }
}
