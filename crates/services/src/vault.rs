//! A Vault or OpenBao server, and the ways to log in to it.

use std::time::Duration;

use reqwest::{Method, RequestBuilder};
use serde_json::{Value as Json, json};
use url::Url;

use super::{Endpoint, Reply, Scope, ServiceAccount, VaultInstance, join_path};
use crate::SecretText;
use crate::keys::KeyError;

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
    pub async fn at(scope: &Scope, address: &str, trusted: bool) -> Result<Self, KeyError> {
        let (endpoint, environment) = (address.parse::<Endpoint>()?, &scope.config().environment);
        let is_same = |other: &str| other.parse::<Endpoint>().is_ok_and(|o| o.covers(&endpoint) && endpoint.covers(&o));
        let instances = match &scope.cluster {
            Some(cluster) => cluster.vault_instances().await?,
            None => Vec::new(),
        };
        let listed: Option<VaultInstance> = instances.into_iter().find(|instance| is_same(&instance.address));
        let is_own = scope.ambient().and_then(|own| own.get("VAULT_ADDR")).is_some_and(is_same);
        Ok(Self {
            url: scope.admit_unless(trusted || is_own || listed.is_some(), address, &[])?,
            scope: scope.clone(),
            is_own,
            address: listed.as_ref().map_or(address, |instance| &instance.address).to_owned(),
            login_path: listed.map(|instance| instance.login_path),
            namespace: environment.get("VAULT_NAMESPACE").map(str::to_owned),
            authority: environment.file("VAULT_CACERT")?.map(|pem| pem.expose().to_owned()),
        })
    }

    /// The parts of a cache key that name this server.
    pub fn identity<'a>(&'a self, credential: &'a SecretText) -> [&'a str; 4] {
        let (namespace, authority) = (self.namespace.as_deref(), self.authority.as_deref());
        [self.url.as_str(), namespace.unwrap_or_default(), authority.unwrap_or_default(), credential.expose()]
    }

    pub fn request(&self, method: Method, path: &str, token: Option<&SecretText>) -> Result<RequestBuilder, KeyError> {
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

    pub async fn write(&self, path: &str, token: Option<&SecretText>, body: &Json) -> Result<Reply, KeyError> {
        self.scope.send(self.request(Method::POST, path, token)?.json(body)).await
    }

    /// Runs `call` with a token. Key services and secret references share the cached logins.
    pub async fn with_token<T, Call: Future<Output = Result<T, KeyError>>>(
        &self,
        login: &Login,
        call: impl FnOnce(SecretText) -> Call,
    ) -> Result<T, KeyError> {
        self.scope.with_login(&self.identity(&login.fingerprint()), self.log_in(login), call).await
    }

    async fn log_in(&self, login: &Login) -> Result<(SecretText, Option<Duration>), KeyError> {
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
        let seconds = reply.json()?["auth"]["lease_duration"].as_u64().filter(|seconds| *seconds > 0);
        Ok((reply.text_at("/auth/client_token")?, seconds.map(Duration::from_secs)))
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
