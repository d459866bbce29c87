//! The commits that a release could get, by where its files and its chart come from.

use super::appliers::Chain;
use super::commits::{self, Commits, Question};
use super::listed_files::{self};
use super::repository::Repository;
use crate::helmrelease::object::reconciliation::Reconciliation;
use crate::helmrelease::pairing::view::{ChartOrigin, Commit, commit_id};
use crate::helmrelease::pairing::{BuiltVersion, Whole};
use crate::helmrelease::watched::sources::{self, Resolved};
use crate::runtime::Outcome;

pub(super) async fn read_commits(
    reconciliation: &Reconciliation,
    repository: &Repository,
    chart: &Outcome<Resolved>,
    chain: &mut Chain,
    whole: Option<&Whole>,
) -> (Commits, ChartOrigin) {
    let (context, release) = (&reconciliation.context, &reconciliation.release);
    let is_in_repository = sources::chart_origin(context, release).is_some_and(|origin| {
        repository.is_read_by(&origin, context.sources.get_with_notes(&origin).as_ref())
    });
    let chart_spec = if is_in_repository {
        sources::folder_chart_of(context, release)
    } else {
        None
    };
    let origin = match (chart, &chart_spec) {
        (Ok(chart), Some(spec)) if spec.follows_revision() => {
            let version = &chart.artifact.revision;
            ChartOrigin::Commit(
                sources::commit_in_version(version)
                    .unwrap_or(version)
                    .to_owned(),
            )
        }
        (Ok(chart), Some(spec)) => ChartOrigin::Version(BuiltVersion {
            text: chart.artifact.revision.clone(),
            has_values_files: !spec.values_files.is_empty(),
        }),
        (Ok(chart), None) if chart.key == repository.key => {
            ChartOrigin::Commit(commit_id(&chart.artifact.revision).to_owned())
        }
        _ => ChartOrigin::Elsewhere,
    };

    let selection = listed_files::selection(release);
    let has_same_chart = |whole: &Whole| {
        chart
            .as_ref()
            .is_ok_and(|chart| chart.artifact.digest == whole.chart)
    };
    let with_same_files = whole.filter(|whole| whole.selection == selection);
    let are_files_in_chart = release.spec.values_files_source_ref.is_none();
    let question = Question {
        listed: if are_files_in_chart {
            Vec::new()
        } else {
            release.spec.listed_files()
        },
        chart: chart_spec.as_ref(),
        answered_by: with_same_files.filter(|whole| chart_spec.is_none() || has_same_chart(whole)),
    };
    if !are_files_in_chart {
        return (
            commits::read(
                reconciliation,
                repository,
                &question,
                &mut chain.steps,
                whole,
            )
            .await,
            origin,
        );
    }

    let Ok(chart) = chart else {
        return (Commits::default(), origin);
    };
    // With nothing to pair it with, a chart is taken as it comes. Only its folder needs watching.
    let has_commits = chart_spec.is_some() && repository.source.is_some();
    let needs_commits = !chain.steps.is_empty() || matches!(origin, ChartOrigin::Version(_));
    let (mut commits, origin) = if has_commits && needs_commits {
        (
            commits::read(
                reconciliation,
                repository,
                &question,
                &mut chain.steps,
                whole,
            )
            .await,
            origin,
        )
    } else {
        chart_as_commit(repository, chart)
    };
    commits.fetched = None;
    let mut files = with_same_files
        .filter(|whole| has_same_chart(whole))
        .map(|whole| whole.files.clone());
    if files.is_none() {
        match listed_files::fetch(context, chart, &chart.root(), &release.spec.listed_files()).await
        {
            Ok(fetched) => {
                files = Some(fetched.digest.clone());
                commits.fetched = Some(fetched);
            }
            Err(failure) => commits.failure = Some(failure),
        }
    }
    commits
        .all
        .iter_mut()
        .for_each(|commit| commit.files = files.clone());
    (commits, origin)
}

fn chart_as_commit(repository: &Repository, chart: &Resolved) -> (Commits, ChartOrigin) {
    let version = &chart.artifact.revision;
    let in_source = repository
        .source
        .as_ref()
        .and_then(|source| source.object.status.artifact.as_ref());
    let is_built_from = |revision: &str| {
        sources::commit_in_version(version)
            .is_some_and(|hash| commit_id(revision).starts_with(hash))
    };
    let revision = in_source
        .map(|artifact| &artifact.revision)
        .filter(|revision| is_built_from(revision))
        .unwrap_or(version);
    let commit = Commit {
        revision: revision.clone(),
        artifact: chart.artifact.digest.clone(),
        ..Commit::default()
    };
    let origin = ChartOrigin::Commit(commit.id().to_owned());
    (
        Commits {
            all: vec![commit],
            ..Commits::default()
        },
        origin,
    )
}
