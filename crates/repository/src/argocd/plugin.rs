//! The plugin's two commands. Nothing is returned until everything has worked: Argo CD takes empty or partial output
//! with exit status 0 for the truth, and prunes the rest.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use document::leaves::any_text;
use document::{Map, SecretBytes, Value};
use values::checkout::{Chart, Checkout};
use values::helm::{Helm, Invocation};
use values::pipeline::{ValuesFile, merge_files};
use values::references::{Resolver, is_annotation_set};

use super::application::{Parameters, Repository, variable};
use crate::chart_file::{ChartFile, chart_file};
use crate::keys::{KeyOptions, Keys, Reach, warn_of_leases};
use crate::{Console, manifests};

/// Argo CD's own limit on a command.
const HELM_TIME: Duration = Duration::from_secs(90);

/// Whether the application in the current folder needs the plugin.
pub fn discover() -> Result<bool> {
    Ok(needs_plugin(&Repository::locate()?))
}

/// The manifests of the application in the current folder.
pub async fn generate(keys: &KeyOptions, helm: &Path, console: &dyn Console) -> Result<SecretBytes> {
    let repository = Repository::locate()?;
    let parameters = Parameters::from_environment()?;
    let keys = Keys::load(keys, Reach::Unattended)?;
    let rendered = if is_chart() {
        render_chart(&repository, &parameters, &keys, helm, console).await?
    } else {
        ensure!(
            parameters == Parameters::default(),
            "the parameters are for a Helm chart, and this folder has no Chart.yaml"
        );
        resolve_manifests(&manifest_files(&repository)?, &keys, keys.resolver(None), console).await?
    };
    require_objects(rendered)
}

/// As `argocd-vault-plugin generate`: the manifests of a file, of a folder, or of standard input for `-`.
pub async fn generate_from(path: &Path, keys: &KeyOptions, console: &dyn Console) -> Result<SecretBytes> {
    let keys = Keys::load(keys, Reach::Unattended)?;
    let files = if path == Path::new("-") {
        vec![manifests::read_values_file(path)?]
    } else {
        let repository = Repository::locate()?;
        let paths = if path.is_dir() { manifests::files_in(path)? } else { vec![path.to_owned()] };
        paths.iter().map(|path| repository.read(path)).collect::<Result<_>>()?
    };
    require_objects(resolve_manifests(&files, &keys, keys.resolver(None), console).await?)
}

fn require_objects(rendered: SecretBytes) -> Result<SecretBytes> {
    let has_object = rendered
        .expose()
        .split(|byte| *byte == b'\n')
        .any(|line| !matches!(line.trim_ascii(), [] | [b'#', ..] | b"---"));
    ensure!(has_object, "the application has no manifests; failing, so that Argo CD does not prune everything");
    Ok(rendered)
}

fn is_chart() -> bool {
    Path::new("Chart.yaml").exists()
}

/// Argo CD asks plugins before its own tools, so a guess would break other people's Applications.
fn needs_plugin(repository: &Repository) -> bool {
    // Wrong parameters are still meant for a plugin, and `generate` reports them.
    if !Parameters::from_environment().is_ok_and(|parameters| parameters == Parameters::default()) {
        return true;
    }
    let read_all = |paths: Vec<PathBuf>| paths.iter().filter_map(|path| repository.read(path).ok()).collect::<Vec<_>>();
    let files = if is_chart() {
        read_all([vec!["values.yaml".into()], manifests::files_in(Path::new("templates")).unwrap_or_default()].concat())
    } else {
        // Argo CD's own kustomize may build what ours cannot, and would then deploy the placeholders.
        manifest_files(repository).unwrap_or_else(|_| read_all(manifests::files_in(Path::new(".")).unwrap_or_default()))
    };
    files.iter().any(has_marks)
}

fn has_marks(file: &ValuesFile) -> bool {
    // A Flask route such as `<path:filename>` has no key.
    let has_placeholder = |text: &str| {
        text.split("<path:")
            .skip(1)
            .any(|rest| rest.split_once('>').is_some_and(|(inside, _)| inside.contains('#') && !inside.contains('\n')))
    };
    let is_marked =
        |text: &str| has_placeholder(text) || text.contains("avp.kubernetes.io/") || sops::looks_encrypted(text);
    let text = String::from_utf8_lossy(&file.content);
    // What a secretGenerator makes is in base64.
    let hides_marks =
        |word: &str| BASE64_STANDARD.decode(word).is_ok_and(|bytes| is_marked(&String::from_utf8_lossy(&bytes)));
    is_marked(&text) || text.split([' ', '\n', '\r', '"', '\'']).any(hides_marks)
}

async fn render_chart(
    repository: &Repository,
    parameters: &Parameters,
    keys: &Keys,
    helm: &Path,
    console: &dyn Console,
) -> Result<SecretBytes> {
    let chart = Chart::from_checkout(&Checkout::open_unfiltered(&repository.root)?, &repository.folder)?;
    if let Some(link) = chart.omitted_link() {
        bail!("{link} in the chart is a symbolic link, which is not followed; replace it with the file");
    }
    let mut values = Map::new();
    for file in repository.read_all(&parameters.plain_files)? {
        ensure!(file.parse_encrypted().is_err(), "{}: it is encrypted; list it in valuesFilesEncrypted", file.name);
        Value::merge_maps(&mut values, file.parse_plain()?);
    }
    let encrypted = repository.read_all(&parameters.encrypted_files)?;
    let referencing = repository.read_all(&parameters.reference_files)?;
    let mut resolver = keys.resolver(None);
    let secrets = merge_files(&encrypted, Some((&referencing, &mut resolver)), &keys.keyring).await?;
    resolver.shield(&secrets);
    let mut mask = resolver.fetched.clone();
    mask.add_values(&secrets);
    Value::merge_maps(&mut values, secrets);

    // An Application outside Argo CD's namespace is named NAMESPACE_NAME.
    let application = variable("ARGOCD_APP_NAME").and_then(|name| name.rsplit('_').next().map(str::to_owned));
    let name =
        parameters.release_name.clone().or(application).context("ARGOCD_APP_NAME is not set; Argo CD sets it")?;
    let mut run =
        Invocation::new("template", &name, &variable("ARGOCD_APP_NAMESPACE").unwrap_or("default".into()), HELM_TIME);
    run.switch("include-crds", true);
    // Some providers report a minor version such as `30+`.
    variable("KUBE_VERSION").iter().for_each(|version| _ = run.flag("kube-version", version.trim_end_matches('+')));
    variable("KUBE_API_VERSIONS").iter().for_each(|apis| _ = run.flag("api-versions", apis));
    let ChartFile { file, unsafe_schema } = chart_file(&chart)?;
    if let Some(refusal) = unsafe_schema {
        bail!(refusal);
    }
    run.operands.push(file.as_os_str().into());
    let helm = Helm::find(helm, Some(environment_without_credentials())).await?;
    let rendered = helm.run(&run, Some(&values), &mask).await?;
    // The chart's own values and templates can hold placeholders and ciphertext too.
    let file = ValuesFile { name: "helm template".into(), content: rendered.expose().to_vec().into() };
    let resolved = resolve_manifests(&[file], keys, resolver, console).await;
    resolved.map_err(|error| anyhow::anyhow!(mask.apply(&format!("{error:#}"))))
}

fn environment_without_credentials() -> Vec<(std::ffi::OsString, std::ffi::OsString)> {
    std::env::vars_os().filter(|(name, _)| ["PATH", "HOME", "TMPDIR"].iter().any(|kept| name == kept)).collect()
}

/// The output of kustomize for a kustomization; otherwise the folder's files.
fn manifest_files(repository: &Repository) -> Result<Vec<ValuesFile>> {
    if !manifests::is_kustomization(Path::new(".")) {
        return manifests::files_in(Path::new("."))?.iter().map(|path| repository.read(path)).collect();
    }
    let built =
        Command::new("kustomize").args(["build", "."]).env_clear().envs(environment_without_credentials()).output();
    let built = built.context("cannot run kustomize; the sidecar needs it for a kustomization")?;
    ensure!(built.status.success(), "kustomize build failed: {}", String::from_utf8_lossy(&built.stderr).trim());
    Ok(vec![ValuesFile { name: "kustomize build".into(), content: built.stdout.into() }])
}

/// A Secret's `data` hides it in base64.
fn has_ciphertext(fields: &Map) -> bool {
    any_text(fields, |text| {
        let decoded = BASE64_STANDARD.decode(text.replace('\n', "")).unwrap_or_default();
        sops::looks_encrypted(text) || sops::looks_encrypted(&String::from_utf8_lossy(&decoded))
    })
}

async fn resolve_manifests(
    files: &[ValuesFile],
    keys: &Keys,
    mut resolver: Resolver,
    console: &dyn Console,
) -> Result<SecretBytes> {
    let mut rendered = Vec::new();
    for file in files {
        // As in Argo CD's own directory applications, YAML that is no Kubernetes object is passed over.
        for manifest in manifests::parse(file)?
            .iter()
            .filter(|manifest| manifest.fields.contains_key("apiVersion") || manifest.fields.contains_key("kind"))
        {
            // A SopsSecret is decrypted in the cluster.
            let mut fields = if manifest.kind() == "SopsSecret" {
                manifest.fields.clone()
            } else {
                manifest.decrypted(&keys.keyring).await?.fields
            };
            let label = format!(
                "{}: {} {}",
                file.name,
                manifest.kind(),
                manifest.text(&["metadata", "name"]).unwrap_or_default()
            );
            let is_ignored = is_annotation_set(&manifest.fields, "ignore");
            ensure!(
                is_ignored || manifest.kind() == "SopsSecret" || !has_ciphertext(&fields),
                "{label}: it holds ENC[...] values but no `sops` block, and they would be deployed as they are; restore the file from Git"
            );
            resolver.resolve_manifest(&mut fields).await.context(label)?;
            rendered.extend_from_slice(b"---\n");
            rendered.extend_from_slice(values::emit::yaml(&fields).expose().as_bytes());
        }
    }
    warn_of_leases(&resolver, console);
    Ok(rendered.into())
}
