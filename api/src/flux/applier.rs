//! Who has applied an object, by the marks that Flux's controllers leave on it.

use kube::core::ObjectMeta;

use crate::names::{
    HELM_MANAGER, HELM_RELEASE_NAME_LABEL, HELM_RELEASE_NAMESPACE_LABEL, KUSTOMIZATION_NAME_LABEL,
    KUSTOMIZATION_NAMESPACE_LABEL, KUSTOMIZE_MANAGER,
};

pub struct ApplierRef<'a> {
    /// `Kustomization` or `HelmRelease`.
    pub kind: &'static str,
    pub namespace: &'a str,
    pub name: &'a str,
}

/// Anyone who can write the object can write these labels.
pub fn applier_of(meta: &ObjectMeta) -> Option<ApplierRef<'_>> {
    let labels = meta.labels.as_ref()?;
    let named = |kind, namespace_label, name_label| {
        Some(ApplierRef {
            kind,
            namespace: labels.get(namespace_label)?,
            name: labels.get(name_label)?,
        })
    };
    named(
        "Kustomization",
        KUSTOMIZATION_NAMESPACE_LABEL,
        KUSTOMIZATION_NAME_LABEL,
    )
    .or_else(|| {
        named(
            "HelmRelease",
            HELM_RELEASE_NAMESPACE_LABEL,
            HELM_RELEASE_NAME_LABEL,
        )
    })
}

pub fn is_written_by_flux(meta: &ObjectMeta) -> bool {
    let mut managers = meta
        .managed_fields
        .iter()
        .flatten()
        .filter_map(|entry| entry.manager.as_deref());
    managers.any(|manager| [KUSTOMIZE_MANAGER, HELM_MANAGER].contains(&manager))
}

/// kustomize-controller is told to leave it as it is, and reports later commits as applied all the
/// same.
pub fn is_skipped_by_kustomization(meta: &ObjectMeta) -> bool {
    const MARKS: [(&str, &str); 3] = [
        ("kustomize.toolkit.fluxcd.io/reconcile", "disabled"),
        ("kustomize.toolkit.fluxcd.io/ssa", "Ignore"),
        ("kustomize.toolkit.fluxcd.io/ssa", "IfNotPresent"),
    ];
    let mut pairs = meta.annotations.iter().chain(&meta.labels).flatten();
    pairs.any(|(name, value)| {
        MARKS
            .iter()
            .any(|mark| name == mark.0 && value.eq_ignore_ascii_case(mark.1))
    })
}
