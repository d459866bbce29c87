//! What `flux` delivery publishes. No request is made here.

use api::names::TOKEN_ANNOTATION;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use crate::helmrelease::decrypt::Difference;

/// What the gate does with helm-controller's next attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Gate {
    /// It admits this spec and this chart, and the status says so.
    Open,
    /// It holds the release, is open for another chart, or is overridden.
    Other,
}

/// Whether the values depend on more than the files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Values {
    FromFiles,
    /// A secret manager can change at any time, and no watch tells.
    WithReferences,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step {
    /// Only the status may need to name a newer revision.
    Record,
    /// The Secret is right, and is bound to the new spec or chart as it is.
    Rebind,
    Decrypt,
}

/// `difference` compares the inputs and the Secret with what the status records.
pub(super) fn plan(difference: Difference, values: Values, gate: Gate) -> Step {
    match (difference, values) {
        (Difference::None, Values::FromFiles) => without_decrypting(gate),
        _ => Step::Decrypt,
    }
}

/// What is left to do when the published values stand.
pub(super) fn without_decrypting(gate: Gate) -> Step {
    if gate == Gate::Open { Step::Record } else { Step::Rebind }
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum SecretPlan {
    /// It is right, and was written under the token that the status has.
    Keep { token: String },
    /// It is missing, or its values are right but its token or owner is not.
    Restore,
    /// It holds other values.
    Replace,
}

pub(super) fn plan_secret(existing: Option<&Secret>, wanted: &Secret, status_token: Option<&str>) -> SecretPlan {
    let Some(existing) = existing else { return SecretPlan::Restore };
    if existing.data != wanted.data {
        return SecretPlan::Replace;
    }
    match existing.annotations().get(TOKEN_ANNOTATION) {
        Some(token) if existing == wanted && status_token == Some(token) => SecretPlan::Keep { token: token.clone() },
        _ => SecretPlan::Restore,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn secret(values: &str, token: &str, is_immutable: bool) -> Secret {
        let metadata = json!({"annotations": {TOKEN_ANNOTATION: token}});
        serde_json::from_value(
            json!({"metadata": metadata, "data": {"values.yaml": values}, "immutable": is_immutable}),
        )
        .unwrap()
    }

    #[test]
    fn only_a_changed_input_is_decrypted() {
        for (difference, values, gate, step) in [
            (Difference::None, Values::FromFiles, Gate::Open, Step::Record),
            (Difference::None, Values::FromFiles, Gate::Other, Step::Rebind),
            (Difference::None, Values::WithReferences, Gate::Open, Step::Decrypt),
            (Difference::Keys, Values::FromFiles, Gate::Open, Step::Decrypt),
            (Difference::Other, Values::FromFiles, Gate::Open, Step::Decrypt),
            (Difference::Other, Values::FromFiles, Gate::Other, Step::Decrypt),
        ] {
            assert_eq!(plan(difference, values, gate), step, "{difference:?} {values:?} {gate:?}");
        }
    }

    #[test]
    fn only_a_right_secret_under_the_current_token_is_kept() {
        let wanted = secret("bmV3", "a", false);
        for (existing, status_token, plan) in [
            (None, None, SecretPlan::Restore),
            (Some(wanted.clone()), Some("a"), SecretPlan::Keep { token: "a".into() }),
            (Some(wanted.clone()), Some("b"), SecretPlan::Restore),
            (Some(wanted.clone()), None, SecretPlan::Restore),
            (Some(secret("bmV3", "a", true)), Some("a"), SecretPlan::Restore),
            (Some(secret("b2xk", "a", false)), Some("a"), SecretPlan::Replace),
        ] {
            assert_eq!(plan_secret(existing.as_ref(), &wanted, status_token), plan, "{existing:?} {status_token:?}");
        }
    }
}
