//! The sources that a HelmRelease names, and their artifacts.

use std::sync::Arc;

use api::conditions::{READY, Reason, STALLED};
use api::{
    ChartSpec, HelmRelease, Source, SourceArtifact, SourceKind, is_condition_true, non_empty,
};
use values::artifact::Artifact;
use values::paths::Root;

use super::context::Context;
use super::kinds::{is_helm_chart, source_key, source_kind};
use crate::runtime::{Failure, Key, Outcome};

/// A HelmChart fails with these until its own source has fetched for the first time.
const STARTING_REASONS: [&str; 2] = ["NoSourceArtifact", "SourceUnavailable"];

#[derive(Clone)]
pub(crate) struct Resolved {
    pub key: Key,
    pub source: Arc<Source>,
    pub artifact: SourceArtifact,
}

impl Resolved {
    pub fn to_download(&self) -> Artifact {
        let mut url = self.artifact.url.clone();
        // Flux's own way to reach a port-forwarded source-controller from a laptop.
        if let (Ok(host), Ok(parsed)) = (
            std::env::var("SOURCE_CONTROLLER_LOCALHOST"),
            reqwest::Url::parse(&url),
        ) {
            url = format!("{}://{host}{}", parsed.scheme(), parsed.path());
        }
        let size = self.artifact.size.and_then(|size| size.try_into().ok());
        Artifact {
            namespace: self.key.namespace.clone(),
            url,
            digest: self.artifact.digest.clone(),
            size,
        }
    }

    /// The HelmChart's spec, if source-controller packages this chart from a folder.
    pub fn folder_chart(&self) -> Option<&ChartSpec> {
        let spec = &self.source.spec.chart;
        (is_helm_chart(&self.key) && spec.source_ref.kind.holds_folders()).then_some(spec)
    }

    /// Where the paths of files in this chart start.
    pub fn root(&self) -> Root {
        Root::Chart {
            folder: self.folder_chart().map(|spec| spec.chart.clone()),
        }
    }
}

/// The object that serves the chart. For a template, it has the name that helm-controller gives.
pub(crate) fn chart_key(release: &HelmRelease) -> Option<Key> {
    let own = release.namespace();
    match (&release.spec.chart, &release.spec.chart_ref) {
        (Some(template), _) => {
            let of_source = template
                .helm_chart()
                .and_then(|spec| non_empty(&spec.source_ref.namespace));
            Some(source_key(
                template.kind(),
                of_source.unwrap_or(own),
                &format!("{own}-{}", release.name()),
            ))
        }
        (None, Some(named)) => Some(source_key(
            named.kind,
            non_empty(&named.namespace).unwrap_or(own),
            &named.name,
        )),
        (None, None) => None,
    }
}

pub(crate) fn files_key(release: &HelmRelease) -> Option<Key> {
    let named = release.spec.values_files_source_ref.as_ref()?;
    Some(source_key(
        named.kind,
        non_empty(&named.namespace).unwrap_or(release.namespace()),
        &named.name,
    ))
}

pub(crate) fn check_access(context: &Context, release: &HelmRelease) -> Outcome<()> {
    let mut keys = chart_key(release).into_iter().chain(files_key(release));
    match keys.find(|key| {
        context.runtime.options.no_cross_namespace_refs && key.namespace != release.namespace()
    }) {
        None => Ok(()),
        Some(key) => Err(Failure::stall(
            Reason::AccessDenied,
            format!(
                "cannot use {key}: --no-cross-namespace-refs allows only sources in the HelmRelease's namespace"
            ),
        )),
    }
}

pub(crate) fn required_chart_key(release: &HelmRelease) -> Outcome<Key> {
    chart_key(release)
        .ok_or_else(|| Failure::stall(Reason::UnsupportedField, "set spec.chart or spec.chartRef"))
}

/// The template or the HelmChart's spec, if source-controller packages the chart from a folder.
pub(crate) fn folder_chart_of(context: &Context, release: &HelmRelease) -> Option<ChartSpec> {
    let spec = match &release.spec.chart {
        Some(template) => template.helm_chart()?.clone(),
        None => context
            .sources
            .get(&chart_key(release).filter(is_helm_chart)?)?
            .spec
            .chart
            .clone(),
    };
    spec.source_ref.kind.holds_folders().then_some(spec)
}

/// A HelmChart's source is read as one without a name if its kind is unknown.
pub(crate) fn require_known_origin(context: &Context, release: &HelmRelease) -> Outcome<()> {
    match (chart_key(release), chart_origin(context, release)) {
        (Some(chart), Some(origin)) if origin.name.is_empty() => Err(Failure::stall(
            Reason::UnsupportedField,
            format!("flux-sops does not know the kind of source of {chart}; upgrade flux-sops"),
        )),
        _ => Ok(()),
    }
}

/// The source that holds that folder.
pub(crate) fn chart_origin(context: &Context, release: &HelmRelease) -> Option<Key> {
    let built_from = folder_chart_of(context, release)?.source_ref;
    Some(source_key(
        built_from.kind,
        &chart_key(release)?.namespace,
        &built_from.name,
    ))
}

/// With `reconcileStrategy: Revision`, a chart's version ends in the start of its commit's hash.
pub(crate) fn commit_in_version(version: &str) -> Option<&str> {
    version.split_once('+')?.1.split('.').next()
}

/// The chart that helm-controller would take now.
pub(crate) fn current_chart(context: &Context, release: &HelmRelease) -> Outcome<Resolved> {
    let key = required_chart_key(release)?;
    let source = context.sources.get(&key);
    if let Some(template) = &release.spec.chart {
        let waiting_for = match &source {
            None => Some("be created"),
            Some(chart) if !template.is_followed_by(&chart.spec) => {
                Some("follow the change to spec.chart")
            }
            Some(_) => None,
        };
        if let Some(step) = waiting_for {
            return Err(Failure::wait(
                Reason::SourceNotReady,
                format!("waiting for {key} to {step}"),
            ));
        }
    }
    current_of(&key, &source.ok_or_else(|| missing(&key))?)
}

/// As in Flux, the last artifact of a source that cannot fetch is still good.
pub(crate) fn current_of(key: &Key, source: &Arc<Source>) -> Outcome<Resolved> {
    // An ExternalArtifact has no observedGeneration.
    let is_current = source_kind(key) == Some(SourceKind::ExternalArtifact)
        || source.status.observed_generation == source.metadata.generation;
    let is_stalled = is_condition_true(&source.status.conditions, STALLED);
    match (source.status.artifact.clone(), fault_of(key, source)) {
        (Some(artifact), _) if is_current && !is_stalled => Ok(Resolved {
            key: key.clone(),
            source: source.clone(),
            artifact,
        }),
        // What its spec asks for cannot be had, which is more than an outage.
        (Some(_), Some(fault)) => Err(fault),
        _ => Err(no_artifact(key, source)),
    }
}

/// It may come with the same commit as the HelmRelease, a moment later.
pub(crate) fn missing(key: &Key) -> Failure {
    Failure::wait(
        Reason::SourceNotReady,
        format!("{key} does not exist; create it, or correct the reference"),
    )
}

fn no_artifact(key: &Key, source: &Source) -> Failure {
    let waiting = || {
        Failure::wait(
            Reason::SourceNotReady,
            format!("waiting for {key} to produce its artifact"),
        )
    };
    fault_of(key, source).unwrap_or_else(waiting).into_outage()
}

/// What a source says is wrong with it. A condition about an earlier spec may be fixed already.
pub(crate) fn fault_of(key: &Key, source: &Source) -> Option<Failure> {
    let mut conditions = source.status.conditions.iter();
    let cause = conditions.find(|condition| {
        let is_fault = matches!(
            (condition.type_.as_str(), condition.status.as_str()),
            (STALLED, "True") | (READY, "False")
        );
        is_fault
            && condition
                .observed_generation
                .is_none_or(|generation| Some(generation) == source.metadata.generation)
    })?;
    if STARTING_REASONS.contains(&cause.reason.as_str()) {
        return Some(Failure::wait(
            Reason::SourceNotReady,
            format!("waiting for the source of {key}: {}", cause.message),
        ));
    }
    let message = format!(
        "{key} is not ready, so its files cannot be read; fix the source: {}",
        cause.message
    );
    Some(Failure::retry(Reason::SourceNotReady, message))
}
