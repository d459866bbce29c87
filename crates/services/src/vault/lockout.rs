//! Keeps a stale password or secret id from locking its user. After five failures, Vault refuses
//! everyone who logs in under that name.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant, SystemTime};

use moka::future::Cache;
use tokio::sync::Mutex;

use crate::{CacheKey, Config, Error, Reply};

/// By default, Vault forgets its count of failures after 15 minutes without one.
const PAUSE: Duration = Duration::from_secs(16 * 60);
const REMEDY: &str = "unless it changes, this credential is tried only every 16 minutes";
const LOCK_POLL: Duration = Duration::from_millis(10);
const MOST_CREDENTIALS: u64 = 10_000;

type LastRefusal = Arc<Mutex<Option<(Instant, Error)>>>;

/// All tenants share it, as they share Vault's count. An entry is found only by its credential.
static REFUSALS: LazyLock<Cache<CacheKey, LastRefusal>> = LazyLock::new(|| {
    Cache::builder()
        .max_capacity(MOST_CREDENTIALS)
        .time_to_idle(PAUSE)
        .build()
});

/// One attempt to log in.
pub(super) struct Attempt {
    /// The server and the login's path.
    pub place: CacheKey,
    /// Those, and the secret.
    pub credential: CacheKey,
}

pub(super) async fn unless_refused_lately(
    attempt: Attempt,
    config: &Config,
    login: impl Future<Output = Result<Reply, Error>>,
) -> Result<Reply, Error> {
    let entry = REFUSALS.entry(attempt.credential).or_default().await;
    // Held during the login, so that several releases do not all fail at once.
    let mut last = entry.value().lock().await;
    if let Some((_, refusal)) = last.as_ref().filter(|(at, _)| at.elapsed() < PAUSE) {
        return Err(refusal.clone());
    }
    let shared = match &config.refusals_folder {
        Some(folder) => Some(SharedRecord::lock(folder, &attempt, config.deadline).await?),
        None => None,
    };
    if shared
        .as_ref()
        .is_some_and(SharedRecord::has_recent_refusal)
    {
        return Err(Error::new("Vault has refused the login").with_hint(REMEDY));
    }
    match login.await {
        Err(error) if error.is_refusal() || error.status == Some(400) => {
            let refusal = error.with_hint(REMEDY);
            *last = Some((Instant::now(), refusal.clone()));
            if let Some(shared) = shared {
                shared.note_refusal()?;
            }
            Err(refusal)
        }
        outcome => outcome,
    }
}

/// Two empty files: a lock for the place, and a mark whose age is that of the last refusal.
struct SharedRecord {
    _lock: File,
    mark: PathBuf,
}

impl SharedRecord {
    async fn lock(folder: &Path, attempt: &Attempt, deadline: Duration) -> Result<Self, Error> {
        let path = folder.join(format!("flux-sops-login-{:.16}", attempt.place.to_hex()));
        let lock = File::options()
            .create(true)
            .append(true)
            .open(path)
            .map_err(unwritable)?;
        let started = Instant::now();
        while let Err(error) = lock.try_lock() {
            match error {
                TryLockError::Error(error) => return Err(unwritable(error)),
                TryLockError::WouldBlock if started.elapsed() > deadline => {
                    return Err(Error::outage(
                        "Vault has not answered the login of another run; check the server",
                    ));
                }
                TryLockError::WouldBlock => tokio::time::sleep(LOCK_POLL).await,
            }
        }
        // Too little of the hash to confirm a guess at a password.
        let mark = format!("flux-sops-refused-{:.4}", attempt.credential.to_hex());
        Ok(Self {
            _lock: lock,
            mark: folder.join(mark),
        })
    }

    fn has_recent_refusal(&self) -> bool {
        let refused_at = self.mark.metadata().and_then(|mark| mark.modified());
        refused_at.is_ok_and(|at| at.elapsed().unwrap_or_default() < PAUSE)
    }

    fn note_refusal(&self) -> Result<(), Error> {
        let mark = File::options().create(true).append(true).open(&self.mark);
        mark.and_then(|mark| mark.set_modified(SystemTime::now()))
            .map_err(unwritable)
    }
}

fn unwritable(error: std::io::Error) -> Error {
    Error::new(format!(
        "cannot keep track of Vault logins in the temporary folder: {error}; set TMPDIR to a writable one"
    ))
}
