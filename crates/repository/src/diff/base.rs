//! The same manifests and sources as they were at a Git revision.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::side::Side;
use crate::finding::Severity;
use crate::keys::Keys;
use crate::manifests::STANDARD_INPUT;
use crate::programs::git;
use crate::sources::Sources;
use crate::workspace::Workspace;
use crate::{Named, WorkspaceOptions};

/// Git's mode for a submodule in a tree.
const SUBMODULE_MODE: &str = "160000 commit ";

pub(super) struct Base {
    pub side: Side,
    revision: String,
    _scratch: TempDir,
}

/// The root of the Git checkout that a workspace is in.
pub(super) fn top_of(workspace: &Workspace) -> Result<PathBuf> {
    let options = &workspace.options;
    let first = match options.sources.first() {
        Some(source) if options.cluster.is_none() => &source.path,
        _ => &workspace.sources.root,
    };
    let top = git::root(first).context("the first --source must be in a Git repository")?;
    Ok(top.canonicalize()?)
}

/// The commit where the working copy's branch has left `revision`. What that has gained since is no
/// part of the change.
fn merge_base(top: &Path, revision: &str, options: &WorkspaceOptions) -> Result<String> {
    let git = |arguments: &[&str]| git::run(git::command(top).args(arguments));
    let name = format!("{revision}^{{commit}}");
    let commit = git(&[
        "rev-parse",
        "--verify",
        "--quiet",
        "--end-of-options",
        &name,
    ]);
    let commit = commit.ok().with_context(|| {
        format!("{revision} is not a commit of this repository; fetch it, or correct --base")
    })?;
    Ok(git(&["merge-base", "HEAD", &commit]).unwrap_or_else(|_| {
        options.console.warning(&format!(
            "this clone has no merge base with {revision}, so that commit itself is compared with"
        ));
        commit
    }))
}

/// Writes a commit's files to `tree`, with those of each submodule that the working copy has.
fn check_out(repository: &Path, commit: &str, tree: &Path) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let git = |arguments: &[&str]| {
        let index = scratch.path().join("index");
        git::run(
            git::command(repository)
                .env("GIT_INDEX_FILE", index)
                .args(arguments),
        )
    };
    std::fs::create_dir_all(tree)?;
    git(&["read-tree", commit])?;
    git(&[
        "checkout-index",
        "--all",
        &format!("--prefix={}/", tree.display()),
    ])?;
    for entry in git(&["ls-tree", "-r", "-z", commit])?.split('\0') {
        let submodule = entry
            .strip_prefix(SUBMODULE_MODE)
            .and_then(|rest| rest.split_once('\t'));
        if let Some((commit, path)) = submodule
            && repository.join(path).join(".git").exists()
        {
            check_out(&repository.join(path), commit, &tree.join(path)).with_context(|| {
                format!("the submodule {path} lacks its commit {commit}; fetch it there")
            })?;
        }
    }
    Ok(())
}

impl Base {
    /// Checks the base out into a temporary folder, and loads the workspace from there. Paths
    /// outside the repository stay as they are.
    pub async fn of(current: &Side, revision: &str, keys: &Keys) -> Result<Self> {
        let options = &current.workspace.options;
        let scratch = tempfile::tempdir()?;
        let tree = scratch.path().canonicalize()?.join("tree");
        check_out(
            &current.top,
            &merge_base(&current.top, revision, options)?,
            &tree,
        )?;

        let at_base = |path: &PathBuf| {
            let resolved = path.canonicalize().unwrap_or_default();
            let inner = resolved.strip_prefix(&current.top);
            inner.map_or(path.clone(), |inner| tree.join(inner))
        };
        // A chart or a source that was downloaded into the working copy has no past.
        let moved = |named: &Named| match at_base(&named.path) {
            path if path.exists() => Named {
                path,
                ..named.clone()
            },
            _ => named.clone(),
        };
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
            charts: options.charts.iter().map(moved).collect(),
            ..options.clone()
        };
        let mut sources = Sources::new(&options);
        sources.root = at_base(&current.workspace.sources.root);
        let mut workspace = Workspace::load(&options, sources, keys).await?;
        workspace.names_commits = false;
        let manifests = current.workspace.inventory.iter();
        let piped = manifests.filter(|manifest| manifest.file.name == STANDARD_INPUT);
        workspace.inventory.extend(piped.cloned());
        Ok(Self {
            side: Side {
                workspace,
                top: tree,
            },
            revision: revision.to_owned(),
            _scratch: scratch,
        })
    }

    /// What is broken at the base. It fails nothing, since the change may be the one that mends it.
    pub fn faults(&self) -> Vec<String> {
        let findings = self.side.workspace.findings.iter();
        let errors = findings.filter(|finding| finding.severity == Severity::Error);
        errors
            .map(|finding| self.in_users_words(&finding.sentence()))
            .collect()
    }

    /// Temporary paths mean nothing to the user.
    pub fn in_users_words(&self, message: &str) -> String {
        let message = message.replace(&format!("{}/", self.side.top.display()), "");
        format!("at {}: {message}", self.revision)
    }
}
