//! What only a controller can supply: service accounts, their tokens, and the Vault servers that
//! are listed.

use async_trait::async_trait;
use document::SecretText;

use crate::{Error, ServiceAccount, TokenRequest};

/// What a controller knows about the object that it works for.
#[async_trait]
pub trait Cluster: Send + Sync {
    /// The account that the object names, if it names one.
    async fn service_account(&self) -> Result<Option<ServiceAccount>, Error>;

    /// A short-lived token of that account.
    async fn token(&self, request: TokenRequest) -> Result<SecretText, Error>;

    /// The Vault servers that the administrator lists for Kubernetes login.
    async fn vault_instances(&self) -> Result<Vec<VaultInstance>, Error>;
}

#[derive(Clone, Debug)]
pub struct VaultInstance {
    pub address: String,
    pub login_path: String,
}
