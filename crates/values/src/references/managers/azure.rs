//! Secrets in Azure Key Vault. PATH is the vault's name, and KEY the secret's.

use async_trait::async_trait;
use document::Value;
use services::azure::{Credential, KeyVault};
use services::{Scope, Settings};

use super::backend::{Backend, Field, Fields};
use crate::references::{Address, Leases};

/// Names the vault's address in another cloud. `{vault}` stands for PATH.
const ADDRESS_SETTING: &str = "AZURE_KEYVAULT_ADDRESS";

pub(crate) struct AzureSecrets {
    pub scope: Scope,
    pub settings: Settings,
}

#[async_trait]
impl Backend for AzureSecrets {
    fn unit(&self, address: &Address) -> Address {
        address.clone()
    }

    async fn read(&self, unit: &Address, _: &mut Leases) -> Result<Fields, services::Error> {
        let version = unit.version.as_deref().unwrap_or_default();
        let is_name = |name: &str| name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-');
        if unit.key.is_empty() || ![&unit.path, &unit.key, version].into_iter().all(is_name) {
            return Err(services::Error::new(
                "the names of a vault, a secret and a version have only letters, digits and hyphens",
            ));
        }
        let settings = &self.settings;
        let address = settings
            .get(ADDRESS_SETTING)
            .unwrap_or("https://{vault}.vault.azure.net")
            .replace("{vault}", &unit.path);
        let vault = KeyVault::at(&self.scope, &address, settings.trusted)?;
        let given = settings.get("AZURE_CLIENT_ID").map(|_| settings.clone());
        let credential = Credential::choose(
            &self.scope,
            given,
            "AZURE_CLIENT_ID and AZURE_CLIENT_SECRET",
        )
        .await?;
        match vault
            .call(
                &credential,
                &format!("secrets/{}/{version}", unit.key),
                &[],
                None,
            )
            .await
        {
            Ok(reply) => Ok(Fields::from([(
                unit.key.clone(),
                Field::Value(Value::Text(reply.text_at("/value")?)),
            )])),
            Err(error) if error.status == Some(404) => Ok(Fields::new()),
            Err(error)
                if error.status == Some(403) && error.code.as_deref() == Some("SecretDisabled") =>
            {
                Ok(Fields::from([(unit.key.clone(), Field::Disabled)]))
            }
            Err(error) => Err(error),
        }
    }
}
