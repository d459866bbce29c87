//! The keys and credentials of a decryption Secret, or of a user.

use std::collections::BTreeMap;

use document::{SecretBytes, SecretText};
use services::Scope;

use super::age::AgeKeys;
use super::age_plugin::AgePlugins;
use super::{KeyError, KeyService, Keyring, Passphrase, no_passphrase};

/// The entries that hold credentials for key services.
const SERVICE_ENTRIES: [&str; 7] = [
    "sops.aws-kms",
    "sops.azure-kv",
    "sops.barbican",
    "sops.gcp-kms",
    "sops.vault-ca",
    "sops.vault-namespace",
    "sops.vault-token",
];

#[derive(Clone, Default)]
pub struct Credentials {
    age: AgeKeys,
    #[cfg(any(feature = "pgp", feature = "pgp-openssl"))]
    pgp: super::pgp::PgpKeys,
    services: BTreeMap<&'static str, SecretText>,
    ignored_entries: Vec<String>,
}

impl Credentials {
    /// Reads the entries of a Flux decryption Secret.
    pub fn from_secret<'a>(
        entries: impl IntoIterator<Item = (&'a str, &'a [u8])>,
    ) -> Result<Self, KeyError> {
        let mut credentials = Self::default();
        for (name, content) in entries {
            credentials
                .add_entry(name, content)
                .map_err(|error| error.during(&format!("entry {name}")))?;
        }
        Ok(credentials)
    }

    fn add_entry(&mut self, name: &str, content: &[u8]) -> Result<(), KeyError> {
        if name.ends_with(".agekey") {
            self.age.add(content, &no_passphrase)
        } else if name.ends_with(".asc") {
            // A Secret may carry public keys as well, which Flux imports without complaint.
            let is_public = content
                .trim_ascii_start()
                .starts_with(b"-----BEGIN PGP PUBLIC");
            self.add_pgp(content, &no_passphrase)
                .or_else(|error| if is_public { Ok(()) } else { Err(error) })
        } else if let Some(known) = SERVICE_ENTRIES.into_iter().find(|known| *known == name) {
            let text =
                document::decode_text(content).map_err(|error| KeyError::new(error.to_string()))?;
            self.services.insert(known, text.expose().trim().into());
            Ok(())
        } else {
            self.ignored_entries.push(name.to_owned());
            Ok(())
        }
    }

    /// Adds an age, SSH or PGP key, told apart by its content.
    pub fn add_key_file(
        &mut self,
        content: &SecretBytes,
        passphrase: Passphrase<'_>,
    ) -> Result<(), KeyError> {
        let content = content.expose();
        let is_pgp = match document::decode_text(content) {
            Ok(text) => text
                .expose()
                .lines()
                .any(|line| line.contains("BEGIN") && line.contains("PGP")),
            // The tags of a binary secret-key packet.
            Err(_) => matches!(content.first(), Some(0x94..=0x97 | 0xc5)),
        };
        if is_pgp {
            self.add_pgp(content, passphrase)
        } else {
            self.age.add(content, passphrase)
        }
    }

    #[cfg(any(feature = "pgp", feature = "pgp-openssl"))]
    fn add_pgp(&mut self, content: &[u8], passphrase: Passphrase<'_>) -> Result<(), KeyError> {
        self.pgp.add(content, passphrase)
    }

    /// The key is left unused. A file that needs it is told that this build has no PGP.
    #[cfg(not(any(feature = "pgp", feature = "pgp-openssl")))]
    fn add_pgp(&mut self, _content: &[u8], _passphrase: Passphrase<'_>) -> Result<(), KeyError> {
        Ok(())
    }

    /// Takes the identities of age plugins out, as a service that runs those programs. Without
    /// this, none is run.
    pub fn take_age_plugins<Asker: age::Callbacks>(
        &mut self,
        asker: Asker,
    ) -> Option<impl KeyService + use<Asker>> {
        let lines = std::mem::take(&mut self.age.plugin_lines);
        (!lines.is_empty()).then_some(AgePlugins { lines, asker })
    }

    /// The local keys, then each key service of this build, acting within `scope`.
    pub fn keyring(&self, scope: &Scope) -> Keyring {
        let mut keyring = self.local_keyring();
        let entry = |name: &str| self.services.get(name).cloned();
        #[cfg(feature = "aws")]
        keyring.add(super::remote::aws::AwsKms {
            scope: scope.clone(),
            entry: entry("sops.aws-kms"),
        });
        #[cfg(feature = "azure")]
        keyring.add(super::remote::azure::AzureKeyVault {
            scope: scope.clone(),
            entry: entry("sops.azure-kv"),
        });
        #[cfg(feature = "barbican")]
        keyring.add(super::remote::barbican::Barbican {
            scope: scope.clone(),
            entry: entry("sops.barbican"),
        });
        #[cfg(feature = "gcp")]
        keyring.add(super::remote::gcp::GcpKms {
            scope: scope.clone(),
            entry: entry("sops.gcp-kms"),
        });
        #[cfg(feature = "vault")]
        keyring.add(super::remote::vault::Transit {
            scope: scope.clone(),
            token: entry("sops.vault-token"),
            namespace: entry("sops.vault-namespace"),
            certificate: entry("sops.vault-ca"),
        });
        // It goes unused in a build without key services.
        let _ = &entry;
        if let Some(order) = scope.config().environment.get("SOPS_DECRYPTION_ORDER") {
            keyring.prefer(order);
        }
        keyring
    }

    /// The age, SSH and PGP keys alone.
    pub fn local_keyring(&self) -> Keyring {
        let mut keyring = Keyring::default();
        if !self.age.is_empty() {
            keyring.add(self.age.clone());
        }
        #[cfg(any(feature = "pgp", feature = "pgp-openssl"))]
        if !self.pgp.is_empty() {
            keyring.add(self.pgp.clone());
        }
        if !self.age.plugin_lines.is_empty() {
            keyring.note(
                "an age plugin identity was not used: only a person's own command runs a plugin"
                    .into(),
            );
        }
        if !self.ignored_entries.is_empty() {
            keyring.note(format!(
                "ignored Secret entries: {}; an age key's name must end in .agekey, and a PGP key's in .asc",
                self.ignored_entries.join(", ")
            ));
        }
        keyring
    }
}
