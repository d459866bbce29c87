//! Which HelmRelease fields the helm program can honour. Any other that is set is named, never
//! ignored.

use std::collections::BTreeMap;

use api::{HelmRelease, non_empty};
use serde_json::value::RawValue;

/// Each object's fields. A field with no row of its own is honoured whole; `field=a|b` only with
/// those values.
const HONOURED: [(&str, &str); 13] = [
    (
        "spec",
        "chart chartRef interval timeout suspend releaseName targetNamespace storageNamespace serviceAccountName \
         maxHistory dependsOn values valuesFrom install upgrade rollback uninstall test waitStrategy driftDetection \
         valuesFilesPlain valuesFilesEncrypted valuesFilesSourceRef decryption valuesReferences valuesBinding",
    ),
    (
        "spec.chart.spec",
        "chart version sourceRef interval reconcileStrategy valuesFiles ignoreMissingValuesFiles verify",
    ),
    ("spec.chart", "kind metadata spec"),
    ("spec.dependsOn", "name namespace"),
    (
        "spec.valuesFrom",
        "kind name valuesKey targetPath optional literal",
    ),
    ("spec.driftDetection", "mode=disabled"),
    (
        "spec.install",
        "timeout remediation strategy disableTakeOwnership disableWait disableWaitForJobs disableHooks \
         disableOpenAPIValidation disableSchemaValidation replace skipCRDs crds=Skip|Create createNamespace serverSideApply",
    ),
    (
        "spec.upgrade",
        "timeout remediation strategy disableTakeOwnership disableWait disableWaitForJobs disableHooks \
         disableOpenAPIValidation disableSchemaValidation force cleanupOnFail crds=Skip serverSideApply \
         chartNameChangeStrategy preserveValues=false",
    ),
    ("spec.install.strategy", "name=RemediateOnFailure"),
    ("spec.upgrade.strategy", "name=RemediateOnFailure"),
    (
        "spec.rollback",
        "timeout disableWait disableWaitForJobs disableHooks force cleanupOnFail serverSideApply recreate=false",
    ),
    (
        "spec.uninstall",
        "timeout disableHooks keepHistory disableWait deletionPropagation",
    ),
    ("spec.test", "enable timeout ignoreFailures filters"),
];

fn collect(path: &str, json: &str, found: &mut Vec<String>) {
    let Some((_, honoured)) = HONOURED.iter().find(|(object, _)| *object == path) else {
        return;
    };
    if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(json) {
        return items
            .iter()
            .for_each(|item| collect(path, item.get(), found));
    }
    for (name, value) in
        serde_json::from_str::<BTreeMap<String, &RawValue>>(json).unwrap_or_default()
    {
        let allows = |rule: &str| match rule.split_once('=') {
            Some((field, values)) => {
                field == name
                    && values
                        .split('|')
                        .any(|allowed| allowed == value.get().trim_matches('"'))
            }
            None => rule == name,
        };
        let path = format!("{path}.{name}");
        if honoured.split(' ').any(allows) {
            collect(&path, value.get(), found);
        } else if !matches!(value.get(), "[]" | "{}" | "\"\"" | "null") && !found.contains(&path) {
            found.push(path);
        }
    }
}

/// The fields that are set and that this version of helm cannot honour.
pub fn unsupported_fields(release: &HelmRelease, helm_major_version: u32) -> Vec<String> {
    let spec = &release.spec;
    let mut found = Vec::new();
    collect("spec", &spec.text, &mut found);
    // An OCIRepository's fields are all for source-controller.
    if spec
        .chart
        .as_ref()
        .is_some_and(|template| template.helm_chart().is_none())
    {
        found.retain(|field| !field.starts_with("spec.chart.spec."));
    }
    for (name, options) in [
        ("install", &spec.install),
        ("upgrade", &spec.upgrade),
        ("rollback", &spec.rollback),
    ] {
        if options.wants_server_side_apply() == Some(true) && helm_major_version < 4 {
            found.push(format!("spec.{name}.serverSideApply (it needs helm 4)"));
        }
    }
    if helm_major_version < 4
        && spec
            .wait_strategy
            .as_ref()
            .is_some_and(|strategy| strategy.name != "legacy")
    {
        found.push("spec.waitStrategy (it needs helm 4)".into());
    }
    found
}

/// The helm program keeps a release's storage in its target namespace. Flux's default is the
/// HelmRelease's.
pub fn storage_mismatch(release: &HelmRelease) -> Option<String> {
    let target = release.target_namespace();
    (non_empty(&release.spec.storage_namespace).unwrap_or(release.namespace()) != target).then(|| {
        format!("helm keeps a release's storage in its target namespace; add `storageNamespace: {target}` to the spec")
    })
}
