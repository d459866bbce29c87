//! What the runtime asks of a reconciler.

use std::time::Duration;

use async_trait::async_trait;
use kube::api::ApiResource;

use super::{Key, Kind};

/// When to look at an object again, if no change comes first.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Next {
    Never,
    After(Duration),
    /// Soon, but later with each failure in a row, up to this long.
    Backoff(Duration),
    /// Our view was stale.
    Again,
}

#[async_trait]
pub(crate) trait Reconciler: Send + Sync {
    /// The kind that it reconciles.
    fn kind(&self) -> Kind;

    /// All that it lists and watches, besides Secrets.
    fn watched_resources(&self) -> Vec<ApiResource>;

    /// Returns once each has been listed.
    async fn start_watches(&self);

    async fn reconcile(&self, key: &Key) -> Next;

    /// Called before each scrape, for the figures that are counted from the store.
    fn update_metrics(&self) {}
}
