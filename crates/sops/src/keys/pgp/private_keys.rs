//! OpenPGP private keys.

use std::sync::Arc;

use async_trait::async_trait;
use document::{SecretBytes, decode_text};
use sequoia_openpgp::cert::{Cert, CertParser};
use sequoia_openpgp::crypto::Password;
use sequoia_openpgp::crypto::mpi::PublicKey;
use sequoia_openpgp::packet::PKESK;
use sequoia_openpgp::packet::key::{Key, SecretKeyMaterial, SecretParts, UnspecifiedRole};
use sequoia_openpgp::parse::Parse;

use super::container::{Session, unsupported};
use super::message::Message;
use crate::keys::service::on_blocking_thread;
use crate::keys::{Cost, KeyError, KeyService, Passphrase};
use crate::{KeyEntry, Wrapping, limits};

type PrivateKey = Key<SecretParts, UnspecifiedRole>;

#[derive(Clone, Default)]
pub struct PgpKeys {
    keys: Vec<Arc<PrivateKey>>,
}

impl PgpKeys {
    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    /// Adds every private key and subkey of an armored or binary key ring. As with gpg, expired
    /// ones still decrypt.
    pub fn add(&mut self, file: &[u8], passphrase: Passphrase<'_>) -> Result<(), KeyError> {
        let count_before = self.keys.len();
        for cert in read_key_ring(file)? {
            let mut password: Option<Password> = None;
            for key in cert.keys().secret().filter(|key| !is_stub(key.key())) {
                let mut key = key.key().clone();
                if key.secret().is_encrypted() {
                    let password = match &mut password {
                        Some(known) => known,
                        unknown => unknown.insert(passphrase()?.expose().into()),
                    };
                    key = key
                        .decrypt_secret(password)
                        .map_err(|_| KeyError::new("the passphrase is wrong"))?;
                }
                if self.keys.len() >= limits::PRIVATE_KEYS {
                    return Err(KeyError::new(format!(
                        "it exceeds the limit of {} PGP keys",
                        limits::PRIVATE_KEYS
                    )));
                }
                self.keys.push(Arc::new(key));
            }
        }
        if self.keys.len() == count_before {
            Err(not_a_private_key())
        } else {
            Ok(())
        }
    }

    fn open(&self, armored: &str) -> Result<SecretBytes, KeyError> {
        let message = Message::parse(armored)?;
        let mut failure = KeyError::new("none of the PGP keys given fits");
        for wrapped in &message.wrapped_session_keys {
            for key in self.keys.iter().filter(|key| is_addressed_to(wrapped, key)) {
                match unwrap_session(wrapped, key) {
                    Some(session) => match message.decrypt(&session) {
                        Ok(data_key) => return Ok(data_key),
                        Err(error) => failure = error,
                    },
                    None if wrapped.recipient().is_some() => failure = why_unusable(key),
                    // A message that hides its recipient is tried with every key.
                    None => {}
                }
            }
        }
        Err(failure)
    }
}

fn not_a_private_key() -> KeyError {
    KeyError::new("it is not a PGP private key; export one with `gpg --export-secret-keys --armor`")
}

fn read_key_ring(file: &[u8]) -> Result<Vec<Cert>, KeyError> {
    let parse = |bytes: &[u8]| -> Option<Vec<Cert>> {
        let certs: Vec<Cert> = CertParser::from_bytes(bytes)
            .ok()?
            .collect::<Result<_, _>>()
            .ok()?;
        (!certs.is_empty()).then_some(certs)
    };
    let Ok(text) = decode_text(file) else {
        return parse(file).ok_or_else(not_a_private_key);
    };
    let start = text
        .expose()
        .find("-----BEGIN")
        .ok_or_else(not_a_private_key)?;
    let armored = &text.expose()[start..];
    parse(armored.as_bytes()).ok_or_else(|| {
        let is_meant_as_key = armored.lines().next().is_some_and(|line| line.contains("PGP") && line.contains("KEY"));
        if !is_meant_as_key {
            return not_a_private_key();
        }
        let cause = if armored.contains('\u{a0}') { "it has no-break spaces" } else { "a line is changed or missing" };
        KeyError::new(format!(
            "the PGP key's armour is damaged: {cause}; export it again with `gpg --export-secret-keys --armor`"
        ))
    })
}

/// A key exported without its primary secret has a stub there, which no passphrase opens.
fn is_stub(key: &PrivateKey) -> bool {
    matches!(key.secret(), SecretKeyMaterial::Encrypted(secret) if !secret.s2k().is_supported())
}

fn is_addressed_to(wrapped: &PKESK, key: &PrivateKey) -> bool {
    wrapped
        .recipient()
        .is_none_or(|recipient| recipient.aliases(key.key_handle()))
}

fn unwrap_session(wrapped: &PKESK, key: &PrivateKey) -> Option<Session> {
    let mut pair = key.clone().into_keypair().ok()?;
    let (cipher, key) = wrapped.decrypt(&mut pair, None)?;
    Some(Session { cipher, key })
}

/// Why the key that a message names does not open it.
fn why_unusable(key: &PrivateKey) -> KeyError {
    match key.mpis() {
        PublicKey::ECDH { curve, .. } if !curve.is_supported() => unsupported(curve),
        _ if !key.pk_algo().is_supported() => unsupported(key.pk_algo()),
        _ => KeyError::new(
            "the PGP key that it names does not open it; its `enc` or the key is damaged",
        ),
    }
}

#[async_trait]
impl KeyService for PgpKeys {
    fn cost(&self, wrapping: &Wrapping) -> Option<Cost> {
        matches!(wrapping, Wrapping::Pgp { .. }).then_some(Cost::Local)
    }

    async fn unwrap(&self, entry: &KeyEntry) -> Result<SecretBytes, KeyError> {
        let keys = self.clone();
        let armored = entry.enc.clone();
        on_blocking_thread(move || keys.open(&armored)).await
    }
}
