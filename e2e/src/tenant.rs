//! A team: a namespace, an age key, a repository with the example chart, and a HelmRelease.

use std::path::PathBuf;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;

use crate::kubernetes::cluster::{Cluster, condition, secret_entry};
use crate::process::{command, copy_folder, run, run_with_input, scratch, unique, write_file};
use crate::stage::Stage;
use crate::stand_ins::sources::{
    archive_folder, built, package_chart, set_artifact, sha256, source_spec,
};
use crate::{Json, eventually, json, merge, parse_yaml, repository, wait_until};

/// The name of the GitRepository, the HelmRelease and the chart.
pub const SHOP: &str = "shop";
/// The file that the HelmRelease lists, from the repository's root.
pub const SECRETS: &str = "charts/shop/secrets.enc.yaml";

pub struct AgeKey {
    pub identity: String,
    pub recipient: String,
}

impl AgeKey {
    pub fn generate() -> Self {
        let identity = run(&mut command("age-keygen"));
        let recipient = identity
            .lines()
            .find_map(|line| line.strip_prefix("# public key: "))
            .unwrap()
            .to_owned();
        Self {
            identity,
            recipient,
        }
    }

    pub fn encrypt(&self, yaml: &str) -> String {
        sops_encrypt(
            command("sops").args(["encrypt", "--age", &self.recipient]),
            yaml,
        )
    }
}

/// Finishes a `sops encrypt` command that has its key flags.
pub fn sops_encrypt(sops: &mut std::process::Command, yaml: &str) -> String {
    run_with_input(sops.args(["--filename-override", "values.yaml"]), yaml)
}

/// Values that set the example chart's password.
pub fn with_password(password: &str) -> String {
    format!("db:\n  password: {}\n", json!(password))
}

/// Writes a HelmRelease as for a CRD that is not patched.
pub fn move_fields_to_annotation(release: &mut Json) {
    let spec = release["spec"].as_object_mut().unwrap();
    let names = [
        "valuesFilesPlain",
        "valuesFilesEncrypted",
        "valuesFilesSourceRef",
        "decryption",
        "valuesReferences",
    ];
    let fields: Json = names
        .iter()
        .filter_map(|name| spec.remove_entry(*name))
        .collect();
    release["metadata"]["annotations"]["flux-sops/values"] = fields.to_string().into();
}

/// The release that one of Helm's storage Secrets holds.
pub fn decode_revision(secret: &Json) -> Json {
    let gzipped = BASE64_STANDARD
        .decode(secret_entry(secret, "release").unwrap())
        .unwrap();
    serde_json::from_reader(std::io::BufReader::new(flate2::read::GzDecoder::new(
        gzipped.as_slice(),
    )))
    .unwrap()
}

pub struct Tenant {
    pub stage: Arc<Stage>,
    pub namespace: String,
    pub key: AgeKey,
    /// The working copy.
    pub folder: PathBuf,
    commit: Mutex<String>,
}

impl Tenant {
    /// Comes with the Secret `sops-keys`, and the service account `deployer`, which may do anything
    /// in the namespace.
    pub(crate) fn create(stage: Arc<Stage>, namespace: &str) -> Self {
        let tenant = Self {
            stage,
            namespace: namespace.into(),
            key: AgeKey::generate(),
            folder: scratch("repository"),
            commit: Mutex::default(),
        };
        copy_folder(
            &repository("fixtures/fleet/charts/shop"),
            &tenant.folder.join("charts/shop"),
        );
        tenant.cluster().create_namespace(namespace);
        tenant.set_secret("sops-keys", &json!({"age.agekey": tenant.key.identity}));
        tenant.apply("v1", "ServiceAccount", "deployer", &json!({}));
        tenant.apply(
            "rbac.authorization.k8s.io/v1",
            "RoleBinding",
            "deployer",
            &json!({
                "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
                "subjects": [{"kind": "ServiceAccount", "name": "deployer", "namespace": namespace}],
            }),
        );
        tenant
    }

    pub fn cluster(&self) -> &Cluster {
        &self.stage.plane.cluster
    }

    pub fn object(&self, version: &str, kind: &str, name: &str, fields: &Json) -> Json {
        let mut object = json!({"apiVersion": version, "kind": kind, "metadata": {"name": name, "namespace": self.namespace, "labels": self.stage.labels()}});
        merge(&mut object, fields);
        object
    }

    #[track_caller]
    pub fn apply(&self, version: &str, kind: &str, name: &str, fields: &Json) -> Json {
        self.cluster()
            .apply(&self.object(version, kind, name, fields))
    }

    pub fn get(&self, kind: &str, name: &str) -> Option<Json> {
        self.cluster().get(kind, &self.namespace, name)
    }

    #[track_caller]
    pub fn patch(&self, kind: &str, name: &str, patch: &Json) -> Json {
        self.cluster()
            .patch(kind, &self.namespace, name, patch)
            .unwrap()
    }

    pub fn delete(&self, kind: &str, name: &str) {
        self.cluster().delete(kind, &self.namespace, name);
    }

    /// Creates a Secret, or replaces all its entries.
    pub fn set_secret(&self, name: &str, entries: &Json) {
        let encoded = entries
            .as_object()
            .unwrap()
            .iter()
            .map(|(key, text)| (key.clone(), BASE64_STANDARD.encode(text.as_str().unwrap())));
        self.apply(
            "v1",
            "Secret",
            name,
            &json!({"data": encoded.collect::<Json>()}),
        );
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        write_file(&self.folder.join(path), content);
    }

    pub fn read(&self, path: &str) -> String {
        std::fs::read_to_string(self.folder.join(path)).unwrap()
    }

    /// Writes a file encrypted by the real sops for this tenant's age key.
    pub fn write_encrypted(&self, path: &str, yaml: &str) {
        self.write(path, self.key.encrypt(yaml));
    }

    /// Creates a source of any kind if need be, and gives it an artifact.
    pub fn publish(&self, kind: &str, name: &str, revision: &str, content: Vec<u8>) {
        let source = self.apply(
            "source.toolkit.fluxcd.io/v1",
            kind,
            name,
            &json!({"spec": source_spec(kind)}),
        );
        set_artifact(
            self.cluster(),
            &source,
            &self.stage.artifacts.serve(revision, content),
            &json!({}),
        );
    }

    /// Makes the working copy the GitRepository's artifact, and builds no chart.
    pub fn commit(&self) {
        self.commit_as(SHOP);
    }

    /// The same, for the GitRepository of this name.
    pub fn commit_as(&self, source: &str) {
        let commit = match self.folder.join(".git").exists() {
            true => crate::repositories::git::commit_all(&self.folder),
            false => sha256(unique("commit").as_bytes())[..40].to_owned(),
        };
        self.publish(
            "GitRepository",
            source,
            &format!("main@sha1:{commit}"),
            archive_folder(&self.folder),
        );
        *self.commit.lock() = commit;
    }

    /// Commits, and builds every HelmChart of the namespace.
    pub fn push(&self) {
        self.commit();
        self.cluster()
            .list("HelmChart", &self.namespace)
            .iter()
            .for_each(|chart| self.build(chart));
    }

    pub fn push_password(&self, password: &str) {
        self.write_encrypted(SECRETS, &with_password(password));
        self.push();
    }

    /// As source-controller: a new artifact only for a new version, which under `Revision` has the
    /// commit in it.
    pub fn build(&self, chart: &Json) {
        let (mut folder, commit) = (
            self.folder.join(chart["spec"]["chart"].as_str().unwrap()),
            self.commit.lock().clone(),
        );
        let fields =
            parse_yaml(&std::fs::read_to_string(folder.join("Chart.yaml")).unwrap()).remove(0);
        let mut version = fields["version"].as_str().unwrap().to_owned();
        if chart["spec"]["reconcileStrategy"] == "Revision" {
            version = format!("{version}+{}", &commit[..12]);
        }
        if let Some(listed) = chart["spec"]["valuesFiles"]
            .as_array()
            .filter(|listed| !listed.is_empty())
        {
            let separator = if version.contains('+') { '.' } else { '+' };
            version = format!("{version}{separator}{}", chart["metadata"]["generation"]);
            let (mut defaults, copy) = (json!({}), scratch("chart"));
            listed.iter().for_each(|path| {
                merge(
                    &mut defaults,
                    &parse_yaml(&self.read(path.as_str().unwrap()))[0],
                )
            });
            copy_folder(&folder, &copy);
            write_file(&copy.join("values.yaml"), defaults.to_string());
            folder = copy;
        }
        let artifact = match &chart["status"]["artifact"] {
            known if known["revision"] == version => known.clone(),
            _ => self
                .stage
                .artifacts
                .serve(&version, package_chart(&folder, &version)),
        };
        let observed = json!({
            "observedSourceArtifactRevision": format!("main@sha1:{commit}"),
            "observedChartName": fields["name"],
            "conditions": built(&version),
        });
        let chart = self.object(
            "source.toolkit.fluxcd.io/v1",
            "HelmChart",
            "",
            &json!({"metadata": chart["metadata"]}),
        );
        set_artifact(self.cluster(), &chart, &artifact, &observed);
    }

    /// A HelmRelease of the example chart that lists [`SECRETS`]. `changes` is merged into its
    /// spec; null removes.
    pub fn release_manifest(&self, name: &str, changes: &Json) -> Json {
        let mut spec = json!({
            "interval": "1h",
            "serviceAccountName": "deployer",
            "chart": {
                "metadata": {"labels": self.stage.labels()},
                "spec": {"chart": "./charts/shop", "reconcileStrategy": "Revision", "sourceRef": {"kind": "GitRepository", "name": SHOP}},
            },
            "valuesFilesEncrypted": ["secrets.enc.yaml"],
            "decryption": {"provider": "sops", "secretRef": {"name": "sops-keys"}},
        });
        merge(&mut spec, changes);
        self.object(
            "helm.toolkit.fluxcd.io/v2",
            "HelmRelease",
            name,
            &json!({"spec": spec}),
        )
    }

    #[track_caller]
    pub fn apply_release(&self, name: &str, changes: &Json) -> Json {
        self.cluster().apply(&self.release_manifest(name, changes))
    }

    pub fn chart_name(&self, release: &str) -> String {
        format!("{}-{release}", self.namespace)
    }

    /// The HelmChart of a release. In `flux` delivery we create it, as helm-controller would.
    pub fn helm_chart(&self, release: &Json) -> Json {
        let name = self.chart_name(release["metadata"]["name"].as_str().unwrap());
        if self.stage.delivery == "flux" {
            let mut spec = release["spec"]["chart"]["spec"].clone();
            spec["interval"] = "1h".into();
            self.apply(
                "source.toolkit.fluxcd.io/v1",
                "HelmChart",
                &name,
                &json!({"spec": spec}),
            );
        }
        eventually("the HelmChart", || {
            self.get("HelmChart", &name).ok_or_else(|| "none".into())
        })
    }

    /// Changes chart and secret together, so that [`Self::mixed_pairs`] can tell which belong to
    /// each other. `encrypt` turns a password into the file.
    pub fn write_pair(&self, number: u64, encrypt: impl Fn(&str) -> String) {
        self.write(
            "charts/shop/Chart.yaml",
            format!("apiVersion: v2\nname: shop\nversion: 1.0.0\nappVersion: '{number}'\n"),
        );
        self.write(SECRETS, encrypt(&format!("CANARY-{number}")));
    }

    /// The revisions of [`SHOP`] whose chart and password were not written together.
    pub fn mixed_pairs(&self) -> Vec<u64> {
        let is_mixed = |revision: &&Json| {
            let chart = revision["chart"]["metadata"]["appVersion"]
                .as_str()
                .unwrap();
            revision["config"]["db"]["password"] != format!("CANARY-{chart}")
        };
        self.revisions(SHOP)
            .iter()
            .filter(is_mixed)
            .map(|revision| revision["version"].as_u64().unwrap())
            .collect()
    }

    /// Commits the working copy if it never was, applies a HelmRelease and builds its chart. Does
    /// not wait.
    pub fn deploy(&self, name: &str, changes: &Json) {
        if self.commit.lock().is_empty() {
            self.commit();
        }
        self.build(&self.helm_chart(&self.apply_release(name, changes)));
    }

    /// Deploys [`SHOP`] with a password, and waits until it is delivered.
    #[track_caller]
    pub fn deploy_password(&self, password: &str, changes: &Json) {
        self.write_encrypted(SECRETS, &with_password(password));
        self.deploy(SHOP, changes);
        self.wait_for_password(SHOP, password);
    }

    pub fn release(&self, name: &str) -> Json {
        self.get("HelmRelease", name).unwrap()
    }

    /// Waits for a condition with this reason on the current generation, and returns its message.
    #[track_caller]
    pub fn wait_for(&self, name: &str, type_: &str, reason: &str) -> String {
        self.wait_for_message(name, type_, reason, "")
    }

    /// The same, for a message that contains `part`.
    #[track_caller]
    pub fn wait_for_message(&self, name: &str, type_: &str, reason: &str, part: &str) -> String {
        eventually(
            &format!("{type_} with reason {reason} and {part:?}"),
            || {
                let release = self.release(name);
                let found = condition(&release, type_);
                let is_it = found["reason"] == reason
                    && found["observedGeneration"] == release["metadata"]["generation"];
                let message = found["message"]
                    .as_str()
                    .filter(|message| is_it && message.contains(part));
                message
                    .map(str::to_owned)
                    .ok_or_else(|| release["status"]["conditions"].to_string())
            },
        )
    }

    /// The values in the Secret that the example chart installs.
    pub fn installed_values(&self, release: &str) -> Option<Json> {
        serde_json::from_str(&secret_entry(
            &self.get("Secret", &format!("{release}-db"))?,
            "values.json",
        )?)
        .ok()
    }

    /// The values in the Secret that `flux` delivery publishes.
    pub fn published_values(&self, release: &str) -> Option<Json> {
        parse_yaml(&secret_entry(
            &self.get("Secret", &format!("{release}-decrypted-values"))?,
            "values.yaml",
        )?)
        .pop()
    }

    /// Installed in `helm` delivery, published in `flux` delivery.
    pub fn delivered_values(&self, release: &str) -> Option<Json> {
        if self.stage.delivery == "helm" {
            self.installed_values(release)
        } else {
            self.published_values(release)
        }
    }

    /// Waits until `db.password` is delivered and the status says so.
    #[track_caller]
    pub fn wait_for_password(&self, name: &str, password: &str) {
        eventually(&format!("the password {password}"), || {
            let (values, release) = (
                self.delivered_values(name).unwrap_or_default(),
                self.release(name),
            );
            let found = condition(
                &release,
                if self.stage.delivery == "helm" {
                    "Ready"
                } else {
                    "ValuesDecrypted"
                },
            );
            let is_done = found["status"] == "True"
                && found["observedGeneration"] == release["metadata"]["generation"];
            // The gate is closed while the Secret is written, so an open one is for these values.
            let is_bound = self.stage.delivery == "helm" || crate::binding::is_open(&release);
            if is_done && is_bound && values["db"]["password"] == password {
                Ok(())
            } else {
                Err(format!("{values} {}", release["status"]["conditions"]))
            }
        });
    }

    /// Waits until Helm has installed `db.password`, whoever ran it, and the HelmRelease is ready.
    #[track_caller]
    pub fn wait_for_release(&self, name: &str, password: &str) {
        eventually(&format!("{name} to be released with {password}"), || {
            let values = self.installed_values(name).unwrap_or_default();
            let release = self.get("HelmRelease", name).unwrap_or_default();
            let ready = condition(&release, "Ready");
            let is_ready = ready["status"] == "True"
                && ready["observedGeneration"] == release["metadata"]["generation"];
            let is_done = is_ready && values["db"]["password"] == password;
            is_done
                .then_some(())
                .ok_or_else(|| format!("{values} {}", release["status"]["conditions"]))
        });
    }

    /// Helm's stored revisions of a release, oldest first, decoded.
    pub fn revisions(&self, release: &str) -> Vec<Json> {
        let secrets = self.cluster().list("Secret", &self.namespace);
        let stored = secrets.iter().filter(|secret| {
            secret["metadata"]["labels"]["owner"] == "helm"
                && secret["metadata"]["labels"]["name"] == release
        });
        let mut revisions: Vec<Json> = stored.map(decode_revision).collect();
        revisions.sort_by_key(|revision| revision["version"].as_i64());
        revisions
    }

    pub fn revision(&self, release: &str, version: u64) -> Option<Json> {
        self.get(
            "Secret",
            &format!("sh.helm.release.v1.{release}.v{version}"),
        )
        .as_ref()
        .map(decode_revision)
    }

    pub fn revision_states(&self, release: &str) -> Vec<String> {
        self.revisions(release)
            .iter()
            .map(|revision| revision["info"]["status"].as_str().unwrap().to_owned())
            .collect()
    }

    /// Waits for an Event with this reason, and returns the messages of all such.
    #[track_caller]
    pub fn wait_for_event(&self, reason: &str) -> String {
        eventually(&format!("an Event with reason {reason}"), || {
            let events = self.cluster().list("Event", &self.namespace);
            let messages: Vec<&str> = events
                .iter()
                .filter(|event| event["reason"] == reason)
                .filter_map(|event| event["message"].as_str())
                .collect();
            if messages.is_empty() {
                Err("none".into())
            } else {
                Ok(messages.join("\n"))
            }
        })
    }

    /// The reasons of the warnings that we have sent in this namespace, in order.
    pub fn warnings(&self) -> Vec<String> {
        let mut events = self.cluster().list("Event", &self.namespace);
        events.retain(|event| {
            event["type"] == "Warning" && event["source"]["component"] == "flux-sops"
        });
        events.sort_by_key(|event| {
            event["metadata"]["resourceVersion"]
                .as_str()
                .unwrap()
                .parse::<u64>()
                .unwrap()
        });
        events
            .iter()
            .map(|event| event["reason"].as_str().unwrap().to_owned())
            .collect()
    }

    /// Requests a reconcile as the flux CLI does, and waits until the controller has made it.
    pub fn reconcile(&self, controller: &crate::controller::Controller, name: &str) {
        let request = json!({"reconcile.fluxcd.io/requestedAt": unique("request")});
        let requested = self.patch(
            "HelmRelease",
            name,
            &json!({"metadata": {"annotations": request}}),
        );
        wait_until("the reconciliation", || {
            controller.has_reconciled(&requested)
        });
    }
}
