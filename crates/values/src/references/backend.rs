//! What every secret manager implements.

use async_trait::async_trait;
use document::Map;

use super::{Address, Leases};

/// A secret manager.
#[async_trait]
pub(super) trait Backend: Send + Sync {
    /// What one request reads, so that it is read once. By default all keys of a path come together.
    fn unit(&self, address: &Address) -> Address {
        Address { key: String::new(), ..address.clone() }
    }

    /// The keys of a [`unit`](Self::unit).
    async fn read(&self, unit: &Address, leases: &mut Leases) -> Result<Map, services::Error>;
}
