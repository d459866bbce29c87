//! Vault's KV engines, and any engine that answers a read with a lease.

use async_trait::async_trait;
use reqwest::Method;
use serde_json::{Value as Json, json};
use sops::keys::KeyError;
use sops::remote::vault::{Login, Vault, ambient_token};
use sops::remote::{CacheKey, Scope, Settings};
use sops::{Map, SecretText, Value};

use super::lease::{Lease, Leases, now};
use super::{Address, Backend};

const POD_TOKEN_FILE: &str = "/var/run/secrets/kubernetes.io/serviceaccount/token";

pub(super) struct VaultSecrets {
    pub scope: Scope,
    pub settings: Settings,
}

impl VaultSecrets {
    async fn server(&self) -> Result<Vault, KeyError> {
        let settings = &self.settings;
        let mut vault = Vault::at(&self.scope, settings.require("VAULT_ADDR")?, settings.trusted).await?;
        vault.namespace = settings.get("VAULT_NAMESPACE").map(str::to_owned).or(vault.namespace);
        let from_file = settings.file("VAULT_CACERT")?.map(|pem| pem.expose().to_owned());
        vault.authority = settings.get("VAULT_CACERT_BYTES").map(str::to_owned).or(from_file).or(vault.authority);
        Ok(vault)
    }

    async fn login(&self, vault: &Vault) -> Result<Login, KeyError> {
        let settings = &self.settings;
        let mount = |default: &str| settings.get("AVP_MOUNT_PATH").unwrap_or(default).trim_matches('/').to_owned();
        let write = |path: String, body: Json| Ok(Login::Write { path, body: body.to_string().into() });
        match settings.get("AVP_AUTH_TYPE").unwrap_or("token") {
            "token" => {
                match ambient_token(&self.scope).filter(|_| settings.trusted && settings.get("VAULT_TOKEN").is_none()) {
                    Some(saved) => Ok(Login::Token(saved)),
                    None => Ok(Login::Token(settings.require("VAULT_TOKEN")?.into())),
                }
            }
            "approle" => write(
                format!("{}/login", mount("auth/approle")),
                json!({"role_id": settings.require("AVP_ROLE_ID")?, "secret_id": settings.require("AVP_SECRET_ID")?}),
            ),
            "userpass" => write(
                format!("{}/login/{}", mount("auth/userpass"), settings.require("AVP_USERNAME")?),
                json!({"password": settings.require("AVP_PASSWORD")?}),
            ),
            "github" => write(
                format!("{}/login", mount("auth/github")),
                json!({"token": settings.require("AVP_GITHUB_TOKEN")?}),
            ),
            "k8s" => {
                let named = settings.get("AVP_K8S_MOUNT_PATH").or(settings.get("AVP_MOUNT_PATH"));
                let path = named.map(|mount| format!("{}/login", mount.trim_matches('/'))).or(vault.login_path.clone());
                let (path, role) =
                    (path.unwrap_or("auth/kubernetes/login".into()), settings.require("AVP_K8S_ROLE")?.to_owned());
                let from_file = settings.file("AVP_K8S_TOKEN_PATH")?;
                if let (None, Some(account)) = (&from_file, self.scope.service_account().await?) {
                    return Ok(Login::Kubernetes { path, role, account });
                }
                let pod_token = || settings.trusted.then(|| std::fs::read_to_string(POD_TOKEN_FILE).ok()).flatten();
                let jwt = from_file.or_else(|| pod_token().map(SecretText::from));
                let jwt = jwt.ok_or_else(|| KeyError::new("k8s login needs valuesReferences.serviceAccountName, or outside a controller AVP_K8S_TOKEN_PATH"))?;
                write(path, json!({"role": role, "jwt": jwt.expose()}))
            }
            _ => Err(KeyError::new("AVP_AUTH_TYPE must be token, approle, k8s, userpass or github")),
        }
    }
}

fn to_map(data: &Json) -> Result<Map, KeyError> {
    match Value::from(data) {
        Value::Map(map) => Ok(map),
        _ => Err(KeyError::new(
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

    async fn read(&self, unit: &Address, leases: &mut Leases) -> Result<Map, KeyError> {
        let is_kv2 = match self.settings.get("AVP_KV_VERSION").unwrap_or("2") {
            version @ ("1" | "2") => version == "2",
            _ => return Err(KeyError::new("AVP_KV_VERSION must be 1 or 2")),
        };
        let vault = &self.server().await?;
        let login = self.login(vault).await?;
        let origin = CacheKey::of(vault.identity(&login.fingerprint())).to_hex();
        if let Some(held) =
            leases.0.iter_mut().find(|held| !held.spent && held.origin == origin && held.path == unit.path)
        {
            held.in_use = true;
            return to_map(&serde_json::from_str(held.data.expose()).unwrap_or_default());
        }

        let version: Vec<_> = unit.version.iter().filter(|_| is_kv2).map(|version| ("version", version)).collect();
        let read = vault.with_token(&login, |token| async move {
            let reply = self.scope.send(vault.request(Method::GET, &unit.path, Some(&token))?.query(&version)).await?;
            Ok((reply.json()?, token))
        });
        let (reply, token) = read.await?;
        // Vault's default policy lets every token read itself. In a shared sidecar, it is not the author's to have.
        if reply["data"]["id"] == token.expose() {
            return Err(KeyError::new("this path gives the login's own token, which is never a value"));
        }
        let Some(id) = reply["lease_id"].as_str().filter(|id| !id.is_empty()) else {
            return to_map(if is_kv2 { &reply["data"]["data"] } else { &reply["data"] });
        };
        let lifetime = reply["lease_duration"].as_i64().unwrap_or_default().max(1);
        let own = async {
            self.scope.send(vault.request(Method::GET, "auth/token/lookup-self", Some(&token))?).await?.json()
        };
        let own = own.await.unwrap_or_default();
        let token_left = own["data"]["ttl"].as_i64().filter(|seconds| *seconds > 0);
        leases.0.push(Lease {
            path: unit.path.clone(),
            origin,
            id: id.to_owned(),
            address: vault.address.clone(),
            namespace: vault.namespace.clone(),
            authority: vault.authority.clone(),
            token,
            token_lifetime: token_left
                .and(own["data"]["creation_ttl"].as_i64())
                .filter(|_| !matches!(login, Login::Token(_))),
            token_renew_at: token_left.map(half_time),
            data: reply["data"].to_string().into(),
            lifetime,
            renewable: reply["renewable"] == true,
            renew_at: half_time(lifetime),
            expires_at: now() + lifetime,
            spent: false,
            in_use: true,
        });
        to_map(&reply["data"])
    }
}

/// Renewal comes at half time, which leaves the other half for an upgrade if it fails.
fn half_time(lifetime: i64) -> i64 {
    now() + (lifetime / 2).max(1)
}

impl Lease {
    /// The stored address is checked again: the Secret that holds it is in the tenant's namespace.
    async fn server(&self, scope: &Scope) -> Result<Vault, KeyError> {
        let mut vault = Vault::at(scope, &self.address, false).await?;
        (vault.namespace, vault.authority) = (self.namespace.clone(), self.authority.clone());
        Ok(vault)
    }

    pub(super) async fn renew_token(&mut self, scope: &Scope) -> Result<(), KeyError> {
        let reply = self.server(scope).await?.write("auth/token/renew-self", Some(&self.token), &json!({})).await?;
        let granted = reply.json()?["auth"]["lease_duration"].as_i64().unwrap_or_default();
        let is_last = self.token_lifetime.is_some_and(|full| granted < full);
        self.spent |= is_last;
        self.token_renew_at = (granted > 0 && !is_last).then(|| half_time(granted));
        Ok(())
    }

    pub(super) async fn renew(&mut self, scope: &Scope) -> Result<(), KeyError> {
        let vault = self.server(scope).await?;
        let request = json!({"lease_id": self.id, "increment": self.lifetime});
        let reply = vault.write("sys/leases/renew", Some(&self.token), &request).await?;
        let granted = reply.json()?["lease_duration"].as_i64().unwrap_or_default();
        // Less than was asked for means that the maximum lifetime is near.
        self.spent = granted < self.lifetime;
        (self.renew_at, self.expires_at) = (half_time(granted), now() + granted);
        Ok(())
    }

    pub(super) async fn revoke(&self, scope: &Scope) -> Result<(), KeyError> {
        let path = format!("sys/leases/revoke/{}", self.id);
        self.server(scope).await?.write(&path, Some(&self.token), &json!({"sync": true})).await.map(drop)
    }
}
