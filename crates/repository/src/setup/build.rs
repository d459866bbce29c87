//! Builds Flux's folder as it would be with other content in some of its files.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::checkout::Checkout;
use crate::cluster::build_alone;
use crate::manifests::Manifest;
use crate::programs::git;
use crate::programs::kustomize::Kustomize;
use crate::sources::Artifact;

/// `drafts` has that content, by the path from `folder`.
pub(super) async fn build_with(
    folder: &Path,
    drafts: &BTreeMap<PathBuf, String>,
    kustomize: &Kustomize,
) -> Result<Vec<Manifest>> {
    let resolved = folder
        .canonicalize()
        .with_context(|| format!("cannot read {}", folder.display()))?;
    let here = Path::new(".");
    let is_below_here = resolved.starts_with(here.canonicalize()?);
    let root =
        git::root(folder).unwrap_or_else(|| if is_below_here { here } else { folder }.to_owned());
    let inner = resolved.strip_prefix(root.canonicalize()?)?;
    let mut checkout = Checkout::open(&root, None)?;
    let scratch = tempfile::tempdir()?;
    for (number, (name, text)) in drafts.iter().enumerate() {
        let draft = scratch.path().join(number.to_string());
        std::fs::write(&draft, text)?;
        checkout.insert(inner.join(name).to_string_lossy().into_owned(), draft);
    }
    build_alone(
        Artifact::new(checkout, &root),
        &inner.to_string_lossy(),
        kustomize,
    )
    .await
}
