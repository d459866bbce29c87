//! A tenant's keys and identity. They come from the object's own namespace, and from nowhere else.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use api::conditions::reason;
use async_trait::async_trait;
use k8s_openapi::api::authentication::v1::{TokenRequest, TokenRequestSpec};
use k8s_openapi::api::core::v1::{self as core, ConfigMap};
use kube::ResourceExt;
use sops::keys::{Credentials, KeyError, Keyring};
use sops::remote::{Cluster, Scope, ServiceAccount, Settings, VaultInstance};
use sops::{SecretBytes, SecretText, Value};

use crate::context::{Context, checked_name};
use crate::failure::{Failure, Outcome};
use crate::store::{Key, Kind};

/// The shortest that the API server issues.
const TOKEN_SECONDS: i64 = 600;

/// Parsed key Secrets, by name and resource version, weighed by their size.
pub(crate) struct KeyCache(moka::future::Cache<(Key, u64, bool), (Arc<Credentials>, u32)>);

impl Default for KeyCache {
    fn default() -> Self {
        let cache = moka::future::Cache::builder().max_capacity(4 << 20).weigher(|_, entry: &(_, u32)| entry.1);
        Self(cache.time_to_live(Duration::from_secs(300)).build())
    }
}

/// Where an object's keys are.
#[derive(Clone, Copy)]
pub(crate) struct KeySource<'a> {
    pub namespace: &'a str,
    pub secret: Option<&'a str>,
    pub service_account: Option<&'a str>,
}

impl KeySource<'_> {
    /// The tenant's Secret; the cluster-wide one only if the tenant names none.
    pub fn secret_key(&self, context: &Context) -> Option<Key> {
        let shared = || {
            context.options.sops_age_secret.as_deref().map(|name| Kind::Secret.key(&context.runtime_namespace, name))
        };
        self.secret.map(|name| Kind::Secret.key(self.namespace, name)).or_else(shared)
    }

    pub async fn keyring(&self, context: &Arc<Context>) -> Outcome<Keyring> {
        let account = self.service_account.or(context.options.default_decryption_service_account.as_deref());
        let scope = scope(context, self.namespace, account);
        let Some(key) = self.secret_key(context) else {
            let mut keyring = Credentials::default().keyring(&scope);
            keyring.note("no key Secret is named, and the controller has no --sops-age-secret".into());
            return Ok(keyring);
        };
        let is_shared = self.secret.is_none();
        let load = load_credentials(context, &key, is_shared);
        let (credentials, _) = match context.store.version(&key) {
            Some(version) => {
                let cached = context.keys.0.try_get_with((key.clone(), version, is_shared), Box::pin(load));
                cached.await.map_err(|failure| Failure::clone(&failure))?
            }
            None => load.await?,
        };
        Ok(credentials.keyring(&scope))
    }
}

async fn load_credentials(context: &Context, key: &Key, age_only: bool) -> Outcome<(Arc<Credentials>, u32)> {
    let missing = || {
        Failure::retry(
            reason::KEYS_INVALID,
            format!("{key} does not exist; create it with the keys, such as an age.agekey entry"),
        )
    };
    let mut entries = read_secret(context, key).await?.ok_or_else(missing)?;
    entries.retain(|name, _| !age_only || name.ends_with(".agekey"));
    let weight = entries.values().map(|content| content.expose().len() as u32).sum::<u32>() + 2048;
    let parse =
        move || Credentials::from_secret(entries.iter().map(|(name, content)| (name.as_str(), content.expose())));
    let parsed =
        tokio::task::spawn_blocking(parse).await.unwrap_or_else(|_| Err(KeyError::new("it could not be processed")));
    Ok((Arc::new(parsed.map_err(|error| Failure::retry(reason::KEYS_INVALID, format!("{key}: {error}")))?), weight))
}

pub(crate) async fn read_secret(context: &Context, key: &Key) -> Outcome<Option<BTreeMap<String, SecretBytes>>> {
    let secret = context.secrets(&key.namespace).get_opt(checked_name(&key.name)?).await?;
    Ok(secret.map(|secret| secret.data.into_iter().flatten().map(|(name, content)| (name, content.0.into())).collect()))
}

/// The `AVP_*` settings of `valuesReferences`.
pub(crate) async fn reference_settings(context: &Context, key: &Key) -> Outcome<Settings> {
    let missing = || {
        Failure::retry(
            reason::REFERENCE_FAILED,
            format!("{key} does not exist; create it with AVP_TYPE and its settings"),
        )
    };
    let entries = read_secret(context, key).await?.ok_or_else(missing)?;
    // A value made with `echo` ends in a line break, which is never part of a setting.
    let text = |content: &SecretBytes| {
        SecretText::from_bytes_lossy(content.expose()).expose().trim_end_matches(['\r', '\n']).into()
    };
    Ok(entries.iter().map(|(name, content)| (name.clone(), text(content))).collect())
}

pub(crate) fn scope(context: &Arc<Context>, namespace: &str, account: Option<&str>) -> Scope {
    let tenant =
        Tenant { context: context.clone(), namespace: namespace.to_owned(), account: account.map(str::to_owned) };
    context.remote.scope(namespace, Some(Arc::new(tenant)))
}

struct Tenant {
    context: Arc<Context>,
    namespace: String,
    account: Option<String>,
}

fn key_error(failure: impl Into<Failure>) -> KeyError {
    KeyError::new(failure.into().message)
}

#[async_trait]
impl Cluster for Tenant {
    async fn service_account(&self) -> Result<Option<ServiceAccount>, KeyError> {
        let Some(name) = &self.account else { return Ok(None) };
        let accounts = self.context.api::<core::ServiceAccount>(&self.namespace);
        let account = accounts.get(checked_name(name).map_err(key_error)?).await.map_err(key_error)?;
        Ok(Some(ServiceAccount {
            namespace: self.namespace.clone(),
            name: name.clone(),
            uid: account.uid().unwrap_or_default(),
            annotations: account.metadata.annotations.unwrap_or_default(),
        }))
    }

    async fn token(&self, audience: &str) -> Result<SecretText, KeyError> {
        let name = checked_name(self.account.as_deref().unwrap_or_default()).map_err(key_error)?;
        let spec = TokenRequestSpec {
            audiences: vec![audience.into()],
            expiration_seconds: Some(TOKEN_SECONDS),
            ..Default::default()
        };
        let (accounts, request) =
            (self.context.api::<core::ServiceAccount>(&self.namespace), TokenRequest { spec, ..Default::default() });
        let issued = accounts.create_token_request(name, &Default::default(), &request).await.map_err(key_error)?;
        Ok(issued.status.map(|status| status.token).unwrap_or_default().into())
    }

    async fn vault_instances(&self) -> Result<Vec<VaultInstance>, KeyError> {
        let Some(name) = &self.context.options.sops_vault_configmap else { return Ok(Vec::new()) };
        let config = self.context.api::<ConfigMap>(&self.context.runtime_namespace).get(name).await;
        let config = config.map_err(|error| key_error(error).during("--sops-vault-configmap"))?;
        let invalid = || {
            KeyError::new(format!(
                "ConfigMap {name} needs a config.yaml with `instances`, each an address and a loginPath"
            ))
        };
        let text = config.data.and_then(|mut data| data.remove("config.yaml")).ok_or_else(invalid)?;
        let config = sops::document::parse_plain_values(text.as_bytes()).map_err(|_| invalid())?;
        let read = |instance: &Value| {
            let field = |name: &str| instance.get(name)?.expose_str().map(str::to_owned);
            Some(VaultInstance { address: field("address")?, login_path: field("loginPath")? })
        };
        config
            .get("instances")
            .and_then(Value::as_list)
            .and_then(|instances| instances.iter().map(read).collect())
            .ok_or_else(invalid)
    }
}
