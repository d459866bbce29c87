//! AWS KMS. A tenant's clients are built from explicit credentials, so no default chain is ever consulted.

use std::time::Duration;

use async_trait::async_trait;
use aws_config::provider_config::ProviderConfig;
use aws_config::retry::RetryConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_sdk_kms::config::http::HttpResponse;
use aws_sdk_kms::config::{Credentials, SharedCredentialsProvider};
use aws_sdk_kms::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_sts::config::ProvideCredentials;

use super::{Cost, KeyError, KeyService, decode_base64};
use crate::{KeyEntry, SecretBytes, SecretText, Wrapping};
use services::{Ambient, Scope, ServiceAccount, Settings};

const ROLE_ANNOTATION: &str = "eks.amazonaws.com/role-arn";
const SESSION_NAME: &str = "flux-sops";

pub(super) struct AwsKms {
    pub scope: Scope,
    pub entry: Option<SecretText>,
}

enum Identity<'a> {
    Static(Settings),
    Workload(ServiceAccount),
    Ambient { profile: &'a str },
}

impl AwsKms {
    async fn identity<'a>(&self, profile: &'a str) -> Result<(Identity<'a>, String), KeyError> {
        if let Some(entry) = &self.entry {
            let settings = Settings::from_document("sops.aws-kms", entry)?;
            let fingerprint = settings.fingerprint();
            return Ok((Identity::Static(settings), fingerprint));
        }
        if let Some(account) = self.scope.service_account().await? {
            return Ok((Identity::Workload(account.clone()), account.fingerprint()));
        }
        self.scope.ambient().ok_or_else(|| self.scope.no_credential("sops.aws-kms", "AWS_ACCESS_KEY_ID"))?;
        // In a controller the profiles are the administrator's, and a tenant's file may not choose among them.
        let profile = if self.scope.config().single_user { profile } else { "" };
        Ok((Identity::Ambient { profile }, format!("ambient {profile}")))
    }

    fn config(&self, service: &str, region: &str, credentials: Option<Credentials>) -> SdkConfig {
        let environment = &self.scope.config().environment;
        let endpoint = environment.get(&format!("AWS_ENDPOINT_URL_{service}")).or(environment.get("AWS_ENDPOINT_URL"));
        let mut config = SdkConfig::builder()
            .behavior_version(BehaviorVersion::latest())
            .region(Region::new(region.to_owned()))
            // `Scope::call` backs off for all of a tenant's requests together.
            .retry_config(RetryConfig::disabled());
        config.set_endpoint_url(endpoint.map(str::to_owned));
        config.set_credentials_provider(credentials.map(SharedCredentialsProvider::new));
        config.build()
    }

    async fn own_credentials(&self, identity: &Identity<'_>, region: &str) -> Result<Credentials, KeyError> {
        match identity {
            Identity::Static(settings) => static_credentials(settings, str::to_owned),
            Identity::Workload(account) => {
                let role = account.annotation(ROLE_ANNOTATION)?;
                let token = self.scope.service_account_token("sts.amazonaws.com").await?;
                let sts = aws_sdk_sts::Client::new(&self.config("STS", region, None));
                let request = sts.assume_role_with_web_identity().role_arn(role).web_identity_token(token.expose());
                let request = request.role_session_name(SESSION_NAME);
                let reply =
                    self.scope.call("AWS STS", || async { request.clone().send().await.map_err(refusal) }).await?;
                session(reply.credentials)
            }
            Identity::Ambient { profile } => {
                let environment = &self.scope.config().environment;
                let ambient = self.scope.config().ambient;
                if let (Ok(credentials), "") = (static_credentials(environment, str::to_uppercase), *profile) {
                    return Ok(credentials);
                }
                let config = ProviderConfig::default().with_region(Some(Region::new(region.to_owned())));
                let provider = if profile.is_empty() && ambient == Ambient::Everything {
                    let chain = aws_config::default_provider::credentials::DefaultCredentialsChain::builder();
                    SharedCredentialsProvider::new(
                        chain.configure(config).region(Region::new(region.to_owned())).build().await,
                    )
                } else {
                    let builder = aws_config::profile::ProfileFileCredentialsProvider::builder().configure(&config);
                    SharedCredentialsProvider::new(
                        if profile.is_empty() { builder } else { builder.profile_name(*profile) }.build(),
                    )
                };
                let none =
                    |_| KeyError::new("no AWS credential was found; set AWS_ACCESS_KEY_ID, or log in to the profile");
                self.scope
                    .call("AWS's credential chain", || async { provider.provide_credentials().await.map_err(none) })
                    .await
            }
        }
    }

    /// The credentials for a key, as one line each, which is the form that the login cache holds.
    async fn log_in(
        &self,
        identity: &Identity<'_>,
        region: &str,
        role: &str,
    ) -> Result<(SecretText, Option<Duration>), KeyError> {
        let mut credentials = self.own_credentials(identity, region).await?;
        if !role.is_empty() {
            let sts = aws_sdk_sts::Client::new(&self.config("STS", region, Some(credentials)));
            let request = sts.assume_role().role_arn(role).role_session_name(SESSION_NAME);
            let reply = self.scope.call("AWS STS", || async { request.clone().send().await.map_err(refusal) }).await?;
            credentials = session(reply.credentials)?;
        }
        let lines =
            [credentials.access_key_id(), credentials.secret_access_key(), credentials.session_token().unwrap_or("")];
        let lifetime =
            credentials.expiry().map(|expiry| expiry.duration_since(std::time::SystemTime::now()).unwrap_or_default());
        Ok((lines.join("\n").into(), lifetime))
    }
}

fn static_credentials(settings: &Settings, spell: fn(&str) -> String) -> Result<Credentials, KeyError> {
    let field = |name: &str| settings.require(&spell(name)).map(|value| value.trim().to_owned());
    let id = field("aws_access_key_id")?;
    let secret = field("aws_secret_access_key")?;
    Ok(Credentials::new(id, secret, field("aws_session_token").ok(), None, SESSION_NAME))
}

fn session(issued: Option<aws_sdk_sts::types::Credentials>) -> Result<Credentials, KeyError> {
    let issued = issued.ok_or_else(|| KeyError::new("STS returned no credentials"))?;
    let expiry = issued.expiration.try_into().ok();
    Ok(Credentials::new(
        issued.access_key_id,
        issued.secret_access_key,
        Some(issued.session_token),
        expiry,
        SESSION_NAME,
    ))
}

/// Names the error's code only: AWS's messages can quote the request.
fn refusal<E: ProvideErrorMetadata>(error: SdkError<E, HttpResponse>) -> KeyError {
    let Some(status) = error.raw_response().map(|response| response.status().as_u16()) else {
        return KeyError::outage("cannot reach AWS; check the network and the key's region");
    };
    let code: String = error.code().unwrap_or("an error").chars().take(60).collect();
    let mut refusal =
        KeyError::new(format!("AWS answered {code} (HTTP {status}); check the credential and the key's policy"));
    refusal.status = Some(if code.starts_with("ExpiredToken") { 401 } else { status });
    refusal.is_outage = status >= 500;
    refusal.throttled = (status == 429 || code.starts_with("Throttling")).then_some(Duration::ZERO);
    refusal
}

/// The region of `arn:PARTITION:kms:REGION:ACCOUNT:key/ID` or `...:alias/NAME`. It becomes part of a host name,
/// and the SDK derives the partition's domain from it.
fn region_of(arn: &str) -> Option<&str> {
    let ["arn", partition, "kms", region, _account, resource] = arn.splitn(6, ':').collect::<Vec<_>>()[..] else {
        return None;
    };
    // Such as `eu-west-1`. With `s3` or `s3-eu-west-1`, the host would be somebody's bucket.
    let (words, number) = region.rsplit_once('-')?;
    let is_label = words.contains('-')
        && words.bytes().all(|b| b.is_ascii_lowercase() || b == b'-')
        && number.parse::<u8>().is_ok();
    let is_key = resource.starts_with("key/") || resource.starts_with("alias/");
    (partition.starts_with("aws") && is_label && is_key).then_some(region)
}

#[async_trait]
impl KeyService for AwsKms {
    fn cost(&self, wrapping: &Wrapping) -> Option<Cost> {
        matches!(wrapping, Wrapping::AwsKms { .. }).then_some(Cost::Remote)
    }

    async fn unwrap(&self, entry: &KeyEntry) -> Result<SecretBytes, KeyError> {
        let Wrapping::AwsKms { arn, role, context, profile } = &entry.wrapping else {
            return Err(KeyError::wrong_kind());
        };
        let region = region_of(arn).ok_or_else(|| KeyError::new("`arn` is not the ARN of a KMS key or alias"))?;
        let (identity, fingerprint) = self.identity(profile).await?;
        let credential = ["aws", &fingerprint, region, role];
        let decrypt = self.scope.with_login(&credential, self.log_in(&identity, region, role), |login| async move {
            let mut lines = login.expose().split('\n').map(str::to_owned);
            let id = lines.next().unwrap_or_default();
            let secret = lines.next().unwrap_or_default();
            let credentials = Credentials::new(id, secret, lines.next().filter(|t| !t.is_empty()), None, SESSION_NAME);
            let kms = aws_sdk_kms::Client::new(&self.config("KMS", region, Some(credentials)));
            let request = kms.decrypt().key_id(arn).ciphertext_blob(decode_base64(&entry.enc)?.expose().into());
            let request =
                request.set_encryption_context((!context.is_empty()).then(|| context.clone().into_iter().collect()));
            let service = format!("AWS KMS in {region}");
            let reply = self.scope.call(&service, || async { request.clone().send().await.map_err(refusal) }).await?;
            Ok(reply.plaintext.map(|key| key.into_inner()).unwrap_or_default().into())
        });
        self.scope.cached_data_key(&credential, entry, decrypt).await
    }
}

#[cfg(test)]
mod tests {
    use super::region_of;

    #[test]
    fn the_region_comes_from_the_arn_and_cannot_name_another_host() {
        assert_eq!(region_of("arn:aws-cn:kms:cn-north-1:111122223333:alias/a:b"), Some("cn-north-1"));
        assert_eq!(region_of("arn:aws-us-gov:kms:us-gov-west-1:111122223333:key/1"), Some("us-gov-west-1"));
        assert_eq!(region_of("arn:aws:kms:other.example/#:111122223333:key/1"), None);
        for region in ["s3", "s3-eu-west-1", "s3-accelerate"] {
            assert_eq!(region_of(&format!("arn:aws:kms:{region}:111122223333:key/1")), None);
        }
        assert_eq!(region_of("arn:aws:s3:eu-west-1:111122223333:key/1"), None);
    }
}
