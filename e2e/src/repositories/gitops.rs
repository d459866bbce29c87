//! A repository whose Kustomization applies a HelmRelease, under Flux's real controllers. A commit
//! can change four things, and every Helm revision tells which commit each of them came from.

use std::path::PathBuf;
use std::sync::Arc;

use crate::binding::annotation;
use crate::flux::{self, APPS, serve_folder, upload};
use crate::kubernetes::cluster::condition;
use crate::kubernetes::control_plane::ControlPlane;
use crate::process::{Process, output, scratch, write_file};
use crate::repositories::git::{commit_all, serve_git};
use crate::stage::LOCKDOWN_FLAGS;
use crate::stand_ins::server::Server;
use crate::stand_ins::sources::package_chart;
use crate::tenant::{SHOP, Tenant, move_fields_to_annotation, with_password};
use crate::world::World;
use crate::{Json, eventually, json, merge, wait_until};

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
        Self {
            chart: number,
            inline: number,
            config_map: number,
            secret: number,
        }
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
            let text = revision
                .pointer(pointer)
                .and_then(Json::as_str)
                .unwrap_or_default();
            text.trim_start_matches("CANARY-")
                .trim_start_matches('v')
                .parse()
                .unwrap_or(u64::MAX)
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
    /// Flux 2.10's template of such an OCIRepository, in the HelmRelease.
    OciTemplate,
    /// The same Git repository, with `reconcileStrategy: ChartVersion`.
    Git,
    /// The same, with `reconcileStrategy: Revision`.
    GitRevision,
}

/// How the number `inline` reaches the HelmRelease's values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Road {
    #[default]
    Manifest,
    /// The Kustomization `parent` applies `apps`, with a patch.
    ParentPatch,
    /// The same, with `postBuild.substitute`.
    ParentVariable,
    /// The Kustomization `sources` applies a ConfigMap that `apps` takes variables from.
    Variables,
    /// The same, with the label at which Flux runs `apps` again.
    WatchedVariables,
    /// `apps` applies a HelmRelease, whose chart has ours and its ConfigMap in it.
    ParentChart,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Layout {
    pub inline: Road,
    /// The Kustomizations are in another namespace, with a GitRepository of their own.
    pub is_locked_down: bool,
    /// The Kustomization `sources` applies the chart's OCIRepository.
    pub has_sources: bool,
    pub parent_waits: bool,
    pub has_fixed_config_map: bool,
    /// The GitRepository has the repository through `include`.
    pub is_included: bool,
    /// The CRD is not patched.
    pub uses_annotation: bool,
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
    /// Applied beside the HelmRelease.
    pub more_objects: Vec<Json>,
    layout: Layout,
    /// In lockdown, the namespace of the Kustomizations.
    system: Option<Tenant>,
    including: Option<Server>,
    /// Merged into the spec of the Kustomization `apps`.
    kustomization: Json,
    chart: Chart,
    registry: Server,
    packages: PathBuf,
    written: Option<Content>,
}

impl GitOps {
    pub fn start(plane: Arc<ControlPlane>, delivery: &'static str, chart: Chart) -> Self {
        Self::in_world(World::new(plane, delivery, &[]), chart)
    }

    pub fn with_layout(delivery: &'static str, chart: Chart, layout: Layout) -> Self {
        let plane = if layout.uses_annotation {
            ControlPlane::shared_unpatched()
        } else {
            ControlPlane::shared()
        };
        let flags: &[&str] = if layout.is_locked_down {
            &LOCKDOWN_FLAGS
        } else {
            &[]
        };
        let shop = Self::in_world(World::new(plane, delivery, flags), chart);
        let system = layout.is_locked_down.then(|| shop.world.tenant());
        if let Some(system) = &system {
            let binding = json!({
                "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
                "subjects": [{"kind": "ServiceAccount", "name": "deployer", "namespace": system.namespace}],
            });
            shop.team.apply(
                "rbac.authorization.k8s.io/v1",
                "RoleBinding",
                "system",
                &binding,
            );
        }
        Self {
            layout,
            system,
            ..shop
        }
    }

    /// Whose Kustomizations apply the repository.
    pub fn owner(&self) -> &Tenant {
        self.system.as_ref().unwrap_or(&self.team)
    }

    pub fn in_world(mut world: World, chart: Chart) -> Self {
        let packages = scratch("packages");
        world.controller.start();
        Self {
            kustomize_controller: Some(flux::start_kustomize_controller(&world.stage)),
            helm_controller: (world.stage.delivery == "flux")
                .then(|| flux::start_helm_controller(&world.stage)),
            _source_controller: flux::start_source_controller(&world.stage),
            team: world.tenant(),
            world,
            git: None,
            changes: json!({}),
            is_ours_first: false,
            more_objects: Vec::new(),
            layout: Layout::default(),
            system: None,
            including: None,
            kustomization: json!({}),
            chart,
            registry: serve_folder(packages.clone()),
            packages,
            written: None,
        }
    }

    /// Releases `Content::all(0)`. `kustomization` is merged into the Kustomization's spec.
    #[track_caller]
    pub fn install(&mut self, kustomization: &Json) {
        self.kustomization = kustomization.clone();
        self.write(Content::all(0));
        let commit = self.create_sources();
        if self.chart == Chart::Registry {
            let spec = json!({"type": "oci", "url": self.registry.url.replace("http:", "oci:"), "insecure": true});
            self.team.apply(
                "source.toolkit.fluxcd.io/v1",
                "HelmRepository",
                SHOP,
                &json!({"spec": spec}),
            );
        }
        let cluster = self.team.cluster();
        if self.layout.has_sources
            || matches!(self.layout.inline, Road::Variables | Road::WatchedVariables)
        {
            cluster.apply(&self.kustomization_of("sources", &json!({})));
            wait_until("the sources", || {
                condition(
                    &self.owner().get("Kustomization", "sources").unwrap(),
                    "Ready",
                )["status"]
                    == "True"
            });
        }
        if matches!(self.layout.inline, Road::ParentPatch | Road::ParentVariable) {
            cluster.apply(
                &self.kustomization_of("parent", &json!({"wait": self.layout.parent_waits})),
            );
        } else {
            cluster.apply(&self.apps_kustomization(Content::all(0)));
        }
        self.wait_for(Content::all(0));
        self.owner()
            .wait_for_kustomization(&commit, "ReconciliationSucceeded", "");
    }

    /// Returns the commit that the Kustomizations get.
    fn create_sources(&mut self) -> String {
        let mut commit = commit_all(&self.team.folder);
        let git = self.git.insert(serve_git(self.team.folder.clone()));
        let source = |server: &Server| json!({"spec": {"interval": "1h", "url": format!("{}/shop.git", server.url), "ref": {"branch": "main"}}});
        let create = |tenant: &Tenant, name: &str, source: &Json| {
            tenant.apply("source.toolkit.fluxcd.io/v1", "GitRepository", name, source)
        };
        let mut shop = source(git);
        if self.layout.is_included {
            create(&self.team, "included", &shop);
            let outer = scratch("including");
            write_file(&outer.join("README.md"), "");
            commit = commit_all(&outer);
            shop = source(self.including.insert(serve_git(outer)));
            shop["spec"]["include"] =
                json!([{"repository": {"name": "included"}, "fromPath": APPS, "toPath": APPS}]);
        }
        self.system
            .iter()
            .chain([&self.team])
            .for_each(|tenant| drop(create(tenant, SHOP, &shop)));
        commit
    }

    /// One that applies the folder of its name.
    fn kustomization_of(&self, name: &str, changes: &Json) -> Json {
        let source = json!({"kind": "GitRepository", "name": SHOP});
        let mut spec = json!({"interval": "1h", "timeout": "10m", "path": name, "prune": true, "sourceRef": source});
        merge(&mut spec, changes);
        self.owner().object(
            "kustomize.toolkit.fluxcd.io/v1",
            "Kustomization",
            name,
            &json!({"spec": spec}),
        )
    }

    fn apps_kustomization(&self, content: Content) -> Json {
        let inline = content.inline.to_string();
        let patch =
            json!([{"op": "replace", "path": "/spec/values/inline", "value": inline}]).to_string();
        let mut changes = match self.layout.inline {
            Road::Manifest | Road::ParentChart => json!({}),
            Road::ParentPatch => {
                json!({"patches": [{"target": {"kind": "HelmRelease"}, "patch": patch}]})
            }
            Road::ParentVariable => json!({"postBuild": {"substitute": {"inline": inline}}}),
            Road::Variables | Road::WatchedVariables => {
                json!({"postBuild": {"substituteFrom": [{"kind": "ConfigMap", "name": "variables"}]}})
            }
        };
        merge(&mut changes, &self.kustomization);
        self.kustomization_of(APPS, &changes)
    }

    pub fn head(&self) -> String {
        crate::repositories::git::git(&self.team.folder, &["rev-parse", "HEAD"])
            .trim()
            .to_owned()
    }

    /// Writes the working copy. The encrypted file and the chart are written only if their number
    /// changes.
    pub fn write(&mut self, content: Content) {
        let team = &self.team;
        let before = self.written.replace(content);
        let version = format!("1.0.{}", content.chart);
        if before.is_none_or(|before| before.secret != content.secret) {
            team.write_encrypted(FILE, &with_password(&content.password()));
        }
        if before.is_none_or(|before| before.chart != content.chart) {
            let fields = json!({"apiVersion": "v2", "name": SHOP, "version": version, "appVersion": content.chart.to_string()});
            team.write("charts/shop/Chart.yaml", fields.to_string());
            if matches!(
                self.chart,
                Chart::Registry | Chart::Oci | Chart::OciTemplate
            ) {
                upload(
                    &self.packages,
                    &self.registry.url,
                    &version,
                    &package_chart(&team.folder.join("charts/shop"), &version),
                );
            }
        }
        // In most repositories the ConfigMap comes first, and has a password that must never win.
        let default = if self.is_ours_first {
            ""
        } else {
            "db: {password: changeme}"
        };
        team.write(
            "apps/values.yaml",
            format!("generated: '{}'\n{default}\n", content.config_map),
        );
        let mut objects = [
            vec![self.release(content, &version)],
            self.more_objects.clone(),
        ]
        .concat();
        let mut sources = Vec::new();
        if self.chart == Chart::Oci {
            let url = self.registry.url.replace("http:", "oci:") + "/shop";
            let spec = json!({"interval": "1h", "url": url, "insecure": true, "layerSelector": {"operation": "copy"}, "ref": {"tag": version}});
            let applied_with = if self.layout.has_sources {
                &mut sources
            } else {
                &mut objects
            };
            applied_with.push(team.object(
                "source.toolkit.fluxcd.io/v1",
                "OCIRepository",
                SHOP,
                &json!({"spec": spec}),
            ));
        }
        match self.layout.inline {
            Road::Manifest => {}
            Road::ParentPatch | Road::ParentVariable => team.write(
                "parent/apps.yaml",
                self.apps_kustomization(content).to_string(),
            ),
            Road::Variables | Road::WatchedVariables => {
                let mut variables = json!({"data": {"inline": content.inline.to_string()}});
                if self.layout.inline == Road::WatchedVariables {
                    variables["metadata"] =
                        json!({"labels": {"reconcile.fluxcd.io/watch": "Enabled"}});
                }
                sources.push(
                    self.owner()
                        .object("v1", "ConfigMap", "variables", &variables),
                );
            }
            Road::ParentChart => {
                let values = json!({"data": {"values.yaml": team.read("apps/values.yaml")}});
                objects.push(team.object("v1", "ConfigMap", "values", &values));
                team.write(
                    "charts/parent/Chart.yaml",
                    "apiVersion: v2\nname: parent\nversion: 1.0.0\n",
                );
                team.write("charts/parent/templates/objects.yaml", documents(&objects));
                let spec = json!({"chart": {"spec": {"chart": "./charts/parent"}}, "valuesFilesEncrypted": null, "decryption": null, "timeout": "10s"});
                objects = vec![team.release_manifest("parent", &spec)];
            }
        }
        team.write("sources/objects.yaml", documents(&sources));
        team.write("apps/release.yaml", documents(&objects));
        let reference = json!({"kind": "ConfigMap", "version": "v1", "fieldSpecs": [{"kind": "HelmRelease", "path": "spec/valuesFrom/name"}]});
        team.write(
            "apps/names.yaml",
            json!({"nameReference": [reference]}).to_string(),
        );
        let kustomization = json!({
            "namespace": team.namespace,
            "resources": ["release.yaml"],
            "configurations": ["names.yaml"],
            "configMapGenerator": [{"name": "values", "files": ["values.yaml"]}],
            "generatorOptions": {"disableNameSuffixHash": self.layout.has_fixed_config_map},
        });
        team.write("apps/kustomization.yaml", kustomization.to_string());
    }

    fn release(&self, content: Content, version: &str) -> Json {
        let mut spec = match self.chart {
            Chart::Registry => {
                json!({"chart": {"spec": {"chart": SHOP, "version": version, "reconcileStrategy": "ChartVersion", "sourceRef": {"kind": "HelmRepository"}}}})
            }
            Chart::Oci => json!({"chartRef": {"kind": "OCIRepository", "name": SHOP}}),
            Chart::OciTemplate => {
                let url = self.registry.url.replace("http:", "oci:") + "/shop";
                json!({"chart": {"kind": "OCIRepository", "spec": {"url": url, "insecure": true, "ref": {"tag": version}}}})
            }
            Chart::Git => json!({"chart": {"spec": {"reconcileStrategy": "ChartVersion"}}}),
            Chart::GitRevision => json!({}),
        };
        let mut entries = [
            json!({"kind": "ConfigMap", "name": "values"}),
            json!({"kind": "Secret", "name": "shop-decrypted-values"}),
        ];
        entries.rotate_left(usize::from(self.is_ours_first));
        let inline = match self.layout.inline {
            Road::Manifest | Road::ParentChart => content.inline.to_string(),
            Road::ParentPatch => "unpatched".to_owned(),
            // The letter keeps the number a text.
            Road::ParentVariable | Road::Variables | Road::WatchedVariables => {
                "v${inline}".to_owned()
            }
        };
        let values = json!({
            "maxHistory": 0,
            "valuesFilesSourceRef": {"kind": "GitRepository", "name": SHOP},
            "valuesFilesEncrypted": [FILE],
            "valuesFrom": entries,
            "values": {"inline": inline},
        });
        merge(&mut spec, &values);
        if self.chart == Chart::Oci {
            spec["chart"] = Json::Null;
        }
        let mut release = self.team.release_manifest(SHOP, &spec);
        if self.chart == Chart::OciTemplate {
            release["spec"]["chart"]["spec"] = spec["chart"]["spec"].clone();
        }
        merge(&mut release["spec"], &self.changes);
        if self.layout.uses_annotation {
            move_fields_to_annotation(&mut release);
        }
        release
    }

    /// Returns the commit.
    pub fn push(&mut self, content: Content) -> String {
        self.write(content);
        self.git_push()
    }

    /// Commits the working copy, tells each source of it, and returns the commit.
    pub fn git_push(&self) -> String {
        let commit = commit_all(&self.team.folder);
        if self.layout.is_included {
            self.team.notify("GitRepository", "included");
            let revision = || {
                self.team.get("GitRepository", "included").unwrap()["status"]["artifact"]["revision"].to_string()
            };
            wait_until("the included repository", || revision().contains(&commit));
        }
        let mut tenants: Vec<&Tenant> = self.system.iter().chain([&self.team]).collect();
        // Either source can fetch first.
        if commit.as_str() < "8" {
            tenants.reverse();
        }
        tenants
            .iter()
            .for_each(|tenant| tenant.notify("GitRepository", SHOP));
        commit
    }

    /// Pushes, and waits until the commit is applied and released.
    #[track_caller]
    pub fn release_commit(&mut self, content: Content) -> String {
        let commit = self.push(content);
        self.owner()
            .wait_for_kustomization(&commit, "ReconciliationSucceeded", "");
        self.wait_for(content);
        commit
    }

    /// What each Helm revision was made from, oldest first.
    pub fn released(&self) -> Vec<Content> {
        self.team
            .revisions(SHOP)
            .iter()
            .map(Content::of_revision)
            .collect()
    }

    /// Waits until the latest Helm revision has this content, and the HelmRelease is ready.
    #[track_caller]
    pub fn wait_for(&self, content: Content) {
        eventually(&format!("{content:?} to be released"), || {
            let release = self.team.get("HelmRelease", SHOP).unwrap_or_default();
            let status = &release["status"];
            let stored = status["history"][0]["version"]
                .as_u64()
                .and_then(|version| self.team.revision(SHOP, version));
            let latest = stored.as_ref().map(Content::of_revision);
            let is_ready = condition(&release, "Ready")["status"] == "True"
                && status["observedGeneration"] == release["metadata"]["generation"];
            if is_ready && latest == Some(content) {
                return Ok(());
            }
            let owner = self.owner();
            let appliers = owner.cluster().list("Kustomization", &owner.namespace);
            let progress: Vec<String> = appliers
                .iter()
                .map(|applier| format!("{}: {}", applier["metadata"]["name"], applier["status"]))
                .collect();
            Err(format!(
                "{latest:?} {} {}\n{}",
                status["conditions"],
                annotation(&release, "record"),
                progress.join("\n")
            ))
        });
    }

    /// Waits until source-controller serves a commit, and we have reconciled since.
    #[track_caller]
    pub fn wait_until_seen(&self, commit: &str) {
        eventually("the artifact", || {
            let revision =
                self.team.get("GitRepository", SHOP).unwrap()["status"]["artifact"]["revision"]
                    .to_string();
            if revision.contains(commit) {
                Ok(())
            } else {
                Err(revision)
            }
        });
        self.team.reconcile(&self.world.controller, SHOP);
    }

    /// Runs flux or kubectl in the tenant's namespace. Returns whether it succeeded, and all that
    /// it printed.
    pub fn run(&self, words: &str) -> (bool, String) {
        let (program, arguments) = words.split_once(' ').unwrap();
        let mut command = self.world.cluster().command(program);
        let result = output(
            command
                .args(arguments.split(' '))
                .args(["--namespace", &self.team.namespace]),
            "",
        );
        (
            result.status.success(),
            String::from_utf8_lossy(&[result.stdout, result.stderr].concat()).into_owned(),
        )
    }

    /// The same, for a command that must succeed.
    #[track_caller]
    pub fn must(&self, words: &str) -> String {
        let (has_succeeded, text) = self.run(words);
        assert!(has_succeeded, "{words}: {text}");
        text
    }
}

fn documents(objects: &[Json]) -> String {
    objects
        .iter()
        .map(|object| format!("---\n{object}\n"))
        .collect()
}
