//! A Vault or OpenBao server, and the ways to log in to it.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use document::SecretText;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value as Json, json};
use url::Url;

use super::lockout;
use super::login::Login;
use super::replies::AuthReply;
use super::tokens::Issued;
use crate::transport::http;
use crate::{CacheKey, Endpoint, Error, Reply, Scope, Settings, VaultInstance, join_path};

/// With each of these, Vault's own client would connect or ask in another way.
const IGNORED_VARIABLES: [&str; 10] = [
    "VAULT_AGENT_ADDR",
    "VAULT_CAPATH",
    "VAULT_HEADERS",
    "VAULT_HTTP_PROXY",
    "VAULT_MFA",
    "VAULT_PROXY_ADDR",
    "VAULT_SKIP_VERIFY",
    "VAULT_SRV_LOOKUP",
    "VAULT_TLS_SERVER_NAME",
    "VAULT_WRAP_TTL",
];

#[derive(Clone)]
pub struct Vault {
    pub(super) scope: Scope,
    url: Url,
    /// As the administrator or the user spelled it, which is the audience of a service account's
    /// token.
    pub address: String,
    /// Where the administrator lists this server for Kubernetes login.
    pub login_path: Option<String>,
    /// It is the process's `VAULT_ADDR`.
    pub is_own: bool,
    pub namespace: Option<String>,
    /// PEM.
    pub authority: Option<String>,
    /// A certificate and its key, as PEM.
    client_certificate: Option<SecretText>,
    /// Those of [`IGNORED_VARIABLES`] that are set.
    ignored_variables: BTreeSet<&'static str>,
}

impl Vault {
    /// Refuses an address that is neither listed nor `trusted`. The namespace and CA default to the
    /// process's.
    pub async fn at(scope: &Scope, address: &str, trusted: bool) -> Result<Self, Error> {
        let endpoint = address.parse::<Endpoint>()?;
        let environment = &scope.config().environment;
        let is_same = |other: &str| {
            other
                .parse::<Endpoint>()
                .is_ok_and(|o| o.covers(&endpoint) && endpoint.covers(&o))
        };
        let instances = scope.vault_instances().await?;
        let listed: Option<VaultInstance> = instances
            .into_iter()
            .find(|instance| is_same(&instance.address));
        let is_own = scope
            .ambient()
            .and_then(|own| own.get("VAULT_ADDR"))
            .is_some_and(is_same);
        // It is an identity too: Vault's `cert` method logs in with it.
        let may_show_certificate = is_own || scope.config().single_user;
        let mut vault = Self {
            ignored_variables: BTreeSet::new(),
            client_certificate: if may_show_certificate {
                client_certificate(environment)?
            } else {
                None
            },
            url: scope.admit_unless(trusted || is_own || listed.is_some(), address, &[])?,
            scope: scope.with_retries(
                environment
                    .get("VAULT_MAX_RETRIES")
                    .and_then(|count| count.parse().ok()),
            ),
            is_own,
            address: listed
                .as_ref()
                .map_or(address, |instance| &instance.address)
                .to_owned(),
            login_path: listed.map(|instance| instance.login_path),
            namespace: environment.get("VAULT_NAMESPACE").map(str::to_owned),
            authority: authority_in(environment)?,
        };
        vault.note_ignored(environment);
        Ok(vault)
    }

    /// Has a failure name the variables among these that we do not read.
    pub fn note_ignored(&mut self, settings: &Settings) {
        let is_set = |name: &&str| settings.get(name).is_some();
        self.ignored_variables
            .extend(IGNORED_VARIABLES.into_iter().filter(is_set));
    }

    /// For a tenant that chooses the login's path, and so could choose the method that takes the
    /// certificate alone.
    pub fn withhold_client_certificate(&mut self) {
        self.client_certificate = None;
    }

    /// The parts of a cache key that name this server.
    pub fn identity<'a>(&'a self, credential: &'a SecretText) -> [&'a str; 4] {
        let namespace = self.namespace.as_deref();
        let authority = self.authority.as_deref();
        [
            self.url.as_str(),
            namespace.unwrap_or_default(),
            authority.unwrap_or_default(),
            credential.expose(),
        ]
    }

    pub fn request(
        &self,
        method: Method,
        path: &str,
        token: Option<&SecretText>,
    ) -> Result<RequestBuilder, Error> {
        let url = join_path(&self.url, &format!("v1/{}", path.trim_start_matches('/')))?;
        let client = self
            .scope
            .client_as(self.client_certificate.as_ref(), self.authority.as_deref())?;
        let mut request = client
            .request(method, url)
            .header("X-Vault-Request", "true");
        if let Some(namespace) = &self.namespace {
            request = request.header("X-Vault-Namespace", namespace);
        }
        if let Some(token) = token.filter(|token| !token.expose().is_empty()) {
            request = request.header("X-Vault-Token", token.expose());
        }
        Ok(request)
    }

    pub async fn write(
        &self,
        path: &str,
        token: Option<&SecretText>,
        body: &Json,
    ) -> Result<Reply, Error> {
        self.send(self.request(Method::POST, path, token)?.json(body))
            .await
    }

    pub async fn send(&self, request: RequestBuilder) -> Result<Reply, Error> {
        let outcome = self.send_to_active_node(request).await;
        if self.ignored_variables.is_empty() {
            return outcome;
        }
        let names = Vec::from_iter(self.ignored_variables.iter().copied()).join(", ");
        outcome.map_err(|error| error.with_hint(&format!("flux-sops does not read {names}")))
    }

    /// Follows one redirect, as a standby sends to the active node, if that address is allowed.
    async fn send_to_active_node(&self, request: RequestBuilder) -> Result<Reply, Error> {
        let outcome = self
            .scope
            .send(request.try_clone().ok_or_else(http::unsendable)?)
            .await;
        let Some(location) = outcome
            .as_ref()
            .err()
            .and_then(|error| error.location.as_deref())
        else {
            return outcome;
        };
        let (client, request) = request.build_split();
        let mut request = request.map_err(|_| http::unsendable())?;
        let target = self.redirect_target(request.url(), location).await;
        *request.url_mut() =
            target.map_err(|error| error.during("Vault redirects to another node"))?;
        self.scope
            .send(RequestBuilder::from_parts(client, request))
            .await
    }

    async fn redirect_target(&self, from: &Url, location: &str) -> Result<Url, Error> {
        let target = from
            .join(location)
            .map_err(|_| Error::new("its address is not a URL"))?;
        if from.scheme() == "https" && target.scheme() != "https" {
            return Err(Error::new(
                "its address is not HTTPS; correct `api_addr` in Vault's configuration",
            ));
        }
        let mut address = target.clone();
        address.set_query(None);
        // Our own part of the path may have escapes, which an allowed address may not.
        let own_part = from
            .path()
            .strip_prefix(self.url.path().trim_end_matches('/'))
            .unwrap_or_default();
        address.set_path(
            target
                .path()
                .strip_suffix(own_part)
                .unwrap_or(target.path()),
        );
        let endpoint: Endpoint = address.as_str().parse()?;
        let instances = self.scope.vault_instances().await?;
        let mut servers = instances
            .iter()
            .map(|instance| instance.address.as_str())
            .chain([self.url.as_str()]);
        let is_known = servers.any(|server| {
            server
                .parse::<Endpoint>()
                .is_ok_and(|server| server.covers(&endpoint))
        });
        self.scope
            .admit_unless(is_known, address.as_str(), &[])
            .map(|_| target)
    }

    /// Runs `call` with a token. Key services and secret references share the cached logins.
    pub async fn with_token<T, Call: Future<Output = Result<T, Error>>>(
        &self,
        login: &Login,
        call: impl FnOnce(SecretText) -> Call + Clone,
    ) -> Result<T, Error> {
        let fingerprint = login.fingerprint();
        let identity = self.identity(&fingerprint);
        let outcome = self
            .scope
            .with_login(&identity, self.log_in(login), call)
            .await;
        let has_no_token = matches!(login, Login::Token(token) if token.expose().is_empty());
        outcome.map_err(|error| match has_no_token && error.is_refusal() {
            true => self.scope.no_credential("sops.vault-token", "VAULT_TOKEN"),
            false => error,
        })
    }

    async fn log_in(&self, login: &Login) -> Result<(SecretText, Option<Duration>), Error> {
        let reply = match login {
            Login::Token(token) => return Ok((token.clone(), None)),
            Login::Write {
                path,
                body,
                can_lock,
            } => {
                let request = self.request(Method::POST, path, None)?;
                let sending = self.send(request.body(body.expose().to_owned()));
                let namespace = self.namespace.as_deref().unwrap_or_default();
                let attempt = lockout::Attempt {
                    place: CacheKey::of([self.url.as_str(), namespace, path]),
                    credential: CacheKey::of([self.url.as_str(), namespace, path, body.expose()]),
                };
                if *can_lock {
                    lockout::unless_refused_lately(attempt, self.scope.config(), sending).await?
                } else {
                    sending.await?
                }
            }
            Login::Kubernetes {
                path,
                role,
                account,
            } => {
                let jwt = self
                    .scope
                    .service_account_token(account, &self.address)
                    .await?;
                let reply = self
                    .write(path, None, &json!({"role": role, "jwt": jwt.expose()}))
                    .await;
                reply.map_err(|error| error.during(&format!("role {role}")))?
            }
        };
        let auth = reply.parse::<AuthReply>()?.auth;
        let lifetime = (auth.lease_duration > 0).then(|| Duration::from_secs(auth.lease_duration));
        let kind = reply
            .text_at("/auth/token_type")
            .unwrap_or_default()
            .expose()
            .to_owned();
        // Vault Proxy's cache hands one token to several clients.
        let is_revocable = kind != "batch" && !reply.headers.contains_key("x-cache");
        let (vault, token) = (self.clone(), auth.client_token.clone());
        let revocation = async move {
            _ = vault
                .write("auth/token/revoke-self", Some(&token), &json!({}))
                .await
        };
        let issued = Issued {
            token: auth.client_token.clone(),
            at: Instant::now(),
            lifetime: auth.lease_duration.cast_signed(),
            kind,
            revocation: is_revocable.then(|| Box::pin(revocation) as _),
        };
        // A call that took the token from the cache at the last moment may be redirected once.
        let config = self.scope.config();
        issued.revoke_after(
            config
                .cache_time
                .saturating_add(config.deadline.saturating_mul(3)),
        );
        Ok((auth.client_token, lifetime))
    }
}

/// As PEM. In Vault's own client too, the file comes first.
pub fn authority_in(settings: &Settings) -> Result<Option<String>, Error> {
    let from_file = settings.file("VAULT_CACERT")?;
    let pem = from_file.as_ref().map(SecretText::expose);
    Ok(pem
        .or(settings.get("VAULT_CACERT_BYTES"))
        .map(str::to_owned))
}

fn client_certificate(environment: &Settings) -> Result<Option<SecretText>, Error> {
    match (
        environment.file("VAULT_CLIENT_CERT")?,
        environment.file("VAULT_CLIENT_KEY")?,
    ) {
        (Some(certificate), Some(key)) => {
            Ok(Some([certificate.expose(), key.expose()].join("\n").into()))
        }
        (None, None) => Ok(None),
        _ => Err(Error::new(
            "set both VAULT_CLIENT_CERT and VAULT_CLIENT_KEY, or neither",
        )),
    }
}
