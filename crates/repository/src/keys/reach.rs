//! Whether the search for a key may ask a person, run a program or call a service.

use document::SecretText;
use sops::keys::{Credentials, KeyError, KeyService, PluginDialogue, PluginSecret, no_passphrase};

/// How far the search for a key may go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// Keys that are at hand. No prompt, no program, no network.
    AtHand,
    Everything,
    /// As a server that works for many: no prompt, and a file chooses no AWS profile.
    Unattended,
}

pub(super) fn ask_passphrase(label: &str, reach: Reach) -> Result<SecretText, KeyError> {
    if reach == Reach::Unattended {
        return no_passphrase();
    }
    let typed = rpassword::prompt_password(format!("Passphrase for {label}: "));
    typed.map(SecretText::from).map_err(|_| {
        KeyError::new("the key is protected by a passphrase, and there is no terminal to ask on")
    })
}

impl Reach {
    /// `None` unless a person is there to answer a plugin.
    pub(super) fn take_age_plugins(
        self,
        credentials: &mut Credentials,
    ) -> Option<impl KeyService + use<>> {
        if self != Self::Everything {
            return None;
        }
        credentials.take_age_plugins(Terminal)
    }
}

/// A plugin talks to the user there, since standard input and output may carry values.
#[derive(Clone)]
struct Terminal;

impl PluginDialogue for Terminal {
    fn display_message(&self, message: &str) {
        eprintln!("{message}");
    }

    fn confirm(&self, message: &str, yes: &str, no: Option<&str>) -> Option<bool> {
        let no = no.unwrap_or("cancel");
        let answer = self.request_public_string(&format!("{message} (y: {yes}, n: {no})"))?;
        Some(answer.trim().eq_ignore_ascii_case("y"))
    }

    fn request_public_string(&self, description: &str) -> Option<String> {
        rpassword::prompt_password(format!("{description} ")).ok()
    }

    fn request_passphrase(&self, description: &str) -> Option<PluginSecret> {
        self.request_public_string(description)
            .map(PluginSecret::from)
    }
}
