//! The object for a chart template, created and deleted as helm-controller would.

use api::conditions::Reason;
use api::names::MANAGER;
use api::{ChartSpec, ChartTemplate, GoDuration, Source, SourceKind, TemplateSpec};
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::{Value as Json, json};

use crate::helmrelease::object::reconciliation::Reconciliation;
use crate::helmrelease::watched::kinds::is_helm_chart;
use crate::helmrelease::watched::sources::{chart_key, check_access};
use crate::runtime::kubernetes::names::checked_name;
use crate::runtime::{Failure, Key, Outcome};

const CHART_LAYER: &str = "application/vnd.cncf.helm.chart.content.v1.tar+gzip";

fn objects(
    reconciliation: &Reconciliation,
    kind: SourceKind,
    namespace: &str,
) -> Outcome<Api<DynamicObject>> {
    Ok(Api::namespaced_with(
        reconciliation.runtime().client.clone(),
        checked_name(namespace)?,
        &ApiResource::erase::<Source>(&kind),
    ))
}

pub(super) async fn ensure(reconciliation: &mut Reconciliation) -> Outcome<()> {
    let release = reconciliation.release.clone();
    check_access(&reconciliation.context, &release)?;
    let wanted = release.spec.chart.as_ref().zip(chart_key(&release));
    let recorded = wanted.as_ref().map(|(_, key)| as_recorded(key));
    if reconciliation.status().helm_chart != recorded {
        delete(reconciliation).await?;
        reconciliation
            .update_status(|edit| edit.status.helm_chart = recorded.clone())
            .await?;
    }
    let Some((template, key)) = wanted else {
        return Ok(());
    };
    let sources = &reconciliation.context.sources;
    let spec = match &template.spec {
        TemplateSpec::HelmChart(spec) => {
            let interval = spec.interval.or(release.spec.interval);
            let existing = sources.get(&key);
            if existing.is_some_and(|chart| is_current(&chart, template, interval)) {
                return Ok(());
            }
            helm_chart_spec(spec, interval)
        }
        TemplateSpec::OciRepository { written, .. } => {
            if is_foreign(
                &objects(reconciliation, template.kind(), &key.namespace)?,
                &key.name,
            )
            .await?
            {
                let message = format!(
                    "{key} belongs to someone else, and spec.chart needs that name; rename it"
                );
                return Err(Failure::retry(Reason::SourceNotReady, message));
            }
            oci_repository_spec(written, release.spec.interval)
        }
    };
    let metadata = &template.metadata;
    let object = json!({
        "apiVersion": "source.toolkit.fluxcd.io/v1",
        "kind": template.kind(),
        "metadata": {"name": key.name, "labels": metadata.labels, "annotations": metadata.annotations},
        "spec": spec,
    });
    objects(reconciliation, template.kind(), &key.namespace)?
        .patch(
            &key.name,
            &PatchParams::apply(MANAGER).force(),
            &Patch::Apply(object),
        )
        .await?;
    Ok(())
}

/// As helm-controller writes `status.helmChart`, so that either delivery can take over.
fn as_recorded(key: &Key) -> String {
    let kind = if is_helm_chart(key) {
        ""
    } else {
        "OCIRepository/"
    };
    format!("{kind}{}/{}", key.namespace, key.name)
}

fn is_current(chart: &Source, template: &ChartTemplate, interval: Option<GoDuration>) -> bool {
    let mut labels = template.metadata.labels.iter();
    let mut annotations = template.metadata.annotations.iter();
    template.is_followed_by(&chart.spec)
        && chart.spec.chart.interval == interval
        && labels.all(|(name, value)| chart.labels().get(name) == Some(value))
        && annotations.all(|(name, value)| chart.annotations().get(name) == Some(value))
}

fn helm_chart_spec(template: &ChartSpec, interval: Option<GoDuration>) -> Json {
    let mut spec = json!({
        "chart": template.chart,
        "version": template.version(),
        "sourceRef": {"kind": template.source_ref.kind, "name": template.source_ref.name},
        "interval": interval.map(|interval| interval.to_string()),
        "reconcileStrategy": if template.follows_revision() { "Revision" } else { "ChartVersion" },
        "valuesFiles": template.values_files,
        "ignoreMissingValuesFiles": template.ignore_missing_values_files,
    });
    if let Some(verify) = &template.verify {
        spec["verify"] = json!(verify);
    }
    spec
}

fn oci_repository_spec(template: &Json, interval: Option<GoDuration>) -> Json {
    let mut spec = template.clone();
    if spec["interval"].is_null() {
        spec["interval"] = json!(interval.map(|interval| interval.to_string()));
    }
    if spec["layerSelector"].is_null() {
        spec["layerSelector"] = json!({"mediaType": CHART_LAYER, "operation": "copy"});
    }
    spec
}

/// Deletes the object that the status records, if it has the name that this HelmRelease's would
/// have.
pub(super) async fn delete(reconciliation: &Reconciliation) -> Outcome<()> {
    let release = &reconciliation.release;
    let recorded = reconciliation.status().helm_chart.as_deref();
    let parts: Vec<&str> = recorded.unwrap_or_default().split('/').collect();
    let (kind, namespace, name) = match parts[..] {
        [namespace, name] => (SourceKind::HelmChart, namespace, name),
        ["OCIRepository", namespace, name] => (SourceKind::OCIRepository, namespace, name),
        _ => return Ok(()),
    };
    if name != format!("{}-{}", release.namespace(), release.name()) {
        return Ok(());
    }
    let objects = objects(reconciliation, kind, namespace)?;
    if kind == SourceKind::OCIRepository && is_foreign(&objects, name).await? {
        return Ok(());
    }
    match objects.delete(name, &Default::default()).await {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
        outcome => Ok(outcome.map(drop)?),
    }
}

/// People write OCIRepositories themselves, and one may have a template's name by chance.
async fn is_foreign(repositories: &Api<DynamicObject>, name: &str) -> Outcome<bool> {
    let Some(found) = repositories.get_metadata_opt(name).await? else {
        return Ok(false);
    };
    let mut writers = found
        .managed_fields()
        .iter()
        .filter_map(|entry| entry.manager.as_deref());
    Ok(!writers.any(|writer| [MANAGER, "helm-controller"].contains(&writer)))
}
