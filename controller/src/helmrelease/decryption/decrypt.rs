//! The pipeline as both deliveries run it: from the listed files to their merged values.

use api::conditions::Reason;
use api::non_empty;
use document::Map;
use services::Scope;
use sops::keys::Keyring;
use values::budget::{Share, share_for};
use values::mask::Mask;
use values::pipeline::{ValuesFile, merge_files};
use values::references::Resolver;

use super::files;
use super::vault_leases::HeldLeases;
use crate::helmrelease::object::reconciliation::Reconciliation;
use crate::helmrelease::survey::Pairing;
use crate::helmrelease::watched::inputs::{key_secret, key_source, settings_secret};
use crate::runtime::kubernetes::names::short_hash;
use crate::runtime::{Failure, Key, Outcome};

pub(crate) struct Decrypted {
    pub values: Map,
    /// What secret managers returned, before it was spliced into other text.
    pub fetched: Mask,
    pub share: Share,
    /// The listed files, as the artifact has them.
    pub files: Vec<ValuesFile>,
}

/// Stands for the keys and credentials that decryption would use now, and for this program. None of
/// it is secret.
pub(crate) fn keys_version(reconciliation: &Reconciliation) -> String {
    let (context, release) = (&reconciliation.context, &reconciliation.release);
    let with_version = |secret: Key| {
        format!(
            "{secret}@{}",
            context.runtime.store.version(&secret).unwrap_or_default()
        )
    };
    let keys = key_secret(context, release)
        .map(with_version)
        .unwrap_or_default();
    let settings = settings_secret(release)
        .map(with_version)
        .unwrap_or_default();
    let account = key_source(release)
        .and_then(|source| source.service_account)
        .unwrap_or_default();
    short_hash([
        env!("CARGO_PKG_VERSION"),
        context.runtime.options.delivery.name(),
        &keys,
        account,
        &settings,
    ])
}

pub(crate) async fn decrypt(
    reconciliation: &mut Reconciliation,
    pairing: &mut Pairing,
    held: &mut HeldLeases,
) -> Outcome<Decrypted> {
    let mut scopes = Vec::new();
    let outcome = match files::read(reconciliation, pairing).await {
        Ok(listed) => merge(reconciliation, listed, held, &mut scopes).await,
        Err(failure) => Err(failure),
    };
    match outcome {
        Ok(decrypted) => Ok(decrypted),
        Err(failure) if scopes.iter().any(Scope::has_met_outage) => {
            Err(with_origin(reconciliation, pairing, failure.into_outage()))
        }
        Err(failure) => Err(with_origin(reconciliation, pairing, failure)),
    }
}

/// Names the commit and the key Secret.
fn with_origin(reconciliation: &Reconciliation, pairing: &Pairing, failure: Failure) -> Failure {
    let keys = match (
        failure.reason(),
        key_secret(&reconciliation.context, &reconciliation.release),
    ) {
        (Reason::DecryptionFailed, Some(secret)) => format!(", and the keys from {secret}"),
        (Reason::DecryptionFailed | Reason::FileNotFound | Reason::KeysInvalid, _) => String::new(),
        _ => return failure,
    };
    // A later commit that has the same files must not change the message.
    let whole = &pairing.whole;
    let revision = reconciliation.with_memory(|remembered| {
        remembered
            .bad_files
            .take_if(|(digest, _)| *digest != whole.files);
        remembered
            .bad_files
            .get_or_insert_with(|| (whole.files.clone(), whole.revision.clone()))
            .1
            .clone()
    });
    failure.with_remark(&format!("the files are from {revision}{keys}"))
}

/// Adds the scopes that it calls services in to `scopes`.
async fn merge(
    reconciliation: &mut Reconciliation,
    listed: Vec<ValuesFile>,
    held: &mut HeldLeases,
    scopes: &mut Vec<Scope>,
) -> Outcome<Decrypted> {
    let context = reconciliation.context.clone();
    let release = reconciliation.release.clone();
    let spec = &release.spec;
    let (plain, others) = listed.split_at(spec.values_files_plain.len());
    let (encrypted, referencing) = others.split_at(spec.values_files_encrypted.len());
    let share = share_for(listed.iter().map(|file| &file.content[..])).await;
    let keyring = match key_source(&release) {
        Some(source) => {
            let scope = context.tenants.decryption_scope(source);
            scopes.push(scope.clone());
            context.tenants.keyring(source, &scope).await?
        }
        None => {
            let mut keyring = Keyring::default();
            keyring.note("spec.decryption is not set".into());
            keyring
        }
    };
    let Some((references, settings)) = spec
        .values_references
        .as_ref()
        .zip(settings_secret(&release))
    else {
        let values = merge_files(plain, encrypted, None, &keyring).await?;
        return Ok(Decrypted {
            values,
            fetched: Mask::default(),
            share,
            files: listed,
        });
    };
    let default_account = context.runtime.options.default_service_account.as_deref();
    let account = non_empty(&references.service_account_name)
        .or(non_empty(&spec.service_account_name))
        .or(default_account);
    let scope = context.tenants.scope(release.namespace(), account);
    scopes.push(scope.clone());
    let mut resolver = Resolver::new(
        scope,
        context.tenants.reference_settings(&settings).await?,
        held.leases.clone(),
    );
    let merged = merge_files(
        plain,
        encrypted,
        Some((referencing, &mut resolver)),
        &keyring,
    )
    .await;
    // A lease that was obtained is kept even if a later placeholder failed, and is used next time.
    held.adopt(reconciliation, resolver.leases).await?;
    Ok(Decrypted {
        values: merged?,
        fetched: resolver.fetched,
        share,
        files: listed,
    })
}
