//! Whether the admission policies are there.

use api::names::{ADD_REFERENCE_POLICY, CRD_GUARD_POLICY, GATE_POLICY, HELM_RELEASE_CRD, REFERENCE_POLICY};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::{Api, Client};
use serde_json::json;

use crate::runtime::Failure;

pub(super) async fn missing_policies(client: &Client) -> Vec<String> {
    let mut problems = Vec::new();
    for (name, risk) in [
        (GATE_POLICY, "a chart can be released with another revision's values"),
        (REFERENCE_POLICY, "a HelmRelease that lacks its valuesFrom entry is not rejected"),
        (CRD_GUARD_POLICY, "applying Flux's stock CRD strips our fields from every HelmRelease"),
    ] {
        for kind in ["ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"] {
            let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("admissionregistration.k8s.io", "v1", kind));
            match Api::<DynamicObject>::all_with(client.clone(), &resource).get_opt(name).await {
                Ok(Some(policy))
                    if name == GATE_POLICY
                        && policy.data["spec"]["validations"].is_array()
                        && !policy.data.to_string().contains("isSpecBound") =>
                {
                    problems.push(format!("{kind} {name} is of an earlier version, so a commit can be released in parts; upgrade the policies"));
                }
                Ok(Some(_)) => {}
                Ok(None) => problems.push(format!(
                    "{kind} {name} is missing, so {risk}; install the chart's policies, or run `flux-sops setup`"
                )),
                Err(error) => problems.push(format!("cannot check {kind} {name}: {}", Failure::from(error).message)),
            }
        }
    }
    problems
}

/// Where users rely on the policy that adds our entry, a fresh cluster can get their HelmReleases before it.
pub(super) async fn missing_reference_rule(client: &Client) -> Option<String> {
    let crd = Api::<CustomResourceDefinition>::all(client.clone()).get(HELM_RELEASE_CRD).await.ok()?;
    if api::crd::requires_reference(&json!(crd)) {
        return None;
    }
    for version in ["v1", "v1beta1"] {
        let kind = GroupVersionKind::gvk("admissionregistration.k8s.io", version, "MutatingAdmissionPolicy");
        let policies = Api::<DynamicObject>::all_with(client.clone(), &ApiResource::from_gvk(&kind));
        if policies.get(ADD_REFERENCE_POLICY).await.is_ok() {
            return Some(format!(
                "{ADD_REFERENCE_POLICY} adds the valuesFrom entry, but the HelmRelease CRD does not require it, so a \
                 rebuilt cluster can install charts with their default passwords; patch the CRD with --require-reference"
            ));
        }
    }
    None
}
