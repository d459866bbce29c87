//! Keys behind a passphrase or a command.

use std::process::{Command, Stdio};
use std::sync::OnceLock;

use async_trait::async_trait;
use document::{SecretBytes, SecretText};
use sops::keys::{Cost, Credentials, KeyError, KeyService, Keyring};
use sops::{KeyEntry, Wrapping};

use super::reach::{Reach, ask_passphrase};

pub(super) enum Origin {
    Locked {
        label: String,
        content: SecretBytes,
    },
    Command {
        name: &'static str,
        line: SecretText,
    },
}

/// Keys that take a prompt or a program, and so are loaded only when a file needs them.
pub(super) struct Deferred {
    origin: Origin,
    reach: Reach,
    loaded: OnceLock<Result<Keyring, KeyError>>,
}

impl Deferred {
    pub fn new(origin: Origin, reach: Reach) -> Self {
        Self {
            origin,
            reach,
            loaded: OnceLock::new(),
        }
    }

    fn load(&self, entry: &KeyEntry) -> Result<Keyring, KeyError> {
        let (label, content) = match &self.origin {
            Origin::Locked { label, content } => (label.as_str(), content.clone()),
            Origin::Command { name, line } => {
                let words = shlex::split(line.expose()).filter(|words| !words.is_empty());
                let words =
                    words.ok_or_else(|| KeyError::new(format!("{name} is not a command line")))?;
                let mut command = Command::new(&words[0]);
                if let Wrapping::Age { recipient } = &entry.wrapping {
                    command.env("SOPS_AGE_RECIPIENT", recipient);
                }
                let output = command
                    .args(&words[1..])
                    .stderr(Stdio::inherit())
                    .output()
                    .ok()
                    .filter(|output| output.status.success());
                (
                    *name,
                    output
                        .ok_or_else(|| KeyError::new(format!("the command in {name} failed")))?
                        .stdout
                        .into(),
                )
            }
        };
        let mut credentials = Credentials::default();
        credentials
            .add_key_file(&content, &|| ask_passphrase(label, self.reach))
            .map_err(|error| error.during(label))?;
        let plugins = self.reach.take_age_plugins(&mut credentials);
        let mut keyring = credentials.local_keyring();
        if let Some(plugins) = plugins {
            keyring.add(plugins);
        }
        Ok(keyring)
    }
}

#[async_trait]
impl KeyService for Deferred {
    fn cost(&self, wrapping: &Wrapping) -> Option<Cost> {
        let Wrapping::Age { recipient } = wrapping else {
            return None;
        };
        let is_ssh_only = match &self.origin {
            Origin::Locked { content, .. } => content
                .expose()
                .windows(11)
                .any(|window| window == b"PRIVATE KEY"),
            Origin::Command { name, .. } => name.contains("SSH"),
        };
        (!is_ssh_only || recipient.starts_with("ssh-")).then_some(Cost::Interactive)
    }

    async fn unwrap(&self, entry: &KeyEntry) -> Result<SecretBytes, KeyError> {
        if let Some(Ok(keyring)) = self.loaded.get()
            && let Ok(key) = keyring.unwrap(entry).await
        {
            return Ok(key);
        }
        // A command may give another key for each recipient.
        let loaded = match self.origin {
            Origin::Command { .. } if self.loaded.get().is_some() => self.load(entry),
            _ => self.loaded.get_or_init(|| self.load(entry)).clone(),
        };
        loaded?.unwrap(entry).await
    }
}
