//! `argocd generate`. Nothing is returned until everything has worked: Argo CD takes empty or partial output
//! with exit status 0 for the truth, and prunes the rest.

use std::path::Path;

use anyhow::{Result, ensure};
use document::SecretBytes;

use super::application::{Parameters, Repository, is_chart};
use super::chart::render_chart;
use super::folder::{Kustomizing, manifest_files};
use super::resolve::{Mac, resolve_manifests};
use crate::keys::{KeyOptions, Keys, Reach};
use crate::{Console, manifests};

/// The manifests of the application in the current folder.
pub async fn generate(
    keys: &KeyOptions,
    helm: &Path,
    kustomizing: Kustomizing,
    console: &dyn Console,
) -> Result<SecretBytes> {
    let repository = Repository::locate()?;
    let parameters = Parameters::from_environment()?;
    let keys = Keys::load(keys, Reach::Unattended)?;
    if is_chart() {
        return require_objects(render_chart(&repository, &parameters, &keys, helm, console).await?);
    }
    ensure!(
        parameters == Parameters::default(),
        "the parameters are for a Helm chart, and this folder has no Chart.yaml"
    );
    let files = manifest_files(&repository, kustomizing)?;
    let mac = if manifests::is_kustomization(Path::new(".")) { Mac::LostInBuild } else { Mac::Verify };
    require_objects(resolve_manifests(&files, mac, &keys, keys.resolver(None), console).await?)
}

/// As `argocd-vault-plugin generate`: the manifests of a file, of a folder, or of standard input for `-`.
pub async fn generate_from(path: &Path, keys: &KeyOptions, console: &dyn Console) -> Result<SecretBytes> {
    let keys = Keys::load(keys, Reach::Unattended)?;
    let files = if path == Path::new("-") {
        vec![manifests::read_values_file(path)?]
    } else {
        // The path is the administrator's, and so may be anywhere. What it holds may not lead elsewhere.
        let repository = if path.is_absolute() { Repository::at(path)? } else { Repository::locate()? };
        let paths = if path.is_dir() { manifests::files_in(path)? } else { vec![path.to_owned()] };
        paths.iter().map(|path| repository.read_inside(path)).collect::<Result<_>>()?
    };
    require_objects(resolve_manifests(&files, Mac::Verify, &keys, keys.resolver(None), console).await?)
}

fn require_objects(rendered: SecretBytes) -> Result<SecretBytes> {
    let has_object = rendered
        .expose()
        .split(|byte| *byte == b'\n')
        .any(|line| !matches!(line.trim_ascii(), [] | [b'#', ..] | b"---"));
    ensure!(has_object, "the application has no manifests; failing, so that Argo CD does not prune everything");
    Ok(rendered)
}
