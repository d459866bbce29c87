//! `argocd generate`. Nothing is returned until everything has worked: Argo CD takes empty or
//! partial output with exit status 0 for the truth, and prunes the rest.

use std::path::Path;

use anyhow::{Result, ensure};
use document::SecretBytes;

use super::application::{Layout, Parameters, Repository, refuse_leftover_variables};
use super::chart::{render_chart, require_allowed};
use super::folder::{candidates, read_folder, read_manifests};
use super::kustomization::{Kustomizing, build_kustomization};
use super::resolve::{Mac, resolve_manifests};
use crate::keys::{KeyOptions, Keys, Reach};
use crate::{Console, manifests};

/// The manifests of the application in the current folder.
pub async fn generate(
    keys: &KeyOptions,
    helm: &Path,
    kustomizing: Kustomizing,
    chart_repositories: &[String],
    console: &dyn Console,
) -> Result<SecretBytes> {
    refuse_leftover_variables()?;
    let repository = Repository::locate()?;
    let parameters = Parameters::from_environment()?;
    if let Some(chart) = &parameters.published_chart {
        require_allowed(chart, chart_repositories)?;
    }
    let layout = Layout::detect(&parameters);
    ensure!(
        layout == Layout::Chart || !parameters.are_for_a_chart(),
        "the parameters are for a Helm chart, and this folder has no Chart.yaml; for a published one, set chartRepository, chartName and chartVersion"
    );
    ensure!(
        layout == Layout::Folder || parameters.recurse.is_none(),
        "the parameter recurse is for a plain folder, not for a chart or a kustomization; remove it"
    );
    let keys = Keys::load(keys, Reach::Unattended)?;
    let rendered = match layout {
        Layout::Chart => render_chart(&repository, &parameters, &keys, helm, console).await?,
        Layout::Kustomization => {
            let built = build_kustomization(kustomizing)?;
            resolve_manifests(
                &[built],
                Mac::LostInBuild,
                &keys,
                keys.resolver(None),
                console,
            )
            .await?
        }
        Layout::Folder => {
            let files = read_folder(&repository, parameters.recurse)?;
            resolve_manifests(&files, Mac::Verify, &keys, keys.resolver(None), console).await?
        }
    };
    require_objects(rendered)
}

/// As `argocd-vault-plugin generate`: the manifests of a file, of a folder, or of standard input
/// for `-`.
pub async fn generate_from(
    path: &Path,
    keys: &KeyOptions,
    console: &dyn Console,
) -> Result<SecretBytes> {
    let keys = Keys::load(keys, Reach::Unattended)?;
    let files = if path == Path::new("-") {
        vec![manifests::read_values_file(path)?]
    } else {
        // The path is the administrator's, and so may be anywhere. What it holds may not lead
        // elsewhere.
        let repository = if path.is_absolute() {
            Repository::at(path)?
        } else {
            Repository::locate()?
        };
        let paths = if path.is_dir() {
            candidates(path, true)?
        } else {
            vec![path.to_owned()]
        };
        read_manifests(&repository, &paths)?
    };
    require_objects(
        resolve_manifests(&files, Mac::Verify, &keys, keys.resolver(None), console).await?,
    )
}

fn require_objects(rendered: SecretBytes) -> Result<SecretBytes> {
    let has_object = rendered
        .expose()
        .split(|byte| *byte == b'\n')
        .any(|line| !matches!(line.trim_ascii(), [] | [b'#', ..] | b"---"));
    ensure!(
        has_object,
        "the application has no manifests; failing, so that Argo CD does not prune everything"
    );
    Ok(rendered)
}
