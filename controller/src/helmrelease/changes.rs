//! Which HelmReleases are kept in the store, and which changes call for a reconciliation.

use api::conditions::{READY, VALUES_DECRYPTED};
use api::{HelmRelease, Source, find_condition, names};
use kube::ResourceExt;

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
    let condition = |release: &HelmRelease, type_| find_condition(&release.status.conditions, type_).cloned();
    // An old lease is revoked once helm-controller reports the upgrade.
    let may_revoke = new.finalizers().iter().any(|name| name == names::LEASES_FINALIZER)
        && (old.is_ready() != new.is_ready() || condition(old, READY) != condition(new, READY));
    old.metadata.uid != new.metadata.uid
        || old.metadata.generation != new.metadata.generation
        || old.metadata.annotations != new.metadata.annotations
        || old.metadata.finalizers != new.metadata.finalizers
        || old.status.encrypted_values != new.status.encrypted_values
        || condition(old, VALUES_DECRYPTED).is_some() != condition(new, VALUES_DECRYPTED).is_some()
        || may_revoke
}

pub(super) fn source_changed(old: &Source, new: &Source) -> bool {
    old.metadata.generation != new.metadata.generation || old.status != new.status
}
