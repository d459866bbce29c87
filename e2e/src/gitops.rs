//! A repository whose Kustomization applies a HelmRelease, under Flux's real controllers. A commit can change four
//! things, and every Helm revision tells which commit each of them came from.

use std::path::PathBuf;
use std::sync::Arc;

use crate::cluster::condition;
use crate::control_plane::ControlPlane;
use crate::flux::{self, APPS, serve_folder, upload};
use crate::process::{Process, output, scratch};
use crate::server::Server;
use crate::sources::package_chart;
use crate::tenant::{SHOP, Tenant, with_password};
use crate::world::World;
use crate::{Json, eventually, json, merge};

/// The encrypted file, from the repository's root.
pub const FILE: &str = "apps/secrets.enc.yaml";

/// For each of the four things, the number that it has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Content {
    pub chart: u64,
    pub inline: u64,
    pub config_map: u64,
    pub secret: u64,
}

impl Content {
    pub fn all(number: u64) -> Self {
        Self { chart: number, inline: number, config_map: number, secret: number }
    }

    /// Gives a new number to each thing whose bit is set in `mix`.
    pub fn changed(self, mix: u8, number: u64) -> Self {
        let pick = |bit: u8, old| if mix & (1 << bit) == 0 { old } else { number };
        Self {
            chart: pick(0, self.chart),
            inline: pick(1, self.inline),
            config_map: pick(2, self.config_map),
            secret: pick(3, self.secret),
        }
    }

    /// What is missing from the revision has a number that no commit has.
    fn of_revision(revision: &Json) -> Self {
        let number = |pointer: &str| {
            let text = revision.pointer(pointer).and_then(Json::as_str).unwrap_or_default();
            text.trim_start_matches("CANARY-").parse().unwrap_or(u64::MAX)
        };
        Self {
            chart: number("/chart/metadata/appVersion"),
            inline: number("/config/inline"),
            config_map: number("/config/generated"),
            secret: number("/config/db/password"),
        }
    }

    pub fn password(self) -> String {
        format!("CANARY-{}", self.secret)
    }
}

/// Where the chart comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Chart {
    /// A HelmRepository, with the version in the HelmRelease.
    Registry,
    /// An OCIRepository that the same Kustomization applies, with the version as its tag.
    Oci,
    /// The same Git repository, with `reconcileStrategy: ChartVersion`.
    Git,
    /// The same, with `reconcileStrategy: Revision`.
    GitRevision,
}

pub struct GitOps {
    pub kustomize_controller: Option<Process>,
    pub helm_controller: Option<Process>,
    _source_controller: Process,
    pub world: World,
    pub team: Tenant,
    pub git: Option<Server>,
    /// Merged into the HelmRelease's spec with each commit.
    pub changes: Json,
    /// Puts our entry first in `valuesFrom`, as the first release needs it.
    pub is_ours_first: bool,
    chart: Chart,
    registry: Server,
    packages: PathBuf,
    written: Option<Content>,
}

impl GitOps {
    pub fn start(plane: Arc<ControlPlane>, delivery: &'static str, chart: Chart) -> Self {
        Self::in_world(World::new(plane, delivery, &[]), chart)
    }

    pub fn in_world(mut world: World, chart: Chart) -> Self {
        let packages = scratch("packages");
        world.controller.start();
        Self {
            kustomize_controller: Some(flux::start_kustomize_controller(&world.stage)),
            helm_controller: (world.stage.delivery == "flux").then(|| flux::start_helm_controller(&world.stage)),
            _source_controller: flux::start_source_controller(&world.stage),
            team: world.tenant(),
            world,
            git: None,
            changes: json!({}),
            is_ours_first: false,
            chart,
            registry: serve_folder(packages.clone()),
            packages,
            written: None,
        }
    }

    /// Releases `Content::all(0)`. `kustomization` is merged into the Kustomization's spec.
    #[track_caller]
    pub fn install(&mut self, kustomization: &Json) {
        self.write(Content::all(0));
        self.git = Some(self.team.serve_repository());
        if self.chart == Chart::Registry {
            let spec = json!({"type": "oci", "url": self.registry.url.replace("http:", "oci:"), "insecure": true});
            self.team.apply("source.toolkit.fluxcd.io/v1", "HelmRepository", SHOP, &json!({"spec": spec}));
        }
        self.team.apply_kustomization(kustomization);
        self.wait_for(Content::all(0));
        self.team.wait_for_kustomization(&self.head(), "ReconciliationSucceeded", "");
    }

    pub fn head(&self) -> String {
        flux::git(&self.team.folder, &["rev-parse", "HEAD"]).trim().to_owned()
    }

    /// Writes the working copy. The encrypted file and the chart are written only if their number changes.
    pub fn write(&mut self, content: Content) {
        let team = &self.team;
        let before = self.written.replace(content);
        let version = format!("1.0.{}", content.chart);
        if before.is_none_or(|before| before.secret != content.secret) {
            team.write_encrypted(FILE, &with_password(&content.password()));
        }
        if before.is_none_or(|before| before.chart != content.chart) {
            let fields =
                json!({"apiVersion": "v2", "name": SHOP, "version": version, "appVersion": content.chart.to_string()});
            team.write("charts/shop/Chart.yaml", fields.to_string());
            if matches!(self.chart, Chart::Registry | Chart::Oci) {
                upload(
                    &self.packages,
                    &self.registry.url,
                    &version,
                    &package_chart(&team.folder.join("charts/shop"), &version),
                );
            }
        }
        // In most repositories the ConfigMap comes first, and has a password that must never win.
        let default = if self.is_ours_first { "" } else { "db: {password: changeme}" };
        team.write("apps/values.yaml", format!("generated: '{}'\n{default}\n", content.config_map));
        let mut objects = vec![self.release(content, &version)];
        if self.chart == Chart::Oci {
            let url = self.registry.url.replace("http:", "oci:") + "/shop";
            let spec = json!({"interval": "1h", "url": url, "insecure": true, "layerSelector": {"operation": "copy"}, "ref": {"tag": version}});
            objects.push(team.object("source.toolkit.fluxcd.io/v1", "OCIRepository", SHOP, &json!({"spec": spec})));
        }
        team.write("apps/release.yaml", objects.iter().map(|object| format!("---\n{object}\n")).collect::<String>());
        let reference = json!({"kind": "ConfigMap", "version": "v1", "fieldSpecs": [{"kind": "HelmRelease", "path": "spec/valuesFrom/name"}]});
        team.write("apps/names.yaml", json!({"nameReference": [reference]}).to_string());
        let kustomization = json!({
            "namespace": team.namespace,
            "resources": ["release.yaml"],
            "configurations": ["names.yaml"],
            "configMapGenerator": [{"name": "values", "files": ["values.yaml"]}],
        });
        team.write("apps/kustomization.yaml", kustomization.to_string());
    }

    fn release(&self, content: Content, version: &str) -> Json {
        let mut spec = match self.chart {
            Chart::Registry => {
                json!({"chart": {"spec": {"chart": SHOP, "version": version, "reconcileStrategy": "ChartVersion", "sourceRef": {"kind": "HelmRepository"}}}})
            }
            Chart::Oci => json!({"chartRef": {"kind": "OCIRepository", "name": SHOP}}),
            Chart::Git => json!({"chart": {"spec": {"reconcileStrategy": "ChartVersion"}}}),
            Chart::GitRevision => json!({}),
        };
        let mut entries = [
            json!({"kind": "ConfigMap", "name": "values"}),
            json!({"kind": "Secret", "name": "shop-decrypted-values"}),
        ];
        entries.rotate_left(usize::from(self.is_ours_first));
        let values = json!({
            "maxHistory": 0,
            "valuesFilesSourceRef": {"kind": "GitRepository", "name": SHOP},
            "valuesFilesEncrypted": [FILE],
            "valuesFrom": entries,
            "values": {"inline": content.inline.to_string()},
        });
        merge(&mut spec, &values);
        if self.chart == Chart::Oci {
            spec["chart"] = Json::Null;
        }
        let mut release = self.team.release_manifest(SHOP, &spec);
        merge(&mut release["spec"], &self.changes);
        release
    }

    /// Returns the commit.
    pub fn push(&mut self, content: Content) -> String {
        self.write(content);
        self.team.git_push()
    }

    /// Pushes, and waits until the commit is applied and released.
    #[track_caller]
    pub fn release_commit(&mut self, content: Content) -> String {
        let commit = self.push(content);
        self.team.wait_for_kustomization(&commit, "ReconciliationSucceeded", "");
        self.wait_for(content);
        commit
    }

    /// What each Helm revision was made from, oldest first.
    pub fn released(&self) -> Vec<Content> {
        self.team.revisions(SHOP).iter().map(Content::of_revision).collect()
    }

    /// Waits until the latest Helm revision has this content, and the HelmRelease is ready.
    #[track_caller]
    pub fn wait_for(&self, content: Content) {
        eventually(&format!("{content:?} to be released"), || {
            let release = self.team.get("HelmRelease", SHOP).unwrap_or_default();
            let status = &release["status"];
            let stored = status["history"][0]["version"].as_u64().and_then(|version| self.team.revision(SHOP, version));
            let latest = stored.as_ref().map(Content::of_revision);
            let is_ready = condition(&release, "Ready")["status"] == "True"
                && status["observedGeneration"] == release["metadata"]["generation"];
            if is_ready && latest == Some(content) {
                return Ok(());
            }
            let applier = self.team.get("Kustomization", APPS).unwrap_or_default();
            Err(format!(
                "{latest:?} {} {} {}",
                status["conditions"], status["encryptedValues"], applier["status"]["conditions"]
            ))
        });
    }

    /// Waits until source-controller serves a commit, and we have reconciled since.
    #[track_caller]
    pub fn wait_until_seen(&self, commit: &str) {
        eventually("the artifact", || {
            let revision = self.team.get("GitRepository", SHOP).unwrap()["status"]["artifact"]["revision"].to_string();
            if revision.contains(commit) { Ok(()) } else { Err(revision) }
        });
        self.team.reconcile(&self.world.controller, SHOP);
    }

    /// Runs flux or kubectl in the tenant's namespace. Returns whether it succeeded, and all that it printed.
    pub fn run(&self, words: &str) -> (bool, String) {
        let (program, arguments) = words.split_once(' ').unwrap();
        let mut command = self.world.cluster().command(program);
        let result = output(command.args(arguments.split(' ')).args(["--namespace", &self.team.namespace]), "");
        (result.status.success(), String::from_utf8_lossy(&[result.stdout, result.stderr].concat()).into_owned())
    }

    /// The same, for a command that must succeed.
    #[track_caller]
    pub fn must(&self, words: &str) -> String {
        let (has_succeeded, text) = self.run(words);
        assert!(has_succeeded, "{words}: {text}");
        text
    }
}
