//! The HelmRelease under reconciliation, and every write to it and to the Secrets that it owns.

pub mod reconciliation;
pub mod record;
pub mod requests;
pub mod secrets;
pub mod status;
