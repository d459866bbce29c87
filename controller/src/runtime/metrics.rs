//! Prometheus metrics. Labels hold fixed words only.

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use api::conditions::Reason;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use super::Kind;

type Label = [(&'static str, &'static str); 1];

pub(crate) struct Metrics {
    /// Locked for a scrape, which fills in the figures that are kept elsewhere.
    registry: Mutex<Registry>,
    durations: Family<Label, Histogram, fn() -> Histogram>,
    failures: Family<[(&'static str, String); 1], Counter>,
    helm_runs: Family<Label, Counter>,
    pub releases: Family<Label, Gauge>,
    pub held_releases: Gauge,
    pub downloads: Counter,
    pub setup_problems: Gauge,
    pub is_ready: AtomicBool,
}

impl Metrics {
    pub fn new() -> Self {
        let metrics = Self {
            registry: Mutex::new(Registry::with_prefix("flux_sops")),
            durations: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(0.001, 4.0, 10))
            }),
            failures: Family::default(),
            helm_runs: Family::default(),
            releases: Family::default(),
            held_releases: Gauge::default(),
            downloads: Counter::default(),
            setup_problems: Gauge::default(),
            is_ready: AtomicBool::new(false),
        };
        {
            let mut registry = metrics.registry.lock();
            registry.register(
                "reconcile_duration_seconds",
                "Time of a reconciliation, by kind",
                metrics.durations.clone(),
            );
            registry.register(
                "reconcile_failures",
                "Reconciliations that failed, by reason",
                metrics.failures.clone(),
            );
            registry.register(
                "helm_runs",
                "Runs of helm, by command",
                metrics.helm_runs.clone(),
            );
            registry.register(
                "releases",
                "HelmReleases, by the status of ValuesDecrypted",
                metrics.releases.clone(),
            );
            registry.register(
                "held_releases",
                "HelmReleases that have waited for over a minute",
                metrics.held_releases.clone(),
            );
            registry.register(
                "artifact_downloads",
                "Artifacts downloaded",
                metrics.downloads.clone(),
            );
            registry.register(
                "setup_problems",
                "Faults found in the CRD and policies",
                metrics.setup_problems.clone(),
            );
        }
        metrics
    }

    /// In the text format. `update` runs first, and never for two scrapes at once.
    pub fn scrape(&self, update: impl FnOnce()) -> String {
        let registry = self.registry.lock();
        update();
        let mut text = String::new();
        let _ = prometheus_client::encoding::text::encode(&mut text, &registry);
        text
    }

    pub fn observe_reconciliation(&self, kind: Kind, took: Duration) {
        self.durations
            .get_or_create(&[("kind", kind.name())])
            .observe(took.as_secs_f64());
    }

    pub fn count_failure(&self, reason: Reason) {
        self.failures
            .get_or_create(&[("reason", reason.to_string())])
            .inc();
    }

    pub fn count_helm_run(&self, command: &'static str) {
        self.helm_runs.get_or_create(&[("command", command)]).inc();
    }
}
