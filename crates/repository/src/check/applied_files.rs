//! The checks of each file that a Kustomization reads, and that is encrypted or should be.

use std::path::Path;

use document::{Dialect, ErrorKind, Format, Value};
use sops::EncryptedFile;
use values::Stage;
use values::pipeline::ValuesFile;

use super::file::FileChecker;
use super::lines::metadata_line;
use crate::finding::{Code, Severity};
use crate::keys::recipients::by_rules;
use crate::manifests::applier::Role;
use crate::manifests::{self, Manifest, ciphertext, sops_file};
use crate::workspace::UsedFile;

/// Whether a file's name says that it is encrypted, as `db.sops.yaml` does.
pub(super) fn is_named_as_encrypted(name: &str) -> bool {
    let file_name = name.rsplit('/').next().unwrap_or(name);
    let mut suffixes = file_name.trim_start_matches('.').split('.').skip(1);
    suffixes.any(|suffix| ["sops", "enc", "encrypted"].contains(&suffix))
}

pub(super) async fn check_applied_file(used: &UsedFile, checker: &mut FileChecker<'_>) {
    if !sops_file::has_ciphertext(&used.file) {
        return check_plaintext(used, &used.file, checker);
    }
    for part in sops_file::parts(&used.file) {
        match sops_file::parse(&part) {
            Ok(encrypted) => {
                check_decryption(used, &encrypted, checker);
                // A listed file has been verified with its release.
                if used.listed_by.is_empty() {
                    checker.check_recipients(&part, &encrypted);
                    checker.verify(&part, &encrypted).await;
                }
            }
            Err(_) if !sops_file::has_ciphertext(&part) => check_plaintext(used, &part, checker),
            Err(error) => check_unreadable(&part, error, checker),
        }
    }
}

/// A file that only quotes ciphertext, such as a script in a ConfigMap, is no SOPS file.
fn check_unreadable(part: &ValuesFile, mut error: sops::Error, checker: &mut FileChecker<'_>) {
    let text = String::from_utf8_lossy(&part.content);
    let has_sealed_value = text.lines().any(|line| {
        let value = line
            .split_once([':', '='])
            .map(|(_, value)| value.trim_matches([' ', '"', ',']));
        value.is_some_and(|value| ciphertext::first_in(value) == Some(value))
    });
    let objects = manifests::parse(part).unwrap_or_default();
    let embeds_a_file = |object: &Manifest| {
        document::leaves::any_text(&object.fields, |text| {
            text.contains('\n') && sops::looks_encrypted(text)
        })
    };
    // Ciphertext in a HelmRelease is reported with that.
    let is_explained = objects
        .iter()
        .any(|one| one.kind() == "HelmRelease" || embeds_a_file(one));
    if error.kind == ErrorKind::NotEncrypted {
        if !has_sealed_value || is_explained {
            return;
        }
        error.kind = ErrorKind::Metadata("it has ciphertext, but no `sops` block".into());
    }
    checker
        .report
        .add(Severity::Error, Code::DamagedFile, part.error(error));
}

fn check_plaintext(used: &UsedFile, part: &ValuesFile, checker: &mut FileChecker<'_>) {
    let roles = || used.builds.iter().map(|(_, input)| &input.role);
    let is_generator_input = roles().any(|role| matches!(role.generator(), Some(("Secret", _))));
    let text = String::from_utf8_lossy(&part.content);
    let has_content = text
        .lines()
        .any(|line| !["", "---"].contains(&line.trim()) && !line.trim().starts_with('#'));
    let secret_line = if is_generator_input {
        (has_content && !text.contains("${")).then_some(1)
    } else {
        clear_secret_line(part)
    };
    let is_whole_file = part.content == used.file.content;
    let is_marked = is_whole_file && has_content && is_named_as_encrypted(&part.name);
    if !used.listed_by.is_empty() || (secret_line.is_none() && !is_marked) {
        return;
    }
    let has_rule = !by_rules(Path::new(&part.name))
        .unwrap_or_default()
        .is_empty();
    let is_beside_sops = used
        .builds
        .iter()
        .any(|(applier, _)| applier.key_secret.is_some());
    let (severity, cause) = match (is_marked, has_rule) {
        (true, _) => (
            Severity::Error,
            "its name says that it is encrypted, but it is plaintext",
        ),
        (_, true) => (
            Severity::Error,
            "it holds a Secret's data in plaintext, though .sops.yaml has a rule for it",
        ),
        _ if is_beside_sops => (Severity::Warning, "it holds a Secret's data in plaintext"),
        _ => return,
    };
    let message =
        format!("{cause}; encrypt it with `sops encrypt --in-place`, and change what Git has seen");
    let error = values::Error {
        line: secret_line,
        ..Stage::File.error(message).in_file(&part.name)
    };
    checker.report.add(severity, Code::NotEncrypted, error);
}

/// The line of the first entry of a Secret that is neither empty nor filled in by a variable.
fn clear_secret_line(part: &ValuesFile) -> Option<u32> {
    let may_have_secret =
        document::decode_text(&part.content).is_ok_and(|text| text.expose().contains("Secret"));
    if !may_have_secret {
        return None;
    }
    let documents = document::parse(&part.content, Format::Yaml, Dialect::Helm).ok()?;
    let secrets = documents
        .iter()
        .filter(|root| root.get("kind").and_then(|kind| kind.expose_str()) == Some("Secret"));
    let sections =
        secrets.flat_map(|secret| ["data", "stringData"].map(|section| secret.get(section)));
    let mut entries = sections.flatten().flat_map(|section| section.entries());
    let clear = entries.find(|entry| {
        let text = entry.value.expose_str();
        text.is_some_and(|text| !text.is_empty() && !text.contains("${"))
    });
    clear.map(|entry| entry.line)
}

/// Whether each Kustomization that reads the file also decrypts it.
fn check_decryption(used: &UsedFile, encrypted: &EncryptedFile, checker: &mut FileChecker<'_>) {
    let objects = manifests::parse(&used.file).unwrap_or_default();
    let is_meant_to_stay =
        |object: &Manifest| object.kind() == "SopsSecret" || !object.is_decrypted_by_flux();
    if objects.iter().any(is_meant_to_stay) {
        return;
    }
    let is_yaml_map = !used.file.content.starts_with(b"{")
        && objects.iter().any(|object| {
            object
                .value(&["data"])
                .and_then(Value::expose_str)
                .is_none()
        });
    for (applier, input) in &used.builds {
        let (severity, message) = match &input.role {
            Role::ConfigMapFile { .. } => (
                Severity::Warning,
                "Flux decrypts a generated file only in a Secret, so the ConfigMap gets ciphertext; use a secretGenerator".into(),
            ),
            _ if !applier.decrypts => {
                let kustomization = applier.kustomization.as_ref().map(ToString::to_string);
                let kustomization = kustomization.unwrap_or_default();
                (Severity::Error, format!("{kustomization} applies this file, and has no decryption; add that"))
            }
            Role::SecretFile { key, .. } if is_yaml_map && !has_structured_format(key) => (
                Severity::Error,
                format!("Flux cannot write this YAML file to the entry {key}; give the entry a name that ends in .yaml"),
            ),
            _ => continue,
        };
        let error = values::Error {
            line: metadata_line(encrypted),
            ..Stage::File.error(message).in_file(&used.file.name)
        };
        checker.report.add(severity, Code::Ciphertext, error);
    }
}

/// Flux tells the format that it writes an entry in from the entry's name.
fn has_structured_format(key: &str) -> bool {
    [
        ".yaml",
        ".yml",
        ".json",
        ".env",
        ".ini",
        ".dockerconfigjson",
    ]
    .iter()
    .any(|ending| key.ends_with(ending))
}
