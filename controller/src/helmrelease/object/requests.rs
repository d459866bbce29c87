//! The annotations that `flux reconcile` sets.

use api::HelmRelease;
use api::names::{FORCE_ANNOTATION, RECONCILE_ANNOTATION, RESET_ANNOTATION};
use kube::ResourceExt;

use crate::helmrelease::object::status::Edit;

pub(crate) fn pending_force(release: &HelmRelease) -> Option<&String> {
    pending_request(
        release,
        FORCE_ANNOTATION,
        &release.status.last_handled_force_at,
    )
}

pub(crate) fn pending_reset(release: &HelmRelease) -> Option<&String> {
    pending_request(
        release,
        RESET_ANNOTATION,
        &release.status.last_handled_reset_at,
    )
}

/// As in Flux, `forceAt` and `resetAt` count only when they equal `requestedAt`, and only once.
fn pending_request<'a>(
    release: &'a HelmRelease,
    annotation: &str,
    handled: &Option<String>,
) -> Option<&'a String> {
    let value = release.annotations().get(annotation);
    let is_current = value == release.annotations().get(RECONCILE_ANNOTATION);
    if is_current && value != handled.as_ref() {
        value
    } else {
        None
    }
}

pub(crate) fn acknowledge_request(release: &HelmRelease, edit: &mut Edit<'_>) {
    if let Some(requested) = release.annotations().get(RECONCILE_ANNOTATION) {
        edit.status.last_handled_reconcile_at = Some(requested.clone());
    }
}
