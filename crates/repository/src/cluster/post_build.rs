//! The variables of a Kustomization's `postBuild`.

use std::collections::BTreeSet;

use document::{Map, SecretText, Value};
use sops::keys::Keyring;

use crate::manifests::Manifest;
use crate::manifests::entries::{as_sops_file, read_entry};
use crate::manifests::inventory::Inventory;
use crate::manifests::origin::Origin;
use crate::manifests::variables::{Secrecy, Variable, Variables};

const SUBSTITUTE: [&str; 3] = ["spec", "postBuild", "substitute"];

/// `None` if Flux would substitute nothing.
pub(super) async fn variables(
    kustomization: &Manifest,
    inventory: &Inventory,
    keyring: &Keyring,
) -> Option<Variables> {
    let mut variables = Variables::default();
    for reference in kustomization.list(&["spec", "postBuild", "substituteFrom"]) {
        let id = inventory.referent(kustomization, reference);
        let Some(object) = id.as_ref().and_then(|id| inventory.find(id)) else {
            if reference.get("optional") == Some(&Value::Bool(true)) {
                variables.lacks_optional_object = true;
            } else {
                variables.is_incomplete = true;
                variables.absent_object = variables.absent_object.or(id);
            }
            continue;
        };
        for name in object.entry_names() {
            let mut variable = from_entry(object, name, keyring).await;
            variable.holders.extend(id.clone());
            variables.by_name.insert(name.clone(), variable);
        }
    }
    let inline = kustomization.value(&SUBSTITUTE).and_then(Value::as_map);
    for (name, value) in inline.into_iter().flatten() {
        let text = value
            .expose_str()
            .map_or_else(|| value.expose_json().to_string(), str::to_owned);
        let path = [&SUBSTITUTE[..], &[name]].concat();
        let variable = written_in(kustomization, &path, &text);
        variables.by_name.insert(name.clone(), variable);
    }
    let is_forced =
        kustomization.text(&["spec", "postBuild", "substituteStrategy"]) == Some("Always");
    let substitutes = is_forced || variables.is_incomplete || !variables.by_name.is_empty();
    let has_gaps = inherit_unresolved(kustomization, &mut variables);
    if !substitutes {
        // Only the gaps are ours to see. Any other `${` is text.
        variables.is_incomplete = true;
    }
    (substitutes || has_gaps).then_some(variables)
}

/// The fields whose text can turn up in a Kustomization's objects other than through a variable.
pub(super) fn shaping_fields(kustomization: &Manifest) -> Map {
    let spec = kustomization.value(&["spec"]).and_then(Value::as_map);
    let mut fields = spec.cloned().unwrap_or_default();
    fields.remove("postBuild");
    fields
}

/// A variable of the Kustomization above, whose value is not at hand, is still as written in this
/// one's patches, and so turns up in its objects. Returns whether there is any.
fn inherit_unresolved(kustomization: &Manifest, variables: &mut Variables) -> bool {
    let Some(origin) = &kustomization.origin else {
        return false;
    };
    let shaping = document::emit::yaml(&shaping_fields(kustomization));
    let mut has_gaps = false;
    for name in &origin.unresolved {
        if !shaping.expose().contains(&format!("${{{name}")) {
            continue;
        }
        has_gaps = true;
        match origin.variables().find(|(used, _)| *used == name) {
            Some((_, sealed)) => _ = variables.by_name.insert(name.clone(), sealed.clone()),
            None => variables.is_incomplete = true,
        }
    }
    has_gaps
}

async fn from_entry(object: &Manifest, name: &str, keyring: &Keyring) -> Variable {
    let section = if object.value(&["stringData", name]).is_some() {
        "stringData"
    } else {
        "data"
    };
    let as_written = object.text(&[section, name]).unwrap_or_default();
    let stored = object.entry(name).ok().flatten();
    let needs_key = object.is_encrypted() || stored.as_ref().and_then(as_sops_file).is_some();
    let content = if needs_key {
        read_entry(object, name, keyring).await.ok().flatten()
    } else {
        stored.clone()
    };
    let text = content.as_ref().or(stored.as_ref());
    let text = text.map(|content| SecretText::from_bytes_lossy(content.expose()));
    let text = text.as_ref().map_or(as_written, SecretText::expose);
    let mut variable = written_in(object, &[section, name], text);
    if variable.secrecy == Secrecy::Public && (needs_key || object.kind() == "Secret") {
        variable.secrecy = Secrecy::Secret;
    }
    variable
}

/// The variable whose value is `text`, which `holder` has at `path`.
fn written_in(holder: &Manifest, path: &[&str], text: &str) -> Variable {
    let mut value = text.replace('\n', "");
    let above: Vec<(&String, &Variable)> =
        holder.origin.iter().flat_map(Origin::variables).collect();
    let is_secret =
        holder.holds_secrets() && holder.without_secrets().value(path) != holder.value(path);
    let origin = holder.origin.as_ref();
    let has_gap = origin.is_some_and(|origin| !origin.unresolved.is_empty()) && text.contains("${");
    let mut holders = BTreeSet::new();
    for (name, variable) in above {
        let is_gap = has_gap && variable.secrecy == Secrecy::Sealed && text.contains(name);
        if is_gap {
            value += variable.value.expose();
        }
        if is_gap || (is_secret && variable.secrecy == Secrecy::Secret) {
            holders.extend(variable.holders.iter().cloned());
        }
    }
    let secrecy = if has_gap || sops::looks_encrypted(text) {
        Secrecy::Sealed
    } else if is_secret {
        Secrecy::Secret
    } else {
        Secrecy::Public
    };
    Variable {
        value: value.into(),
        secrecy,
        holders,
    }
}

/// The first name that Flux refuses, and with it the whole Kustomization.
pub(super) fn invalid_name(variables: &Variables) -> Option<&String> {
    variables.by_name.keys().find(|name| {
        name.starts_with(|c: char| c.is_ascii_digit())
            || name.contains(|c: char| !c.is_ascii_alphanumeric() && c != '_')
    })
}
