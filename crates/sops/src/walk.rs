//! Walks a file in document order, decrypts each selected leaf and computes the MAC.

use std::time::Duration;

use aws_lc_rs::digest;
use document::{Content, Entry, Map, Node, Scalar, Value};
use zeroize::Zeroizing;

use crate::cipher::{Cipher, Sealed};
use crate::{Error, ErrorKind, Metadata, limits};

/// With more lines than this, a document is worth a second thread.
const LINES_FOR_ONE_THREAD: u32 = 2_000;

pub(crate) struct Walk<'a> {
    metadata: &'a Metadata,
    /// Without one, the walk only collects `faults`.
    cipher: Option<&'a Cipher>,
    integers_as_floats: bool,
    pub mac: digest::Context,
    /// On a second thread, what the MAC covers is kept for the first, which hashes it in order.
    unhashed: Option<Zeroizing<Vec<u8>>>,
    /// Each key from the root, followed by a colon. Lists add nothing.
    path: Vec<u8>,
    pattern_time: Duration,
    pub saw_inexact_integer: bool,
    pub faults: Vec<Error>,
}

impl<'a> Walk<'a> {
    pub fn new(
        metadata: &'a Metadata,
        cipher: Option<&'a Cipher>,
        integers_as_floats: bool,
    ) -> Self {
        let mut mac = digest::Context::new(&digest::SHA512);
        if metadata.mac_only_encrypted {
            mac.update(digest::digest(&digest::SHA256, b"sops").as_ref());
        }
        Self {
            metadata,
            cipher,
            integers_as_floats,
            mac,
            unhashed: None,
            path: Vec::new(),
            pattern_time: Duration::ZERO,
            saw_inexact_integer: false,
            faults: Vec::new(),
        }
    }

    pub fn document(&mut self, root: &Node) -> Result<Map, Error> {
        let entries: Vec<&Entry> = root
            .entries()
            .iter()
            .filter(|entry| &*entry.key != "sops")
            .collect();
        let lines = entries
            .last()
            .map_or(0, |last| last.line.saturating_sub(root.line));
        if lines <= LINES_FOR_ONE_THREAD || self.cipher.is_none() {
            return self.map(entries.into_iter(), false);
        }
        let (early, late) =
            entries.split_at(entries.partition_point(|entry| entry.line <= root.line + lines / 2));
        let mut second = Self {
            unhashed: Some(Zeroizing::default()),
            pattern_time: self.pattern_time,
            ..Self::new(self.metadata, self.cipher, self.integers_as_floats)
        };
        let (map, values) = std::thread::scope(|scope| {
            let values = scope.spawn(|| {
                late.iter()
                    .map(|entry| second.field(entry, false))
                    .collect::<Result<Vec<_>, _>>()
            });
            (
                self.map(early.iter().copied(), false),
                values
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            )
        });
        let mut map = map?;
        late.iter()
            .zip(values?)
            .try_for_each(|(entry, value)| entry.insert_into(&mut map, value))?;
        self.mac.update(&second.unhashed.unwrap_or_default());
        self.pattern_time = self.pattern_time.max(second.pattern_time);
        self.saw_inexact_integer |= second.saw_inexact_integer;
        Ok(map)
    }

    fn cover(&mut self, scalar: &Scalar) {
        scalar.write_mac_bytes(|bytes| match &mut self.unhashed {
            Some(kept) => kept.extend_from_slice(bytes),
            None => self.mac.update(bytes),
        });
    }

    fn map<'e>(
        &mut self,
        entries: impl Iterator<Item = &'e Entry>,
        selected: bool,
    ) -> Result<Map, Error> {
        let mut map = Map::new();
        for entry in entries {
            entry.insert_into(&mut map, self.field(entry, selected)?)?;
        }
        Ok(map)
    }

    /// The value of a map's entry.
    fn field(&mut self, entry: &Entry, selected: bool) -> Result<Value, Error> {
        let parent_len = self.path.len();
        self.path.extend_from_slice(entry.key.as_bytes());
        self.path.push(b':');
        if self.path.len() > limits::PATH_BYTES {
            let limit = format!(
                "the keys that lead to a value are longer than {} KiB",
                limits::PATH_BYTES >> 10
            );
            return Err(ErrorKind::Limit(limit).at(entry.line));
        }
        // `type` is not authenticated. A comment is never a map's value, so someone has edited it.
        let value = self
            .entry(entry, true, selected)?
            .ok_or_else(|| self.fault(entry.line, "it is marked as a comment"))?;
        self.path.truncate(parent_len);
        Ok(value)
    }

    /// `None` is an encrypted comment.
    fn entry(
        &mut self,
        entry: &Entry,
        in_map: bool,
        inherited: bool,
    ) -> Result<Option<Value>, Error> {
        let selector = &self.metadata.selector;
        let selected = inherited
            || selector
                .matches(entry, in_map, &mut self.pattern_time)
                .map_err(|kind| kind.at(entry.line))?;
        let value = match &entry.value.content {
            Content::Map(entries) => Value::Map(self.map(entries.iter(), selected)?),
            Content::List(items) => {
                let values = items
                    .iter()
                    .filter_map(|item| self.entry(item, false, selected).transpose());
                Value::List(values.collect::<Result<_, _>>()?)
            }
            Content::Scalar(Scalar::Null) => Value::Null,
            Content::Scalar(_) if selected == selector.match_encrypts => {
                return self.encrypted_leaf(&entry.value);
            }
            Content::Scalar(scalar) => self
                .clear_leaf(scalar)
                .map_err(|kind| kind.at(entry.value.line))?,
        };
        Ok(Some(value))
    }

    fn clear_leaf(&mut self, scalar: &Scalar) -> Result<Value, ErrorKind> {
        let rounded;
        let scalar = match scalar {
            Scalar::Int(value) if value.unsigned_abs() > 1 << 53 => {
                self.saw_inexact_integer = true;
                rounded = Scalar::Float(*value as f64);
                if self.integers_as_floats {
                    &rounded
                } else {
                    scalar
                }
            }
            _ => scalar,
        };
        if !self.metadata.mac_only_encrypted {
            self.cover(scalar);
        }
        scalar.to_value()
    }

    fn encrypted_leaf(&mut self, node: &Node) -> Result<Option<Value>, Error> {
        // Anything but a string fails to parse, as clear text does.
        let text = node.expose_str().unwrap_or("clear");
        if text.is_empty() {
            return Ok(Some(text.into()));
        }
        let sealed = Sealed::parse(text);
        let Some(cipher) = self.cipher else {
            if let Err(cause) = sealed {
                self.faults.push(self.fault(node.line, cause));
            }
            return Ok(Some(text.into()));
        };
        let opened = sealed.and_then(|sealed| cipher.open(sealed, &self.path));
        let Some(scalar) = opened.map_err(|cause| self.fault(node.line, cause))? else {
            return Ok(None);
        };
        self.cover(&scalar);
        scalar
            .into_value()
            .map(Some)
            .map_err(|kind| kind.at(node.line))
    }

    fn fault(&self, line: u32, cause: &'static str) -> Error {
        let path = String::from_utf8_lossy(&self.path);
        let path = path
            .trim_end_matches(':')
            .chars()
            .take(200)
            .map(|c| if c == ':' { '.' } else { c });
        ErrorKind::Value {
            path: format!("{:?}", path.collect::<String>()),
            cause,
        }
        .at(line)
    }
}
