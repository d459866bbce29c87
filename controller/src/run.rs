//! Puts the controller together.

use std::sync::Arc;

use crate::helmrelease::HelmReleases;
use crate::runtime::tenant::Tenants;
use crate::runtime::{Reconciler, Runtime, process, server};
use crate::sops_secret::SopsSecrets;
use crate::{Options, installation};

/// Runs until SIGTERM or SIGINT, or until leadership is lost.
pub async fn run(options: Options) -> anyhow::Result<()> {
    let signals = process::Signals::catch()?;
    let runtime = Arc::new(Runtime::new(options).await?);
    // Before helm's first run, which takes long on a starved node.
    server::serve_health(&runtime).await?;
    let tenants = Arc::new(Tenants::new(runtime.clone()));
    let mut reconcilers: Vec<Arc<dyn Reconciler>> =
        vec![Arc::new(HelmReleases::new(&runtime, &tenants).await?)];
    if runtime.options.enable_sops_secrets {
        reconcilers.push(Arc::new(SopsSecrets::new(&runtime, &tenants)));
    }
    let watched = reconcilers
        .iter()
        .flat_map(|reconciler| reconciler.watched_resources())
        .collect();
    process::run(
        &runtime,
        reconcilers,
        installation::wait_until_usable(&runtime, watched),
        signals,
    )
    .await
}
