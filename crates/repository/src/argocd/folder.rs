//! The manifests of an application that is a plain folder. Files are chosen as Argo CD chooses
//! them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use values::pipeline::ValuesFile;

use super::application::Repository;
use crate::manifests;

const ENDINGS: [&str; 4] = [".yaml", ".yml", ".json", ".jsonnet"];
/// Argo CD passes over a file that has this text anywhere.
const SKIP_MARKER: &str = "+argocd:skip-file-rendering";

/// The files that may hold manifests, hidden ones included, in order.
pub(super) fn candidates(folder: &Path, recurse: bool) -> Result<Vec<PathBuf>> {
    let entries = std::fs::read_dir(folder).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let mut entries = entries.with_context(|| format!("cannot read {}", folder.display()))?;
    entries.sort_by_key(std::fs::DirEntry::file_name);
    let mut files = Vec::new();
    for entry in entries {
        let path = entry.path();
        let is_folder = entry.file_type()?.is_dir();
        let has_known_ending = ENDINGS
            .iter()
            .any(|ending| path.to_string_lossy().ends_with(ending));
        if is_folder && recurse {
            files.extend(candidates(&path, recurse)?);
        } else if !is_folder && has_known_ending {
            files.push(path.strip_prefix(".").unwrap_or(&path).to_owned());
        }
    }
    Ok(files)
}

pub(super) fn is_skipped(file: &ValuesFile) -> bool {
    document::decode_text(&file.content).is_ok_and(|text| text.expose().contains(SKIP_MARKER))
}

fn is_jsonnet(file: &ValuesFile) -> bool {
    file.name.ends_with(".jsonnet")
}

/// Reads the files that Argo CD would render, and fails on one that only Argo CD can.
pub(super) fn read_manifests(
    repository: &Repository,
    paths: &[PathBuf],
) -> Result<Vec<ValuesFile>> {
    let mut files = Vec::new();
    for path in paths {
        let file = repository.read_inside(path)?;
        if is_skipped(&file) {
            continue;
        }
        ensure!(
            !is_jsonnet(&file),
            "{}: flux-sops does not evaluate jsonnet, and Argo CD would prune its objects; \
             move it to a source of its own, with no plugin",
            file.name
        );
        files.push(file);
    }
    Ok(files)
}

/// The manifests of the application in the current folder. `recurse` is its parameter of that name.
pub(super) fn read_folder(
    repository: &Repository,
    recurse: Option<bool>,
) -> Result<Vec<ValuesFile>> {
    // Argo CD leaves subfolders out, and argocd-vault-plugin deploys them. A wrong guess would
    // prune objects, or deploy some that nobody asked for.
    if recurse.is_none()
        && let Some(name) = first_manifest_in_subfolder(repository)?
    {
        bail!(
            "{name} is a manifest in a subfolder; set the plugin parameter recurse to \"true\" to deploy \
             subfolders, or to \"false\" to leave them out"
        );
    }
    read_manifests(
        repository,
        &candidates(Path::new("."), recurse == Some(true))?,
    )
}

fn first_manifest_in_subfolder(repository: &Repository) -> Result<Option<String>> {
    let has_object = |file: &ValuesFile| {
        let parsed = manifests::parse_with_duplicate_keys(file).unwrap_or_default();
        parsed.iter().any(|manifest| !manifest.kind().is_empty())
    };
    let paths = candidates(Path::new("."), true)?;
    let found = paths
        .iter()
        .filter(|path| path.components().count() > 1)
        .filter_map(|path| repository.read(path).ok())
        .filter(|file| !is_skipped(file))
        .find(|file| is_jsonnet(file) || has_object(file));
    Ok(found.map(|file| file.name))
}
