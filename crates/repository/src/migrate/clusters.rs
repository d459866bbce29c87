//! Finds the repository's other clusters, which may read the files that a migration edits.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::keys::Keys;
use crate::manifests::{self, read_values_file};
use crate::sources::Sources;
use crate::workspace::Workspace;
use crate::{Named, WorkspaceOptions};

/// Every Flux Kustomization that no known cluster applies is taken to belong to one of its own.
pub(super) async fn other_clusters(given: &Workspace, keys: &Keys) -> Result<Vec<Workspace>> {
    let mut read: BTreeSet<PathBuf> = given.used_files().into_keys().collect();
    let mut files: Vec<PathBuf> = given
        .repository_files()?
        .into_iter()
        .map(|(_, path)| path)
        .collect();
    files.retain(|path| {
        path.extension()
            .is_some_and(|extension| extension == "yaml" || extension == "yml")
    });
    // A cluster's own folder goes before those that it applies.
    files.sort_by_key(|path| (!path.ends_with("gotk-sync.yaml"), path.components().count()));
    let mut tried = BTreeSet::new();
    let mut others = Vec::new();
    for path in files {
        if read.contains(&path.canonicalize()?) || !has_flux_kustomization(&path) {
            continue;
        }
        let mut folders = path.ancestors().skip(1);
        let folder = folders
            .find(|folder| !folder.ends_with("flux-system"))
            .unwrap_or(Path::new("."));
        if !tried.insert(folder.to_owned()) {
            continue;
        }
        let options = rooted_at(&given.options, &given.sources.root, folder);
        let other = Workspace::load(&options, Sources::new(&options), keys).await?;
        read.extend(other.used_files().into_keys());
        others.push(other);
    }
    Ok(others)
}

fn has_flux_kustomization(path: &Path) -> bool {
    let Ok(file) = read_values_file(path) else {
        return false;
    };
    let may_have = String::from_utf8_lossy(&file.content).contains("kustomize.toolkit.fluxcd.io");
    may_have
        && manifests::parse(&file).is_ok_and(|all| {
            all.iter()
                .any(|one| one.is_flux("kustomize", "Kustomization"))
        })
}

/// The same options for all releases of another cluster, or of a copy of the repository.
pub(super) fn rooted_at(
    options: &WorkspaceOptions,
    root: &Path,
    cluster: &Path,
) -> WorkspaceOptions {
    let mut sources = options.sources.clone();
    sources.push(Named {
        name: None,
        path: root.to_owned(),
    });
    WorkspaceOptions {
        cluster: Some(cluster.to_owned()),
        sources,
        release: None,
        ..options.clone()
    }
}
