//! How the controller reaches the API server.

use anyhow::Context as _;
use kube::api::PatchParams;

/// The in-cluster account, else `KUBECONFIG`.
pub async fn cluster_config() -> anyhow::Result<kube::Config> {
    match kube::Config::incluster() {
        Ok(config) => Ok(config),
        // The parser's message can quote the file, which holds credentials.
        Err(_) => kube::Config::from_kubeconfig(&Default::default()).await.ok().context(
            "no cluster: not running in one, and no usable kubeconfig; set KUBECONFIG to one that has a current context",
        ),
    }
}

pub(crate) fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some(api::names::MANAGER.into()), ..Default::default() }
}
