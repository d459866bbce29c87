//! The entries of a Secret or ConfigMap, as they are once a Kustomization has decrypted and applied
//! it.

use anyhow::Result;
use document::{SecretBytes, Value};
use sops::EncryptedFile;
use sops::keys::Keyring;

use super::manifest::Manifest;

/// A built manifest has been decrypted already. One that was given as it is, is decrypted here.
pub async fn opened(manifest: &Manifest, keyring: &Keyring) -> Result<Manifest, values::Error> {
    manifest.require_resolved()?;
    if manifest.origin.is_some() {
        return Ok(manifest.clone());
    }
    manifest.decrypted_without_mac(keyring).await
}

/// One entry, which in a Secret may be a whole SOPS file, as from a secretGenerator.
pub async fn read_entry(
    manifest: &Manifest,
    key: &str,
    keyring: &Keyring,
) -> Result<Option<SecretBytes>> {
    let Some(content) = opened(manifest, keyring).await?.entry(key)? else {
        return Ok(None);
    };
    let is_decrypted = manifest.kind() == "Secret" && manifest.is_decrypted_by_flux();
    if !is_decrypted {
        return Ok(Some(content));
    }
    let Some(encrypted) = as_sops_file(&content) else {
        return Ok(Some(content));
    };
    let data_key = keyring
        .data_key(encrypted.metadata())
        .await
        .map_err(|error| manifest.decryption_error(error))?;
    let values = encrypted
        .decrypt_stored_object_without_verifying_mac(&data_key)
        .map_err(|error| manifest.decryption_error(error))?;
    // In its binary format, sops keeps the whole file as one string.
    let is_binary = content.expose().starts_with(b"{") && values.len() == 1;
    if is_binary && let Some(whole) = values.get("data").and_then(Value::expose_str) {
        return Ok(Some(whole.as_bytes().into()));
    }
    Ok(Some(
        document::emit::yaml(&values).expose().as_bytes().into(),
    ))
}

pub fn as_sops_file(content: &SecretBytes) -> Option<EncryptedFile> {
    EncryptedFile::parse(content.expose().to_vec(), document::Format::Yaml).ok()
}
