//! age identities that a plugin holds, such as on a YubiKey.

use age::plugin::{Identity, IdentityPluginV1};
use async_trait::async_trait;
use document::{SecretBytes, SecretText};

use super::{Cost, KeyError, KeyService};
use crate::{KeyEntry, Wrapping};

/// Only the user's identities choose the program, never a file's recipients.
pub(super) struct AgePlugins<Asker> {
    pub lines: Vec<SecretText>,
    pub asker: Asker,
}

impl<Asker: age::Callbacks> AgePlugins<Asker> {
    fn open_with(&self, line: &SecretText, entry: &KeyEntry) -> Result<SecretBytes, KeyError> {
        let damaged = |_| KeyError::new("an age plugin's identity is damaged; copy it again");
        let identity: Identity = line.expose().parse().map_err(damaged)?;
        let name = identity.plugin().to_owned();
        let plugin =
            IdentityPluginV1::new(&name, &[identity], self.asker.clone()).map_err(|_| {
                KeyError::new(format!("age-plugin-{name} is not on the PATH; install it"))
            })?;
        super::age::open(&entry.enc, std::iter::once(&plugin as _))
    }
}

#[async_trait]
impl<Asker: age::Callbacks> KeyService for AgePlugins<Asker> {
    fn cost(&self, wrapping: &Wrapping) -> Option<Cost> {
        matches!(wrapping, Wrapping::Age { .. }).then_some(Cost::Interactive)
    }

    async fn unwrap(&self, entry: &KeyEntry) -> Result<SecretBytes, KeyError> {
        let mut outcome = Err(KeyError::wrong_kind());
        for line in &self.lines {
            outcome = outcome.or_else(|_| self.open_with(line, entry));
        }
        outcome
    }
}
