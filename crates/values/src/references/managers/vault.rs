//! Vault's KV engines, and any engine that answers a read with a lease.

use async_trait::async_trait;
use document::{SecretText, Value};
use reqwest::Method;
use serde_json::Value as Json;
use services::vault::{
    Login, SecretReply, TokenReply, TokenTimes, Vault, authority_in, keep_token,
};
use services::{CacheKey, KV2_PATH_WARNING, Scope, Settings};

use super::backend::{Backend, Fields, fields_of};
use crate::references::Address;
use crate::references::lease::{Lease, Leases, half_time, now};

pub(crate) struct VaultSecrets {
    pub scope: Scope,
    pub settings: Settings,
}

impl VaultSecrets {
    async fn server(&self) -> Result<Vault, services::Error> {
        let settings = &self.settings;
        let mut vault = Vault::at(
            &self.scope,
            settings.require("VAULT_ADDR")?,
            settings.trusted,
        )
        .await?;
        vault.namespace = settings
            .get("VAULT_NAMESPACE")
            .map(str::to_owned)
            .or(vault.namespace);
        vault.authority = authority_in(settings)?.or(vault.authority);
        vault.note_ignored(settings);
        if !settings.trusted {
            vault.withhold_client_certificate();
        }
        Ok(vault)
    }
}

/// KV 2 serves a secret only under `MOUNT/data/`.
fn with_path_hint(error: services::Error, path: &str, is_kv2: bool) -> services::Error {
    const HINT: &str = "a KV 2 path has data/ after its mount, as in secret/data/shop";
    if error.to_string().contains(KV2_PATH_WARNING) {
        // Without its status, it is not taken for a missing secret.
        return services::Error::new(HINT);
    }
    // A policy for the right path does not cover the wrong one.
    if is_kv2 && error.status == Some(403) && !path.contains("/data/") {
        return error.with_hint(HINT);
    }
    error
}

async fn look_up_token(vault: &Vault, token: &SecretText) -> Result<TokenTimes, services::Error> {
    let request = vault.request(Method::GET, "auth/token/lookup-self", Some(token))?;
    Ok(vault.send(request).await?.parse::<TokenReply>()?.data)
}

fn to_fields(data: &Json) -> Result<Fields, services::Error> {
    match Value::from(data) {
        Value::Map(map) => Ok(fields_of(map)),
        _ => Err(services::Error::new(
            "it holds no data: the version is deleted, or AVP_KV_VERSION does not fit (KV 2 paths have /data/)",
        )),
    }
}

#[async_trait]
impl Backend for VaultSecrets {
    fn unit(&self, address: &Address) -> Address {
        Address {
            path: address.path.trim_matches('/').to_owned(),
            key: String::new(),
            version: address.version.clone(),
        }
    }

    async fn read(&self, unit: &Address, leases: &mut Leases) -> Result<Fields, services::Error> {
        let is_kv2 = match self.settings.get("AVP_KV_VERSION").unwrap_or("2") {
            version @ ("1" | "2") => version == "2",
            _ => return Err(services::Error::new("AVP_KV_VERSION must be 1 or 2")),
        };
        let vault = &self.server().await?;
        let login = vault.login_from(&self.settings).await?;
        let origin = CacheKey::of(vault.identity(&login.fingerprint())).to_hex();
        let in_format_2 = CacheKey::of(vault.identity(&login.fingerprint_in_format_2())).to_hex();
        for lease in leases
            .0
            .iter_mut()
            .filter(|lease| lease.origin == in_format_2)
        {
            lease.origin.clone_from(&origin);
        }
        if let Some(held) = leases
            .0
            .iter_mut()
            .find(|held| !held.spent && held.origin == origin && held.path == unit.path)
        {
            held.in_use = true;
            return to_fields(&serde_json::from_str(held.data.expose()).unwrap_or_default());
        }

        let version = match &unit.version {
            Some(version) if is_kv2 => vec![("version", version)],
            _ => Vec::new(),
        };
        let read = vault.with_token(&login, |token| async move {
            let reply = vault
                .send(
                    vault
                        .request(Method::GET, &unit.path, Some(&token))?
                        .query(&version),
                )
                .await?;
            Ok((reply.parse::<SecretReply>()?, token))
        });
        let (reply, token) = read
            .await
            .map_err(|error| with_path_hint(error, &unit.path, is_kv2))?;
        // Vault's default policy lets every token read itself. In a shared sidecar, it is not the
        // author's to have.
        if reply.data["id"] == token.expose() {
            return Err(services::Error::new(
                "this path gives the login's own token, which is never a value",
            ));
        }
        if reply.lease_id.is_empty() {
            // Other engines, such as KV 1 and static credentials, may be read beside KV 2.
            let is_versioned = is_kv2
                && (unit.path.contains("/data/") || reply.data["metadata"]["version"].is_number());
            return to_fields(if is_versioned {
                &reply.data["data"]
            } else {
                &reply.data
            });
        }
        let lifetime = reply.lease_duration.max(1);
        let token_times = match keep_token(&token) {
            Some(of_login) => Some(of_login),
            None => look_up_token(vault, &token).await.ok(),
        };
        let token_left = token_times
            .as_ref()
            .map(|times| times.ttl)
            .filter(|seconds| *seconds > 0);
        let is_batch = token_times
            .as_ref()
            .is_some_and(|times| times.type_ == "batch");
        let token_renew_at = match &token_times {
            // Renewing it tells how long it lasts.
            None => Some(now() + 1),
            Some(_) if is_batch => None,
            Some(_) => token_left.map(half_time),
        };
        let token_lifetime = token_left.and(token_times.and_then(|times| times.creation_ttl));
        leases.0.push(Lease {
            path: unit.path.clone(),
            origin,
            id: reply.lease_id,
            address: vault.address.clone(),
            namespace: vault.namespace.clone(),
            authority: vault.authority.clone(),
            token,
            token_lifetime: if matches!(login, Login::Token(_)) {
                None
            } else {
                token_lifetime
            },
            token_renew_at,
            data: reply.data.to_string().into(),
            lifetime,
            renewable: reply.renewable,
            renew_at: half_time(lifetime),
            expires_at: now() + lifetime,
            spent: false,
            in_use: true,
        });
        to_fields(&reply.data)
    }
}
