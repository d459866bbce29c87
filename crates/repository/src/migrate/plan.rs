//! Plans the migration of a cluster's folder, step by step, and keeps the steps that it can prove.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use document::Value;

use super::clusters::other_clusters;
use super::draft::Step;
use super::forward::{Conversion, convert};
use super::leftovers::{delete_unlisted_references, name_reference_removals, removals, stays};
use super::migration::Migration;
use super::options::{Direction, Form};
use super::secret_file::SecretFiles;
use super::trial::Trial;
use super::undo::undo;
use crate::WorkspaceOptions;
use crate::keys::{Keys, Reach};
use crate::manifests::applier::Role;
use crate::manifests::place::shown;
use crate::manifests::unknowns::without_unknowns;
use crate::manifests::{Manifest, sops_file};
use crate::sources::Sources;
use crate::workspace::{Release, Workspace, is_never_applied};

pub async fn plan(options: &WorkspaceOptions, direction: Direction) -> Result<Migration> {
    let keys = &Keys::load(&options.keys, Reach::Everything)?;
    let workspace = &Workspace::load(options, Sources::new(options), keys).await?;
    let failures = workspace.failures();
    let selected = workspace.selected_manifests()?;
    if selected.is_empty() {
        bail!(
            failures
                .into_iter()
                .next()
                .unwrap_or_else(|| options.no_release_message())
        );
    }
    failures
        .iter()
        .for_each(|failure| options.console.warning(failure));

    let mut migration = Migration::default();
    let mut direction = direction;
    if direction == Direction::ToOurFields(Form::Spec) && has_stock_crd(workspace) {
        options.console.note(
            "the repository's HelmRelease CRD is not patched, so our fields go in the annotation",
        );
        direction = Direction::ToOurFields(Form::Annotation);
    }
    let mut conversions = Vec::new();
    let mut steps = Vec::new();
    let mut secret_files = SecretFiles::default();
    let mut other_secrets = other_secrets(workspace);
    for manifest in selected {
        let id = workspace.inventory.id_of(manifest);
        let label = format!("{}/{}", id.namespace, id.name);
        let outcome = match direction {
            Direction::Undo if !manifest.has_our_fields() => continue,
            Direction::Undo => read(workspace, manifest)
                .and_then(|release| undo(workspace, &release))
                .map(Some),
            Direction::ToOurFields(form) => {
                let conversion = read(workspace, manifest).and_then(|release| {
                    convert(workspace, manifest, &release, form, &mut secret_files)
                });
                conversion.map(|conversion| {
                    let step = conversion
                        .as_ref()
                        .map(|conversion| conversion.step.clone());
                    conversions.extend(conversion);
                    step
                })
            }
        };
        let other_secret = other_secrets.remove(&label);
        let reason = match outcome {
            Ok(Some(step)) => {
                steps.push(step);
                None
            }
            Ok(None) => other_secret,
            Err(reason) => {
                (other_secret.is_some() || manifest.has_our_fields()).then(|| format!("{reason:#}"))
            }
        };
        migration.left.extend(reason.map(|reason| (label, reason)));
    }
    if !steps.is_empty() {
        prove(workspace, &steps, &conversions, keys, &mut migration).await?;
    }
    migration.left.sort();
    Ok(migration)
}

fn has_stock_crd(workspace: &Workspace) -> bool {
    let mut crds = workspace
        .inventory
        .iter()
        .filter(|one| one.name() == api::names::HELM_RELEASE_CRD);
    crds.any(|crd| api::crd::is_stock(&Value::Map(crd.fields.clone()).expose_json()))
}

fn read(workspace: &Workspace, manifest: &Manifest) -> Result<Release> {
    if is_never_applied(manifest) {
        bail!("its Kustomization does not build");
    }
    let Ok(known) = without_unknowns(manifest) else {
        bail!("its chart or its files depend on a value that is not at hand");
    };
    Ok(workspace.read_release(&known)?)
}

/// For each release that a Kustomization's SOPS file reaches, why that would be left to Flux.
fn other_secrets(workspace: &Workspace) -> BTreeMap<String, String> {
    let mut reasons = BTreeMap::new();
    for used in workspace.used_files().into_values() {
        let Some((_, input)) = used
            .builds
            .first()
            .filter(|_| sops_file::is_encrypted(&used.file))
        else {
            continue;
        };
        let file = shown(&input.path);
        let reason = match input.role {
            Role::Patch | Role::OldPatch => format!("its secrets are in the patch {file}"),
            _ => format!(
                "it names a Secret from {file}, takes a variable from there, or is encrypted itself"
            ),
        };
        for release in workspace.releases_reached_by(&used) {
            reasons.entry(release).or_insert_with(|| reason.clone());
        }
    }
    reasons
}

/// First the releases, then what only they have read.
async fn prove(
    workspace: &Workspace,
    steps: &[Step],
    conversions: &[Conversion<'_>],
    keys: &Keys,
    migration: &mut Migration,
) -> Result<()> {
    let others = other_clusters(workspace, keys).await?;
    let mut trial = Trial::new([workspace].into_iter().chain(&others).collect(), keys)?;
    let refused = trial.admit(steps).await?;
    let is_admitted = |step: &Step| refused.iter().all(|(subject, _)| *subject != step.subject);
    for step in steps.iter().filter(|step| is_admitted(step)) {
        migration.converted.push(step.subject.clone());
        migration.preconditions.extend(step.notes.iter().cloned());
    }
    let admitted: Vec<&Conversion<'_>> = conversions
        .iter()
        .filter(|one| is_admitted(&one.step))
        .collect();
    migration.has_refusals = !refused.is_empty();
    migration.left.extend(refused.clone());

    let removing = removals(workspace, &admitted, &mut migration.leftovers);
    for (subject, reason) in trial.admit(&removing).await? {
        migration.leftovers.insert(stays(&subject, &reason));
    }
    // One that the proof refuses serves an overlay's generator, which needs no mention.
    trial
        .admit(&name_reference_removals(workspace, &admitted, &trial.draft))
        .await?;
    delete_unlisted_references(workspace, &mut trial.draft)?;

    migration.unproven = trial.unproven;
    for (name, edited) in trial.draft.files {
        let path = trial.draft.root.join(name);
        let original = std::fs::read_to_string(&path).ok();
        migration.files.push((path, [original, edited]));
    }
    Ok(())
}
