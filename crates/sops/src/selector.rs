//! Which leaves are encrypted. The selector decides. The look of a value does so only where the
//! selector goes by comments, and those are lost.

use std::time::{Duration, Instant};

use crate::pattern::{self, Pattern};
use crate::{Error, ErrorKind};
use document::{Entry, Node};

/// Time that one walk may spend on a pattern. Matching is linear, but its factor is the file
/// author's choice.
const PATTERN_TIME: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(crate) struct Selector {
    test: Test,
    /// A match makes a subtree encrypted, rather than clear.
    pub(crate) match_encrypts: bool,
}

#[derive(Clone)]
enum Test {
    KeySuffix(String),
    KeyPattern(Option<Pattern>),
    CommentPattern(Option<Pattern>),
    Envelope,
}

impl Selector {
    pub(crate) fn read(block: &Node) -> Result<Self, Error> {
        let mut given = [
            "unencrypted_suffix",
            "encrypted_suffix",
            "unencrypted_regex",
            "encrypted_regex",
            "unencrypted_comment_regex",
            "encrypted_comment_regex",
        ]
        .into_iter()
        .filter_map(|name| {
            Some((
                name,
                block
                    .get(name)?
                    .expose_str()
                    .filter(|text| !text.is_empty())?,
            ))
        });
        let (name, text) = given
            .next()
            .unwrap_or(("unencrypted_suffix", "_unencrypted"));
        if let Some((second, _)) = given.next() {
            return Err(ErrorKind::Metadata(format!(
                "only one of `{name}` and `{second}` may be set"
            ))
            .at(block.line));
        }
        let test = match name.split_once('_').map(|(_, test)| test) {
            Some("suffix") => Test::KeySuffix(text.to_owned()),
            Some("regex") => Test::KeyPattern(pattern::compile(text)?),
            _ => Test::CommentPattern(pattern::compile(text)?),
        };
        Ok(Self {
            test,
            match_encrypts: name.starts_with("encrypted"),
        })
    }

    pub(crate) fn goes_by_comments(&self) -> bool {
        matches!(self.test, Test::CommentPattern(_))
    }

    /// Selects each value that begins as ciphertext does.
    pub(crate) fn by_envelope() -> Self {
        Self {
            test: Test::Envelope,
            match_encrypts: true,
        }
    }

    /// Whether this entry, by itself, selects its subtree. `spent` adds up the time of one walk.
    pub(crate) fn matches(
        &self,
        entry: &Entry,
        in_map: bool,
        spent: &mut Duration,
    ) -> Result<bool, ErrorKind> {
        let mut is_match = |pattern: &Pattern, text: &str| {
            if *spent > PATTERN_TIME || text.len() > pattern.longest_text {
                return Err(ErrorKind::Limit(
                    "the selector pattern takes too long on this file; simplify it".into(),
                ));
            }
            let started = Instant::now();
            let found = pattern.regex.is_match(text);
            *spent += started.elapsed();
            Ok(found)
        };
        match &self.test {
            Test::KeySuffix(suffix) => Ok(in_map && entry.key.ends_with(suffix)),
            Test::KeyPattern(Some(pattern)) if in_map => is_match(pattern, &entry.key),
            Test::CommentPattern(Some(pattern)) => {
                entry.comments.iter().try_fold(false, |found, comment| {
                    Ok(found || is_match(pattern, comment)?)
                })
            }
            Test::Envelope => {
                let text = entry.value.expose_str();
                Ok(text.is_some_and(|text| text.starts_with("ENC[AES256_GCM,")))
            }
            _ => Ok(false),
        }
    }
}
