//! `flux-sops template` and `flux-sops install`.

use std::io::Write;
use std::time::Duration;

use anyhow::{Result, bail};
use controller::helm::{Commands, storage_mismatch, unsupported_fields};
use tempfile::NamedTempFile;
use values::checkout::Chart;
use values::helm::{Helm, Invocation, schema};

use crate::args::{InstallArgs, TemplateArgs, WorkspaceArgs};
use crate::keys::{Keys, Reach};
use crate::output;
use crate::workspace::{Merged, Release, Workspace};

/// Of the fields that helm cannot honour, those that change the manifests.
const RENDERING_FIELDS: [&str; 2] = ["spec.postRenderers", "spec.commonMetadata"];

struct Prepared {
    release: Release,
    chart: NamedTempFile,
    merged: Merged,
}

/// A chart where helm can read it. Nothing that we decrypted is in it.
pub struct ChartFile {
    pub file: NamedTempFile,
    /// Why helm must not read the chart's schema, if it must not.
    pub unsafe_schema: Option<values::Error>,
}

pub fn chart_file(chart: &Chart) -> Result<ChartFile> {
    let archive = chart.package()?;
    let unsafe_schema = schema::describe(&mut archive.as_slice(), &[])?.outside_reference;
    let mut file = tempfile::Builder::new().prefix("flux-sops-").suffix(".tgz").tempfile()?;
    file.write_all(&archive)?;
    Ok(ChartFile { file, unsafe_schema })
}

/// Everything is decrypted before helm first runs, so one bad file stops all releases.
async fn prepare(
    args: &WorkspaceArgs,
    unsupported: impl Fn(&Release) -> Vec<String>,
    ignores: bool,
) -> Result<Vec<Prepared>> {
    let (workspace, keys) = (Workspace::open(args)?, Keys::load(&args.keys, Reach::Everything)?);
    let mut prepared = Vec::new();
    for mut release in workspace.releases(&keys).await? {
        let (fields, spec) = (unsupported(&release).join(", "), &release.object.spec);
        if !fields.is_empty() && !ignores {
            bail!(release.manifest.error_at(
                &["spec"],
                format!("only helm-controller honours {fields}; to go on without, pass --ignore-unsupported")
            ));
        } else if !fields.is_empty() {
            output::warning(format_args!("{}: ignoring {fields}", release.label()));
        }
        let chart = workspace.chart(&release)?.ok_or_else(|| Workspace::no_chart(&release))?;
        let files = workspace.files(&release, Some(&chart))?.ok_or_else(|| Workspace::no_chart(&release))?;
        let (encrypted, referencing) =
            (files.find_all(&spec.values_files_encrypted)?, files.find_all(spec.reference_files())?);
        let merged = workspace.merge(&release, [&encrypted, &referencing], &keys, true).await?;
        if let Some(missing) = merged.missing.first() {
            bail!(missing.clone());
        }
        merged.warnings.iter().for_each(|warning| output::warning(format_args!("{}: {warning}", release.label())));
        let ChartFile { file, unsafe_schema } = chart_file(&chart.chart)?;
        if let Some(cause) = unsafe_schema {
            output::warning(format_args!("{}: the values are not held against the schema: {cause}", release.label()));
            let spec = &mut release.object.spec;
            (spec.install.disable_schema_validation, spec.upgrade.disable_schema_validation) = (true, true);
        }
        prepared.push(Prepared { chart: file, release, merged });
    }
    if prepared.is_empty() {
        bail!(no_release(args));
    }
    Ok(prepared)
}

pub fn no_release(args: &WorkspaceArgs) -> String {
    match &args.release {
        Some(name) => format!("the manifests have no HelmRelease {name}; check -f and --release"),
        None => {
            "no HelmRelease has valuesFilesEncrypted or valuesReferences; check -f, or name one with --release".into()
        }
    }
}

pub async fn template(args: TemplateArgs) -> Result<()> {
    let helm = Helm::find(&args.helm.program, None).await?;
    let unsupported = |release: &Release| {
        unsupported_fields(&release.object, 4)
            .into_iter()
            .filter(|field| RENDERING_FIELDS.contains(&field.as_str()))
            .collect()
    };
    let mut rendered = Vec::new();
    for Prepared { release, chart, merged } in prepare(&args.workspace, unsupported, args.ignore_unsupported).await? {
        let mut run = Commands::new(&release.object, helm.major_version).template(chart.path());
        args.kube_version.iter().for_each(|version| _ = run.flag("kube-version", version));
        args.api_versions.iter().for_each(|api| _ = run.flag("api-versions", api));
        rendered.push(output::slow("rendering", helm.run(&run, Some(&merged.values), &merged.mask)).await?);
    }
    rendered.iter().try_for_each(|manifests| output::print(manifests.expose()))
}

pub async fn install(args: InstallArgs) -> Result<()> {
    let helm = Helm::find(&args.helm.program, None).await?;
    let unsupported = |release: &Release| unsupported_fields(&release.object, helm.major_version);
    let mut waiting = prepare(&args.workspace, unsupported, args.ignore_unsupported).await?;
    let mut ordered = Vec::new();
    while !waiting.is_empty() {
        let is_free =
            |candidate: &Prepared| !waiting.iter().any(|other| depends_on(&candidate.release, &other.release));
        let Some(next) = waiting.iter().position(is_free) else {
            bail!("the HelmReleases depend on each other in a circle; correct dependsOn")
        };
        ordered.push(waiting.remove(next));
    }
    for prepared in ordered {
        install_one(&helm, &args, prepared).await?;
    }
    Ok(())
}

fn depends_on(release: &Release, other: &Release) -> bool {
    release.object.spec.depends_on.iter().any(|dependency| {
        let namespace = api::non_empty(&dependency.namespace).unwrap_or(release.object.namespace());
        format!("{namespace}/{}", dependency.name) == other.label()
    })
}

async fn install_one(helm: &Helm, args: &InstallArgs, prepared: Prepared) -> Result<()> {
    let Prepared { release, chart, merged: Merged { values, mut mask, .. } } = prepared;
    let (spec, commands) = (&release.object.spec, Commands::new(&release.object, helm.major_version));
    let target = format!("{}/{}", commands.namespace, commands.name);
    let in_context = |mut run: Invocation| {
        args.kube_context.iter().for_each(|context| _ = run.flag("kube-context", context));
        run
    };
    if let Some(mismatch) = storage_mismatch(&release.object) {
        output::warning(format_args!("{}: Flux will not find this release: {mismatch}", release.label()));
    }
    // This run gets no values, and a mask could hide the words that are looked for below.
    let mut status = Invocation::new("status", &commands.name, &commands.namespace, Duration::from_secs(120));
    status.flag("output", "json");
    let stored: serde_json::Value = match helm.run(&in_context(status), None, &Default::default()).await {
        Ok(stored) => serde_json::from_slice(stored.expose()).unwrap_or_default(),
        Err(error) if error.message.ends_with("not found") => serde_json::Value::Null,
        Err(error) => bail!("{error}\ncheck the kube context, or choose one with --kube-context"),
    };
    mask.add_values(&sops::Map::from([(String::new(), sops::Value::from(&stored["config"]))]));

    let is_install = stored.is_null() || stored["info"]["status"] == "uninstalled";
    let (mut run, remediation) = match is_install {
        true => (commands.install(chart.path(), !stored.is_null()), &spec.install.remediation),
        false => (commands.upgrade(chart.path(), stored["apply_method"] == "ssa"), &spec.upgrade.remediation),
    };
    run.switch("create-namespace", is_install && args.create_namespace);
    let undoes = remediation.remediate_last_failure.unwrap_or(!is_install && remediation.retries > 0);
    run.switch(if helm.major_version >= 4 { "rollback-on-failure" } else { "atomic" }, undoes);
    output::note(format_args!("{} {target}", if is_install { "installing" } else { "upgrading" }));
    helm.run(&in_context(run), Some(&values), &mask).await?;
    if spec.test.enable {
        output::note(format_args!("testing {target}"));
        match helm.run(&in_context(commands.test()), None, &mask).await {
            Err(error) if remediation.ignore_test_failures.unwrap_or(spec.test.ignore_failures) => {
                output::warning(error)
            }
            outcome => drop(outcome?),
        }
    }
    output::print(format!("{target} {}\n", if is_install { "installed" } else { "upgraded" }).as_bytes())
}
