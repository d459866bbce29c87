//! A tenant's keys and identity. They come from the object's own namespace, and from nowhere else.

use std::sync::Arc;
use std::time::Duration;

use api::conditions::Reason;
use async_trait::async_trait;
use document::{SecretBytes, SecretText, Value};
use k8s_openapi::api::authentication::v1::{TokenRequest, TokenRequestSpec};
use k8s_openapi::api::core::v1::{self as core, ConfigMap};
use kube::ResourceExt;
use moka::future::Cache;
use services::{Cluster, Remote, Scope, ServiceAccount, Settings, VaultInstance};
use sops::keys::{Credentials, Keyring};

use super::kubernetes::names::checked_name;
use super::secrets::read_secret;
use super::{Failure, Key, Kind, Outcome, Runtime};

const CACHE_BYTES: u64 = 4 << 20;
const CACHE_TIME: Duration = Duration::from_secs(300);

/// Where an object's keys are.
#[derive(Clone, Copy)]
pub(crate) struct KeySource<'a> {
    pub namespace: &'a str,
    pub secret: Option<&'a str>,
    pub service_account: Option<&'a str>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct KeySecret {
    key: Key,
    version: Option<u64>,
    /// It is the cluster-wide one, of which only some keys count.
    is_shared: bool,
}

#[derive(Clone)]
struct ParsedKeys {
    credentials: Arc<Credentials>,
    bytes: u32,
}

pub(crate) struct Tenants {
    runtime: Arc<Runtime>,
    remote: Arc<Remote>,
    parsed_keys: Cache<KeySecret, ParsedKeys>,
}

impl Tenants {
    pub fn new(runtime: Arc<Runtime>) -> Self {
        let cache = Cache::builder()
            .max_capacity(CACHE_BYTES)
            .weigher(|_, keys: &ParsedKeys| keys.bytes);
        let parsed_keys = cache.time_to_live(CACHE_TIME).build();
        Self {
            remote: Remote::new(runtime.options.key_services.clone()),
            parsed_keys,
            runtime,
        }
    }

    /// The tenant's Secret; the cluster-wide one only if the tenant names none.
    pub fn key_secret(&self, source: KeySource<'_>) -> Option<Key> {
        match (source.secret, &self.runtime.options.sops_age_secret) {
            (Some(own), _) => Some(Kind::SECRET.key(source.namespace, own)),
            (None, Some(shared)) => Some(Kind::SECRET.key(&self.runtime.namespace, shared)),
            (None, None) => None,
        }
    }

    /// Whom the key services take the object for.
    pub fn decryption_scope(&self, source: KeySource<'_>) -> Scope {
        let account = source.service_account.or(self
            .runtime
            .options
            .default_decryption_service_account
            .as_deref());
        self.scope(source.namespace, account)
    }

    pub async fn keyring(&self, source: KeySource<'_>, scope: &Scope) -> Outcome<Keyring> {
        let Some(key) = self.key_secret(source) else {
            let mut keyring = Credentials::default().keyring(scope);
            keyring
                .note("no key Secret is named, and the controller has no --sops-age-secret".into());
            return Ok(keyring);
        };
        let secret = KeySecret {
            version: self.runtime.store.version(&key),
            is_shared: source.secret.is_none(),
            key,
        };
        let load = Box::pin(self.load_keys(&secret));
        let keys = if secret.version.is_some() {
            self.parsed_keys
                .try_get_with(secret.clone(), load)
                .await
                .map_err(|failure| Failure::clone(&failure))?
        } else {
            load.await?
        };
        Ok(keys.credentials.keyring(scope))
    }

    async fn load_keys(&self, secret: &KeySecret) -> Outcome<ParsedKeys> {
        let key = &secret.key;
        let Some(mut entries) = read_secret(&self.runtime, key).await? else {
            let message = format!(
                "{key} does not exist; create it with the keys, such as an age.agekey entry"
            );
            return Err(Failure::retry(Reason::KeysInvalid, message));
        };
        if secret.is_shared {
            // Flux takes only the age keys of this Secret, so a PGP key beside them may be meant
            // for one Kustomization.
            let has_age_key = entries.keys().any(|name| name.ends_with(".agekey"));
            let pgp_ending = if has_age_key { ".shared.asc" } else { ".asc" };
            entries.retain(|name, _| name.ends_with(".agekey") || name.ends_with(pgp_ending));
        }
        let bytes = entries
            .values()
            .map(|content| content.expose().len() as u32)
            .sum::<u32>()
            + 2048;
        let parse = move || {
            Credentials::from_secret(
                entries
                    .iter()
                    .map(|(name, content)| (name.as_str(), content.expose())),
            )
        };
        let parsed = sops::compute(parse)
            .await
            .unwrap_or_else(|| Err(services::Error::new("it could not be processed")));
        let credentials = parsed
            .map_err(|error| Failure::retry(Reason::KeysInvalid, format!("{key}: {error}")))?;
        Ok(ParsedKeys {
            credentials: Arc::new(credentials),
            bytes,
        })
    }

    /// The `AVP_*` settings of `valuesReferences`.
    pub async fn reference_settings(&self, key: &Key) -> Outcome<Settings> {
        let Some(entries) = read_secret(&self.runtime, key).await? else {
            let message = format!("{key} does not exist; create it with AVP_TYPE and its settings");
            return Err(Failure::retry(Reason::ReferenceFailed, message));
        };
        // A value made with `echo` ends in a line break, which is never part of a setting.
        let text = |content: &SecretBytes| {
            SecretText::from_bytes_lossy(content.expose())
                .expose()
                .trim_end_matches(['\r', '\n'])
                .into()
        };
        Ok(entries
            .iter()
            .map(|(name, content)| (name.clone(), text(content)))
            .collect())
    }

    pub fn scope(&self, namespace: &str, account: Option<&str>) -> Scope {
        let tenant = Tenant {
            runtime: self.runtime.clone(),
            namespace: namespace.to_owned(),
            account: account.map(str::to_owned),
        };
        self.remote.scope(namespace, Some(Arc::new(tenant)))
    }
}

struct Tenant {
    runtime: Arc<Runtime>,
    namespace: String,
    account: Option<String>,
}

fn service_error(failure: impl Into<Failure>) -> services::Error {
    services::Error::new(failure.into().message())
}

#[async_trait]
impl Cluster for Tenant {
    async fn service_account(&self) -> Result<Option<ServiceAccount>, services::Error> {
        let Some(name) = &self.account else {
            return Ok(None);
        };
        let accounts = self.runtime.api::<core::ServiceAccount>(&self.namespace);
        let account = accounts
            .get(checked_name(name).map_err(service_error)?)
            .await
            .map_err(service_error)?;
        let uid = account.uid().unwrap_or_default();
        let annotations = account.metadata.annotations.unwrap_or_default();
        ServiceAccount::new(self.namespace.clone(), name.clone(), uid, annotations).map(Some)
    }

    async fn token(&self, wanted: services::TokenRequest) -> Result<SecretText, services::Error> {
        let name =
            checked_name(self.account.as_deref().unwrap_or_default()).map_err(service_error)?;
        let spec = TokenRequestSpec {
            audiences: wanted.audiences,
            expiration_seconds: Some(wanted.seconds),
            ..Default::default()
        };
        let accounts = self.runtime.api::<core::ServiceAccount>(&self.namespace);
        let request = TokenRequest {
            spec,
            ..Default::default()
        };
        let issued = accounts
            .create_token_request(name, &Default::default(), &request)
            .await
            .map_err(service_error)?;
        Ok(issued
            .status
            .map(|status| status.token)
            .unwrap_or_default()
            .into())
    }

    async fn vault_instances(&self) -> Result<Vec<VaultInstance>, services::Error> {
        let Some(name) = &self.runtime.options.sops_vault_configmap else {
            return Ok(Vec::new());
        };
        let config = self
            .runtime
            .api::<ConfigMap>(&self.runtime.namespace)
            .get(name)
            .await;
        let config =
            config.map_err(|error| service_error(error).during("--sops-vault-configmap"))?;
        let invalid = || {
            services::Error::new(format!(
                "ConfigMap {name} needs a config.yaml with `instances`, each an address and a loginPath"
            ))
        };
        let text = config
            .data
            .and_then(|mut data| data.remove("config.yaml"))
            .ok_or_else(invalid)?;
        let config = document::parse_plain_values(text.as_bytes()).map_err(|_| invalid())?;
        let read = |instance: &Value| {
            let field = |name: &str| instance.get(name)?.expose_str().map(str::to_owned);
            Some(VaultInstance {
                address: field("address")?,
                login_path: field("loginPath")?,
            })
        };
        config
            .get("instances")
            .and_then(Value::as_list)
            .and_then(|instances| instances.iter().map(read).collect())
            .ok_or_else(invalid)
    }
}
