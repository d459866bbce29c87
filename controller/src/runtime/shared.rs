//! What every reconciliation shares.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};
use sops::remote::Remote;
use values::artifact::Downloader;

use crate::events::Events;
use crate::helm::runner::Runner;
use crate::metrics::Metrics;
use crate::queue::Queue;
use crate::store::Store;
use crate::tenant::KeyCache;
use crate::{Delivery, Options};

pub(crate) struct Context {
    pub options: Options,
    pub client: Client,
    pub runtime_namespace: String,
    pub store: Store,
    pub queue: Queue,
    pub events: Events,
    pub metrics: Metrics,
    pub downloader: Downloader,
    pub remote: Arc<Remote>,
    pub keys: KeyCache,
    /// Tells the setup checks to look again.
    pub watch_refused: tokio::sync::Notify,
    /// In `helm` delivery.
    pub helm: Option<Runner>,
}

impl Context {
    pub async fn new(options: Options) -> anyhow::Result<Self> {
        let config = crate::cluster_config().await?;
        let client = Client::try_from(config.clone())?;
        let helm = match options.delivery {
            Delivery::Helm => Some(Runner::new(&options, config.clone()).await?),
            Delivery::Flux => None,
        };
        Ok(Self {
            runtime_namespace: options.runtime_namespace.clone().unwrap_or(config.default_namespace),
            store: Store::default(),
            queue: Queue::new(options.concurrent),
            events: Events::new(client.clone(), options.events_addr.clone())?,
            metrics: Metrics::new(),
            downloader: Downloader::new(helm.is_some())?,
            remote: Remote::new(options.key_services.clone()),
            keys: KeyCache::default(),
            watch_refused: Default::default(),
            helm,
            client,
            options,
        })
    }

    pub fn api<K>(&self, namespace: &str) -> Api<K>
    where
        K: kube::Resource<Scope = kube::core::NamespaceResourceScope, DynamicType = ()>,
    {
        Api::namespaced(self.client.clone(), namespace)
    }

    pub fn secrets(&self, namespace: &str) -> Api<Secret> {
        self.api(namespace)
    }
}

/// Passes a name from a user's spec. The client puts names into URLs as they are.
pub(crate) fn checked_name(name: &str) -> Result<&str, crate::failure::Failure> {
    let is_name = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-' || b == b'.');
    let invalid = || format!("{name:?} is not a valid object name; use lower-case letters, digits, `-` and `.`");
    if is_name {
        Ok(name)
    } else {
        Err(crate::failure::Failure::stall(api::conditions::reason::UNSUPPORTED_FIELD, invalid()))
    }
}

/// Lower-case hex of `N` random bytes.
pub(crate) fn random_hex<const N: usize>() -> String {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system has a source of randomness");
    hex::encode(bytes)
}
