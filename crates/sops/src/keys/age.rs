//! age: X25519, post-quantum and SSH identities.

use std::io::Read;
use std::sync::Arc;

use age::secrecy::SecretString;
use async_trait::async_trait;
use document::{SecretBytes, SecretText, decode_text};

use super::service::on_blocking_thread;
use super::{KeyError, KeyService, Passphrase, ssh};
use crate::{DataKey, KeyEntry, Wrapping, limits};

/// sops writes one stanza. Each further one would cost a key agreement with every identity.
const MAX_STANZAS: usize = 8;

#[derive(Clone, Default)]
pub struct AgeKeys {
    identities: Vec<Arc<dyn age::Identity + Send + Sync>>,
    recipients: Vec<String>,
    /// The identities of plugins, which would run a program.
    pub plugin_lines: Vec<SecretText>,
}

impl AgeKeys {
    pub fn is_empty(&self) -> bool {
        self.identities.is_empty()
    }

    /// Adds the keys of an age identity file or an SSH private key. Either may be protected by a
    /// passphrase.
    pub fn add(&mut self, file: &[u8], passphrase: Passphrase<'_>) -> Result<(), KeyError> {
        if file.starts_with(b"age-encryption.org/") {
            return self.add(
                unlock_identity_file(file, passphrase)?.expose(),
                &super::no_passphrase,
            );
        }
        let text = decode_text(file).map_err(|error| KeyError::new(error.to_string()))?;
        let text = SecretText::from(text.expose().replace("\r\n", "\n"));
        let lines = text.expose().split(['\n', '\r']).map(str::trim).zip(1..);
        let lines: Vec<(&str, usize)> = lines
            .filter(|(line, _)| !line.is_empty() && !line.starts_with('#'))
            .collect();
        let armored = || {
            SecretText::from(
                lines
                    .iter()
                    .flat_map(|(line, _)| [line, "\n"])
                    .collect::<String>(),
            )
        };
        match lines.first() {
            None => Err(KeyError::new(
                "it holds no key; create one with `age-keygen`",
            )),
            Some(("-----BEGIN AGE ENCRYPTED FILE-----", _)) => self.add(
                unlock_identity_file(armored().expose().as_bytes(), passphrase)?.expose(),
                &super::no_passphrase,
            ),
            Some((first, _)) if first.starts_with("-----BEGIN") => {
                self.identities
                    .push(Arc::new(ssh::identity(armored().expose(), passphrase)?));
                Ok(())
            }
            Some(_) => lines.iter().try_for_each(|(line, number)| {
                self.add_native(line)
                    .map_err(|cause| KeyError::new(format!("line {number} {cause}")))
            }),
        }
    }

    fn add_native(&mut self, line: &str) -> Result<(), String> {
        if self.identities.len() >= limits::PRIVATE_KEYS {
            return Err(format!(
                "exceeds the limit of {} age keys",
                limits::PRIVATE_KEYS
            ));
        }
        if let Ok(identity) = line.parse::<age::x25519::Identity>() {
            self.recipients.push(identity.to_public().to_string());
            self.identities.push(Arc::new(identity));
        } else if let Ok(identity) = line.parse::<age::pq::Identity>() {
            self.recipients.push(identity.to_public().to_string());
            self.identities.push(Arc::new(identity));
        } else if line.starts_with("AGE-PLUGIN-") {
            self.plugin_lines.push(line.into());
        } else if line.starts_with("AGE-SECRET-KEY-") {
            return Err(
                "is a damaged age private key: a character is changed or missing; copy it again"
                    .into(),
            );
        } else if line.starts_with("age1") || line.starts_with("ssh-") {
            return Err("is a public key; supply the private key (`AGE-SECRET-KEY-...`, or an SSH private key)".into());
        } else {
            return Err(
                "is not an age private key; each line must be one whole `AGE-SECRET-KEY-...`, or a # comment".into()
            );
        }
        Ok(())
    }
}

pub(super) fn open<'a>(
    armored: &str,
    identities: impl Iterator<Item = &'a dyn age::Identity>,
) -> Result<SecretBytes, KeyError> {
    let damaged = || KeyError::new("its `enc` is not an age file");
    let mut binary = Vec::new();
    age::armor::ArmoredReader::new(armored.trim().as_bytes())
        .read_to_end(&mut binary)
        .map_err(|_| damaged())?;
    if binary
        .windows(4)
        .filter(|window| window == b"\n-> ")
        .count()
        > MAX_STANZAS
    {
        return Err(KeyError::new(format!(
            "its `enc` exceeds the limit of {MAX_STANZAS} recipients"
        )));
    }
    let decryptor = age::Decryptor::new_buffered(binary.as_slice()).map_err(|_| damaged())?;
    let reader = decryptor.decrypt(identities).map_err(|error| {
        KeyError::new(match error {
            // Its own words could hold anything.
            age::DecryptError::Plugin(_) => {
                "the age plugin has failed; try it with `age --decrypt`"
            }
            _ => "none of the age keys given fits",
        })
    })?;
    read_secret(reader, DataKey::LEN + 2).ok_or_else(damaged)
}

fn wrong_passphrase() -> KeyError {
    KeyError::new("the passphrase is wrong")
}

fn unlock_identity_file(file: &[u8], passphrase: Passphrase<'_>) -> Result<SecretBytes, KeyError> {
    let decryptor = age::Decryptor::new(age::armor::ArmoredReader::new(file))
        .ok()
        .filter(age::Decryptor::is_scrypt);
    let decryptor = decryptor
        .ok_or_else(|| KeyError::new("it is an age file, but not one protected by a passphrase"))?;
    let mut identity = age::scrypt::Identity::new(SecretString::from(passphrase()?.expose()));
    identity.set_max_work_factor(22);
    let reader = decryptor
        .decrypt(std::iter::once(&identity as &dyn age::Identity))
        .map_err(|_| wrong_passphrase())?;
    read_secret(reader, file.len()).ok_or_else(wrong_passphrase)
}

fn read_secret(reader: impl Read, most: usize) -> Option<SecretBytes> {
    let mut bytes = Vec::with_capacity(most + 32);
    let outcome = reader.take(most as u64).read_to_end(&mut bytes);
    let secret = SecretBytes::from(bytes);
    outcome.ok().map(|_| secret)
}

#[async_trait]
impl KeyService for AgeKeys {
    fn cost(&self, wrapping: &Wrapping) -> Option<super::Cost> {
        let Wrapping::Age { recipient } = wrapping else {
            return None;
        };
        // The recipient is only a label, so a foreign one is tried too, but later.
        Some(if self.recipients.contains(recipient) {
            super::Cost::Likely
        } else {
            super::Cost::Local
        })
    }

    async fn unwrap(&self, entry: &KeyEntry) -> Result<SecretBytes, KeyError> {
        let keys = self.clone();
        let armored = entry.enc.clone();
        on_blocking_thread(move || {
            let identities = keys.identities.iter();
            open(&armored, identities.map(|identity| &**identity as _))
        })
        .await
    }
}
