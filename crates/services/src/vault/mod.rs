//! Vault and OpenBao.

mod lockout;
mod login;
mod login_choice;
mod replies;
mod server;
mod tokens;

pub use login::Login;
pub use replies::{Auth, AuthReply, SecretReply, TokenReply, TokenTimes};
pub use server::{Vault, authority_in};
pub use tokens::keep_token;
pub(crate) use tokens::revoke_idle_tokens;
