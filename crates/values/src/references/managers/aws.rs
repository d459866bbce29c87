//! AWS Secrets Manager. PATH is a secret's name or ARN, and KEY a field of its JSON.

use async_trait::async_trait;
use document::{Dialect, Format};
use services::aws::{self, Identity, StoredSecret};
use services::{Error, Scope, Settings};

use super::backend::{Backend, Field, Fields, fields_of};
use crate::references::{Address, Leases};

/// argocd-vault-plugin's.
const DEFAULT_REGION: &str = "us-east-2";

pub(crate) struct AwsSecrets {
    pub scope: Scope,
    pub settings: Settings,
}

impl AwsSecrets {
    async fn identity(&self) -> Result<Identity, Error> {
        if self.settings.get("AWS_ACCESS_KEY_ID").is_some() {
            return Identity::from_keys(&self.settings, str::to_uppercase);
        }
        Identity::without_keys(
            &self.scope,
            "",
            "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
        )
        .await
    }
}

#[async_trait]
impl Backend for AwsSecrets {
    async fn read(&self, unit: &Address, _: &mut Leases) -> Result<Fields, Error> {
        let in_arn = unit
            .path
            .strip_prefix("arn:")
            .and_then(|rest| rest.split(':').nth(2));
        let region = in_arn
            .or(self.settings.get("AWS_REGION"))
            .unwrap_or(DEFAULT_REGION)
            .trim()
            .parse()?;
        let identity = self.identity().await?;
        let version = unit.version.as_deref();
        let stored = aws::get_secret_value(&self.scope, &identity, &region, &unit.path, version);
        let text = match stored.await? {
            StoredSecret::Text(text) => text,
            StoredSecret::Binary(bytes) => {
                return Ok(Fields::from([(
                    "SecretBinary".to_owned(),
                    Field::Binary(bytes),
                )]));
            }
        };
        let parsed = document::parse(text.expose().as_bytes(), Format::Json, Dialect::Helm);
        let values = parsed
            .ok()
            .and_then(|documents| documents.first()?.to_map().ok());
        values.map(fields_of).ok_or_else(|| {
            Error::new("the secret is not a JSON object; store it as keys and values")
        })
    }
}
