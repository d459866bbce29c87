//! The binding that the gate compares with the spec and with helm-controller's attempt.
//! `charts/flux-sops/templates/policy-gate.yaml` builds the same strings.

use api::conditions::reason;
use api::{HelmRelease, SourceKind, ValuesBinding};
use values::helm::schema::chart_info;
use values::paths::Root;

use crate::context::Context;
use crate::failure::{Failure, Outcome};
use crate::sources::Resolved;
use crate::store::Kind;

pub(super) fn binding_for(release: &HelmRelease, chart: &Resolved, token: &str) -> ValuesBinding {
    let spec = &release.spec;
    let name = |kind: SourceKind, namespace: &Option<String>, name: &str| {
        format!("{kind}/{}/{name}", namespace.as_deref().unwrap_or_default())
    };
    let chart_name = match (&spec.chart, &spec.chart_ref) {
        (Some(template), _) => {
            let (template, source) = (&template.spec, &template.spec.source_ref);
            let version = template.version.as_deref().unwrap_or("*");
            format!("{}/{}@{version}", name(source.kind, &source.namespace, &source.name), template.chart)
        }
        (None, named) => {
            named.as_ref().map(|named| name(named.kind, &named.namespace, &named.name)).unwrap_or_default()
        }
    };
    ValuesBinding {
        token: token.to_owned(),
        chart_revision: chart.artifact.revision.clone(),
        chart_revision_digest: revision_digest(chart).to_owned(),
        chart: chart_name,
        files: spec.values_files_encrypted.clone(),
        source: spec
            .values_files_source_ref
            .as_ref()
            .map(|named| name(named.kind, &named.namespace, &named.name))
            .unwrap_or_default(),
        reference_files: spec.reference_files().to_vec(),
        reference_secret: spec
            .values_references
            .as_ref()
            .map(|references| references.secret_ref.name.clone())
            .unwrap_or_default(),
    }
}

/// For these kinds helm-controller's revision is the chart's version, not the artifact's, so the digest decides.
/// It records the digest with or without the tag before it; the gate accepts both.
fn revision_digest(chart: &Resolved) -> &str {
    let revision = &chart.artifact.revision;
    let has_digest = chart.key.kind != Kind::Source(SourceKind::HelmChart) && revision.contains(':');
    if has_digest { revision.rsplit('@').next().unwrap_or(revision) } else { "" }
}

/// With no digest in an ExternalArtifact's revision, helm-controller records only the version in Chart.yaml. Unless
/// that is the revision, the gate would hold the release forever.
pub(super) async fn require_bindable(context: &Context, chart: &Resolved) -> Outcome<()> {
    if chart.key.kind != Kind::Source(SourceKind::ExternalArtifact) || !revision_digest(chart).is_empty() {
        return Ok(());
    }
    let (root, name) = (Root::Chart { folder: None }, "Chart.yaml".to_owned());
    let snapshot = context.downloader.files(&chart.to_download(), &root, std::slice::from_ref(&name)).await?;
    let (version, revision) = (chart_info(&root.find(&name, &snapshot)?.content)?.version, &chart.artifact.revision);
    if version == *revision {
        return Ok(());
    }
    let message = format!(
        "{} has revision {revision}, but helm-controller knows its chart as {version}, so the values cannot be \
         paired with it; make the revision the chart's version, or add a digest to it",
        chart.key
    );
    Err(Failure::retry(reason::ARTIFACT_FAILED, message))
}
