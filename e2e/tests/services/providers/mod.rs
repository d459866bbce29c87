//! Each key service and secret manager by itself.

pub mod age_plugin;
pub mod aws;
pub mod azure;
pub mod barbican;
pub mod delinea;
pub mod gcp;
pub mod transit;
pub mod vault_client;
pub mod vault_logins;
