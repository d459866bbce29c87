//! Decrypts, resolves and merges a release's files. All files or none.

use bytes::Bytes;
use document::leaves::any_text;
use document::{Map, Value};
use sops::keys::Keyring;
use sops::{DataKey, EncryptedFile};

use crate::references::Resolver;
use crate::{Error, Stage};

/// What the values of all files may weigh together.
const MERGED_BYTES: usize = 128 << 20;

#[derive(Clone)]
pub struct ValuesFile {
    /// As the user wrote it.
    pub name: String,
    pub content: Bytes,
}

enum Parsed {
    Encrypted(Box<EncryptedFile>),
    Plain(Map),
}

impl ValuesFile {
    pub fn parse_encrypted(&self) -> Result<EncryptedFile, sops::Error> {
        EncryptedFile::parse_named(self.content.clone(), &self.name)
    }

    /// Reads a file that has no `sops` block. Ciphertext in it would be deployed as it is, so it is
    /// refused.
    pub fn parse_plain(&self) -> Result<Map, Error> {
        let values =
            document::parse_plain_values(&self.content).map_err(|error| self.error(error))?;
        self.refuse_manifest(&values)?;
        if any_text(&values, sops::looks_encrypted) {
            let message = "it holds ENC[...] values but no `sops` block; restore the file from Git";
            return Err(Stage::Decryption.error(message).in_file(&self.name));
        }
        Ok(values)
    }

    /// As [`Self::parse_plain`], for a file of `valuesFilesPlain`.
    pub fn parse_listed_as_plain(&self) -> Result<Map, Error> {
        match self.parse_encrypted() {
            Err(error) if error.kind.may_be_plain_values() => self.parse_plain(),
            _ => {
                let message =
                    "it is a SOPS file; list it in valuesFilesEncrypted, not in valuesFilesPlain";
                Err(Stage::Decryption.error(message).in_file(&self.name))
            }
        }
    }

    /// Decrypts what [`Self::parse_encrypted`] gave, and refuses content that is not meant as
    /// values.
    pub fn decrypt(&self, encrypted: &EncryptedFile, key: &DataKey) -> Result<Map, Error> {
        let mut merged = Map::new();
        for document in encrypted
            .decrypt_documents(key)
            .map_err(|error| self.error(error))?
        {
            self.refuse_manifest(&document)?;
            if document
                .get("sops")
                .and_then(|block| block.get("mac"))
                .is_some()
            {
                let message = "it was encrypted twice, so its values would stay ciphertext; run `sops decrypt` on it once";
                return Err(Stage::Decryption.error(message).in_file(&self.name));
            }
            Value::merge_maps(&mut merged, document);
        }
        Ok(merged)
    }

    /// As values, a Secret's manifest sets nothing that a chart reads, and the chart would run on
    /// its defaults.
    pub fn refuse_manifest(&self, document: &Map) -> Result<(), Error> {
        let text = |key: &str| document.get(key).and_then(Value::expose_str);
        let is_object = text("apiVersion").is_some()
            && document.get("metadata").and_then(Value::as_map).is_some();
        match text("kind") {
            Some(kind @ ("Secret" | "ConfigMap" | "SopsSecret")) if is_object => {
                let message = format!(
                    "it is a Kubernetes {kind} manifest, not a values file; encrypt the values themselves, or have a \
                     Kustomization apply it and name it in valuesFrom"
                );
                Err(Stage::Decryption.error(message).in_file(&self.name))
            }
            _ => Ok(()),
        }
    }

    pub fn error(&self, error: sops::Error) -> Error {
        Error::from_sops(Stage::Decryption, &self.name, error)
    }

    /// Parsing a large file takes long enough to stall other tenants' tasks.
    async fn off_runtime<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let file = self.clone();
        let outcome = crate::budget::compute(&self.content, move || work(&file)).await;
        outcome.ok_or_else(|| {
            Stage::Decryption
                .error("the file could not be processed")
                .in_file(&self.name)
        })?
    }

    fn parse(&self, may_be_plain: bool) -> Result<Parsed, Error> {
        match self.parse_encrypted() {
            Ok(encrypted) => Ok(Parsed::Encrypted(Box::new(encrypted))),
            Err(error) if may_be_plain && error.kind.may_be_plain_values() => {
                self.parse_plain().map(Parsed::Plain)
            }
            Err(error) => Err(self.error(error)),
        }
    }

    async fn read(&self, keyring: &Keyring, may_be_plain: bool) -> Result<Map, Error> {
        let encrypted = match self
            .off_runtime(move |file| file.parse(may_be_plain))
            .await?
        {
            Parsed::Encrypted(encrypted) => encrypted,
            Parsed::Plain(values) => return Ok(values),
        };
        let key = keyring
            .data_key(encrypted.metadata())
            .await
            .map_err(|error| self.error(error))?;
        self.off_runtime(move |file| file.decrypt(&encrypted, &key))
            .await
    }
}

/// Merges the files of `valuesFilesPlain`, `valuesFilesEncrypted` and `valuesReferences`, in order.
pub async fn merge_files(
    plain: &[ValuesFile],
    encrypted: &[ValuesFile],
    referencing: Option<(&[ValuesFile], &mut Resolver)>,
    keyring: &Keyring,
) -> Result<Map, Error> {
    let mut merged = Map::new();
    let mut weight = 0;
    let mut add = |file: &ValuesFile, values: Map| {
        weight += values
            .iter()
            .map(|(key, value)| key.len() + value.memory_size())
            .sum::<usize>();
        Value::merge_maps(&mut merged, values);
        let limit = || {
            format!(
                "limit exceeded: the files' values take more than {} MiB of memory",
                MERGED_BYTES >> 20
            )
        };
        if weight > MERGED_BYTES {
            Err(Stage::Values.error(limit()).in_file(&file.name))
        } else {
            Ok(())
        }
    };
    for file in plain {
        add(
            file,
            file.off_runtime(ValuesFile::parse_listed_as_plain).await?,
        )?;
    }
    for file in encrypted {
        add(file, file.read(keyring, false).await?)?;
    }
    if let Some((files, resolver)) = referencing {
        for file in files {
            let mut values = file.read(keyring, true).await?;
            resolver
                .resolve_values(&mut values)
                .await
                .map_err(|error| error.in_file(&file.name))?;
            add(file, values)?;
        }
    }
    Ok(merged)
}
