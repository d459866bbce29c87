//! An encrypted file: walk it in document order, decrypt each selected leaf and verify the MAC.

use std::time::Duration;

use aws_lc_rs::{constant_time, digest};

use crate::cipher::{Cipher, Sealed};
use crate::document::{self, Content, Dialect, Entry, Format, Node, Scalar};
use crate::{DataKey, Error, ErrorKind, Map, Metadata, Value, limits};

pub struct EncryptedFile {
    documents: Vec<Node>,
    format: Format,
    metadata: Metadata,
}

impl EncryptedFile {
    pub fn parse(bytes: &[u8], format: Format) -> Result<Self, Error> {
        let documents = document::parse(bytes, format, Dialect::Sops)?;
        let first = documents.first().ok_or(ErrorKind::NotEncrypted)?;
        let block = first.get("sops").filter(|block| !block.is_null()).ok_or(ErrorKind::NotEncrypted)?;
        if format == Format::Yaml {
            first.refuse_duplicate_keys()?;
        }
        if let Some(other) = documents.iter().find(|root| !root.is_null() && !matches!(root.content, Content::Map(_))) {
            return Err(other.not_a_map());
        }
        Ok(Self { metadata: Metadata::read(block)?, documents, format })
    }

    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// The documents as they stand in the file.
    pub fn documents(&self) -> &[Node] {
        &self.documents
    }

    /// The values of all documents, merged as Helm merges them. Nothing is returned unless the MAC is right.
    pub fn decrypt(&self, key: &DataKey) -> Result<Map, Error> {
        self.decrypt_documents(key).map(merged)
    }

    /// The values of each of [`Self::documents`]. Nothing is returned unless the MAC is right.
    pub fn decrypt_documents(&self, key: &DataKey) -> Result<Vec<Map>, Error> {
        let cipher = Cipher::new(key);
        let (mut walk, mut values) = self.walk(Some(&cipher), false)?;
        let stored = self.metadata.mac.as_deref().ok_or(ErrorKind::MacMismatch)?;
        let stored = Sealed::parse(stored).and_then(|mac| cipher.open(&mac, self.metadata.last_modified.as_bytes()));
        let Ok(Some(Scalar::Text(stored))) = stored else { return Err(ErrorKind::MacUnreadable.into()) };
        let is_right = |walk: Walk<'_>| {
            let computed = hex::encode_upper(walk.mac.finish());
            constant_time::verify_slices_are_equal(computed.as_bytes(), stored.expose()).is_ok()
        };
        // Up to 3.13.1 sops hashed clear JSON integers as floats, which differs only above 2^53.
        if self.format == Format::Json && walk.saw_inexact_integer {
            if is_right(walk) {
                return Ok(values);
            }
            // Two copies of a large file's values would double the peak memory.
            drop(values);
            (walk, values) = self.walk(Some(&cipher), true)?;
        }
        if is_right(walk) { Ok(values) } else { Err(ErrorKind::MacMismatch.into()) }
    }

    /// Decrypts an object that an API server has stored, and so has rewritten beyond what a MAC survives.
    /// Each value is still bound to its path, but removed values and swaps between list items go unnoticed.
    pub fn decrypt_stored_object_without_verifying_mac(&self, key: &DataKey) -> Result<Map, Error> {
        Ok(merged(self.walk(Some(&Cipher::new(key)), false)?.1))
    }

    /// The faults that show without a key: clear or damaged values in encrypted positions, and a missing MAC.
    pub fn faults_without_key(&self) -> Vec<Error> {
        let mut faults = self.walk(None, false).map_or_else(|error| vec![error], |(walk, _)| walk.faults);
        if self.metadata.mac.as_deref().is_none_or(|mac| Sealed::parse(mac).is_err()) {
            let line = self.documents[0].get("sops").map_or(1, |block| block.line);
            faults.push(ErrorKind::Metadata("`mac` is missing or damaged".into()).at(line));
        }
        faults
    }

    /// The file's structure, with ciphertext in place of each encrypted value.
    pub fn shape(&self) -> Result<Map, Error> {
        Ok(merged(self.walk(None, false)?.1))
    }

    fn walk<'a>(&'a self, cipher: Option<&'a Cipher>, integers_as_floats: bool) -> Result<(Walk<'a>, Vec<Map>), Error> {
        let mut walk = Walk {
            metadata: &self.metadata,
            cipher,
            integers_as_floats,
            mac: digest::Context::new(&digest::SHA512),
            path: Vec::new(),
            pattern_time: Duration::ZERO,
            saw_inexact_integer: false,
            faults: Vec::new(),
        };
        if self.metadata.mac_only_encrypted {
            walk.mac.update(digest::digest(&digest::SHA256, b"sops").as_ref());
        }
        let mut documents = Vec::new();
        for document in &self.documents {
            documents.push(walk.map(document.entries().iter().filter(|entry| &*entry.key != "sops"), false)?);
        }
        Ok((walk, documents))
    }
}

fn merged(documents: Vec<Map>) -> Map {
    let merge = |mut all: Map, values: Map| {
        Value::merge_maps(&mut all, values);
        all
    };
    documents.into_iter().reduce(merge).unwrap_or_default()
}

struct Walk<'a> {
    metadata: &'a Metadata,
    /// Without one, the walk only collects `faults`.
    cipher: Option<&'a Cipher>,
    integers_as_floats: bool,
    mac: digest::Context,
    /// Each key from the root, followed by a colon. Lists add nothing.
    path: Vec<u8>,
    pattern_time: Duration,
    saw_inexact_integer: bool,
    faults: Vec<Error>,
}

impl Walk<'_> {
    fn map<'e>(&mut self, entries: impl Iterator<Item = &'e Entry>, selected: bool) -> Result<Map, Error> {
        let mut map = Map::new();
        for entry in entries {
            let parent_len = self.path.len();
            self.path.extend_from_slice(entry.key.as_bytes());
            self.path.push(b':');
            if self.path.len() > limits::PATH_BYTES {
                let limit = format!("the keys that lead to a value are longer than {} KiB", limits::PATH_BYTES >> 10);
                return Err(ErrorKind::Limit(limit).at(entry.line));
            }
            match self.entry(entry, true, selected)? {
                Some(value) => entry.insert_into(&mut map, value)?,
                // `type` is not authenticated. A comment is never a map's value, so someone has edited it.
                None => return Err(self.fault(entry.line, "it is marked as a comment")),
            }
            self.path.truncate(parent_len);
        }
        Ok(map)
    }

    /// `None` is an encrypted comment.
    fn entry(&mut self, entry: &Entry, in_map: bool, inherited: bool) -> Result<Option<Value>, Error> {
        let selector = &self.metadata.selector;
        let selected =
            inherited || selector.matches(entry, in_map, &mut self.pattern_time).map_err(|kind| kind.at(entry.line))?;
        let value = match &entry.value.content {
            Content::Map(entries) => Value::Map(self.map(entries.iter(), selected)?),
            Content::List(items) => {
                let values = items.iter().filter_map(|item| self.entry(item, false, selected).transpose());
                Value::List(values.collect::<Result<_, _>>()?)
            }
            Content::Scalar(Scalar::Null) => Value::Null,
            Content::Scalar(_) if selected == selector.match_encrypts => return self.encrypted_leaf(&entry.value),
            Content::Scalar(scalar) => self.clear_leaf(scalar).map_err(|kind| kind.at(entry.value.line))?,
        };
        Ok(Some(value))
    }

    fn clear_leaf(&mut self, scalar: &Scalar) -> Result<Value, ErrorKind> {
        let rounded;
        let scalar = match scalar {
            Scalar::Int(value) if value.unsigned_abs() > 1 << 53 => {
                self.saw_inexact_integer = true;
                rounded = Scalar::Float(*value as f64);
                if self.integers_as_floats { &rounded } else { scalar }
            }
            _ => scalar,
        };
        if !self.metadata.mac_only_encrypted {
            scalar.write_mac_bytes(|bytes| self.mac.update(bytes));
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
        let opened = sealed.and_then(|sealed| cipher.open(&sealed, &self.path));
        let Some(scalar) = opened.map_err(|cause| self.fault(node.line, cause))? else { return Ok(None) };
        scalar.write_mac_bytes(|bytes| self.mac.update(bytes));
        scalar.to_value().map(Some).map_err(|kind| kind.at(node.line))
    }

    fn fault(&self, line: u32, cause: &'static str) -> Error {
        let path = String::from_utf8_lossy(&self.path);
        let path = path.trim_end_matches(':').chars().take(200).map(|c| if c == ':' { '.' } else { c });
        ErrorKind::Value { path: format!("{:?}", path.collect::<String>()), cause }.at(line)
    }
}
