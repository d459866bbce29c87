//! The reconciler of HelmReleases: sources, decryption, status, Secrets, Vault leases, and the two deliveries.

mod changes;
mod commit;
mod context;
mod decrypt;
mod files;
mod flux;
mod helm;
mod hold;
mod kustomization;
mod reconcile;
mod reconciliation;
mod record;
mod secrets;
mod sources;
mod status;
mod unwritten;
mod vault_leases;

pub(crate) use reconcile::HelmReleases;
