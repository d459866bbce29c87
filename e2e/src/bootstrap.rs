//! A cluster of its own as `flux bootstrap` leaves it, with Flux's real controllers and without us.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::kubernetes::cluster::{Cluster, condition};
use crate::kubernetes::control_plane::{ControlPlane, RUNTIME_NAMESPACE, flux_crds};
use crate::process::{Process, scratch, write_file};
use crate::repositories::git::{commit_all, git, serve_git};
use crate::stand_ins::server::Server;
use crate::world::World;
use crate::{Json, eventually, flux, json};

pub const FLUX_SYSTEM: &str = "flux-system";
/// The folder that Flux syncs.
pub const CLUSTER: &str = "clusters/prod";

pub struct Bootstrapped {
    _flux: [Process; 3],
    pub world: World,
    /// A clone of the repository. `git push` reaches what Flux reads.
    pub clone: PathBuf,
    _git: Server,
}

impl Bootstrapped {
    /// `mutating` turns on MutatingAdmissionPolicy.
    pub fn start(mutating: bool) -> Self {
        Self::with_components(mutating, &flux_crds())
    }

    /// As `flux install` leaves it: Flux syncs the repository, but its CRDs are not in Git.
    pub fn start_installed(mutating: bool) -> Self {
        Self::with_components(mutating, &[])
    }

    fn with_components(mutating: bool, components: &[Json]) -> Self {
        let plane = Arc::new(ControlPlane::start_bare(mutating));
        plane.install_flux_crds();
        let cluster = plane.cluster.clone();
        cluster.create_namespace(FLUX_SYSTEM);
        cluster.apply(&helm_controller_deployment());
        // A `World` needs this account. The controller later gets the one that is installed.
        cluster.create_namespace(RUNTIME_NAMESPACE);
        let metadata = json!({"name": "flux", "namespace": RUNTIME_NAMESPACE});
        cluster.apply(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}));
        let world = World::unsharded(plane, "flux");
        let flux = [
            flux::start_source_controller(&world.stage),
            flux::start_kustomize_controller(&world.stage),
            flux::start_helm_controller(&world.stage),
        ];

        let origin = empty_origin();
        let server = serve_git(origin.clone());
        let clone = sync_repository(&cluster, &origin, &server.url, components);
        let bootstrapped = Self {
            _flux: flux,
            world,
            clone,
            _git: server,
        };
        bootstrapped.wait_for_kustomization(FLUX_SYSTEM, "True");
        bootstrapped
    }

    pub fn cluster(&self) -> &Cluster {
        self.world.cluster()
    }

    /// Waits until a Kustomization's `Ready` has this status, and returns the condition.
    #[track_caller]
    pub fn wait_for_kustomization(&self, name: &str, status: &str) -> Json {
        eventually(
            &format!("the Kustomization {name} to have Ready={status}"),
            || {
                let kustomization = self
                    .cluster()
                    .get("Kustomization", FLUX_SYSTEM, name)
                    .unwrap_or_default();
                let ready = condition(&kustomization, "Ready");
                if ready["status"] == status {
                    Ok(ready.clone())
                } else {
                    Err(ready.to_string())
                }
            },
        )
    }

    /// Our Deployment, if it is installed.
    pub fn deployment(&self) -> Option<Json> {
        self.cluster()
            .request("GET", &deployment_path("flux-sops"), &Json::Null)
            .ok()
    }

    /// Stands in for the kubelet: starts the controller once its Deployment is there.
    pub fn run_our_deployment(&mut self) {
        if self.world.controller.has_run() || self.deployment().is_none() {
            return;
        }
        self.world.controller.kubeconfig = self.cluster().kubeconfig_for(FLUX_SYSTEM, "flux-sops");
        self.world.controller.start();
        self.report_replicas("flux-sops", 2, "NewReplicaSetAvailable");
    }

    /// Writes a Deployment's status, as kube-controller-manager would. `progress` is the reason of
    /// its condition `Progressing`.
    pub fn report_replicas(&self, name: &str, available: u32, progress: &str) {
        let path = deployment_path(name);
        let mut deployment = self.cluster().request("GET", &path, &Json::Null).unwrap();
        deployment["status"] = json!({
            "observedGeneration": deployment["metadata"]["generation"],
            "replicas": 2,
            "updatedReplicas": 2,
            "readyReplicas": available,
            "availableReplicas": available,
            "conditions": [{"type": "Progressing", "status": "True", "reason": progress}],
        });
        self.cluster()
            .request("PUT", &format!("{path}/status"), &deployment)
            .unwrap();
    }
}

/// A new bare repository.
pub fn empty_origin() -> PathBuf {
    let origin = scratch("origin");
    git(
        &origin,
        &["init", "--quiet", "--bare", "--initial-branch=main"],
    );
    origin
}

/// Pushes the folder that Flux syncs to an empty repository, and has Flux sync it from `git_server`.
/// Returns a clone.
pub fn sync_repository(
    cluster: &Cluster,
    origin: &Path,
    git_server: &str,
    components: &[Json],
) -> PathBuf {
    let sync = sync_objects(git_server);
    let clone = scratch("clone");
    let folder = clone.join(CLUSTER).join(FLUX_SYSTEM);
    write_file(&folder.join("gotk-components.yaml"), documents(components));
    write_file(&folder.join("gotk-sync.yaml"), documents(&sync));
    write_file(
        &folder.join("kustomization.yaml"),
        "resources: [gotk-components.yaml, gotk-sync.yaml]\n",
    );
    commit_all(&clone);
    git(
        &clone,
        &["remote", "add", "origin", origin.to_str().unwrap()],
    );
    git(
        &clone,
        &["push", "--quiet", "--set-upstream", "origin", "main"],
    );
    for object in &sync {
        cluster.apply(object);
    }
    clone
}

fn deployment_path(name: &str) -> String {
    format!("/apis/apps/v1/namespaces/{FLUX_SYSTEM}/deployments/{name}")
}

/// `doctor` looks for it. Nothing runs it.
fn helm_controller_deployment() -> Json {
    let labels = json!({"app.kubernetes.io/part-of": "flux"});
    let container = json!({"name": "manager", "image": "helm-controller:v1.6.2"});
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "helm-controller", "namespace": FLUX_SYSTEM, "labels": labels},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}},
        },
    })
}

fn sync_objects(git_server: &str) -> [Json; 2] {
    let metadata = json!({"name": FLUX_SYSTEM, "namespace": FLUX_SYSTEM});
    let source = json!({"interval": "2s", "url": format!("{git_server}/fleet.git"), "ref": {"branch": "main"}});
    let source_ref = json!({"kind": "GitRepository", "name": FLUX_SYSTEM});
    let sync = json!({"interval": "10m", "path": format!("./{CLUSTER}"), "prune": true, "sourceRef": source_ref});
    [
        json!({"apiVersion": "source.toolkit.fluxcd.io/v1", "kind": "GitRepository", "metadata": metadata, "spec": source}),
        json!({"apiVersion": "kustomize.toolkit.fluxcd.io/v1", "kind": "Kustomization", "metadata": metadata, "spec": sync}),
    ]
}

fn documents(objects: &[Json]) -> String {
    objects
        .iter()
        .map(|object| format!("---\n{object}\n"))
        .collect()
}
