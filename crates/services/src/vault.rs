//! A Vault or OpenBao server, and the ways to log in to it.

use std::time::Duration;

use reqwest::{Method, RequestBuilder};
use serde::Deserialize;
use serde_json::{Value as Json, json};
use url::Url;

use crate::Error;
use crate::{Endpoint, Reply, Scope, ServiceAccount, VaultInstance, join_path};
use document::SecretText;

#[derive(Clone)]
pub struct Vault {
    scope: Scope,
    url: Url,
    /// As the administrator or the user spelled it, which is the audience of a service account's token.
    pub address: String,
    /// Where the administrator lists this server for Kubernetes login.
    pub login_path: Option<String>,
    /// It is the process's `VAULT_ADDR`.
    pub is_own: bool,
    pub namespace: Option<String>,
    /// PEM.
    pub authority: Option<String>,
}

pub enum Login {
    Token(SecretText),
    /// Any method that takes a fixed body, such as AppRole.
    Write {
        path: String,
        body: SecretText,
    },
    Kubernetes {
        path: String,
        role: String,
        account: ServiceAccount,
    },
}

/// The reply to a login, or to the renewal of a token.
#[derive(Deserialize)]
pub struct AuthReply {
    pub auth: Auth,
}

#[derive(Deserialize)]
pub struct Auth {
    pub client_token: SecretText,
    /// Seconds; 0 for a token without an end.
    #[serde(default)]
    pub lease_duration: u64,
}

/// The reply to a read, or to the renewal of a lease.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct SecretReply {
    /// Empty unless the secret is leased.
    pub lease_id: String,
    pub lease_duration: i64,
    pub renewable: bool,
    pub data: Json,
}

/// The reply to `auth/token/lookup-self`.
#[derive(Default, Deserialize)]
pub struct TokenReply {
    pub data: TokenTimes,
}

/// In seconds.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct TokenTimes {
    /// What is left; 0 for a token without an end.
    pub ttl: i64,
    pub creation_ttl: Option<i64>,
    /// A `batch` token cannot be renewed.
    #[serde(rename = "type")]
    pub type_: String,
}

impl Login {
    pub fn fingerprint(&self) -> SecretText {
        match self {
            Self::Token(token) => format!("token {}", token.expose()).into(),
            Self::Write { path, body } => format!("write {path:?} {}", body.expose()).into(),
            Self::Kubernetes { path, role, account } => {
                format!("account {path:?} {role:?} {}", account.fingerprint()).into()
            }
        }
    }
}

impl Vault {
    /// Refuses an address that is neither listed nor `trusted`. The namespace and CA default to the process's.
    pub async fn at(scope: &Scope, address: &str, trusted: bool) -> Result<Self, Error> {
        let endpoint = address.parse::<Endpoint>()?;
        let environment = &scope.config().environment;
        let is_same = |other: &str| other.parse::<Endpoint>().is_ok_and(|o| o.covers(&endpoint) && endpoint.covers(&o));
        let instances = scope.vault_instances().await?;
        let listed: Option<VaultInstance> = instances.into_iter().find(|instance| is_same(&instance.address));
        let is_own = scope.ambient().and_then(|own| own.get("VAULT_ADDR")).is_some_and(is_same);
        Ok(Self {
            url: scope.admit_unless(trusted || is_own || listed.is_some(), address, &[])?,
            scope: scope.clone(),
            is_own,
            address: listed.as_ref().map_or(address, |instance| &instance.address).to_owned(),
            login_path: listed.map(|instance| instance.login_path),
            namespace: environment.get("VAULT_NAMESPACE").map(str::to_owned),
            authority: environment
                .get("VAULT_CACERT_BYTES")
                .map(str::to_owned)
                .or(environment.file("VAULT_CACERT")?.map(|pem| pem.expose().to_owned())),
        })
    }

    /// For a tenant whose key Secret has no token: its service account, or else the process's own token.
    pub async fn login_without_token(&self) -> Result<Login, Error> {
        let Some(account) = self.scope.service_account().await? else {
            return match ambient_token(&self.scope) {
                // Another allowed server may be a tenant's.
                Some(token) if self.is_own || self.scope.config().single_user => Ok(Login::Token(token)),
                Some(_) => Err(Error::new("no credential; this server's own token is sent only to its VAULT_ADDR")),
                None => Err(self.scope.no_credential("sops.vault-token", "VAULT_TOKEN")),
            };
        };
        let unlisted =
            "no credential; add sops.vault-token to the Secret, or list this address in --sops-vault-configmap";
        let path = self.login_path.clone().ok_or_else(|| Error::new(unlisted))?;
        Ok(Login::Kubernetes { path, role: format!("{}_{}", account.namespace, account.name), account })
    }

    /// The parts of a cache key that name this server.
    pub fn identity<'a>(&'a self, credential: &'a SecretText) -> [&'a str; 4] {
        let namespace = self.namespace.as_deref();
        let authority = self.authority.as_deref();
        [self.url.as_str(), namespace.unwrap_or_default(), authority.unwrap_or_default(), credential.expose()]
    }

    pub fn request(&self, method: Method, path: &str, token: Option<&SecretText>) -> Result<RequestBuilder, Error> {
        let url = join_path(&self.url, &format!("v1/{}", path.trim_start_matches('/')))?;
        let mut request =
            self.scope.client(self.authority.as_deref())?.request(method, url).header("X-Vault-Request", "true");
        if let Some(namespace) = &self.namespace {
            request = request.header("X-Vault-Namespace", namespace);
        }
        if let Some(token) = token {
            request = request.header("X-Vault-Token", token.expose());
        }
        Ok(request)
    }

    pub async fn write(&self, path: &str, token: Option<&SecretText>, body: &Json) -> Result<Reply, Error> {
        self.scope.send(self.request(Method::POST, path, token)?.json(body)).await
    }

    /// Runs `call` with a token. Key services and secret references share the cached logins.
    pub async fn with_token<T, Call: Future<Output = Result<T, Error>>>(
        &self,
        login: &Login,
        call: impl FnOnce(SecretText) -> Call,
    ) -> Result<T, Error> {
        self.scope.with_login(&self.identity(&login.fingerprint()), self.log_in(login), call).await
    }

    async fn log_in(&self, login: &Login) -> Result<(SecretText, Option<Duration>), Error> {
        let reply = match login {
            Login::Token(token) => return Ok((token.clone(), None)),
            Login::Write { path, body } => {
                self.scope.send(self.request(Method::POST, path, None)?.body(body.expose().to_owned())).await?
            }
            Login::Kubernetes { path, role, .. } => {
                let jwt = self.scope.service_account_token(&self.address).await?;
                let reply = self.write(path, None, &json!({"role": role, "jwt": jwt.expose()})).await;
                reply.map_err(|error| error.during(&format!("role {role}")))?
            }
        };
        let auth = reply.parse::<AuthReply>()?.auth;
        let lifetime = (auth.lease_duration > 0).then(|| Duration::from_secs(auth.lease_duration));
        Ok((auth.client_token, lifetime))
    }
}

/// The user's token, where the `vault` command keeps it.
pub fn ambient_token(scope: &Scope) -> Option<SecretText> {
    let environment = scope.ambient()?;
    environment.get("VAULT_TOKEN").map(SecretText::from).or_else(|| {
        let saved =
            SecretText::from(std::fs::read_to_string(format!("{}/.vault-token", environment.get("HOME")?)).ok()?);
        Some(saved.expose().trim().into())
    })
}
