//! Whether the search for a key may ask a person, run a program or call a service.

use document::SecretText;
use sops::keys::{KeyError, no_passphrase};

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
