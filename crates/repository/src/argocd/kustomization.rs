//! The manifests of an application that is a kustomization.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use values::pipeline::ValuesFile;

use super::application::environment_without_credentials;

/// What the administrator allows a kustomization.
#[derive(Clone, Copy)]
pub struct Kustomizing {
    /// Its `helmCharts` are rendered.
    pub enable_helm: bool,
}

pub(super) fn build_kustomization(kustomizing: Kustomizing) -> Result<ValuesFile> {
    let mut kustomize = Command::new("kustomize");
    kustomize
        .args(["build", "."])
        .args(kustomizing.enable_helm.then_some("--enable-helm"));
    let built = kustomize
        .env_clear()
        .envs(environment_without_credentials())
        .output();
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
    ensure!(
        built.status.success(),
        "kustomize build failed: {}{remedy}",
        message.trim()
    );
    Ok(ValuesFile {
        name: "kustomize build".into(),
        content: built.stdout.into(),
    })
}
