//! `flux-sops diff`: what a change does to each release's values, readable without seeing a secret.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use sops::{Map, Value};
use values::layers::for_each_leaf;

use crate::args::{DiffArgs, Named, WorkspaceArgs};
use crate::keys::{Keys, Reach};
use crate::output::{self, Colour};
use crate::workspace::Workspace;

pub async fn run(args: DiffArgs) -> Result<()> {
    let keys = Keys::load(&args.workspace.keys, Reach::Everything)?;
    let (current, folder) = (Workspace::open(&args.workspace)?, tempfile::tempdir()?);
    let after = values_by_release(&current, &keys, &args, false).await?;
    let base = base_workspace(&current, &args.base, folder.path())?;
    let before = values_by_release(&base, &keys, &args, true).await;
    // Errors name files by their temporary paths, which mean nothing to the user.
    let tree = format!("{}/", folder.path().join("tree").display());
    let before =
        before.map_err(|error| anyhow::anyhow!("at {}: {}", args.base, format!("{error:#}").replace(&tree, "")))?;
    if before.is_empty() && after.is_empty() {
        bail!(crate::release::no_release(&args.workspace));
    }

    let (mut report, none) = (String::new(), Map::new());
    for label in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
        let changes = changes(before.get(label).unwrap_or(&none), after.get(label).unwrap_or(&none), args.show_values);
        if !changes.is_empty() {
            report += &format!("{label}\n{changes}");
        }
    }
    if args.workspace.filenames.contains(&"-".into()) {
        output::warning(
            "manifests from standard input have no past, so only changes to the files that they list are shown",
        );
    }
    if report.is_empty() {
        output::note(format_args!("no value differs from {}", args.base));
    }
    output::print(report.as_bytes())
}

fn changes(before: &Map, after: &Map, shows_values: bool) -> String {
    let leaves = |values| {
        let mut leaves = BTreeMap::new();
        for_each_leaf(values, &mut |path, leaf| _ = leaves.insert(path.to_owned(), leaf));
        leaves
    };
    let (before, after) = (leaves(before), leaves(after));
    let describe = |path: &String| {
        let (old, new) = (before.get(path), after.get(path));
        let (colour, sign) = match (old, new) {
            (None, _) => (Colour::Green, '+'),
            (_, None) => (Colour::Red, '-'),
            _ if old == new => return None,
            _ => (Colour::Yellow, '~'),
        };
        let values: Vec<String> =
            old.into_iter().chain(new).filter(|_| shows_values).map(|value| value.expose_json().to_string()).collect();
        let detail = if values.is_empty() { String::new() } else { format!(": {}", values.join(" -> ")) };
        Some(format!("  {}{detail}\n", colour.paint(&std::io::stdout(), format_args!("{sign} {path}"))))
    };
    before.keys().chain(after.keys()).collect::<BTreeSet<_>>().into_iter().filter_map(describe).collect()
}

/// What each HelmRelease sets: `valuesFiles`, our files, `valuesFrom` and `values`.
async fn values_by_release(
    workspace: &Workspace,
    keys: &Keys,
    args: &DiffArgs,
    is_base: bool,
) -> Result<BTreeMap<String, Map>> {
    // Manifests from standard input describe the working copy, so at the base what they list may not exist yet.
    let forgives_missing = is_base && args.workspace.filenames.contains(&"-".into());
    let mut found = BTreeMap::new();
    for release in workspace.releases(keys).await? {
        let chart = match workspace.chart(&release) {
            Err(_) if forgives_missing => continue,
            chart => chart?,
        };
        let files = workspace.files(&release, chart.as_ref())?.ok_or_else(|| Workspace::no_chart(&release))?;
        let find = |listed: &[String]| {
            listed
                .iter()
                .map(|path| files.find(path))
                .filter(|file| file.is_ok() || !forgives_missing)
                .collect::<Result<Vec<_>, _>>()
        };
        let (encrypted, referencing) =
            (find(&release.object.spec.values_files_encrypted)?, find(release.object.spec.reference_files())?);
        let merged = workspace.merge(&release, [&encrypted, &referencing], keys, args.resolve).await?;
        merged.missing.iter().filter(|_| !is_base).for_each(output::warning);
        let mut values = Map::new();
        for file in chart.iter().flat_map(|chart| &chart.values_files) {
            Value::merge_maps(&mut values, file.parse_plain()?);
        }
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
    let (args, index, tree) = (&current.args, scratch.join("index"), scratch.join("tree"));
    let git =
        |folder: &Path, arguments: &[&str]| git(folder, &index, &arguments.iter().map(OsStr::new).collect::<Vec<_>>());
    let root = git(&args.sources[0].path, &["rev-parse", "--show-toplevel"])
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
    let charts =
        args.charts.iter().map(|chart| Some(moved(chart)).filter(|moved| moved.path.exists()).unwrap_or(chart.clone()));
    let filenames =
        args.filenames.iter().filter(|path| *path != Path::new("-")).map(at_base).filter(|path| path.exists());
    let args = WorkspaceArgs {
        filenames: filenames.collect(),
        sources: args.sources.iter().map(moved).collect(),
        charts: charts.collect(),
        ..args.clone()
    };
    let mut workspace = Workspace::open(&args)?;
    workspace.manifests.extend(
        current.manifests.iter().filter(|manifest| manifest.file.name == crate::manifests::STANDARD_INPUT).cloned(),
    );
    Ok(workspace)
}
