//! `template` and `install`: the controller's pipeline, on a working copy.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use document::{Map, SecretBytes, Value};
use release::{Action, Commands, HelmStatus, Remediation, storage_mismatch, unsupported_fields};
use tempfile::NamedTempFile;
use values::Cause;
use values::helm::{Helm, Invocation};
use values::mask::Mask;

use crate::chart_file::{ChartFile, chart_file};
use crate::keys::{Keys, Reach};
use crate::merge::{ListedFiles, Merged, Placeholders};
use crate::workspace::{Release, Workspace};
use crate::{WorkspaceOptions, slow};

pub struct ReleaseOptions {
    pub workspace: WorkspaceOptions,
    pub helm: PathBuf,
    /// Go on without the fields that only helm-controller honours.
    pub ignore_unsupported: bool,
}

/// What a chart is told of the cluster that it is rendered for.
pub struct Capabilities {
    pub kube_version: Option<String>,
    pub api_versions: Vec<String>,
}

/// Where `install` puts the releases.
pub struct Destination {
    pub kube_context: Option<String>,
    pub create_namespace: bool,
}

/// Of the fields that helm cannot honour, those that change the manifests.
const RENDERING_FIELDS: [&str; 2] = ["spec.postRenderers", "spec.commonMetadata"];

struct Prepared {
    release: Release,
    chart: NamedTempFile,
    merged: Merged,
}

/// Everything is decrypted before helm first runs, so one bad file stops all releases.
async fn prepare(options: &ReleaseOptions, unsupported: impl Fn(&Release) -> Vec<String>) -> Result<Vec<Prepared>> {
    let workspace = Workspace::open(&options.workspace)?;
    let keys = Keys::load(&options.workspace.keys, Reach::Everything)?;
    let mut prepared = Vec::new();
    for mut release in workspace.releases(&keys).await? {
        let label = release.label();
        let warn = |warning: &str| options.workspace.console.warning(&format!("{label}: {warning}"));
        let fields = unsupported(&release).join(", ");
        if !fields.is_empty() {
            if !options.ignore_unsupported {
                let message =
                    format!("only helm-controller honours {fields}; to go on without, pass --ignore-unsupported");
                bail!(release.manifest.error_at(&["spec"], message));
            }
            warn(&format!("ignoring {fields}"));
        }
        let chart = workspace.chart(&release)?.ok_or_else(|| Workspace::no_chart(&release))?;
        let files = workspace.files(&release, Some(&chart))?.ok_or_else(|| Workspace::no_chart(&release))?;
        let listed = ListedFiles {
            encrypted: files.find_all(&release.object.spec.values_files_encrypted)?,
            referencing: files.find_all(release.object.spec.reference_files())?,
        };
        let merged = workspace.merge(&release, &listed, &keys, Placeholders::Resolve).await?;
        if let Some(missing) = merged.missing.first() {
            bail!(missing.clone());
        }
        for warning in &merged.warnings {
            warn(warning);
        }
        let ChartFile { file, unsafe_schema } = chart_file(&chart.chart)?;
        if let Some(cause) = unsafe_schema {
            warn(&format!("the values are not checked against the schema: {cause}"));
            release.object.spec.install.disable_schema_validation = true;
            release.object.spec.upgrade.disable_schema_validation = true;
        }
        prepared.push(Prepared { chart: file, release, merged });
    }
    if prepared.is_empty() {
        bail!(options.workspace.no_release_message());
    }
    Ok(prepared)
}

/// The manifests of each release.
pub async fn template(options: &ReleaseOptions, capabilities: &Capabilities) -> Result<Vec<SecretBytes>> {
    let helm = Helm::find(&options.helm, None).await?;
    let unsupported = |release: &Release| {
        let mut fields = unsupported_fields(&release.object, 4);
        fields.retain(|field| RENDERING_FIELDS.contains(&field.as_str()));
        fields
    };
    let mut rendered = Vec::new();
    for Prepared { release, chart, merged } in prepare(options, unsupported).await? {
        let mut run = Commands::new(&release.object, helm.major_version).template(chart.path());
        if let Some(version) = &capabilities.kube_version {
            run.flag("kube-version", version);
        }
        for api in &capabilities.api_versions {
            run.flag("api-versions", api);
        }
        let rendering = helm.run(&run, Some(&merged.values), &merged.mask);
        rendered.push(slow(options.workspace.console, "rendering", rendering).await?);
    }
    Ok(rendered)
}

/// Installs or upgrades each release after those it depends on, and tells `done` its namespace and name.
pub async fn install(
    options: &ReleaseOptions,
    destination: &Destination,
    mut done: impl FnMut(&str, Action) -> Result<()>,
) -> Result<()> {
    let helm = Helm::find(&options.helm, None).await?;
    let prepared = prepare(options, |release| unsupported_fields(&release.object, helm.major_version)).await?;
    let installer = Installer { helm, options, destination };
    for prepared in in_dependency_order(prepared)? {
        let (target, action) = installer.install(prepared).await?;
        done(&target, action)?;
    }
    Ok(())
}

fn in_dependency_order(mut waiting: Vec<Prepared>) -> Result<Vec<Prepared>> {
    let mut ordered = Vec::new();
    while !waiting.is_empty() {
        let is_free =
            |candidate: &Prepared| !waiting.iter().any(|other| depends_on(&candidate.release, &other.release));
        let Some(next) = waiting.iter().position(is_free) else {
            bail!("the HelmReleases depend on each other in a circle; correct dependsOn")
        };
        ordered.push(waiting.remove(next));
    }
    Ok(ordered)
}

fn depends_on(release: &Release, other: &Release) -> bool {
    release.object.spec.depends_on.iter().any(|dependency| {
        let namespace = api::non_empty(&dependency.namespace).unwrap_or(release.object.namespace());
        format!("{namespace}/{}", dependency.name) == other.label()
    })
}

struct Installer<'a> {
    helm: Helm,
    options: &'a ReleaseOptions,
    destination: &'a Destination,
}

impl Installer<'_> {
    async fn run(&self, mut run: Invocation, values: Option<&Map>, mask: &Mask) -> Result<SecretBytes, values::Error> {
        if let Some(context) = &self.destination.kube_context {
            run.flag("kube-context", context);
        }
        self.helm.run(&run, values, mask).await
    }

    /// The release's latest revision, as `helm status` prints it.
    async fn stored(&self, commands: &Commands<'_>) -> Result<Option<serde_json::Value>> {
        let mut status = Invocation::new("status", &commands.name, &commands.namespace, Duration::from_secs(120));
        status.flag("output", "json");
        match self.run(status, None, &Mask::default()).await {
            Ok(stored) => Ok(serde_json::from_slice(stored.expose()).ok()),
            Err(error) if error.cause == Cause::ReleaseNotFound => Ok(None),
            Err(error) => bail!("{error}\ncheck the kube context, or choose one with --kube-context"),
        }
    }

    async fn install(&self, prepared: Prepared) -> Result<(String, Action)> {
        let Prepared { release, chart, merged: Merged { values, mut mask, .. } } = prepared;
        let console = self.options.workspace.console;
        let commands = Commands::new(&release.object, self.helm.major_version);
        let target = format!("{}/{}", commands.namespace, commands.name);
        if let Some(mismatch) = storage_mismatch(&release.object) {
            console.warning(&format!("{}: Flux will not find this release: {mismatch}", release.label()));
        }
        let stored = self.stored(&commands).await?;
        if let Some(stored) = &stored {
            // An upgrade can quote the values of the last revision.
            mask.add_values(&Map::from([(String::new(), Value::from(&stored["config"]))]));
        }
        let current = stored.as_ref().filter(|stored| {
            HelmStatus::from_name(stored["info"]["status"].as_str().unwrap_or_default()) != HelmStatus::Uninstalled
        });
        let (action, mut run) = match current {
            None => (Action::Install, commands.install(chart.path(), stored.is_some())),
            Some(current) => (Action::Upgrade, commands.upgrade(chart.path(), current["apply_method"] == "ssa")),
        };
        let remediation = Remediation::of(&release.object.spec, action);
        let undo_flag = if self.helm.major_version >= 4 { "rollback-on-failure" } else { "atomic" };
        run.switch("create-namespace", action == Action::Install && self.destination.create_namespace);
        run.switch(undo_flag, remediation.remediates_last_failure);
        console.note(&format!("{} {target}", if action == Action::Install { "installing" } else { "upgrading" }));
        self.run(run, Some(&values), &mask).await?;

        if release.object.spec.test.enable {
            console.note(&format!("testing {target}"));
            match self.run(commands.test(), None, &mask).await {
                Ok(_) => {}
                Err(error) if remediation.ignores_test_failures => console.warning(&error.to_string()),
                Err(error) => bail!(error),
            }
        }
        Ok((target, action))
    }
}
