//! Google access tokens, from a credentials file, a workload identity or the metadata server.

use std::time::Duration;

use document::SecretText;
use reqwest::{Client, RequestBuilder};
use serde_json::{Value as Json, json};
use url::Url;

use super::own::{self, ACCESS_SCOPE, Token};
use crate::{Ambient, Error, Reply, Scope, ServiceAccount, Settings, join_path, jwt};

const TOKEN_URL: &str = "https://oauth2.googleapis.com/token";
const OFFICIAL_HOSTS: [&str; 4] = [
    "oauth2.googleapis.com",
    "accounts.google.com",
    "sts.googleapis.com",
    "iamcredentials.googleapis.com",
];

pub enum Credential {
    File { json: SecretText, trusted: bool },
    AccessToken(SecretText),
    Workload(ServiceAccount),
    MetadataServer,
}

impl Credential {
    /// The Secret's entry, else the object's service account, else the process's own identity if
    /// that is allowed.
    pub async fn choose(scope: &Scope, entry: Option<&SecretText>) -> Result<Self, Error> {
        Self::choose_for(scope, entry, "sops.gcp-kms").await
    }

    /// The same, for an entry of another name.
    pub async fn choose_for(
        scope: &Scope,
        entry: Option<&SecretText>,
        entry_name: &str,
    ) -> Result<Self, Error> {
        if let Some(json) = entry {
            return Ok(Self::File {
                json: json.clone(),
                trusted: false,
            });
        }
        if let Some(account) = scope.service_account().await? {
            return Ok(Self::Workload(account));
        }
        let own = scope
            .ambient()
            .map(Self::from_environment)
            .transpose()?
            .flatten();
        let own =
            own.or((scope.config().ambient == Ambient::Everything).then_some(Self::MetadataServer));
        own.ok_or_else(|| scope.no_credential(entry_name, "GOOGLE_APPLICATION_CREDENTIALS"))
    }

    fn from_environment(environment: &Settings) -> Result<Option<Self>, Error> {
        let json = match environment.get("GOOGLE_CREDENTIALS") {
            Some(inline) if inline.trim_start().starts_with('{') => Some(inline.into()),
            _ => environment.file("GOOGLE_CREDENTIALS")?,
        };
        if let (None, Some(token)) = (&json, environment.get("GOOGLE_OAUTH_ACCESS_TOKEN")) {
            return Ok(Some(Self::AccessToken(token.into())));
        }
        let saved_by_gcloud = || {
            let path = format!(
                "{}/.config/gcloud/application_default_credentials.json",
                environment.get("HOME")?
            );
            std::fs::read_to_string(path).ok().map(SecretText::from)
        };
        let json = if json.is_some() {
            json
        } else {
            environment.file("GOOGLE_APPLICATION_CREDENTIALS")?
        };
        Ok(json.or_else(saved_by_gcloud).map(|json| Self::File {
            json,
            trusted: true,
        }))
    }

    pub fn fingerprint(&self) -> SecretText {
        match self {
            Self::File { json, trusted } => format!("file {trusted} {}", json.expose()).into(),
            Self::AccessToken(token) => format!("token {}", token.expose()).into(),
            Self::Workload(account) => account.fingerprint().into(),
            Self::MetadataServer => "metadata".into(),
        }
    }

    pub async fn log_in(&self, scope: &Scope) -> Result<Token, Error> {
        match self {
            Self::File { json, trusted } => {
                let file = serde_json::from_str(json.expose())
                    .map_err(|_| Error::new("the credential is not JSON"))?;
                if *trusted {
                    own::from_file(scope, &file).await
                } else {
                    from_tenants_file(scope, &file).await
                }
            }
            Self::AccessToken(token) => Ok((token.clone(), None)),
            Self::Workload(account) => from_workload(scope, account).await,
            Self::MetadataServer => {
                own::from_metadata_server(scope, &metadata_address(scope)).await
            }
        }
    }

    /// Sends a request to one of Google's APIs with this credential.
    pub async fn send(
        &self,
        scope: &Scope,
        request: impl FnOnce(Client) -> RequestBuilder + Clone,
    ) -> Result<Reply, Error> {
        let send = |token: SecretText| async move {
            let mut request = request(scope.client(None)?).bearer_auth(token.expose());
            if let Some(project) = self.quota_project(scope) {
                request = request.header("X-Goog-User-Project", project);
            }
            scope.send(request).await
        };
        scope
            .with_login(
                &["google", self.fingerprint().expose()],
                self.log_in(scope),
                send,
            )
            .await
    }

    /// The project that is billed for the calls. The process's own choice is not forced on tenants.
    fn quota_project(&self, scope: &Scope) -> Option<String> {
        let is_own = !matches!(self, Self::Workload(_) | Self::File { trusted: false, .. });
        let named = if is_own {
            scope.config().environment.get("GOOGLE_CLOUD_QUOTA_PROJECT")
        } else {
            None
        };
        let in_file = || {
            let Self::File { json, .. } = self else {
                return None;
            };
            serde_json::from_str::<Json>(json.expose()).ok()?["quota_project_id"]
                .as_str()
                .map(str::to_owned)
        };
        named
            .map(str::to_owned)
            .or_else(in_file)
            .filter(|project| !project.is_empty())
    }
}

/// It names no file or program, and only addresses that are allowed.
async fn from_tenants_file(scope: &Scope, file: &Json) -> Result<Token, Error> {
    let field = |name: &str| {
        file[name]
            .as_str()
            .ok_or_else(|| Error::new(format!("the credential has no {name}")))
    };
    let admit = |address: &str| scope.admit(address, &OFFICIAL_HOSTS);
    let token_url = || admit(field("token_uri").unwrap_or(TOKEN_URL));
    match field("type")? {
        "service_account" => {
            let url = token_url()?;
            let claims =
                json!({"iss": field("client_email")?, "scope": ACCESS_SCOPE, "aud": url.as_str()});
            let header = json!({"kid": field("private_key_id").unwrap_or_default()});
            let assertion = jwt::sign(
                jwt::pem_blocks(field("private_key")?, "PRIVATE KEY").first(),
                header,
                claims,
            )?;
            let form = [
                ("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer"),
                ("assertion", assertion.expose()),
            ];
            scope
                .send(scope.client(None)?.post(url).form(&form))
                .await?
                .access_token()
        }
        "authorized_user" => {
            let mut form = vec![("grant_type", "refresh_token")];
            for name in ["client_id", "client_secret", "refresh_token"] {
                form.push((name, field(name)?));
            }
            scope
                .send(scope.client(None)?.post(token_url()?).form(&form))
                .await?
                .access_token()
        }
        "impersonated_service_account" => {
            let url = admit(field("service_account_impersonation_url")?)?;
            let (source, _) =
                Box::pin(from_tenants_file(scope, &file["source_credentials"])).await?;
            let delegates = file["delegates"].as_array().map(Vec::as_slice);
            impersonate(scope, url, &source, delegates.unwrap_or_default()).await
        }
        "external_account" => Err(Error::new(
            "an external_account credential names a file, a URL or a command, which is refused here; \
             use serviceAccountName with workload identity",
        )),
        _ => Err(Error::new(
            "this type of Google credential is unsupported; use a service account key",
        )),
    }
}

async fn from_workload(scope: &Scope, account: &ServiceAccount) -> Result<Token, Error> {
    let sts = scope.endpoint(
        "CLOUDSDK_API_ENDPOINT_OVERRIDES_STS",
        "https://sts.googleapis.com",
    )?;
    let federate = async |token_audience: &str, audience: &str| {
        let subject = scope.service_account_token(account, token_audience).await?;
        exchange(
            scope,
            join_path(&sts, "v1/token")?,
            audience,
            subject.expose(),
        )
        .await
    };
    let token = match account.annotation("gcp.auth.fluxcd.io/workload-identity-provider") {
        Ok(provider) => {
            let audience = format!("//iam.googleapis.com/{provider}");
            // A provider that lists its audiences may have only Flux 2.9's form, or only 2.10's.
            match federate(&audience, &audience).await {
                Err(error) if !error.is_outage && error.throttled.is_none() => {
                    federate(&format!("https:{audience}"), &audience).await?
                }
                outcome => outcome?,
            }
        }
        Err(missing) => {
            let (token_audience, audience) = gke_audiences(scope)
                .await
                .map_err(|error| error.during(&format!("{missing}, and this is not GKE")))?;
            federate(&token_audience, &audience).await?
        }
    };
    let Ok(email) = account.annotation("iam.gke.io/gcp-service-account") else {
        return Ok(token);
    };
    let iam = scope.endpoint(
        "CLOUDSDK_API_ENDPOINT_OVERRIDES_IAMCREDENTIALS",
        "https://iamcredentials.googleapis.com",
    )?;
    impersonate(
        scope,
        join_path(
            &iam,
            &format!("v1/projects/-/serviceAccounts/{email}:generateAccessToken"),
        )?,
        &token.0,
        &[],
    )
    .await
}

/// Asks the metadata server which cluster this is. No credential is read.
async fn gke_audiences(scope: &Scope) -> Result<(String, String), Error> {
    let read = async |path| {
        Ok::<_, Error>(
            String::from_utf8_lossy(metadata(scope, path).await?.body.expose()).into_owned(),
        )
    };
    let project = read("project/project-id").await?;
    let location = read("instance/attributes/cluster-location").await?;
    let name = read("instance/attributes/cluster-name").await?;
    let cluster = format!(
        "https://container.googleapis.com/v1/projects/{project}/locations/{location}/clusters/{name}"
    );
    Ok((
        format!("{project}.svc.id.goog"),
        format!("identitynamespace:{project}.svc.id.goog:{cluster}"),
    ))
}

fn metadata_address(scope: &Scope) -> String {
    format!(
        "http://{}",
        scope
            .config()
            .environment
            .get("GCE_METADATA_HOST")
            .unwrap_or("metadata.google.internal")
    )
}

async fn metadata(scope: &Scope, path: &str) -> Result<Reply, Error> {
    let request = scope.client(None)?.get(format!(
        "{}/computeMetadata/v1/{path}",
        metadata_address(scope)
    ));
    scope
        .send(request.header("Metadata-Flavor", "Google"))
        .await
}

async fn exchange(scope: &Scope, url: Url, audience: &str, subject: &str) -> Result<Token, Error> {
    let form = [
        (
            "grant_type",
            "urn:ietf:params:oauth:grant-type:token-exchange",
        ),
        ("audience", audience),
        ("scope", ACCESS_SCOPE),
        (
            "requested_token_type",
            "urn:ietf:params:oauth:token-type:access_token",
        ),
        ("subject_token_type", "urn:ietf:params:oauth:token-type:jwt"),
        ("subject_token", subject),
    ];
    scope
        .send(scope.client(None)?.post(url).form(&form))
        .await?
        .access_token()
}

/// `delegates` are the accounts through which the caller may act as the target, in order.
async fn impersonate(
    scope: &Scope,
    url: Url,
    token: &SecretText,
    delegates: &[Json],
) -> Result<Token, Error> {
    let request = scope.client(None)?.post(url).bearer_auth(token.expose());
    let body = json!({"scope": [ACCESS_SCOPE], "lifetime": "3600s", "delegates": delegates});
    let reply = scope.send(request.json(&body)).await?;
    Ok((
        reply.text_at("/accessToken")?,
        Some(Duration::from_secs(3600)),
    ))
}
