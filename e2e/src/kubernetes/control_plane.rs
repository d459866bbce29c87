//! Real etcd and kube-apiserver on loopback, with Flux's real CRDs and our chart's RBAC and
//! policies.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, LazyLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;

use crate::kubernetes::cluster::{Cluster, condition, object_path};
use crate::process::{
    Process, command, files_under, flux_sops, free_port, run, scratch, write_file,
};
use crate::{Json, eventually, json, parse_yaml, repository, wait_until};

/// Where the chart's service accounts are, and the controllers' `RUNTIME_NAMESPACE`.
pub const RUNTIME_NAMESPACE: &str = "flux-sops-e2e";
/// The ConfigMap that the chart's RBAC lets the controllers read as `--sops-vault-configmap`.
pub const VAULT_CONFIG_MAP: &str = "vault-instances";

pub struct ControlPlane {
    pub cluster: Cluster,
    /// `None` for a cluster that we did not start.
    local: Option<Local>,
}

struct Local {
    folder: PathBuf,
    api_flags: Vec<String>,
    api_server: Mutex<Option<Process>>,
    etcd: Mutex<(Command, Option<Process>)>,
}

/// Flux's own CRDs: from `FLUX_SOPS_FLUX_CRDS`, a folder that matches the controllers under test,
/// or the flux CLI's.
pub fn flux_crds() -> Vec<Json> {
    static CRDS: LazyLock<Vec<Json>> = LazyLock::new(|| {
        let manifests = match std::env::var_os("FLUX_SOPS_FLUX_CRDS") {
            Some(folder) => files_under(folder.as_ref())
                .iter()
                .flat_map(|(_, text)| parse_yaml(str::from_utf8(text).unwrap()))
                .collect(),
            None => parse_yaml(&run(command("flux").args([
                "install",
                "--export",
                "--components=source-controller,helm-controller,kustomize-controller",
            ]))),
        };
        manifests
            .into_iter()
            .filter(|manifest| manifest["kind"] == "CustomResourceDefinition")
            .collect()
    });
    CRDS.clone()
}

impl ControlPlane {
    /// The one that most scenarios share. It is an existing cluster only if both
    /// `FLUX_SOPS_KUBECONFIG` and `FLUX_SOPS_CONTEXT` name one; the user's current context is never
    /// used.
    pub fn shared() -> Arc<Self> {
        static SHARED: LazyLock<Arc<ControlPlane>> = LazyLock::new(|| {
            match ["FLUX_SOPS_KUBECONFIG", "FLUX_SOPS_CONTEXT"].map(|name| std::env::var(name).ok())
            {
                [None, None] => ControlPlane::start(true),
                [Some(kubeconfig), Some(context)] => ControlPlane::existing(&kubeconfig, &context),
                _ => panic!(
                    "to use an existing cluster, set both FLUX_SOPS_KUBECONFIG and FLUX_SOPS_CONTEXT"
                ),
            }
        });
        SHARED.clone()
    }

    /// One without MutatingAdmissionPolicy, for the scenarios that need that.
    pub fn shared_without_mutation() -> Arc<Self> {
        static SHARED: LazyLock<Arc<ControlPlane>> = LazyLock::new(|| ControlPlane::start(false));
        SHARED.clone()
    }

    /// One whose HelmRelease CRD is as Flux ships it.
    pub fn shared_unpatched() -> Arc<Self> {
        static SHARED: LazyLock<Arc<ControlPlane>> = LazyLock::new(|| {
            let plane = ControlPlane::start_bare(false);
            plane.install_flux_crds();
            plane.install_manifests(
                [plane.chart_manifests("flux"), plane.chart_manifests("helm")].concat(),
                true,
            );
            Arc::new(plane)
        });
        SHARED.clone()
    }

    fn existing(kubeconfig: &str, context: &str) -> Arc<Self> {
        let file = scratch("kubeconfig").join("config");
        let view = [
            "config",
            "view",
            "--minify",
            "--flatten",
            "--output=json",
            "--kubeconfig",
            kubeconfig,
            "--context",
            context,
        ];
        write_file(&file, run(command("kubectl").args(view)));
        let plane = Self {
            cluster: Cluster::connect(&file),
            local: None,
        };
        plane.install();
        Arc::new(plane)
    }

    /// A control plane of its own, set up. `mutating` turns on MutatingAdmissionPolicy.
    pub fn start(mutating: bool) -> Arc<Self> {
        let plane = Self::start_bare(mutating);
        plane.install();
        Arc::new(plane)
    }

    /// A control plane of its own with only `helm` delivery, which needs no `valuesFrom` entry.
    pub fn start_for_helm_delivery() -> Arc<Self> {
        let plane = Self::start_bare(false);
        plane.install_with(&flux_sops(), plane.chart_manifests("helm"));
        Arc::new(plane)
    }

    /// With no CRD and no policy.
    pub fn start_bare(mutating: bool) -> Self {
        let for_mutation = [
            "--feature-gates=MutatingAdmissionPolicy=true",
            "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
        ];
        Self::start_with_flags(if mutating { &for_mutation } else { &[] })
    }

    /// The same, with more flags for the API server. They override the usual ones.
    pub fn start_with_flags(more_flags: &[&str]) -> Self {
        let (folder, [client_port, peer_port, port]) =
            (scratch("plane"), [(); 3].map(|()| free_port()));
        let (etcd_url, peer_url) = (
            format!("http://127.0.0.1:{client_port}"),
            format!("http://127.0.0.1:{peer_port}"),
        );
        let mut etcd = command("etcd");
        etcd.arg("--data-dir")
            .arg(folder.join("etcd"))
            .args(["--heartbeat-interval=20", "--election-timeout=100"]);
        etcd.args([
            "--listen-client-urls",
            &etcd_url,
            "--advertise-client-urls",
            &etcd_url,
            "--listen-peer-urls",
            &peer_url,
        ]);
        etcd.args([
            "--initial-advertise-peer-urls",
            &peer_url,
            "--initial-cluster",
            &format!("default={peer_url}"),
        ]);
        let running = Process::start(&mut etcd, &folder.join("etcd.log"));

        let token = hex::encode(rand::random::<[u8; 16]>());
        write_file(
            &folder.join("tokens.csv"),
            format!("{token},admin,admin,system:masters\n"),
        );
        let key = aws_lc_rs::rsa::KeyPair::generate(aws_lc_rs::rsa::KeySize::Rsa2048).unwrap();
        let key =
            BASE64_STANDARD.encode(aws_lc_rs::encoding::AsDer::as_der(&key).unwrap().as_ref());
        write_file(
            &folder.join("account.key"),
            format!("-----BEGIN PRIVATE KEY-----\n{key}\n-----END PRIVATE KEY-----\n"),
        );
        let api_flags = format!(
            "--etcd-servers={etcd_url} --secure-port={port} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 \
             --endpoint-reconciler-type=none --cert-dir=certs --token-auth-file=tokens.csv --authorization-mode=RBAC \
             --service-account-key-file=account.key --service-account-signing-key-file=account.key \
             --service-account-issuer=https://127.0.0.1:{port} --service-cluster-ip-range=10.0.0.0/24 --profiling=false"
        );
        let local = Local {
            api_flags: api_flags
                .split(' ')
                .chain(more_flags.iter().copied())
                .map(Into::into)
                .collect(),
            api_server: Mutex::new(None),
            etcd: Mutex::new((etcd, Some(running))),
            folder,
        };
        local.start_api_server();
        let certificate = local.folder.join("certs/apiserver.crt");
        wait_until("the API server's certificate", || {
            local.folder.join("certs/apiserver.key").exists()
        });
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "local", "cluster": {"server": format!("https://127.0.0.1:{port}"), "certificate-authority": certificate}}],
            "users": [{"name": "local", "user": {"token": token}}],
            "contexts": [{"name": "local", "context": {"cluster": "local", "user": "local"}}],
            "current-context": "local",
        });
        write_file(&local.folder.join("kubeconfig"), kubeconfig.to_string());
        let plane = Self {
            cluster: Cluster::connect(&local.folder.join("kubeconfig")),
            local: Some(local),
        };
        plane.wait_until_ready();
        plane
    }

    fn wait_until_ready(&self) {
        eventually("the API server", || {
            self.cluster.request("GET", "/readyz", &Json::Null)
        });
    }

    pub fn restart_api_server(&self) {
        self.local
            .as_ref()
            .expect("a local control plane")
            .start_api_server();
        self.wait_until_ready();
    }

    /// Stops the API server and etcd while `work` has etcd's data folder, as for a backup or a
    /// restore.
    pub fn with_etcd_stopped(&self, work: impl FnOnce(&Path)) {
        let local = self.local.as_ref().expect("a local control plane");
        local.api_server.lock().take();
        let (command, running) = &mut *local.etcd.lock();
        running.take();
        work(&local.folder.join("etcd"));
        *running = Some(Process::start(command, &local.folder.join("etcd.log")));
        self.restart_api_server();
    }

    /// Runs the real garbage collector, for as long as the result is kept.
    pub fn collect_garbage(&self) -> Option<Process> {
        let mut manager = command("kube-controller-manager");
        manager.arg("--kubeconfig").arg(&self.cluster.kubeconfig);
        manager.args([
            "--controllers=garbage-collector-controller",
            "--leader-elect=false",
            "--secure-port=0",
        ]);
        self.local
            .as_ref()
            .map(|local| Process::start(&mut manager, &local.folder.join("manager.log")))
    }

    /// Leaves what the cluster already has as it is.
    fn create_missing(&self, objects: &[Json]) {
        for object in objects.iter().filter(|object| {
            self.cluster
                .request("GET", &object_path(object), &Json::Null)
                .is_err()
        }) {
            self.cluster.apply(object);
        }
        for crd in objects
            .iter()
            .filter(|object| object["kind"] == "CustomResourceDefinition")
        {
            let read = || {
                self.cluster
                    .request("GET", &object_path(crd), &Json::Null)
                    .unwrap()
            };
            wait_until("a CRD", || {
                condition(&read(), "Established")["status"] == "True"
            });
        }
    }

    pub fn install_flux_crds(&self) {
        self.create_missing(&flux_crds());
    }

    /// Our chart as this cluster would get it, less the Deployment: there is no kubelet.
    pub fn chart_manifests(&self, delivery: &str) -> Vec<Json> {
        let chart = std::env::var_os("FLUX_SOPS_CHART")
            .map_or(repository("charts/flux-sops"), PathBuf::from);
        self.manifests_of(&chart, delivery, &[])
    }

    /// The same for any version of the chart. `values` are in `--set` syntax.
    pub fn manifests_of(&self, chart: &Path, delivery: &str, values: &[&str]) -> Vec<Json> {
        let mut helm = self.cluster.command("helm");
        helm.args(["template", delivery])
            .arg(chart)
            .args(values.iter().map(|value| format!("--set={value}")))
            .args(["--namespace", RUNTIME_NAMESPACE, "--kube-version=1.34.0"]);
        helm.arg(format!("--set=delivery={delivery},sopsSecrets.enabled=true,sopsVaultConfigMap={VAULT_CONFIG_MAP}"));
        for version in
            ["v1beta1", "v1"].map(|version| format!("admissionregistration.k8s.io/{version}"))
        {
            if self
                .cluster
                .request(
                    "GET",
                    &format!("/apis/{version}/mutatingadmissionpolicies"),
                    &Json::Null,
                )
                .is_ok()
            {
                helm.arg(format!("--api-versions={version}/MutatingAdmissionPolicy"));
            }
        }
        parse_yaml(&run(&mut helm))
            .into_iter()
            .filter(|manifest| manifest["kind"] != "Deployment")
            .collect()
    }

    /// Flux's CRDs unless it has them, the CRD patch, and the chart for both deliveries.
    pub fn install(&self) {
        self.install_with(
            &flux_sops(),
            [self.chart_manifests("flux"), self.chart_manifests("helm")].concat(),
        );
    }

    /// The same with any version of the binary and the chart.
    pub fn install_with(&self, binary: &Path, manifests: Vec<Json>) {
        self.install_flux_crds();
        run(self.cluster.command(binary).args(["crd", "apply"]));
        self.install_manifests(manifests, false);
    }

    fn install_manifests(&self, manifests: Vec<Json>, is_unpatched: bool) {
        self.cluster.create_namespace(RUNTIME_NAMESPACE);
        self.create_missing(&manifests);
        // The API server takes a moment to load a CRD's new schema and new policies.
        let mutates = manifests
            .iter()
            .any(|manifest| manifest["kind"] == "MutatingAdmissionPolicy");
        let needs_reference = manifests
            .iter()
            .any(|manifest| manifest["metadata"]["name"] == "flux-sops-reference");
        let mut probe = json!({"apiVersion": "helm.toolkit.fluxcd.io/v2", "kind": "HelmRelease", "metadata": {"name": "probe"}, "spec": {
            "interval": "1h", "chartRef": {"kind": "HelmChart", "name": "none"},
            "valuesFilesEncrypted": ["a.yaml"], "decryption": {"provider": "sops"},
        }});
        if is_unpatched {
            probe["metadata"]["annotations"] = json!({"flux-sops/values": ""});
        }
        let path =
            crate::kubernetes::cluster::path("HelmRelease", RUNTIME_NAMESPACE, "") + "?dryRun=All";
        eventually("the policies", || {
            match self.cluster.request("POST", &path, &probe) {
                Ok(created) if mutates && created["spec"]["valuesFrom"].is_array() => Ok(()),
                Ok(created) if !needs_reference && created["spec"]["decryption"].is_object() => {
                    Ok(())
                }
                Err(refusal) if !mutates && refusal.contains("flux-sops-reference") => Ok(()),
                other => Err(format!("{other:?}")),
            }
        });
        // Validating policies are loaded apart from mutating ones, and this one is created last.
        if manifests
            .iter()
            .any(|manifest| manifest["metadata"]["name"] == "flux-sops-sops-secret")
        {
            let probe = json!({"apiVersion": "isindir.github.com/v1alpha3", "kind": "SopsSecret", "metadata": {"name": "probe"}, "spec": {}});
            let path = crate::kubernetes::cluster::path("SopsSecret", RUNTIME_NAMESPACE, "")
                + "?dryRun=All";
            wait_until("the last policy", || {
                self.cluster
                    .request("POST", &path, &probe)
                    .is_err_and(|refusal| refusal.starts_with("403 "))
            });
        }
    }
}

impl Local {
    fn start_api_server(&self) {
        let mut running = self.api_server.lock();
        running.take();
        let mut server = command("kube-apiserver");
        *running = Some(Process::start(
            server.args(&self.api_flags).current_dir(&self.folder),
            &self.folder.join("api.log"),
        ));
    }
}
