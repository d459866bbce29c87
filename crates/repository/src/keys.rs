//! A user's keys: those given with `--key`, or those where sops looks.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow};
use async_trait::async_trait;
use sops::keys::{Cost, Credentials, KeyError, KeyService, Keyring, no_passphrase};
use sops::remote::{Ambient, Config, Remote, Scope, Settings};
use sops::{KeyEntry, SecretBytes, SecretText, Wrapping};
use values::references::Resolver;

use crate::args::KeyArgs;
use crate::output;

/// How far the search for a key may go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// Keys that are at hand. No prompt, no program, no network.
    AtHand,
    Everything,
    /// As a server that works for many: no prompt, and a file chooses no AWS profile.
    Unattended,
}

pub struct Keys {
    pub keyring: Keyring,
    scope: Scope,
}

impl Keys {
    pub fn load(args: &KeyArgs, reach: Reach) -> Result<Self> {
        let environment = Settings::from_environment();
        let (mut credentials, mut notes, mut deferred) = (Credentials::default(), Vec::new(), Vec::new());
        for path in &args.files {
            let content = std::fs::read(path).map_err(|error| anyhow!(unreadable_key(path, &error)))?;
            let label = path.display().to_string();
            credentials
                .add_key_file(&content.into(), &|| ask_passphrase(&label, reach))
                .with_context(|| format!("key {label}"))?;
        }
        for (label, content) in if args.files.is_empty() { keys_at_hand(&environment, &mut notes) } else { Vec::new() }
        {
            let is_locked = std::cell::Cell::new(false);
            let note_lock = || {
                is_locked.set(true);
                no_passphrase()
            };
            match credentials.add_key_file(&content, &note_lock) {
                Err(_) if is_locked.get() => deferred.push(Deferred::new(Origin::Locked { label, content }, reach)),
                outcome => notes.extend(outcome.err().map(|error| format!("{label}: {error}"))),
            }
        }

        let config = Config {
            allowed: args.allow_endpoint.clone(),
            environment: environment.clone(),
            // Someone who names a key does not expect us to go looking for a cloud's metadata service.
            ambient: if args.files.is_empty() { Ambient::Everything } else { Ambient::Environment },
            single_user: reach != Reach::Unattended,
            ..Config::default()
        };
        let scope = Remote::new(config).scope("", None);
        let mut keyring =
            if reach == Reach::AtHand { credentials.local_keyring() } else { credentials.keyring(&scope) };
        if args.files.is_empty() && reach != Reach::AtHand {
            let commands = ["SOPS_AGE_KEY_CMD", "SOPS_AGE_SSH_PRIVATE_KEY_CMD"].into_iter();
            deferred.extend(commands.filter_map(|name| {
                Some(Deferred::new(Origin::Command { name, line: environment.get(name)?.into() }, reach))
            }));
            deferred.into_iter().for_each(|service| keyring.add(service));
            keyring.add(GnuPg(environment.get("SOPS_GPG_EXEC").unwrap_or("gpg").into()));
            keyring.note("keys come from --key, SOPS_AGE_KEY, SOPS_AGE_KEY_FILE, SOPS_AGE_KEY_CMD or sops/age/keys.txt in your configuration folder".into());
        }
        notes.into_iter().for_each(|note| keyring.note(note));
        Ok(Self { keyring, scope })
    }

    /// With the `AVP_*` variables; if there are none, with the settings of a manifest, which get no more trust than
    /// in a cluster.
    pub fn resolver(&self, from_manifest: Option<Settings>) -> Resolver {
        let environment = &self.scope.config().environment;
        let settings = from_manifest.filter(|_| environment.get("AVP_TYPE").is_none());
        Resolver::new(self.scope.clone(), settings.unwrap_or_else(|| environment.clone()), Default::default())
    }
}

/// A key pasted where its file's name belongs must not come back in the error.
fn unreadable_key(path: &Path, error: &std::io::Error) -> String {
    let path = path.to_string_lossy();
    if path.contains("SECRET-KEY") || path.contains("PRIVATE KEY") {
        return "a key was given where a file's name belongs; put it in SOPS_AGE_KEY or in a file".into();
    }
    format!("cannot read the key {path}: {error}")
}

pub fn warn_of_leases(resolver: &Resolver) {
    for lease in resolver.leases.iter() {
        output::warning(format_args!(
            "{} is leased; only the controller renews leases, so this one will expire",
            lease.path
        ));
    }
}

fn keys_at_hand(environment: &Settings, notes: &mut Vec<String>) -> Vec<(String, SecretBytes)> {
    // In a variable, sops also takes spaces between keys.
    let inline =
        environment.get("SOPS_AGE_KEY").map(|keys| keys.replace(" AGE-SECRET-KEY-", "\nAGE-SECRET-KEY-").into_bytes());
    let mut found = Vec::from_iter(inline.map(|keys| ("SOPS_AGE_KEY".to_owned(), SecretBytes::from(keys))));
    let home = |path: &str| environment.get("HOME").map(|home| Path::new(home).join(path));
    let configuration = environment.get("XDG_CONFIG_HOME").map(PathBuf::from);
    let configuration = configuration
        .or_else(|| home(if cfg!(target_os = "macos") { "Library/Application Support" } else { ".config" }));
    let named = ["SOPS_AGE_KEY_FILE", "SOPS_AGE_SSH_PRIVATE_KEY_FILE"]
        .map(|name| (environment.get(name).map(PathBuf::from), true));
    let usual =
        [configuration.map(|folder| folder.join("sops/age/keys.txt")), home(".ssh/id_ed25519"), home(".ssh/id_rsa")];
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

fn ask_passphrase(label: &str, reach: Reach) -> Result<SecretText, KeyError> {
    if reach == Reach::Unattended {
        return no_passphrase();
    }
    let typed = rpassword::prompt_password(format!("Passphrase for {label}: "));
    typed
        .map(SecretText::from)
        .map_err(|_| KeyError::new("the key is protected by a passphrase, and there is no terminal to ask on"))
}

enum Origin {
    Locked { label: String, content: SecretBytes },
    Command { name: &'static str, line: SecretText },
}

/// Keys that take a prompt or a program, and so are loaded only when a file needs them.
struct Deferred {
    origin: Origin,
    reach: Reach,
    loaded: OnceLock<Result<Keyring, KeyError>>,
}

impl Deferred {
    fn new(origin: Origin, reach: Reach) -> Self {
        Self { origin, reach, loaded: OnceLock::new() }
    }

    fn load(&self, entry: &KeyEntry) -> Result<Keyring, KeyError> {
        let (label, content) = match &self.origin {
            Origin::Locked { label, content } => (label.as_str(), content.clone()),
            Origin::Command { name, line } => {
                let words = shlex::split(line.expose()).filter(|words| !words.is_empty());
                let words = words.ok_or_else(|| KeyError::new(format!("{name} is not a command line")))?;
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
                (*name, output.ok_or_else(|| KeyError::new(format!("the command in {name} failed")))?.stdout.into())
            }
        };
        let mut credentials = Credentials::default();
        credentials
            .add_key_file(&content, &|| ask_passphrase(label, self.reach))
            .map_err(|error| error.during(label))?;
        Ok(credentials.local_keyring())
    }
}

#[async_trait]
impl KeyService for Deferred {
    fn cost(&self, wrapping: &Wrapping) -> Option<Cost> {
        let Wrapping::Age { recipient } = wrapping else { return None };
        let is_ssh_only = match &self.origin {
            Origin::Locked { content, .. } => content.expose().windows(11).any(|window| window == b"PRIVATE KEY"),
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

/// The user's GnuPG key ring, smart cards included. Only the wrapped data key is handed to the program.
struct GnuPg(String);

#[async_trait]
impl KeyService for GnuPg {
    fn cost(&self, wrapping: &Wrapping) -> Option<Cost> {
        matches!(wrapping, Wrapping::Pgp { .. }).then_some(Cost::Interactive)
    }

    async fn unwrap(&self, entry: &KeyEntry) -> Result<SecretBytes, KeyError> {
        let decrypt = || {
            let mut gpg = Command::new(&self.0);
            gpg.args(["--quiet", "--no-auto-key-retrieve", "--max-output=1024", "--decrypt"]);
            let mut child = gpg.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
            child.stdin.take()?.write_all(entry.enc.as_bytes()).ok()?;
            child.wait_with_output().ok().filter(|output| output.status.success())
        };
        let output =
            decrypt().ok_or_else(|| KeyError::new("gpg is not installed, or its key ring has no key that fits"))?;
        Ok(output.stdout.into())
    }
}
