//! Data keys and logins, kept briefly. Concurrent requests for one entry make one call, and failures are not kept.

use std::sync::OnceLock;
use std::time::{Duration, Instant};

use aws_lc_rs::digest;

use super::Scope;
use crate::keys::KeyError;
use crate::{KeyEntry, SecretBytes, SecretText};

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
        Self(hash.finish().as_ref().try_into().expect("SHA-256 has 32 bytes"))
    }

    pub fn to_hex(self) -> String {
        hex::encode(self.0)
    }
}

type Entries = moka::future::Cache<CacheKey, (SecretBytes, Duration)>;

#[derive(Default)]
pub(super) struct Cache(OnceLock<Entries>);

struct OwnLifetime;

impl moka::Expiry<CacheKey, (SecretBytes, Duration)> for OwnLifetime {
    fn expire_after_create(&self, _: &CacheKey, entry: &(SecretBytes, Duration), _: Instant) -> Option<Duration> {
        Some(entry.1)
    }
}

impl Scope {
    fn entries(&self) -> &Entries {
        self.remote.cache.0.get_or_init(|| {
            let weigh = |_: &CacheKey, entry: &(SecretBytes, Duration)| entry.0.expose().len() as u32 + 256;
            Entries::builder().max_capacity(CAPACITY_BYTES).weigher(weigh).expire_after(OwnLifetime).build()
        })
    }

    /// The only way to an entry, so every entry belongs to one namespace.
    fn key(&self, kind: &str, parts: &[&str]) -> CacheKey {
        CacheKey::of([&*self.namespace, kind].into_iter().chain(parts.iter().copied()))
    }

    /// `credential` must tell apart any two identities that the service might treat differently.
    pub async fn cached_data_key(
        &self,
        credential: &[&str],
        entry: &KeyEntry,
        unwrap: impl Future<Output = Result<SecretBytes, KeyError>>,
    ) -> Result<SecretBytes, KeyError> {
        let key = self.key(&format!("{entry:?}"), credential);
        let fetch = Box::pin(async { Ok::<_, KeyError>((unwrap.await?, self.config().cache_time)) });
        self.entries().try_get_with(key, fetch).await.map(|entry| entry.0).map_err(|error| KeyError::clone(&error))
    }

    /// Runs `call` with a cached token. `login` gives a token and its lifetime, of which at most half is used.
    /// A token that the service refuses is dropped.
    pub async fn with_login<T, Call: Future<Output = Result<T, KeyError>>>(
        &self,
        credential: &[&str],
        login: impl Future<Output = Result<(SecretText, Option<Duration>), KeyError>>,
        call: impl FnOnce(SecretText) -> Call,
    ) -> Result<T, KeyError> {
        let key = self.key("login", credential);
        let fetch = Box::pin(async {
            // Callers take a status for the answer to their own request, and 404 for a missing secret.
            let (token, lifetime) = login.await.map_err(|mut error| {
                error.status = None;
                error.during("login")
            })?;
            let keep = lifetime.map_or(Duration::MAX, |lifetime| lifetime / 2).min(self.config().cache_time);
            Ok::<_, KeyError>((token.expose().as_bytes().into(), keep))
        });
        let (token, _) = self.entries().try_get_with(key, fetch).await.map_err(|error| KeyError::clone(&error))?;
        let outcome = call(SecretText::from_bytes_lossy(token.expose())).await;
        if outcome.as_ref().is_err_and(|error| matches!(error.status, Some(401 | 403))) {
            self.entries().invalidate(&key).await;
        }
        outcome
    }
}
