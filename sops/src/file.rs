//! An encrypted file: its metadata, and its values once the MAC is verified.

use aws_lc_rs::constant_time;
use bytes::Bytes;

use crate::cipher::{Cipher, Sealed};
use crate::document::{self, Content, Format, Node, Scalar};
use crate::walk::Walk;
use crate::{DataKey, Error, ErrorKind, Map, Metadata, Value};

pub struct EncryptedFile {
    documents: Vec<Node>,
    format: Format,
    metadata: Metadata,
}

impl EncryptedFile {
    pub fn parse(file: impl Into<Bytes>, format: Format) -> Result<Self, Error> {
        let documents = document::parse_encrypted(&file.into(), format)?;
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
        let stored = Sealed::parse(stored).and_then(|mac| cipher.open(mac, self.metadata.last_modified.as_bytes()));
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
        let mut walk = Walk::new(&self.metadata, cipher, integers_as_floats);
        let documents = self.documents.iter().map(|document| walk.document(document)).collect::<Result<_, _>>()?;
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
