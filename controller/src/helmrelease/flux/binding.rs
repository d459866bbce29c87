//! The binding that the gate compares with the spec and with helm-controller's attempt.
//! `charts/flux-sops/templates/policy-gate.yaml` builds the same strings.

use api::conditions::reason;
use api::names::OVERRIDE_ANNOTATION;
use api::{HelmRelease, SourceKind, ValuesBinding};
use kube::ResourceExt;
use values::helm::schema::chart_info;
use values::paths::Root;

use crate::helmrelease::context::Context;
use crate::helmrelease::files::{CHART_FILE, download_failure};
use crate::helmrelease::kustomization::Spec;
use crate::helmrelease::sources::{Resolved, Sources};
use crate::runtime::{Failure, Kind, Outcome};

/// A binding without a generation, as the first release wrote it, holds for every generation.
pub(super) fn spec_state(release: &HelmRelease) -> Spec {
    let binding = release.spec.values_binding.as_ref();
    let is_bound = binding
        .is_some_and(|binding| binding.generation.is_none() || binding.generation == release.metadata.generation);
    if is_bound { Spec::Published } else { Spec::Changed }
}

pub(super) fn status_token(release: &HelmRelease) -> Option<&str> {
    release.status.encrypted_values.as_ref()?.token.as_deref()
}

/// Whether the gate admits an attempt with the bound chart.
pub(super) fn is_gate_open(release: &HelmRelease) -> bool {
    let token = release.spec.values_binding.as_ref().map(|binding| binding.token.as_str());
    spec_state(release) == Spec::Published && token == status_token(release)
}

/// Whether someone has taken the release out of the gate, to release it with the last good values.
pub(super) fn is_overridden(release: &HelmRelease) -> bool {
    let token = release.spec.values_binding.as_ref().map(|binding| &binding.token);
    token.is_some() && release.annotations().get(OVERRIDE_ANNOTATION) == token
}

/// For the generation that the HelmRelease has now.
pub(super) fn binding_for(release: &HelmRelease, chart: &Resolved, version: &str, token: &str) -> ValuesBinding {
    let spec = &release.spec;
    let name = |kind: SourceKind, namespace: &Option<String>, name: &str| {
        format!("{kind}/{}/{name}", namespace.as_deref().unwrap_or_default())
    };
    let chart_name = match (&spec.chart, &spec.chart_ref) {
        (Some(template), _) => {
            let template = &template.spec;
            let source = &template.source_ref;
            let version = template.version.as_deref().unwrap_or("*");
            format!("{}/{}@{version}", name(source.kind, &source.namespace, &source.name), template.chart)
        }
        (None, named) => {
            named.as_ref().map(|named| name(named.kind, &named.namespace, &named.name)).unwrap_or_default()
        }
    };
    ValuesBinding {
        token: token.to_owned(),
        generation: release.metadata.generation,
        chart_revision: version.to_owned(),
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

/// What helm-controller will record as the attempt's revision, where no digest decides. That is the version in
/// Chart.yaml, which an OCI tag, a repository's index or an ExternalArtifact's revision need not equal.
pub(super) async fn recorded_version(context: &Context, release: &HelmRelease, sources: &Sources) -> Outcome<String> {
    let chart = &sources.chart;
    // source-controller takes the revision of a chart that it packages from Chart.yaml.
    if !revision_digest(chart).is_empty() || chart.folder_chart().is_some() {
        return Ok(chart.artifact.revision.clone());
    }
    let recorded = release.status.encrypted_values.as_ref();
    let is_same_chart = recorded.is_some_and(|recorded| recorded.chart_digest.as_ref() == Some(&chart.artifact.digest));
    // A binding without a generation has the artifact's revision there instead.
    if let Some(binding) = release.spec.values_binding.as_ref().filter(|binding| binding.generation.is_some())
        && is_same_chart
        && (binding.chart_revision == chart.artifact.revision || is_recorded(release, binding))
    {
        return Ok(binding.chart_revision.clone());
    }
    let root = Root::Chart { folder: None };
    let wanted = [CHART_FILE.to_owned()];
    let snapshot = context.downloader.files(&chart.to_download(), &root, &wanted).await;
    let snapshot = snapshot.map_err(|error| download_failure(chart, &wanted, error))?;
    Ok(chart_info(&root.find(CHART_FILE, &snapshot)?.content)?.version)
}

/// The gate cannot tell apart two charts of one version, so it cannot give each the values that it holds.
pub(super) fn require_new_version(release: &HelmRelease, chart: &Resolved, version: &str) -> Outcome<()> {
    let (Some(binding), Some(published)) = (&release.spec.values_binding, &release.status.encrypted_values) else {
        return Ok(());
    };
    let is_another_chart = published.chart_revision.as_ref().is_some_and(|old| *old != chart.artifact.revision)
        && published.chart_digest.as_ref() != Some(&chart.artifact.digest);
    let looks_the_same = revision_digest(chart).is_empty() && binding.chart_revision == version;
    if !(is_another_chart && looks_the_same && release.spec.values_files_source_ref.is_none()) {
        return Ok(());
    }
    let message = format!(
        "{} has new values under revision {}, but its Chart.yaml still says {version}, so helm-controller cannot tell it \
         from the last chart; change the version, or add a digest to the revision",
        chart.key, chart.artifact.revision
    );
    Err(Failure::retry(reason::ARTIFACT_FAILED, message))
}

/// Whether the status was written after this binding. Otherwise the binding may be for another chart than it names.
fn is_recorded(release: &HelmRelease, binding: &ValuesBinding) -> bool {
    let decrypted = api::find_condition(&release.status.conditions, api::conditions::VALUES_DECRYPTED);
    decrypted.is_some_and(|decrypted| decrypted.status == "True" && decrypted.observed_generation >= binding.generation)
}
