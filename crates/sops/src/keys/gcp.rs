//! Google Cloud KMS, over REST.

use async_trait::async_trait;
use serde_json::json;

use super::{Cost, KeyError, KeyService, decode_base64};
use crate::{KeyEntry, SecretBytes, SecretText, Wrapping};
use services::google::Credential;
use services::{Scope, join_path};

pub(super) struct GcpKms {
    pub scope: Scope,
    pub entry: Option<SecretText>,
}

#[async_trait]
impl KeyService for GcpKms {
    fn cost(&self, wrapping: &Wrapping) -> Option<Cost> {
        matches!(wrapping, Wrapping::GcpKms { .. }).then_some(Cost::Remote)
    }

    async fn unwrap(&self, entry: &KeyEntry) -> Result<SecretBytes, KeyError> {
        let Wrapping::GcpKms { resource_id } = &entry.wrapping else { return Err(KeyError::wrong_kind()) };
        let ["projects", _, "locations", _, "keyRings", _, "cryptoKeys", _] =
            resource_id.split('/').collect::<Vec<_>>()[..]
        else {
            return Err(KeyError::new("`resource_id` is not the name of a Cloud KMS key"));
        };
        let scope = &self.scope;
        let kms = scope.endpoint("CLOUDSDK_API_ENDPOINT_OVERRIDES_CLOUDKMS", "https://cloudkms.googleapis.com")?;
        let url = join_path(&kms, &format!("v1/{resource_id}:decrypt"))?;
        let credential = Credential::choose(scope, self.entry.as_ref()).await?;
        let fingerprint = credential.fingerprint();
        let identity = ["google", fingerprint.expose()];
        let decrypt = scope.with_login(&identity, credential.log_in(scope), |token| async move {
            let request =
                scope.client(None)?.post(url).bearer_auth(token.expose()).json(&json!({"ciphertext": entry.enc}));
            decode_base64(scope.send(request).await?.text_at("/plaintext")?.expose())
        });
        scope.cached_data_key(&identity, entry, decrypt).await
    }
}
