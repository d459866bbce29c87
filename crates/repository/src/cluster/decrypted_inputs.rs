//! Flux decrypts patches and env files before kustomize reads them. One that no key opens here goes
//! into the build with ciphertext for its values.

use std::collections::HashSet;

use document::{Map, SecretText, Value};
use sops::keys::Keyring;
use values::Cause;

use super::folder::read;
use crate::checkout::Checkout;
use crate::manifests::applier::{Applier, LockedInput, Role};
use crate::manifests::{ciphertext, sops_file};

/// The content to build with, by the file's name in the artifact. Notes the secrets, and the files
/// that stay locked, in `applier`.
pub(super) async fn decrypt_inputs(
    applier: &mut Applier,
    checkout: &Checkout,
    keyring: &Keyring,
) -> Result<Vec<(String, SecretText)>, values::Error> {
    let mut replacements = Vec::new();
    let mut seen = HashSet::new();
    for input in &applier.inputs {
        let is_decrypted = matches!(input.role, Role::Patch | Role::SecretEnv { .. });
        if !applier.decrypts || !is_decrypted || !seen.insert(&input.name) {
            continue;
        }
        let file = read(checkout, &input.name)?;
        if !sops_file::has_ciphertext(&file) {
            continue;
        }
        let fail = |error| file.error(error);
        let encrypted = sops_file::parse(&file).map_err(fail)?;
        if let Some(fault) = encrypted.faults_without_key().into_iter().next() {
            return Err(fail(fault));
        }
        let mut documents = encrypted
            .documents_without_verifying_mac(None)
            .map_err(fail)?;
        documents
            .iter_mut()
            .flat_map(Map::values_mut)
            .for_each(remove_encrypted_comments);
        match keyring.data_key(encrypted.metadata()).await.map_err(fail) {
            Ok(key) => {
                let plain = encrypted
                    .documents_without_verifying_mac(Some(&key))
                    .map_err(fail)?;
                for (plain, sealed) in plain.iter().zip(&documents) {
                    applier.secrets.add_changed_values(plain, sealed);
                }
                documents = plain;
            }
            Err(error) if error.cause == Cause::NoKey => applier.locked.push(LockedInput {
                ciphertexts: documents.iter().flat_map(ciphertext::in_values).collect(),
                error,
            }),
            Err(error) => return Err(error),
        }
        let content = match input.role {
            Role::Patch => as_yaml(&documents),
            _ => as_dotenv(&documents),
        };
        replacements.push((input.name.clone(), content));
    }
    Ok(replacements)
}

/// sops makes an item of a comment in a list.
fn remove_encrypted_comments(value: &mut Value) {
    match value {
        Value::Map(map) => map.values_mut().for_each(remove_encrypted_comments),
        Value::List(items) => {
            items.retain(|item| !item.expose_str().is_some_and(ciphertext::is_comment));
            items.iter_mut().for_each(remove_encrypted_comments);
        }
        _ => {}
    }
}

pub(super) fn as_yaml(documents: &[Map]) -> SecretText {
    let mut text = String::new();
    for document in documents {
        text += "---\n";
        text += document::emit::yaml(document).expose();
    }
    text.into()
}

fn as_dotenv(documents: &[Map]) -> SecretText {
    let mut text = String::new();
    for (name, value) in documents.iter().flatten() {
        let value = value.expose_str().unwrap_or_default().replace('\n', "\\n");
        text += &format!("{name}={value}\n");
    }
    text.into()
}
