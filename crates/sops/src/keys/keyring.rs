//! Recovering a file's data key. Every kind of key sits behind [`KeyService`].

mod age;
#[cfg(feature = "aws")]
mod aws;
#[cfg(feature = "azure")]
mod azure;
#[cfg(feature = "barbican")]
mod barbican;
mod credentials;
#[cfg(feature = "gcp")]
mod gcp;
#[cfg(any(feature = "pgp", feature = "pgp-openssl"))]
mod pgp;
mod shamir;
mod ssh;
#[cfg(feature = "vault")]
mod vault;

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};

pub use self::age::Passphrase;
pub use self::credentials::Credentials;
use crate::{DataKey, Error, ErrorKind, KeyEntry, Metadata, SecretBytes, SecretText, Wrapping};

/// Time for all local keys of one file. Honest files need milliseconds.
const LOCAL_TIME: Duration = Duration::from_secs(3);
/// No further key service is asked for one file after this long.
const REMOTE_TIME: Duration = Duration::from_secs(30);

/// Why one key did not work. The text holds no key, credential or plaintext.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct KeyError {
    message: String,
    /// The service asked us to slow down, for this long if it said.
    pub(crate) throttled: Option<Duration>,
    /// The HTTP status of the refusal, if a service answered.
    pub status: Option<u16>,
}

impl KeyError {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), throttled: None, status: None }
    }

    /// For a service that is handed an entry which it does not handle.
    pub fn wrong_kind() -> Self {
        Self::new("it is another kind of key")
    }

    /// Says which step failed.
    pub fn during(mut self, step: &str) -> Self {
        self.message = format!("{step}: {}", self.message);
        self
    }
}

/// Keys are tried in this order, so that no network call is made while a local key might do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cost {
    Likely,
    Local,
    /// It may wait for a person, so no time limit applies.
    Interactive,
    Remote,
}

#[async_trait]
pub trait KeyService: Send + Sync {
    /// `None` if this service does not handle that kind of key.
    fn cost(&self, wrapping: &Wrapping) -> Option<Cost>;

    /// The data key, or a share of it.
    async fn unwrap(&self, entry: &KeyEntry) -> Result<SecretBytes, KeyError>;
}

/// The key services that one tenant, or one user, may use.
#[derive(Clone, Default)]
pub struct Keyring {
    services: Vec<Arc<dyn KeyService>>,
    /// Added to the message when no key works.
    notes: Vec<String>,
}

impl Keyring {
    pub fn add(&mut self, service: impl KeyService + 'static) {
        self.services.push(Arc::new(service));
    }

    /// Adds a line to the message that is shown when no key works.
    pub fn note(&mut self, note: String) {
        self.notes.push(note);
    }

    /// Tries each service that handles the entry, for a key ring that serves as one service of another.
    pub async fn unwrap(&self, entry: &KeyEntry) -> Result<SecretBytes, KeyError> {
        let mut outcome = Err(why_no_service(&entry.wrapping));
        for service in self.services.iter().filter(|service| service.cost(&entry.wrapping).is_some()) {
            if outcome.is_err() {
                outcome = service.unwrap(entry).await;
            }
        }
        outcome
    }

    pub async fn data_key(&self, metadata: &Metadata) -> Result<DataKey, Error> {
        let groups = &metadata.groups;
        let is_shared = groups.len() > 1;
        let wanted = if is_shared { metadata.threshold.unwrap_or(groups.len()).max(2) } else { 1 };
        let (mut attempts, mut failures) = (Vec::new(), Vec::new());
        for (group, entry) in
            groups.iter().enumerate().flat_map(|(group, keys)| keys.iter().map(move |key| (group, key)))
        {
            let count_before = attempts.len();
            attempts.extend(self.services.iter().filter_map(|s| Some((s.cost(&entry.wrapping)?, group, entry, s))));
            if attempts.len() == count_before {
                failures.push((group, entry, why_no_service(&entry.wrapping)));
            }
        }
        attempts.sort_by_key(|(cost, ..)| *cost);

        let mut started = Instant::now();
        let mut shares: Vec<Option<SecretBytes>> = vec![None; groups.len()];
        for (cost, group, entry, service) in attempts {
            if shares[group].is_some() || shares.iter().flatten().count() == wanted {
                continue;
            }
            let outcome = if cost == Cost::Interactive {
                let outcome = service.unwrap(entry).await;
                started = Instant::now();
                outcome
            } else if started.elapsed() > if cost == Cost::Remote { REMOTE_TIME } else { LOCAL_TIME } {
                Err(KeyError::new("not tried: the keys before it used up the time limit"))
            } else {
                service.unwrap(entry).await
            };
            match outcome {
                Ok(share) if share.expose().len() == DataKey::LEN + usize::from(is_shared) => {
                    shares[group] = Some(share)
                }
                Ok(_) => failures.push((group, entry, KeyError::new("it does not hold a data key"))),
                Err(error) => failures.push((group, entry, error)),
            }
        }

        let tried = failures.iter().filter(|(group, ..)| shares[*group].is_none());
        let lines = tried.map(|(_, entry, error)| format!("{}: {error}", entry.wrapping));
        let tried: String = self.notes.iter().cloned().chain(lines).map(|line| format!("\n  {line}")).collect();
        let mut opened: Vec<SecretBytes> = shares.into_iter().flatten().collect();
        let needed = if is_shared && metadata.threshold.is_none() { 2 } else { wanted };
        if opened.len() < needed {
            let too_few = ErrorKind::TooFewGroups { opened: opened.len(), needed, tried: tried.clone() };
            return Err(if is_shared { too_few } else { ErrorKind::NoKey(tried) }.into());
        }
        let key = if is_shared { shamir::combine(&opened) } else { opened.pop() };
        key.and_then(DataKey::new)
            .ok_or_else(|| ErrorKind::Metadata("two key groups hold the same share".into()).into())
    }
}

fn why_no_service(wrapping: &Wrapping) -> KeyError {
    KeyError::new(match wrapping {
        Wrapping::Age { .. } => "no age key was given",
        Wrapping::Pgp { .. } if cfg!(any(feature = "pgp", feature = "pgp-openssl")) => "no PGP key was given",
        Wrapping::Unsupported { .. } => "this key type is unsupported",
        _ => "this key type is unsupported by this build, which lacks its cargo feature",
    })
}

/// A [`Passphrase`] for places where nobody can be asked.
pub fn no_passphrase() -> Result<SecretText, KeyError> {
    Err(KeyError::new("the key is protected by a passphrase; supply it without one"))
}

/// Public-key operations take long enough to stall other tenants' tasks.
async fn on_blocking_thread(
    work: impl FnOnce() -> Result<SecretBytes, KeyError> + Send + 'static,
) -> Result<SecretBytes, KeyError> {
    crate::compute(work).await.unwrap_or_else(|| Err(KeyError::new("its `enc` could not be processed")))
}

/// Key services differ in alphabet and padding, so both of each are read.
pub fn decode_base64(text: &str) -> Result<SecretBytes, KeyError> {
    let standard = SecretText::from(text.trim().trim_end_matches('=').replace('-', "+").replace('_', "/"));
    let bytes =
        BASE64_STANDARD_NO_PAD.decode(standard.expose()).map_err(|_| KeyError::new("a key is not valid base64"))?;
    Ok(bytes.into())
}
