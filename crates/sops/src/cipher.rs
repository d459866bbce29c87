//! `ENC[AES256_GCM,...]` values.

use aes_gcm::aead::AeadInOut;
use aes_gcm::aead::consts::{U12, U16, U32};
use aes_gcm::aes::Aes256;
use aes_gcm::{AesGcm, KeyInit};
use base64::prelude::{BASE64_STANDARD, Engine};
use document::{Scalar, SecretBytes, Time};

use crate::DataKey;

const PREFIX: &str = "ENC[AES256_GCM,data:";
const LONGEST_NONCE: usize = 32;

/// Whether a string holds a SOPS ciphertext.
pub fn looks_encrypted(text: &str) -> bool {
    text.contains(PREFIX)
}

/// The fields of one encrypted value.
pub(crate) struct Sealed<'a> {
    /// The ciphertext, then the tag.
    message: Vec<u8>,
    nonce: [u8; LONGEST_NONCE],
    nonce_len: usize,
    type_name: &'a str,
}

impl<'a> Sealed<'a> {
    pub(crate) fn parse(text: &'a str) -> Result<Self, &'static str> {
        let fields = text
            .strip_prefix(PREFIX)
            .ok_or("it is in clear text, but this position must be encrypted")?;
        Self::parse_fields(fields).ok_or("its ENC[...] form is damaged")
    }

    fn parse_fields(fields: &'a str) -> Option<Self> {
        let split = |text: &'a str, end: u8| {
            memchr::memchr(end, text.as_bytes()).map(|at| (&text[..at], &text[at + 1..]))
        };
        let (data, rest) = split(fields, b',')?;
        let (encoded_nonce, rest) = split(rest.strip_prefix("iv:")?, b',')?;
        let (tag, rest) = split(rest.strip_prefix("tag:")?, b',')?;
        let (type_name, _ignored) = split(rest.strip_prefix("type:")?, b']')?;
        if [data, encoded_nonce, tag, type_name].contains(&"") {
            return None;
        }
        let mut message = Vec::with_capacity((data.len() + tag.len()).div_ceil(4) * 3);
        let mut nonce = [0; LONGEST_NONCE];
        BASE64_STANDARD.decode_vec(data, &mut message).ok()?;
        BASE64_STANDARD.decode_vec(tag, &mut message).ok()?;
        let nonce_len = BASE64_STANDARD
            .decode_slice(encoded_nonce, &mut nonce)
            .ok()?;
        Some(Self {
            message,
            nonce,
            nonce_len,
            type_name,
        })
    }
}

pub(crate) struct Cipher {
    /// For the nonce length that sops writes.
    usual: AesGcm<Aes256, U32>,
    block: Aes256,
}

impl Cipher {
    pub(crate) fn new(key: &DataKey) -> Self {
        let block = Aes256::new_from_slice(key.expose()).expect("a DataKey has 32 bytes");
        Self {
            usual: block.clone().into(),
            block,
        }
    }

    /// Decrypts a value. `None` is a comment.
    pub(crate) fn open(
        &self,
        sealed: Sealed<'_>,
        path: &[u8],
    ) -> Result<Option<Scalar>, &'static str> {
        let mut message = sealed.message;
        let nonce = &sealed.nonce[..sealed.nonce_len];
        let outcome = if let Ok(nonce) = nonce.try_into() {
            self.usual.decrypt_in_place(nonce, path, &mut message)
        } else if let Ok(nonce) = nonce.try_into() {
            AesGcm::<Aes256, U12>::from(self.block.clone()).decrypt_in_place(
                nonce,
                path,
                &mut message,
            )
        } else if let Ok(nonce) = nonce.try_into() {
            AesGcm::<Aes256, U16>::from(self.block.clone()).decrypt_in_place(
                nonce,
                path,
                &mut message,
            )
        } else {
            return Err("its nonce does not have 12, 16 or 32 bytes");
        };
        let plaintext = SecretBytes::from(message);
        outcome.map_err(|_| "it was changed, renamed, or copied from another file")?;
        match sealed.type_name {
            "comment" => Ok(None),
            type_name => typed(plaintext, type_name)
                .map(Some)
                .ok_or("its content does not fit its `type`"),
        }
    }
}

fn typed(plaintext: SecretBytes, type_name: &str) -> Option<Scalar> {
    if type_name == "str" {
        return Some(Scalar::Text(plaintext));
    }
    let text = str::from_utf8(plaintext.expose()).ok()?;
    match (type_name, text) {
        ("int", _) => text.parse().ok().map(Scalar::Int),
        ("float", _) => text.parse().ok().map(Scalar::Float),
        ("bool", "1" | "t" | "T" | "true" | "True" | "TRUE") => Some(Scalar::Bool(true)),
        ("bool", "0" | "f" | "F" | "false" | "False" | "FALSE") => Some(Scalar::Bool(false)),
        ("time", _) => Time::parse_rfc3339(text).map(|time| Scalar::Time(time.print().into())),
        _ => None,
    }
}
