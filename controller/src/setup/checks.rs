//! Checks what the controller relies on, and says what is missing.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use api::names::{ADD_REFERENCE_POLICY, CRD_GUARD_POLICY, GATE_POLICY, HELM_RELEASE_CRD, REFERENCE_POLICY};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::Api;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use serde_json::json;

use super::require_patched_crd;
use super::rights::missing_rights;
use crate::Delivery;
use crate::runtime::{Failure, Runtime};

const RECHECK: Duration = Duration::from_secs(60);
const RECHECK_WHILE_UNUSABLE: Duration = Duration::from_secs(2);
/// Returns once the CRD is patched and the controller may watch. All faults are reported, now and whenever they appear
/// later. Leading plays no part in readiness, or a rolling update would wait for the standby forever.
pub(crate) async fn wait_until_usable(runtime: &Arc<Runtime>, watched: Vec<ApiResource>) {
    let mut known = Vec::new();
    while !report_problems(runtime, &watched, &mut known).await {
        tokio::time::sleep(RECHECK_WHILE_UNUSABLE).await;
    }
    runtime.metrics.is_ready.store(true, Ordering::Relaxed);
    let runtime = runtime.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(RECHECK_WHILE_UNUSABLE).await;
            if runtime.metrics.is_ready.load(Ordering::Relaxed) {
                let _ = tokio::time::timeout(RECHECK, runtime.watch_failed.notified()).await;
            }
            let is_usable = report_problems(&runtime, &watched, &mut known).await;
            runtime.metrics.is_ready.store(is_usable, Ordering::Relaxed);
        }
    });
}

/// Whether the controller can work.
async fn report_problems(runtime: &Runtime, watched: &[ApiResource], known: &mut Vec<String>) -> bool {
    let mut problems = Vec::from_iter(require_patched_crd(runtime).await.err().map(|failure| failure.message));
    match missing_rights(runtime, watched).await {
        Ok(missing) if missing.is_empty() => {}
        Ok(missing) => {
            problems.push(format!("the controller may not {}; install the chart's RBAC", missing.join(", ")))
        }
        Err(error) => problems.push(format!("cannot check the controller's rights: {}", Failure::from(error).message)),
    }
    let is_usable = problems.is_empty();
    if runtime.options.delivery == Delivery::Helm && runtime.options.default_service_account.is_none() {
        problems.push(
            "a HelmRelease without serviceAccountName runs helm with the controller's own rights, so its chart can read \
             every tenant's keys with `lookup`; set --default-service-account"
                .into(),
        );
    }
    if runtime.options.delivery == Delivery::Flux {
        problems.extend(missing_policies(runtime).await);
        problems.extend(missing_reference_rule(runtime).await);
        problems.extend(stale_secret_cache(runtime).await);
    }
    for problem in problems.iter().filter(|problem| !known.contains(problem)) {
        tracing::error!("{problem}");
    }
    runtime.metrics.setup_problems.set(problems.len() as i64);
    *known = problems;
    is_usable
}

async fn missing_policies(runtime: &Runtime) -> Vec<String> {
    let mut problems = Vec::new();
    for (name, risk) in [
        (GATE_POLICY, "a chart can be released with another revision's values"),
        (REFERENCE_POLICY, "a HelmRelease that lacks its valuesFrom entry is not rejected"),
        (CRD_GUARD_POLICY, "applying Flux's stock CRD strips our fields from every HelmRelease"),
    ] {
        for kind in ["ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"] {
            let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("admissionregistration.k8s.io", "v1", kind));
            match Api::<DynamicObject>::all_with(runtime.client.clone(), &resource).get_opt(name).await {
                Ok(Some(_)) => {}
                Ok(None) => problems.push(format!("{kind} {name} is missing, so {risk}; install the chart's policies")),
                Err(error) => problems.push(format!("cannot check {kind} {name}: {}", Failure::from(error).message)),
            }
        }
    }
    problems
}

/// Where users rely on the policy that adds our entry, a fresh cluster can get their HelmReleases before it.
async fn missing_reference_rule(runtime: &Runtime) -> Option<String> {
    let crd = Api::<CustomResourceDefinition>::all(runtime.client.clone()).get(HELM_RELEASE_CRD).await.ok()?;
    if api::crd::requires_reference(&json!(crd)) {
        return None;
    }
    for version in ["v1", "v1beta1"] {
        let kind = GroupVersionKind::gvk("admissionregistration.k8s.io", version, "MutatingAdmissionPolicy");
        let policies = Api::<DynamicObject>::all_with(runtime.client.clone(), &ApiResource::from_gvk(&kind));
        if policies.get(ADD_REFERENCE_POLICY).await.is_ok() {
            return Some(format!(
                "{ADD_REFERENCE_POLICY} adds the valuesFrom entry, but the HelmRelease CRD does not require it, so a \
                 rebuilt cluster can install charts with their default passwords; patch the CRD with --require-reference"
            ));
        }
    }
    None
}

/// With that feature gate, helm-controller can pass our gate with an outdated copy of the Secret.
async fn stale_secret_cache(runtime: &Runtime) -> Option<String> {
    let deployments = runtime.api::<Deployment>(&runtime.namespace).list(&ListParams::default()).await.ok()?;
    let mut containers = deployments
        .items
        .iter()
        .filter_map(|deployment| deployment.spec.as_ref()?.template.spec.as_ref())
        .flat_map(|pod| &pod.containers);
    let caches = containers.any(|container| {
        container.image.as_ref().is_some_and(|image| image.contains("helm-controller"))
            && container.args.iter().flatten().any(|argument| argument.contains("CacheSecretsAndConfigMaps=true"))
    });
    caches.then(|| "helm-controller runs with CacheSecretsAndConfigMaps=true, so it can release a chart with outdated values; turn that feature gate off".into())
}
