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
pub struct Programs {
    pub helm: PathBuf,
    /// Without it: kustomize, or else kubectl's.
    pub kustomize: Option<PathBuf>,
}

/// What a chart is told of the cluster that it is rendered for.
#[derive(Clone, Default)]
pub struct Capabilities {
    pub kube_version: Option<String>,
    pub api_versions: Vec<String>,
}

#[derive(Clone)]
pub struct WorkspaceOptions {
    /// The folder that Flux is pointed at.
    pub cluster: Option<PathBuf>,
    /// Files or folders of manifests; `-` is standard input.
    pub filenames: Vec<PathBuf>,
    /// Checkouts, by the name of their source. With `cluster`, one without a name is the root of
    /// its repository.
    pub sources: Vec<Named>,
    /// Charts, by the name of their HelmRelease.
    pub charts: Vec<Named>,
    /// Only the HelmRelease of this name, or NAMESPACE/NAME.
    pub release: Option<String>,
    /// The namespace of manifests that name none.
    pub namespace: String,
    /// Take charts from the cache only.
    pub offline: bool,
    pub capabilities: Capabilities,
    pub programs: Programs,
    pub keys: KeyOptions,
    pub console: &'static dyn Console,
}

impl WorkspaceOptions {
    pub(crate) fn reads_standard_input(&self) -> bool {
        self.filenames.contains(&"-".into())
    }

    pub(crate) fn no_release_message(&self) -> String {
        let flag = self.manifests_flag();
        match &self.release {
            Some(name) => format!("the manifests have no HelmRelease {name}; check {flag} and --release"),
            None if self.cluster.is_some() => "the manifests have no HelmRelease; check --cluster".into(),
            None => "no HelmRelease has valuesFilesEncrypted or another list of ours; check -f, or name one with --release"
                .into(),
        }
    }

    pub(crate) fn manifests_flag(&self) -> &'static str {
        if self.cluster.is_some() {
            "--cluster"
        } else {
            "-f"
        }
    }
}

/// The entry for this name, else the one for any.
pub(crate) fn pick<'a>(entries: &'a [Named], namespace: &str, name: &str) -> Option<&'a Path> {
    pick_named(entries, namespace, name).or_else(|| pick_unnamed(entries))
}

pub(crate) fn pick_named<'a>(
    entries: &'a [Named],
    namespace: &str,
    name: &str,
) -> Option<&'a Path> {
    let find = |wanted: &str| {
        entries
            .iter()
            .rfind(|entry| entry.name.as_deref() == Some(wanted))
    };
    find(&format!("{namespace}/{name}"))
        .or_else(|| find(name))
        .map(|entry| entry.path.as_path())
}

pub(crate) fn pick_unnamed(entries: &[Named]) -> Option<&Path> {
    entries
        .iter()
        .rfind(|entry| entry.name.is_none())
        .map(|entry| entry.path.as_path())
}
