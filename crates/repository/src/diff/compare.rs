//! `diff`: what a change does to each release's values.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow, bail};
use document::leaves::for_each_leaf;
use document::{Map, Value};
use values::checkout::merge_values_files;

use crate::keys::{Keys, Reach};
use crate::merge::{ListedFiles, Placeholders};
use crate::workspace::Workspace;
use crate::{Named, WorkspaceOptions};

pub struct DiffOptions {
    pub workspace: WorkspaceOptions,
    /// The Git revision to compare with.
    pub base: String,
    /// Compare what placeholders resolve to.
    pub resolve: bool,
}

/// One value that was added, removed or changed.
pub struct Change {
    pub path: String,
    pub before: Option<Value>,
    pub after: Option<Value>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Side {
    Base,
    WorkingCopy,
}

/// The changes of each release that has any, by namespace and name.
pub async fn diff(options: &DiffOptions) -> Result<BTreeMap<String, Vec<Change>>> {
    let keys = Keys::load(&options.workspace.keys, Reach::Everything)?;
    let current = Workspace::open(&options.workspace)?;
    let after = values_by_release(&current, &keys, options, Side::WorkingCopy).await?;
    let scratch = tempfile::tempdir()?;
    let base = base_workspace(&current, &options.base, scratch.path())?;
    let before = values_by_release(&base, &keys, options, Side::Base).await.map_err(|error| {
        // Errors name files by their temporary paths, which mean nothing to the user.
        let tree = format!("{}/", scratch.path().join("tree").display());
        anyhow!("at {}: {}", options.base, format!("{error:#}").replace(&tree, ""))
    })?;
    if before.is_empty() && after.is_empty() {
        bail!(options.workspace.no_release_message());
    }
    if options.workspace.reads_standard_input() {
        let warning =
            "manifests from standard input have no past, so only changes to the files that they list are shown";
        options.workspace.console.warning(warning);
    }
    let mut by_release = BTreeMap::new();
    for label in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
        let changes = changes(before.get(label), after.get(label));
        if !changes.is_empty() {
            by_release.insert(label.clone(), changes);
        }
    }
    Ok(by_release)
}

fn changes(before: Option<&Map>, after: Option<&Map>) -> Vec<Change> {
    let before = leaves(before);
    let after = leaves(after);
    let paths: BTreeSet<&String> = before.keys().chain(after.keys()).collect();
    let change_at = |path: &String| Change {
        path: path.clone(),
        before: before.get(path).copied().cloned(),
        after: after.get(path).copied().cloned(),
    };
    paths.into_iter().filter(|path| before.get(*path) != after.get(*path)).map(change_at).collect()
}

fn leaves(values: Option<&Map>) -> BTreeMap<String, &Value> {
    let mut leaves = BTreeMap::new();
    if let Some(values) = values {
        for_each_leaf(values, &mut |path, leaf| _ = leaves.insert(path.to_owned(), leaf));
    }
    leaves
}

/// What each HelmRelease sets: `valuesFiles`, our files, `valuesFrom` and `values`.
async fn values_by_release(
    workspace: &Workspace,
    keys: &Keys,
    options: &DiffOptions,
    side: Side,
) -> Result<BTreeMap<String, Map>> {
    // Manifests from standard input describe the working copy, so at the base what they list may not exist yet.
    let forgives_missing = side == Side::Base && options.workspace.reads_standard_input();
    let mut found = BTreeMap::new();
    for release in workspace.releases(keys).await? {
        let chart = match workspace.chart(&release) {
            Err(_) if forgives_missing => continue,
            chart => chart?,
        };
        let files = workspace.files(&release, chart.as_ref())?.ok_or_else(|| Workspace::no_chart(&release))?;
        let find = |listed: &[String]| {
            let outcomes = listed.iter().map(|path| files.find(path));
            outcomes.filter(|file| file.is_ok() || !forgives_missing).collect::<Result<Vec<_>, _>>()
        };
        let spec = &release.object.spec;
        let listed =
            ListedFiles { encrypted: find(&spec.values_files_encrypted)?, referencing: find(spec.reference_files())? };
        let merged = workspace.merge(&release, &listed, keys, Placeholders::resolve_if(options.resolve)).await?;
        if side == Side::WorkingCopy {
            for missing in &merged.missing {
                options.workspace.console.warning(&missing.to_string());
            }
        }
        let values_files = chart.iter().flat_map(|chart| &chart.values_files);
        for file in values_files.clone() {
            // It refuses ciphertext, which would be deployed as it is.
            file.parse_plain()?;
        }
        let mut values = merge_values_files(values_files.map(|file| (file.name.as_str(), &file.content[..])))?;
        Value::merge_maps(&mut values, merged.values);
        found.insert(release.label(), values);
    }
    Ok(found)
}

fn git(folder: &Path, index: &Path, arguments: &[&OsStr]) -> Result<String> {
    let output = Command::new("git").arg("-C").arg(folder).env("GIT_INDEX_FILE", index).args(arguments).output();
    let output = output.context("cannot run git; diff needs it")?;
    if !output.status.success() {
        bail!("git: {}", String::from_utf8_lossy(&output.stderr).trim());
    }
    Ok(String::from_utf8_lossy(&output.stdout).trim_end().to_owned())
}

/// The same manifests and sources as they were at `base`. Paths outside the repository stay as they are.
fn base_workspace(current: &Workspace, base: &str, scratch: &Path) -> Result<Workspace> {
    let options = &current.options;
    let index = scratch.join("index");
    let tree = scratch.join("tree");
    let git =
        |folder: &Path, arguments: &[&str]| git(folder, &index, &arguments.iter().map(OsStr::new).collect::<Vec<_>>());
    let root = git(&options.sources[0].path, &["rev-parse", "--show-toplevel"])
        .context("the first --source must be in a Git repository")?;
    let root = Path::new(&root).canonicalize()?;
    let commit = git(&root, &["rev-parse", "--verify", "--quiet", "--end-of-options", &format!("{base}^{{commit}}")]);
    let commit = commit
        .ok()
        .with_context(|| format!("{base} is not a commit of this repository; fetch it, or correct --base"))?;
    git(&root, &["read-tree", &commit])?;
    git(&root, &["checkout-index", "--all", &format!("--prefix={}/", tree.display())])?;

    let at_base = |path: &PathBuf| {
        path.canonicalize()
            .ok()
            .and_then(|path| Some(tree.join(path.strip_prefix(&root).ok()?)))
            .unwrap_or(path.clone())
    };
    let moved = |named: &Named| Named { name: named.name.clone(), path: at_base(&named.path) };
    // A chart that was downloaded into the working copy has no past.
    let charts = options
        .charts
        .iter()
        .map(|chart| Some(moved(chart)).filter(|moved| moved.path.exists()).unwrap_or(chart.clone()));
    let filenames =
        options.filenames.iter().filter(|path| *path != Path::new("-")).map(at_base).filter(|path| path.exists());
    let options = WorkspaceOptions {
        filenames: filenames.collect(),
        sources: options.sources.iter().map(moved).collect(),
        charts: charts.collect(),
        ..options.clone()
    };
    let mut workspace = Workspace::open(&options)?;
    workspace.manifests.extend(
        current.manifests.iter().filter(|manifest| manifest.file.name == crate::manifests::STANDARD_INPUT).cloned(),
    );
    Ok(workspace)
}
