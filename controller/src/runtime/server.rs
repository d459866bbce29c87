//! `/metrics`, `/healthz` and `/readyz`.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::Context as _;
use axum::Router;
use axum::http::{StatusCode, header};
use axum::routing::get;

use super::{Reconciler, Runtime};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(super) async fn serve_metrics(
    runtime: &Runtime,
    reconcilers: &[Arc<dyn Reconciler>],
) -> anyhow::Result<()> {
    let metrics = runtime.metrics.clone();
    let reconcilers = reconcilers.to_vec();
    let scrape = move || async move {
        let text = metrics.scrape(|| {
            reconcilers
                .iter()
                .for_each(|reconciler| reconciler.update_metrics())
        });
        ([(header::CONTENT_TYPE, OPEN_METRICS)], text)
    };
    listen(
        "--metrics-addr",
        runtime.options.metrics_addr,
        Router::new().route("/metrics", get(scrape)),
    )
    .await
}

pub(crate) async fn serve_health(runtime: &Runtime) -> anyhow::Result<()> {
    let metrics = runtime.metrics.clone();
    let readiness = move || async move {
        if metrics.is_ready.load(Ordering::Relaxed) {
            (StatusCode::OK, "ok")
        } else {
            (
                StatusCode::SERVICE_UNAVAILABLE,
                "the HelmRelease CRD or a right is missing; see the log",
            )
        }
    };
    let health = Router::new()
        .route("/healthz", get(async || "ok"))
        .route("/readyz", get(readiness));
    listen("--health-addr", runtime.options.health_addr, health).await
}

async fn listen(flag: &str, address: Option<SocketAddr>, routes: Router) -> anyhow::Result<()> {
    let Some(address) = address else {
        return Ok(());
    };
    let listener = tokio::net::TcpListener::bind(address).await;
    let listener =
        listener.with_context(|| format!("cannot listen on {address}; choose another {flag}"))?;
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(())
}
