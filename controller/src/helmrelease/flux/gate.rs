//! The annotations that open and close the gate. `charts/flux-sops/templates/policy-gate.yaml`
//! compares them with the spec, and with the attempt that helm-controller records.

use api::HelmRelease;
use api::names::{
    BOUND_CHART_ANNOTATION, BOUND_SPEC_ANNOTATION, BOUND_VALUES_ANNOTATION, FORCE_ANNOTATION,
    OVERRIDE_ANNOTATION, OWN_REQUEST_PREFIX, RECONCILE_ANNOTATION, RESET_ANNOTATION,
    TOKEN_ANNOTATION, VALUES_ANNOTATION,
};
use kube::ResourceExt;

use crate::helmrelease::object::requests::{pending_force, pending_reset};
use crate::runtime::kubernetes::names::random_hex;

/// Those that are `None` are removed.
pub(super) type Annotations = Vec<(&'static str, Option<String>)>;

fn spec_identity(release: &HelmRelease) -> String {
    format!(
        "{}/{}",
        release.uid().unwrap_or_default(),
        release.metadata.generation.unwrap_or_default()
    )
}

pub(crate) fn is_bound_to_its_spec(release: &HelmRelease) -> bool {
    let annotations = release.annotations();
    annotations.get(BOUND_SPEC_ANNOTATION) == Some(&spec_identity(release))
        && annotations.get(BOUND_VALUES_ANNOTATION) == annotations.get(VALUES_ANNOTATION)
}

/// The chart with which the gate admits an attempt, if it is open.
pub(super) fn admitted_chart(release: &HelmRelease) -> Option<&String> {
    if is_bound_to_its_spec(release) {
        release.annotations().get(BOUND_CHART_ANNOTATION)
    } else {
        None
    }
}

/// Whether someone has taken the release out of the gate, to release it with the last good values.
pub(super) fn is_overridden(release: &HelmRelease) -> bool {
    let token = release.annotations().get(TOKEN_ANNOTATION);
    token.is_some() && release.annotations().get(OVERRIDE_ANNOTATION) == token
}

pub(super) fn closing(release: &HelmRelease) -> Annotations {
    if admitted_chart(release).is_none() {
        return Vec::new();
    }
    let mut annotations = vec![(BOUND_CHART_ANNOTATION, None)];
    // With a bound spec helm-controller may still roll back and correct drift. But for a spec that
    // it has not begun on, it might uninstall a renamed release that it cannot install again.
    if release.status.last_attempted_generation != release.metadata.generation {
        annotations.push((BOUND_SPEC_ANNOTATION, None));
    }
    annotations
}

/// Opens the gate for one attempt, and ends an override.
///
/// `requestedAt` wakes helm-controller. It copies `resetAt`, as it read it, into the status
/// together with its attempt, and the gate wants the two equal. That shuts out a reconciliation
/// which has read the old Secret. It resets its failure count only if the two annotations are
/// equal.
pub(super) fn opening(release: &HelmRelease, chart: &str) -> Annotations {
    let token = random_hex::<8>();
    let request = format!("{OWN_REQUEST_PREFIX}{token}");
    // What a user has asked for with `--force` or `--reset` must outlive our request.
    let resets = pending_reset(release).is_some();
    let mut annotations = vec![
        (BOUND_SPEC_ANNOTATION, Some(spec_identity(release))),
        (
            BOUND_VALUES_ANNOTATION,
            release.annotations().get(VALUES_ANNOTATION).cloned(),
        ),
        (BOUND_CHART_ANNOTATION, Some(chart.to_owned())),
        (
            RESET_ANNOTATION,
            Some(if resets {
                request.clone()
            } else {
                token.clone()
            }),
        ),
        (RECONCILE_ANNOTATION, Some(request.clone())),
        (TOKEN_ANNOTATION, Some(token)),
    ];
    if pending_force(release).is_some() {
        annotations.push((FORCE_ANNOTATION, Some(request)));
    }
    annotations
}

/// Whether helm-controller has made its attempt with the values that are bound now.
pub(super) fn is_binding_used(release: &HelmRelease) -> bool {
    release.annotations().get(RESET_ANNOTATION) == release.status.last_handled_reset_at.as_ref()
        && release.status.last_attempted_generation == release.metadata.generation
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use serde_json::json;

    use super::*;

    fn opened(
        annotations: serde_json::Value,
        status: serde_json::Value,
    ) -> BTreeMap<&'static str, Option<String>> {
        let text = json!({"metadata": {"annotations": annotations}, "status": status}).to_string();
        opening(&serde_json::from_str(&text).unwrap(), "1.0.0")
            .into_iter()
            .collect()
    }

    #[test]
    fn only_a_users_pending_request_forces_or_resets() {
        let asked =
            json!({RECONCILE_ANNOTATION: "now", FORCE_ANNOTATION: "now", RESET_ANNOTATION: "now"});
        let pending = opened(asked.clone(), json!({}));
        assert_eq!(pending[FORCE_ANNOTATION], pending[RECONCILE_ANNOTATION]);
        assert_eq!(pending[RESET_ANNOTATION], pending[RECONCILE_ANNOTATION]);

        let handled = opened(
            asked,
            json!({"lastHandledForceAt": "now", "lastHandledResetAt": "now"}),
        );
        assert!(!handled.contains_key(FORCE_ANNOTATION));
        assert_ne!(handled[RESET_ANNOTATION], handled[RECONCILE_ANNOTATION]);
    }
}
