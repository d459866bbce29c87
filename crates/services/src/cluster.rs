//! What only a controller can supply: service accounts, their tokens, and the Vault servers that
//! are listed.

use std::collections::BTreeMap;

use async_trait::async_trait;
use document::SecretText;

use crate::Error;

/// What a controller knows about the object that it works for.
#[async_trait]
pub trait Cluster: Send + Sync {
    /// The account that the object names, if it names one.
    async fn service_account(&self) -> Result<Option<ServiceAccount>, Error>;

    /// A short-lived token of that account.
    async fn token(&self, audience: &str) -> Result<SecretText, Error>;

    /// The Vault servers that the administrator lists for Kubernetes login.
    async fn vault_instances(&self) -> Result<Vec<VaultInstance>, Error>;
}

#[derive(Clone, Debug)]
pub struct ServiceAccount {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, Debug)]
pub struct VaultInstance {
    pub address: String,
    pub login_path: String,
}

impl ServiceAccount {
    pub fn annotation(&self, name: &str) -> Result<&str, Error> {
        let missing = || {
            Error::new(format!(
                "ServiceAccount {} lacks the annotation {name}",
                self.name
            ))
        };
        self.annotations
            .get(name)
            .map(String::as_str)
            .ok_or_else(missing)
    }

    /// Changes when the account is recreated or points to another cloud identity.
    pub fn fingerprint(&self) -> String {
        format!("{self:?}")
    }
}
