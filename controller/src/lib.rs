//! The flux-sops controller: watches, reconciliation, the two deliveries, status and metrics.

#[path = "runtime/shared.rs"]
mod context;
#[path = "helmrelease/decrypt.rs"]
mod decrypt;
#[path = "runtime/events.rs"]
mod events;
#[path = "runtime/failure.rs"]
mod failure;
#[path = "../../crates/release/src/fields.rs"]
mod fields;
#[path = "helmrelease/flux/delivery.rs"]
mod flux;
#[path = "helmrelease/helm/delivery.rs"]
pub mod helm;
#[path = "runtime/leader.rs"]
mod leader;
#[path = "helmrelease/vault_leases.rs"]
mod leases;
#[path = "runtime/metrics.rs"]
mod metrics;
mod options;
#[path = "runtime/queue.rs"]
mod queue;
#[path = "helmrelease/reconcile.rs"]
mod reconcile;
#[path = "setup/rights.rs"]
mod rights;
#[path = "setup/checks.rs"]
pub mod setup;
#[path = "sops_secret/reconcile.rs"]
mod sops_secret;
#[path = "helmrelease/sources.rs"]
mod sources;
#[path = "helmrelease/secrets.rs"]
mod state;
#[path = "helmrelease/reconciliation.rs"]
mod status;
#[path = "runtime/store.rs"]
mod store;
#[path = "runtime/tenant.rs"]
mod tenant;
#[path = "runtime/watch.rs"]
mod watch;

use std::sync::Arc;

use anyhow::Context as _;
use tokio::signal::unix::{SignalKind, signal};

use crate::context::Context;
pub use crate::decrypt::{CHART_VERSION_WARNING, inline_values};
pub use crate::options::{Delivery, Options};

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

/// Runs until SIGTERM or SIGINT, or until leadership is lost.
pub async fn run(options: Options) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let context = Arc::new(Context::new(options).await?);
    metrics::serve(&context).await?;

    let mut leadership = None;
    let work = async {
        setup::wait_until_usable(&context).await;
        if context.options.enable_leader_election {
            leadership = Some(leader::Leadership::acquire(&context).await?);
        }
        let start = async {
            watch::start(&context).await;
            tracing::info!(delivery = context.options.delivery.name(), "controller started");
            std::future::pending().await
        };
        while_leading(leadership.as_ref(), start).await
    };
    tokio::select! {
        outcome = work => return outcome,
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }

    tracing::info!("shutting down");
    let drain = tokio::time::timeout(context.options.graceful_shutdown_timeout, context.queue.drain());
    if while_leading(leadership.as_ref(), drain).await?.is_err() {
        tracing::warn!("work was still running at the end of --graceful-shutdown-timeout; the next start resumes it");
        // Its helm may still run, so the Lease is left to expire. Dropping it would release it.
        std::mem::forget(leadership);
        return Ok(());
    }
    context.events.flush().await;
    if let Some(leadership) = leadership {
        leadership.release().await;
    }
    Ok(())
}

async fn while_leading<T>(leadership: Option<&leader::Leadership>, work: impl Future<Output = T>) -> anyhow::Result<T> {
    let Some(leadership) = leadership else { return Ok(work.await) };
    tokio::select! {
        outcome = work => Ok(outcome),
        () = leadership.lost() => anyhow::bail!("leadership was lost; exiting so that only one controller writes"),
    }
}
