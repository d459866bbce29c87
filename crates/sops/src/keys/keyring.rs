//! Recovers a file's data key, trying the cheapest keys first.

use std::sync::Arc;
use std::time::{Duration, Instant};

use document::{Error, ErrorKind, SecretBytes};

use super::{Cost, KeyError, KeyService, shamir};
use crate::{DataKey, KeyEntry, Metadata, Wrapping};

/// Time for all local keys of one file. Honest files need milliseconds.
const LOCAL_TIME: Duration = Duration::from_secs(3);
/// No further key service is asked for one file after this long.
const REMOTE_TIME: Duration = Duration::from_secs(30);

/// The key services that one tenant, or one user, may use.
#[derive(Clone, Default)]
pub struct Keyring {
    services: Vec<Arc<dyn KeyService>>,
    /// Added to the message when no key works.
    notes: Vec<String>,
    /// The kinds of key that are tried first, whatever they cost.
    preferred: Vec<String>,
}

impl Keyring {
    pub fn add(&mut self, service: impl KeyService + 'static) {
        self.services.push(Arc::new(service));
    }

    /// `kinds` is spelled as `SOPS_DECRYPTION_ORDER`, such as `hc_vault,pgp`.
    pub fn prefer(&mut self, kinds: &str) {
        self.preferred = kinds
            .split(',')
            .map(|kind| kind.trim().to_owned())
            .collect();
    }

    fn rank(&self, wrapping: &Wrapping) -> usize {
        let position = self
            .preferred
            .iter()
            .position(|kind| kind == wrapping.list());
        position.unwrap_or(self.preferred.len())
    }

    /// Adds a line to the message that is shown when no key works.
    pub fn note(&mut self, note: String) {
        self.notes.push(note);
    }

    /// Tries each service that handles the entry, for a key ring that serves as one service of
    /// another.
    pub async fn unwrap(&self, entry: &KeyEntry) -> Result<SecretBytes, KeyError> {
        let mut outcome = Err(why_no_service(&entry.wrapping));
        for service in self
            .services
            .iter()
            .filter(|service| service.cost(&entry.wrapping).is_some())
        {
            if outcome.is_err() {
                outcome = service.unwrap(entry).await;
            }
        }
        outcome
    }

    pub async fn data_key(&self, metadata: &Metadata) -> Result<DataKey, Error> {
        let groups = &metadata.groups;
        let is_shared = groups.len() > 1;
        let wanted = if is_shared {
            metadata.threshold.unwrap_or(groups.len()).max(2)
        } else {
            1
        };
        let mut attempts = Vec::new();
        let mut failures = Vec::new();
        for (group, entry) in groups
            .iter()
            .enumerate()
            .flat_map(|(group, keys)| keys.iter().map(move |key| (group, key)))
        {
            let count_before = attempts.len();
            attempts.extend(
                self.services
                    .iter()
                    .filter_map(|s| Some((s.cost(&entry.wrapping)?, group, entry, s))),
            );
            if attempts.len() == count_before {
                failures.push((group, entry, why_no_service(&entry.wrapping)));
            }
        }
        attempts.sort_by_key(|(cost, _, entry, _)| (self.rank(&entry.wrapping), *cost));

        let [mut spent_locally, mut spent_remotely, mut spent_asking] = [Duration::ZERO; 3];
        let mut shares: Vec<Option<SecretBytes>> = vec![None; groups.len()];
        for (cost, group, entry, service) in attempts {
            if shares[group].is_some() || shares.iter().flatten().count() == wanted {
                continue;
            }
            let (spent, limit) = match cost {
                Cost::Likely | Cost::Local => (&mut spent_locally, LOCAL_TIME),
                Cost::Remote => (&mut spent_remotely, REMOTE_TIME),
                Cost::Interactive => (&mut spent_asking, Duration::MAX),
            };
            let started = Instant::now();
            let outcome = if *spent > limit {
                Err(KeyError::new(
                    "not tried: the keys before it used up the time limit",
                ))
            } else {
                service.unwrap(entry).await
            };
            *spent += started.elapsed();
            match outcome {
                Ok(share) if share.expose().len() == DataKey::LEN + usize::from(is_shared) => {
                    shares[group] = Some(share)
                }
                Ok(_) => {
                    failures.push((group, entry, KeyError::new("it does not hold a data key")))
                }
                Err(error) => failures.push((group, entry, error)),
            }
        }

        let tried = failures
            .iter()
            .filter(|(group, ..)| shares[*group].is_none());
        let lines = tried.map(|(_, entry, error)| format!("{}: {error}", entry.wrapping));
        let tried: String = self
            .notes
            .iter()
            .cloned()
            .chain(lines)
            .map(|line| format!("\n  {line}"))
            .collect();
        let mut opened: Vec<SecretBytes> = shares.into_iter().flatten().collect();
        let needed = if is_shared && metadata.threshold.is_none() {
            2
        } else {
            wanted
        };
        if opened.len() < needed {
            let too_few = ErrorKind::TooFewGroups {
                opened: opened.len(),
                needed,
                tried: tried.clone(),
            };
            return Err(if is_shared {
                too_few
            } else {
                ErrorKind::NoKey(tried)
            }
            .into());
        }
        let key = if is_shared {
            shamir::combine(&opened)
        } else {
            opened.pop()
        };
        key.and_then(DataKey::new)
            .ok_or_else(|| ErrorKind::Metadata("two key groups hold the same share".into()).into())
    }
}

fn why_no_service(wrapping: &Wrapping) -> KeyError {
    KeyError::new(match wrapping {
        Wrapping::Age { .. } => "no age key was given",
        Wrapping::Pgp { .. } if cfg!(any(feature = "pgp", feature = "pgp-openssl")) => {
            "no PGP key was given"
        }
        Wrapping::Unsupported { .. } => "this key type is unsupported",
        _ => "this key type is unsupported by this build, which lacks its cargo feature",
    })
}
