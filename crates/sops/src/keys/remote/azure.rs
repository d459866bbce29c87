//! Keys in Azure Key Vault.

use async_trait::async_trait;
use document::{SecretBytes, SecretText};
use serde_json::json;
use services::Scope;
use services::azure::{Credential, KeyVault};

use crate::keys::{Cost, KeyError, KeyService, decode_base64};
use crate::{KeyEntry, Wrapping};

pub(crate) struct AzureKeyVault {
    pub scope: Scope,
    pub entry: Option<SecretText>,
}

#[async_trait]
impl KeyService for AzureKeyVault {
    fn cost(&self, wrapping: &Wrapping) -> Option<Cost> {
        matches!(wrapping, Wrapping::AzureKeyVault { .. }).then_some(Cost::Remote)
    }

    async fn unwrap(&self, entry: &KeyEntry) -> Result<SecretBytes, KeyError> {
        let Wrapping::AzureKeyVault {
            vault_url,
            name,
            version,
        } = &entry.wrapping
        else {
            return Err(KeyError::wrong_kind());
        };
        let vault = KeyVault::at(&self.scope, vault_url, false)?;
        let given = self
            .entry
            .as_ref()
            .map(Credential::entry_to_settings)
            .transpose()?;
        let credential = Credential::choose(&self.scope, given, "sops.azure-kv").await?;
        let decrypt = async {
            let path = if version.is_empty() {
                format!("keys/{name}/decrypt")
            } else {
                format!("keys/{name}/{version}/decrypt")
            };
            let reply = vault
                .call(
                    &credential,
                    &path,
                    &[],
                    Some(json!({"alg": "RSA-OAEP-256", "value": entry.enc})),
                )
                .await?;
            decode_base64(reply.text_at("/value")?.expose())
        };
        self.scope
            .cached_data_key(&[&credential.fingerprint()], entry, decrypt)
            .await
    }
}
