//! The pipeline as both deliveries run it: from sources to merged values.

use api::conditions::{VALUES_DECRYPTED, reason};
use api::{HelmRelease, non_empty};
use sops::Map;
use sops::document::{self, Dialect, Format};
use sops::keys::Keyring;
use sops::remote::CacheKey;
use values::references::Resolver;
use values::{Stage, layers, pipeline};

use crate::context::Context;
use crate::failure::Outcome;
use crate::leases::HeldLeases;
use crate::sources::Sources;
use crate::status::{Edit, Pass};
use crate::store::{Key, Kind};
use crate::tenant::{self, KeySource};

pub const CHART_VERSION_WARNING: &str = "with reconcileStrategy: ChartVersion, source-controller keeps the old chart \
    until its version changes, so a changed secret is not released; set reconcileStrategy: Revision, or read the \
    files through valuesFilesSourceRef";

pub(crate) struct Decrypted {
    pub values: Map,
    pub warnings: Vec<String>,
    /// What secret managers returned, before it was spliced into other text.
    pub fetched: values::mask::Mask,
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
    key_source(release).and_then(|source| source.secret_key(context)).into_iter().chain(settings_key(release)).collect()
}

/// Stands for everything that [`decrypt`] reads in the cluster. None of it is secret.
pub(crate) fn fingerprint(pass: &Pass, sources: &Sources, more_inputs: &[Key]) -> String {
    let (context, spec) = (&pass.context, &pass.release.spec);
    let objects = secret_inputs(context, &pass.release);
    let versions: Vec<_> = objects.iter().chain(more_inputs).map(|key| (key, context.store.version(key))).collect();
    let (chart, files) = (&sources.chart.artifact, &sources.files.artifact);
    let artifacts = [&chart.revision, &chart.digest, &files.revision, &files.digest];
    let inputs =
        format!("{versions:?} {artifacts:?} {:?} {:?} {:?}", sources.root, spec.listed_files(), spec.decryption);
    let inline = spec.values.as_ref().map_or("", |values| values.get());
    CacheKey::of([env!("CARGO_PKG_VERSION"), "Chart.yaml", &inputs, inline]).to_hex()
}

/// `spec.values`.
pub fn inline_values(release: &HelmRelease) -> Result<Map, values::Error> {
    let Some(text) = &release.spec.values else { return Ok(Map::new()) };
    let root =
        document::parse(text.get().as_bytes(), Format::Json, Dialect::Helm).and_then(|documents| documents[0].to_map());
    root.map_err(|error| Stage::Values.error(format!("spec.values: {}", error.kind)))
}

pub(crate) async fn decrypt(pass: &mut Pass, sources: &Sources, held: &mut HeldLeases) -> Outcome<Decrypted> {
    let (context, release) = (pass.context.clone(), pass.release.clone());
    let spec = &release.spec;
    let snapshot = context.downloader.files(&sources.files.to_download(), &sources.root, &spec.listed_files()).await;
    let snapshot = snapshot
        .map_err(|error| error.in_file(&format!("{} ({})", spec.listed_files().join(", "), sources.files.key)))?;
    let find =
        |listed: &[String]| listed.iter().map(|path| sources.root.find(path, &snapshot)).collect::<Result<Vec<_>, _>>();
    let (encrypted, referencing) = (find(&spec.values_files_encrypted)?, find(spec.reference_files())?);

    let keyring = match key_source(&release) {
        Some(source) => source.keyring(&context).await?,
        None => {
            let mut keyring = Keyring::default();
            keyring.note("spec.decryption is not set".into());
            keyring
        }
    };
    let (values, fetched) = match (&spec.values_references, settings_key(&release)) {
        (Some(references), Some(settings)) => {
            let account = non_empty(&references.service_account_name).or(non_empty(&spec.service_account_name));
            let scope = tenant::scope(
                &context,
                release.namespace(),
                account.or(context.options.default_service_account.as_deref()),
            );
            let mut resolver =
                Resolver::new(scope, tenant::reference_settings(&context, &settings).await?, held.leases.clone());
            let merged = pipeline::merge_files(&encrypted, Some((&referencing, &mut resolver)), &keyring).await;
            // A lease that was obtained is kept even if a later placeholder failed, and is used next time.
            held.adopt(pass, resolver.leases).await?;
            (merged?, resolver.fetched)
        }
        _ => (pipeline::merge_files(&encrypted, None, &keyring).await?, Default::default()),
    };

    let mut warnings = Vec::from_iter(layers::hidden_warning(&values, &inline_values(&release)?));
    if spec.values_files_source_ref.is_none()
        && sources.chart.folder_chart().is_some_and(|chart| !chart.follows_revision())
    {
        warnings.push(CHART_VERSION_WARNING.into());
    }
    Ok(Decrypted { values, warnings, fetched })
}

/// What a successful decryption leaves in the status.
pub(crate) struct Record<'a> {
    pub sources: &'a Sources,
    pub files: Vec<String>,
    pub warnings: &'a [String],
    pub delivery: crate::Delivery,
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
        edit.set(VALUES_DECRYPTED, Some(true), reason::DECRYPTED, &(self.summary() + &warnings));
    }
}
