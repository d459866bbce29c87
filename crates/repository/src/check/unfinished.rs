//! Among manifests that are given with `-f`: patches, which are not what Flux would apply.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use crate::manifests::annotation::OUR_FIELDS;
use crate::manifests::{self, KUSTOMIZATION_FILES, Manifest, read_values_file};
use crate::workspace::Workspace;

/// The files that a kustomization beside or above them lists as patches.
pub(super) fn patch_files(workspace: &Workspace) -> HashSet<PathBuf> {
    let plain = workspace
        .release_manifests()
        .filter(|manifest| manifest.origin.is_none());
    let files: Vec<PathBuf> = plain
        .filter_map(|manifest| Path::new(&manifest.file.name).canonicalize().ok())
        .collect();
    let folders: HashSet<&Path> = files
        .iter()
        .flat_map(|file| file.ancestors().skip(1))
        .collect();
    let mut patches = HashSet::new();
    for folder in folders {
        let file = KUSTOMIZATION_FILES
            .iter()
            .find_map(|name| read_values_file(&folder.join(name)).ok());
        for kustomization in file
            .and_then(|file| manifests::parse(&file).ok())
            .unwrap_or_default()
        {
            let listed = ["patches", "patchesStrategicMerge"]
                .into_iter()
                .flat_map(|field| kustomization.list(&[field]));
            let paths = listed.filter_map(|patch| patch.get("path").unwrap_or(patch).expose_str());
            patches.extend(paths.filter_map(|path| folder.join(path).canonicalize().ok()));
        }
    }
    patches
}

pub(super) fn is_among(manifest: &Manifest, files: &HashSet<PathBuf>) -> bool {
    !files.is_empty()
        && Path::new(&manifest.file.name)
            .canonicalize()
            .is_ok_and(|file| files.contains(&file))
}

/// Whether a patch has a part in which files a release gets. A chart's version has none.
pub(super) fn sets_deciding_field(patch: &Manifest) -> bool {
    patch.has_values_annotation()
        || OUR_FIELDS
            .iter()
            .any(|field| patch.value(&["spec", field]).is_some())
}
