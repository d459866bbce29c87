//! The transit engine of Vault and OpenBao.

use async_trait::async_trait;
use document::{SecretBytes, SecretText};
use serde_json::json;
use services::vault::{Login, Vault};
use services::{Endpoint, Scope};

use crate::keys::{Cost, KeyError, KeyService, decode_base64};
use crate::{KeyEntry, Wrapping};

pub(crate) struct Transit {
    pub scope: Scope,
    pub token: Option<SecretText>,
    pub namespace: Option<SecretText>,
    pub certificate: Option<SecretText>,
}

/// Fails if sops would refuse the address. Its default, `all`, lists none.
fn is_on_allowlist(scope: &Scope, address: &str) -> Result<bool, KeyError> {
    const VARIABLE: &str = "SOPS_HC_VAULT_ALLOWLIST";
    let list = scope.config().environment.get(VARIABLE).unwrap_or("all");
    if list == "all" {
        return Ok(false);
    }
    let address: Endpoint = address.parse()?;
    let mut listed = list
        .split(',')
        .filter_map(|entry| entry.trim().parse::<Endpoint>().ok());
    if listed.any(|entry| entry.covers(&address)) {
        return Ok(true);
    }
    Err(KeyError::new(format!(
        "the address is not in {VARIABLE} and was not called; if you trust it, add it there"
    )))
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
        let is_listed = is_on_allowlist(&self.scope, address)?;
        let mut vault = Vault::at(&self.scope, address, is_listed).await?;
        let exposed =
            |entry: &Option<SecretText>| entry.as_ref().map(|text| text.expose().to_owned());
        vault.namespace = exposed(&self.namespace).or(vault.namespace);
        let login = match &self.token {
            Some(token) => Login::Token(token.clone()),
            None => vault.login_without_token().await?,
        };
        // A tenant's CA must not decide who gets the process's own credential.
        if self.token.is_some() || matches!(login, Login::Kubernetes { .. }) {
            vault.authority = exposed(&self.certificate).or(vault.authority);
        }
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
