//! An encrypted file: its metadata, and its values once the MAC is verified.

use aws_lc_rs::constant_time;
use bytes::Bytes;
use document::{Content, Format, Map, Node, Scalar, Value};

use crate::cipher::{Cipher, Sealed};
use crate::selector::Selector;
use crate::walk::Walk;
use crate::{DataKey, Error, ErrorKind, Metadata, flat};

const DOTENV: &str = "dotenv";
const INI: &str = "INI";

pub struct EncryptedFile {
    documents: Vec<Node>,
    format: Format,
    metadata: Metadata,
    /// sops's binary format: the key `data` holds a whole file.
    is_binary: bool,
}

impl EncryptedFile {
    /// Reads a file in the format that sops takes it for by its name. sops writes its binary format
    /// for any extension that it does not know, unless it is told the format; so there the content
    /// decides.
    pub fn parse_named(file: impl Into<Bytes>, name: &str) -> Result<Self, Error> {
        let file = file.into();
        let has_known_extension = [".yaml", ".yml", ".json"]
            .iter()
            .any(|extension| name.ends_with(extension));
        if !has_known_extension && let Ok(json) = Self::parse(file.clone(), Format::Json) {
            return Ok(Self {
                is_binary: json.binary_content().is_some(),
                ..json
            });
        }
        Self::parse(file, Format::of_path(name))
    }

    /// As [`Self::parse_named`], and also reads dotenv and INI, which a Kustomization decrypts.
    pub fn parse_any_format(file: Bytes, name: &str) -> Result<Self, Error> {
        let format = match Self::parse_named(file.clone(), name) {
            Err(Error {
                kind: ErrorKind::OtherFormat(format),
                ..
            }) => format,
            outcome => return outcome,
        };
        let text = document::decode_text(&file)?;
        let root = match format {
            DOTENV => flat::read_dotenv(text.expose())?,
            _ => flat::read_ini(text.expose())?,
        };
        Ok(Self {
            metadata: Metadata::read(root.get("sops").ok_or(ErrorKind::NotEncrypted)?)?,
            documents: vec![root],
            format: Format::Yaml,
            is_binary: false,
        })
    }

    pub fn parse(file: impl Into<Bytes>, format: Format) -> Result<Self, Error> {
        let file = file.into();
        Self::parse_documents(&file, format).map_err(|error| match error.kind {
            ErrorKind::NotEncrypted | ErrorKind::Syntax(_) => {
                other_format(&file).map_or(error, |name| ErrorKind::OtherFormat(name).into())
            }
            _ => error,
        })
    }

    fn parse_documents(file: &Bytes, format: Format) -> Result<Self, Error> {
        let documents = document::parse_encrypted(file, format)?;
        let first = documents.first().ok_or(ErrorKind::NotEncrypted)?;
        let block = first
            .get("sops")
            .filter(|block| !block.is_null())
            .ok_or(ErrorKind::NotEncrypted)?;
        if format == Format::Yaml {
            first.refuse_duplicate_keys()?;
        }
        if let Some(other) = documents
            .iter()
            .find(|root| !root.is_null() && !matches!(root.content, Content::Map(_)))
        {
            return Err(other.not_a_map());
        }
        Ok(Self {
            metadata: Metadata::read(block)?,
            documents,
            format,
            is_binary: false,
        })
    }

    /// The value of `data`, if that is a string and the only key beside `sops`.
    fn binary_content(&self) -> Option<&str> {
        let root = &self.documents[0];
        // It has only `data` and `sops`.
        if root.entries().len() != 2 {
            return None;
        }
        root.get("data")?.expose_str()
    }

    /// Whether comments mark the values that are encrypted, or those that are not.
    pub fn is_selected_by_comments(&self) -> bool {
        self.metadata.selector.goes_by_comments()
    }

    /// For a manifest that has lost its comments in a build. As in Flux 2.10, the values' form
    /// stands in for them.
    pub fn without_comments(mut self) -> Self {
        if self.is_selected_by_comments() {
            self.metadata.selector = Selector::by_envelope();
        }
        self
    }

    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// The documents as they stand in the file.
    pub fn documents(&self) -> &[Node] {
        &self.documents
    }

    /// The values of all documents, merged as Helm merges them. Nothing is returned unless the MAC
    /// is right.
    pub fn decrypt(&self, key: &DataKey) -> Result<Map, Error> {
        self.decrypt_documents(key).map(merged)
    }

    /// The values of each of [`Self::documents`]. Nothing is returned unless the MAC is right.
    pub fn decrypt_documents(&self, key: &DataKey) -> Result<Vec<Map>, Error> {
        let documents = self.decrypt_and_verify(key)?;
        match self.binary_content() {
            Some(content) if self.is_binary => Ok(vec![values_inside(content, key)?]),
            _ => Ok(documents),
        }
    }

    /// Checks the MAC, whatever the file holds.
    pub fn verify(&self, key: &DataKey) -> Result<(), Error> {
        self.decrypt_and_verify(key).map(drop)
    }

    fn decrypt_and_verify(&self, key: &DataKey) -> Result<Vec<Map>, Error> {
        let cipher = Cipher::new(key);
        let (mut walk, mut values) = self.walk(Some(&cipher), false)?;
        let stored = self.metadata.mac.as_deref().ok_or(ErrorKind::MacMismatch)?;
        let stored = Sealed::parse(stored)
            .and_then(|mac| cipher.open(mac, self.metadata.last_modified.as_bytes()));
        let Ok(Some(Scalar::Text(stored))) = stored else {
            return Err(ErrorKind::MacUnreadable.into());
        };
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
        if is_right(walk) {
            Ok(values)
        } else {
            Err(ErrorKind::MacMismatch.into())
        }
    }

    /// Decrypts an object that an API server has stored, and so has rewritten beyond what a MAC
    /// survives. Each value is still bound to its path, but removed values and swaps between list
    /// items go unnoticed.
    pub fn decrypt_stored_object_without_verifying_mac(&self, key: &DataKey) -> Result<Map, Error> {
        Ok(merged(self.walk(Some(&Cipher::new(key)), false)?.1))
    }

    /// Each document as kustomize-controller reads it, which checks no MAC. Without a key,
    /// ciphertext stands in place of each encrypted value.
    pub fn documents_without_verifying_mac(
        &self,
        key: Option<&DataKey>,
    ) -> Result<Vec<Map>, Error> {
        let cipher = key.map(Cipher::new);
        Ok(self.walk(cipher.as_ref(), false)?.1)
    }

    /// The faults that show without a key: clear or damaged values in encrypted positions, and a
    /// missing MAC.
    pub fn faults_without_key(&self) -> Vec<Error> {
        let mut faults = self
            .walk(None, false)
            .map_or_else(|error| vec![error], |(walk, _)| walk.faults);
        if self
            .metadata
            .mac
            .as_deref()
            .is_none_or(|mac| Sealed::parse(mac).is_err())
        {
            let line = self.documents[0].get("sops").map_or(1, |block| block.line);
            faults.push(ErrorKind::Metadata("`mac` is missing or damaged".into()).at(line));
        }
        faults
    }

    /// The file's structure, with ciphertext in place of each encrypted value. The binary format
    /// shows none.
    pub fn shape(&self) -> Result<Map, Error> {
        if self.is_binary {
            return Ok(Map::new());
        }
        Ok(merged(self.walk(None, false)?.1))
    }

    fn walk<'a>(
        &'a self,
        cipher: Option<&'a Cipher>,
        integers_as_floats: bool,
    ) -> Result<(Walk<'a>, Vec<Map>), Error> {
        let mut walk = Walk::new(&self.metadata, cipher, integers_as_floats);
        let documents = self
            .documents
            .iter()
            .map(|document| walk.document(document))
            .collect::<Result<_, _>>()?;
        Ok((walk, documents))
    }
}

/// Reads the file that the binary format holds, as Helm would. Its bytes count, which need not be
/// UTF-8.
fn values_inside(content: &str, key: &DataKey) -> Result<Map, Error> {
    let parsed =
        match Sealed::parse(content).and_then(|sealed| Cipher::new(key).open(sealed, b"data:")) {
            Ok(Some(Scalar::Text(bytes))) => document::parse_plain_values(bytes.expose()),
            // A selector can leave `data` in clear text.
            _ => document::parse_plain_values(content.as_bytes()),
        };
    parsed.map_err(|error| match error.kind {
        ErrorKind::Limit(_) | ErrorKind::NotFinite => error.kind.into(),
        // Here even the keys are secret, so the parser's own words are left out.
        _ => ErrorKind::NotValuesInside(
            error
                .line
                .map(|line| format!(" (its line {line})"))
                .unwrap_or_default(),
        )
        .into(),
    })
}

/// Recognises the two formats of sops that cannot hold values, by how they spell its metadata.
fn other_format(file: &[u8]) -> Option<&'static str> {
    let text = document::decode_text(file).ok()?;
    text.expose()
        .lines()
        .find_map(|line| match line.trim_end() {
            "[sops]" => Some(INI),
            line if line.starts_with("sops_mac=") => Some(DOTENV),
            _ => None,
        })
}

fn merged(documents: Vec<Map>) -> Map {
    let merge = |mut all: Map, values: Map| {
        Value::merge_maps(&mut all, values);
        all
    };
    documents.into_iter().reduce(merge).unwrap_or_default()
}
