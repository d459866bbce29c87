//! PGP keys that only the user's gpg has.

use std::io::Write;
use std::process::{Command, Stdio};

use async_trait::async_trait;
use document::SecretBytes;
use sops::keys::{Cost, KeyError, KeyService};
use sops::{KeyEntry, Wrapping};

/// The user's GnuPG key ring, smart cards included. Only the wrapped data key is handed to the
/// program.
pub(super) struct GnuPg(pub String);

#[async_trait]
impl KeyService for GnuPg {
    fn cost(&self, wrapping: &Wrapping) -> Option<Cost> {
        matches!(wrapping, Wrapping::Pgp { .. }).then_some(Cost::Interactive)
    }

    async fn unwrap(&self, entry: &KeyEntry) -> Result<SecretBytes, KeyError> {
        let decrypt = || {
            let mut gpg = Command::new(&self.0);
            gpg.args([
                "--quiet",
                "--no-auto-key-retrieve",
                "--max-output=1024",
                "--decrypt",
            ]);
            let mut child = gpg
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::null())
                .spawn()
                .ok()?;
            child.stdin.take()?.write_all(entry.enc.as_bytes()).ok()?;
            child
                .wait_with_output()
                .ok()
                .filter(|output| output.status.success())
        };
        let output = decrypt().ok_or_else(|| {
            KeyError::new("gpg is not installed, or its key ring has no key that fits")
        })?;
        Ok(output.stdout.into())
    }
}
