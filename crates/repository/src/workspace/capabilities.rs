//! The APIs that a chart is told the cluster serves.

use document::Value;

use crate::Capabilities;
use crate::manifests::inventory::Inventory;

/// The kinds that every supported cluster serves. `helm template` knows only their groups.
const BUILT_IN: [(&str, &str); 14] = [
    (
        "v1",
        "ConfigMap Endpoints LimitRange Namespace PersistentVolume PersistentVolumeClaim Pod ResourceQuota \
         Secret Service ServiceAccount",
    ),
    (
        "admissionregistration.k8s.io/v1",
        "MutatingWebhookConfiguration ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding \
         ValidatingWebhookConfiguration",
    ),
    ("apiextensions.k8s.io/v1", "CustomResourceDefinition"),
    ("apiregistration.k8s.io/v1", "APIService"),
    ("apps/v1", "DaemonSet Deployment ReplicaSet StatefulSet"),
    ("autoscaling/v1", "HorizontalPodAutoscaler"),
    ("autoscaling/v2", "HorizontalPodAutoscaler"),
    ("batch/v1", "CronJob Job"),
    ("discovery.k8s.io/v1", "EndpointSlice"),
    ("networking.k8s.io/v1", "Ingress IngressClass NetworkPolicy"),
    ("policy/v1", "PodDisruptionBudget"),
    (
        "rbac.authorization.k8s.io/v1",
        "ClusterRole ClusterRoleBinding Role RoleBinding",
    ),
    ("scheduling.k8s.io/v1", "PriorityClass"),
    ("storage.k8s.io/v1", "CSIDriver StorageClass"),
];

/// Adds Kubernetes' own kinds, and those of the CRDs among the manifests.
pub(super) fn with_served_kinds(given: &Capabilities, inventory: &Inventory) -> Capabilities {
    let mut all = given.clone();
    let mut add = |group_version: &str, kind: &str| {
        all.api_versions.push(group_version.to_owned());
        all.api_versions.push(format!("{group_version}/{kind}"));
    };
    for (group_version, kinds) in BUILT_IN {
        kinds.split(' ').for_each(|kind| add(group_version, kind));
    }
    let crds = inventory
        .iter()
        .filter(|manifest| manifest.kind() == "CustomResourceDefinition");
    for crd in crds {
        let group = crd.text(&["spec", "group"]).unwrap_or_default();
        let kind = crd.text(&["spec", "names", "kind"]).unwrap_or_default();
        let versions = crd.list(&["spec", "versions"]).iter();
        let served = versions.filter(|one| one.get("served") == Some(&Value::Bool(true)));
        for version in served.filter_map(|one| one.get("name")?.expose_str()) {
            add(&format!("{group}/{version}"), kind);
        }
    }
    all.api_versions.sort();
    all.api_versions.dedup();
    all
}
