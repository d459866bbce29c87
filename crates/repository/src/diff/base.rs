//! The same manifests and sources as they were at a Git revision.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::finding::Severity;
use crate::keys::Keys;
use crate::manifests::STANDARD_INPUT;
use crate::programs::git;
use crate::sources::Sources;
use crate::workspace::Workspace;
use crate::{Named, WorkspaceOptions};

pub(super) struct Base {
    pub workspace: Workspace,
    tree: PathBuf,
    _scratch: TempDir,
}

impl Base {
    /// Checks `revision` out into a temporary folder, and loads the workspace from there. Paths
    /// outside the repository stay as they are.
    pub async fn of(current: &Workspace, revision: &str, keys: &Keys) -> Result<Self> {
        let options = &current.options;
        let first = match options.sources.first() {
            Some(source) if options.cluster.is_none() => &source.path,
            _ => &current.sources.root,
        };
        let root = git::root(first)
            .context("the first --source must be in a Git repository")?
            .canonicalize()?;
        let scratch = tempfile::tempdir()?;
        let tree = scratch.path().canonicalize()?.join("tree");
        let git = |arguments: &[&str]| {
            git::run(
                git::command(&root)
                    .env("GIT_INDEX_FILE", scratch.path().join("index"))
                    .args(arguments),
            )
        };
        let commit = git(&[
            "rev-parse",
            "--verify",
            "--quiet",
            "--end-of-options",
            &format!("{revision}^{{commit}}"),
        ]);
        let commit = commit.ok().with_context(|| {
            format!("{revision} is not a commit of this repository; fetch it, or correct --base")
        })?;
        git(&["read-tree", &commit])?;
        git(&[
            "checkout-index",
            "--all",
            &format!("--prefix={}/", tree.display()),
        ])?;

        let at_base = |path: &PathBuf| {
            let inner = path
                .canonicalize()
                .ok()
                .and_then(|path| path.strip_prefix(&root).ok().map(Path::to_owned));
            inner.map_or(path.clone(), |inner| tree.join(inner))
        };
        let moved = |named: &Named| Named {
            name: named.name.clone(),
            path: at_base(&named.path),
        };
        // A chart that was downloaded into the working copy has no past.
        let charts = options.charts.iter().map(|chart| {
            let old = moved(chart);
            if old.path.exists() {
                old
            } else {
                chart.clone()
            }
        });
        let filenames = options
            .filenames
            .iter()
            .filter(|path| *path != Path::new("-"))
            .map(at_base)
            .filter(|path| path.exists());
        let options = WorkspaceOptions {
            cluster: options
                .cluster
                .as_ref()
                .map(at_base)
                .filter(|path| path.exists()),
            filenames: filenames.collect(),
            sources: options.sources.iter().map(moved).collect(),
            charts: charts.collect(),
            ..options.clone()
        };
        let mut sources = Sources::new(&options);
        sources.root = at_base(&current.sources.root);
        let mut workspace = Workspace::load(&options, sources, keys).await?;
        workspace.inventory.extend(
            current
                .inventory
                .iter()
                .filter(|manifest| manifest.file.name == STANDARD_INPUT)
                .cloned(),
        );
        let base = Self {
            workspace,
            tree,
            _scratch: scratch,
        };
        // An error at the base is only a warning, since the change may be the one that mends it.
        for finding in base
            .workspace
            .findings
            .iter()
            .filter(|finding| finding.severity == Severity::Error)
        {
            options
                .console
                .warning(&base.in_users_words(revision, &finding.sentence()));
        }
        Ok(base)
    }

    /// Temporary paths mean nothing to the user.
    pub fn in_users_words(&self, revision: &str, message: &str) -> String {
        format!(
            "at {revision}: {}",
            message.replace(&format!("{}/", self.tree.display()), "")
        )
    }
}
