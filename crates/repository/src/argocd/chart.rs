//! An application that is a Helm chart.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use document::{Map, SecretBytes, Value};
use release::helm::{Helm, Invocation};
use values::pipeline::{ValuesFile, merge_files};

use super::application::{Parameters, Repository, environment_without_credentials, variable};
use super::resolve::{Mac, resolve_manifests};
use crate::Console;
use crate::checkout::{Chart, ChartFile, Checkout, Dependency, chart_file};
use crate::keys::Keys;
use crate::sources::RemoteChart;

/// Argo CD's own limit on a command.
const HELM_TIME: Duration = Duration::from_secs(90);

pub(super) async fn render_chart(
    repository: &Repository,
    parameters: &Parameters,
    keys: &Keys,
    helm: &Path,
    console: &dyn Console,
) -> Result<SecretBytes> {
    let mut chart = match &parameters.published_chart {
        Some(published) => fetch(published, helm)
            .with_context(|| format!("cannot fetch the chart {}", published.name))?,
        None => read_chart(repository)?,
    };
    if let Some(link) = chart.omitted_link() {
        bail!(
            "{link} in the chart is a symbolic link, which is not followed; replace it with the file"
        );
    }
    for dependency in chart.missing_dependencies() {
        chart.add_dependency(&dependency.name, fetch_dependency(&dependency, helm)?);
    }
    let mut values = Map::new();
    for file in repository.read_all(&parameters.plain_files)? {
        ensure!(
            file.parse_encrypted().is_err(),
            "{}: it is encrypted; list it in valuesFilesEncrypted",
            file.name
        );
        Value::merge_maps(&mut values, file.parse_plain()?);
    }
    let encrypted = repository.read_all(&parameters.encrypted_files)?;
    let referencing = repository.read_all(&parameters.reference_files)?;
    let mut resolver = keys.resolver(None);
    let secrets = merge_files(
        &[],
        &encrypted,
        Some((&referencing, &mut resolver)),
        &keys.keyring,
    )
    .await?;
    resolver.shield(&secrets);
    let mut mask = resolver.fetched.clone();
    mask.add_values(&secrets);
    Value::merge_maps(&mut values, secrets);

    // An Application outside Argo CD's namespace is named NAMESPACE_NAME.
    let application =
        variable("ARGOCD_APP_NAME").and_then(|name| name.rsplit('_').next().map(str::to_owned));
    let name = parameters
        .release_name
        .clone()
        .or(application)
        .context("ARGOCD_APP_NAME is not set; Argo CD sets it")?;
    let namespace = variable("ARGOCD_APP_NAMESPACE").unwrap_or("default".into());
    let mut run = Invocation::new("template", &name, &namespace, HELM_TIME);
    run.switch("include-crds", true);
    // Some providers report a minor version such as `30+`.
    if let Some(version) = variable("KUBE_VERSION") {
        run.flag("kube-version", version.trim_end_matches('+'));
    }
    if let Some(apis) = variable("KUBE_API_VERSIONS") {
        run.flag("api-versions", apis);
    }
    let ChartFile {
        file,
        unsafe_schema,
    } = chart_file(&chart)?;
    if let Some(refusal) = unsafe_schema {
        bail!(refusal);
    }
    run.operands.push(file.as_os_str().into());
    let helm = Helm::find(helm, Some(environment_without_credentials())).await?;
    let rendered = helm.run(&run, Some(&values), &mask).await?;
    // The chart's own values and templates can hold placeholders and ciphertext too.
    let file = ValuesFile {
        name: "helm template".into(),
        content: rendered.expose().to_vec().into(),
    };
    let resolved = resolve_manifests(&[file], Mac::Verify, keys, resolver, console).await;
    resolved.map_err(|error| anyhow::anyhow!(mask.apply(&format!("{error:#}"))))
}

pub(super) fn read_chart(repository: &Repository) -> Result<Chart> {
    let checkout = Checkout::open_unfiltered(&repository.root)?;
    Ok(Chart::from_checkout(&checkout, &repository.folder)?)
}

/// The chart gets the decrypted values, and an AppProject's `sourceRepos` do not reach a plugin's
/// parameters. So the administrator lists the repositories.
pub(super) fn require_allowed(chart: &Dependency, allowed: &[String]) -> Result<()> {
    let repository = chart.repository.trim_end_matches('/');
    let is_this_one = |listed: &String| listed.trim().trim_end_matches('/') == repository;
    ensure!(
        allowed.iter().any(is_this_one),
        "chartRepository is not allowed and was not called; an administrator can list it in \
         FLUX_SOPS_CHART_REPOSITORIES in the sidecar"
    );
    // In a registry, the name becomes part of the address.
    let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.');
    ensure!(
        chart.name.chars().all(is_plain) && !chart.name.starts_with('.'),
        "chartName must be one name; put any path before it into chartRepository"
    );
    Ok(())
}

pub(super) fn fetch_dependency(dependency: &Dependency, helm: &Path) -> Result<Chart> {
    fetch(dependency, helm).with_context(|| {
        format!(
            "cannot fetch the dependency {}; if it needs a login, commit it under charts/",
            dependency.name
        )
    })
}

/// helm gets an empty home, so no Application pulls with a login that is the sidecar's or
/// another's.
fn fetch(chart: &Dependency, helm: &Path) -> Result<Chart> {
    let home = tempfile::tempdir()?;
    let folder = tempfile::tempdir()?;
    let mut environment = environment_without_credentials();
    environment.push(("HOME".into(), home.path().into()));
    let remote = RemoteChart::in_repository(&chart.repository, &chart.name, &chart.version, false);
    let archive = remote.pull_with(helm, &environment, folder.path())?;
    Ok(Chart::from_archive(std::fs::File::open(archive)?)?)
}
