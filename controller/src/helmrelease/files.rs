//! A release's listed files: from their artifact, or as they were last published.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use api::conditions::VALUES_DECRYPTED;
use api::{HelmRelease, SourceArtifact, is_condition_true};
use aws_lc_rs::digest;
use k8s_openapi::ByteString;
use values::archive::Snapshot;
use values::paths::Root;
use values::pipeline::ValuesFile;

use super::context::Context;
use super::kustomization::Spec;
use super::reconciliation::Reconciliation;
use super::sources::{self, Resolved, Sources};
use crate::runtime::{Failure, Outcome, Severity, give_way};

pub(super) const CHART_FILE: &str = "Chart.yaml";
/// The entry of the state Secret that keeps the files: a JSON map from each listed path to its content in base64.
const KEPT_ENTRY: &str = "files";
/// Larger files are not kept. The Secret holds 1 MiB, and leases too.
const KEPT_BYTES: usize = 768 << 10;

pub(super) struct Fetched {
    /// In the order of [`api::Spec::listed_files`].
    pub files: Vec<ValuesFile>,
    pub digest: String,
    pub snapshot: Arc<Snapshot>,
}

/// Which files a spec is to get. Their content is read only when it is needed.
pub(super) struct Files {
    /// `None` for files that were published without a digest, and are no longer served.
    pub digest: Option<String>,
    /// `None` if no artifact has them now, and the published ones stand.
    pub artifact: Option<SourceArtifact>,
    pub fetched: Option<Fetched>,
    /// They are the ones that were last published.
    pub is_published: bool,
}

pub(super) async fn fetch(
    context: &Context,
    release: &HelmRelease,
    source: &Resolved,
    root: &Root,
) -> Outcome<Fetched> {
    let listed = release.spec.listed_files();
    let artifact = source.to_download();
    let is_shared = context.downloader.is_in_demand(&artifact);
    // The binding needs a packaged chart's version, which would take a second download.
    let mut wanted = listed.clone();
    wanted.extend((*root == Root::Chart { folder: None }).then(|| CHART_FILE.to_owned()));
    let download = context.downloader.files(&artifact, root, &wanted);
    let snapshot = if is_shared { give_way(Duration::from_millis(2), download).await } else { download.await };
    let snapshot = snapshot.map_err(|error| download_failure(source, &listed, error))?;
    let files = listed.iter().map(|path| root.find(path, &snapshot)).collect::<Result<Vec<_>, _>>()?;
    Ok(Fetched { digest: digest_of(&files), files, snapshot })
}

pub(super) fn download_failure(source: &Resolved, wanted: &[String], error: values::Error) -> Failure {
    let failure = match &source.source.status.artifact {
        Some(current) if current.revision != source.artifact.revision => {
            sources::superseded(&source.key, &source.artifact.revision, &current.revision)
        }
        _ => sources::fault_of(&source.key, &source.source)
            .unwrap_or_else(|| error.in_file(&format!("{} ({})", wanted.join(", "), source.key)).into()),
    };
    failure.as_outage()
}

fn digest_of(files: &[ValuesFile]) -> String {
    let mut hash = digest::Context::new(&digest::SHA256);
    for file in files {
        hash.update(&(file.content.len() as u64).to_le_bytes());
        hash.update(&file.content);
    }
    format!("sha256:{}", hex::encode(hash.finish()))
}

impl Files {
    /// Downloads nothing if the artifact is the one that the status records.
    pub async fn identify(reconciliation: &Reconciliation, sources: &Sources, spec: Spec) -> Outcome<Self> {
        let recorded = reconciliation.ours();
        let is_same_list = recorded.files == Some(reconciliation.release.spec.listed_files())
            && recorded.source.as_ref().is_none_or(|source| *source == sources.files_key.to_string());
        let published =
            |artifact| Self { digest: recorded.files_digest.clone(), artifact, fetched: None, is_published: true };
        let failure = match &sources.files {
            Ok(source) if is_same_list && recorded.artifact_digest.as_ref() == Some(&source.artifact.digest) => {
                return Ok(published(Some(source.artifact.clone())));
            }
            Ok(source) => match fetch(&reconciliation.context, &reconciliation.release, source, &sources.root).await {
                Ok(fetched) => {
                    let digest = Some(fetched.digest.clone());
                    let is_published = is_same_list && digest == recorded.files_digest;
                    return Ok(Self {
                        digest,
                        artifact: Some(source.artifact.clone()),
                        fetched: Some(fetched),
                        is_published,
                    });
                }
                Err(failure) => failure,
            },
            Err(failure) => failure.clone(),
        };
        if failure.is_outage && is_same_list && published_files_stand(reconciliation, sources, spec, &failure) {
            return Ok(published(None));
        }
        Err(failure)
    }

    pub async fn read(&self, reconciliation: &Reconciliation, sources: &Sources) -> Outcome<Vec<ValuesFile>> {
        if let Some(fetched) = &self.fetched {
            return Ok(fetched.files.clone());
        }
        let fetched = match &sources.files {
            Ok(source) => fetch(&reconciliation.context, &reconciliation.release, source, &sources.root).await,
            Err(failure) => Err(failure.clone()),
        };
        match fetched {
            Ok(fetched) if Some(&fetched.digest) == self.digest.as_ref() => Ok(fetched.files),
            // The artifact is back, with other files.
            Ok(_) => Err(Failure::stale()),
            Err(failure) => self.read_kept(reconciliation).await?.ok_or(failure),
        }
    }

    async fn read_kept(&self, reconciliation: &Reconciliation) -> Outcome<Option<Vec<ValuesFile>>> {
        let Some(stored) = reconciliation.read_state(KEPT_ENTRY).await? else { return Ok(None) };
        let kept: BTreeMap<String, ByteString> = serde_json::from_slice(stored.expose()).unwrap_or_default();
        let file = |name: String| Some(ValuesFile { content: kept.get(&name)?.0.clone().into(), name });
        let files: Option<Vec<ValuesFile>> = reconciliation.release.spec.listed_files().into_iter().map(file).collect();
        Ok(files.filter(|files| Some(digest_of(files)) == self.digest))
    }

    /// Keeps new files, still encrypted, for a release that must decrypt them again while its Kustomization stays
    /// behind the source.
    pub async fn keep(&self, reconciliation: &Reconciliation, sources: &Sources) -> Outcome<()> {
        let is_needed = !self.is_published && sources.followed.is_some() && sources.root == Root::Source;
        let Some(fetched) = self.fetched.as_ref().filter(|_| is_needed) else { return Ok(()) };
        let by_name = fetched.files.iter().map(|file| (&file.name, ByteString(file.content.to_vec())));
        match serde_json::to_vec(&by_name.collect::<BTreeMap<_, _>>()) {
            Ok(json) if json.len() <= KEPT_BYTES => reconciliation.write_state(KEPT_ENTRY, &json).await,
            _ => Ok(()),
        }
    }
}

/// Whether the published files belong with this spec and chart, although no artifact can be read.
fn published_files_stand(reconciliation: &Reconciliation, sources: &Sources, spec: Spec, failure: &Failure) -> bool {
    let recorded = reconciliation.ours();
    let is_same_chart = recorded.chart_digest.as_ref() == Some(&sources.chart.artifact.digest);
    if sources.root != Root::Source {
        return is_same_chart;
    }
    if sources.revision.is_some() && sources.revision == recorded.published_revision {
        return true;
    }
    if sources.followed.is_none() {
        // The source has no artifact, so it has none with other files.
        return sources.files.is_err();
    }
    // A commit that was missed changed neither spec nor chart, so the release is still whole as the one before it.
    // One that is held already may be held for a fault in that very commit.
    let is_in_order = is_condition_true(&reconciliation.status().conditions, VALUES_DECRYPTED);
    failure.severity == Severity::Wait && spec == Spec::Published && is_same_chart && is_in_order
}
