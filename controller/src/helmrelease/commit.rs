//! Picks the chart and the files that belong with a spec: those of its commit, if the release follows a Kustomization.

use std::sync::Arc;

use api::conditions::{READY, VALUES_DECRYPTED, reason};
use api::{HelmRelease, Kustomization, Source, find_condition, is_condition_false, is_condition_true};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use values::paths::Root;

use super::context::Context;
use super::files;
use super::kustomization::{Progress, Spec, applier_of, commit_of, has_source, is_skipped};
use super::reconciliation::Reconciliation;
use super::sources::{self, Resolved, Sources};
use crate::runtime::names::checked_name;
use crate::runtime::{Failure, Key, Kind, Outcome, Severity};

/// The Kustomization that applies a HelmRelease, if we may look at it on the tenant's behalf.
pub(super) fn applier_key(context: &Context, release: &HelmRelease) -> Option<Key> {
    let key = applier_of(&release.metadata)?;
    let options = &context.runtime.options;
    let may_cross = options.watch_all_namespaces && !options.no_cross_namespace_refs;
    let is_valid = checked_name(&key.namespace).is_ok() && checked_name(&key.name).is_ok();
    (is_valid && (may_cross || key.namespace == release.namespace())).then_some(key)
}

pub(super) async fn resolve(reconciliation: &mut Reconciliation, spec: Spec) -> Outcome<Sources> {
    let context = reconciliation.context.clone();
    let release = reconciliation.release.clone();
    sources::check_access(&context, &release)?;
    require_one_epoch(reconciliation)?;
    let key = applier_key(&context, &release);
    let known = key.as_ref().and_then(|key| context.kustomizations.get(key));
    if let (Some(key), Spec::Changed) = (&key, spec) {
        // It says that it is applying before it applies, so what it says after this spec was read is never too old.
        require_fresh(context.runtime.api(&key.namespace), key, known.as_deref()).await?;
    }
    reconciliation.applier = known.filter(|kustomization| kustomization.spec.kube_config.is_none());

    let origin = sources::files_origin(&context, &release);
    let followed = reconciliation.applier.clone().zip(origin).filter(|(applier, origin)| has_source(applier, origin));
    let outcome = match followed {
        Some((kustomization, origin)) => of_applied_commit(reconciliation, spec, &kustomization, &origin).await,
        None => of_latest_artifacts(reconciliation),
    };
    let Err(failure) = outcome else { return outcome };
    // A source that comes with the same commit may not have reached our store yet.
    for key in sources::chart_key(&release).into_iter().chain(sources::files_key(&release)) {
        if failure.severity != Severity::Wait && context.sources.get(&key).is_none() {
            require_fresh(source_api(&context, &key)?, &key, None).await?;
        }
    }
    let is_still_right = spec == Spec::Published && is_condition_true(&release.status.conditions, VALUES_DECRYPTED);
    Err(if failure.is_outage && is_still_right { failure.as_harmless() } else { failure })
}

/// Call it before anything new is released, for the watches on the kinds run apart.
pub(super) async fn confirm(reconciliation: &Reconciliation, sources: &Sources) -> Outcome<()> {
    let context = &reconciliation.context;
    require_one_epoch(reconciliation)?;
    let Some(key) = &sources.followed else { return Ok(()) };
    // A commit can change a chart's own object, such as an OCIRepository's tag.
    if reconciliation.release.spec.chart.is_none() {
        let chart = &sources.chart;
        require_fresh(source_api(context, &chart.key)?, &chart.key, Some(&*chart.source)).await?;
    }
    require_fresh(context.runtime.api(&key.namespace), key, reconciliation.applier.as_deref()).await
}

fn require_one_epoch(reconciliation: &Reconciliation) -> Outcome<()> {
    let is_same = reconciliation.epoch.is_some() && reconciliation.epoch == reconciliation.runtime().epochs.current();
    if is_same { Ok(()) } else { Err(Failure::stale()) }
}

fn source_api(context: &Context, key: &Key) -> Outcome<Api<Source>> {
    let Kind::Source(kind) = key.kind else { return Err(Failure::stale()) };
    Ok(Api::namespaced_with(context.runtime.client.clone(), checked_name(&key.namespace)?, &kind))
}

/// Fails as stale unless the API server has the state that we know.
async fn require_fresh<K>(api: Api<K>, key: &Key, known: Option<&K>) -> Outcome<()>
where
    K: Resource + Clone + DeserializeOwned + std::fmt::Debug,
{
    let fresh = api.get_metadata_opt(checked_name(&key.name)?).await?;
    let is_same =
        fresh.and_then(|fresh| fresh.metadata.resource_version) == known.and_then(ResourceExt::resource_version);
    if is_same { Ok(()) } else { Err(Failure::stale()) }
}

/// For a release that follows no Kustomization.
fn of_latest_artifacts(reconciliation: &Reconciliation) -> Outcome<Sources> {
    let context = &reconciliation.context;
    let release = &reconciliation.release;
    let chart = sources::current_chart(context, release)?;
    let Some(files_key) = sources::files_key(release) else {
        let built_from = chart.source.status.observed_source_artifact_revision.clone();
        let revision = built_from.filter(|revision| sources::is_built_from(&chart, revision));
        return Ok(in_chart(revision.or_else(|| Some(chart.artifact.revision.clone())), chart, None));
    };
    let files = sources::current_artifact(context, &files_key);
    let revision = files.as_ref().ok().map(|files| files.artifact.revision.clone());
    if sources::chart_origin(context, release).as_ref() == Some(&files_key) {
        require_chart_of(reconciliation, &chart, &files_key, revision.as_deref())?;
    }
    Ok(Sources { chart, files, files_key, root: Root::Source, followed: None, revision })
}

async fn of_applied_commit(
    reconciliation: &mut Reconciliation,
    spec: Spec,
    kustomization: &Arc<Kustomization>,
    origin: &Key,
) -> Outcome<Sources> {
    let context = reconciliation.context.clone();
    let release = reconciliation.release.clone();
    let followed = Kind::Kustomization.key_of(&kustomization.metadata);
    reconciliation.commit = commit_of(&release, spec, kustomization);
    if reconciliation.commit.is_none() && spec == Spec::Changed {
        return Err(waiting_for(kustomization));
    }
    if !is_skipped(&release) {
        look_ahead(reconciliation, kustomization, origin).await?;
    }

    let mut revision = reconciliation.commit.as_ref().map(|commit| commit.revision.clone());
    let chart = sources::current_chart(&context, &release)?;
    let files = match &revision {
        Some(revision) => sources::artifact_at(&context, origin, revision),
        None => Err(waiting_for(kustomization).as_outage()),
    };
    if sources::chart_origin(&context, &release).as_ref() == Some(origin) {
        revision = require_chart_of(reconciliation, &chart, origin, revision.as_deref())?;
    } else if !is_published(reconciliation, &chart)
        && applier_of(&chart.source.metadata).as_ref() == Some(&followed)
        && Progress::of(kustomization).applied_revision.is_none()
    {
        // The new chart may come from the commit that is applied in part.
        return Err(waiting_for(kustomization));
    }
    Ok(match sources::files_key(&release) {
        Some(files_key) => Sources { chart, files, files_key, root: Root::Source, followed: Some(followed), revision },
        None => in_chart(revision, chart, Some(followed)),
    })
}

fn in_chart(revision: Option<String>, chart: Resolved, followed: Option<Key>) -> Sources {
    let root = Root::Chart { folder: chart.folder_chart().map(|spec| spec.chart.clone()) };
    Sources { files: Ok(chart.clone()), files_key: chart.key.clone(), chart, root, followed, revision }
}

fn is_published(reconciliation: &Reconciliation, chart: &Resolved) -> bool {
    reconciliation.ours().chart_digest.as_ref() == Some(&chart.artifact.digest)
}

/// Fails unless this is the chart that `origin` serves for a revision. Returns that revision, or `None` if the chart is
/// only known to be the published one.
fn require_chart_of(
    reconciliation: &Reconciliation,
    chart: &Resolved,
    origin: &Key,
    revision: Option<&str>,
) -> Outcome<Option<String>> {
    if revision.is_some_and(|revision| sources::is_built_from(chart, revision)) {
        return Ok(revision.map(str::to_owned));
    }
    let published = reconciliation.ours().published_revision;
    let latest = reconciliation.context.sources.get(origin).and_then(|source| source.status.artifact.clone());
    let latest = latest.map(|artifact| artifact.revision);
    if is_published(reconciliation, chart) {
        // With ChartVersion, a chart that has not changed since an earlier commit was the same for those in between.
        let has_stayed = !chart.source.spec.follows_revision()
            && latest.as_ref().is_some_and(|latest| sources::is_built_from(chart, latest));
        if has_stayed || published.as_deref() == revision {
            return Ok(revision.map(str::to_owned));
        }
        // A release from before `publishedRevision` may be ahead of its Kustomization.
        if revision.is_none() || (published.is_none() && latest.as_deref() != revision) {
            return Ok(None);
        }
    }
    let has_tried = chart.source.status.observed_source_artifact_revision.as_deref() == revision;
    Err(match (revision, &latest, sources::fault_of(&chart.key, &chart.source)) {
        (Some(revision), Some(latest), _) if revision != latest => sources::superseded(origin, revision, latest),
        (_, _, Some(fault)) if has_tried => fault,
        _ => {
            let revision = revision.unwrap_or("the applied revision");
            Failure::wait(reason::SOURCE_NOT_READY, format!("waiting for {} to be built from {revision}", chart.key))
        }
    })
}

/// Fetches the files of a commit that is not applied yet, so that they are at hand even if the source moves on.
///
/// If the Kustomization is about to apply a commit that changes the release, this holds it. Otherwise the health check
/// could find the release ready before we have seen that commit, and pass. What is wrong with the files is not
/// reported yet: the same commit may change their paths.
async fn look_ahead(reconciliation: &Reconciliation, kustomization: &Kustomization, origin: &Key) -> Outcome<()> {
    let context = &reconciliation.context;
    let release = &reconciliation.release;
    let incoming = Progress::of(kustomization).incoming_revision();
    let applied = reconciliation.commit.as_ref().map(|commit| commit.revision.as_str());
    let next = match incoming {
        Some(revision) => sources::artifact_at(context, origin, revision),
        None => sources::current_artifact(context, origin),
    };
    let Some(next) = next.ok().filter(|next| Some(next.artifact.revision.as_str()) != applied) else { return Ok(()) };
    let published = reconciliation.ours().files_digest;
    let changes_files = release.spec.values_files_source_ref.is_some()
        && match files::fetch(context, release, &next, &Root::Source).await {
            Ok(fetched) => published.is_some_and(|published| published != fetched.digest),
            Err(failure) => !failure.is_outage,
        };
    let chart = sources::chart_key(release).and_then(|key| context.sources.get(&key));
    let changes_chart = sources::chart_origin(context, release).as_ref() == Some(origin)
        && chart.is_some_and(|chart| chart.spec.follows_revision());
    // A release that has failed stays red until the commit is applied.
    let has_failed = is_condition_false(&release.status.conditions, VALUES_DECRYPTED);
    if incoming.is_some() && (changes_files || changes_chart) && !has_failed {
        Err(waiting_for(kustomization))
    } else {
        Ok(())
    }
}

pub(super) fn waiting_for(kustomization: &Kustomization) -> Failure {
    let key = Kind::Kustomization.key_of(&kustomization.metadata);
    // Its message is left out. It can quote objects that are not this tenant's.
    let why = match find_condition(&kustomization.status.conditions, READY) {
        _ if kustomization.spec.suspend => "; it is suspended".to_owned(),
        Some(ready) if ready.status == "False" => format!("; it has stopped with {}", ready.reason),
        _ => String::new(),
    };
    Failure::wait(reason::KUSTOMIZATION_NOT_READY, format!("waiting for {key} to apply a commit in full{why}"))
}
