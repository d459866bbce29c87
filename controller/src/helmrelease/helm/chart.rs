//! The HelmChart for a chart template, created and deleted as helm-controller would.

use api::names::MANAGER;
use api::{Source, SourceKind};
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::json;

use crate::helmrelease::object::reconciliation::Reconciliation;
use crate::helmrelease::watched::sources::{builds_same_chart, chart_key, check_access};
use crate::runtime::Outcome;
use crate::runtime::kubernetes::names::checked_name;

fn charts(reconciliation: &Reconciliation, namespace: &str) -> Outcome<Api<DynamicObject>> {
    let resource = ApiResource::erase::<Source>(&SourceKind::HelmChart);
    Ok(Api::namespaced_with(
        reconciliation.runtime().client.clone(),
        checked_name(namespace)?,
        &resource,
    ))
}

pub(super) async fn ensure(reconciliation: &mut Reconciliation) -> Outcome<()> {
    let release = reconciliation.release.clone();
    check_access(&reconciliation.context, &release)?;
    let wanted = release.spec.chart.as_ref().zip(chart_key(&release));
    let recorded = wanted
        .as_ref()
        .map(|(_, key)| format!("{}/{}", key.namespace, key.name));
    if reconciliation.status().helm_chart != recorded {
        delete(reconciliation).await?;
        reconciliation
            .update_status(|edit| edit.status.helm_chart = recorded.clone())
            .await?;
    }
    let Some((template, key)) = wanted else {
        return Ok(());
    };
    let spec = &template.spec;
    let metadata = &template.metadata;
    let interval = spec.interval.or(release.spec.interval);
    let is_current = reconciliation
        .context
        .sources
        .get(&key)
        .is_some_and(|chart| {
            builds_same_chart(spec, &chart.spec.chart)
                && chart.spec.chart.interval == interval
                && metadata
                    .labels
                    .iter()
                    .all(|(name, value)| chart.labels().get(name) == Some(value))
                && metadata
                    .annotations
                    .iter()
                    .all(|(name, value)| chart.annotations().get(name) == Some(value))
        });
    if is_current {
        return Ok(());
    }
    let mut chart = json!({
        "apiVersion": "source.toolkit.fluxcd.io/v1",
        "kind": "HelmChart",
        "metadata": {"name": key.name, "labels": metadata.labels, "annotations": metadata.annotations},
        "spec": {
            "chart": spec.chart,
            "version": spec.version(),
            "sourceRef": {"kind": spec.source_ref.kind, "name": spec.source_ref.name},
            "interval": interval.map(|interval| interval.to_string()),
            "reconcileStrategy": if spec.follows_revision() { "Revision" } else { "ChartVersion" },
            "valuesFiles": spec.values_files,
            "ignoreMissingValuesFiles": spec.ignore_missing_values_files,
        },
    });
    if let Some(verify) = &spec.verify {
        chart["spec"]["verify"] = json!(verify);
    }
    charts(reconciliation, &key.namespace)?
        .patch(
            &key.name,
            &PatchParams::apply(MANAGER).force(),
            &Patch::Apply(chart),
        )
        .await?;
    Ok(())
}

/// Deletes the HelmChart that the status records, if it has the name that this HelmRelease's would
/// have.
pub(super) async fn delete(reconciliation: &Reconciliation) -> Outcome<()> {
    let own_name = format!(
        "{}-{}",
        reconciliation.release.namespace(),
        reconciliation.release.name()
    );
    let recorded = reconciliation
        .status()
        .helm_chart
        .as_deref()
        .and_then(|recorded| recorded.split_once('/'));
    let Some((namespace, name)) = recorded.filter(|(_, name)| *name == own_name) else {
        return Ok(());
    };
    match charts(reconciliation, namespace)?
        .delete(name, &Default::default())
        .await
    {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
        outcome => Ok(outcome.map(drop)?),
    }
}
