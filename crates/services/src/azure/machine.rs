//! The process's own identity, through Microsoft's crate: a managed identity, or on a laptop the
//! user's `az login`.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use azure_core::credentials::{AccessToken, TokenCredential};
use azure_core::error::ErrorKind;
use azure_core::http::{
    AsyncRawResponse, ClientOptions, HttpClient, Request, RetryOptions, StatusCode, Transport,
};
use azure_core::time::OffsetDateTime;
use azure_identity::{
    AzureCliCredential, AzureCliCredentialOptions, ManagedIdentityCredential,
    ManagedIdentityCredentialOptions, UserAssignedId,
};
use document::SecretText;
use url::Url;

use crate::transport::fault::causes;
use crate::transport::http;
use crate::{Ambient, Error, Reply, Scope, join_path};

/// Key Vault's.
pub(super) const API_VERSION: &str = "7.5";
const METADATA_ORIGIN: &str = "http://169.254.169.254";

pub(super) type Token = (SecretText, Option<Duration>);

pub(super) async fn log_in(
    scope: &Scope,
    client_id: Option<&str>,
    vault: &Url,
    resource: &str,
) -> Result<Token, Error> {
    let config = scope.config();
    if config.ambient != Ambient::Everything {
        return Err(Error::new(if config.single_user {
            "no credential; set AZURE_TENANT_ID, AZURE_CLIENT_ID and AZURE_CLIENT_SECRET"
        } else {
            "a bare client id means the controller's own identity, which needs --allow-ambient-credentials"
        }));
    }
    let access_scope = format!("{resource}/.default");
    if !config.single_user {
        return from_managed_identity(scope, client_id, &access_scope).await;
    }
    let tenant = tenant_of(scope, vault).await?;
    let ask_az = || from_azure_cli(&access_scope, tenant.clone());
    if let Some(token) = scope.call("az", ask_az).await? {
        return Ok(token);
    }
    let outcome = from_managed_identity(scope, client_id, &access_scope).await;
    outcome.map_err(|error| {
        error.during("no credential; run `az login`, or set AZURE_CLIENT_SECRET. Managed identity")
    })
}

/// A vault answers a request without a token with the authority of its tenant, as in
/// `Bearer authorization="https://HOST/TENANT", resource="..."`.
async fn tenant_of(scope: &Scope, vault: &Url) -> Result<Option<String>, Error> {
    let client = scope.client(None)?;
    let request = client
        .get(vault.clone())
        .query(&[("api-version", API_VERSION)]);
    let request = request.build().map_err(|_| http::unsendable())?;
    let origin = vault.origin().ascii_serialization();
    let (_, reply) = scope
        .call(&origin, || http::fetch(&client, &request))
        .await?;
    let tenant = || {
        let challenge = reply.headers.get("www-authenticate")?.to_str().ok()?;
        let (_, parameter) = challenge.split_once("authorization")?;
        let authority = Url::parse(parameter.split('"').nth(1)?).ok()?;
        authority.path_segments()?.next().map(str::to_owned)
    };
    Ok(tenant())
}

fn with_lifetime(token: AccessToken) -> Token {
    let lifetime = (token.expires_on - OffsetDateTime::now_utc())
        .try_into()
        .unwrap_or_default();
    (token.token.secret().into(), Some(lifetime))
}

/// `None` if az is not installed, or nobody has logged in.
async fn from_azure_cli(
    access_scope: &str,
    tenant_id: Option<String>,
) -> Result<Option<Token>, Error> {
    let options = AzureCliCredentialOptions {
        tenant_id,
        ..Default::default()
    };
    let outcome = async {
        AzureCliCredential::new(Some(options))?
            .get_token(&[access_scope], None)
            .await
    }
    .await;
    // It holds what az has printed.
    let message: String = match outcome {
        Ok(token) => return Ok(Some(with_lifetime(token))),
        Err(error) => causes(&error).map(ToString::to_string).collect(),
    };
    if let Some((_, rest)) = message.split_once("AADSTS") {
        let number: String = rest
            .chars()
            .take_while(char::is_ascii_digit)
            .take(10)
            .collect();
        return Err(Error::new(format!(
            "the login of az has expired or is refused (AADSTS{number}); run `az login`"
        )));
    }
    if message.contains("MSAL") {
        return Err(Error::new("the login of az has expired; run `az login`"));
    }
    if message.contains("expires_on") {
        return Err(Error::new("az is too old; install 2.54 or later"));
    }
    Ok(None)
}

async fn from_managed_identity(
    scope: &Scope,
    client_id: Option<&str>,
    access_scope: &str,
) -> Result<Token, Error> {
    let transport = Transport::new(Arc::new(Guarded(scope.clone())));
    let options = ManagedIdentityCredentialOptions {
        user_assigned_id: client_id.map(|id| UserAssignedId::ClientId(id.to_owned())),
        client_options: ClientOptions {
            transport: Some(transport),
            retry: RetryOptions::none(),
            ..Default::default()
        },
    };
    let outcome = async {
        ManagedIdentityCredential::new(Some(options))?
            .get_token(&[access_scope], None)
            .await
    }
    .await;
    outcome.map(with_lifetime).map_err(|error| {
        let ours = causes(&error)
            .find_map(|cause| cause.downcast_ref::<Error>())
            .cloned();
        ours.unwrap_or_else(|| {
            Error::new("this host gives no token; use workload identity or a client secret")
        })
    })
}

/// Sends the crate's requests with our deadline, retries and errors.
struct Guarded(Scope);

impl Guarded {
    async fn get(&self, request: &Request) -> Result<Reply, Error> {
        let mut url = request.url().clone();
        if url.origin().ascii_serialization() == METADATA_ORIGIN {
            url = join_path(
                &self
                    .0
                    .endpoint("AZURE_POD_IDENTITY_AUTHORITY_HOST", METADATA_ORIGIN)?,
                url.path(),
            )?;
            url.set_query(request.url().query());
        }
        let mut ours = self.0.client(None)?.get(url);
        for (name, value) in request.headers().iter() {
            ours = ours.header(name.as_str(), value.as_str());
        }
        self.0.send(ours).await
    }
}

#[async_trait]
impl HttpClient for Guarded {
    async fn execute_request(&self, request: &Request) -> azure_core::Result<AsyncRawResponse> {
        let reply = self
            .get(request)
            .await
            .map_err(|error| azure_core::Error::new(ErrorKind::Other, error))?;
        Ok(AsyncRawResponse::from_bytes(
            StatusCode::Ok,
            Default::default(),
            reply.body.expose().to_vec(),
        ))
    }
}

impl fmt::Debug for Guarded {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Guarded")
    }
}
