//! What every reconciliation shares.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use kube::core::NamespaceResourceScope;
use kube::{Api, Client, Resource};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::cache::epoch::Epochs;
use super::cache::store::Store;
use super::kubernetes::events::Events;
use super::metrics::Metrics;
use super::scheduling::queue::Queue;
use super::{Key, client_for, cluster_config};
use crate::Options;

pub(crate) struct Runtime {
    pub options: Options,
    pub config: kube::Config,
    pub client: Client,
    /// The controller's own namespace.
    pub namespace: String,
    pub store: Store,
    pub epochs: Epochs,
    pub queue: Arc<Queue>,
    pub events: Events,
    pub metrics: Arc<Metrics>,
    /// Tells the setup checks to run again.
    pub watch_failed: Notify,
    /// Only a panic ends a watch.
    pub watch_ended: CancellationToken,
}

impl Runtime {
    pub async fn new(options: Options) -> anyhow::Result<Self> {
        let config = cluster_config().await?;
        let client = client_for(config.clone(), options.request_timeout)?;
        let metrics = Arc::new(Metrics::new());
        Ok(Self {
            namespace: options
                .runtime_namespace
                .clone()
                .unwrap_or_else(|| config.default_namespace.clone()),
            store: Store::default(),
            epochs: Epochs::default(),
            queue: Arc::new(Queue::new(options.concurrent, metrics.clone())),
            events: Events::new(client.clone(), options.events_addr.clone())?,
            watch_failed: Notify::new(),
            watch_ended: CancellationToken::new(),
            metrics,
            config,
            client,
            options,
        })
    }

    pub fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(
        &self,
        namespace: &str,
    ) -> Api<K> {
        Api::namespaced(self.client.clone(), namespace)
    }

    /// For all the namespaces that are watched.
    pub fn watched<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        if self.options.watch_all_namespaces {
            Api::all(self.client.clone())
        } else {
            self.api(&self.namespace)
        }
    }

    pub fn secrets(&self, namespace: &str) -> Api<Secret> {
        self.api(namespace)
    }

    /// Has an object reconciled, and all that depend on it.
    pub fn notify_change(&self, key: &Key) {
        self.queue.enqueue(key);
        self.notify_dependents(key);
    }

    pub fn notify_dependents(&self, key: &Key) {
        for dependent in self.store.dependents(key) {
            self.queue.enqueue(&dependent);
        }
    }
}
