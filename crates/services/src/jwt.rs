//! Signed assertions for Google's and Microsoft's token endpoints.

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::Value as Json;

use crate::Error;
use document::{SecretBytes, SecretText};

const LIFETIME_SECONDS: i64 = 600;

/// The content of each PEM block whose label ends in `label`.
pub(crate) fn pem_blocks(text: &str, label: &str) -> Vec<SecretBytes> {
    let blocks = pem::parse_many(text).unwrap_or_default().into_iter();
    blocks
        .filter(|block| block.tag().ends_with(label))
        .map(|block| block.into_contents().into())
        .collect()
}

fn unusable() -> Error {
    Error::new("the private key is not an unencrypted RSA key of 2048 bits or more")
}

/// The key is DER, in PKCS #8 or PKCS #1.
fn key_pair(key: Option<&SecretBytes>) -> Result<RsaKeyPair, Error> {
    let der = key.ok_or_else(unusable)?.expose();
    RsaKeyPair::from_pkcs8(der)
        .or_else(|_| RsaKeyPair::from_der(der))
        .map_err(|_| unusable())
}

/// The modulus and the exponent, as a certificate holds them.
#[cfg(feature = "azure")]
pub(crate) fn public_key(key: Option<&SecretBytes>) -> Result<Vec<u8>, Error> {
    Ok(aws_lc_rs::signature::KeyPair::public_key(&key_pair(key)?)
        .as_ref()
        .to_vec())
}

/// Signs with RS256, adding the algorithm and the times.
pub(crate) fn sign(
    key: Option<&SecretBytes>,
    mut header: Json,
    mut claims: Json,
) -> Result<SecretText, Error> {
    let key = key_pair(key)?;
    let now = jiff::Timestamp::now().as_second();
    header["alg"] = "RS256".into();
    header["typ"] = "JWT".into();
    claims["iat"] = now.into();
    claims["exp"] = (now + LIFETIME_SECONDS).into();
    let signed = [header, claims]
        .map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()))
        .join(".");
    let mut signature = vec![0; key.public_modulus_len()];
    key.sign(
        &RSA_PKCS1_SHA256,
        &SystemRandom::new(),
        signed.as_bytes(),
        &mut signature,
    )
    .map_err(|_| unusable())?;
    Ok(format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)).into())
}
