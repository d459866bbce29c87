//! U+2028 and U+2029 end a line in YAML 1.1, so sops and kustomize indent after them. To our
//! YAML 1.2 parser they are text, and that indentation would become a part of the value.

use crate::SecretText;

const SEPARATORS: [char; 2] = ['\u{2028}', '\u{2029}'];
/// Stands before a line break that is ours. Unicode reserves it for such use.
const ADDED_BREAK: char = '\u{fdd0}';

/// The text with a line break after each separator that ends a line. `None` if it has no separator.
pub(super) fn with_line_breaks(text: &str) -> Option<SecretText> {
    // Both start with these bytes, which is quick to look for.
    memchr::memmem::find(text.as_bytes(), b"\xe2\x80")?;
    text.find(SEPARATORS)?;
    let mut broken = String::new();
    let mut parts = text.split_inclusive(SEPARATORS).peekable();
    while let Some(part) = parts.next() {
        broken += part;
        let before = part.rsplit('\n').next().unwrap_or_default();
        if parts
            .peek()
            .is_some_and(|after| starts_a_line(before, after))
        {
            broken.extend([ADDED_BREAK, '\n']);
        }
    }
    Some(broken.into())
}

/// After a block of text, a key of the root can follow with no indentation.
fn starts_a_line(before: &str, after: &str) -> bool {
    let first_word = after.split([' ', '\n']).next().unwrap_or_default();
    let is_root_key = first_word.ends_with(':') && !before.contains(['"', '\'']);
    after.starts_with(' ') || is_root_key
}

/// A scalar of that text, as it was meant. In quotes, the break has been folded to a space.
pub(super) fn without_added_breaks(scalar: &str) -> String {
    let mut parts = scalar.split(ADDED_BREAK);
    let mut whole = parts.next().unwrap_or_default().to_owned();
    whole.extend(parts.map(|part| part.strip_prefix(['\n', ' ']).unwrap_or(part)));
    whole
}

#[cfg(test)]
mod tests {
    use crate::{Value, parse_first_document};

    #[test]
    fn a_separator_is_read_as_sops_and_kustomize_write_it() {
        for (written, value) in [
            ("a: 'x\u{2028}    y'\n", "x\u{2028}y"),
            ("a: 'x\u{2028}\u{2029}  y'\n", "x\u{2028}\u{2029}y"),
            ("a: 'x\u{2028}'\n", "x\u{2028}"),
            ("a: \"x\u{2028}y: z\"\n", "x\u{2028}y: z"),
            ("a: |\n  x\u{2028}   y\n  z\n", "x\u{2028} y\nz\n"),
            ("a: |\n  x\n  y\u{2028}b: 1\n", "x\ny\u{2028}"),
        ] {
            let read = parse_first_document(written.as_bytes()).unwrap();
            assert_eq!(read.get("a").and_then(Value::expose_str), Some(value));
        }
    }
}
