//! The Secrets that a HelmRelease owns: reading one only if it is ours, and the one that outlives a
//! restart.

use std::collections::BTreeMap;

use api::conditions::Reason;
use api::names::{MANAGER, STATE_SECRET_SUFFIX};
use document::SecretBytes;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::core::ObjectMeta;

use super::reconciliation::Reconciliation;
use crate::runtime::secrets::{delete_secret, write_secret};
use crate::runtime::{Failure, Outcome};

const MANAGED_BY: &str = "app.kubernetes.io/managed-by";

pub(crate) enum Owned {
    Absent,
    Ours(Box<Secret>),
    Foreign,
}

impl Reconciliation {
    /// A Secret is ours if this HelmRelease controls it. One with our label is adopted if an
    /// earlier HelmRelease of this name controls it, or nothing does: a restore from backup changes
    /// uids and drops owner references.
    pub async fn find_secret(&self, name: &str) -> Outcome<Owned> {
        let Some(secret) = self
            .runtime()
            .secrets(self.release.namespace())
            .get_opt(name)
            .await?
        else {
            return Ok(Owned::Absent);
        };
        let is_labelled = secret
            .labels()
            .get(MANAGED_BY)
            .is_some_and(|manager| manager == MANAGER);
        let is_ours = match secret
            .owner_references()
            .iter()
            .find(|owner| owner.controller == Some(true))
        {
            Some(owner) if Some(&owner.uid) == self.release.metadata.uid.as_ref() => true,
            Some(owner) => {
                is_labelled && owner.kind == "HelmRelease" && owner.name == self.release.name()
            }
            None => is_labelled,
        };
        Ok(if is_ours {
            Owned::Ours(Box::new(secret))
        } else {
            Owned::Foreign
        })
    }

    pub async fn own_secret(&self, name: &str) -> Outcome<Option<Secret>> {
        match self.find_secret(name).await? {
            Owned::Absent => Ok(None),
            Owned::Ours(secret) => Ok(Some(*secret)),
            Owned::Foreign => Err(Failure::retry(
                Reason::SecretConflict,
                format!(
                    "Secret {name} exists and is not owned by this HelmRelease, so it is left alone; delete or rename it"
                ),
            )),
        }
    }

    /// What `existing` should become, or a new Secret. Labels and annotations of others stay.
    pub fn shape_secret(
        &self,
        name: &str,
        existing: Option<&Secret>,
        data: BTreeMap<String, ByteString>,
    ) -> Secret {
        let mut metadata =
            existing.map_or_else(ObjectMeta::default, |secret| secret.metadata.clone());
        metadata.name = Some(name.to_owned());
        metadata.namespace = self.release.metadata.namespace.clone();
        let owners = metadata.owner_references.get_or_insert_default();
        owners.retain(|owner| owner.controller != Some(true));
        owners.extend(self.owner_reference());
        metadata
            .labels
            .get_or_insert_default()
            .insert(MANAGED_BY.into(), MANAGER.into());
        Secret {
            metadata,
            data: Some(data),
            type_: Some("Opaque".into()),
            ..Secret::default()
        }
    }

    pub async fn delete_own_secret(&self, name: &str) -> Outcome<()> {
        match self.find_secret(name).await? {
            Owned::Ours(secret) => delete_secret(self.runtime(), &secret.metadata).await,
            _ => Ok(()),
        }
    }

    pub fn state_secret_name(&self) -> String {
        format!("{}{STATE_SECRET_SUFFIX}", self.release.name())
    }

    /// An entry of the state Secret.
    pub async fn read_state(&self, entry: &str) -> Outcome<Option<SecretBytes>> {
        let name = self.state_secret_name();
        let Some(secret) = self.own_secret(&name).await? else {
            return Ok(None);
        };
        let mut data = secret.data.clone().unwrap_or_default();
        let adopted = self.shape_secret(&name, Some(&secret), data.clone());
        if adopted.owner_references() != secret.owner_references() {
            write_secret(self.runtime(), Some(&secret), adopted).await?;
        }
        Ok(data.remove(entry).map(|content| content.0.into()))
    }

    pub async fn write_state(&self, entry: &str, content: &[u8]) -> Outcome<()> {
        let name = self.state_secret_name();
        let existing = self.own_secret(&name).await?;
        let mut data = existing
            .as_ref()
            .and_then(|secret| secret.data.clone())
            .unwrap_or_default();
        data.insert(entry.to_owned(), ByteString(content.to_vec()));
        write_secret(
            self.runtime(),
            existing.as_ref(),
            self.shape_secret(&name, existing.as_ref(), data),
        )
        .await
        .map(drop)
    }
}
