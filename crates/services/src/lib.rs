//! The one way out to a key service or secret manager: allowed addresses only, a deadline on each
//! call, retries, back-off on throttling, and a cache that no two tenants share.

mod account;
mod address;
#[cfg(feature = "aws")]
pub mod aws;
#[cfg(feature = "azure")]
pub mod azure;
mod cache;
mod cluster;
mod config;
mod error;
#[cfg(feature = "gcp")]
pub mod google;
#[cfg(any(feature = "azure", feature = "gcp"))]
mod jwt;
mod scope;
mod settings;
mod transport;
#[cfg(feature = "vault")]
pub mod vault;

pub use account::{ServiceAccount, TokenRequest};
pub use address::{Endpoint, join_path};
pub use cache::CacheKey;
pub use cluster::{Cluster, VaultInstance};
pub use config::{Ambient, Config};
pub use error::Error;
pub use scope::{Remote, Scope};
pub use settings::Settings;
pub use transport::fault::KV2_PATH_WARNING;
pub use transport::http::Reply;
pub use transport::proxy::{client_builder, proxy_for};

/// Revokes the Vault tokens that this process has logged in for and no lease needs. Call it before
/// exiting.
pub async fn log_out() {
    #[cfg(feature = "vault")]
    vault::revoke_idle_tokens().await;
}
