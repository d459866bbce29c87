//! Real Argo CD: its repo-server, its application controller, Redis, and a cmp-server for each of
//! our plugins. One program holds them all.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Once;

use e2e::kubernetes::cluster::{Cluster, object_path};
use e2e::kubernetes::control_plane::ControlPlane;
use e2e::process::{Process, command, flux_sops, free_port, run, scratch, unique};
use e2e::repositories::git::commit_all;
use e2e::stand_ins::server::request;
use e2e::{Json, eventually, json, merge, repository, wait_until};

use crate::support::Environment;

const API_VERSION: &str = "argoproj.io/v1alpha1";

pub struct ArgoCd {
    cluster: Cluster,
    /// Argo CD's own, the destination, and the name of its one Application.
    pub namespace: String,
    sockets: PathBuf,
    _programs: [Process; 3],
}

/// A cmp-server. It leaves no socket behind, as after SIGTERM.
pub struct Sidecar {
    socket: PathBuf,
    _process: Process,
}

impl Drop for Sidecar {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.socket);
    }
}

/// A folder with only these programs, under these names.
fn path_with(programs: &[(&str, PathBuf)]) -> PathBuf {
    let folder = scratch("bin");
    for (name, program) in programs {
        symlink(program, folder.join(name)).unwrap();
    }
    folder
}

fn which(program: &str) -> PathBuf {
    let found = run(command("sh").args(["-c", r#"command -v "$1""#, "sh", program]));
    found.trim().into()
}

fn program(name: &str, sockets: &Path) -> Command {
    let mut argocd = command(which("argocd"));
    argocd
        .env("ARGOCD_BINARY_NAME", name)
        .env("ARGOCD_GPG_ENABLED", "false")
        .env("ARGOCD_PLUGINSOCKFILEPATH", sockets)
        .env("TMPDIR", scratch("tmp"));
    argocd
}

fn start(program: &mut Command) -> Process {
    Process::start(program, &scratch("argocd").join("log"))
}

/// Argo CD needs no schema in them.
fn install_crds(cluster: &Cluster) {
    for kind in ["Application", "AppProject"] {
        let plural = format!("{}s", kind.to_lowercase());
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        cluster.apply(&json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.argoproj.io")},
            "spec": {
                "group": "argoproj.io",
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": plural},
                "versions": [{"name": "v1alpha1", "served": true, "storage": true, "schema": schema}],
            },
        }));
        eventually("a CRD", || {
            cluster.request("GET", &format!("/apis/{API_VERSION}/{plural}"), &Json::Null)
        });
    }
}

fn configure(cluster: &Cluster, namespace: &str) {
    let metadata = |name: &str| json!({"name": name, "namespace": namespace, "labels": {"app.kubernetes.io/part-of": "argocd"}});
    let anywhere =
        json!({"sourceRepos": ["*"], "destinations": [{"server": "*", "namespace": "*"}]});
    cluster.create_namespace(namespace);
    for object in [
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata("argocd-cm")}),
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata("argocd-secret"), "stringData": {"server.secretkey": "test"}}),
        json!({"apiVersion": API_VERSION, "kind": "AppProject", "metadata": metadata("default"), "spec": anywhere}),
    ] {
        cluster.apply(&object);
    }
}

impl ArgoCd {
    /// With no sidecar. `flags` are the repo-server's.
    pub fn start(flags: &[&str]) -> Self {
        static CRDS: Once = Once::new();
        let cluster = ControlPlane::shared().cluster.clone();
        let (namespace, sockets) = (unique("argo"), scratch("sockets"));
        CRDS.call_once(|| install_crds(&cluster));
        configure(&cluster, &namespace);

        let [redis_port, repo_port, health_port] = [free_port(), free_port(), free_port()];
        let redis_flag = format!("--redis=127.0.0.1:{redis_port}");
        let mut redis = command("redis-server");
        redis.args([
            "--bind",
            "127.0.0.1",
            "--save",
            "",
            "--port",
            &redis_port.to_string(),
        ]);

        // Argo CD's image has Helm 3.
        let helm_3 = path_with(&[("helm", std::env::var_os("FLUX_SOPS_HELM3").unwrap().into())]);
        let mut repo_server = program("argocd-repo-server", &sockets);
        repo_server
            .env(
                "PATH",
                format!("{}:{}", helm_3.display(), std::env::var("PATH").unwrap()),
            )
            .args([
                "--address=127.0.0.1",
                "--metrics-address=127.0.0.1",
                "--disable-tls",
                &redis_flag,
            ])
            .arg(format!("--port={repo_port}"))
            .arg(format!("--metrics-port={health_port}"))
            .args(flags);

        // Its metrics have no flag for an address, which is why this suite has a network of its own.
        let mut controller = program("argocd-application-controller", &sockets);
        controller
            .env("ARGOCD_FAKE_IN_CLUSTER", "true")
            .env("KUBECONFIG", &cluster.kubeconfig)
            .args([
                "--namespace",
                &namespace,
                "--repo-server-plaintext",
                &redis_flag,
            ])
            .arg(format!("--repo-server=127.0.0.1:{repo_port}"))
            .arg(format!("--metrics-port={}", free_port()));

        let (redis, repo_server) = (start(&mut redis), start(&mut repo_server));
        wait_until("Redis", || {
            std::net::TcpStream::connect(("127.0.0.1", redis_port)).is_ok()
        });
        // The full check calls the server's own gRPC port.
        let health = format!("http://127.0.0.1:{health_port}/healthz?full=true");
        eventually("the repo-server", || {
            let reply = request("GET", &health, &[], None);
            reply
                .filter(|(status, _)| *status == 200)
                .ok_or_else(|| repo_server.log())
        });
        Self {
            _programs: [start(&mut controller), repo_server, redis],
            cluster,
            namespace,
            sockets,
        }
    }

    /// `plugin` is the name in a `plugin.yaml` of deploy/argocd. It gets only the image's programs.
    pub fn start_sidecar(&self, plugin: &str, environment: &Environment) -> Sidecar {
        let folder = plugin.strip_prefix("flux-sops-").unwrap_or_default();
        let programs = [
            ("flux-sops", flux_sops()),
            ("helm", which("helm")),
            ("kustomize", which("kustomize")),
        ];
        let mut server = program("argocd-cmp-server", &self.sockets);
        server
            .arg("--config-dir-path")
            .arg(repository("deploy/argocd").join(folder))
            .env("PATH", path_with(&programs))
            .envs(environment.iter().copied());
        let (process, socket) = (
            start(&mut server),
            self.sockets.join(format!("{plugin}.sock")),
        );
        eventually("the sidecar", || {
            socket.exists().then_some(()).ok_or_else(|| process.log())
        });
        Sidecar {
            socket,
            _process: process,
        }
    }

    /// A refresh follows each sync. If it lost the socket midway, it would block the repository
    /// for a minute, so it has to finish first.
    pub fn stop_sidecar(&self, sidecar: Sidecar) {
        const REFRESH: &str = "argocd.argoproj.io/refresh";
        let name = &self.namespace;
        let path = format!("/apis/{API_VERSION}/namespaces/{name}/applications/{name}");
        let request = json!({"metadata": {"annotations": {REFRESH: "normal"}}});
        self.cluster.request("PATCH", &path, &request).unwrap();
        wait_until("the refresh", || {
            let application = self.cluster.request("GET", &path, &Json::Null).unwrap();
            application["metadata"]["annotations"][REFRESH].is_null()
        });
        drop(sidecar);
    }

    /// Commits a repository, and syncs its folder `apps/shop` with pruning. `changes` is merged into
    /// the Application. The error is Argo CD's message.
    pub fn sync(&self, root: &Path, changes: &Json) -> Result<(), String> {
        // Manifests are cached by commit.
        let commit = commit_all(root);
        let mut application = json!({
            "apiVersion": API_VERSION,
            "kind": "Application",
            "metadata": {"name": self.namespace, "namespace": self.namespace},
            "spec": {
                "project": "default",
                "source": {"repoURL": format!("file://{}", root.display()), "path": "apps/shop", "targetRevision": commit},
                "destination": {"server": "https://kubernetes.default.svc", "namespace": self.namespace},
            },
            // No garbage collector runs that would end a deletion in the foreground.
            "operation": {"sync": {"prune": true, "revision": commit, "syncOptions": ["PrunePropagationPolicy=background"]}},
        });
        merge(&mut application, changes);
        self.cluster.apply(&application);
        let state = eventually("the sync", || {
            let now = self
                .cluster
                .request("GET", &object_path(&application), &Json::Null)?;
            let state = &now["status"]["operationState"];
            let has_ended = state["operation"]["sync"]["revision"] == commit
                && !state["finishedAt"].is_null()
                && now["operation"].is_null();
            has_ended
                .then(|| state.clone())
                .ok_or_else(|| now["status"].to_string())
        });
        match state["phase"].as_str() {
            Some("Succeeded") => Ok(()),
            _ => Err(state["message"].as_str().unwrap().to_owned()),
        }
    }

    /// The ConfigMaps, Secrets and Services that Argo CD has deployed.
    pub fn live_objects(&self) -> Vec<Json> {
        let kinds = ["ConfigMap", "Secret", "Service"];
        let all = kinds
            .iter()
            .flat_map(|kind| self.cluster.list(kind, &self.namespace));
        all.filter(|object| {
            object["metadata"]["annotations"]["argocd.argoproj.io/tracking-id"].is_string()
        })
        .collect()
    }
}
