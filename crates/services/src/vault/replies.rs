//! What we read of Vault's replies.

use document::SecretText;
use serde::Deserialize;
use serde_json::Value as Json;

/// The reply to a login, or to the renewal of a token.
#[derive(Deserialize)]
pub struct AuthReply {
    pub auth: Auth,
}

#[derive(Deserialize)]
pub struct Auth {
    pub client_token: SecretText,
    /// Seconds; 0 for a token without an end.
    #[serde(default)]
    pub lease_duration: u64,
}

/// The reply to a read, or to the renewal of a lease.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct SecretReply {
    /// Empty unless the secret is leased.
    pub lease_id: String,
    pub lease_duration: i64,
    pub renewable: bool,
    pub data: Json,
}

/// The reply to `auth/token/lookup-self`.
#[derive(Default, Deserialize)]
pub struct TokenReply {
    pub data: TokenTimes,
}

/// In seconds.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct TokenTimes {
    /// What is left; 0 for a token without an end.
    pub ttl: i64,
    pub creation_ttl: Option<i64>,
    /// A `batch` token cannot be renewed.
    #[serde(rename = "type")]
    pub type_: String,
}
