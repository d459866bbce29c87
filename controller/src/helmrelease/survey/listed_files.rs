//! Downloads the files that a release lists.

use std::sync::Arc;
use std::time::Duration;

use api::conditions::Reason;
use aws_lc_rs::digest;
use values::archive::Snapshot;
use values::paths::Root;
use values::pipeline::ValuesFile;

use crate::helmrelease::watched::context::Context;
use crate::helmrelease::watched::sources::{self, Resolved};
use crate::runtime::{Failure, Outcome, give_way};

pub(crate) const CHART_FILE: &str = "Chart.yaml";
/// The digest of a list of which a file is not in the artifact.
const INCOMPLETE: &str = "incomplete";

#[derive(Clone)]
pub(crate) struct Fetched {
    /// In the order of [`api::Spec::listed_files`].
    pub files: Outcome<Vec<ValuesFile>>,
    pub digest: String,
    /// A large one holds one of the few places for large downloads.
    pub snapshot: Arc<Snapshot>,
}

pub(crate) async fn fetch(
    context: &Context,
    source: &Resolved,
    root: &Root,
    listed: &[String],
) -> Outcome<Fetched> {
    let artifact = source.to_download();
    let is_shared = context.downloader.is_in_demand(&artifact);
    let mut wanted = listed.to_vec();
    if *root == (Root::Chart { folder: None }) {
        // The binding needs a packaged chart's version, which would take a second download.
        wanted.push(CHART_FILE.to_owned());
    }
    let download = context.downloader.files(&artifact, root, &wanted);
    let snapshot = if is_shared {
        give_way(Duration::from_millis(2), download).await
    } else {
        download.await
    };
    let snapshot = snapshot.map_err(|error| download_failure(source, listed, error))?;
    let files: Outcome<Vec<ValuesFile>> = listed
        .iter()
        .map(|path| Ok(root.find(path, &snapshot)?))
        .collect();
    let digest = files.as_deref().map_or(INCOMPLETE.to_owned(), digest_of);
    Ok(Fetched {
        files,
        digest,
        snapshot,
    })
}

pub(crate) fn download_failure(
    source: &Resolved,
    wanted: &[String],
    error: values::Error,
) -> Failure {
    let current = source.source.status.artifact.as_ref();
    if current.is_some_and(|current| current.digest != source.artifact.digest) {
        return no_longer_served(source.key.to_string(), &source.artifact.revision);
    }
    let own_words = || {
        let mut error = error;
        // source-controller serves HTTPS only for Flux's mutual TLS.
        if source.artifact.url.starts_with("https:") {
            error.message += "; if the server demands mutual TLS, flux-sops does not support that";
        }
        error
            .in_file(&format!("{} ({})", wanted.join(", "), source.key))
            .into()
    };
    sources::fault_of(&source.key, &source.source)
        .unwrap_or_else(own_words)
        .into_outage()
}

pub(crate) fn no_longer_served(source: String, revision: &str) -> Failure {
    let message = format!(
        "waiting for the Kustomization to apply a newer commit: {source} no longer serves {revision}"
    );
    Failure::wait(Reason::RevisionSuperseded, message)
}

/// It is stored, so it never changes.
pub(crate) fn digest_of(files: &[ValuesFile]) -> String {
    let mut hash = digest::Context::new(&digest::SHA256);
    for file in files {
        hash.update(&(file.content.len() as u64).to_le_bytes());
        hash.update(&file.content);
    }
    format!("sha256:{}", hex::encode(hash.finish()))
}

/// Stands for the files' source, the listed paths, and how their placeholders are resolved.
pub(crate) fn selection(release: &api::HelmRelease) -> String {
    let spec = &release.spec;
    let source = sources::files_key(release).or_else(|| sources::chart_key(release));
    let source = source.map(|key| key.to_string()).unwrap_or_default();
    let mut parts = vec![source.as_str()];
    parts.extend(spec.values_files_encrypted.iter().map(String::as_str));
    if let Some(references) = &spec.values_references {
        // No path is empty, so this parts the two lists.
        parts.push("");
        parts.push(&references.secret_ref.name);
        parts.push(
            references
                .service_account_name
                .as_deref()
                .unwrap_or_default(),
        );
        parts.extend(references.files.iter().map(String::as_str));
    }
    if !spec.values_files_plain.is_empty() {
        // No Secret's name is empty either. A release without this list keeps its stored hash.
        parts.extend(["", ""]);
        parts.extend(spec.values_files_plain.iter().map(String::as_str));
    }
    crate::runtime::kubernetes::names::short_hash(parts)
}
