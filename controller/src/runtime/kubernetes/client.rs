//! How the controller reaches the API server.

use std::time::Duration;

use anyhow::Context as _;
use kube::api::PatchParams;
use kube::client::ClientBuilder;
use tower::timeout::TimeoutLayer;

/// The in-cluster account, else `KUBECONFIG`.
pub(crate) async fn cluster_config() -> anyhow::Result<kube::Config> {
    match kube::Config::incluster() {
        Ok(config) => Ok(config),
        // The parser's message can quote the file, which holds credentials.
        Err(_) => kubeconfig().await.context(
            "no cluster: not running in one, and no usable kubeconfig; set KUBECONFIG to one that has a current context",
        ),
    }
}

/// The current context. `HTTPS_PROXY` applies as for kubectl, which reaches a kind cluster on
/// loopback directly.
pub(crate) async fn kubeconfig() -> Option<kube::Config> {
    let mut config = kube::Config::from_kubeconfig(&Default::default())
        .await
        .ok()?;
    let mut named = ["HTTPS_PROXY", "https_proxy"]
        .iter()
        .filter_map(|name| std::env::var(name).ok());
    if named.any(|proxy| proxy.parse().ok() == config.proxy_url) {
        let server = config.cluster_url.to_string().parse().ok()?;
        config.proxy_url =
            services::proxy_for(&server).and_then(|proxy| proxy.as_str().parse().ok());
    }
    Some(config)
}

/// Every request must be answered within `deadline`. A watch is answered at once, and may then go
/// on.
pub(crate) fn client_for(config: kube::Config, deadline: Duration) -> kube::Result<kube::Client> {
    Ok(ClientBuilder::try_from(config)?
        .with_layer(&TimeoutLayer::new(deadline))
        .build())
}

pub(crate) fn patch_params() -> PatchParams {
    PatchParams {
        field_manager: Some(api::names::MANAGER.into()),
        ..Default::default()
    }
}
