//! Finds and loads the user's keys.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use document::SecretBytes;
use services::{Ambient, Config, Endpoint, Remote, Scope, Settings};
use sops::keys::{Credentials, Keyring, no_passphrase};
use values::references::Resolver;

use super::deferred::{Deferred, Origin};
use super::gnupg::GnuPg;
use super::reach::{Reach, ask_passphrase};
use crate::Console;

#[derive(Clone, Default)]
pub struct KeyOptions {
    /// With none, keys are found where sops looks.
    pub files: Vec<PathBuf>,
    pub allowed_endpoints: Vec<Endpoint>,
}

pub struct Keys {
    pub keyring: Keyring,
    scope: Scope,
}

impl Keys {
    pub fn load(options: &KeyOptions, reach: Reach) -> Result<Self> {
        let environment = Settings::from_environment();
        let mut credentials = Credentials::default();
        let mut notes = Vec::new();
        let mut deferred = Vec::new();
        for path in &options.files {
            let content =
                std::fs::read(path).map_err(|error| anyhow!(unreadable_key(path, &error)))?;
            let label = path.display().to_string();
            credentials
                .add_key_file(&content.into(), &|| ask_passphrase(&label, reach))
                .with_context(|| format!("key {label}"))?;
        }
        let at_hand = if options.files.is_empty() {
            keys_at_hand(&environment, &mut notes)
        } else {
            Vec::new()
        };
        for (label, content) in at_hand {
            let is_locked = std::cell::Cell::new(false);
            let note_lock = || {
                is_locked.set(true);
                no_passphrase()
            };
            match credentials.add_key_file(&content, &note_lock) {
                Err(_) if is_locked.get() => {
                    deferred.push(Deferred::new(Origin::Locked { label, content }, reach))
                }
                Err(error) => notes.push(format!("{label}: {error}")),
                Ok(()) => {}
            }
        }

        let config = Config {
            allowed: options.allowed_endpoints.clone(),
            environment: environment.clone(),
            // Someone who names a key does not expect us to go looking for a cloud's metadata
            // service.
            ambient: if options.files.is_empty() {
                Ambient::Everything
            } else {
                Ambient::Environment
            },
            single_user: reach != Reach::Unattended,
            refusals_folder: (reach == Reach::Unattended).then(std::env::temp_dir),
            ..Config::default()
        };
        let scope = Remote::new(config).scope("", None);
        let plugins = reach.take_age_plugins(&mut credentials);
        let mut keyring = if reach == Reach::AtHand {
            credentials.local_keyring()
        } else {
            credentials.keyring(&scope)
        };
        if let Some(plugins) = plugins {
            keyring.add(plugins);
        }
        if options.files.is_empty() && reach != Reach::AtHand {
            for name in ["SOPS_AGE_KEY_CMD", "SOPS_AGE_SSH_PRIVATE_KEY_CMD"] {
                if let Some(line) = environment.get(name) {
                    deferred.push(Deferred::new(
                        Origin::Command {
                            name,
                            line: line.into(),
                        },
                        reach,
                    ));
                }
            }
            for service in deferred {
                keyring.add(service);
            }
            keyring.add(GnuPg(
                environment.get("SOPS_GPG_EXEC").unwrap_or("gpg").into(),
            ));
            keyring.note("keys come from --key, SOPS_AGE_KEY, SOPS_AGE_KEY_FILE, SOPS_AGE_KEY_CMD or sops/age/keys.txt in your configuration folder".into());
        }
        notes.into_iter().for_each(|note| keyring.note(note));
        Ok(Self { keyring, scope })
    }

    /// A resolver that uses the `AVP_*` variables. If there are none, it uses the settings of a
    /// manifest, which get no more trust than in a cluster.
    pub fn resolver(&self, from_manifest: Option<Settings>) -> Resolver {
        let environment = &self.scope.config().environment;
        let settings = match from_manifest {
            Some(settings) if environment.get("AVP_TYPE").is_none() => settings,
            _ => environment.clone(),
        };
        Resolver::new(self.scope.clone(), settings, Default::default())
    }
}

/// A key pasted where its file's name belongs must not come back in the error.
fn unreadable_key(path: &Path, error: &std::io::Error) -> String {
    let path = path.to_string_lossy();
    if path.contains("SECRET-KEY") || path.contains("PRIVATE KEY") {
        return "a key was given where a file's name belongs; put it in SOPS_AGE_KEY or in a file"
            .into();
    }
    format!("cannot read the key {path}: {error}")
}

pub fn warn_of_leases(resolver: &Resolver, console: &dyn Console) {
    for lease in resolver.leases.iter() {
        console.warning(&format!(
            "{} is leased; only the controller renews leases, so this one will expire",
            lease.path
        ));
    }
}

fn keys_at_hand(environment: &Settings, notes: &mut Vec<String>) -> Vec<(String, SecretBytes)> {
    // In a variable, sops also takes spaces between keys.
    let inline = environment
        .get("SOPS_AGE_KEY")
        .map(|keys| keys.replace(" AGE-", "\nAGE-").into_bytes());
    let mut found =
        Vec::from_iter(inline.map(|keys| ("SOPS_AGE_KEY".to_owned(), SecretBytes::from(keys))));
    let home = |path: &str| {
        environment
            .get("HOME")
            .map(|home| Path::new(home).join(path))
    };
    let configuration = environment.get("XDG_CONFIG_HOME").map(PathBuf::from);
    let configuration = configuration.or_else(|| {
        home(if cfg!(target_os = "macos") {
            "Library/Application Support"
        } else {
            ".config"
        })
    });
    let named = ["SOPS_AGE_KEY_FILE", "SOPS_AGE_SSH_PRIVATE_KEY_FILE"]
        .map(|name| (environment.get(name).map(PathBuf::from), true));
    let usual = [
        configuration.map(|folder| folder.join("sops/age/keys.txt")),
        home(".ssh/id_ed25519"),
        home(".ssh/id_rsa"),
    ];
    for (path, must_exist) in named.into_iter().chain(usual.map(|path| (path, false))) {
        let Some(path) = path else { continue };
        match std::fs::read(&path) {
            Ok(content) => found.push((path.display().to_string(), content.into())),
            Err(error) if must_exist => notes.push(unreadable_key(&path, &error)),
            Err(_) => {}
        }
    }
    found
}
