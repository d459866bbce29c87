//! Which HelmReleases are kept in the store, and which changes call for a reconciliation.

use api::conditions::{READY, RELEASED, TEST_SUCCESS, VALUES_DECRYPTED};
use api::{HelmRelease, Source, find_condition, is_condition_true, names};
use kube::ResourceExt;

use crate::runtime::watch::Succession;

/// A Kustomization can be this many commits behind its source, and still have its own released.
const EARLIER_ARTIFACTS: usize = 16;

/// It has our fields, or something of ours that must be cleaned up.
pub(super) fn concerns_us(release: &HelmRelease) -> bool {
    release.spec.uses_our_fields()
        || release.spec.values_binding.is_some()
        || release.status.encrypted_values.is_some()
        || release
            .finalizers()
            .iter()
            .any(|name| [names::UNINSTALL_FINALIZER, names::LEASES_FINALIZER].contains(&name.as_str()))
}

pub(super) fn release_changed(old: &HelmRelease, new: &HelmRelease) -> bool {
    let condition = |release: &HelmRelease, type_: &str| find_condition(&release.status.conditions, type_).cloned();
    // An old lease is revoked once helm-controller reports the upgrade.
    let may_revoke = new.finalizers().iter().any(|name| name == names::LEASES_FINALIZER)
        && (old.is_ready() != new.is_ready() || condition(old, READY) != condition(new, READY));
    // A Helm action that was under way when the release was held may still report its end, and with it set Ready.
    let has_reported_while_held = !is_condition_true(&new.status.conditions, VALUES_DECRYPTED)
        && (old.status.history != new.status.history
            || [READY, RELEASED, TEST_SUCCESS].iter().any(|type_| condition(old, type_) != condition(new, type_)));
    old.metadata.uid != new.metadata.uid
        || old.metadata.generation != new.metadata.generation
        || old.metadata.annotations != new.metadata.annotations
        || old.metadata.finalizers != new.metadata.finalizers
        || old.status.encrypted_values != new.status.encrypted_values
        || condition(old, VALUES_DECRYPTED).is_some() != condition(new, VALUES_DECRYPTED).is_some()
        || old.metadata.labels != new.metadata.labels
        || may_revoke
        || has_reported_while_held
}

pub(super) fn source_changed(old: &Source, new: &Source) -> bool {
    old.metadata.generation != new.metadata.generation || old.status != new.status
}

pub(super) fn remember_artifacts(old: &Source, new: &mut Source, _: Succession) {
    // A HelmChart's old artifact is of no use: helm-controller takes only the current one.
    if !new.spec.chart.is_empty() {
        return;
    }
    let seen = old.status.artifact.iter().chain(&old.earlier_artifacts);
    let earlier = seen.filter(|artifact| Some(*artifact) != new.status.artifact.as_ref());
    new.earlier_artifacts = earlier.take(EARLIER_ARTIFACTS).cloned().collect();
}
