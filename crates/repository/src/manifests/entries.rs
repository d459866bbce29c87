//! The entries of a Secret or ConfigMap, as they are once a Kustomization has decrypted and applied
//! it.

use std::collections::BTreeMap;

use anyhow::Result;
use document::{Map, SecretBytes, SecretText, Value};
use sops::EncryptedFile;
use sops::keys::Keyring;

use super::manifest::{Manifest, decrypt_without_mac};

/// What an encrypted dotenv file's metadata starts with.
const FLAT_METADATA: &str = "sops_";

pub async fn read_entries(
    manifest: &Manifest,
    keyring: &Keyring,
) -> Result<BTreeMap<String, SecretBytes>> {
    let manifest = manifest.decrypted_as_flux_does(keyring).await?;
    let mut entries = BTreeMap::new();
    for name in manifest.entry_names() {
        if let Some(content) = manifest.entry(name)? {
            entries.insert(name.clone(), content);
        }
    }
    if manifest.kind() == "Secret"
        && manifest.is_decrypted_by_flux()
        && entries.contains_key("sops_mac")
    {
        return Ok(decrypt_env_file(&entries, keyring)
            .await
            .map_err(|error| manifest.decryption_error(error))?);
    }
    Ok(entries)
}

/// One entry, which in a Secret may be a whole SOPS file, as from a secretGenerator.
pub async fn read_entry(
    manifest: &Manifest,
    key: &str,
    keyring: &Keyring,
) -> Result<Option<SecretBytes>> {
    let Some(content) = read_entries(manifest, keyring).await?.remove(key) else {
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

/// kustomize makes an entry of each line of an encrypted dotenv file, its metadata included.
async fn decrypt_env_file(
    entries: &BTreeMap<String, SecretBytes>,
    keyring: &Keyring,
) -> Result<BTreeMap<String, SecretBytes>, sops::Error> {
    let mut file = Map::new();
    let mut metadata = Value::Null;
    for (name, content) in entries {
        let text = SecretText::from_bytes_lossy(content.expose());
        match name.strip_prefix(FLAT_METADATA) {
            Some(path) => {
                let field = path.split("__").fold(&mut metadata, child);
                *field = text.expose().replace("\\n", "\n").as_str().into();
            }
            None => _ = file.insert(name.clone(), Value::Text(text)),
        }
    }
    file.insert("sops".into(), metadata);
    let values = decrypt_without_mac(&file, keyring).await?;
    let as_entry = |(name, value): (&String, &Value)| {
        Some((
            name.clone(),
            value.expose_str()?.replace('\n', "\\n").as_bytes().into(),
        ))
    };
    Ok(values.iter().filter_map(as_entry).collect())
}

/// Makes the child that a step such as `list_0` or `map_enc` names.
fn child<'a>(parent: &'a mut Value, step: &str) -> &'a mut Value {
    let index = step
        .strip_prefix("list_")
        .and_then(|index| index.parse::<u8>().ok())
        .map(usize::from);
    if *parent == Value::Null {
        *parent = if index.is_some() {
            Value::List(Vec::new())
        } else {
            Value::Map(Map::new())
        };
    }
    match (parent, index) {
        (Value::List(items), Some(index)) => {
            items.resize(items.len().max(index + 1), Value::Null);
            &mut items[index]
        }
        (Value::Map(map), _) => map
            .entry(step.trim_start_matches("map_").to_owned())
            .or_insert(Value::Null),
        (other, _) => other,
    }
}
