//! What a SOPS file shows without a key, and how its recipients have changed.

use std::collections::BTreeSet;

use document::leaves::for_each_leaf;
use document::{Map, Value};
use sops::EncryptedFile;
use sops::keys::Keyring;
use values::pipeline::ValuesFile;

use super::change::{DataKey, RecipientChange};
use crate::keys::recipients::{Recipients, metadata_of, recipients};
use crate::manifests::sops_file;

pub(super) struct Envelope {
    /// There is at least one.
    parts: Vec<EncryptedFile>,
    recipients: Recipients,
    /// The file's encrypted values and wrapped keys.
    pub ciphertexts: BTreeSet<String>,
}

impl Envelope {
    /// `None` for a file that is not encrypted.
    pub fn of(file: &ValuesFile) -> Option<Self> {
        let parts = sops_file::parts(file);
        let parts: Vec<EncryptedFile> = parts
            .iter()
            .filter_map(|part| sops_file::parse(part).ok())
            .collect();
        parts.first()?;
        let mut ciphertexts = BTreeSet::new();
        let roots = parts.iter().flat_map(EncryptedFile::documents);
        for root in roots.filter_map(|root| root.to_map().ok()) {
            for_each_leaf(&root, &mut |path, leaf| {
                let Some(text) = leaf.expose_str() else {
                    return;
                };
                let is_wrapped_key = path.starts_with("sops.") && path.ends_with(".enc");
                if is_wrapped_key || text.starts_with("ENC[") {
                    ciphertexts.insert(text.to_owned());
                }
            });
        }
        Some(Self {
            recipients: parts
                .iter()
                .flat_map(|part| recipients(&metadata_of(part)))
                .collect(),
            ciphertexts,
            parts,
        })
    }

    /// Its content, with ciphertext in place of each secret.
    pub fn sealed(&self) -> Map {
        let parts = self.parts.iter();
        joined(
            parts
                .flat_map(|part| {
                    part.documents_without_verifying_mac(None)
                        .unwrap_or_default()
                })
                .collect(),
        )
    }

    /// Its content, if a key opens it.
    pub async fn opened(&self, keyring: &Keyring) -> Option<Map> {
        let mut documents = Vec::new();
        for part in &self.parts {
            let key = keyring.data_key(part.metadata()).await.ok()?;
            documents.extend(part.documents_without_verifying_mac(Some(&key)).ok()?);
        }
        Some(joined(documents))
    }

    /// Two files that share a ciphertext have the same data key.
    pub fn shares_ciphertext_with(&self, other: &Self) -> bool {
        !self.ciphertexts.is_disjoint(&other.ciphertexts)
    }

    /// `None` if both versions of the file have the same recipients.
    pub async fn recipient_change(&self, old: &Self, keyring: &Keyring) -> Option<RecipientChange> {
        if self.recipients == old.recipients {
            return None;
        }
        Some(RecipientChange {
            removed: old
                .recipients
                .difference(&self.recipients)
                .cloned()
                .collect(),
            added: self
                .recipients
                .difference(&old.recipients)
                .cloned()
                .collect(),
            data_key: self.data_key_since(old, keyring).await,
        })
    }

    async fn data_key_since(&self, old: &Self, keyring: &Keyring) -> DataKey {
        if self.shares_ciphertext_with(old) {
            return DataKey::Kept;
        }
        // Either the file was rotated, or each of its values was changed.
        let Ok(key) = keyring.data_key(self.parts[0].metadata()).await else {
            return DataKey::Unknown;
        };
        match old.parts[0].verify(&key) {
            Ok(()) => DataKey::Kept,
            Err(_) => DataKey::New,
        }
    }
}

/// Several documents stand under their numbers. A name could be encrypted.
fn joined(mut documents: Vec<Map>) -> Map {
    documents.retain(|document| !document.is_empty());
    if documents.len() == 1 {
        return documents.remove(0);
    }
    let numbered = documents.into_iter().zip(1..);
    numbered
        .map(|(document, number)| (format!("document-{number}"), Value::Map(document)))
        .collect()
}
