//! The variables of a Kustomization's `postBuild`.

use document::{SecretText, Value};
use sops::keys::Keyring;

use crate::manifests::Manifest;
use crate::manifests::entries::read_entries;
use crate::manifests::inventory::Inventory;
use crate::manifests::variables::Variables;

/// `None` if Flux would substitute nothing.
pub(super) async fn variables(
    kustomization: &Manifest,
    inventory: &Inventory,
    keyring: &Keyring,
) -> Option<Variables> {
    let mut variables = Variables::default();
    let without_newlines = |text: &str| SecretText::from(text.replace('\n', ""));
    for reference in kustomization.list(&["spec", "postBuild", "substituteFrom"]) {
        let object = inventory
            .referent(kustomization, reference)
            .and_then(|id| inventory.find(&id));
        let Some(object) = object else {
            let is_optional = reference.get("optional") == Some(&Value::Bool(true));
            if !is_optional {
                variables.is_incomplete = true;
            }
            continue;
        };
        let Ok(entries) = read_entries(object, keyring).await else {
            // The object cannot be decrypted, but its entries still override those of earlier
            // objects.
            for name in object.entry_names() {
                variables.values.remove(name);
            }
            variables.is_incomplete = true;
            continue;
        };
        let is_secret = object.kind() == "Secret" || object.holds_secrets();
        for (name, content) in entries {
            if is_secret {
                variables.secret.insert(name.clone());
            }
            variables.values.insert(
                name,
                without_newlines(SecretText::from_bytes_lossy(content.expose()).expose()),
            );
        }
    }
    // What a Kustomization above has put into this one can be secret, or unknown.
    let inherited = kustomization
        .origin
        .as_ref()
        .and_then(|origin| origin.applier.variables.as_ref());
    let inherited_secrets: Vec<&SecretText> = inherited
        .iter()
        .flat_map(|above| {
            above
                .secret
                .iter()
                .filter_map(|name| above.values.get(name))
        })
        .collect();
    let inline = kustomization
        .value(&["spec", "postBuild", "substitute"])
        .and_then(Value::as_map);
    for (name, value) in inline.into_iter().flatten() {
        let text = value
            .expose_str()
            .map_or_else(|| value.expose_json().to_string(), str::to_owned);
        if text.contains("${") && kustomization.require_resolved().is_err() {
            variables.values.remove(name);
            variables.is_incomplete = true;
            continue;
        }
        if inherited_secrets
            .iter()
            .any(|secret| text.contains(secret.expose()))
        {
            variables.secret.insert(name.clone());
        }
        variables
            .values
            .insert(name.clone(), without_newlines(&text));
    }
    let is_forced =
        kustomization.text(&["spec", "postBuild", "substituteStrategy"]) == Some("Always");
    let may_have_any = variables.is_incomplete || !variables.values.is_empty();
    if is_forced || may_have_any {
        Some(variables)
    } else {
        None
    }
}
