//! OpenPGP private keys, in process.

use std::io::Read;
use std::sync::Arc;

use async_trait::async_trait;
use sequoia_openpgp::Packet;
use sequoia_openpgp::cert::CertParser;
use sequoia_openpgp::packet::key::{Key, SecretParts, UnspecifiedRole};
use sequoia_openpgp::packet::{PKESK, Tag};
use sequoia_openpgp::parse::{PacketParser, PacketParserBuilder, PacketParserResult, Parse};

use super::{Cost, KeyError, KeyService, Passphrase, on_blocking_thread};
use crate::document::decode_text;
use crate::{DataKey, KeyEntry, SecretBytes, Wrapping, limits};

/// gpg writes a session key, an encrypted container, a compressed one, the literal data and a check.
const MAX_PACKETS: usize = 16;
/// What any packet of a message may inflate to.
const MAX_PACKET_BYTES: u64 = 64 << 10;

#[derive(Clone, Default)]
pub struct PgpKeys {
    keys: Vec<Arc<Key<SecretParts, UnspecifiedRole>>>,
}

impl PgpKeys {
    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    /// Adds every private key and subkey of an armored or binary key ring. As with gpg, expired ones still decrypt.
    pub fn add(&mut self, file: &[u8], passphrase: Passphrase<'_>) -> Result<(), KeyError> {
        let not_a_key =
            || KeyError::new("it is not a PGP private key; export one with `gpg --export-secret-keys --armor`");
        let text = decode_text(file).ok();
        let armored = text.as_ref().and_then(|text| Some(&text.expose()[text.expose().find("-----BEGIN PGP")?..]));
        let count_before = self.keys.len();
        for cert in CertParser::from_bytes(armored.map_or(file, str::as_bytes)).map_err(|_| not_a_key())? {
            let mut password = None;
            for key in cert.map_err(|_| not_a_key())?.keys().secret() {
                let mut key = key.key().clone();
                if key.secret().is_encrypted() {
                    // A key exported without its primary secret has a stub there, which no passphrase opens.
                    if matches!(key.secret(), sequoia_openpgp::packet::key::SecretKeyMaterial::Encrypted(e) if !e.s2k().is_supported())
                    {
                        continue;
                    }
                    let password = match &mut password {
                        Some(known) => known,
                        unknown => unknown.insert(passphrase()?.expose().into()),
                    };
                    key = key.decrypt_secret(password).map_err(|_| KeyError::new("the passphrase is wrong"))?;
                }
                if self.keys.len() >= limits::PRIVATE_KEYS {
                    return Err(KeyError::new(format!("it exceeds the limit of {} PGP keys", limits::PRIVATE_KEYS)));
                }
                self.keys.push(Arc::new(key));
            }
        }
        if self.keys.len() == count_before { Err(not_a_key()) } else { Ok(()) }
    }

    fn open(&self, armored: &str) -> Result<SecretBytes, KeyError> {
        let damaged = |_| KeyError::new("its `enc` is not an intact PGP message");
        let parser = PacketParserBuilder::from_bytes(armored.as_bytes()).map_err(damaged)?;
        let mut next =
            parser.max_recursion_depth(2).max_packet_size(MAX_PACKET_BYTES as u32).build().map_err(damaged)?;
        let (mut session_keys, mut secret, mut is_authentic) = (Vec::new(), None, false);
        for _ in 0..MAX_PACKETS {
            let PacketParserResult::Some(mut packet) = next else {
                return secret
                    .filter(|_| is_authentic)
                    .ok_or_else(|| KeyError::new("its `enc` fails the integrity check"));
            };
            let depth = packet.recursion_depth();
            match &packet.packet {
                Packet::PKESK(session_key) => session_keys.push(session_key.clone()),
                Packet::SEIP(container) if depth == 0 => {
                    // Version 2 authenticates each chunk as it is read; version 1 ends with a check packet.
                    is_authentic = container.version() == 2;
                    self.unlock(&session_keys, &mut packet)?;
                }
                Packet::CompressedData(_) if depth == 1 => {}
                #[allow(deprecated)]
                Packet::MDC(check) => is_authentic = check.valid(),
                other => {
                    // Read here, with a limit: the parser would inflate all the rest to skip it.
                    let is_data = other.tag() == Tag::Literal && depth > 0;
                    let most = if is_data { DataKey::LEN as u64 + 1 } else { MAX_PACKET_BYTES };
                    let mut body = Vec::with_capacity(2 * DataKey::LEN + 2);
                    (&mut packet).take(most + 1).read_to_end(&mut body).map_err(|error| damaged(error.into()))?;
                    if body.len() as u64 > most {
                        return Err(KeyError::new("its `enc` inflates past the limit: it is larger than a data key"));
                    }
                    secret = if is_data { Some(body.into()) } else { secret };
                }
            }
            next = packet.recurse().map_err(damaged)?.1;
        }
        Err(KeyError::new(format!("its `enc` exceeds the limit of {MAX_PACKETS} packets")))
    }

    fn unlock(&self, session_keys: &[PKESK], container: &mut PacketParser<'_>) -> Result<(), KeyError> {
        for session_key in session_keys {
            let is_addressed =
                |key: &&Arc<Key<_, _>>| session_key.recipient().is_none_or(|to| to.aliases(key.key_handle()));
            for key in self.keys.iter().filter(is_addressed) {
                let opened =
                    Key::clone(key).into_keypair().ok().and_then(|mut pair| session_key.decrypt(&mut pair, None));
                if opened.is_some_and(|(algorithm, key)| container.decrypt(algorithm, &key).is_ok()) {
                    return Ok(());
                }
            }
        }
        Err(KeyError::new("none of the PGP keys given fits"))
    }
}

#[async_trait]
impl KeyService for PgpKeys {
    fn cost(&self, wrapping: &Wrapping) -> Option<Cost> {
        matches!(wrapping, Wrapping::Pgp { .. }).then_some(Cost::Local)
    }

    async fn unwrap(&self, entry: &KeyEntry) -> Result<SecretBytes, KeyError> {
        let (keys, armored) = (self.clone(), entry.enc.clone());
        on_blocking_thread(move || keys.open(&armored)).await
    }
}
