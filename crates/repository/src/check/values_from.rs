//! The checks of `valuesFrom`. None needs a key.

use api::ValuesFrom;
use api::names::VALUES_SECRET_SUFFIX;
use document::{Map, Value};
use values::layers::{Layer, hidden_paths};

use super::admission::{Admission, MissingEntry};
use super::report::Report;
use crate::finding::{Code, Severity};
use crate::manifests::entries::as_sops_file;
use crate::manifests::{Manifest, ciphertext};
use crate::workspace::{Release, Workspace};

fn at_entry(release: &Release, index: usize, message: String) -> values::Error {
    release
        .manifest
        .error_at(&["spec", "valuesFrom", &index.to_string()], message)
}

pub(super) fn check_our_entry(
    workspace: &Workspace,
    admission: &Admission,
    release: &Release,
    report: &mut Report,
) {
    let object = &release.object;
    let entries = &object.spec.values_from;
    let wanted = format!("`{{kind: Secret, name: {}}}`", object.values_secret_name());
    // A name prefix or suffix renames the HelmRelease, but not our entry in it.
    let is_orphan = |entry: &ValuesFrom| {
        let Some(owner) = entry.name.strip_suffix(VALUES_SECRET_SUFFIX) else {
            return false;
        };
        if entry.kind != "Secret" || owner.contains("${") {
            return false;
        }
        let owner_exists = workspace
            .find("HelmRelease", object.namespace(), owner)
            .is_some();
        !owner_exists && object.name().contains(owner)
    };
    if let Some(index) = entries.iter().position(is_orphan) {
        let message = format!(
            "the HelmRelease is named {}, so no Secret has this name; write {wanted}, as a prefix or suffix does not reach it",
            object.name()
        );
        report.add(
            Severity::Error,
            Code::ValuesFrom,
            at_entry(release, index, message),
        );
        return;
    }
    if object.has_our_reference() {
        return;
    }
    if entries.iter().any(|entry| object.is_our_secret(entry)) {
        let message =
            format!("the cluster will reject this; valuesFrom must have exactly {wanted}");
        report.add(
            Severity::Error,
            Code::Field,
            release.manifest.error_at(&["spec", "valuesFrom"], message),
        );
        return;
    }
    let (severity, remedy) = match admission.of_missing_entry(object) {
        MissingEntry::Added => return,
        MissingEntry::Refused => (
            Severity::Error,
            "add it, or the cluster rejects this and its Kustomization fails",
        ),
        MissingEntry::Unknown if object.spec.is_from_annotation => (
            Severity::Warning,
            "add it, unless the cluster uses helm delivery",
        ),
        MissingEntry::Unknown => (
            Severity::Notice,
            "add it, unless the cluster serves MutatingAdmissionPolicy or uses helm delivery",
        ),
    };
    let message = format!("valuesFrom lacks {wanted}; {remedy}");
    report.add(
        severity,
        Code::ValuesFrom,
        release.manifest.error_at(&["spec", "valuesFrom"], message),
    );
}

/// Finds an entry that is still encrypted when helm-controller reads it.
pub(super) fn check_ciphertext(workspace: &Workspace, release: &Release, report: &mut Report) {
    for (index, reference) in release::other_entries(&release.object) {
        let Some(object) =
            workspace.find(&reference.kind, release.object.namespace(), &reference.name)
        else {
            continue;
        };
        let Some(text) = entry_text(object, reference) else {
            continue;
        };
        let is_locked = object.is_encrypted() || object.is_locked();
        let is_decrypted =
            object.is_decrypted_by_flux() && (is_locked || object.kind() == "Secret");
        if !is_decrypted && ciphertext::first_in(&text).is_some() {
            let remedy = if object.is_decrypted_by_flux() {
                "Flux decrypts a generated file only in a Secret"
            } else {
                "its Kustomization has no decryption"
            };
            let message = format!(
                "{} {} would reach the chart as ciphertext: {remedy}; list the file in valuesFilesEncrypted",
                reference.kind, reference.name
            );
            report.add(
                Severity::Error,
                Code::Ciphertext,
                at_entry(release, index, message),
            );
        }
    }
}

fn entry_text(object: &Manifest, reference: &ValuesFrom) -> Option<String> {
    let as_written = || object.text(&["data", reference.key()]).map(str::to_owned);
    let entry = object.entry(reference.key()).ok().flatten();
    entry
        .map(|content| String::from_utf8_lossy(content.expose()).into_owned())
        .or_else(as_written)
}

/// Finds an entry after ours that overrides what the files set. `shape` is their structure.
pub(super) fn check_hiding(
    workspace: &Workspace,
    release: &Release,
    shape: &Map,
    report: &mut Report,
) {
    let ours = release
        .object
        .spec
        .values_from
        .iter()
        .rposition(|entry| release.object.is_our_reference(entry));
    for (index, reference) in
        release::other_entries(&release.object).filter(|(index, _)| Some(*index) > ours)
    {
        let object = workspace.find(&reference.kind, release.object.namespace(), &reference.name);
        let Some(content) = object.and_then(|object| object.entry(reference.key()).ok()?) else {
            continue;
        };
        let mut later = Map::new();
        match as_sops_file(&content) {
            Some(encrypted) => Value::merge_maps(&mut later, encrypted.shape().unwrap_or_default()),
            None => {
                let target_path = api::non_empty(&reference.target_path).map(str::to_owned);
                let layer = Layer {
                    label: String::new(),
                    content,
                    target_path,
                    literal: reference.literal,
                };
                // What cannot be read hides nothing, and rendering reports it.
                let _ = layer.apply(&mut later);
            }
        }
        let hidden = hidden_paths(shape, &later);
        if !hidden.is_empty() {
            let message = format!(
                "{} {} comes after the encrypted files, and hides what they set at {}; put our entry after it",
                reference.kind,
                reference.name,
                hidden[..hidden.len().min(10)].join(", ")
            );
            report.add(
                Severity::Warning,
                Code::HiddenValue,
                at_entry(release, index, message),
            );
        }
    }
}
