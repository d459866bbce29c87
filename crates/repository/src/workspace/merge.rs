//! A release's values, from the files and manifests of a working copy.

use std::collections::BTreeMap;

use anyhow::Result;
use document::{Map, SecretText, Value};
use services::Settings;
use values::mask::Mask;
use values::pipeline::merge_files;

use super::listed_files::ListedFiles;
use super::loaded::Workspace;
use super::release::Release;
use crate::keys::{Keys, warn_of_leases};
use crate::manifests::entries::read_entry;
use crate::slow;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Placeholders {
    Resolve,
    Keep,
}

impl Placeholders {
    pub fn resolve_if(is_wanted: bool) -> Self {
        if is_wanted { Self::Resolve } else { Self::Keep }
    }
}

pub struct Merged {
    pub values: Map,
    pub mask: Mask,
    pub warnings: Vec<String>,
    /// The entries of `valuesFrom` that are not optional, and not among the manifests.
    pub missing: Vec<values::Error>,
}

impl Workspace {
    /// Our files, `valuesFrom` and `values`.
    pub async fn merge(
        &self,
        release: &Release,
        files: &ListedFiles,
        keys: &Keys,
        placeholders: Placeholders,
    ) -> Result<Merged> {
        for file in &files.referencing {
            release.require_decryption(file)?;
        }
        let (from_files, mut mask) =
            if placeholders == Placeholders::Resolve && !files.referencing.is_empty() {
                self.resolve_files(release, files, keys).await?
            } else {
                (self.decrypt_files(files, keys).await?, Mask::default())
            };
        let public = merge_files(&files.plain, &[], None, &keys.keyring).await?;
        mask.add_changed_values(&from_files, &public);
        release.manifest.add_secrets_to(&mut mask);
        let entries = self.read_values_from(release, keys, &mut mask).await?;
        let composed = release::compose(&release.object, from_files, entries, &mut mask)?;
        let not_found = |(index, label): &(usize, String)| {
            let message =
                format!("valuesFrom {label} is not among the manifests; add its file with -f");
            release
                .manifest
                .error_at(&["spec", "valuesFrom", &index.to_string()], message)
        };
        let missing = composed.missing.iter().map(not_found).collect();
        Ok(Merged {
            values: composed.values,
            mask,
            warnings: composed.warnings,
            missing,
        })
    }

    /// The values, and a mask of what the secret manager returned.
    async fn resolve_files(
        &self,
        release: &Release,
        files: &ListedFiles,
        keys: &Keys,
    ) -> Result<(Map, Mask)> {
        let has_environment = std::env::var_os("AVP_TYPE").is_some();
        let settings = if has_environment {
            None
        } else {
            self.reference_settings(release, keys).await?
        };
        let mut resolver = keys.resolver(settings);
        let resolving = merge_files(
            &files.plain,
            &files.encrypted,
            Some((&files.referencing, &mut resolver)),
            &keys.keyring,
        );
        let merged = slow(self.options.console, "resolving", resolving).await;
        warn_of_leases(&resolver, self.options.console);
        Ok((merged?, resolver.fetched))
    }

    async fn decrypt_files(&self, files: &ListedFiles, keys: &Keys) -> Result<Map> {
        let decrypting = merge_files(&files.plain, &files.encrypted, None, &keys.keyring);
        let mut values = slow(self.options.console, "decrypting", decrypting).await?;
        for file in &files.referencing {
            let more = match file.parse_encrypted() {
                Ok(_) => merge_files(&[], std::slice::from_ref(file), None, &keys.keyring).await?,
                Err(_) => file.parse_plain()?,
            };
            Value::merge_maps(&mut values, more);
        }
        Ok(values)
    }

    async fn read_values_from(
        &self,
        release: &Release,
        keys: &Keys,
        mask: &mut Mask,
    ) -> Result<BTreeMap<usize, release::Entry>> {
        let mut entries = BTreeMap::new();
        for (index, reference) in release::other_entries(&release.object) {
            let Some(manifest) =
                self.find(&reference.kind, release.object.namespace(), &reference.name)
            else {
                continue;
            };
            manifest.add_secrets_to(mask);
            if let Some(content) = read_entry(manifest, reference.key(), &keys.keyring).await? {
                let is_secret = reference.kind == "Secret"
                    || manifest.is_encrypted()
                    || manifest.holds_secrets();
                entries.insert(index, release::Entry { content, is_secret });
            }
        }
        Ok(entries)
    }

    async fn reference_settings(&self, release: &Release, keys: &Keys) -> Result<Option<Settings>> {
        let named = release
            .object
            .spec
            .values_references
            .as_ref()
            .map(|references| &references.secret_ref.name);
        let Some(secret) =
            named.and_then(|name| self.find("Secret", release.object.namespace(), name))
        else {
            return Ok(None);
        };
        let secret = secret.decrypted(&keys.keyring).await?;
        let read = |name: &String| {
            let text =
                SecretText::from_bytes_lossy(secret.entry(name)?.unwrap_or_default().expose());
            Ok((
                name.clone(),
                text.expose().trim_end_matches(['\r', '\n']).into(),
            ))
        };
        secret
            .entry_names()
            .map(read)
            .collect::<Result<_>>()
            .map(Some)
    }
}
