//! Tries changes on a copy of the repository, in every cluster that reads a changed file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use tempfile::TempDir;

use super::clusters::rooted_at;
use super::draft::{Draft, Step};
use super::proof::{Fault, Verdict, compare};
use crate::WorkspaceOptions;
use crate::check::{CheckOptions, Finding, Severity, check_workspace};
use crate::keys::Keys;
use crate::manifests::place::shown;
use crate::programs::git;
use crate::sources::Sources;
use crate::workspace::Workspace;

pub(super) struct Trial<'a> {
    keys: &'a Keys,
    /// The one that the user has named is first.
    clusters: Vec<Cluster<'a>>,
    copy: PathBuf,
    _scratch: TempDir,
    /// What has been proven so far.
    pub draft: Draft,
    /// A release whose values no key opens.
    pub unproven: Option<String>,
}

struct Cluster<'a> {
    before: &'a Workspace,
    /// From the repository's root.
    folder: PathBuf,
    read: BTreeSet<PathBuf>,
    /// What `check` says of the untouched copy. It is found out when it is first needed.
    errors: Option<Vec<Finding>>,
}

impl<'a> Trial<'a> {
    pub fn new(workspaces: Vec<&'a Workspace>, keys: &'a Keys) -> Result<Self> {
        let root = &workspaces[0].sources.root;
        let scratch = tempfile::tempdir()?;
        let copy = scratch.path().canonicalize()?;
        for (name, path) in workspaces[0].repository_files()? {
            std::fs::create_dir_all(copy.join(&name).parent().unwrap_or(&copy))?;
            std::fs::copy(path, copy.join(name))?;
        }
        // So that a new file which Git would ignore is found out.
        if git::root(root).is_some() {
            git::run(git::command(&copy).args(["init", "--quiet"]))?;
            git::run(git::command(&copy).args(["add", "--force", "--intent-to-add", "."]))?;
        }
        let mut clusters = Vec::new();
        for before in &workspaces {
            let folder = before
                .options
                .cluster
                .clone()
                .unwrap_or_default()
                .canonicalize()?;
            clusters.push(Cluster {
                before,
                folder: folder.strip_prefix(root.canonicalize()?)?.to_owned(),
                read: before.used_files().into_keys().collect(),
                errors: None,
            });
        }
        Ok(Self {
            keys,
            clusters,
            copy,
            _scratch: scratch,
            draft: Draft::new(root),
            unproven: None,
        })
    }

    /// Adds each step that can be proven to the draft. Returns the others' subjects, with the reason.
    pub async fn admit(&mut self, steps: &[Step]) -> Result<Vec<(String, String)>> {
        let mut refused = Vec::new();
        // Most steps are sound, so they are tried together.
        let mut waiting = vec![Vec::from_iter(steps)];
        while let Some(mut batch) = waiting.pop() {
            // One that cannot even be made needs no build.
            batch.retain(|step| match self.draft.with([*step]) {
                Ok(_) => true,
                Err(error) => {
                    refused.push((step.subject.clone(), format!("{error:#}")));
                    false
                }
            });
            if batch.is_empty() {
                continue;
            }
            let faults = match self.draft.with(batch.iter().copied()) {
                Ok(draft) => self.try_draft(draft).await?,
                Err(error) => vec![Fault {
                    subject: String::new(),
                    cause: format!("{error:#}"),
                }],
            };
            if faults.is_empty() {
                continue;
            }
            let blamed = blame(&batch, &faults);
            if blamed.is_empty() {
                let second_half = batch.split_off(batch.len() / 2);
                waiting.extend([second_half, batch]);
            } else {
                batch.retain(|step| !blamed.contains_key(&step.subject));
                waiting.push(batch);
                refused.extend(blamed);
            }
        }
        Ok(refused)
    }

    /// Keeps the draft, or says what is wrong with it in the first cluster that it harms.
    async fn try_draft(&mut self, draft: Draft) -> Result<Vec<Fault>> {
        let root = draft.root.canonicalize()?;
        let mut unproven = None;
        let mut has_proof = false;
        for index in 0..self.clusters.len() {
            let cluster = &self.clusters[index];
            let mut changed = draft.files.keys();
            if !changed.any(|name| cluster.read.contains(&root.join(name))) {
                continue;
            }
            let (verdict, mut errors) = self.build(cluster, &draft).await?;
            if !errors.is_empty() && cluster.errors.is_none() {
                let (_, known) = self.build(cluster, &Draft::new(&draft.root)).await?;
                self.clusters[index].errors = Some(known);
            }
            let cluster = &self.clusters[index];
            let known = cluster.errors.as_deref().unwrap_or_default();
            errors.retain(|error| {
                !known
                    .iter()
                    .any(|old| old.file == error.file && old.message == error.message)
            });
            let of_check = errors.iter().map(|error| Fault {
                subject: error.file.clone(),
                cause: format!("check would fail: {}", error.sentence()),
            });
            let mut faults: Vec<Fault> = of_check.chain(verdict.faults).collect();
            // With no key at all, the change is still shown. With some, it is cut down to what they prove.
            has_proof |= verdict.has_proof;
            faults.extend(
                verdict
                    .unproven
                    .iter()
                    .filter(|_| has_proof)
                    .map(|release| Fault {
                        subject: release.clone(),
                        cause: format!("no key opens the values of {release}"),
                    }),
            );
            for fault in &mut faults {
                let prefix = format!("{}/", self.copy.display());
                fault.subject = fault.subject.replace(&prefix, "");
                fault.cause = fault.cause.replace(&prefix, "");
                if index > 0 {
                    fault.cause = format!(
                        "in {}, {}",
                        shown(&draft.root.join(&cluster.folder)),
                        fault.cause
                    );
                }
            }
            if !faults.is_empty() {
                return Ok(faults);
            }
            unproven = unproven.or(verdict.unproven.into_iter().next());
        }
        self.draft = draft;
        self.unproven = unproven;
        Ok(Vec::new())
    }

    /// How a cluster compares with a draft applied, and the errors that `check` then finds.
    async fn build(&self, cluster: &Cluster<'_>, draft: &Draft) -> Result<(Verdict, Vec<Finding>)> {
        for (name, content) in &draft.files {
            put(&self.copy.join(name), content.as_deref().map(str::as_bytes))?;
        }
        let options = CheckOptions {
            workspace: self.in_copy(cluster),
            decrypt: false,
            resolve: false,
            no_cross_namespace_refs: false,
            skipped: Vec::new(),
            values_files: Vec::new(),
        };
        let after = Workspace::load(
            &options.workspace,
            Sources::new(&options.workspace),
            self.keys,
        )
        .await?;
        let verdict = compare(cluster.before, &after, self.keys).await;
        let mut errors = check_workspace(&options, &after, self.keys).await?.findings;
        errors.retain(|finding| finding.severity == Severity::Error);
        for name in draft.files.keys() {
            put(
                &self.copy.join(name),
                std::fs::read(draft.root.join(name)).ok().as_deref(),
            )?;
        }
        Ok((verdict, errors))
    }

    fn in_copy(&self, cluster: &Cluster<'_>) -> WorkspaceOptions {
        let mut options = rooted_at(
            &cluster.before.options,
            &self.copy,
            &self.copy.join(&cluster.folder),
        );
        let root = self.draft.root.canonicalize().unwrap_or_default();
        for source in &mut options.sources {
            if let Ok(inner) = source
                .path
                .canonicalize()
                .unwrap_or_default()
                .strip_prefix(&root)
            {
                source.path = self.copy.join(inner);
            }
        }
        // The keys are loaded already. A file that they do not open, or a chart that is not at
        // hand, is no fault of the migration's.
        options.keys.files.clear();
        options.offline = true;
        options
    }
}

/// The cause for each step that a fault points to alone.
fn blame(batch: &[&Step], faults: &[Fault]) -> BTreeMap<String, String> {
    let mut blamed = BTreeMap::new();
    for fault in faults {
        let mut suspects = batch.iter().filter(|step| {
            let edits_it = step
                .changes
                .iter()
                .any(|change| *change.file() == fault.subject);
            batch.len() == 1 || step.subject == fault.subject || edits_it
        });
        if let (Some(step), None) = (suspects.next(), suspects.next()) {
            blamed
                .entry(step.subject.clone())
                .or_insert_with(|| fault.cause.clone());
        }
    }
    blamed
}

/// `None` deletes the file.
fn put(path: &Path, content: Option<&[u8]>) -> std::io::Result<()> {
    if path.exists() {
        std::fs::remove_file(path)?;
    }
    content.map_or(Ok(()), |content| std::fs::write(path, content))
}
