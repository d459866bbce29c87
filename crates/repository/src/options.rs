//! Which manifests, checkouts and charts a command works on.

use std::path::{Path, PathBuf};

use crate::Console;
use crate::keys::KeyOptions;

/// A path, perhaps for one name only.
#[derive(Clone)]
pub struct Named {
    pub name: Option<String>,
    pub path: PathBuf,
}

#[derive(Clone)]
pub struct WorkspaceOptions {
    /// Files or folders of manifests; `-` is standard input.
    pub filenames: Vec<PathBuf>,
    /// Checkouts, by the name of their source.
    pub sources: Vec<Named>,
    /// Charts, by the name of their HelmRelease.
    pub charts: Vec<Named>,
    /// Only the HelmRelease of this name, or NAMESPACE/NAME.
    pub release: Option<String>,
    /// The namespace of manifests that name none.
    pub namespace: String,
    pub keys: KeyOptions,
    pub console: &'static dyn Console,
}

impl WorkspaceOptions {
    pub(crate) fn reads_standard_input(&self) -> bool {
        self.filenames.contains(&"-".into())
    }

    pub(crate) fn no_release_message(&self) -> String {
        match &self.release {
            Some(name) => format!("the manifests have no HelmRelease {name}; check -f and --release"),
            None => "no HelmRelease has valuesFilesEncrypted or valuesReferences; check -f, or name one with --release"
                .into(),
        }
    }
}

/// The entry for this name, else the one for any.
pub(crate) fn pick<'a>(entries: &'a [Named], namespace: &str, name: &str) -> Option<&'a Path> {
    let wanted = [Some(format!("{namespace}/{name}")), Some(name.to_owned()), None];
    wanted
        .iter()
        .find_map(|wanted| entries.iter().rfind(|entry| entry.name == *wanted))
        .map(|entry| entry.path.as_path())
}
