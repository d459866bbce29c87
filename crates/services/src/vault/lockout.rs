//! Keeps a stale password or secret id from locking its user. After five failures, Vault refuses
//! everyone who logs in under that name.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use moka::future::Cache;
use tokio::sync::Mutex;

use crate::{CacheKey, Error, Reply};

/// By default, Vault forgets its count of failures after 15 minutes without one.
const PAUSE: Duration = Duration::from_secs(16 * 60);
const MOST_CREDENTIALS: u64 = 10_000;

type LastRefusal = Arc<Mutex<Option<(Instant, Error)>>>;

/// All tenants share it, as they share Vault's count. An entry is found only by its credential.
static REFUSALS: LazyLock<Cache<CacheKey, LastRefusal>> = LazyLock::new(|| {
    Cache::builder()
        .max_capacity(MOST_CREDENTIALS)
        .time_to_idle(PAUSE)
        .build()
});

pub(super) async fn unless_refused_lately(
    credential: CacheKey,
    login: impl Future<Output = Result<Reply, Error>>,
) -> Result<Reply, Error> {
    let entry = REFUSALS.entry(credential).or_default().await.into_value();
    // Held during the login, so that several releases do not all fail at once.
    let mut last = entry.lock().await;
    if let Some((_, refusal)) = last.as_ref().filter(|(at, _)| at.elapsed() < PAUSE) {
        return Err(refusal.clone());
    }
    match login.await {
        Err(error) if error.is_refusal() || error.status == Some(400) => {
            let refusal = error
                .with_hint("unless it changes, this credential is tried only every 16 minutes");
            *last = Some((Instant::now(), refusal.clone()));
            Err(refusal)
        }
        outcome => outcome,
    }
}
