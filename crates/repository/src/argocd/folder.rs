//! The manifests of an application that is no chart.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use values::pipeline::ValuesFile;

use super::application::{Repository, environment_without_credentials};
use crate::manifests;

/// What the administrator allows a kustomization.
#[derive(Clone, Copy)]
pub struct Kustomizing {
    /// Its `helmCharts` are rendered.
    pub enable_helm: bool,
}

/// The output of kustomize for a kustomization; otherwise the folder's files.
pub(super) fn manifest_files(repository: &Repository, kustomizing: Kustomizing) -> Result<Vec<ValuesFile>> {
    if !manifests::is_kustomization(Path::new(".")) {
        return manifests::files_in(Path::new("."))?.iter().map(|path| repository.read(path)).collect();
    }
    let mut kustomize = Command::new("kustomize");
    kustomize.args(["build", "."]).args(kustomizing.enable_helm.then_some("--enable-helm"));
    let built = kustomize.env_clear().envs(environment_without_credentials()).output();
    let built = built.context("cannot run kustomize; the sidecar needs it for a kustomization")?;
    let message = String::from_utf8_lossy(&built.stderr);
    // kustomize exits with 1 whatever went wrong, so its words are all there is to go by.
    let remedy = if message.contains("must specify --enable-helm") {
        "; an administrator can set FLUX_SOPS_ENABLE_HELM=true in the sidecar"
    } else if message.contains("no 'git' program") {
        "; a remote base needs git in the sidecar's image"
    } else {
        ""
    };
    ensure!(built.status.success(), "kustomize build failed: {}{remedy}", message.trim());
    Ok(vec![ValuesFile { name: "kustomize build".into(), content: built.stdout.into() }])
}
