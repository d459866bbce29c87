//! sops-secrets-operator's SopsSecret: several Secrets from one encrypted object.

mod apply;
mod reconcile;
mod template;

pub(crate) use reconcile::SopsSecrets;
