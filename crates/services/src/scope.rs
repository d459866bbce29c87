//! The process's shared connections and caches, and one tenant's view of them.

use std::fmt::Debug;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use document::{SecretBytes, SecretText};
use reqwest::{Client, RequestBuilder};
use url::Url;

use crate::transport::{backoff, http, tls};
use crate::{
    Ambient, CacheKey, Cluster, Config, Endpoint, Error, Reply, ServiceAccount, Settings,
    VaultInstance, cache,
};

/// As in the clients of Vault and AWS.
const RETRIES: u32 = 2;

/// Connections, caches and back-off state, shared by all tenants of a process.
pub struct Remote {
    config: Config,
    clients: tls::Clients,
    cache: cache::Cache,
    backoff: backoff::Backoff,
}

impl Remote {
    pub fn new(config: Config) -> Arc<Self> {
        Arc::new(Self {
            config,
            clients: Default::default(),
            cache: Default::default(),
            backoff: Default::default(),
        })
    }

    /// `namespace` partitions the cache. `cluster` is absent outside a controller.
    pub fn scope(self: &Arc<Self>, namespace: &str, cluster: Option<Arc<dyn Cluster>>) -> Scope {
        Scope {
            remote: self.clone(),
            namespace: namespace.into(),
            cluster,
            has_met_outage: Arc::default(),
            retries: RETRIES,
        }
    }
}

/// What one tenant may do with a [`Remote`].
#[derive(Clone)]
pub struct Scope {
    remote: Arc<Remote>,
    namespace: Arc<str>,
    cluster: Option<Arc<dyn Cluster>>,
    has_met_outage: Arc<AtomicBool>,
    retries: u32,
}

impl Scope {
    pub fn config(&self) -> &Config {
        &self.remote.config
    }

    /// Empty outside a controller.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// The same scope, with another number of retries if one is given.
    pub fn with_retries(&self, retries: Option<u32>) -> Self {
        Self {
            retries: retries.unwrap_or(self.retries),
            ..self.clone()
        }
    }

    /// The process's environment, if credentials may be taken from it.
    pub fn ambient(&self) -> Option<&Settings> {
        (self.config().ambient != Ambient::Off).then_some(&self.config().environment)
    }

    pub async fn service_account(&self) -> Result<Option<ServiceAccount>, Error> {
        match &self.cluster {
            Some(cluster) => cluster.service_account().await,
            None => Ok(None),
        }
    }

    /// The Vault servers that the administrator lists. Outside a controller there are none.
    pub async fn vault_instances(&self) -> Result<Vec<VaultInstance>, Error> {
        match &self.cluster {
            Some(cluster) => cluster.vault_instances().await,
            None => Ok(Vec::new()),
        }
    }

    /// `usual_audience` holds unless the account's annotations name others.
    pub async fn service_account_token(
        &self,
        account: &ServiceAccount,
        usual_audience: &str,
    ) -> Result<SecretText, Error> {
        let request = account.token_request(usual_audience, self.config())?;
        self.cluster
            .as_ref()
            .ok_or_else(|| Error::new("there is no service account"))?
            .token(request)
            .await
    }

    /// The message for a tenant who brought nothing for a service, or for a user who set none of
    /// its `variables`.
    pub fn no_credential(&self, entry: &str, variables: &str) -> Error {
        Error::new(if self.config().single_user {
            format!("no credential; set {variables}")
        } else {
            format!(
                "no credential; add {entry} to the Secret or set serviceAccountName (the controller's own identity needs --allow-ambient-credentials)"
            )
        })
    }

    /// Passes an address that is on one of a provider's `official` hosts, or that the administrator
    /// has listed.
    pub fn admit(&self, address: &str, official: &[&str]) -> Result<Url, Error> {
        let endpoint: Endpoint = address.parse()?;
        if endpoint.is_official(official)
            || self
                .config()
                .allowed
                .iter()
                .any(|allowed| allowed.covers(&endpoint))
        {
            return Ok(endpoint.url().clone());
        }
        let who = if self.config().single_user {
            "if you trust it, pass it"
        } else {
            "an administrator can list it"
        };
        let origin = endpoint.url().origin().ascii_serialization();
        Err(Error::new(format!(
            "the address {origin} is not allowed and was not called; {who} with --allow-endpoint"
        )))
    }

    /// As [`admit`](Self::admit), but an address from the process's own settings needs no listing.
    pub fn admit_unless(
        &self,
        trusted: bool,
        address: &str,
        official: &[&str],
    ) -> Result<Url, Error> {
        if trusted {
            address
                .parse()
                .map(|endpoint: Endpoint| endpoint.url().clone())
        } else {
            self.admit(address, official)
        }
    }

    /// A provider's address, unless the process's environment overrides it.
    pub fn endpoint(&self, variable: &str, default: &str) -> Result<Url, Error> {
        self.admit_unless(
            true,
            self.config().environment.get(variable).unwrap_or(default),
            &[],
        )
    }

    /// A client that trusts the system's certificate authorities, or only those in `authority`
    /// (PEM).
    pub fn client(&self, authority: Option<&str>) -> Result<Client, Error> {
        self.client_as(None, authority)
    }

    /// The same, for a client that shows a certificate. `identity` is its PEM, with the key.
    pub fn client_as(
        &self,
        identity: Option<&SecretText>,
        authority: Option<&str>,
    ) -> Result<Client, Error> {
        self.remote.clients.get(authority, identity)
    }

    /// Sends a request to an address that has been [admitted](Self::admit).
    pub async fn send(&self, request: RequestBuilder) -> Result<Reply, Error> {
        let (client, request) = request.build_split();
        let request = request.map_err(|_| http::unsendable())?;
        let origin = request.url().origin().ascii_serialization();
        self.call(&origin, || http::execute(&client, &request))
            .await
    }

    /// Makes a call within the deadline, and again after a pause if the service throttles it or has
    /// a passing fault.
    pub async fn call<T, Attempt: Future<Output = Result<T, Error>>>(
        &self,
        service: &str,
        attempt: impl Fn() -> Attempt,
    ) -> Result<T, Error> {
        self.remote
            .backoff
            .call(
                &self.namespace,
                service,
                self.config().deadline,
                self.retries,
                attempt,
            )
            .await
    }

    /// Whether a service was down for a call in this scope or in a clone of it.
    pub fn has_met_outage(&self) -> bool {
        self.has_met_outage.load(Ordering::Relaxed)
    }

    fn note(&self, error: &Error) {
        self.has_met_outage
            .fetch_or(error.is_outage, Ordering::Relaxed);
    }

    /// The only way to a cache entry, so every entry belongs to one namespace.
    fn cache_key(&self, kind: &str, parts: &[&str]) -> CacheKey {
        CacheKey::of(
            [&*self.namespace, kind]
                .into_iter()
                .chain(parts.iter().copied()),
        )
    }

    /// `credential` must tell apart any two identities that the service might treat differently,
    /// and the `Debug` form of `entry` any two wrapped keys.
    pub async fn cached_data_key(
        &self,
        credential: &[&str],
        entry: &impl Debug,
        unwrap: impl Future<Output = Result<SecretBytes, Error>>,
    ) -> Result<SecretBytes, Error> {
        let key = self.cache_key(&format!("{entry:?}"), credential);
        self.remote
            .cache
            .get_or_fetch(key, async { Ok((unwrap.await?, self.config().cache_time)) })
            .await
            .inspect_err(|error| self.note(error))
    }

    /// Runs `call` with a cached token. `login` gives a token and its lifetime, of which at most
    /// half is used. A token that the service refuses is dropped; if it came from the cache, it may
    /// have been revoked since, so the call is repeated with a new one.
    pub async fn with_login<T, Call: Future<Output = Result<T, Error>>>(
        &self,
        credential: &[&str],
        login: impl Future<Output = Result<(SecretText, Option<Duration>), Error>>,
        call: impl FnOnce(SecretText) -> Call + Clone,
    ) -> Result<T, Error> {
        let key = self.cache_key("login", credential);
        let has_logged_in = AtomicBool::new(false);
        let mut log_in = Box::pin(async {
            has_logged_in.store(true, Ordering::Relaxed);
            // Callers take a status for the answer to their own request, and 404 for a missing
            // secret.
            let (token, lifetime) = login.await.map_err(|mut error| {
                error.status = None;
                error.during("login")
            })?;
            let keep = lifetime
                .map_or(Duration::MAX, |lifetime| lifetime / 2)
                .min(self.config().cache_time);
            Ok((token.expose().as_bytes().into(), keep))
        });
        let mut is_repeated = false;
        loop {
            let token = self.remote.cache.get_or_fetch(key, &mut log_in).await;
            let token = token.inspect_err(|error| self.note(error))?;
            let outcome = call.clone()(SecretText::from_bytes_lossy(token.expose()))
                .await
                .inspect_err(|error| self.note(error));
            if !outcome.as_ref().is_err_and(Error::is_refusal) {
                return outcome;
            }
            self.remote.cache.remove(&key).await;
            if is_repeated || has_logged_in.load(Ordering::Relaxed) {
                return outcome;
            }
            is_repeated = true;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_listed_and_official_addresses_pass() {
        let allowed = vec![
            "https://vault.example:8200".parse().unwrap(),
            "https://cloud.example/keys".parse().unwrap(),
        ];
        let scope = Remote::new(Config {
            allowed,
            ..Config::default()
        })
        .scope("a", None);
        for (address, passes) in [
            ("https://VAULT.example:8200/", true),
            ("https://cloud.example/keys/v1", true),
            ("https://mine.vault.azure.net", true),
            ("http://vault.example:8200", false),
            ("https://vault.example", false),
            ("https://vault.example:8200@other.example", false),
            ("https://vault.example.other.example:8200", false),
            ("https://cloud.example/keystone", false),
            ("https://cloud.example/keys/../admin", false),
            ("https://cloud.example/keys/..%2fadmin", false),
            ("http://mine.vault.azure.net", false),
            ("https://mine.vault.azure.net:444", false),
            ("https://minevault.azure.net", false),
            ("https://other.example/#.vault.azure.net", false),
        ] {
            assert_eq!(
                scope.admit(address, &[".vault.azure.net"]).is_ok(),
                passes,
                "{address}"
            );
        }
    }
}
