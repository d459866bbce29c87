//! Builds the view, asks for the decision, and keeps what a delivery needs to act on it.

use api::HelmRelease;
use values::paths::Root;

use super::appliers::{self, Chain};
use super::candidates::read_commits;
use super::commits::Commits;
use super::freshness::{Doubts, Expected, require_one_epoch};
use super::listed_files::{self, Fetched};
use super::repository::Repository;
use super::unpaired::Unpaired;
use crate::helmrelease::object::reconciliation::{Audience, Reconciliation};
use crate::helmrelease::pairing::view::{Activity, Chart, View, commit_id};
use crate::helmrelease::pairing::{Decision, Outlook, Whole, decide, is_blocked_by_health_check};
use crate::helmrelease::watched::context::Context;
use crate::helmrelease::watched::inputs;
use crate::helmrelease::watched::kinds::HELM_RELEASE;
use crate::helmrelease::watched::sources::{self, Resolved};
use crate::runtime::{Failure, Key, Outcome};

/// A commit that is whole, and where its chart and its files are.
pub(crate) struct Pairing {
    pub whole: Whole,
    /// Helm is to get something else than it got last.
    pub is_news: bool,
    /// The applier that is applying a commit which changes the release, and will check its health.
    pub incoming: Option<String>,
    /// Why a newer commit that is applied has not been looked into.
    pub unread: Option<Failure>,
    /// The source has a newer commit.
    pub is_behind: bool,
    pub unpaired: Option<Unpaired>,
    /// An error only if nothing is news.
    pub chart: Outcome<Resolved>,
    /// The artifact with the files: the chart again, unless `valuesFilesSourceRef` is set.
    pub files: Outcome<Resolved>,
    pub root: Root,
    /// The files, if they were downloaded just now.
    pub fetched: Option<Fetched>,
    doubts: Doubts,
}

impl Pairing {
    /// Call it right before anything is released.
    pub async fn confirm(&self, reconciliation: &Reconciliation) -> Outcome<()> {
        self.doubts.confirm(reconciliation).await
    }
}

/// Fails if the release is held.
pub(crate) async fn pair(reconciliation: &mut Reconciliation) -> Outcome<Pairing> {
    let context = reconciliation.context.clone();
    let release = reconciliation.release.clone();
    sources::check_access(&context, &release)?;
    sources::require_known_origin(&context, &release)?;
    require_one_epoch(reconciliation)?;
    let whole = last_whole(reconciliation);
    let chart = sources::current_chart(&context, &release);
    let repository = repository_of(&context, &release)?;

    let mut chain = appliers::walk_up(&context, &release, &repository, whole.as_ref()).await?;
    let inputs = [
        inputs::all(&context, &release),
        std::mem::take(&mut chain.inputs),
    ]
    .concat();
    context.runtime.store.depend(&reconciliation.key(), &inputs);
    let has_parent_chart = inputs.iter().any(|input| input.kind == HELM_RELEASE);
    let (mut commits, origin) = read_commits(
        reconciliation,
        &repository,
        &chart,
        &mut chain,
        whole.as_ref(),
    )
    .await;

    let Chain {
        spec,
        objects,
        steps,
        followed,
        nearest_activity,
        unpaired,
        doubts,
        ..
    } = chain;
    let mut view = View {
        selection: listed_files::selection(&release),
        commits: std::mem::take(&mut commits.all),
        source_failure: commits.failure.clone(),
        chart: chart.as_ref().map_err(Failure::clone).map(|chart| Chart {
            name: chart.key.to_string(),
            digest: chart.artifact.digest.clone(),
            origin,
            fault: sources::fault_of(&chart.key, &chart.source),
        }),
        whole,
        spec,
        objects,
        appliers: steps.into_iter().map(|step| step.applier).collect(),
        followed,
    };
    if view.is_unchanged(&view.spec.piece) {
        report_deleted_sources(&context, &release, &mut view);
    }
    let decision = decide(&view);

    reconciliation.audience = audience(&view, &decision, &nearest_activity);
    let is_behind = |whole: &Whole| {
        view.commits
            .first()
            .is_some_and(|newest| !newest.is_recorded_in(whole))
    };
    // A parent in another shard is not in our watch.
    let is_parent_unwatched =
        has_parent_chart && context.runtime.options.watch_label_selector.is_some();
    let (whole, outlook, is_news) = match decision {
        Decision::Hold(hold) => {
            reconciliation.must_poll = is_parent_unwatched;
            let failure = hold.into_failure(&view);
            if matches!(failure, Failure::Fault(_)) {
                confirm_absent_sources(reconciliation).await?;
            }
            return Err(failure);
        }
        Decision::Release(whole) => (whole, Outlook::Settled, true),
        Decision::Keep(whole, outlook) => (whole, outlook, false),
    };
    reconciliation.must_poll = is_parent_unwatched && is_behind(&whole);
    if !is_news {
        remember_whole(reconciliation, &whole);
    }

    let (files, root) = files_of(&release, &chart, &commits, &whole);
    Ok(Pairing {
        is_news,
        incoming: match &outlook {
            Outlook::Incoming { applier } => Some(view.appliers[*applier].spec.name.clone()),
            Outlook::Settled | Outlook::Unread(_) => None,
        },
        unread: if let Outlook::Unread(failure) = outlook {
            Some(failure)
        } else {
            None
        },
        is_behind: is_behind(&whole),
        unpaired,
        chart,
        files,
        root,
        fetched: commits
            .fetched
            .filter(|fetched| fetched.digest == whole.files && fetched.files.is_ok()),
        doubts,
        whole,
    })
}

fn last_whole(reconciliation: &Reconciliation) -> Option<Whole> {
    let recorded = &reconciliation.record.as_ref()?.whole;
    let remembered = reconciliation.with_memory(|remembered| remembered.whole.clone());
    let remembered = remembered.and_then(|json| serde_json::from_str::<Whole>(&json).ok());
    // It is outdated if a write of the record seemed to fail, and landed.
    let is_of_this_record =
        |whole: &Whole| whole.files == recorded.files && whole.chart == recorded.chart;
    Some(
        remembered
            .filter(is_of_this_record)
            .unwrap_or_else(|| recorded.clone()),
    )
}

fn remember_whole(reconciliation: &Reconciliation, whole: &Whole) {
    let is_recorded = reconciliation
        .record
        .as_ref()
        .is_some_and(|record| record.whole == *whole);
    reconciliation.with_memory(|remembered| {
        remembered.whole = (!is_recorded).then(|| serde_json::json!(whole).to_string().into());
        remembered
            .readings
            .retain(|reading| reading.artifact != whole.artifact);
    });
}

/// The source whose commits hold the files: as `valuesFilesSourceRef`, or through the chart.
fn repository_of(context: &Context, release: &HelmRelease) -> Outcome<Repository> {
    let named = sources::files_key(release).or_else(|| sources::chart_origin(context, release));
    let key = named.map_or_else(|| sources::required_chart_key(release), Ok)?;
    Ok(Repository {
        source: context.sources.get_with_notes(&key),
        key,
    })
}

fn absent_sources(context: &Context, release: &HelmRelease) -> impl Iterator<Item = Key> {
    // helm-controller creates the object of a template again by itself.
    let chart = if release.spec.chart.is_none() {
        sources::chart_key(release)
    } else {
        None
    };
    chart
        .into_iter()
        .chain(sources::files_key(release))
        .filter(|key| context.sources.notes(key).is_none())
}

/// A source that a new spec names may be on its way. One that the release has used is deleted.
fn report_deleted_sources(context: &Context, release: &HelmRelease, view: &mut View) {
    for key in absent_sources(context, release) {
        let missing = sources::missing(&key);
        let deleted = Failure::retry(missing.reason(), missing.message());
        if Some(&key) == sources::files_key(release).as_ref() {
            view.source_failure = Some(deleted);
        } else {
            view.chart = Err(deleted);
        }
    }
}

async fn confirm_absent_sources(reconciliation: &Reconciliation) -> Outcome<()> {
    let mut doubts = Doubts::default();
    for key in absent_sources(&reconciliation.context, &reconciliation.release) {
        doubts.add(&key, Expected::Absent);
    }
    doubts.confirm(reconciliation).await
}

fn audience(view: &View, decision: &Decision, nearest: &Activity) -> Audience {
    if let Decision::Hold(hold) = decision
        && is_blocked_by_health_check(view, hold)
    {
        let awaited = view.followed().and_then(|followed| followed.runs.first());
        let is_for_published_commit =
            view.whole
                .as_ref()
                .zip(awaited)
                .is_some_and(|(whole, run)| {
                    commit_id(&whole.revision) == commit_id(&run.revision)
                        && view.is_unchanged(&view.spec.piece)
                });
        return Audience::BlockedHealthCheck {
            is_for_published_commit,
        };
    }
    match nearest {
        Activity::Suspended => Audience::Suspended,
        Activity::Applying { .. } => Audience::Applying,
        Activity::CheckingHealth => Audience::HealthCheck,
        Activity::Idle | Activity::Upgrading | Activity::Stopped(_) => Audience::Nobody,
    }
}

fn files_of(
    release: &HelmRelease,
    chart: &Outcome<Resolved>,
    commits: &Commits,
    whole: &Whole,
) -> (Outcome<Resolved>, Root) {
    let Some(source) = sources::files_key(release) else {
        return (
            chart.clone(),
            chart
                .as_ref()
                .map_or(Root::Chart { folder: None }, Resolved::root),
        );
    };
    let served = commits
        .artifacts
        .iter()
        .find(|served| served.artifact.digest == whole.artifact);
    let why_not = || {
        commits
            .failure
            .clone()
            .unwrap_or_else(|| listed_files::no_longer_served(source.to_string(), &whole.revision))
    };
    (served.cloned().ok_or_else(why_not), Root::Source)
}
