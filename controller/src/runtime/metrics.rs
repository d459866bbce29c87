//! Prometheus metrics and the health endpoints. Labels hold fixed words only.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Context as _;
use api::conditions::VALUES_DECRYPTED;
use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::routing::get;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::context::Context;
use crate::store::Kind;

type Label = [(&'static str, &'static str); 1];

pub(crate) struct Metrics {
    /// Locked for a scrape, which fills in the figures that are kept elsewhere.
    registry: Mutex<Registry>,
    passes: Family<Label, Histogram, fn() -> Histogram>,
    failures: Family<Label, Counter>,
    helm_runs: Family<Label, Counter>,
    releases: Family<Label, Gauge>,
    downloads: Counter,
    pub setup_problems: Gauge,
    pub is_ready: AtomicBool,
}

impl Metrics {
    pub fn new() -> Self {
        let metrics = Self {
            registry: Mutex::new(Registry::with_prefix("flux_sops")),
            passes: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 4.0, 10))),
            failures: Family::default(),
            helm_runs: Family::default(),
            releases: Family::default(),
            downloads: Counter::default(),
            setup_problems: Gauge::default(),
            is_ready: AtomicBool::new(false),
        };
        {
            let mut registry = metrics.registry.lock();
            registry.register("reconcile_duration_seconds", "Time of a pass, by kind", metrics.passes.clone());
            registry.register("reconcile_failures", "Passes that failed, by reason", metrics.failures.clone());
            registry.register("helm_runs", "Runs of helm, by command", metrics.helm_runs.clone());
            registry.register("releases", "HelmReleases, by the status of ValuesDecrypted", metrics.releases.clone());
            registry.register("artifact_downloads", "Artifacts downloaded", metrics.downloads.clone());
            registry.register("setup_problems", "Faults found in the CRD and policies", metrics.setup_problems.clone());
        }
        metrics
    }

    pub fn observe_pass(&self, kind: Kind, took: Duration) {
        self.passes.get_or_create(&[("kind", kind.name())]).observe(took.as_secs_f64());
    }

    pub fn count_failure(&self, reason: &'static str) {
        self.failures.get_or_create(&[("reason", reason)]).inc();
    }

    pub fn count_helm_run(&self, command: &'static str) {
        self.helm_runs.get_or_create(&[("command", command)]).inc();
    }
}

fn scrape(context: &Context) -> String {
    let (metrics, releases) = (&context.metrics, context.store.releases.all());
    let registry = metrics.registry.lock();
    metrics.downloads.inc_by(context.downloader.downloads() - metrics.downloads.get());
    for status in ["True", "False", "Unknown"] {
        let conditions =
            releases.iter().map(|release| api::find_condition(&release.status.conditions, VALUES_DECRYPTED));
        let count =
            conditions.filter(|condition| condition.map_or("Unknown", |condition| &condition.status) == status).count();
        metrics.releases.get_or_create(&[("decrypted", status)]).set(count as i64);
    }
    let mut text = String::new();
    let _ = prometheus_client::encoding::text::encode(&mut text, &registry);
    text
}

pub(crate) async fn serve(context: &Arc<Context>) -> anyhow::Result<()> {
    let metrics = Router::new().route(
        "/metrics",
        get(async |State(context): State<Arc<Context>>| {
            ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], scrape(&context))
        }),
    );
    let readiness = async |State(context): State<Arc<Context>>| match context.metrics.is_ready.load(Ordering::Relaxed) {
        true => (StatusCode::OK, "ok"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "the CRD patch or a right is missing; see the log"),
    };
    let health = Router::new().route("/healthz", get(async || "ok")).route("/readyz", get(readiness));
    let options = &context.options;
    for (flag, address, routes) in
        [("--metrics-addr", options.metrics_addr, metrics), ("--health-addr", options.health_addr, health)]
    {
        let Some(address) = address else { continue };
        let listener = tokio::net::TcpListener::bind(address).await;
        let listener = listener.with_context(|| format!("cannot listen on {address}; choose another {flag}"))?;
        tokio::spawn(axum::serve(listener, routes.with_state(context.clone())).into_future());
    }
    Ok(())
}
