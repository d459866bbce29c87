//! What must be true of a commit before it is released. Each rule closes one road to a release
//! that mixes two commits.

use super::hold::Hold;
use super::view::{Applier, Chart, ChartOrigin, Commit, Piece, Run, UNSEEN, View};

pub(crate) type Rule = fn(&View, &Commit) -> Result<(), Hold>;

/// The first that is broken gives the message, so the likelier causes come first.
pub(crate) const RULES: [Rule; 6] = [
    every_applier_has_applied_it,
    no_later_run_has_changed_a_piece,
    every_run_had_its_new_spec,
    every_run_had_its_new_variables,
    the_chart_is_that_of_the_commit,
    new_files_meet_no_outdated_chart,
];

fn every_applier_has_applied_it(view: &View, commit: &Commit) -> Result<(), Hold> {
    for (index, applier) in appliers_with_work(view, commit) {
        if run_for(view, index, applier, commit).is_none() {
            return Err(Hold::NotApplied { applier: index });
        }
    }
    Ok(())
}

fn no_later_run_has_changed_a_piece(view: &View, commit: &Commit) -> Result<(), Hold> {
    for (index, _, run) in runs_for(view, commit) {
        let is_from_this_run = |piece: &Piece| match run.next_began_at {
            None => true,
            Some(UNSEEN) => view.is_unchanged(piece),
            Some(next_run) => piece.changed_at < next_run,
        };
        if !view.pieces_applied_by(index).all(is_from_this_run) {
            return Err(Hold::Overtaken { applier: index });
        }
    }
    Ok(())
}

/// A parent can set a Kustomization's patches or variables in the same commit.
fn every_run_had_its_new_spec(view: &View, commit: &Commit) -> Result<(), Hold> {
    for (index, applier, run) in runs_for(view, commit) {
        let had_this_spec = match &run.spec {
            Some(version) => *version == applier.spec.version,
            None => view.is_unchanged(&applier.spec),
        };
        if !had_this_spec {
            return Err(Hold::MustRunAgain {
                applier: index,
                variables: None,
            });
        }
    }
    Ok(())
}

fn every_run_had_its_new_variables(view: &View, commit: &Commit) -> Result<(), Hold> {
    for (index, applier, run) in runs_for(view, commit) {
        // In a new cluster we may start after everything else, and no further run is due.
        let is_taken_on_trust = view.whole.is_none() && run.began_at == UNSEEN;
        let was_read = |piece: &Piece| {
            piece.changed_at < run.began_at || view.is_unchanged(piece) || is_taken_on_trust
        };
        if let Some(unread) = applier.variables.iter().find(|piece| !was_read(piece)) {
            return Err(Hold::MustRunAgain {
                applier: index,
                variables: Some(unread.name.clone()),
            });
        }
    }
    Ok(())
}

fn the_chart_is_that_of_the_commit(view: &View, commit: &Commit) -> Result<(), Hold> {
    let Ok(chart) = &view.chart else {
        return Ok(());
    };
    if is_chart_of(view, chart, commit) {
        return Ok(());
    }
    let mut newer = view.commits.iter().take(view.age_of(commit));
    let Some(built_from) = newer.find(|newer| is_chart_of(view, chart, newer)) else {
        let not_built = Hold::ChartNotBuilt {
            chart: chart.name.clone(),
            revision: commit.revision.clone(),
        };
        return Err(chart.fault.clone().map_or(not_built, Hold::Source));
    };
    if can_stand_in(view, chart, built_from, commit) {
        return Ok(());
    }
    Err(Hold::ChartIsAhead {
        applied: commit.revision.clone(),
    })
}

fn new_files_meet_no_outdated_chart(view: &View, commit: &Commit) -> Result<(), Hold> {
    let has_new_files = view
        .whole
        .as_ref()
        .is_some_and(|whole| commit.files.as_ref() != Some(&whole.files));
    if has_new_files && is_chart_outdated(view, commit) {
        Err(Hold::ChartIsOutdated)
    } else {
        Ok(())
    }
}

/// The appliers that must have applied a commit. The followed one always must, so that no file is
/// released early. Another is left out if the commit gives it nothing new to apply for this
/// release, and so it holds nothing up while it is slow, failing or suspended.
fn appliers_with_work<'a>(
    view: &'a View,
    commit: &'a Commit,
) -> impl Iterator<Item = (usize, &'a Applier)> {
    let has_nothing_new = move |index: usize, applier: &Applier| {
        let before = view
            .whole
            .as_ref()
            .and_then(|whole| applier.folder_in(&whole.folders));
        let has_same_folder = !applier.reads_repository
            || is_known_and_equal(before, applier.folder_in(&commit.folders));
        let mut pieces = applier.inputs().chain(view.pieces_applied_by(index));
        has_same_folder && pieces.all(|piece| view.is_unchanged(piece))
    };
    let appliers = view.appliers.iter().enumerate();
    appliers.filter(move |(index, applier)| {
        view.followed == Some(*index) || !has_nothing_new(*index, applier)
    })
}

fn runs_for<'a>(
    view: &'a View,
    commit: &'a Commit,
) -> impl Iterator<Item = (usize, &'a Applier, &'a Run)> {
    appliers_with_work(view, commit).filter_map(|(index, applier)| {
        Some((index, applier, run_for(view, index, applier, commit)?))
    })
}

/// The newest run that applied what the commit has for this applier.
fn run_for<'a>(
    view: &View,
    index: usize,
    applier: &'a Applier,
    commit: &Commit,
) -> Option<&'a Run> {
    if !applier.reads_repository {
        return applier.runs.first();
    }
    let built_the_same = |run: &Run| {
        let built = view
            .commit_of(run)
            .and_then(|other| applier.folder_in(&other.folders));
        is_known_and_equal(built, applier.folder_in(&commit.folders))
    };
    let is_followed = view.followed == Some(index);
    applier.runs.iter().find(|run| {
        let is_of_commit = view
            .commit_of(run)
            .is_some_and(|applied| std::ptr::eq(applied, commit));
        is_of_commit || (!is_followed && built_the_same(run))
    })
}

fn is_known_and_equal(one: Option<&String>, other: Option<&String>) -> bool {
    one.is_some() && one == other
}

pub(super) fn is_chart_of(view: &View, chart: &Chart, commit: &Commit) -> bool {
    match (&chart.origin, &commit.chart_version) {
        (ChartOrigin::Elsewhere, _) => true,
        (ChartOrigin::Commit(hash), _) => commit.id().starts_with(hash),
        (ChartOrigin::Version(built), Some(wanted)) => built.is_built_from(wanted),
        // The commit's artifact was not read again, or cannot be read.
        (ChartOrigin::Version(_), None) => view
            .whole
            .as_ref()
            .is_some_and(|whole| commit.is_recorded_in(whole) && whole.chart == chart.digest),
    }
}

/// In a busy repository, a chart that each commit rebuilds is always ahead of the Kustomization.
/// It serves for an earlier commit that has the same folder. But a new chart version alone is no
/// cause to release again, since its own commit would then give a second Helm revision.
fn can_stand_in(view: &View, chart: &Chart, built_from: &Commit, commit: &Commit) -> bool {
    let is_only_a_new_version = view.whole.as_ref().is_some_and(|whole| {
        let has_same_pieces = view.direct_pieces().all(|piece| view.is_unchanged(piece));
        commit.is_recorded_in(whole) && has_same_pieces && whole.chart != chart.digest
    });
    is_known_and_equal(
        built_from.chart_folder.as_ref(),
        commit.chart_folder.as_ref(),
    ) && !is_only_a_new_version
}

/// The digest of the folder that the chart was built from, for a release of this commit.
pub(super) fn built_chart_folder<'a>(view: &'a View, commit: &'a Commit) -> Option<&'a String> {
    let chart = view.chart.as_ref().ok()?;
    if !matches!(chart.origin, ChartOrigin::Version(_)) {
        return commit.chart_folder.as_ref();
    }
    let with_this_chart = view
        .whole
        .as_ref()
        .filter(|whole| whole.chart == chart.digest);
    let recorded = with_this_chart.and_then(|whole| whole.chart_folder.as_ref());
    let first_with_version = view
        .commits
        .iter()
        .rev()
        .find(|commit| is_chart_of(view, chart, commit));
    recorded
        .or_else(|| first_with_version?.chart_folder.as_ref())
        .or(commit.chart_folder.as_ref())
}

/// Whether the commit has changed the chart's folder, and source-controller keeps the old chart.
pub(super) fn is_chart_outdated(view: &View, commit: &Commit) -> bool {
    commit.chart_folder.is_some()
        && built_chart_folder(view, commit) != commit.chart_folder.as_ref()
}
