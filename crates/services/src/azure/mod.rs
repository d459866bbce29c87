//! Microsoft Azure.

mod credential;
mod key_vault;
mod machine;

pub use credential::Credential;
pub use key_vault::KeyVault;
