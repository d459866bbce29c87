//! sops-secrets-operator's SopsSecret: several Secrets from one encrypted object.

mod template;

use std::sync::Arc;
use std::time::Duration;

use api::conditions::{READY, reason};
use api::names::{ADOPT_ANNOTATION, KEY_ACCOUNT_ANNOTATION, KEY_SECRET_ANNOTATION};
use api::{SopsSecret, sops_secret_message as message};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::Patch;
use kube::core::ObjectMeta;
use kube::{Resource, ResourceExt};
use serde::Deserialize;
use serde_json::json;
use sops::document::Format;
use sops::{EncryptedFile, Value};

use crate::context::Context;
use crate::events::Tone;
use crate::failure::{Failure, Severity};
use crate::queue::Next;
use crate::state::{delete_secret, write_secret};
use crate::status::{patch_params, set_condition};
use crate::store::{Key, Kind};
use crate::tenant::KeySource;

const LONGEST_RETRY: Duration = Duration::from_secs(300);

/// A failure, with the `status.message` that sops-secrets-operator would write for it.
type Outcome<T> = Result<T, (&'static str, Failure)>;

/// The fields of the spec that stay in clear text.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Switches {
    suspend: bool,
    enforce_ownership: Option<bool>,
}

pub(crate) async fn reconcile(context: &Arc<Context>, key: &Key) -> Next {
    let object = context.store.sops_secrets.get(key).filter(|object| object.metadata.deletion_timestamp.is_none());
    let Some(object) = object else {
        context.store.depend(key, Vec::new());
        return Next::Never;
    };
    let switches: Switches =
        object.spec.as_ref().and_then(|spec| serde_json::from_str(spec.get()).ok()).unwrap_or_default();
    let (summary, is_ready, reason, detail, next) = if switches.suspend {
        (message::SUSPENDED, None, reason::SUSPENDED, "spec.suspend is set".to_owned(), Next::Never)
    } else {
        match Box::pin(apply(context, key, &object, &switches)).await {
            Ok(count) => (
                message::HEALTHY,
                Some(true),
                reason::SECRETS_APPLIED,
                format!("{count} Secret(s) are up to date"),
                Next::Never,
            ),
            Err((_, failure)) if failure.severity == Severity::Stale => return Next::Again,
            Err((summary, failure)) => {
                context.metrics.count_failure(failure.reason);
                (summary, Some(false), failure.reason, failure.message, Next::Backoff(LONGEST_RETRY))
            }
        }
    };

    // The store may not have our last write yet.
    let objects = context.api::<SopsSecret>(&key.namespace);
    let known =
        objects.get_opt(&key.name).await.ok().flatten().map_or_else(|| object.status.clone(), |fresh| fresh.status);
    let mut status = api::SopsSecretStatus { message: summary.into(), ..known.clone() };
    set_condition(&mut status.conditions, object.metadata.generation, READY, is_ready, reason, &detail);
    if status == known {
        return next;
    }
    match objects.patch_status(&key.name, &patch_params(), &Patch::Merge(json!({"status": status}))).await {
        Ok(_) => {
            let tone = if is_ready == Some(false) { Tone::Error } else { Tone::Info };
            context.events.publish(object.object_ref(&()), tone, reason, &detail, None);
            next
        }
        Err(error) => {
            tracing::warn!("cannot update the status: {}", Failure::from(error).message);
            Next::Backoff(LONGEST_RETRY)
        }
    }
}

/// Returns the number of Secrets. Nothing is written until every template is valid and every name is ours to take.
async fn apply(context: &Arc<Context>, key: &Key, object: &SopsSecret, switches: &Switches) -> Outcome<usize> {
    let annotation = |name: &str| object.annotations().get(name).map(String::as_str);
    let keys = KeySource {
        namespace: &key.namespace,
        secret: annotation(KEY_SECRET_ANNOTATION),
        service_account: annotation(KEY_ACCOUNT_ANNOTATION),
    };
    let mut inputs = Vec::from_iter(keys.secret_key(context));
    context.store.depend(key, inputs.clone());
    let spec = decrypt(context, object, keys).await.map_err(|failure| (message::DECRYPTION_ERROR, failure))?;
    let wanted = template::secrets(&spec)
        .map_err(|cause| (message::CREATION_ERROR, Failure::retry(reason::TEMPLATE_FAILED, cause)))?;
    inputs.extend(wanted.iter().map(|secret| Kind::Secret.key(&key.namespace, &secret.name_any())));
    context.store.depend(key, inputs);

    let unknown = |error: kube::Error| (message::UNKNOWN_ERROR, Failure::from(error));
    let owner = object.controller_owner_ref(&()).map(|owner| OwnerReference { block_owner_deletion: None, ..owner });
    let is_controlled = |meta: &ObjectMeta| {
        meta.owner_references
            .iter()
            .flatten()
            .any(|owner| owner.controller == Some(true) && Some(&owner.uid) == object.metadata.uid.as_ref())
    };
    let (secrets, mut writes) = (context.secrets(&key.namespace), Vec::new());
    for template in &wanted {
        let existing = secrets.get_opt(&template.name_any()).await.map_err(unknown)?;
        let may_write = |existing: &Secret| {
            is_controlled(&existing.metadata)
                || existing.annotations().get(ADOPT_ANNOTATION).is_some_and(|value| value == "true")
                || switches.enforce_ownership.unwrap_or(context.options.default_enforce_ownership)
        };
        if !existing.as_ref().is_none_or(may_write) {
            let name = template.name_any();
            let remedy =
                format!("to hand it over, annotate it with {ADOPT_ANNOTATION}=true or set spec.enforceOwnership");
            let failure =
                Failure::retry(reason::SECRET_CONFLICT, format!("Secret {name} belongs to someone else; {remedy}"));
            return Err((message::NOT_OWNED, failure));
        }
        let ObjectMeta { name, labels, annotations, .. } = template.metadata.clone();
        let kept = existing.as_ref().map(|secret| secret.metadata.clone()).unwrap_or_default();
        let (namespace, owner_references) = (Some(key.namespace.clone()), owner.clone().map(|owner| vec![owner]));
        let secret = Secret {
            metadata: ObjectMeta { name, namespace, labels, annotations, owner_references, ..kept },
            ..template.clone()
        };
        if existing.as_ref() != Some(&secret) {
            writes.push((existing, secret));
        }
    }
    let refused = |existing: &Option<Secret>, failure| {
        (if existing.is_some() { message::UPDATE_ERROR } else { message::CREATION_ERROR }, failure)
    };
    for (existing, secret) in &writes {
        crate::state::validate_secret(context, secret).await.map_err(|failure| refused(existing, failure))?;
    }
    for (existing, secret) in writes {
        write_secret(context, existing.as_ref(), secret).await.map_err(|failure| refused(&existing, failure))?;
    }
    for secret in secrets.list_metadata(&Default::default()).await.map_err(unknown)? {
        if is_controlled(&secret.metadata)
            && !wanted.iter().any(|template| template.metadata.name == secret.metadata.name)
        {
            delete_secret(context, &secret.metadata).await.map_err(|failure| (message::UNKNOWN_ERROR, failure))?;
        }
    }
    Ok(wanted.len())
}

async fn decrypt(context: &Arc<Context>, object: &SopsSecret, keys: KeySource<'_>) -> Result<Value, Failure> {
    let failed = |error: sops::Error| Failure::retry(reason::DECRYPTION_FAILED, error.kind.to_string());
    let [spec, metadata] = [&object.spec, &object.sops].map(|part| part.as_ref().map_or("null", |json| json.get()));
    let file = EncryptedFile::parse(format!(r#"{{"spec":{spec},"sops":{metadata}}}"#), Format::Json).map_err(failed)?;
    let key = keys.keyring(context).await?.data_key(file.metadata()).await.map_err(failed)?;
    let decrypted = tokio::task::spawn_blocking(move || file.decrypt_stored_object_without_verifying_mac(&key)).await;
    let decrypted =
        decrypted.map_err(|_| Failure::retry(reason::DECRYPTION_FAILED, "the object could not be processed"))?;
    let mut decrypted = decrypted.map_err(failed)?;
    // With no MAC to notice, a changed selector would let ciphertext pass as a clear value.
    let mut has_ciphertext = false;
    values::layers::for_each_leaf(&decrypted, &mut |_, leaf| {
        has_ciphertext |= leaf.expose_str().is_some_and(|text| text.starts_with("ENC[AES256_GCM,"))
    });
    if has_ciphertext {
        return Err(Failure::retry(
            reason::DECRYPTION_FAILED,
            "some values stay encrypted; encrypt with --encrypted-suffix Templates",
        ));
    }
    Ok(decrypted.remove("spec").unwrap_or(Value::Null))
}
