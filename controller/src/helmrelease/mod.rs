//! The reconciler of HelmReleases: sources, decryption, status, Secrets, Vault leases, and the two deliveries.

mod changes;
mod context;
mod decrypt;
mod flux;
mod helm;
mod reconcile;
mod reconciliation;
mod secrets;
mod sources;
mod status;
mod vault_leases;

pub(crate) use reconcile::HelmReleases;
