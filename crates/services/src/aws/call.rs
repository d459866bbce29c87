//! One signed request in AWS's JSON protocol.

use std::str::FromStr;
use std::time::SystemTime;

use aws_sdk_sts::config::Credentials;
use aws_sdk_sts::config::endpoint::{DefaultResolver, Params, ResolveEndpoint};
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use serde_json::Value as Json;
use url::Url;

use super::identity::{Identity, credentials_of};
use super::transport::{client, endpoint_override, is_on, refusal};
use crate::transport::http;
use crate::{Error, Reply, Scope};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Kms,
    SecretsManager,
}

/// Such as `eu-west-1`. It becomes part of a host name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Region(String);

impl FromStr for Region {
    type Err = Error;

    /// With `s3` or `s3-eu-west-1`, the host would be somebody's bucket.
    fn from_str(name: &str) -> Result<Self, Error> {
        let is_region = name.rsplit_once('-').is_some_and(|(words, number)| {
            words.contains('-')
                && words.bytes().all(|b| b.is_ascii_lowercase() || b == b'-')
                && number.bytes().all(|b| b.is_ascii_digit())
                && number.parse::<u8>().is_ok()
        });
        is_region
            .then(|| Self(name.to_owned()))
            .ok_or_else(|| Error::new("the AWS region must look like eu-west-1"))
    }
}

pub struct Action {
    pub service: Service,
    pub region: Region,
    /// Such as `TrentService.Decrypt`.
    pub target: &'static str,
    pub body: Json,
}

impl Service {
    /// In a host name and in a signature.
    fn name(self) -> &'static str {
        match self {
            Self::Kms => "kms",
            Self::SecretsManager => "secretsmanager",
        }
    }

    async fn url(self, scope: &Scope, region: &str) -> Result<Url, Error> {
        if let Some(url) = endpoint_override(
            scope,
            if self == Self::Kms {
                "KMS"
            } else {
                "SECRETS_MANAGER"
            },
        ) {
            return scope.admit_unless(true, url, &[]);
        }
        // Outside China, the usual host of Secrets Manager has both kinds of address.
        let has_dual_stack_host = self == Self::Kms || region.starts_with("cn-");
        let domain = domain_of(
            region,
            has_dual_stack_host && is_on(scope, "AWS_USE_DUALSTACK_ENDPOINT"),
        )
        .await;
        let domain =
            domain.ok_or_else(|| Error::new(format!("AWS has no such endpoint in {region}")))?;
        let variant = if is_on(scope, "AWS_USE_FIPS_ENDPOINT") {
            "-fips"
        } else {
            ""
        };
        scope.admit_unless(
            true,
            &format!("https://{}{variant}.{region}.{domain}", self.name()),
            &[],
        )
    }
}

/// The SDK knows each partition's domain, but tells it only as part of a service's address.
async fn domain_of(region: &str, is_dual_stack: bool) -> Option<String> {
    let params = Params::builder()
        .region(region)
        .use_dual_stack(is_dual_stack)
        .build()
        .ok()?;
    let sts = DefaultResolver::new()
        .resolve_endpoint(&params)
        .await
        .ok()?;
    sts.url()
        .strip_prefix(&format!("https://sts.{region}."))
        .map(str::to_owned)
}

impl Action {
    pub async fn send(&self, scope: &Scope, identity: &Identity) -> Result<Reply, Error> {
        let attempts = scope
            .config()
            .environment
            .get("AWS_MAX_ATTEMPTS")
            .and_then(|count| count.parse::<u32>().ok());
        let scope = &scope.with_retries(attempts.map(|attempts| attempts.saturating_sub(1)));
        let region = self.region.0.as_str();
        let url = self.service.url(scope, region).await?;
        let client = client(scope)?;
        let label = format!(
            "AWS {} in {region}",
            if self.service == Service::Kms {
                "KMS"
            } else {
                "Secrets Manager"
            }
        );
        let send = |login| async move {
            let request = self
                .signed(&client, url, credentials_of(&login))
                .ok_or_else(http::unsendable)?;
            let reworded = |error: Error| {
                error.status.map_or(error.clone(), |status| {
                    refusal(status, error.code.as_deref())
                })
            };
            scope
                .call(&label, || async {
                    http::execute(&client, &request).await.map_err(reworded)
                })
                .await
        };
        // The SDK's futures are large.
        let login = Box::pin(identity.log_in(scope, region));
        scope
            .with_login(&["aws", &identity.fingerprint, region], login, send)
            .await
    }

    fn signed(
        &self,
        client: &reqwest::Client,
        url: Url,
        credentials: Credentials,
    ) -> Option<reqwest::Request> {
        let body = self.body.to_string();
        let headers = [
            ("content-type", "application/x-amz-json-1.1"),
            ("x-amz-target", self.target),
        ];
        let identity = credentials.into();
        let params = SigningParams::builder()
            .identity(&identity)
            .region(&self.region.0)
            .name(self.service.name())
            .time(SystemTime::now())
            .settings(SigningSettings::default())
            .build();
        let signable = SignableRequest::new(
            "POST",
            url.as_str(),
            headers.into_iter(),
            SignableBody::Bytes(body.as_bytes()),
        );
        let (signature, _) = sign(signable.ok()?, &params.ok()?.into())
            .ok()?
            .into_parts();
        let mut request = client.post(url);
        for (name, value) in headers.into_iter().chain(signature.headers()) {
            request = request.header(name, value);
        }
        request.body(body).build().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Config, Remote};

    #[tokio::test]
    async fn hosts_are_those_of_the_sdk() {
        use Service::{Kms, SecretsManager};
        for (service, region, variants, host) in [
            (Kms, "us-east-1", "", "kms.us-east-1.amazonaws.com"),
            (Kms, "cn-north-1", "", "kms.cn-north-1.amazonaws.com.cn"),
            (
                Kms,
                "us-iso-east-1",
                "FIPS",
                "kms-fips.us-iso-east-1.c2s.ic.gov",
            ),
            (
                Kms,
                "us-gov-west-1",
                "FIPS",
                "kms-fips.us-gov-west-1.amazonaws.com",
            ),
            (
                Kms,
                "us-east-1",
                "FIPS DUALSTACK",
                "kms-fips.us-east-1.api.aws",
            ),
            (
                Kms,
                "cn-north-1",
                "DUALSTACK",
                "kms.cn-north-1.api.amazonwebservices.com.cn",
            ),
            (
                SecretsManager,
                "us-east-1",
                "FIPS DUALSTACK",
                "secretsmanager-fips.us-east-1.amazonaws.com",
            ),
        ] {
            let mut config = Config::default();
            for variant in variants.split_whitespace() {
                config
                    .environment
                    .set(&format!("AWS_USE_{variant}_ENDPOINT"), "true");
            }
            let url = service
                .url(&Remote::new(config).scope("", None), region)
                .await
                .unwrap();
            assert_eq!(url.host_str(), Some(host));
        }
    }
}
