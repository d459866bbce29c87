//! KMS's `Decrypt`, and Secrets Manager's `GetSecretValue`.

use std::collections::BTreeMap;

use document::{SecretBytes, SecretText};

use super::{Identity, Region, sdk};
use crate::{Error, Scope};

pub enum StoredSecret {
    Text(SecretText),
    Binary(SecretBytes),
}

pub async fn decrypt(
    scope: &Scope,
    identity: &Identity,
    region: &Region,
    key_arn: &str,
    ciphertext: &[u8],
    context: &BTreeMap<String, String>,
) -> Result<SecretBytes, Error> {
    let label = &format!("AWS KMS in {}", region.0);
    let context = &(!context.is_empty()).then(|| context.clone().into_iter().collect());
    let send = |config| async move {
        let config =
            aws_sdk_kms::config::Builder::from(&config).retry_classifier(sdk::LeaveThrottlingToUs);
        let request = aws_sdk_kms::Client::from_conf(config.build())
            .decrypt()
            .key_id(key_arn)
            .ciphertext_blob(ciphertext.to_vec().into())
            .set_encryption_context(context.clone());
        sdk::call(scope, label, || request.clone().send()).await
    };
    let reply = identity.with_config(scope, region, send).await?;
    let plaintext = reply
        .plaintext
        .ok_or_else(|| Error::new("the reply has no Plaintext"))?;
    Ok(plaintext.into_inner().into())
}

/// `version` is a version's id, or one of the stages `AWSCURRENT` and `AWSPREVIOUS`.
pub async fn get_secret_value(
    scope: &Scope,
    identity: &Identity,
    region: &Region,
    secret_id: &str,
    version: Option<&str>,
) -> Result<StoredSecret, Error> {
    let label = &format!("AWS Secrets Manager in {}", region.0);
    let send = |config| async move {
        let config = aws_sdk_secretsmanager::config::Builder::from(&config)
            .retry_classifier(sdk::LeaveThrottlingToUs);
        let request = aws_sdk_secretsmanager::Client::from_conf(config.build())
            .get_secret_value()
            .secret_id(secret_id);
        let request = match version {
            Some(stage @ ("AWSCURRENT" | "AWSPREVIOUS")) => request.version_stage(stage),
            Some(id) => request.version_id(id),
            None => request,
        };
        sdk::call(scope, label, || request.clone().send()).await
    };
    let reply = identity.with_config(scope, region, send).await?;
    match (reply.secret_binary, reply.secret_string) {
        (Some(bytes), _) => Ok(StoredSecret::Binary(bytes.into_inner().into())),
        (None, Some(text)) => Ok(StoredSecret::Text(text.into())),
        (None, None) => Err(Error::new("the reply has no SecretString")),
    }
}
