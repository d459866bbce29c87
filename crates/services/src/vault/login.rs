//! The ways to log in to a Vault.

use document::SecretText;

use crate::ServiceAccount;

pub enum Login {
    Token(SecretText),
    /// Any method that takes a fixed body, such as AppRole.
    Write {
        path: String,
        body: SecretText,
        /// Vault locks its user after a few failures.
        can_lock: bool,
    },
    Kubernetes {
        path: String,
        role: String,
        account: ServiceAccount,
    },
}

impl Login {
    pub fn fingerprint(&self) -> SecretText {
        self.fingerprint_by(ServiceAccount::fingerprint)
    }

    pub fn fingerprint_in_format_2(&self) -> SecretText {
        self.fingerprint_by(|account| account.fingerprint_in_format_2.clone())
    }

    fn fingerprint_by(&self, of_account: fn(&ServiceAccount) -> String) -> SecretText {
        match self {
            Self::Token(token) => format!("token {}", token.expose()).into(),
            Self::Write { path, body, .. } => format!("write {path:?} {}", body.expose()).into(),
            Self::Kubernetes {
                path,
                role,
                account,
            } => format!("account {path:?} {role:?} {}", of_account(account)).into(),
        }
    }
}
