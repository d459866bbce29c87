//! The steps that remove what converted releases no longer read.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use document::Value;
use document::edit::values_of;

use super::draft::{Draft, FileChange, Step};
use super::entries::Generator;
use super::forward::Conversion;
use super::written::{Document, Kustomization};
use crate::manifests::{KUSTOMIZATION_FILES, Manifest};
use crate::workspace::Workspace;

const GENERATOR_FIELDS: [&str; 2] = ["configMapGenerator", "secretGenerator"];

/// One for each generator and each Secret manifest. The proof refuses one that is still in use.
/// `notes` gets the reason for each that is known to stay.
pub(super) fn removals(
    workspace: &Workspace,
    conversions: &[&Conversion<'_>],
    notes: &mut BTreeSet<String>,
) -> Vec<Step> {
    let mut steps: Vec<Step> = Vec::new();
    let generators = conversions
        .iter()
        .flat_map(|conversion| &conversion.generators);
    steps.extend(generators.map(remove_generator));
    for conversion in conversions {
        for secret in &conversion.secrets {
            let subject = workspace.inventory.id_of(secret).to_string();
            match remove_secret(workspace, secret, conversions) {
                Ok(changes) => steps.push(Step {
                    subject,
                    changes,
                    ..Step::default()
                }),
                Err(reason) => _ = notes.insert(stays(&subject, &format!("{reason:#}"))),
            }
        }
    }
    let mut subjects = BTreeSet::new();
    steps.retain(|step| subjects.insert(step.subject.clone()));
    steps
}

pub(super) fn stays(subject: &str, reason: &str) -> String {
    let is_copied = subject.starts_with("Secret ");
    let remark = if is_copied {
        "; from now on, change its secrets in both files"
    } else {
        ""
    };
    format!("{subject} stays, as {reason}{remark}")
}

fn remove_generator(generator: &Generator<'_>) -> Step {
    let name = generator
        .item
        .get("name")
        .and_then(Value::expose_str)
        .unwrap_or_default();
    let file = generator.kustomization.file.clone();
    Step {
        subject: format!("the {} {name} in {file}", generator.field),
        changes: vec![FileChange::Unlist {
            file,
            field: generator.field,
            item: generator.item.clone(),
        }],
        ..Step::default()
    }
}

fn remove_secret(
    workspace: &Workspace,
    secret: &Manifest,
    conversions: &[&Conversion<'_>],
) -> Result<Vec<FileChange>> {
    let applier = &secret
        .origin
        .as_ref()
        .context("no Kustomization applies it")?
        .applier;
    let readers = conversions
        .iter()
        .filter(|one| one.secrets.iter().any(|other| std::ptr::eq(*other, secret)));
    let readers: Vec<&Manifest> = readers.map(|one| one.release).collect();
    let entries = readers
        .iter()
        .flat_map(|release| release.list(&["spec", "valuesFrom"]));
    let read: Vec<&str> = entries
        .filter(|entry| entry.get("name").and_then(Value::expose_str) == Some(secret.name()))
        .map(|entry| {
            entry
                .get("valuesKey")
                .and_then(Value::expose_str)
                .unwrap_or("values.yaml")
        })
        .collect();
    ensure!(
        secret
            .entry_names()
            .all(|name| read.contains(&name.as_str())),
        "it has entries that no valuesFrom reads"
    );
    let annotations = secret
        .value(&["metadata", "annotations"])
        .and_then(Value::as_map);
    let is_for_others =
        annotations.is_some_and(|all| all.keys().any(|name| !name.contains("fluxcd.io/")));
    ensure!(
        !is_for_others,
        "its annotations may be for another controller"
    );

    let document = Document::with_field(workspace, secret, &["kind"])?;
    let text = Draft::new(&workspace.sources.root).read(&document.file)?;
    let others: Vec<Value> = values_of(&text)
        .unwrap_or_default()
        .into_iter()
        .filter(|other| *other != Value::Null && *other != document.content)
        .collect();
    let mac = document.get(&["sops", "mac"]);
    let shares_mac = others
        .iter()
        .any(|other| other.get("sops").and_then(|block| block.get("mac")) == mac);
    ensure!(
        !shares_mac,
        "sops has encrypted it together with other manifests"
    );
    let Document { file, content, .. } = document;
    if !others.is_empty() {
        return Ok(vec![FileChange::RemoveDocument { file, content }]);
    }
    let unlisting =
        Kustomization::listing(workspace, applier, &file).map(|(kustomization, item)| {
            FileChange::Unlist {
                file: kustomization.file,
                field: "resources",
                item,
            }
        });
    Ok(unlisting
        .into_iter()
        .chain([FileChange::Delete { file }])
        .collect())
}

/// One for each `nameReference` file of a kustomization that has lost its last generator.
pub(super) fn name_reference_removals(
    workspace: &Workspace,
    conversions: &[&Conversion<'_>],
    draft: &Draft,
) -> Vec<Step> {
    let mut steps: Vec<Step> = Vec::new();
    for generator in conversions
        .iter()
        .flat_map(|conversion| &conversion.generators)
    {
        let kustomization = &generator.kustomization;
        let fields = draft
            .read(&kustomization.file)
            .ok()
            .and_then(|text| values_of(&text)?.into_iter().next());
        let has_generators = fields.is_none_or(|fields| {
            GENERATOR_FIELDS
                .iter()
                .any(|field| fields.get(field).is_some())
        });
        if has_generators || steps.iter().any(|step| step.subject == kustomization.file) {
            continue;
        }
        let items = kustomization
            .name_references(&workspace.sources.root)
            .into_iter();
        let unlist = |item: &Value| FileChange::Unlist {
            file: kustomization.file.clone(),
            field: "configurations",
            item: item.clone(),
        };
        steps.push(Step {
            subject: kustomization.file.clone(),
            changes: items.map(unlist).collect(),
            ..Step::default()
        });
    }
    steps
}

/// Deletes those of the files that no kustomization in the repository lists any more.
pub(super) fn delete_unlisted_references(workspace: &Workspace, draft: &mut Draft) -> Result<()> {
    let mut listed_before = BTreeSet::new();
    let mut listed_now = BTreeSet::new();
    for (name, path) in workspace.repository_files()? {
        let is_kustomization = KUSTOMIZATION_FILES
            .iter()
            .any(|known| path.ends_with(known));
        let Some(kustomization) = is_kustomization
            .then(|| Kustomization::read(workspace, &path).ok())
            .flatten()
        else {
            continue;
        };
        let resolved = |item: &Value| kustomization.resolve(item.expose_str()?);
        listed_before.extend(
            kustomization
                .manifest
                .list(&["configurations"])
                .iter()
                .filter_map(resolved),
        );
        let fields = values_of(&draft.read(&name).unwrap_or_default()).unwrap_or_default();
        match fields.first() {
            Some(fields) => listed_now.extend(
                fields
                    .get("configurations")
                    .and_then(Value::as_list)
                    .unwrap_or_default()
                    .iter()
                    .filter_map(resolved),
            ),
            None => listed_now.extend(
                kustomization
                    .manifest
                    .list(&["configurations"])
                    .iter()
                    .filter_map(resolved),
            ),
        }
    }
    for file in listed_before.difference(&listed_now) {
        draft.files.insert(file.clone(), None);
    }
    Ok(())
}
