//! Google Cloud KMS, over REST.

use async_trait::async_trait;
use document::{SecretBytes, SecretText};
use serde_json::json;
use services::google::Credential;
use services::{Scope, join_path};

use crate::keys::{Cost, KeyError, KeyService, decode_base64};
use crate::{KeyEntry, Wrapping};

pub(crate) struct GcpKms {
    pub scope: Scope,
    pub entry: Option<SecretText>,
}

#[async_trait]
impl KeyService for GcpKms {
    fn cost(&self, wrapping: &Wrapping) -> Option<Cost> {
        matches!(wrapping, Wrapping::GcpKms { .. }).then_some(Cost::Remote)
    }

    async fn unwrap(&self, entry: &KeyEntry) -> Result<SecretBytes, KeyError> {
        let Wrapping::GcpKms { resource_id } = &entry.wrapping else {
            return Err(KeyError::wrong_kind());
        };
        let [
            "projects",
            _,
            "locations",
            _,
            "keyRings",
            _,
            "cryptoKeys",
            _,
        ] = resource_id.split('/').collect::<Vec<_>>()[..]
        else {
            return Err(KeyError::new(
                "`resource_id` is not the name of a Cloud KMS key",
            ));
        };
        let scope = &self.scope;
        let url = join_path(&endpoint(scope)?, &format!("v1/{resource_id}:decrypt"))?;
        let credential = Credential::choose(scope, self.entry.as_ref()).await?;
        let decrypt = async {
            let reply = credential
                .send(scope, |client| {
                    client.post(url).json(&json!({"ciphertext": entry.enc}))
                })
                .await?;
            decode_base64(reply.text_at("/plaintext")?.expose())
        };
        scope
            .cached_data_key(
                &["google", credential.fingerprint().expose()],
                entry,
                decrypt,
            )
            .await
    }
}

/// sops's variables come before gcloud's. Its endpoint may be a bare host.
fn endpoint(scope: &Scope) -> Result<reqwest::Url, KeyError> {
    let environment = &scope.config().environment;
    if let Some(named) = environment.get("SOPS_GCP_KMS_ENDPOINT") {
        let address = if named.contains("://") {
            named.to_owned()
        } else {
            format!("https://{named}")
        };
        return scope.admit_unless(true, &address, &[]);
    }
    let domain = environment
        .get("SOPS_GCP_KMS_UNIVERSE_DOMAIN")
        .unwrap_or("googleapis.com");
    scope.endpoint(
        "CLOUDSDK_API_ENDPOINT_OVERRIDES_CLOUDKMS",
        &format!("https://cloudkms.{domain}"),
    )
}
