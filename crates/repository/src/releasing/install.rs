//! `install`: installs or upgrades releases in the user's kube context, without Flux.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use document::{Map, Value};
use release::helm::schema::describe;
use release::helm::{Helm, Invocation};
use release::{Action, Commands, HelmStatus, Remediation, storage_mismatch, unsupported_fields};
use values::mask::Mask;

use crate::WorkspaceOptions;
use crate::keys::{Keys, Reach};
use crate::programs::post_render;
use crate::workspace::{Merged, Placeholders, Prepared, Release, Workspace};

/// How long helm may take to read its storage.
const READING_TIME: Duration = Duration::from_secs(120);

pub struct InstallOptions {
    pub workspace: WorkspaceOptions,
    /// Install without the fields that only helm-controller honours.
    pub ignore_unsupported: bool,
    pub kube_context: Option<String>,
    pub create_namespace: bool,
}

/// Installs or upgrades each release after those it depends on, and tells `done` its namespace and
/// name.
pub async fn install(
    options: &InstallOptions,
    mut done: impl FnMut(&str, Action) -> Result<()>,
) -> Result<()> {
    let helm = Helm::find(&options.workspace.programs.helm, None).await?;
    let installer = Installer { helm, options };
    let keys = &Keys::load(&options.workspace.keys, Reach::Everything)?;
    let workspace = Workspace::open(&options.workspace, keys).await?;
    // Everything is decrypted before helm first runs, so one bad file stops all releases.
    let mut prepared = Vec::new();
    for manifest in workspace.selected_manifests()? {
        let release = workspace.open_release(manifest, keys).await?;
        installer.admit(&workspace, &release)?;
        prepared.push(
            workspace
                .prepare(release, keys, Placeholders::Resolve)
                .await?,
        );
    }
    if prepared.is_empty() {
        bail!(options.workspace.no_release_message());
    }
    for prepared in in_dependency_order(prepared)? {
        let (target, action) = installer.install(prepared).await?;
        done(&target, action)?;
    }
    Ok(())
}

/// The field that has Flux verify the chart's signature. We verify none, so an unsigned chart would
/// get the release's secrets.
fn signature_check(workspace: &Workspace, release: &Release) -> Option<String> {
    if workspace
        .chart_spec(release)
        .is_some_and(|(chart, _)| chart.verify.is_some())
        || release
            .manifest
            .value(&["spec", "chart", "spec", "verify"])
            .is_some()
    {
        return Some("the chart's `verify`".into());
    }
    let id = workspace.chart_source(release)?;
    let source = workspace.inventory.find(&id)?;
    // The checkout of a GitRepository is the user's own work, which no signature covers yet.
    let is_verified =
        source.kind() == "OCIRepository" && source.value(&["spec", "verify"]).is_some();
    is_verified.then(|| format!("`verify` of {id}"))
}

fn in_dependency_order(mut waiting: Vec<Prepared>) -> Result<Vec<Prepared>> {
    let mut ordered = Vec::new();
    while !waiting.is_empty() {
        let is_free = |candidate: &Prepared| {
            !waiting
                .iter()
                .any(|other| depends_on(&candidate.release, &other.release))
        };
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
    options: &'a InstallOptions,
}

impl Installer<'_> {
    /// Fails on a field that only Flux honours, unless the user has chosen to go on without.
    fn admit(&self, workspace: &Workspace, release: &Release) -> Result<()> {
        let mut fields = unsupported_fields(&release.object, self.helm.major_version);
        fields.retain(|field| !post_render::FIELDS.contains(&field.as_str()));
        fields.extend(signature_check(workspace, release));
        if fields.is_empty() {
            return Ok(());
        }
        let fields = fields.join(", ");
        if !self.options.ignore_unsupported {
            let message = format!(
                "only helm-controller honours {fields}; to go on without, pass --ignore-unsupported"
            );
            bail!(release.manifest.error_at(&["spec"], message));
        }
        self.options
            .workspace
            .console
            .warning(&format!("{}: ignoring {fields}", release.label()));
        Ok(())
    }

    fn in_context(&self, mut run: Invocation) -> Invocation {
        if let Some(context) = &self.options.kube_context {
            run.flag("kube-context", context);
        }
        run
    }

    /// Runs a helm command that only reads, and parses its answer.
    async fn ask(&self, mut question: Invocation) -> Result<serde_json::Value> {
        let command = question.command;
        question.flag("output", "json");
        let answer = self
            .helm
            .run(&self.in_context(question), None, &Mask::default())
            .await;
        let answer = answer.map_err(|error| {
            anyhow!("{error}\ncheck the kube context, or choose one with --kube-context")
        })?;
        // The parser's message could quote a secret.
        let parsed = serde_json::from_slice(answer.expose()).ok();
        parsed.with_context(|| {
            format!("helm {command} printed no JSON; check the program that --helm names")
        })
    }

    /// The release's latest revision, as `helm status` prints it.
    async fn stored(&self, commands: &Commands<'_>) -> Result<Option<serde_json::Value>> {
        let mut list = Invocation::new("list", &commands.name, &commands.namespace, READING_TIME);
        list.operands.clear();
        list.flag("filter", format!("^{}$", regex::escape(&commands.name)));
        // Helm 4 lists releases in every state, and has no such flag.
        list.switch("all", self.helm.major_version < 4);
        if self.ask(list).await?.as_array().is_some_and(Vec::is_empty) {
            return Ok(None);
        }
        let status = Invocation::new("status", &commands.name, &commands.namespace, READING_TIME);
        self.ask(status).await.map(Some)
    }

    async fn install(&self, prepared: Prepared) -> Result<(String, Action)> {
        let Prepared {
            release,
            chart,
            merged: Merged {
                values, mut mask, ..
            },
        } = prepared;
        let console = self.options.workspace.console;
        let commands = Commands::new(&release.object, self.helm.major_version);
        let target = format!("{}/{}", commands.namespace, commands.name);
        if let Some(mismatch) = storage_mismatch(&release.object) {
            console.warning(&format!(
                "{}: Flux will not find this release: {mismatch}",
                release.label()
            ));
        }
        let stored = self.stored(&commands).await?;
        if let Some(stored) = &stored {
            // An upgrade can quote the values of the last revision.
            mask.add_values(&Map::from([(
                String::new(),
                Value::from(&stored["config"]),
            )]));
        }
        let current = stored.as_ref().filter(|stored| {
            HelmStatus::from_name(stored["info"]["status"].as_str().unwrap_or_default())
                != HelmStatus::Uninstalled
        });
        let (action, mut run) = match current {
            None => {
                let info = describe(&mut std::fs::File::open(&chart)?, &[])?;
                (
                    Action::Install,
                    commands.install(&chart, &info, stored.is_some()),
                )
            }
            Some(current) => (
                Action::Upgrade,
                commands.upgrade(&chart, current["apply_method"] == "ssa"),
            ),
        };
        let remediation = Remediation::of(&release.object.spec, action);
        let undo_flag = if self.helm.major_version >= 4 {
            "rollback-on-failure"
        } else {
            "atomic"
        };
        run.switch(
            "create-namespace",
            action == Action::Install && self.options.create_namespace,
        );
        run.switch(undo_flag, remediation.remediates_last_failure);
        console.note(&format!(
            "{} {target}",
            if action == Action::Install {
                "installing"
            } else {
                "upgrading"
            }
        ));
        let post_rendering = post_render::attach(
            &self.helm,
            &mut run,
            &release.manifest,
            &self.options.workspace.programs,
        )?;
        post_rendering
            .run(&self.in_context(run), &values, &mask)
            .await?;

        if release.object.spec.test.enable {
            console.note(&format!("testing {target}"));
            match self
                .helm
                .run(&self.in_context(commands.test()), None, &mask)
                .await
            {
                Ok(_) => {}
                Err(error) if remediation.ignores_test_failures => {
                    console.warning(&error.to_string())
                }
                Err(error) => bail!(error),
            }
        }
        Ok((target, action))
    }
}
