//! Decrypts a SopsSecret, and makes its Secrets match its templates.

use std::collections::BTreeMap;

use api::conditions::Reason;
use api::names::{ADOPT_ANNOTATION, KEY_ACCOUNT_ANNOTATION, KEY_SECRET_ANNOTATION, MANAGER};
use api::{SopsSecret, sops_secret_message as summary};
use document::leaves::any_text;
use document::{Format, Value};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::core::ObjectMeta;
use kube::{Resource, ResourceExt};
use sops::EncryptedFile;

use super::template;
use crate::runtime::secrets::{delete_secret, validate_secret, write_secret};
use crate::runtime::tenant::{KeySource, Tenants};
use crate::runtime::{Failure, Key, Kind, Outcome, Runtime};

type Pairs = BTreeMap<String, String>;

pub(super) struct Fault {
    /// The `status.message` that sops-secrets-operator would write.
    pub summary: &'static str,
    pub failure: Failure,
}

fn fault<E: Into<Failure>>(summary: &'static str) -> impl Fn(E) -> Fault {
    move |failure| Fault {
        summary,
        failure: failure.into(),
    }
}

/// The template's labels or annotations, and those that other controllers have added. Removing
/// these would start a fight. Whoever wrote the Secret's type made it from an earlier template, as
/// sops-secrets-operator does, and is no such controller.
fn beside_foreign(
    secret: Option<&Secret>,
    part: &str,
    wanted: &Pairs,
    present: Option<&Pairs>,
) -> Option<Pairs> {
    let others = secret
        .iter()
        .flat_map(|secret| secret.managed_fields())
        .filter(|entry| entry.manager.as_deref() != Some(MANAGER));
    let owned: Vec<_> = others
        .filter_map(|entry| entry.fields_v1.as_ref())
        .filter(|fields| fields.0.get("f:type").is_none())
        .filter_map(|fields| fields.0.get("f:metadata")?.get(format!("f:{part}")))
        .collect();
    let mut pairs = present.cloned().unwrap_or_default();
    pairs.retain(|name, _| {
        owned
            .iter()
            .any(|fields| fields.get(format!("f:{name}")).is_some())
    });
    pairs.extend(wanted.clone());
    Some(pairs).filter(|pairs| !pairs.is_empty())
}

struct Write {
    existing: Option<Secret>,
    secret: Secret,
}

impl Write {
    fn summary_on_failure(&self) -> &'static str {
        if self.existing.is_some() {
            summary::UPDATE_ERROR
        } else {
            summary::CREATION_ERROR
        }
    }
}

pub(super) struct Apply<'a> {
    pub runtime: &'a Runtime,
    pub tenants: &'a Tenants,
    pub key: &'a Key,
    pub object: &'a SopsSecret,
    /// It may take over Secrets that belong to someone else.
    pub enforces_ownership: bool,
}

impl Apply<'_> {
    /// Returns the number of Secrets. Nothing is written until every template is valid and every
    /// name is ours to take.
    pub async fn run(&self) -> Result<usize, Fault> {
        let annotation = |name: &str| self.object.annotations().get(name).map(String::as_str);
        let keys = KeySource {
            namespace: &self.key.namespace,
            secret: annotation(KEY_SECRET_ANNOTATION),
            service_account: annotation(KEY_ACCOUNT_ANNOTATION),
        };
        let mut inputs = Vec::from_iter(self.tenants.key_secret(keys));
        self.runtime.store.depend(self.key, &inputs.clone());
        let spec = self
            .decrypt(keys)
            .await
            .map_err(fault(summary::DECRYPTION_ERROR))?;
        let wanted =
            template::secrets(&spec).map_err(|cause| Failure::retry(Reason::TemplateFailed, cause));
        let wanted = wanted.map_err(fault(summary::CREATION_ERROR))?;
        inputs.extend(
            wanted
                .iter()
                .map(|secret| Kind::SECRET.key(&self.key.namespace, &secret.name_any())),
        );
        self.runtime.store.depend(self.key, &inputs);

        let mut writes = Vec::new();
        for template in &wanted {
            writes.extend(self.write_for(template).await?);
        }
        for write in &writes {
            validate_secret(self.runtime, &write.secret)
                .await
                .map_err(fault(write.summary_on_failure()))?;
        }
        for write in writes {
            let refused = fault(write.summary_on_failure());
            let written = write_secret(self.runtime, write.existing.as_ref(), write.secret)
                .await
                .map_err(refused)?;
            // The store knows our own write already, so the watch's echo of it wakes nobody.
            self.runtime.notify_change(&Kind::SECRET.key_of(&written));
        }
        self.prune(&wanted)
            .await
            .map_err(fault(summary::UNKNOWN_ERROR))?;
        Ok(wanted.len())
    }

    fn controls(&self, meta: &ObjectMeta) -> bool {
        let mut owners = meta.owner_references.iter().flatten();
        owners.any(|owner| {
            owner.controller == Some(true) && Some(&owner.uid) == self.object.metadata.uid.as_ref()
        })
    }

    /// `None` if the Secret is already right.
    async fn write_for(&self, template: &Secret) -> Result<Option<Write>, Fault> {
        let name = template.name_any();
        let existing = self
            .runtime
            .secrets(&self.key.namespace)
            .get_opt(&name)
            .await;
        let existing = existing.map_err(fault(summary::UNKNOWN_ERROR))?;
        let may_write = |existing: &Secret| {
            self.controls(&existing.metadata)
                || existing
                    .annotations()
                    .get(ADOPT_ANNOTATION)
                    .is_some_and(|value| value == "true")
                || self.enforces_ownership
        };
        if !existing.as_ref().is_none_or(may_write) {
            let message = format!(
                "Secret {name} belongs to someone else; to hand it over, annotate it with {ADOPT_ANNOTATION}=true or set \
                 spec.enforceOwnership"
            );
            return Err(Fault {
                summary: summary::NOT_OWNED,
                failure: Failure::retry(Reason::SecretConflict, message),
            });
        }
        let ours = existing
            .as_ref()
            .filter(|secret| self.controls(&secret.metadata));
        let owner = self.object.controller_owner_ref(&());
        let metadata = ObjectMeta {
            name: Some(name),
            namespace: Some(self.key.namespace.clone()),
            labels: beside_foreign(
                ours,
                "labels",
                template.labels(),
                ours.map(ResourceExt::labels),
            ),
            annotations: beside_foreign(
                ours,
                "annotations",
                template.annotations(),
                ours.map(ResourceExt::annotations),
            ),
            owner_references: owner.map(|owner| {
                vec![OwnerReference {
                    block_owner_deletion: None,
                    ..owner
                }]
            }),
            ..existing
                .as_ref()
                .map(|secret| secret.metadata.clone())
                .unwrap_or_default()
        };
        let secret = Secret {
            metadata,
            ..template.clone()
        };
        Ok((existing.as_ref() != Some(&secret)).then_some(Write { existing, secret }))
    }

    /// Deletes the Secrets whose templates are gone.
    async fn prune(&self, wanted: &[Secret]) -> Outcome<()> {
        for secret in self
            .runtime
            .secrets(&self.key.namespace)
            .list_metadata(&Default::default())
            .await?
        {
            let is_wanted = wanted
                .iter()
                .any(|template| template.metadata.name == secret.metadata.name);
            if self.controls(&secret.metadata) && !is_wanted {
                delete_secret(self.runtime, &secret.metadata).await?;
            }
        }
        Ok(())
    }

    async fn decrypt(&self, keys: KeySource<'_>) -> Outcome<Value> {
        let failed =
            |error: sops::Error| Failure::retry(Reason::DecryptionFailed, error.kind.to_string());
        let spec = self.object.spec.as_ref().map_or("null", |json| json.get());
        let metadata = self.object.sops.as_ref().map_or("null", |json| json.get());
        let file = EncryptedFile::parse(
            format!(r#"{{"spec":{spec},"sops":{metadata}}}"#),
            Format::Json,
        )
        .map_err(failed)?;
        let keyring = self
            .tenants
            .keyring(keys, &self.tenants.decryption_scope(keys))
            .await?;
        let key = keyring.data_key(file.metadata()).await.map_err(failed)?;
        let Some(decrypted) =
            sops::compute(move || file.decrypt_stored_object_without_verifying_mac(&key)).await
        else {
            return Err(Failure::retry(
                Reason::DecryptionFailed,
                "the object could not be processed",
            ));
        };
        let mut decrypted = decrypted.map_err(failed)?;
        // With no MAC to notice, a changed selector would let ciphertext pass as a clear value.
        if any_text(&decrypted, |text| text.starts_with("ENC[AES256_GCM,")) {
            let message = "some values stay encrypted; encrypt with --encrypted-suffix Templates";
            return Err(Failure::retry(Reason::DecryptionFailed, message));
        }
        Ok(decrypted.remove("spec").unwrap_or(Value::Null))
    }
}
