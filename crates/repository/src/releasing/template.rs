//! `template` and `values`: what helm would be given for a release, and what it would make of it.

use std::num::NonZero;

use anyhow::{Result, bail};
use document::{Map, SecretBytes};
use futures::StreamExt;
use release::helm::Helm;

use crate::keys::{Keys, Reach};
use crate::manifests::{Manifest, ciphertext};
use crate::sources::Sources;
use crate::workspace::{Placeholders, Workspace, is_never_applied};
use crate::{WorkspaceOptions, slow};

/// Each running helm takes memory and file descriptors.
const MOST_AT_ONCE: usize = 8;

/// What `template` gives.
pub struct Rendered {
    /// Those of each release that renders.
    pub manifests: Vec<SecretBytes>,
    /// Why the others do not.
    pub failures: Vec<String>,
}

/// A release that fails does not stop the others.
pub async fn template(options: &WorkspaceOptions) -> Result<Rendered> {
    let helm = Helm::find(&options.programs.helm, None).await?;
    let keys = &Keys::load(&options.keys, Reach::Everything)?;
    let workspace = &Workspace::load(options, Sources::new(options), keys).await?;
    let mut failures = workspace.failures();
    let mut selected = workspace.selected_manifests()?;
    if selected.is_empty() && failures.is_empty() {
        bail!(options.no_release_message());
    }
    selected.retain(|manifest| !is_never_applied(manifest));
    let render = async |manifest: &&Manifest| {
        let outcome = render(workspace, manifest, &helm, keys).await;
        let id = workspace.inventory.id_of(manifest);
        outcome.map_err(|error| match selected.len() {
            1 => format!("{error:#}"),
            _ => format!("{}/{}: {error:#}", id.namespace, id.name),
        })
    };
    let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
    let renderings = futures::stream::iter(&selected)
        .map(render)
        .buffered(cores.min(MOST_AT_ONCE));
    let mut manifests = Vec::new();
    for outcome in slow(options.console, "rendering", renderings.collect::<Vec<_>>()).await {
        match outcome {
            Ok(rendered) => manifests.push(rendered),
            Err(failure) => failures.push(failure),
        }
    }
    Ok(Rendered {
        manifests,
        failures,
    })
}

async fn render(
    workspace: &Workspace,
    manifest: &Manifest,
    helm: &Helm,
    keys: &Keys,
) -> Result<SecretBytes> {
    let release = workspace.open_release(manifest, keys).await?;
    let prepared = workspace
        .prepare(release, keys, Placeholders::Resolve)
        .await?;
    let rendered = prepared
        .render(helm, workspace, &prepared.merged.values)
        .await?;
    if let Some(found) = ciphertext::in_rendered(&rendered) {
        workspace.options.console.warning(&format!(
            "{}: {} holds ciphertext; `flux-sops check` says where it comes from",
            prepared.release.label(),
            found.object
        ));
    }
    Ok(rendered)
}

/// The values that helm gets for one release. The chart's defaults are not among them.
pub async fn final_values(options: &WorkspaceOptions) -> Result<Map> {
    let keys = &Keys::load(&options.keys, Reach::Everything)?;
    let workspace = Workspace::open(options, keys).await?;
    let manifest = match workspace.selected_manifests()?[..] {
        [] => bail!(options.no_release_message()),
        [only] => only,
        _ => bail!("several HelmReleases have that name; pass --release NAMESPACE/NAME"),
    };
    let release = workspace.open_release(manifest, keys).await?;
    let chart = workspace.chart_for_files(&release)?;
    let files = workspace.listed_files(&release, chart.as_ref())?;
    let merged = workspace
        .merge(&release, &files, keys, Placeholders::Resolve)
        .await?;
    if let Some(missing) = merged.missing.first() {
        bail!(missing.clone());
    }
    Ok(merged.values)
}
