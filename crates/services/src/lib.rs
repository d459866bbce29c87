//! The one way out to a key service or secret manager: allowed addresses only, no redirects, a deadline on
//! each call, back-off on throttling, and a cache that no two tenants share.

mod address;
#[cfg(feature = "azure")]
pub mod azure;
mod backoff;
mod cache;
mod cluster;
mod config;
mod error;
#[cfg(feature = "gcp")]
pub mod google;
mod http;
#[cfg(any(feature = "azure", feature = "gcp"))]
mod jwt;
mod scope;
mod settings;
#[cfg(feature = "vault")]
pub mod vault;

pub use address::{Endpoint, join_path};
pub use cache::CacheKey;
pub use cluster::{Cluster, ServiceAccount, VaultInstance};
pub use config::{Ambient, Config};
pub use error::Error;
pub use http::Reply;
pub use scope::{Remote, Scope};
pub use settings::Settings;
