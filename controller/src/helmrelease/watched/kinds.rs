//! The kinds of Flux that a HelmRelease depends on.

use api::SourceKind;

use crate::runtime::{Key, Kind};

pub(crate) const HELM_RELEASE: Kind = Kind("HelmRelease");
pub(crate) const KUSTOMIZATION: Kind = Kind("Kustomization");

pub(crate) fn source_key(kind: SourceKind, namespace: &str, name: &str) -> Key {
    Kind(kind.name()).key(namespace, name)
}

pub(crate) fn source_kind(key: &Key) -> Option<SourceKind> {
    SourceKind::from_name(key.kind.name())
}

pub(crate) fn is_helm_chart(key: &Key) -> bool {
    source_kind(key) == Some(SourceKind::HelmChart)
}

/// For `valuesFrom` and `substituteFrom`, whose CRDs allow these two kinds.
pub(crate) fn secret_or_config_map(kind: &str, namespace: &str, name: &str) -> Key {
    let kind = if kind == Kind::SECRET.name() {
        Kind::SECRET
    } else {
        Kind::CONFIG_MAP
    };
    kind.key(namespace, name)
}
