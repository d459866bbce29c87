//! Vault and OpenBao.

mod replies;
mod server;
mod tokens;

pub use replies::{Auth, AuthReply, SecretReply, TokenReply, TokenTimes};
pub use server::{Login, Vault, ambient_token};
pub use tokens::keep_token;
pub(crate) use tokens::revoke_idle_tokens;
