//! Named settings, from the environment or from a Secret.

use std::collections::BTreeMap;

use crate::CacheKey;
use crate::Error;
use document::{Content, Dialect, Format};
use document::{SecretBytes, SecretText};

#[derive(Clone, Default)]
pub struct Settings {
    values: BTreeMap<String, SecretText>,
    /// They are the process's own, so they may name files and any address. A tenant's may not.
    pub trusted: bool,
}

impl Settings {
    pub fn from_environment() -> Self {
        let pairs = std::env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        Self {
            trusted: true,
            ..pairs.map(|(name, value)| (name, value.into())).collect()
        }
    }

    /// Reads the top-level scalars of a YAML or JSON map. Numbers are refused: their spelling would
    /// be lost.
    pub fn from_document(entry: &str, text: &SecretText) -> Result<Self, Error> {
        let documents = document::parse(text.expose().as_bytes(), Format::Yaml, Dialect::Sops);
        let root = documents
            .ok()
            .and_then(|documents| documents.into_iter().next());
        let root = root.filter(|root| matches!(root.content, Content::Map(_)));
        let root = root.ok_or_else(|| Error::new(format!("{entry} is not a YAML or JSON map")))?;
        let read = |field: &document::Entry| match &field.value.content {
            Content::Scalar(document::Scalar::Bool(value)) => {
                Some(Ok((field.key.to_string(), value.to_string().into())))
            }
            Content::Scalar(document::Scalar::Int(_) | document::Scalar::Float(_)) => {
                Some(Err(Error::new(format!(
                    "{entry}: line {} holds a number; put it in quotes",
                    field.line
                ))))
            }
            _ => Some(Ok((
                field.key.to_string(),
                field.value.expose_str()?.into(),
            ))),
        };
        root.entries().iter().filter_map(read).collect()
    }

    /// Flux reads a Secret's entries with Go's JSON package, which matches names in any case.
    pub fn with_lowercase_names(self) -> Self {
        let values = self.values.into_iter();
        Self {
            values: values
                .map(|(name, value)| (name.to_lowercase(), value))
                .collect(),
            ..self
        }
    }

    /// An empty setting counts as absent.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.values
            .get(name)
            .map(SecretText::expose)
            .filter(|value| !value.is_empty())
    }

    pub fn require(&self, name: &str) -> Result<&str, Error> {
        self.get(name)
            .ok_or_else(|| Error::new(format!("the setting {name} is missing")))
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.values.insert(name.to_owned(), value.into());
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.values.keys().map(String::as_str)
    }

    /// The trimmed text of the file that a setting names.
    pub fn file(&self, name: &str) -> Result<Option<SecretText>, Error> {
        Ok(self
            .binary_file(name)?
            .map(|bytes| SecretText::from_bytes_lossy(bytes.expose().trim_ascii())))
    }

    pub fn binary_file(&self, name: &str) -> Result<Option<SecretBytes>, Error> {
        let Some(path) = self.get(name) else {
            return Ok(None);
        };
        if !self.trusted {
            return Err(Error::new(format!(
                "{name} names a file, which a tenant's settings may not; remove it"
            )));
        }
        let bytes = std::fs::read(path)
            .map_err(|error| Error::new(format!("{name}: cannot read {path}: {error}")))?;
        Ok(Some(bytes.into()))
    }

    /// Stands for all the settings in a cache key.
    pub fn fingerprint(&self) -> String {
        let parts = self
            .values
            .iter()
            .flat_map(|(name, value)| [name.as_str(), value.expose()]);
        CacheKey::of(parts.chain([if self.trusted { "own" } else { "tenant" }])).to_hex()
    }
}

impl FromIterator<(String, SecretText)> for Settings {
    fn from_iter<T: IntoIterator<Item = (String, SecretText)>>(pairs: T) -> Self {
        Self {
            values: pairs.into_iter().collect(),
            trusted: false,
        }
    }
}
