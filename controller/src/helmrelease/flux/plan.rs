//! What `flux` delivery does with the values Secret. No request is made here.

use api::names::TOKEN_ANNOTATION;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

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
