//! Makes an encrypted values file from the entries of a Secret's manifest.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use api::ValuesFrom;
use document::{Dialect, Format, Map, SecretText};
use values::layers::Layer;
use values::mask::Mask;
use values::pipeline::ValuesFile;

use super::draft::{FileChange, Step};
use super::written::{Kustomization, folder_of, name_in_repository};
use crate::checkout::join;
use crate::keys::recipients::{metadata_of, recipients, rules_for};
use crate::manifests::Manifest;
use crate::programs;
use crate::workspace::Workspace;

/// The files that have been made, by their names. Releases that read the same get one file.
#[derive(Default)]
pub(super) struct SecretFiles(BTreeMap<String, Made>);

struct Made {
    /// The Secret's own file.
    origin: String,
    values: Map,
    ciphertext: String,
}

impl SecretFiles {
    /// Adds the file for these entries of `valuesFrom` to `step`, and returns its name.
    pub fn make(
        &mut self,
        workspace: &Workspace,
        secret: &Manifest,
        entries: &[&ValuesFrom],
        step: &mut Step,
    ) -> Result<String> {
        ensure!(
            !secret.is_locked(),
            "the Secret {} can be converted only with its key",
            secret.name()
        );
        let origin = secret
            .origin
            .as_ref()
            .context("no Kustomization applies its Secret")?;
        let secret_file = name_in_repository(workspace, &origin.file)?;
        let values = values_of(secret, entries)?;
        let is_same = |made: &Made| made.origin == secret_file && made.values == values;
        let known = self
            .0
            .iter()
            .find(|(_, made)| is_same(made))
            .map(|(name, _)| name.clone());
        let name = match known {
            Some(name) => name,
            None => {
                // Where no kustomization lists the files, Flux takes each YAML file for a manifest.
                let is_listed =
                    Kustomization::listing(workspace, &origin.applier, &secret_file).is_some();
                let name = self.free_name(&workspace.sources.root, secret, &secret_file, is_listed);
                let made = Made {
                    ciphertext: encrypt(
                        secret,
                        &plaintext(secret, entries, &values, &name)?,
                        &name,
                        &values,
                    )?,
                    origin: secret_file,
                    values,
                };
                self.0.insert(name.clone(), made);
                name
            }
        };
        let rules =
            rules_for(&workspace.sources.root.canonicalize()?.join(&name)).unwrap_or_default();
        let encrypts_all = rules
            .first()
            .is_some_and(|(_, rule)| rule.get("encrypted_regex").is_none());
        if !encrypts_all {
            step.notes.insert(format!(
                "give {name} a rule in .sops.yaml that has no encrypted_regex; `sops edit` keeps it encrypted, but `sops encrypt` would not"
            ));
        }
        step.changes.push(FileChange::Write {
            file: name.clone(),
            content: self.0[&name].ciphertext.clone(),
        });
        Ok(name)
    }

    fn free_name(
        &self,
        root: &Path,
        secret: &Manifest,
        secret_file: &str,
        may_be_yaml: bool,
    ) -> String {
        let mark = if secret_file.contains(".sops.") {
            "sops"
        } else {
            "enc"
        };
        let format = if may_be_yaml { "yaml" } else { "json" };
        let numbered = |number: u32| {
            let suffix = if number == 1 {
                String::new()
            } else {
                format!("-{number}")
            };
            let file = format!("{}{suffix}.values.{mark}.{format}", secret.name());
            join(folder_of(secret_file), &file).unwrap_or(file)
        };
        let mut names = (1..).map(numbered);
        names
            .find(|name| !self.0.contains_key(name) && !root.join(name).exists())
            .unwrap_or_default()
    }
}

fn values_of(secret: &Manifest, entries: &[&ValuesFrom]) -> Result<Map> {
    let mut values = Map::new();
    for entry in entries {
        let layer = Layer {
            label: format!("Secret {}, key {}", entry.name, entry.key()),
            content: secret.entry(entry.key())?.unwrap_or_default(),
            target_path: api::non_empty(&entry.target_path).map(str::to_owned),
            literal: entry.literal,
        };
        layer.apply(&mut values)?;
    }
    Ok(values)
}

/// A whole file keeps its comments and its order, unless sops would read it otherwise than Helm.
fn plaintext(
    secret: &Manifest,
    entries: &[&ValuesFrom],
    values: &Map,
    name: &str,
) -> Result<SecretText> {
    if name.ends_with(".json") {
        return Ok(document::emit::json(values));
    }
    let content = secret.entry(entries[0].key())?.unwrap_or_default();
    let as_sops_reads =
        document::parse(content.expose(), Format::Yaml, Dialect::Sops).unwrap_or_default();
    Ok(match &as_sops_reads[..] {
        [only] if only.to_map().as_ref() == Ok(values) => {
            SecretText::from_bytes_lossy(content.expose())
        }
        _ => document::emit::yaml(values),
    })
}

fn encrypt(secret: &Manifest, plaintext: &SecretText, name: &str, values: &Map) -> Result<String> {
    let original = secret.without_secrets().as_sops_file().ok();
    let original =
        original.with_context(|| format!("a patch encrypts the Secret {}", secret.name()))?;
    let ciphertext =
        programs::sops::encrypt(plaintext, name, original.metadata()).map_err(|error| {
            let mut mask = Mask::default();
            mask.add_values(values);
            anyhow::anyhow!(mask.apply(&format!("{error:#}")))
        })?;
    let file = ValuesFile {
        name: name.to_owned(),
        content: ciphertext.clone().into(),
    };
    let [old, new] =
        [&original, &file.parse_encrypted()?].map(|file| recipients(&metadata_of(file)));
    ensure!(
        old == new,
        "sops has encrypted {name} for other keys than the Secret's"
    );
    Ok(ciphertext)
}
