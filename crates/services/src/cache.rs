//! Data keys and logins, kept briefly. Concurrent requests for one entry make one call, and
//! failures are not kept.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use aws_lc_rs::digest;
use document::SecretBytes;

use crate::Error;

const CAPACITY_BYTES: u64 = 8 << 20;

/// A hash of everything that decides an entry, so that the cache holds no credential.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct CacheKey([u8; 32]);

impl CacheKey {
    pub fn of<'a>(parts: impl IntoIterator<Item = &'a str>) -> Self {
        let mut hash = digest::Context::new(&digest::SHA256);
        for part in parts {
            hash.update(&part.len().to_le_bytes());
            hash.update(part.as_bytes());
        }
        Self(
            hash.finish()
                .as_ref()
                .try_into()
                .expect("SHA-256 has 32 bytes"),
        )
    }

    pub fn to_hex(self) -> String {
        hex::encode(self.0)
    }
}

type Entries = moka::future::Cache<CacheKey, (SecretBytes, Duration)>;

#[derive(Default)]
pub(crate) struct Cache(OnceLock<Entries>);

struct OwnLifetime;

impl moka::Expiry<CacheKey, (SecretBytes, Duration)> for OwnLifetime {
    fn expire_after_create(
        &self,
        _: &CacheKey,
        entry: &(SecretBytes, Duration),
        _: Instant,
    ) -> Option<Duration> {
        Some(entry.1)
    }
}

impl Cache {
    /// Made on first use: most runs of the command line call no service.
    fn entries(&self) -> &Entries {
        self.0.get_or_init(|| {
            let weigh =
                |_: &CacheKey, entry: &(SecretBytes, Duration)| entry.0.expose().len() as u32 + 256;
            Entries::builder()
                .max_capacity(CAPACITY_BYTES)
                .weigher(weigh)
                .expire_after(OwnLifetime)
                .build()
        })
    }

    /// `fetch` gives a secret, and how long it may be kept.
    pub async fn get_or_fetch(
        &self,
        key: CacheKey,
        fetch: impl Future<Output = Result<(SecretBytes, Duration), Error>>,
    ) -> Result<SecretBytes, Error> {
        match self.entries().try_get_with(key, Box::pin(fetch)).await {
            Ok((secret, _)) => Ok(secret),
            Err(error) => Err(Error::clone(&error)),
        }
    }

    pub async fn remove(&self, key: &CacheKey) {
        self.entries().invalidate(key).await;
    }
}
