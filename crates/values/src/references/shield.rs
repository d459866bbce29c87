//! Tells a chart's placeholders from text in a secret that only looks like one, once the chart has
//! rendered both.

use document::SecretText;

use super::placeholder::{self, Placeholder};

/// The lines of secrets that have a `<`. A chart may indent or split a value, but seldom cuts a
/// line.
#[derive(Default)]
pub(super) struct Shield(Vec<SecretText>);

impl Shield {
    pub fn add(&mut self, secret: &str) {
        self.0.extend(
            secret
                .lines()
                .filter(|line| line.contains('<'))
                .map(|line| line.trim().into()),
        );
    }

    /// As [`placeholder::find`], without those inside a secret. One that may be either is an error:
    /// left as it is, it could replace a live password, and resolved, it could change one.
    pub fn find(
        &self,
        text: &str,
        default: Option<(&str, Option<&str>)>,
    ) -> Result<Vec<Placeholder>, String> {
        let mut scanned = text.to_owned();
        let mut doubtful = Vec::new();
        for line in self.0.iter().map(SecretText::expose) {
            for (start, _) in text.match_indices(line) {
                for (offset, _) in line.match_indices('<') {
                    let at = start + offset;
                    let is_closed_outside = !line[offset..].contains('>')
                        && text[at..]
                            .lines()
                            .next()
                            .is_some_and(|rest| rest.contains('>'));
                    if is_closed_outside {
                        doubtful.push(at)
                    } else {
                        scanned.replace_range(at..=at, " ")
                    }
                }
            }
        }
        let found = placeholder::find(SecretText::from(scanned).expose(), default)?;
        let is_doubtful = |placeholder: &Placeholder| {
            let written = &text[placeholder.range.clone()];
            doubtful.contains(&placeholder.range.start)
                || self.0.iter().any(|line| line.expose().contains(written))
        };
        if found.iter().any(is_doubtful) {
            return Err(
                "a placeholder here may be part of a secret value; move it to a file of valuesReferences".into()
            );
        }
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_hides_only_its_own_text() {
        for (secret, text, count) in [
            ("<p>Hello</p>", "<path:a#b>", Some(1)),
            ("<p>Hello</p>", "<p>Hello</p> <password>", Some(1)),
            ("ends in <p", "<path:a#b>", Some(1)),
            ("x<path:a#b>", "is x<path:a#b>", Some(0)),
            ("x<path:", "x<path:\n<path:a#b>", Some(1)),
            ("one\n  <two>\n", "one\n      <two>\n<three>", Some(1)),
            ("<", "<path:a#b>", None),
            ("x<k", "x<k and y>", None),
            ("cut <name> off", "<name>", None),
        ] {
            let mut shield = Shield::default();
            shield.add(secret);
            assert_eq!(
                shield
                    .find(text, Some(("path", None)))
                    .ok()
                    .map(|found| found.len()),
                count,
                "{secret} in {text}"
            );
        }
    }
}
