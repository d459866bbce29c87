//! The decision: release a commit, keep what is published, or hold.

use super::hold::Hold;
use super::rules::{RULES, Rule, built_chart_folder, is_chart_of, is_chart_outdated};
use super::view::{Activity, ChartOrigin, Commit, Piece, View, commit_id};
use super::whole::Whole;
use crate::runtime::Failure;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Decision {
    /// Helm is to get other files, another spec or another chart, all of this commit.
    Release(Whole),
    /// What is published is right. The commit may be a newer one, that changed nothing of it.
    Keep(Whole, Outlook),
    Hold(Hold),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Outlook {
    Settled,
    /// This applier is applying a commit that changes the release, and will then check its health.
    /// If it found the release ready before we have acted, it would pass too early.
    Incoming {
        applier: usize,
    },
    /// A newer commit is applied, and the source is out of reach. It was there when we started, and
    /// a commit that changes nothing leaves no record, so it is most likely one of those.
    Unread(Failure),
}

pub(crate) fn decide(view: &View) -> Decision {
    decide_by(&RULES, view)
}

pub(crate) fn decide_by(rules: &[Rule], view: &View) -> Decision {
    let newest_whole = view
        .commits
        .iter()
        .find(|commit| objection(rules, view, commit).is_none());
    let whole = match newest_whole {
        Some(commit) => Some(whole_of(view, commit)),
        None => standing_whole(view),
    };
    let Some(whole) = whole else {
        return Decision::Hold(why_nothing_is_whole(rules, view));
    };
    if is_news(view, &whole) {
        return match &view.chart {
            Ok(_) => Decision::Release(whole),
            Err(failure) => Decision::Hold(Hold::Source(failure.clone())),
        };
    }
    match outlook(rules, view, &whole) {
        Ok(outlook) => Decision::Keep(whole, outlook),
        Err(hold) => Decision::Hold(hold),
    }
}

/// Why a commit cannot be released, if it cannot.
fn objection(rules: &[Rule], view: &View, commit: &Commit) -> Option<Hold> {
    let broken_rule = rules.iter().find_map(|rule| rule(view, commit).err());
    let has_files = commit.files.is_some();
    match (broken_rule, &view.chart) {
        (Some(hold), _) if has_files => Some(hold),
        // The commit that is being applied may bring the source that is missing.
        (Some(hold @ Hold::NotApplied { .. }), _) => Some(hold),
        (_, Err(failure)) => Some(Hold::Source(failure.clone())),
        (_, Ok(_)) if has_files => None,
        (_, Ok(_)) => Some(unreadable(view, &commit.revision)),
    }
}

fn whole_of(view: &View, commit: &Commit) -> Whole {
    Whole {
        revision: commit.revision.clone(),
        artifact: commit.artifact.clone(),
        selection: view.selection.clone(),
        files: commit.files.clone().unwrap_or_default(),
        chart: view
            .chart
            .as_ref()
            .map(|chart| chart.digest.clone())
            .unwrap_or_default(),
        chart_folder: built_chart_folder(view, commit).cloned(),
        is_chart_outdated: match &view.whole {
            Some(earlier) if commit.is_recorded_in(earlier) && earlier.is_chart_outdated => view
                .chart
                .as_ref()
                .is_ok_and(|chart| chart.digest == earlier.chart),
            _ => is_chart_outdated(view, commit),
        },
        followed: view.followed().map(|applier| applier.spec.name.clone()),
        applied_at: view.spec.applied_at.clone(),
        pieces: view.pieces().map(name_and_version).collect(),
        folders: commit.folders.clone(),
    }
}

fn name_and_version(piece: &Piece) -> (String, String) {
    (piece.name.clone(), piece.version.clone())
}

/// The published commit stays whole, whatever its appliers do, until one of them changes what Helm
/// reads. So an edit by hand is released with the files that were last applied.
fn standing_whole(view: &View) -> Option<Whole> {
    let mut whole = view
        .whole
        .clone()
        .filter(|whole| whole.selection == view.selection)?;
    let spec = &view.spec;
    let is_only_edited = spec.is_edited_by_hand && spec.applied_at == whole.applied_at;
    let is_untouched = |piece: &Piece| piece.applier.is_none() || view.is_unchanged(piece);
    if !(is_untouched(&spec.piece) || is_only_edited) || !view.objects.iter().all(is_untouched) {
        return None;
    }
    match &view.chart {
        Ok(chart) if chart.origin == ChartOrigin::Elsewhere => whole.chart = chart.digest.clone(),
        Ok(chart) if chart.digest == whole.chart => {}
        Err(failure) if failure.is_passing() => {}
        Ok(_) | Err(_) => return None,
    }
    whole
        .pieces
        .extend(view.direct_pieces().map(name_and_version));
    Some(whole)
}

/// Whether Helm would get anything else than it got for the published commit.
fn is_news(view: &View, whole: &Whole) -> bool {
    view.whole.as_ref().is_none_or(|published| {
        published.selection != whole.selection
            || published.files != whole.files
            || published.chart != whole.chart
            || !view.direct_pieces().all(|piece| view.is_unchanged(piece))
    })
}

/// The commit that the release should have by now.
enum Due<'a> {
    Commit(&'a Commit),
    /// The followed applier has applied this revision, which is not among the commits.
    Unknown(&'a str),
    Nothing,
}

fn due(view: &View) -> Due<'_> {
    let Some(followed) = view.followed() else {
        return view.commits.first().map_or(Due::Nothing, Due::Commit);
    };
    match followed.runs.first() {
        Some(run) => view
            .commit_of(run)
            .map_or(Due::Unknown(&run.revision), Due::Commit),
        None => Due::Nothing,
    }
}

fn why_nothing_is_whole(rules: &[Rule], view: &View) -> Hold {
    let not_applied = view.followed.map(|applier| Hold::NotApplied { applier });
    let has_begun_another = view
        .followed()
        .and_then(|followed| followed.runs.first()?.next_began_at)
        .is_some();
    let is_applying = view
        .followed()
        .is_some_and(|followed| matches!(followed.activity, Activity::Applying { .. }));
    let cause = match due(view) {
        _ if is_applying => None,
        Due::Commit(commit) => objection(rules, view, commit),
        Due::Unknown(_) if has_begun_another => None,
        Due::Unknown(revision) => Some(unreadable(view, revision)),
        Due::Nothing => None,
    };
    cause
        .or(not_applied)
        .unwrap_or_else(|| unreadable(view, ""))
}

/// For a revision whose files are not at hand.
fn unreadable(view: &View, revision: &str) -> Hold {
    let is_older = view
        .commits
        .first()
        .is_some_and(|newest| newest.id() != commit_id(revision));
    let failure = view.source_failure.as_ref().or(view.chart.as_ref().err());
    match (view.followed, failure) {
        (Some(applier), _) if is_older => Hold::NotServed {
            applier,
            revision: revision.to_owned(),
        },
        (_, Some(failure)) => Hold::Source(failure.clone()),
        (Some(applier), None) => Hold::NotApplied { applier },
        // A source without a commit always has a failure that says why.
        (None, None) => Hold::Source(Failure::Stale),
    }
}

/// There is nothing to release now. But a commit that is due and changes the release must not go
/// unreported, so the release is then held.
fn outlook(rules: &[Rule], view: &View, whole: &Whole) -> Result<Outlook, Hold> {
    let Some(newest) = view.commits.first() else {
        return match &view.source_failure {
            Some(failure) if !failure.is_passing() => Err(Hold::Source(failure.clone())),
            _ => Ok(Outlook::Settled),
        };
    };
    let (revision, commit) = match due(view) {
        Due::Commit(commit) => (commit.revision.as_str(), Some(commit)),
        Due::Unknown(revision) => (revision, None),
        Due::Nothing => (whole.revision.as_str(), None),
    };
    let is_released = match commit {
        Some(commit) => commit.is_recorded_in(whole),
        None => commit_id(revision) == commit_id(&whole.revision),
    };
    if !is_released {
        // If the due commit cannot be read, judge by the newest: if that has the published files,
        // the due one most likely has them too.
        let readable = commit.filter(|commit| commit.files.is_some());
        match (readable.unwrap_or(newest), &view.source_failure) {
            (
                Commit {
                    files: None,
                    was_there_at_start: true,
                    ..
                },
                Some(failure),
            ) if failure.is_passing() => {
                return Ok(Outlook::Unread(failure.clone()));
            }
            (evidence, _) if changes_release(view, whole, evidence) => {
                let hold = commit.and_then(|commit| objection(rules, view, commit));
                return Err(hold.unwrap_or_else(|| unreadable(view, revision)));
            }
            _ => {}
        }
    }
    Ok(incoming(view, whole, newest))
}

fn incoming(view: &View, whole: &Whole, newest: &Commit) -> Outlook {
    let (Some(applier), Some(followed)) = (view.followed, view.followed()) else {
        return Outlook::Settled;
    };
    let Activity::Applying { failed_before } = &followed.activity else {
        return Outlook::Settled;
    };
    // A commit that has failed before will most likely fail again.
    let is_retry = failed_before.as_deref().map(commit_id) == Some(newest.id());
    let is_incoming = followed.checks_health
        && !is_retry
        && newest.files.is_some()
        && changes_release(view, whole, newest);
    if is_incoming {
        Outlook::Incoming { applier }
    } else {
        Outlook::Settled
    }
}

/// Whether a commit has other files than `whole`, or another chart.
fn changes_release(view: &View, whole: &Whole, commit: &Commit) -> bool {
    let changes_chart = view.chart.as_ref().is_ok_and(|chart| match chart.origin {
        ChartOrigin::Elsewhere => false,
        ChartOrigin::Commit(_) => commit.chart_folder != whole.chart_folder,
        ChartOrigin::Version(_) => !is_chart_of(view, chart, commit),
    });
    commit.files.as_ref() != Some(&whole.files) || changes_chart
}

/// Whether the hold can end only with another run of the followed applier, which takes none while
/// it waits for this release to become healthy.
pub(crate) fn is_blocked_by_health_check(view: &View, hold: &Hold) -> bool {
    let Some(followed) = view
        .followed()
        .filter(|followed| followed.activity == Activity::CheckingHealth)
    else {
        return false;
    };
    let has_newer_commit =
        followed.source_revision.as_ref() != followed.runs.first().map(|run| &run.revision);
    match hold {
        Hold::MustRunAgain { applier, .. } => view.followed == Some(*applier) || has_newer_commit,
        Hold::NotApplied { applier } => {
            has_newer_commit
                && !matches!(view.appliers[*applier].activity, Activity::Applying { .. })
        }
        Hold::Overtaken { .. }
        | Hold::NotServed { .. }
        | Hold::ChartIsAhead { .. }
        | Hold::ChartNotBuilt { .. } => has_newer_commit,
        Hold::ChartIsOutdated | Hold::Source(_) => false,
    }
}

#[cfg(test)]
mod tests {
    use api::conditions::Reason;

    use super::super::version::BuiltVersion;
    use super::super::view::{Applier, Chart, Run, Spec};
    use super::*;

    const APPS: usize = 0;
    const PARENT: usize = 1;

    fn commit(number: u64) -> Commit {
        Commit {
            revision: format!("main@sha1:{number}"),
            artifact: number.to_string(),
            files: Some(format!("files {number}")),
            folders: [("parent".to_owned(), number.to_string())].into(),
            ..Commit::default()
        }
    }

    fn piece(name: &str, applier: Option<usize>) -> Piece {
        Piece {
            name: name.into(),
            version: "1".into(),
            changed_at: 1,
            applier,
        }
    }

    fn apply(view: &mut View, applier: usize, number: u64) {
        let applier = &mut view.appliers[applier];
        let began_at = 10 * number;
        if let Some(last) = applier.runs.first_mut() {
            last.next_began_at = Some(began_at);
        }
        let spec = Some(applier.spec.version.clone());
        applier.runs.insert(
            0,
            Run {
                revision: commit(number).revision,
                spec,
                began_at,
                next_began_at: None,
            },
        );
    }

    /// Commit 1 is published, and the source has commit 2, which nobody has applied yet.
    fn with_new_commit() -> View {
        let applier = |name: &str, applied_by| Applier {
            spec: piece(name, applied_by),
            variables: Vec::new(),
            reads_repository: true,
            folder: Some(name.into()),
            runs: Vec::new(),
            activity: Activity::Idle,
            checks_health: false,
            source_revision: None,
            is_foreign: false,
        };
        let mut view = View {
            whole: None,
            selection: String::new(),
            commits: vec![commit(1)],
            source_failure: None,
            chart: Ok(Chart {
                name: "chart".into(),
                digest: "1".into(),
                origin: ChartOrigin::Elsewhere,
                fault: None,
            }),
            spec: Spec {
                piece: piece("release", Some(APPS)),
                applied_at: None,
                is_edited_by_hand: false,
            },
            objects: Vec::new(),
            appliers: vec![applier("apps", Some(PARENT)), applier("parent", None)],
            followed: Some(APPS),
        };
        apply(&mut view, APPS, 1);
        apply(&mut view, PARENT, 1);
        let Decision::Release(whole) = decide(&view) else {
            panic!("the first commit is whole")
        };
        view.whole = Some(whole);
        view.commits.insert(0, commit(2));
        view
    }

    fn applied_by_all() -> View {
        let mut view = with_new_commit();
        apply(&mut view, APPS, 2);
        apply(&mut view, PARENT, 2);
        view
    }

    #[test]
    fn a_chart_that_differs_only_in_build_metadata_waits_for_its_commit() {
        let mut view = with_new_commit();
        for (commit, version) in view.commits.iter_mut().zip(["1.0.0+b", "1.0.0+a"]) {
            commit.chart_version = Some(version.into());
            commit.chart_folder = Some(format!("folder {version}"));
        }
        let chart = view.chart.as_mut().unwrap();
        chart.digest = "2".into();
        chart.origin = ChartOrigin::Version(BuiltVersion {
            text: "1.0.0+b".into(),
            has_values_files: false,
        });
        assert!(matches!(decide(&view), Decision::Hold(_)));

        apply(&mut view, APPS, 2);
        apply(&mut view, PARENT, 2);
        assert_eq!(released_files(&view), "files 2");
    }

    fn released_files(view: &View) -> String {
        match decide(view) {
            Decision::Release(whole) => whole.files,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn a_commit_is_released_when_the_last_applier_has_applied_it() {
        let mut view = with_new_commit();
        assert!(
            matches!(decide(&view), Decision::Keep(whole, Outlook::Settled) if whole.files == "files 1")
        );
        apply(&mut view, APPS, 2);
        assert_eq!(
            decide(&view),
            Decision::Hold(Hold::NotApplied { applier: PARENT })
        );
        apply(&mut view, PARENT, 2);
        assert_eq!(released_files(&view), "files 2");
    }

    #[test]
    fn a_parent_with_nothing_new_is_not_waited_for() {
        let mut view = with_new_commit();
        view.commits[0].folders = commit(1).folders;
        apply(&mut view, APPS, 2);
        assert_eq!(released_files(&view), "files 2");
    }

    #[test]
    fn a_child_runs_again_with_its_new_spec() {
        let mut view = applied_by_all();
        view.appliers[APPS].spec.version = "2".into();
        assert_eq!(
            decide(&view),
            Decision::Hold(Hold::MustRunAgain {
                applier: APPS,
                variables: None
            })
        );
    }

    #[test]
    fn a_newer_commit_in_the_source_does_not_hold_the_applied_one() {
        let mut view = applied_by_all();
        view.commits.insert(0, commit(3));
        view.appliers[APPS].activity = Activity::Applying {
            failed_before: None,
        };
        assert_eq!(released_files(&view), "files 2");
    }

    #[test]
    fn an_edit_by_hand_gets_the_files_that_were_last_applied() {
        let mut view = with_new_commit();
        view.spec.piece.version = "2".into();
        view.spec.is_edited_by_hand = true;
        assert_eq!(released_files(&view), "files 1");
    }

    #[test]
    fn an_applied_commit_that_the_source_has_dropped_is_reported() {
        let mut view = applied_by_all();
        view.commits = vec![commit(3)];
        let revision = commit(2).revision;
        assert_eq!(
            decide(&view),
            Decision::Hold(Hold::NotServed {
                applier: APPS,
                revision
            })
        );
    }

    #[test]
    fn files_that_cannot_be_read_hold_with_the_cause() {
        let mut view = applied_by_all();
        let missing = Failure::retry(Reason::FileNotFound, "no such file");
        view.commits[0].files = None;
        view.source_failure = Some(missing.clone());
        assert_eq!(decide(&view), Decision::Hold(Hold::Source(missing)));
    }
}
