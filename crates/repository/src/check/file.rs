//! The checks of one listed file.

use std::path::Path;

use document::{ErrorKind, Map, Value};
use values::pipeline::ValuesFile;
use values::{Stage, references};

use super::lines::with_placeholder_line;
use super::report::Report;
use crate::finding::{Code, Severity};
use crate::keys::Keys;
use crate::keys::recipients::{by_rules, metadata_of, recipients};
use crate::manifests::origin::descend;

pub(super) struct FileChecker<'a> {
    pub keys: &'a Keys,
    pub needs_keys: bool,
    pub report: &'a mut Report,
}

impl FileChecker<'_> {
    /// Adds the file's structure to `shape`. Returns whether its values could be read.
    pub async fn check(&mut self, file: &ValuesFile, may_be_plain: bool, shape: &mut Map) -> bool {
        let (structure, values) = match file.parse_encrypted() {
            Ok(encrypted) => {
                let structure = encrypted.shape().unwrap_or_default();
                if let Err(error) = file.refuse_manifest(&structure) {
                    self.report.add(Severity::Error, Code::NotValues, error);
                    return false;
                }
                self.check_recipients(file, &encrypted);
                (structure, self.verify(file, &encrypted).await)
            }
            Err(error) if may_be_plain && error.kind.may_be_plain_values() => {
                let values =
                    file.parse_plain().map_err(|error| self.report.add(Severity::Error, Code::Syntax, error)).ok();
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
        for fault in
            references::check_syntax(values.as_ref().unwrap_or(&structure)).into_iter().filter(|_| may_be_plain)
        {
            self.report.add(Severity::Error, Code::Placeholder, with_placeholder_line(file, fault));
        }
        Value::merge_maps(shape, structure);
        values.is_some()
    }

    async fn verify(&mut self, file: &ValuesFile, encrypted: &sops::EncryptedFile) -> Option<Map> {
        let faults = encrypted.faults_without_key();
        if !faults.is_empty() {
            faults.into_iter().for_each(|fault| self.report.add(Severity::Error, Code::DamagedFile, file.error(fault)));
            return None;
        }
        let at_metadata = |mut error: sops::Error| {
            error.line = error.line.or(encrypted.documents()[0]
                .entries()
                .iter()
                .find(|entry| &*entry.key == "sops")
                .map(|entry| entry.line));
            file.error(error)
        };
        let key = self.keys.keyring.data_key(encrypted.metadata()).await.map_err(|error| {
            self.report.locked_files += 1;
            if self.needs_keys {
                self.report.add(Severity::Error, Code::NoKey, at_metadata(error));
            }
        });
        let key = key.ok()?;
        if let Err(error) = encrypted.decrypt(&key)
            && !matches!(error.kind, ErrorKind::NotValuesInside(_))
        {
            self.report.add(Severity::Error, Code::Mac, at_metadata(error));
            return None;
        }
        self.report.verified_files += 1;
        file.decrypt(encrypted, &key).map_err(|error| self.report.add(Severity::Error, Code::NotValues, error)).ok()
    }

    fn check_recipients(&mut self, file: &ValuesFile, encrypted: &sops::EncryptedFile) {
        let actual = recipients(&metadata_of(encrypted));
        let rules = by_rules(Path::new(&file.name));
        let Some((_, wanted)) = rules.first() else { return };
        if rules.iter().any(|(_, wanted)| *wanted == actual) {
            return;
        }
        let lacking = wanted.difference(&actual).map(|recipient| format!("lacks {recipient}"));
        let surplus = actual.difference(wanted).map(|recipient| format!("still has {recipient}"));
        let differences: Vec<String> = lacking.chain(surplus).collect();
        let remedy = if actual.is_subset(wanted) {
            "run `sops updatekeys` on it"
        } else {
            // `updatekeys` keeps the data key, which a removed key can read from an old commit.
            "run `sops updatekeys` and then `sops rotate --in-place` on it, and only then change its secrets"
        };
        let message = format!("its recipients differ from .sops.yaml: it {}; {remedy}", differences.join(", and "));
        let line = encrypted.documents().first().and_then(|root| descend(root, &["sops"]).ok()).map(|(_, line)| line);
        self.report.add(
            Severity::Warning,
            Code::Recipients,
            values::Error { line, ..Stage::File.error(message).in_file(&file.name) },
        );
    }
}
