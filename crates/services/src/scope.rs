//! The one way out to a key service or secret manager: allowed addresses only, no redirects, a deadline on
//! each call, back-off on throttling, and a cache that no two tenants share.

mod address;
#[cfg(feature = "azure")]
pub mod azure;
mod backoff;
mod cache;
#[cfg(feature = "gcp")]
pub(crate) mod google;
mod http;
#[cfg(any(feature = "azure", feature = "gcp"))]
mod jwt;
mod settings;
#[cfg(feature = "vault")]
pub mod vault;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

pub use self::address::{Endpoint, join_path};
pub use self::cache::CacheKey;
pub use self::http::Reply;
pub use self::settings::Settings;
use crate::SecretText;
use crate::keys::KeyError;

/// How much of the process's own identity may be used when a tenant brings no credential.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ambient {
    #[default]
    Off,
    /// Environment variables and the files they name.
    Environment,
    /// Those, and the cloud's instance-metadata service.
    Everything,
}

#[derive(Clone)]
pub struct Config {
    /// Addresses besides the providers' official hosts.
    pub allowed: Vec<Endpoint>,
    /// The process's environment. Endpoint overrides in it always apply; credentials only as `ambient` says.
    pub environment: Settings,
    pub ambient: Ambient,
    /// The process acts for one person, so a file may choose among that person's AWS profiles.
    pub single_user: bool,
    /// For each call, waiting out a throttle included.
    pub deadline: Duration,
    /// How long a data key or a login is reused.
    pub cache_time: Duration,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            allowed: Vec::new(),
            environment: Settings::default(),
            ambient: Ambient::Off,
            single_user: false,
            deadline: Duration::from_secs(10),
            cache_time: Duration::from_secs(300),
        }
    }
}

/// Connections, caches and back-off state, shared by all tenants of a process.
pub struct Remote {
    config: Config,
    clients: http::Clients,
    cache: cache::Cache,
    backoff: backoff::Backoff,
}

impl Remote {
    pub fn new(config: Config) -> Arc<Self> {
        Arc::new(Self { config, clients: Default::default(), cache: Default::default(), backoff: Default::default() })
    }

    /// `namespace` partitions the cache. `cluster` is absent outside a controller.
    pub fn scope(self: &Arc<Self>, namespace: &str, cluster: Option<Arc<dyn Cluster>>) -> Scope {
        Scope { remote: self.clone(), namespace: namespace.into(), cluster }
    }
}

/// What one tenant may do with a [`Remote`].
#[derive(Clone)]
pub struct Scope {
    remote: Arc<Remote>,
    namespace: Arc<str>,
    cluster: Option<Arc<dyn Cluster>>,
}

/// What a controller knows about the object that it works for.
#[async_trait]
pub trait Cluster: Send + Sync {
    /// The account that the object names, if it names one.
    async fn service_account(&self) -> Result<Option<ServiceAccount>, KeyError>;

    /// A short-lived token of that account.
    async fn token(&self, audience: &str) -> Result<SecretText, KeyError>;

    /// The Vault servers that the administrator lists for Kubernetes login.
    async fn vault_instances(&self) -> Result<Vec<VaultInstance>, KeyError>;
}

#[derive(Clone, Debug)]
pub struct ServiceAccount {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, Debug)]
pub struct VaultInstance {
    pub address: String,
    pub login_path: String,
}

impl ServiceAccount {
    pub fn annotation(&self, name: &str) -> Result<&str, KeyError> {
        let missing = || KeyError::new(format!("ServiceAccount {} lacks the annotation {name}", self.name));
        self.annotations.get(name).map(String::as_str).ok_or_else(missing)
    }

    /// Changes when the account is recreated or points to another cloud identity.
    pub fn fingerprint(&self) -> String {
        format!("{self:?}")
    }
}

impl Scope {
    pub fn config(&self) -> &Config {
        &self.remote.config
    }

    /// The process's environment, if credentials may be taken from it.
    pub fn ambient(&self) -> Option<&Settings> {
        (self.config().ambient != Ambient::Off).then_some(&self.config().environment)
    }

    pub async fn service_account(&self) -> Result<Option<ServiceAccount>, KeyError> {
        match &self.cluster {
            Some(cluster) => cluster.service_account().await,
            None => Ok(None),
        }
    }

    pub async fn service_account_token(&self, audience: &str) -> Result<SecretText, KeyError> {
        self.cluster.as_ref().ok_or_else(|| KeyError::new("there is no service account"))?.token(audience).await
    }

    /// The message for a tenant who brought nothing for a service, or for a user who set none of its `variables`.
    pub fn no_credential(&self, entry: &str, variables: &str) -> KeyError {
        KeyError::new(if self.config().single_user {
            format!("no credential; set {variables}")
        } else {
            format!(
                "no credential; add {entry} to the Secret or set serviceAccountName (the controller's own identity needs --allow-ambient-credentials)"
            )
        })
    }
}
