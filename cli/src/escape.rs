//! Keeps text from a repository, such as a path, from acting on the terminal or the CI runner that
//! shows it.

/// Whether a character moves the cursor, starts an escape sequence, or reorders the text around it.
fn is_active(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The text on one line.
pub fn line(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        if is_active(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    // A GitHub runner obeys `::` at the start of a line, however indented, and `##[` anywhere.
    if escaped.trim_start().starts_with("::") {
        escaped = escaped.replacen("::", "\\::", 1);
    }
    escaped.replace("##[", "##\\[")
}

/// A message that may have several lines.
pub fn lines(text: &str) -> String {
    let escaped: Vec<String> = text.split('\n').map(line).collect();
    escaped.join("\n")
}

/// Indented JSON with a final line break. It parses to the same value.
pub fn json(value: &serde_json::Value) -> String {
    let mut escaped = String::new();
    for character in format!("{value:#}\n").chars() {
        if is_active(character) && character != '\n' {
            escaped += &format!("\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped.replace("##[", "##\\u005b")
}

#[cfg(test)]
mod tests {
    #[test]
    fn escaped_json_parses_to_the_same_value() {
        let value = serde_json::json!({"path": "a\u{9b}\u{202e}\n\\##[b]"});
        let escaped = super::json(&value);
        assert!(escaped.is_ascii() && !escaped.contains("##["), "{escaped}");
        assert_eq!(
            serde_json::from_str::<serde_json::Value>(&escaped).unwrap(),
            value
        );
    }
}
