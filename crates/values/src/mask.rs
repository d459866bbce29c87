//! Removes secrets from a message that we did not write, such as one of helm's.
//!
//! Helm quotes values whole, cut short, escaped or encoded. So what is hidden is not each secret
//! but every short run of the message that also occurs in one of a secret's forms.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};
use document::leaves::for_each_leaf;
use document::{Map, SecretBytes, SecretText, Value};

/// The shortest run that counts as part of a secret.
const RUN: usize = 6;
/// The rest of a longer message is dropped unread.
const MESSAGE_BYTES: usize = 8 << 10;

#[derive(Clone, Default)]
pub struct Mask {
    secrets: Vec<SecretText>,
}

impl Mask {
    pub fn is_empty(&self) -> bool {
        self.secrets.is_empty()
    }

    /// Adds every string and number. A boolean or null cannot be told from the message's own words.
    pub fn add_values(&mut self, values: &Map) {
        self.add_changed_values(values, &Map::new());
    }

    /// As [`Self::add_values`], less those that `public` has at the same path.
    pub fn add_changed_values(&mut self, values: &Map, public: &Map) {
        let mut known = HashMap::new();
        for_each_leaf(public, &mut |path, leaf| {
            known.insert(path.to_owned(), leaf);
        });
        for_each_leaf(values, &mut |path, leaf| match leaf {
            _ if known.get(path) == Some(&leaf) => {}
            Value::Text(text) => self.add_text(text.expose()),
            Value::Int(number) => self.add_number(number.to_string(), *number as f64),
            Value::Float(number) => self.add_number(number.to_string(), *number),
            _ => {}
        });
    }

    /// The same tree, with `***` for each value that holds a whole secret.
    pub fn apply_to_values(&self, values: &Map) -> Map {
        let entries = values.iter();
        entries
            .map(|(key, value)| (key.clone(), self.apply_to_value(value)))
            .collect()
    }

    fn apply_to_value(&self, value: &Value) -> Value {
        let text = match value {
            Value::Map(map) => return Value::Map(self.apply_to_values(map)),
            Value::List(items) => {
                return Value::List(items.iter().map(|item| self.apply_to_value(item)).collect());
            }
            Value::Text(text) => text.clone(),
            other => other.expose_json().to_string().into(),
        };
        let holds = |secret: &SecretText| match secret.expose() {
            short if short.len() < RUN => text.expose() == short,
            secret => text.expose().contains(secret),
        };
        if self.secrets.iter().any(holds) {
            "***".into()
        } else {
            value.clone()
        }
    }

    pub fn extend(&mut self, other: Self) {
        for secret in other.secrets {
            if !self
                .secrets
                .iter()
                .any(|known| known.expose() == secret.expose())
            {
                self.secrets.push(secret);
            }
        }
    }

    pub fn add_text(&mut self, text: &str) {
        if !text.trim().is_empty() {
            self.secrets.push(text.into());
        }
    }

    /// Go prints 12345678 as `1.2345678e+07`, and the schema validator as `12,345,678`.
    fn add_number(&mut self, decimal: String, number: f64) {
        if number.abs() >= 1000.0 {
            let digits: Vec<char> = format!("{:.0}", number.abs().trunc()).chars().collect();
            self.add_text(
                &digits
                    .rchunks(3)
                    .rev()
                    .map(String::from_iter)
                    .collect::<Vec<_>>()
                    .join(","),
            );
        }
        if number.abs() >= 1e6 {
            self.add_text(format!("{number:e}").split('e').next().unwrap_or_default());
        }
        self.secrets.push(decimal.into());
    }

    pub fn apply(&self, message: &str) -> String {
        let shown = &message[..message.floor_char_boundary(MESSAGE_BYTES)];
        let folded = shown.to_ascii_lowercase().into_bytes();
        let mut runs: HashMap<&[u8], bool> = folded.windows(RUN).map(|run| (run, false)).collect();
        let mut hidden = vec![false; folded.len()];
        for form in self
            .secrets
            .iter()
            .flat_map(|secret| forms(secret.expose()))
        {
            let form = SecretBytes::from(form.expose().to_ascii_lowercase().into_bytes());
            for run in form.expose().windows(RUN) {
                if let Some(is_secret) = runs.get_mut(run) {
                    *is_secret = true;
                }
            }
            hide_short(form.expose(), &folded, &mut hidden);
        }
        for (start, _) in folded.windows(RUN).enumerate().filter(|(_, run)| runs[run]) {
            hidden[start..start + RUN].fill(true);
        }
        let mut out = String::new();
        let mut was_hidden = false;
        for (at, c) in shown.char_indices() {
            let is_hidden = hidden[at..at + c.len_utf8()].contains(&true);
            match (is_hidden, was_hidden) {
                (true, false) => out.push_str("***"),
                (true, true) => {}
                (false, _) => out.push(c),
            }
            was_hidden = is_hidden;
        }
        out
    }
}

/// A secret shorter than a run is hidden where it stands whole; a very short one only as a word of
/// its own.
fn hide_short(form: &[u8], message: &[u8], hidden: &mut [bool]) {
    if form.is_empty() || form.len() >= RUN {
        return;
    }
    let is_word_byte = |at: Option<usize>| {
        at.and_then(|at| message.get(at))
            .is_some_and(u8::is_ascii_alphanumeric)
    };
    for (start, _) in message
        .windows(form.len())
        .enumerate()
        .filter(|(_, window)| *window == form)
    {
        let end = start + form.len();
        if form.len() >= 4 || !(is_word_byte(start.checked_sub(1)) || is_word_byte(Some(end))) {
            hidden[start..end].fill(true);
        }
    }
}

fn forms(secret: &str) -> Vec<SecretText> {
    let json = serde_json::Value::from(secret).to_string();
    let json = &json[1..json.len() - 1];
    let mut forms = vec![
        secret.to_owned(),
        secret.trim().to_owned(),
        json.to_owned(),
        json.replace('\\', "\\\\").replace('"', "\\\""),
        json.replace('<', "\\u003c")
            .replace('>', "\\u003e")
            .replace('&', "\\u0026"),
        secret.replace('\'', "''"),
        secret.replace('\'', "\\'"),
        url::form_urlencoded::byte_serialize(secret.as_bytes()).collect(),
        BASE64_STANDARD.encode(secret),
    ];
    if secret.len() >= RUN {
        // Inside a longer encoded string, the secret starts at any of three alignments.
        forms.extend([1, 2].map(|skip| BASE64_STANDARD_NO_PAD.encode(&secret.as_bytes()[skip..])));
        // A chart may decode a value before it fails on it.
        forms.extend(
            BASE64_STANDARD
                .decode(secret.trim())
                .ok()
                .and_then(|bytes| String::from_utf8(bytes).ok()),
        );
    }
    forms.dedup();
    forms.into_iter().map(SecretText::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masked(secret: serde_json::Value, message: &str) -> String {
        let mut mask = Mask::default();
        mask.add_values(&Map::from([("key".to_owned(), Value::from(&secret))]));
        mask.apply(message)
    }

    #[test]
    fn a_secret_is_hidden_in_every_form_that_helm_prints() {
        for (secret, message, shown) in [
            (
                "CANARY-1234",
                "error at x: CANARY-1234!",
                "error at x: ***!",
            ),
            (
                "CANARY-1234",
                "cannot unmarshal `CANARY-...`",
                "cannot unmarshal `***...`",
            ),
            ("CANARY-1234", "got canary-1234", "got ***"),
            ("CANARY-1234", "got Q0FOQVJZLTEyMzQ=", "got ***"),
            ("CANARY-1234", "got dTpDQU5BUlktMTIzNA==", "got dTpD***=="),
            ("a\"b\nc<d", r#"got "a\"b\nc\u003cd""#, "got \"***\""),
            ("pw", "pw is no pwd", "*** is no pwd"),
            ("pässwörd", "got pässwörd.", "got ***."),
        ] {
            assert_eq!(masked(secret.into(), message), shown);
        }
        assert_eq!(
            masked(12345678.into(), "got 1.2345678e+07 or 12,345,678"),
            "got ***e+07 or ***"
        );
    }
}
