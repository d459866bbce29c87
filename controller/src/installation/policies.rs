//! Whether the admission policies are there.

use api::names::{
    ADD_REFERENCE_POLICY, BINDING_POLICY, BOUND_CHART_ANNOTATION, CRD_GUARD_POLICY, GATE_POLICY,
    REFERENCE_POLICY,
};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::{Api, Client};

use super::crd::Crd;
use crate::runtime::Failure;

const POLICY: &str = "ValidatingAdmissionPolicy";
const POLICY_BINDING: &str = "ValidatingAdmissionPolicyBinding";

pub(crate) async fn policy_problems(client: &Client, crd: Crd) -> Vec<String> {
    let mut needed = vec![
        (
            GATE_POLICY,
            "a chart can be released with another revision's values",
        ),
        (BINDING_POLICY, "a tenant can open the gate"),
        (
            REFERENCE_POLICY,
            "a HelmRelease that lacks its valuesFrom entry is not rejected",
        ),
    ];
    if crd != Crd::Stock {
        needed.push((
            CRD_GUARD_POLICY,
            "applying Flux's stock CRD strips our fields from every HelmRelease",
        ));
    }
    let mut problems = Vec::new();
    for (name, risk) in needed {
        for kind in [POLICY, POLICY_BINDING] {
            problems.extend(problem_with(client, kind, name, risk).await);
        }
    }
    if crd
        == (Crd::Patched {
            requires_reference: false,
        })
        && adds_reference(client).await
    {
        // A fresh cluster can get its HelmReleases before that policy.
        problems.push(format!(
            "{ADD_REFERENCE_POLICY} adds the valuesFrom entry, but the HelmRelease CRD does not require it, so a \
             rebuilt cluster can install charts with their default passwords; patch the CRD with --require-reference"
        ));
    }
    problems
}

fn policies(client: &Client, version: &str, kind: &str) -> Api<DynamicObject> {
    let kind = GroupVersionKind::gvk("admissionregistration.k8s.io", version, kind);
    Api::all_with(client.clone(), &ApiResource::from_gvk(&kind))
}

async fn problem_with(client: &Client, kind: &str, name: &str, risk: &str) -> Option<String> {
    match policies(client, "v1", kind).get_opt(name).await {
        Ok(Some(gate))
            if (kind, name) == (POLICY, GATE_POLICY)
                && !gate.data.to_string().contains(BOUND_CHART_ANNOTATION) =>
        {
            Some(format!(
                "{kind} {name} is of an earlier version, so it holds every change; upgrade the policies"
            ))
        }
        Ok(Some(_)) => None,
        Ok(None) => Some(format!(
            "{kind} {name} is missing, so {risk}; install the chart's policies, or run `flux-sops setup`"
        )),
        Err(error) => Some(format!(
            "cannot check {kind} {name}: {}",
            Failure::from(error).message()
        )),
    }
}

async fn adds_reference(client: &Client) -> bool {
    for version in ["v1", "v1beta1"] {
        if policies(client, version, "MutatingAdmissionPolicy")
            .get(ADD_REFERENCE_POLICY)
            .await
            .is_ok()
        {
            return true;
        }
    }
    false
}
