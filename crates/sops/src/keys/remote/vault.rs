//! The transit engine of Vault and OpenBao.

use async_trait::async_trait;
use document::{SecretBytes, SecretText};
use serde_json::json;
use services::Scope;
use services::vault::{Login, Vault};

use crate::keys::{Cost, KeyError, KeyService, decode_base64};
use crate::{KeyEntry, Wrapping};

pub(crate) struct Transit {
    pub scope: Scope,
    pub token: Option<SecretText>,
    pub namespace: Option<SecretText>,
    pub certificate: Option<SecretText>,
}

#[async_trait]
impl KeyService for Transit {
    fn cost(&self, wrapping: &Wrapping) -> Option<Cost> {
        matches!(wrapping, Wrapping::Vault { .. }).then_some(Cost::Remote)
    }

    async fn unwrap(&self, entry: &KeyEntry) -> Result<SecretBytes, KeyError> {
        let Wrapping::Vault {
            address,
            engine_path,
            key_name,
        } = &entry.wrapping
        else {
            return Err(KeyError::wrong_kind());
        };
        let mut vault = Vault::at(&self.scope, address, false).await?;
        let exposed =
            |entry: &Option<SecretText>| entry.as_ref().map(|text| text.expose().to_owned());
        vault.namespace = exposed(&self.namespace).or(vault.namespace);
        vault.authority = exposed(&self.certificate).or(vault.authority);
        let login = match &self.token {
            Some(token) => Login::Token(token.clone()),
            None => vault.login_without_token().await?,
        };
        let vault = &vault;
        let decrypt = vault.with_token(&login, |token| async move {
            let path = format!("{}/decrypt/{key_name}", engine_path.trim_matches('/'));
            let reply = vault
                .write(&path, Some(&token), &json!({"ciphertext": entry.enc}))
                .await?;
            decode_base64(reply.text_at("/data/plaintext")?.expose())
        });
        self.scope
            .cached_data_key(&vault.identity(&login.fingerprint()), entry, decrypt)
            .await
    }
}
