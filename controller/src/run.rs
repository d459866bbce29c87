//! Puts the controller together.

use std::sync::Arc;
use std::time::Duration;

use crate::helmrelease::HelmReleases;
use crate::runtime::tenant::Tenants;
use crate::runtime::{Reconciler, Runtime, process};
use crate::sops_secret::SopsSecrets;
use crate::{Options, setup};

/// Runs until SIGTERM or SIGINT, or until leadership is lost.
pub async fn run(options: Options) -> anyhow::Result<()> {
    run_with_request_timeout(options, Duration::from_secs(30)).await
}

/// The same, with another deadline for the API server's answers.
pub async fn run_with_request_timeout(options: Options, request_timeout: Duration) -> anyhow::Result<()> {
    let signals = process::Signals::catch()?;
    let runtime = Arc::new(Runtime::new(options, request_timeout).await?);
    let tenants = Arc::new(Tenants::new(runtime.clone()));
    let mut reconcilers: Vec<Arc<dyn Reconciler>> = vec![Arc::new(HelmReleases::new(&runtime, &tenants).await?)];
    if runtime.options.enable_sops_secrets {
        reconcilers.push(Arc::new(SopsSecrets::new(&runtime, &tenants)));
    }
    let watched = reconcilers.iter().flat_map(|reconciler| reconciler.watched_resources()).collect();
    process::run(&runtime, reconcilers, setup::wait_until_usable(&runtime, watched), signals).await
}
