//! Reading and writing Secrets, without ever quoting one in an error.

use std::collections::BTreeMap;

use api::names::MANAGER;
use document::SecretBytes;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::api::{DeleteParams, PostParams, Preconditions};
use kube::core::ObjectMeta;

use super::kubernetes::names::checked_name;
use super::{Failure, Key, Kind, Outcome, Runtime};

pub(crate) async fn read_secret(
    runtime: &Runtime,
    key: &Key,
) -> Outcome<Option<BTreeMap<String, SecretBytes>>> {
    let secret = runtime
        .secrets(&key.namespace)
        .get_opt(checked_name(&key.name)?)
        .await?;
    Ok(secret.map(|secret| {
        secret
            .data
            .into_iter()
            .flatten()
            .map(|(name, content)| (name, content.0.into()))
            .collect()
    }))
}

fn as_new(secret: Secret) -> Secret {
    let ObjectMeta {
        name,
        namespace,
        labels,
        annotations,
        owner_references,
        ..
    } = secret.metadata;
    Secret {
        metadata: ObjectMeta {
            name,
            namespace,
            labels,
            annotations,
            owner_references,
            ..Default::default()
        },
        ..secret
    }
}

/// Whether the API server would take this Secret. It validates before it looks for a clash of
/// names.
pub(crate) async fn validate_secret(runtime: &Runtime, secret: &Secret) -> Outcome<()> {
    let secrets = runtime.secrets(&secret.namespace().unwrap_or_default());
    let dry_run = PostParams {
        dry_run: true,
        field_manager: None,
    };
    match secrets.create(&dry_run, &as_new(secret.clone())).await {
        Err(kube::Error::Api(status)) if status.code == 409 => Ok(()),
        outcome => outcome
            .map(drop)
            .map_err(|error| Failure::of_secret_write(&secret.name_any(), error)),
    }
}

/// Creates a Secret, or replaces exactly the version that was read.
pub(crate) async fn write_secret(
    runtime: &Runtime,
    existing: Option<&Secret>,
    mut secret: Secret,
) -> Outcome<ObjectMeta> {
    let name = secret.name_any();
    let secrets = runtime.secrets(&secret.namespace().unwrap_or_default());
    let params = PostParams {
        field_manager: Some(MANAGER.into()),
        ..Default::default()
    };
    let failed = |error| Failure::of_secret_write(&name, error);
    if let Some(frozen) =
        existing.filter(|old| old.immutable == Some(true) || old.type_ != secret.type_)
    {
        validate_secret(runtime, &secret).await?;
        secret = as_new(secret);
        delete_secret(runtime, &frozen.metadata).await?;
    }
    let written = match secret.metadata.resource_version {
        Some(_) => secrets.replace(&name, &params, &secret).await,
        None => secrets.create(&params, &secret).await,
    };
    let written = written.map_err(failed)?.metadata;
    runtime.store.note_written_secret(&written);
    Ok(written)
}

/// Deletes exactly the version that was read.
pub(crate) async fn delete_secret(runtime: &Runtime, meta: &ObjectMeta) -> Outcome<()> {
    let key = Kind::SECRET.key_of(meta);
    let preconditions = Preconditions {
        uid: meta.uid.clone(),
        resource_version: meta.resource_version.clone(),
    };
    match runtime
        .secrets(&key.namespace)
        .delete(
            &key.name,
            &DeleteParams::default().preconditions(preconditions),
        )
        .await
    {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
        outcome => Ok(outcome.map(drop)?),
    }
}
