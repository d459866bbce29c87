//! What a SOPS file shows without a key, and how its recipients have changed.

use std::collections::BTreeSet;

use document::leaves::for_each_leaf;
use sops::keys::Keyring;
use sops::{EncryptedFile, ErrorKind};
use values::pipeline::ValuesFile;

use super::change::{DataKey, RecipientChange};
use crate::keys::recipients::{Recipients, metadata_of, recipients};

pub(super) struct Envelope {
    file: EncryptedFile,
    recipients: Recipients,
    /// The file's encrypted values and wrapped keys.
    pub ciphertexts: BTreeSet<String>,
}

impl Envelope {
    /// `None` for a file that is not encrypted.
    pub fn of(file: &ValuesFile) -> Option<Self> {
        let file = file.parse_encrypted().ok()?;
        let mut ciphertexts = BTreeSet::new();
        for root in file
            .documents()
            .iter()
            .filter_map(|root| root.to_map().ok())
        {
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
            recipients: recipients(&metadata_of(&file)),
            ciphertexts,
            file,
        })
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
        let Ok(key) = keyring.data_key(self.file.metadata()).await else {
            return DataKey::Unknown;
        };
        match old.file.decrypt(&key) {
            Ok(_) => DataKey::Kept,
            Err(error) if matches!(error.kind, ErrorKind::NotValuesInside(_)) => DataKey::Kept,
            Err(_) => DataKey::New,
        }
    }
}
