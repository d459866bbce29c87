//! The sources that a HelmRelease names, and their artifacts.

use std::sync::Arc;

use api::conditions::{READY, RECONCILING, STALLED, reason};
use api::{ChartSpec, HelmRelease, Source, SourceArtifact, SourceKind, find_condition, is_condition_true, non_empty};
use values::artifact::Artifact;
use values::paths::Root;

use super::context::Context;
use crate::runtime::{Failure, Key, Kind, Outcome};

#[derive(Clone)]
pub(crate) struct Resolved {
    pub key: Key,
    pub source: Arc<Source>,
    pub artifact: SourceArtifact,
}

pub(crate) struct Sources {
    pub chart: Resolved,
    /// The chart again, unless `valuesFilesSourceRef` is set. The error says why no artifact has the files now.
    pub files: Outcome<Resolved>,
    pub files_key: Key,
    pub root: Root,
    /// The Kustomization that the release follows.
    pub followed: Option<Key>,
    /// The source revision that chart and files stand for. `None` if it is only known to be the published one.
    pub revision: Option<String>,
}

impl Resolved {
    pub fn to_download(&self) -> Artifact {
        let mut url = self.artifact.url.clone();
        // Flux's own way to reach a port-forwarded source-controller from a laptop.
        if let (Ok(host), Ok(parsed)) = (std::env::var("SOURCE_CONTROLLER_LOCALHOST"), reqwest::Url::parse(&url)) {
            url = format!("{}://{host}{}", parsed.scheme(), parsed.path());
        }
        let size = self.artifact.size.and_then(|size| size.try_into().ok());
        Artifact { namespace: self.key.namespace.clone(), url, digest: self.artifact.digest.clone(), size }
    }

    /// The HelmChart's spec, if source-controller packages this chart from a folder.
    pub fn folder_chart(&self) -> Option<&ChartSpec> {
        let spec = &self.source.spec;
        (self.key.kind == Kind::Source(SourceKind::HelmChart) && spec.source_ref.kind.holds_folders()).then_some(spec)
    }
}

/// The object that serves the chart. For a template, that is the HelmChart as helm-controller names it.
pub(crate) fn chart_key(release: &HelmRelease) -> Option<Key> {
    let own = release.namespace();
    match (&release.spec.chart, &release.spec.chart_ref) {
        (Some(template), _) => {
            let namespace = non_empty(&template.spec.source_ref.namespace).unwrap_or(own);
            Some(Kind::Source(SourceKind::HelmChart).key(namespace, &format!("{own}-{}", release.name())))
        }
        (None, Some(named)) => {
            Some(Kind::Source(named.kind).key(non_empty(&named.namespace).unwrap_or(own), &named.name))
        }
        (None, None) => None,
    }
}

pub(crate) fn files_key(release: &HelmRelease) -> Option<Key> {
    let named = release.spec.values_files_source_ref.as_ref()?;
    Some(Kind::Source(named.kind).key(non_empty(&named.namespace).unwrap_or(release.namespace()), &named.name))
}

pub(crate) fn check_access(context: &Context, release: &HelmRelease) -> Outcome<()> {
    let mut keys = chart_key(release).into_iter().chain(files_key(release));
    match keys.find(|key| context.runtime.options.no_cross_namespace_refs && key.namespace != release.namespace()) {
        None => Ok(()),
        Some(key) => Err(Failure::stall(
            reason::ACCESS_DENIED,
            format!("cannot use {key}: --no-cross-namespace-refs allows only sources in the HelmRelease's namespace"),
        )),
    }
}

/// The source that a chart is built from, or the chart's own object if it is served as it is.
pub(crate) fn chart_origin(context: &Context, release: &HelmRelease) -> Option<Key> {
    let chart = chart_key(release)?;
    let built_from = match &release.spec.chart {
        Some(template) => template.spec.source_ref.clone(),
        None if chart.kind == Kind::Source(SourceKind::HelmChart) => {
            context.sources.get(&chart)?.spec.source_ref.clone()
        }
        None => return Some(chart),
    };
    built_from.kind.holds_folders().then(|| Kind::Source(built_from.kind).key(&chart.namespace, &built_from.name))
}

/// The source whose commits hold the files, directly or through the chart.
pub(crate) fn files_origin(context: &Context, release: &HelmRelease) -> Option<Key> {
    files_key(release).or_else(|| chart_origin(context, release))
}

/// The chart that helm-controller would take now.
pub(crate) fn current_chart(context: &Context, release: &HelmRelease) -> Outcome<Resolved> {
    let key = chart_key(release)
        .ok_or_else(|| Failure::stall(reason::UNSUPPORTED_FIELD, "set spec.chart or spec.chartRef"))?;
    if let Some(template) = &release.spec.chart {
        let waiting_for = match context.sources.get(&key) {
            None => Some("be created"),
            Some(chart) if !builds_same_chart(&template.spec, &chart.spec) => Some("follow the change to spec.chart"),
            Some(_) => None,
        };
        if let Some(step) = waiting_for {
            return Err(Failure::wait(reason::SOURCE_NOT_READY, format!("waiting for {key} to {step}")));
        }
    }
    current_artifact(context, &key)
}

/// As in Flux, the last artifact of a source that cannot fetch is still good.
pub(crate) fn current_artifact(context: &Context, key: &Key) -> Outcome<Resolved> {
    let source = find_source(context, key)?;
    // An ExternalArtifact has no observedGeneration.
    let is_current = key.kind == Kind::Source(SourceKind::ExternalArtifact)
        || source.status.observed_generation == source.metadata.generation;
    let is_stalled = is_condition_true(&source.status.conditions, STALLED);
    match (source.status.artifact.clone(), fault_of(key, &source)) {
        (Some(artifact), _) if is_current && !is_stalled => Ok(Resolved { key: key.clone(), source, artifact }),
        // What its spec asks for cannot be had, which is more than an outage.
        (Some(_), Some(fault)) => Err(fault),
        _ => Err(no_artifact(key, &source)),
    }
}

/// The artifact of one revision, current or not. source-controller may have deleted an earlier one since.
pub(crate) fn artifact_at(context: &Context, key: &Key, revision: &str) -> Outcome<Resolved> {
    let source = find_source(context, key)?;
    let mut known = source.status.artifact.iter().chain(&source.earlier_artifacts);
    match (known.find(|artifact| artifact.revision == revision).cloned(), &source.status.artifact) {
        (Some(artifact), _) => Ok(Resolved { key: key.clone(), source, artifact }),
        (None, Some(current)) => Err(superseded(key, revision, &current.revision).as_outage()),
        (None, None) => Err(no_artifact(key, &source)),
    }
}

pub(crate) fn superseded(source: &Key, applied: &str, current: &str) -> Failure {
    let message = format!(
        "waiting for the Kustomization to apply {current}: it applied {applied}, which {source} no longer serves"
    );
    Failure::wait(reason::REVISION_SUPERSEDED, message)
}

fn find_source(context: &Context, key: &Key) -> Outcome<Arc<Source>> {
    let missing = || {
        Failure::retry(reason::SOURCE_NOT_READY, format!("{key} does not exist; create it, or correct the reference"))
    };
    context.sources.get(key).ok_or_else(missing)
}

fn no_artifact(key: &Key, source: &Source) -> Failure {
    let waiting = || Failure::wait(reason::SOURCE_NOT_READY, format!("waiting for {key} to produce its artifact"));
    fault_of(key, source).unwrap_or_else(waiting).as_outage()
}

/// What a source says is wrong with it. A condition about an earlier spec may be fixed already.
pub(crate) fn fault_of(key: &Key, source: &Source) -> Option<Failure> {
    let mut conditions = source.status.conditions.iter();
    let cause = conditions.find(|condition| {
        let is_fault =
            matches!((condition.type_.as_str(), condition.status.as_str()), (STALLED, "True") | (READY, "False"));
        is_fault
            && condition.observed_generation.is_none_or(|generation| Some(generation) == source.metadata.generation)
    })?;
    let message = format!("{key} is not ready, so its files cannot be read; fix the source: {}", cause.message);
    Some(Failure::retry(reason::SOURCE_NOT_READY, message))
}

pub(crate) fn builds_same_chart(template: &ChartSpec, chart: &ChartSpec) -> bool {
    template.chart == chart.chart
        && template.version() == chart.version()
        && (template.source_ref.kind, &template.source_ref.name) == (chart.source_ref.kind, &chart.source_ref.name)
        && template.follows_revision() == chart.follows_revision()
        && template.values_files == chart.values_files
        && template.ignore_missing_values_files == chart.ignore_missing_values_files
        && template.verify == chart.verify
}

/// `observedSourceArtifactRevision` alone advances before the build, and when the build fails.
pub(crate) fn is_built_from(chart: &Resolved, source_revision: &str) -> bool {
    if chart.folder_chart().is_none() {
        return chart.artifact.revision == source_revision;
    }
    let status = &chart.source.status;
    let hash = source_revision.rsplit([':', '/']).next().unwrap_or_default();
    let names_commit = chart
        .artifact
        .revision
        .split_once('+')
        .is_some_and(|(_, metadata)| metadata.starts_with(hash.get(..12).unwrap_or(hash)));
    let is_busy = [RECONCILING, "ArtifactOutdated", "BuildFailed", "FetchFailed", "StorageOperationFailed"]
        .iter()
        .any(|type_| is_condition_true(&status.conditions, type_));
    // source-controller writes the conditions of a finished build first, and its artifact in a second request.
    let built = find_condition(&status.conditions, "ArtifactInStorage")
        .and_then(|stored| stored.message.split_once(" with version '")?.1.split('\'').next());
    status.observed_source_artifact_revision.as_deref() == Some(source_revision)
        && is_condition_true(&status.conditions, READY)
        && !is_busy
        && built.is_none_or(|version| version == chart.artifact.revision)
        && (names_commit || !chart.source.spec.follows_revision())
}
