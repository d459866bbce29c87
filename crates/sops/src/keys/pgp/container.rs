//! The three kinds of encrypted container. Each yields its content only once that is authenticated.

use std::io::Read;

use aws_lc_rs::{constant_time, digest};
use document::SecretBytes;
use sequoia_openpgp::crypto::symmetric::{self, BlockCipherMode, UnpaddingMode};
use sequoia_openpgp::crypto::{SessionKey, aead};
use sequoia_openpgp::packet::Tag;
use sequoia_openpgp::parse::{Cookie, buffered_reader};
use sequoia_openpgp::types::{AEADAlgorithm, SymmetricAlgorithm};

use super::packets::{Packet, damaged};
use crate::keys::KeyError;

/// Chunks have 2^(6 + this) bytes at most, which is 4 MiB.
const LARGEST_CHUNK_EXPONENT: u8 = 16;
const SALT_BYTES: usize = 32;
/// The header of the packet that ends a CFB container's content.
const CHECK_HEADER: [u8; 2] = [0xd3, 0x14];

/// What a private key recovered from a message. Newer messages name the cipher in the container
/// instead.
pub(super) struct Session {
    pub cipher: Option<SymmetricAlgorithm>,
    pub key: SessionKey,
}

pub(super) fn decrypt(container: &Packet, session: &Session) -> Result<SecretBytes, KeyError> {
    match (container.tag, container.body.expose()) {
        (Tag::SEIP, [1, ciphertext @ ..]) => decrypt_cfb(ciphertext, session),
        (Tag::SEIP, [2, cipher, mode, exponent, rest @ ..]) => {
            let chunks = Chunks::new(*cipher, *mode, *exponent)?;
            let (salt, ciphertext) = rest.split_at_checked(SALT_BYTES).ok_or_else(damaged)?;
            let schedule = aead::SEIPv2Schedule::new(
                &session.key,
                chunks.cipher,
                chunks.mode,
                chunks.size,
                salt,
            );
            chunks.decrypt(schedule.map_err(|_| damaged())?, ciphertext)
        }
        (Tag::AED, [1, cipher, mode, exponent, rest @ ..]) => {
            let chunks = Chunks::new(*cipher, *mode, *exponent)?;
            let nonce_size = chunks.mode.nonce_size().map_err(|_| damaged())?;
            let (first_nonce, ciphertext) =
                rest.split_at_checked(nonce_size).ok_or_else(damaged)?;
            let header = [0xd4, 1, *cipher, *mode, *exponent];
            chunks.decrypt(
                GnuPgSchedule {
                    key: &session.key,
                    header,
                    first_nonce,
                },
                ciphertext,
            )
        }
        (Tag::SED, _) => Err(KeyError::new(
            "its `enc` has no integrity check; encrypt it again with a current gpg",
        )),
        _ => Err(damaged()),
    }
}

pub(super) fn unsupported(algorithm: impl std::fmt::Display) -> KeyError {
    KeyError::new(format!(
        "this build does not support the PGP algorithm {algorithm}; encrypt to an RSA, Curve25519 or age key"
    ))
}

fn not_authentic() -> KeyError {
    KeyError::new("its `enc` fails the integrity check")
}

fn reader(ciphertext: &[u8]) -> buffered_reader::Memory<'_, Cookie> {
    buffered_reader::Memory::with_cookie(ciphertext, Cookie::default())
}

fn read_all(decryptor: sequoia_openpgp::Result<impl Read>) -> Result<SecretBytes, KeyError> {
    let mut plaintext = Vec::new();
    let outcome = decryptor
        .map_err(|_| damaged())?
        .read_to_end(&mut plaintext);
    let plaintext = SecretBytes::from(plaintext);
    outcome.map(|_| plaintext).map_err(|_| not_authentic())
}

/// A random block and two more bytes, the content, and a packet with the SHA-1 of all that precedes
/// the hash.
fn decrypt_cfb(ciphertext: &[u8], session: &Session) -> Result<SecretBytes, KeyError> {
    let cipher = session.cipher.ok_or_else(damaged)?;
    if !cipher.is_supported() {
        return Err(unsupported(cipher));
    }
    let block_size = cipher.block_size().map_err(|_| damaged())?;
    let zero_iv = vec![0; block_size];
    let plaintext = read_all(symmetric::Decryptor::new(
        cipher,
        BlockCipherMode::CFB,
        UnpaddingMode::None,
        &session.key,
        Some(&zero_iv),
        reader(ciphertext),
    ))?;
    let (hashed, hash) = plaintext
        .expose()
        .split_last_chunk::<{ digest::SHA1_OUTPUT_LEN }>()
        .ok_or_else(damaged)?;
    let computed = digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, hashed);
    constant_time::verify_slices_are_equal(computed.as_ref(), hash).map_err(|_| not_authentic())?;
    let content = hashed
        .get(block_size + 2..)
        .and_then(|rest| rest.strip_suffix(&CHECK_HEADER));
    content.map(SecretBytes::from).ok_or_else(not_authentic)
}

/// How an AEAD container is cut up and encrypted.
struct Chunks {
    cipher: SymmetricAlgorithm,
    mode: AEADAlgorithm,
    size: usize,
}

impl Chunks {
    fn new(cipher: u8, mode: u8, exponent: u8) -> Result<Self, KeyError> {
        let cipher = SymmetricAlgorithm::from(cipher);
        let mode = AEADAlgorithm::from(mode);
        if !cipher.is_supported() || !mode.is_supported() {
            return Err(unsupported(format_args!("{cipher} in {mode} mode")));
        }
        // GnuPG 2.3 announces chunks of 128 MiB. No message that we take fills even a smaller one.
        Ok(Self {
            cipher,
            mode,
            size: 1 << (6 + exponent.min(LARGEST_CHUNK_EXPONENT)),
        })
    }

    fn decrypt(
        &self,
        schedule: impl aead::Schedule<aead::DecryptionContext>,
        ciphertext: &[u8],
    ) -> Result<SecretBytes, KeyError> {
        read_all(aead::Decryptor::new(
            self.cipher,
            self.mode,
            self.size,
            schedule,
            Box::new(reader(ciphertext)),
        ))
    }
}

/// The nonces and associated data of GnuPG's OCB packet (LibrePGP, section 5.16).
struct GnuPgSchedule<'a> {
    key: &'a SessionKey,
    header: [u8; 5],
    first_nonce: &'a [u8],
}

type WithChunkKeys<'a, T> =
    &'a mut dyn FnMut(&SessionKey, &[u8], &[u8]) -> sequoia_openpgp::Result<T>;

impl GnuPgSchedule<'_> {
    /// The index is XORed into the last eight bytes.
    fn nonce(&self, index: u64) -> Vec<u8> {
        let mut nonce = self.first_nonce.to_vec();
        for (byte, index_byte) in nonce.iter_mut().rev().zip(index.to_le_bytes()) {
            *byte ^= index_byte;
        }
        nonce
    }
}

impl<T> aead::Schedule<T> for GnuPgSchedule<'_> {
    fn chunk(&self, index: u64, decrypt: WithChunkKeys<'_, T>) -> sequoia_openpgp::Result<T> {
        let associated_data = [&self.header[..], &index.to_be_bytes()].concat();
        decrypt(self.key, &self.nonce(index), &associated_data)
    }

    fn finalizer(
        &self,
        index: u64,
        length: u64,
        decrypt: WithChunkKeys<'_, T>,
    ) -> sequoia_openpgp::Result<T> {
        let associated_data = [
            &self.header[..],
            &index.to_be_bytes(),
            &length.to_be_bytes(),
        ]
        .concat();
        decrypt(self.key, &self.nonce(index), &associated_data)
    }
}
