//! The life of the process: start-up, leading, and a graceful end.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::leader::Leadership;
use super::watch;
use super::{Kind, Reconciler, Runtime, server};

/// SIGTERM and SIGINT. They are caught from the very start, so that neither kills the process.
pub(crate) struct Signals {
    terminate: Signal,
    interrupt: Signal,
}

impl Signals {
    pub fn catch() -> std::io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
        })
    }
}

/// Starts the reconcilers once `usable` has returned and this process leads.
pub(crate) async fn run(
    runtime: &Arc<Runtime>,
    reconcilers: Vec<Arc<dyn Reconciler>>,
    usable: impl Future<Output = ()>,
    mut signals: Signals,
) -> anyhow::Result<()> {
    server::serve_metrics(runtime, &reconcilers).await?;
    let mut leadership = None;
    let work = async {
        usable.await;
        if runtime.options.enable_leader_election {
            leadership = Some(Leadership::acquire(runtime).await?);
        }
        while_leading(leadership.as_ref(), reconcile_forever(runtime, reconcilers)).await
    };
    tokio::select! {
        outcome = work => return outcome,
        () = runtime.watch_ended.cancelled() => anyhow::bail!("a watch has ended; exiting so as not to act on old objects"),
        _ = signals.terminate.recv() => {}
        _ = signals.interrupt.recv() => {}
    }
    shut_down(runtime, leadership).await
}

async fn reconcile_forever(runtime: &Arc<Runtime>, reconcilers: Vec<Arc<dyn Reconciler>>) {
    runtime.queue.start(reconcilers.clone());
    watch::versions::<Secret>(runtime, Kind::SECRET).await;
    futures::future::join_all(
        reconcilers
            .iter()
            .map(|reconciler| reconciler.start_watches()),
    )
    .await;
    tracing::info!(
        delivery = runtime.options.delivery.name(),
        "controller started"
    );
    std::future::pending().await
}

async fn shut_down(runtime: &Runtime, leadership: Option<Leadership>) -> anyhow::Result<()> {
    tracing::info!("shutting down");
    let drain = tokio::time::timeout(
        runtime.options.graceful_shutdown_timeout,
        runtime.queue.drain(),
    );
    if while_leading(leadership.as_ref(), drain).await?.is_err() {
        tracing::warn!(
            "work was still running at the end of --graceful-shutdown-timeout; the next start resumes it"
        );
        // Its helm may still run, so the Lease is left to expire. Dropping it would release it.
        std::mem::forget(leadership);
        return Ok(());
    }
    runtime.events.flush().await;
    if let Some(leadership) = leadership {
        leadership.release().await;
    }
    Ok(())
}

async fn while_leading<T>(
    leadership: Option<&Leadership>,
    work: impl Future<Output = T>,
) -> anyhow::Result<T> {
    let Some(leadership) = leadership else {
        return Ok(work.await);
    };
    tokio::select! {
        outcome = work => Ok(outcome),
        () = leadership.lost() => anyhow::bail!("leadership was lost; exiting so that only one controller writes"),
    }
}
