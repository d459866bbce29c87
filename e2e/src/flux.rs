//! Flux's real controllers, when environment variables give their paths, and real repositories for
//! them to read.

use std::path::{Path, PathBuf};
use std::process::Command;

use axum::Router;
use axum::http::{StatusCode, Uri};

use crate::kubernetes::cluster::condition;
use crate::kubernetes::control_plane::{RUNTIME_NAMESPACE, flux_crds};
use crate::process::{Process, command, free_port, run, scratch, write_file};
use crate::repositories::git::{commit_all, serve_git};
use crate::stage::{LOCKDOWN_FLAGS, Stage};
use crate::stand_ins::server::{Server, request};
use crate::stand_ins::sources::sha256;
use crate::tenant::{SHOP, Tenant};
use crate::{Json, eventually, json};

/// The name of a tenant's Kustomization, and of the folder that it applies.
pub const APPS: &str = "apps";

pub const SOURCE_CONTROLLER: &str = "FLUX_SOURCE_CONTROLLER";
pub const HELM_CONTROLLER: &str = "FLUX_HELM_CONTROLLER";
pub const KUSTOMIZE_CONTROLLER: &str = "FLUX_KUSTOMIZE_CONTROLLER";

/// Why the real controllers cannot run, if they cannot.
pub fn missing() -> Option<String> {
    let variables = [SOURCE_CONTROLLER, KUSTOMIZE_CONTROLLER, HELM_CONTROLLER];
    let is_given = variables
        .iter()
        .all(|name| std::env::var_os(name).is_some());
    (!is_given).then(|| format!("set {}", variables.join(", ")))
}

/// Whether the real controllers can run, and are of an earlier Flux. Their CRDs tell.
pub fn is_before_2_10() -> bool {
    let chart_kind =
        "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/chart/properties/kind";
    missing().is_none()
        && flux_crds()
            .iter()
            .all(|crd| crd.pointer(chart_kind).is_none())
}

/// Why those of Flux 2.10 or later cannot run, if they cannot.
pub fn missing_2_10() -> Option<String> {
    missing().or_else(|| is_before_2_10().then(|| "it needs Flux 2.10".to_owned()))
}

/// One of Flux's controllers, for the scenario's shard only.
pub fn start_controller(stage: &Stage, variable: &str, arguments: &[String]) -> Process {
    let program = std::env::var_os(variable).unwrap();
    let mut controller = stage.plane.cluster.command(program);
    controller.arg(stage.selector_flag()).args(arguments);
    if stage.is_locked_down && variable != SOURCE_CONTROLLER {
        controller.args(LOCKDOWN_FLAGS);
    }
    start_on_loopback(controller.env("RUNTIME_NAMESPACE", RUNTIME_NAMESPACE))
}

/// Starts one of Flux's controllers, and waits until it is ready.
pub fn start_on_loopback(controller: &mut Command) -> Process {
    let (folder, health) = (scratch("flux"), format!("127.0.0.1:{}", free_port()));
    controller
        .args([
            "--metrics-addr=0",
            "--min-retry-delay=50ms",
            "--max-retry-delay=2s",
        ])
        .arg(format!("--health-addr={health}"))
        .env("TMPDIR", &folder);
    let process = Process::start(controller, &folder.join("log"));
    eventually("a controller of Flux's", || {
        request("GET", &format!("http://{health}/readyz"), &[], None).ok_or_else(|| process.log())
    });
    process
}

pub fn start_source_controller(stage: &Stage) -> Process {
    let address = format!("127.0.0.1:{}", free_port());
    let storage = format!("--storage-path={}", scratch("storage").display());
    start_controller(
        stage,
        SOURCE_CONTROLLER,
        &[
            storage,
            format!("--storage-addr={address}"),
            format!("--storage-adv-addr={address}"),
            "--requeue-dependency=1s".into(),
        ],
    )
}

pub fn start_helm_controller(stage: &Stage) -> Process {
    start_controller(
        stage,
        HELM_CONTROLLER,
        &[
            "--requeue-dependency=1s",
            "--feature-gates=ExternalArtifact=true",
            "--http-retry=0",
        ]
        .map(String::from),
    )
}

pub fn start_kustomize_controller(stage: &Stage) -> Process {
    start_controller(
        stage,
        KUSTOMIZE_CONTROLLER,
        &["--requeue-dependency=1s", "--http-retry=0"].map(String::from),
    )
}

/// Serves a folder's files: enough for a Helm repository, and for the reading side of an OCI
/// registry.
pub fn serve_folder(folder: PathBuf) -> Server {
    Server::start(Router::new().fallback(move |uri: Uri| async move {
        let content = if uri.path() == "/v2/" {
            Ok(Vec::new())
        } else {
            std::fs::read(folder.join(&uri.path()[1..]))
        };
        let content = content.map_err(|_| StatusCode::NOT_FOUND)?;
        let digest = format!("sha256:{}", sha256(&content));
        let kind = if uri.path().contains("/manifests/") {
            "application/vnd.oci.image.manifest.v1+json"
        } else {
            "application/octet-stream"
        };
        Ok::<_, StatusCode>((
            [
                ("content-type", kind.to_owned()),
                ("docker-content-digest", digest),
            ],
            content,
        ))
    }))
}

/// Puts a chart where a Helm repository and an OCI registry that serve `folder` have it.
pub fn upload(folder: &Path, url: &str, version: &str, chart: &[u8]) {
    write_file(&folder.join(format!("shop-{version}.tgz")), chart);
    run(command("helm")
        .args(["repo", "index", "--url", url])
        .arg(folder));
    let blob = |kind: &str, content: &[u8]| {
        let digest = format!("sha256:{}", sha256(content));
        write_file(&folder.join("v2/shop/blobs").join(&digest), content);
        json!({"mediaType": format!("application/vnd.cncf.helm.{kind}"), "digest": digest, "size": content.len()})
    };
    let manifest = json!({
        "schemaVersion": 2,
        "config": blob("config.v1+json", json!({"name": SHOP, "version": version}).to_string().as_bytes()),
        "layers": [blob("chart.content.v1.tar+gzip", chart)],
    })
    .to_string();
    let tags = folder.join("v2/shop/tags/list");
    let mut listed: Json = std::fs::read(&tags).map_or(json!({"tags": []}), |json| {
        serde_json::from_slice(&json).unwrap()
    });
    listed["tags"].as_array_mut().unwrap().push(version.into());
    write_file(&tags, listed.to_string());
    for reference in [
        "latest".to_owned(),
        version.to_owned(),
        format!("sha256:{}", sha256(manifest.as_bytes())),
    ] {
        write_file(&folder.join("v2/shop/manifests").join(reference), &manifest);
    }
}

impl Tenant {
    /// Commits the working copy, serves it, and points a GitRepository at it for the real
    /// source-controller.
    pub fn serve_repository(&self) -> Server {
        commit_all(&self.folder);
        let server = serve_git(self.folder.clone());
        let spec = json!({"interval": "1h", "url": format!("{}/shop.git", server.url), "ref": {"branch": "main"}});
        self.apply(
            "source.toolkit.fluxcd.io/v1",
            "GitRepository",
            SHOP,
            &json!({"spec": spec}),
        );
        server
    }

    /// A Kustomization, [`APPS`], that applies the folder of that name. `changes` is merged into
    /// its spec.
    pub fn apply_kustomization(&self, changes: &Json) -> Json {
        let source = json!({"kind": "GitRepository", "name": SHOP});
        let mut spec = json!({"interval": "1h", "timeout": "10m", "path": APPS, "prune": true, "sourceRef": source});
        crate::merge(&mut spec, changes);
        self.apply(
            "kustomize.toolkit.fluxcd.io/v1",
            "Kustomization",
            APPS,
            &json!({"spec": spec}),
        )
    }

    /// Waits until the Kustomization's attempt at a commit has ended with this reason, and `part`
    /// in its message.
    #[track_caller]
    pub fn wait_for_kustomization(&self, commit: &str, reason: &str, part: &str) {
        eventually(
            &format!("the Kustomization to end in {reason} and {part:?}"),
            || {
                let kustomization = self.get("Kustomization", APPS).unwrap();
                let ready = condition(&kustomization, "Ready");
                let is_it = kustomization["status"]["lastAttemptedRevision"]
                    == format!("main@sha1:{commit}")
                    && ready["reason"] == reason
                    && ready["message"]
                        .as_str()
                        .is_some_and(|message| message.contains(part));
                is_it
                    .then_some(())
                    .ok_or_else(|| kustomization["status"]["conditions"].to_string())
            },
        );
    }

    /// What a webhook does.
    pub fn notify(&self, kind: &str, name: &str) {
        self.patch(
            kind,
            name,
            &json!({"metadata": {"annotations": {"reconcile.fluxcd.io/requestedAt": crate::process::unique("push")}}}),
        );
    }

    /// Commits, tells source-controller, and returns the commit.
    pub fn git_push(&self) -> String {
        let commit = commit_all(&self.folder);
        self.notify("GitRepository", SHOP);
        commit
    }
}
