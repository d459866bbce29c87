//! The pipeline as both deliveries run it: from the listed files to their merged values.

use api::{HelmRelease, non_empty};
use document::Map;
use services::Scope;
use sops::keys::Keyring;
use values::budget::{Share, share_for};
use values::mask::Mask;
use values::pipeline::{ValuesFile, merge_files};
use values::references::Resolver;

use super::context::Context;
use super::files::Files;
use super::reconciliation::Reconciliation;
use super::sources::Sources;
use super::vault_leases::HeldLeases;
use crate::runtime::names::stable_hash;
use crate::runtime::tenant::KeySource;
use crate::runtime::{Failure, Key, Kind, Outcome};

pub(crate) struct Decrypted {
    pub values: Map,
    /// What secret managers returned, before it was spliced into other text.
    pub fetched: Mask,
    pub share: Share,
}

fn key_source(release: &HelmRelease) -> Option<KeySource<'_>> {
    let decryption = release.spec.decryption.as_ref()?;
    Some(KeySource {
        namespace: release.namespace(),
        secret: decryption.secret_ref.as_ref().map(|secret| secret.name.as_str()),
        service_account: non_empty(&decryption.service_account_name),
    })
}

fn settings_key(release: &HelmRelease) -> Option<Key> {
    release
        .spec
        .values_references
        .as_ref()
        .map(|references| Kind::Secret.key(release.namespace(), &references.secret_ref.name))
}

/// The Secrets that decryption reads.
pub(crate) fn secret_inputs(context: &Context, release: &HelmRelease) -> Vec<Key> {
    key_source(release)
        .and_then(|source| context.tenants.key_secret(source))
        .into_iter()
        .chain(settings_key(release))
        .collect()
}

/// Stands for all that decryption reads, as `status.encryptedValues.observedInputs` has it. None of it is secret.
pub(super) struct Inputs {
    /// The versions of the Secrets with keys and credentials.
    keys: String,
    /// The files, and what a delivery adds.
    rest: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Difference {
    None,
    /// The files would decrypt to the same values, if at all.
    Keys,
    Other,
}

impl Inputs {
    pub fn new(reconciliation: &Reconciliation, files: &Files, more: &str) -> Self {
        let context = &reconciliation.context;
        let spec = &reconciliation.release.spec;
        let secrets = secret_inputs(context, &reconciliation.release);
        let versions: Vec<_> = secrets.iter().map(|key| (key, context.runtime.store.version(key))).collect();
        let keys = format!("{versions:?} {:?}", spec.decryption);
        let selection = format!("{:?} {:?} {:?}", files.digest, spec.values_files_encrypted, spec.values_references);
        Self {
            keys: format!("{:.32}", stable_hash([env!("CARGO_PKG_VERSION"), &keys])),
            rest: format!("{:.32}", stable_hash([selection.as_str(), more])),
        }
    }

    /// `output` is the version of the Secret that holds the result.
    pub fn record(&self, output: Option<u64>) -> String {
        format!("{}.{}-{}", self.keys, self.rest, output.unwrap_or(0))
    }

    pub fn compare(&self, recorded: Option<&str>, output: Option<u64>) -> Difference {
        let expected = self.record(output);
        match recorded {
            Some(recorded) if recorded == expected => Difference::None,
            Some(recorded) if recorded.ends_with(&expected[self.keys.len()..]) => Difference::Keys,
            // The first release recorded one hash for everything.
            Some(recorded) if !recorded.contains('.') && recorded.ends_with(&format!("-{}", output.unwrap_or(0))) => {
                Difference::Keys
            }
            _ => Difference::Other,
        }
    }
}

pub(super) async fn decrypt(
    reconciliation: &mut Reconciliation,
    sources: &Sources,
    files: &Files,
    held: &mut HeldLeases,
) -> Outcome<Decrypted> {
    let listed = files.read(reconciliation, sources).await?;
    let mut scopes = Vec::new();
    let outcome = merge(reconciliation, &listed, held, &mut scopes).await;
    outcome.map_err(|failure| Failure { is_outage: scopes.iter().any(Scope::has_met_outage), ..failure })
}

/// Adds the scopes that it calls services in to `scopes`.
async fn merge(
    reconciliation: &mut Reconciliation,
    listed: &[ValuesFile],
    held: &mut HeldLeases,
    scopes: &mut Vec<Scope>,
) -> Outcome<Decrypted> {
    let context = reconciliation.context.clone();
    let release = reconciliation.release.clone();
    let spec = &release.spec;
    let (encrypted, referencing) = listed.split_at(spec.values_files_encrypted.len());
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
    let Some((references, settings)) = spec.values_references.as_ref().zip(settings_key(&release)) else {
        return Ok(Decrypted {
            values: merge_files(encrypted, None, &keyring).await?,
            fetched: Mask::default(),
            share,
        });
    };
    let account = non_empty(&references.service_account_name).or(non_empty(&spec.service_account_name)).or(context
        .runtime
        .options
        .default_service_account
        .as_deref());
    let scope = context.tenants.scope(release.namespace(), account);
    scopes.push(scope.clone());
    let mut resolver = Resolver::new(scope, context.tenants.reference_settings(&settings).await?, held.leases.clone());
    let merged = merge_files(encrypted, Some((referencing, &mut resolver)), &keyring).await;
    // A lease that was obtained is kept even if a later placeholder failed, and is used next time.
    held.adopt(reconciliation, resolver.leases).await?;
    Ok(Decrypted { values: merged?, fetched: resolver.fetched, share })
}
