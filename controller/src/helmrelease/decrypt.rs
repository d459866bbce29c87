//! The pipeline as both deliveries run it: from sources to the merged values of our files.

use api::conditions::{VALUES_DECRYPTED, reason};
use api::{HelmRelease, non_empty};
use document::Map;
use release::CHART_VERSION_WARNING;
use sops::keys::Keyring;
use values::mask::Mask;
use values::pipeline;
use values::references::Resolver;

use super::context::Context;
use super::reconciliation::Reconciliation;
use super::sources::Sources;
use super::status::Edit;
use super::vault_leases::HeldLeases;
use crate::Delivery;
use crate::runtime::conditions::State;
use crate::runtime::names::stable_hash;
use crate::runtime::tenant::KeySource;
use crate::runtime::{Key, Kind, Outcome};

pub(crate) struct Decrypted {
    pub values: Map,
    pub warnings: Vec<String>,
    /// What secret managers returned, before it was spliced into other text.
    pub fetched: Mask,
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

/// Stands for everything that [`decrypt`] reads in the cluster. None of it is secret.
pub(crate) fn fingerprint(reconciliation: &Reconciliation, sources: &Sources, more_inputs: &[Key]) -> String {
    let context = &reconciliation.context;
    let spec = &reconciliation.release.spec;
    let objects = secret_inputs(context, &reconciliation.release);
    let versions: Vec<_> =
        objects.iter().chain(more_inputs).map(|key| (key, context.runtime.store.version(key))).collect();
    let chart = &sources.chart.artifact;
    let files = &sources.files.artifact;
    let artifacts = [&chart.revision, &chart.digest, &files.revision, &files.digest];
    let inputs =
        format!("{versions:?} {artifacts:?} {:?} {:?} {:?}", sources.root, spec.listed_files(), spec.decryption);
    let inline = spec.values.as_ref().map_or("", |values| values.get());
    stable_hash([env!("CARGO_PKG_VERSION"), "Chart.yaml", &inputs, inline])
}

pub(crate) async fn decrypt(
    reconciliation: &mut Reconciliation,
    sources: &Sources,
    held: &mut HeldLeases,
) -> Outcome<Decrypted> {
    let context = reconciliation.context.clone();
    let release = reconciliation.release.clone();
    let spec = &release.spec;
    let snapshot = context.downloader.files(&sources.files.to_download(), &sources.root, &spec.listed_files()).await;
    let snapshot = snapshot
        .map_err(|error| error.in_file(&format!("{} ({})", spec.listed_files().join(", "), sources.files.key)))?;
    let find =
        |listed: &[String]| listed.iter().map(|path| sources.root.find(path, &snapshot)).collect::<Result<Vec<_>, _>>();
    let encrypted = find(&spec.values_files_encrypted)?;
    let referencing = find(spec.reference_files())?;

    let keyring = match key_source(&release) {
        Some(source) => context.tenants.keyring(source).await?,
        None => {
            let mut keyring = Keyring::default();
            keyring.note("spec.decryption is not set".into());
            keyring
        }
    };
    let (values, fetched) = match (&spec.values_references, settings_key(&release)) {
        (Some(references), Some(settings)) => {
            let account = non_empty(&references.service_account_name).or(non_empty(&spec.service_account_name));
            let account = account.or(context.runtime.options.default_service_account.as_deref());
            let scope = context.tenants.scope(release.namespace(), account);
            let settings = context.tenants.reference_settings(&settings).await?;
            let mut resolver = Resolver::new(scope, settings, held.leases.clone());
            let merged = pipeline::merge_files(&encrypted, Some((&referencing, &mut resolver)), &keyring).await;
            // A lease that was obtained is kept even if a later placeholder failed, and is used next time.
            held.adopt(reconciliation, resolver.leases).await?;
            (merged?, resolver.fetched)
        }
        _ => (pipeline::merge_files(&encrypted, None, &keyring).await?, Default::default()),
    };

    let mut warnings = Vec::new();
    if sources.chart.folder_chart().is_some_and(|chart| release::keeps_old_files(&release, chart)) {
        warnings.push(CHART_VERSION_WARNING.into());
    }
    Ok(Decrypted { values, warnings, fetched })
}

/// What a successful decryption leaves in the status.
pub(crate) struct Record<'a> {
    pub sources: &'a Sources,
    pub files: Vec<String>,
    pub warnings: &'a [String],
    pub delivery: Delivery,
}

impl Record<'_> {
    pub fn summary(&self) -> String {
        let count = self.files.len();
        format!(
            "decrypted {count} file{} for chart revision {}",
            if count == 1 { "" } else { "s" },
            self.sources.chart.artifact.revision
        )
    }

    pub fn write(&self, edit: &mut Edit<'_>) {
        let ours = edit.ours();
        ours.delivery = Some(self.delivery.name().into());
        ours.files = Some(self.files.clone());
        ours.revision = Some(self.sources.files.artifact.revision.clone());
        ours.chart_revision = Some(self.sources.chart.artifact.revision.clone());
        ours.chart_digest = Some(self.sources.chart.artifact.digest.clone());
        ours.warnings = (!self.warnings.is_empty()).then(|| self.warnings.to_vec());
        let warnings: String = self.warnings.iter().map(|warning| format!("; warning: {warning}")).collect();
        edit.set(VALUES_DECRYPTED, State::True, reason::DECRYPTED, &(self.summary() + &warnings));
    }
}
