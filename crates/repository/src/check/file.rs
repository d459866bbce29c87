//! The checks of one SOPS file.

use std::path::Path;

use document::{ErrorKind, Map, Value};
use values::pipeline::ValuesFile;
use values::{Stage, references};

use super::lines::{metadata_line, with_placeholder_line};
use super::report::Report;
use crate::finding::{Code, Severity};
use crate::keys::Keys;
use crate::keys::recipients::{by_rules, metadata_of, recipients};

pub(super) struct FileChecker<'a> {
    pub keys: &'a Keys,
    pub needs_keys: bool,
    pub report: &'a mut Report,
}

impl FileChecker<'_> {
    /// Adds the file's structure to `shape`. Returns whether its values could be read.
    /// Only a file with placeholders may be unencrypted.
    pub async fn check(
        &mut self,
        file: &ValuesFile,
        has_placeholders: bool,
        shape: &mut Map,
    ) -> bool {
        let (structure, values) = match file.parse_encrypted() {
            Ok(encrypted) => {
                let structure = encrypted.shape().unwrap_or_default();
                if let Err(error) = file.refuse_manifest(&structure) {
                    self.report.add(Severity::Error, Code::NotValues, error);
                    return false;
                }
                self.check_recipients(file, &encrypted);
                let key = self.verify(file, &encrypted).await;
                let values = key.and_then(|key| {
                    let values = file.decrypt(&encrypted, &key);
                    values
                        .map_err(|error| self.report.add(Severity::Error, Code::NotValues, error))
                        .ok()
                });
                (structure, values)
            }
            Err(error) if has_placeholders && error.kind.may_be_plain_values() => {
                let values = file
                    .parse_plain()
                    .map_err(|error| self.report.add(Severity::Error, Code::Syntax, error))
                    .ok();
                (values.clone().unwrap_or_default(), values)
            }
            Err(error) => {
                let code = match error.kind {
                    ErrorKind::NotEncrypted => Code::NotEncrypted,
                    ErrorKind::OtherFormat(_) => Code::NotValues,
                    _ => Code::DamagedFile,
                };
                self.report.add(Severity::Error, code, file.error(error));
                return false;
            }
        };
        if has_placeholders {
            for fault in references::check_syntax(values.as_ref().unwrap_or(&structure)) {
                self.report.add(
                    Severity::Error,
                    Code::Placeholder,
                    with_placeholder_line(file, fault),
                );
            }
        }
        Value::merge_maps(shape, structure);
        values.is_some()
    }

    /// The file's data key, if a key opens it and its MAC is right.
    pub async fn verify(
        &mut self,
        file: &ValuesFile,
        encrypted: &sops::EncryptedFile,
    ) -> Option<sops::DataKey> {
        let faults = encrypted.faults_without_key();
        if !faults.is_empty() {
            for fault in faults {
                self.report
                    .add(Severity::Error, Code::DamagedFile, file.error(fault));
            }
            return None;
        }
        let at_metadata = |mut error: sops::Error| {
            error.line = error.line.or(metadata_line(encrypted));
            file.error(error)
        };
        let key = match self.keys.keyring.data_key(encrypted.metadata()).await {
            Ok(key) => key,
            Err(error) => {
                self.report.locked_files.insert(file.name.clone());
                if self.needs_keys {
                    self.report
                        .add(Severity::Error, Code::NoKey, at_metadata(error));
                }
                return None;
            }
        };
        if let Err(error) = encrypted.verify(&key) {
            self.report
                .add(Severity::Error, Code::Mac, at_metadata(error));
            return None;
        }
        self.report.verified_files.insert(file.name.clone());
        Some(key)
    }

    pub fn check_recipients(&mut self, file: &ValuesFile, encrypted: &sops::EncryptedFile) {
        let actual = recipients(&metadata_of(encrypted));
        let rules = by_rules(Path::new(&file.name)).unwrap_or_else(|mut error| {
            error.message = format!(
                "no file's recipients can be compared with it: {}",
                error.message
            );
            self.report.add(Severity::Warning, Code::Recipients, error);
            Vec::new()
        });
        let Some((_, wanted)) = rules.first() else {
            return;
        };
        if rules.iter().any(|(_, wanted)| *wanted == actual) {
            return;
        }
        let lacking = wanted
            .difference(&actual)
            .map(|recipient| format!("lacks {recipient}"));
        let surplus = actual
            .difference(wanted)
            .map(|recipient| format!("still has {recipient}"));
        let differences: Vec<String> = lacking.chain(surplus).collect();
        let remedy = if actual.is_subset(wanted) {
            "run `sops updatekeys` on it"
        } else {
            // `updatekeys` keeps the data key, which a removed key can read from an old commit.
            "run `sops updatekeys` and then `sops rotate --in-place` on it, and only then change its secrets"
        };
        let message = format!(
            "its recipients differ from .sops.yaml: it {}; {remedy}",
            differences.join(", and ")
        );
        let line = metadata_line(encrypted);
        self.report.add(
            Severity::Warning,
            Code::Recipients,
            values::Error {
                line,
                ..Stage::File.error(message).in_file(&file.name)
            },
        );
    }
}
