//! The objects that a HelmRelease names, and whose changes call for its reconciliation.

use api::{HelmRelease, non_empty};

use super::context::Context;
use super::kinds::secret_or_config_map;
use super::sources;
use crate::runtime::tenant::KeySource;
use crate::runtime::{Key, Kind};

pub(crate) fn key_source(release: &HelmRelease) -> Option<KeySource<'_>> {
    let decryption = release.spec.decryption.as_ref()?;
    Some(KeySource {
        namespace: release.namespace(),
        secret: decryption
            .secret_ref
            .as_ref()
            .map(|secret| secret.name.as_str()),
        service_account: non_empty(&decryption.service_account_name),
    })
}

pub(crate) fn key_secret(context: &Context, release: &HelmRelease) -> Option<Key> {
    context.tenants.key_secret(key_source(release)?)
}

/// The Secret with the settings of a secret manager.
pub(crate) fn settings_secret(release: &HelmRelease) -> Option<Key> {
    let references = release.spec.values_references.as_ref()?;
    Some(Kind::SECRET.key(release.namespace(), &references.secret_ref.name))
}

pub(crate) fn values_secret(release: &HelmRelease) -> Key {
    Kind::SECRET.key(release.namespace(), &release.values_secret_name())
}

/// What `valuesFrom` names, besides our own Secret.
pub(crate) fn values_objects(release: &HelmRelease) -> impl Iterator<Item = Key> {
    release::other_entries(release)
        .map(|(_, entry)| secret_or_config_map(&entry.kind, release.namespace(), &entry.name))
}

pub(crate) fn all(context: &Context, release: &HelmRelease) -> Vec<Key> {
    let mut inputs = vec![values_secret(release)];
    inputs.extend(key_secret(context, release));
    inputs.extend(settings_secret(release));
    inputs.extend(values_objects(release));
    inputs.extend(sources::chart_key(release));
    inputs.extend(sources::chart_origin(context, release));
    inputs.extend(sources::files_key(release));
    inputs
}
