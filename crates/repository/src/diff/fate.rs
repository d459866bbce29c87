//! When Flux uninstalls a release.

use super::change::ReleaseChanges;
use super::fields::Versions;
use super::side::Side;
use crate::finding::Severity;
use crate::manifests::Manifest;
use crate::manifests::object_id::ObjectId;
use crate::manifests::unknowns::without_unknowns;

/// With the value `disabled`, as a label or an annotation, it keeps an object from being pruned.
const PRUNE_MARK: &str = "kustomize.toolkit.fluxcd.io/prune";

fn kustomization_of(manifest: &Manifest) -> Option<&ObjectId> {
    manifest.origin.as_ref()?.applier.kustomization.as_ref()
}

/// Whether Flux deletes an object of the base that the working copy no longer has.
fn is_pruned(base: &Side, object: &Manifest, current: &Side) -> bool {
    let is_exempt = |part: &str| object.text(&["metadata", part, PRUNE_MARK]) == Some("disabled");
    if is_exempt("labels") || is_exempt("annotations") {
        return false;
    }
    // The Kustomization that `flux bootstrap` writes prunes.
    let Some(id) = kustomization_of(object) else {
        return true;
    };
    if let Some(kustomization) = current.find(id) {
        return kustomization.is_true(&["spec", "prune"]);
    }
    let Some(removed) = base.find(id) else {
        return true;
    };
    let deletes_its_objects = match removed.text(&["spec", "deletionPolicy"]) {
        Some("Orphan") => false,
        Some("Delete" | "WaitForTermination") => true,
        _ => removed.is_true(&["spec", "prune"]),
    };
    let applies_itself = kustomization_of(removed) == Some(id);
    deletes_its_objects && (applies_itself || is_pruned(base, removed, current))
}

pub(super) fn of_removed(
    base: &Side,
    release: &Manifest,
    current: &Side,
    result: &mut ReleaseChanges,
) {
    let workspace = &current.workspace;
    let has_errors = workspace
        .findings
        .iter()
        .any(|finding| finding.severity == Severity::Error);
    let is_out_of_sight = kustomization_of(release).is_some_and(|id| {
        let mut appliers = workspace.appliers.iter();
        current.find(id).is_some() && !appliers.any(|one| one.kustomization.as_ref() == Some(id))
    });
    let remark = if has_errors || is_out_of_sight {
        "a part of the cluster cannot be built, so it may not be removed at all"
    } else if !is_pruned(base, release, current) {
        "Flux does not prune it, so it keeps running until it is deleted by hand"
    } else if release.is_true(&["spec", "suspend"]) {
        "it is suspended, so Flux deletes the HelmRelease and leaves the release running"
    } else {
        result.uninstalls = true;
        match release.origin {
            Some(_) => "Flux will uninstall it",
            None => "Flux will uninstall it, if its Kustomization prunes",
        }
    };
    result.remarks.push(remark.into());
}

pub(super) fn of_changed(versions: Versions<'_>, result: &mut ReleaseChanges) {
    let [old_id, new_id] = versions.map(|(side, release)| side.workspace.inventory.id_of(release));
    // A renamed HelmRelease is listed as removed too.
    if old_id != new_id {
        return;
    }
    let [old_target, new_target] = versions.map(|(side, manifest)| {
        let release = side
            .workspace
            .read_release(&without_unknowns(manifest).ok()?)
            .ok()?
            .object;
        let storage =
            api::non_empty(&release.spec.storage_namespace).unwrap_or(release.namespace());
        Some([
            release::release_name(&release),
            release.target_namespace().into(),
            storage.into(),
        ])
    });
    if old_target.is_some() && new_target.is_some() && old_target != new_target {
        result.uninstalls = true;
        let remark = "Flux will uninstall it and install it again, as its release has another name or namespace";
        result.remarks.push(remark.into());
    }
    let [(_, old_manifest), (_, new_manifest)] = versions;
    if let [Some(old), Some(new)] = [old_manifest, new_manifest].map(kustomization_of)
        && old != new
    {
        let mut remark = format!("it moves from {old} to {new}");
        if is_pruned(versions[0].0, old_manifest, versions[1].0) {
            result.uninstalls = true;
            remark +=
                "; Flux will uninstall it if the first prunes it before the second takes it over";
        }
        result.remarks.push(remark);
    }
}

pub(super) fn of_renamed_chart(release: &Manifest, result: &mut ReleaseChanges) {
    if release.text(&["spec", "upgrade", "chartNameChangeStrategy"]) != Some("InPlaceUpdate") {
        result.uninstalls = true;
        let remark = "Flux will uninstall it and install it again, as its chart has another name";
        result.remarks.push(remark.into());
    }
}
