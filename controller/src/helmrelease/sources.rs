//! Which chart artifact and which values artifact a HelmRelease means, and whether they belong together.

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
    /// The chart again, unless `valuesFilesSourceRef` is set.
    pub files: Resolved,
    pub root: Root,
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

pub(crate) fn resolve(context: &Context, release: &HelmRelease) -> Outcome<Sources> {
    check_access(context, release)?;
    let key = chart_key(release)
        .ok_or_else(|| Failure::stall(reason::UNSUPPORTED_FIELD, "set spec.chart or spec.chartRef"))?;
    let chart = ready_source(context, key, release.spec.chart.is_some())?;
    if release.spec.chart.as_ref().is_some_and(|template| !builds_same_chart(&template.spec, &chart.source.spec)) {
        return Err(Failure::wait(
            reason::SOURCE_NOT_READY,
            format!("waiting for {} to follow the change to spec.chart", chart.key),
        ));
    }
    let Some(key) = files_key(release) else {
        let root = Root::Chart { folder: chart.folder_chart().map(|spec| spec.chart.clone()) };
        return Ok(Sources { files: chart.clone(), chart, root });
    };
    let files = ready_source(context, key, false)?;
    let built_from =
        |spec: &ChartSpec| Kind::Source(spec.source_ref.kind).key(&chart.key.namespace, &spec.source_ref.name);
    if chart.folder_chart().is_some_and(|spec| built_from(spec) == files.key)
        && !is_built_from(&chart, &files.artifact.revision)
    {
        let message = format!("waiting for {} to be built from {}", chart.key, files.artifact.revision);
        return Err(Failure::wait(reason::SOURCE_NOT_READY, message));
    }
    Ok(Sources { chart, files, root: Root::Source })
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
fn is_built_from(chart: &Resolved, source_revision: &str) -> bool {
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

fn ready_source(context: &Context, key: Key, is_created_for_us: bool) -> Outcome<Resolved> {
    let Some(source) = context.sources.get(&key) else {
        return Err(match is_created_for_us {
            true => Failure::wait(reason::SOURCE_NOT_READY, format!("waiting for {key} to be created")),
            false => Failure::retry(
                reason::SOURCE_NOT_READY,
                format!("{key} does not exist; create it, or correct the reference"),
            ),
        });
    };
    let conditions = &source.status.conditions;
    let stalled = find_condition(conditions, STALLED).filter(|condition| condition.status == "True");
    if let Some(cause) = stalled.or(find_condition(conditions, READY).filter(|condition| condition.status == "False")) {
        let message = format!("{key} is not ready, so its files cannot be read; fix the source: {}", cause.message);
        return Err(Failure::retry(reason::SOURCE_NOT_READY, message));
    }
    // An ExternalArtifact has no observedGeneration.
    let is_current = key.kind == Kind::Source(SourceKind::ExternalArtifact)
        || source.status.observed_generation == source.metadata.generation;
    match source.status.artifact.clone().filter(|_| is_current) {
        Some(artifact) => Ok(Resolved { key, source, artifact }),
        None => Err(Failure::wait(reason::SOURCE_NOT_READY, format!("waiting for {key} to produce its artifact"))),
    }
}
