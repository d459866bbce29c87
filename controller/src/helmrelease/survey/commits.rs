//! Reads what each commit has for a release: its files, its chart's folder and its appliers'. A
//! commit is read as soon as the source has it, since it may be gone by the time it is applied.

use std::sync::Arc;

use api::ChartSpec;
use values::archive::{Folders, SopsFiles};
use values::paths::Root;

use super::appliers::Step;
use super::listed_files::{self, Fetched};
use super::repository::{Repository, SeenSource};
use crate::helmrelease::object::reconciliation::Reconciliation;
use crate::helmrelease::pairing::view::{Commit, commit_id};
use crate::helmrelease::pairing::{BuiltVersion, Whole};
use crate::helmrelease::watched::changes::{Served, served_by};
use crate::helmrelease::watched::memory::Reading;
use crate::helmrelease::watched::sources::{self, Resolved};
use crate::runtime::Failure;
use crate::runtime::kubernetes::names::short_hash;

/// Larger files are downloaded again when their commit is released.
const KEPT_BYTES: usize = 1 << 20;

/// What to look up in each artifact.
pub(super) struct Question<'a> {
    /// Empty if the files are in the chart.
    pub listed: Vec<String>,
    /// For a chart that is built from the repository.
    pub chart: Option<&'a ChartSpec>,
    /// What was last found whole, if its files and its chart are still the ones that are asked for.
    pub answered_by: Option<&'a Whole>,
}

#[derive(Default)]
pub(super) struct Commits {
    /// Newest first.
    pub all: Vec<Commit>,
    /// Their artifacts, in the same order.
    pub artifacts: Vec<Resolved>,
    /// Why there is none, or why the newest cannot be read.
    pub failure: Option<Failure>,
    /// The last download, which the release most likely needs next.
    pub fetched: Option<Fetched>,
}

/// Also turns the chart version in a parent chart's run into the commit that has it.
pub(super) async fn read(
    reconciliation: &Reconciliation,
    repository: &Repository,
    question: &Question<'_>,
    steps: &mut [Step],
    whole: Option<&Whole>,
) -> Commits {
    let Some(source) = &repository.source else {
        return Commits {
            failure: Some(sources::missing(&repository.key)),
            ..Commits::default()
        };
    };
    let mut commits = Commits {
        failure: sources::current_of(&repository.key, &source.object).err(),
        ..Commits::default()
    };
    if commits.failure.is_some() {
        return commits;
    }

    let served = since_whole(source, whole);
    let question_id = question.id(steps);
    let mut known =
        reconciliation.with_memory(|remembered| std::mem::take(&mut remembered.readings));
    known.retain(|reading| reading.question == question_id);
    let mut readings = Vec::new();
    // Oldest first, so that the download which is kept is the newest.
    for (age, one) in served.iter().enumerate().rev() {
        let artifact = Resolved {
            key: repository.key.clone(),
            source: source.object.clone(),
            artifact: one.artifact.clone(),
        };
        let remembered = known
            .iter()
            .find(|reading| reading.artifact == one.artifact.digest)
            .cloned();
        let mut reading = remembered.or_else(|| question.answer_from_whole(steps, one));
        // With nothing to wait for but the chart, that may still be of the commit before.
        let may_have_chart = steps.is_empty() && question.chart.is_some() && age == 1;
        let is_needed = age == 0 || may_have_chart || is_applied(steps, one);
        if reading.is_none() && is_needed {
            // A large download holds a place that the next may need.
            commits.fetched = None;
            match listed_files::fetch(
                &reconciliation.context,
                &artifact,
                &Root::Source,
                &question.listed,
            )
            .await
            {
                Ok(fetched) => {
                    keep_ciphertext(reconciliation, &fetched, whole).await;
                    reading = Some(question.answer(steps, one, &fetched));
                    commits.fetched = Some(fetched);
                }
                Err(failure) if age == 0 => commits.failure = Some(failure),
                Err(_) => {}
            }
        }
        let shares_revision = shares_revision(source, one, &served, whole);
        commits.all.insert(
            0,
            question.commit(one, shares_revision, reading.clone().unwrap_or_default()),
        );
        commits.artifacts.insert(0, artifact);
        readings.insert(0, reading);
    }
    find_commits_of_parent_charts(steps, &served, &readings);
    reconciliation
        .with_memory(|remembered| remembered.readings = readings.into_iter().flatten().collect());
    commits
}

/// The artifacts from the newest down to the one that was last found whole.
fn since_whole(source: &SeenSource, whole: Option<&Whole>) -> Vec<Served> {
    let mut served = served_by(source);
    if let Some(position) = served
        .iter()
        .position(|one| whole.is_some_and(|whole| is_artifact_of(one, whole)))
    {
        served.truncate(position + 1);
    }
    served
}

fn is_artifact_of(served: &Served, whole: &Whole) -> bool {
    served.artifact.revision == whole.revision && served.artifact.digest == whole.artifact
}

fn is_applied(steps: &[Step], served: &Served) -> bool {
    let mut runs = steps.iter().flat_map(|step| &step.applier.runs);
    runs.any(|run| commit_id(&run.revision) == commit_id(&served.artifact.revision))
}

/// Whether a run that names this artifact's revision may have applied another artifact.
fn shares_revision(
    source: &SeenSource,
    one: &Served,
    served: &[Served],
    whole: Option<&Whole>,
) -> bool {
    let artifact = &one.artifact;
    let Some(whole) =
        whole.filter(|whole| !is_artifact_of(one, whole) && !whole.artifact.is_empty())
    else {
        return false;
    };
    let is_older_twin =
        |other: &Served| other.artifact.revision == artifact.revision && other.since < one.since;
    let may_have_unseen_twin = one.was_there_at_start && source.object.spec.has_includes();
    whole.revision == artifact.revision || served.iter().any(is_older_twin) || may_have_unseen_twin
}

async fn keep_ciphertext(
    reconciliation: &Reconciliation,
    fetched: &Fetched,
    whole: Option<&Whole>,
) {
    let Ok(files) = &fetched.files else { return };
    let is_new = whole.is_some_and(|whole| whole.files != fetched.digest);
    let bytes: usize = files.iter().map(|file| file.content.len()).sum();
    if is_new && !files.is_empty() && bytes <= KEPT_BYTES {
        let key = (
            reconciliation.release.namespace().to_owned(),
            fetched.digest.clone(),
        );
        reconciliation
            .context
            .memory
            .ciphertext
            .insert(key, Arc::new(files.clone()))
            .await;
    }
}

fn find_commits_of_parent_charts(
    steps: &mut [Step],
    served: &[Served],
    readings: &[Option<Reading>],
) {
    for Step { applier, chart, .. } in steps {
        let (Some(chart), Some(run)) = (chart, applier.runs.first_mut()) else {
            continue;
        };
        let has_this_chart = |(one, reading): &(&Served, &Option<Reading>)| {
            if chart.follows_revision() {
                return sources::commit_in_version(&run.revision)
                    .is_some_and(|hash| commit_id(&one.artifact.revision).starts_with(hash));
            }
            let version = reading
                .as_ref()
                .and_then(|reading| reading.chart_versions.get(&chart.chart));
            let built = BuiltVersion {
                text: run.revision.clone(),
                has_values_files: !chart.values_files.is_empty(),
            };
            version.is_some_and(|version| built.is_built_from(version))
        };
        if let Some((one, _)) = served.iter().zip(readings).find(has_this_chart) {
            run.revision = one.artifact.revision.clone();
        }
    }
}

impl Question<'_> {
    fn id(&self, steps: &[Step]) -> String {
        let mut parts: Vec<&str> = self.listed.iter().map(String::as_str).collect();
        for step in steps {
            parts.push(step.applier.folder.as_deref().unwrap_or_default());
            parts.push(step.chart.as_ref().map_or("", |chart| &chart.chart));
        }
        if let Some(chart) = self.chart {
            parts.push(&chart.chart);
            parts.push(chart.reconcile_strategy.as_deref().unwrap_or_default());
            parts.extend(chart.values_files.iter().map(String::as_str));
        }
        short_hash(parts)
    }

    /// So that a restart downloads nothing.
    fn answer_from_whole(&self, steps: &[Step], served: &Served) -> Option<Reading> {
        let whole = self
            .answered_by
            .filter(|whole| is_artifact_of(served, whole))?;
        let is_answered = |step: &Step| {
            let has_folder = step
                .applier
                .folder
                .as_ref()
                .is_none_or(|folder| whole.folders.contains_key(folder));
            has_folder && step.chart.is_none()
        };
        let has_chart = self.chart.is_none() || whole.chart_folder.is_some();
        (has_chart && steps.iter().all(is_answered)).then(|| Reading {
            artifact: whole.artifact.clone(),
            // No question has this name, so the answer is made anew each time.
            question: String::new(),
            files: Some(whole.files.clone()),
            folders: whole.folders.clone(),
            chart_folder: whole.chart_folder.clone(),
            chart_versions: Default::default(),
        })
    }

    fn answer(&self, steps: &[Step], served: &Served, fetched: &Fetched) -> Reading {
        let folders = fetched.snapshot.folders();
        let built_by = |step: &Step| {
            Some((
                step.applier.folder.clone()?,
                in_hex(folders.digest_with_references(&step.paths)?),
            ))
        };
        let charts = self
            .chart
            .into_iter()
            .chain(steps.iter().filter_map(|step| step.chart.as_ref()));
        let version_of = |chart: &ChartSpec| {
            Some((
                chart.chart.clone(),
                folders.chart_version(&chart.chart)?.to_owned(),
            ))
        };
        Reading {
            artifact: served.artifact.digest.clone(),
            question: self.id(steps),
            files: Some(fetched.digest.clone()),
            folders: steps.iter().filter_map(built_by).collect(),
            chart_folder: self.chart_folder(folders).map(in_hex),
            chart_versions: charts.filter_map(version_of).collect(),
        }
    }

    fn chart_folder(&self, folders: &Folders) -> Option<u64> {
        let chart = self.chart?;
        let paths = [std::slice::from_ref(&chart.chart), &chart.values_files].concat();
        if chart.follows_revision() {
            return folders.digest_with_references(&paths);
        }
        // A SOPS file in the chart's folder that is read from the source needs no new chart.
        let sops_files = if self.listed.is_empty() {
            SopsFiles::Included
        } else {
            SopsFiles::Excluded
        };
        folders.digest(&paths, sops_files)
    }

    fn commit(&self, served: &Served, shares_revision: bool, mut reading: Reading) -> Commit {
        Commit {
            revision: served.artifact.revision.clone(),
            artifact: served.artifact.digest.clone(),
            shares_revision_since: shares_revision.then_some(served.since),
            was_there_at_start: served.was_there_at_start,
            files: reading.files,
            folders: reading.folders,
            chart_version: self
                .chart
                .and_then(|chart| reading.chart_versions.remove(&chart.chart)),
            chart_folder: reading.chart_folder,
        }
    }
}

fn in_hex(digest: u64) -> String {
    format!("{digest:016x}")
}
