//! The transit engine of Vault and OpenBao.

use async_trait::async_trait;
use serde_json::json;

use super::{Cost, KeyError, KeyService, decode_base64};
use crate::remote::Scope;
use crate::remote::vault::{Login, Vault, ambient_token};
use crate::{KeyEntry, SecretBytes, SecretText, Wrapping};

pub(super) struct Transit {
    pub scope: Scope,
    pub token: Option<SecretText>,
    pub namespace: Option<SecretText>,
    pub certificate: Option<SecretText>,
}

impl Transit {
    async fn login(&self, vault: &Vault) -> Result<Login, KeyError> {
        if let Some(token) = &self.token {
            return Ok(Login::Token(token.clone()));
        }
        let Some(account) = self.scope.service_account().await? else {
            return match ambient_token(&self.scope) {
                // Another allowed server may be a tenant's.
                Some(token) if vault.is_own || self.scope.config().single_user => Ok(Login::Token(token)),
                Some(_) => Err(KeyError::new("no credential; this server's own token is sent only to its VAULT_ADDR")),
                None => Err(self.scope.no_credential("sops.vault-token", "VAULT_TOKEN")),
            };
        };
        let unlisted =
            "no credential; add sops.vault-token to the Secret, or list this address in --sops-vault-configmap";
        let path = vault.login_path.clone().ok_or_else(|| KeyError::new(unlisted))?;
        Ok(Login::Kubernetes { path, role: format!("{}_{}", account.namespace, account.name), account })
    }
}

#[async_trait]
impl KeyService for Transit {
    fn cost(&self, wrapping: &Wrapping) -> Option<Cost> {
        matches!(wrapping, Wrapping::Vault { .. }).then_some(Cost::Remote)
    }

    async fn unwrap(&self, entry: &KeyEntry) -> Result<SecretBytes, KeyError> {
        let Wrapping::Vault { address, engine_path, key_name } = &entry.wrapping else {
            return Err(KeyError::wrong_kind());
        };
        let mut vault = Vault::at(&self.scope, address, false).await?;
        let exposed = |entry: &Option<SecretText>| entry.as_ref().map(|text| text.expose().to_owned());
        vault.namespace = exposed(&self.namespace).or(vault.namespace);
        vault.authority = exposed(&self.certificate).or(vault.authority);
        let (vault, login) = (&vault, self.login(&vault).await?);
        let decrypt = vault.with_token(&login, |token| async move {
            let path = format!("{}/decrypt/{key_name}", engine_path.trim_matches('/'));
            let reply = vault.write(&path, Some(&token), &json!({"ciphertext": entry.enc})).await?;
            decode_base64(reply.text_at("/data/plaintext")?.expose())
        });
        self.scope.cached_data_key(&vault.identity(&login.fingerprint()), entry, decrypt).await
    }
}
