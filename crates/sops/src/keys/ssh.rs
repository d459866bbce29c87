//! SSH private keys, as age identities.

use age::secrecy::SecretString;
use age::ssh::{Identity, UnsupportedKey};
use document::{SecretBytes, SecretText};
use pkcs8::{ObjectIdentifier, PrivateKeyInfo};

use super::{KeyError, Passphrase};

const RSA: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.1.1");
const CONVERT: &str = "convert it to OpenSSH's format with `ssh-keygen -p -f FILE`";

pub(super) fn identity(pem: &str, passphrase: Passphrase<'_>) -> Result<Identity, KeyError> {
    let label = pem
        .lines()
        .next()
        .unwrap_or_default()
        .trim_matches('-')
        .trim_start_matches("BEGIN ");
    match label {
        "OPENSSH PRIVATE KEY" | "RSA PRIVATE KEY" => parse(pem, passphrase),
        "PRIVATE KEY" => parse(pkcs8_as_pkcs1(pem)?.expose(), passphrase),
        "ENCRYPTED PRIVATE KEY" => Err(KeyError::new(format!(
            "it is a PKCS #8 key with a passphrase; {CONVERT}"
        ))),
        _ if label.starts_with("PGP ") => Err(KeyError::new(
            "it is a PGP key; in a Secret, its name must end in .asc",
        )),
        _ if !label.is_ascii() => Err(damaged(
            "its first line has a character such as a no-break space",
        )),
        _ => Err(not_supported()),
    }
}

fn parse(pem: &str, passphrase: Passphrase<'_>) -> Result<Identity, KeyError> {
    match Identity::from_buffer(pem.as_bytes(), None) {
        Ok(Identity::Encrypted(key)) => {
            let unlocked = key.decrypt(SecretString::from(passphrase()?.expose()));
            unlocked
                .map(Identity::from)
                .map_err(|_| KeyError::new("the passphrase is wrong"))
        }
        Ok(Identity::Unsupported(UnsupportedKey::EncryptedPem)) => Err(KeyError::new(format!(
            "it is a PEM key with a passphrase; {CONVERT}"
        ))),
        Ok(Identity::Unsupported(_)) => Err(not_supported()),
        Ok(identity) => Ok(identity),
        Err(_) => Err(damaged("a line is changed or missing")),
    }
}

/// age reads an RSA key only in PKCS #1, which is what PKCS #8 wraps.
fn pkcs8_as_pkcs1(pem: &str) -> Result<SecretText, KeyError> {
    let der = pem::parse(pem).map_err(|_| damaged("a line is changed or missing"))?;
    let der = SecretBytes::from(der.into_contents());
    let info = PrivateKeyInfo::try_from(der.expose())
        .map_err(|_| damaged("a line is changed or missing"))?;
    if info.algorithm.oid != RSA {
        return Err(KeyError::new(format!(
            "it is a PKCS #8 key, but not RSA; if it is Ed25519, {CONVERT}"
        )));
    }
    let unix_lines = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    Ok(pem::encode_config(
        &pem::Pem::new("RSA PRIVATE KEY", info.private_key),
        unix_lines,
    )
    .into())
}

fn damaged(cause: &str) -> KeyError {
    KeyError::new(format!(
        "the SSH private key is damaged: {cause}; copy it again from its file"
    ))
}

fn not_supported() -> KeyError {
    KeyError::new("it is not an SSH private key that age supports; use Ed25519 or RSA")
}
