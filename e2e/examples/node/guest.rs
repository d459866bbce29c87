//! A node in a qemu guest. The control plane and Flux's controllers run beside it, on loopback.

use std::path::Path;

use e2e::bootstrap::{FLUX_SYSTEM, empty_origin};
use e2e::flux::{self, HELM_CONTROLLER, KUSTOMIZE_CONTROLLER, SOURCE_CONTROLLER};
use e2e::kubernetes::cluster::{Cluster, condition};
use e2e::kubernetes::control_plane::ControlPlane;
use e2e::process::{Process, command, output, run, scratch};
use e2e::repositories::git::serve_git;
use e2e::stand_ins::server::Server;
use e2e::{Json, assert_contains, eventually, parse_yaml};

use crate::{IMAGE, NOT_HELM_DELIVERY, Site, step};

/// It lies in qemu's own network, which forwards these two addresses and nothing else.
const SERVICE_RANGE: &str = "10.0.2.96/28";
const API_SERVER: &str = "10.0.2.97:443";
const SOURCE_CONTROLLER_HOST: &str = "10.0.2.98";
/// The network namespace is ours alone, so ports can be fixed.
const ARTIFACT_PORT: u16 = 9090;
const SHELL_PORT: u16 = 2323;
const KUBELET_PORT: u16 = 10250;

pub struct Guest {
    pub site: Site,
    _programs: Vec<Process>,
    _git: Server,
    _plane: ControlPlane,
}

impl Guest {
    /// `folder` is what `e2e/guest/build` has written.
    pub fn start(folder: &Path) -> Self {
        step("start the control plane, and boot the guest");
        let plane = ControlPlane::start_with_flags(&[
            &format!("--service-cluster-ip-range={SERVICE_RANGE}"),
            "--kubelet-preferred-address-types=Hostname",
            // No node controller runs that would lift the taint.
            "--disable-admission-plugins=TaintNodesByCondition",
        ]);
        let cluster = plane.cluster.clone();
        let mut kubeconfig = flattened_kubeconfig(&cluster);
        let server = &mut kubeconfig["clusters"][0]["cluster"]["server"];
        let api_port = server.as_str().unwrap().rsplit(':').next().unwrap();
        let mut programs = vec![boot(folder, api_port)];
        *server = format!("https://{API_SERVER}").into();

        plane.install_flux_crds();
        cluster.create_namespace(FLUX_SYSTEM);
        programs.extend(start_workload_controllers(&cluster));
        programs.extend(start_flux(&cluster));
        let origin = empty_origin();
        let git = serve_git(origin.clone());
        let busybox = folder.join("busybox").display().to_string();
        let site = Site {
            cluster,
            origin,
            git_server: git.url.clone(),
            node_shell: vec![
                busybox,
                "nc".into(),
                "127.0.0.1".into(),
                SHELL_PORT.to_string(),
            ],
        };

        let processor = eventually("the guest's shell", || {
            let answer = output(&mut site.shell_command(), "cat /proc/cpuinfo\nexit\n");
            let printed = String::from_utf8(answer.stdout).unwrap();
            (!printed.is_empty())
                .then_some(printed)
                .ok_or_else(|| programs[0].log())
        });
        assert!(
            processor.contains(" sse2 ") && !processor.contains(" avx"),
            "{processor}"
        );
        step("load the image");
        load_image(&site);
        step("start the kubelet");
        site.on_node(&format!(
            "echo '{kubeconfig}' >/etc/next && mv /etc/next /etc/kubeconfig"
        ));
        eventually("the node", || {
            let node = site
                .cluster
                .get("Node", "", "localhost")
                .unwrap_or_default();
            let ready = condition(&node, "Ready");
            (ready["status"] == "True")
                .then_some(())
                .ok_or_else(|| ready.to_string())
        });
        Self {
            site,
            _programs: programs,
            _git: git,
            _plane: plane,
        }
    }
}

fn flattened_kubeconfig(cluster: &Cluster) -> Json {
    let mut kubectl = cluster.command("kubectl");
    parse_yaml(&run(kubectl.args(["config", "view", "--flatten"]))).remove(0)
}

/// In software, so that it runs anywhere, and on a processor from before AVX.
fn boot(folder: &Path, api_port: &str) -> Process {
    let to_host = "cmd:./busybox nc 127.0.0.1";
    let network = [
        "user,id=network,restrict=on,ipv6=off".to_owned(),
        format!("hostfwd=tcp:127.0.0.1:{SHELL_PORT}-:{SHELL_PORT}"),
        format!("hostfwd=tcp:127.0.0.1:{KUBELET_PORT}-:{KUBELET_PORT}"),
        format!("guestfwd=tcp:{API_SERVER}-{to_host} {api_port}"),
        format!("guestfwd=tcp:{SOURCE_CONTROLLER_HOST}:80-{to_host} {ARTIFACT_PORT}"),
    ];
    let kernel_options = "console=ttyS0 root=/dev/nvme0n1 rootwait rw init=/init panic=-1 mitigations=off tsc=reliable quiet";
    let mut qemu = command("qemu-system-x86_64");
    qemu.current_dir(folder)
        .args([
            "-accel",
            "tcg,tb-size=1024",
            "-cpu",
            "Nehalem",
            "-m",
            "3072",
        ])
        .args([
            "-nodefaults",
            "-no-reboot",
            "-display",
            "none",
            "-serial",
            "stdio",
        ])
        .args(["-kernel", "vmlinuz", "-append", kernel_options])
        .args(["-drive", "file=disk,format=raw,if=none,id=disk,snapshot=on"])
        .args(["-device", "nvme,drive=disk,serial=disk"])
        .args(["-device", "virtio-net-pci,netdev=network,romfile="])
        .args(["-netdev", &network.join(",")]);
    Process::start(&mut qemu, &scratch("guest").join("console.log"))
}

fn load_image(site: &Site) {
    let tagged = format!("{IMAGE}:{}", env!("CARGO_PKG_VERSION"));
    let images = "ctr --namespace k8s.io images";
    let printed = site.on_node(&format!(
        "{images} import --base-name {IMAGE} /images/flux-sops.tar && {images} tag {IMAGE}:full {tagged}"
    ));
    assert_contains(&printed, &[&tagged]);
}

/// What turns a Deployment into pods on a node.
fn start_workload_controllers(cluster: &Cluster) -> [Process; 2] {
    let start = |program: &str, flags: &[&str]| {
        let mut controller = command(program);
        controller.arg("--kubeconfig").arg(&cluster.kubeconfig);
        controller
            .args(["--secure-port=0", "--leader-elect=false"])
            .args(flags);
        Process::start(&mut controller, &scratch(program).join("log"))
    };
    let controllers = "--controllers=deployment,replicaset,serviceaccount,root-ca-cert-publisher,garbagecollector";
    let kubeconfig = parse_yaml(&std::fs::read_to_string(&cluster.kubeconfig).unwrap()).remove(0);
    let authority = kubeconfig["clusters"][0]["cluster"]["certificate-authority"]
        .as_str()
        .unwrap();
    [
        start(
            "kube-controller-manager",
            &[controllers, "--root-ca-file", authority],
        ),
        start("kube-scheduler", &[]),
    ]
}

/// Artifacts have the address that they have in a cluster, so our pod resolves a name.
fn start_flux(cluster: &Cluster) -> [Process; 3] {
    let start = |variable: &str, flags: &[String]| {
        let mut controller = cluster.command(std::env::var_os(variable).unwrap());
        controller.env("RUNTIME_NAMESPACE", FLUX_SYSTEM);
        controller.env(
            "SOURCE_CONTROLLER_LOCALHOST",
            format!("127.0.0.1:{ARTIFACT_PORT}"),
        );
        flux::start_on_loopback(controller.args(flags))
    };
    let storage = [
        format!("--storage-path={}", scratch("storage").display()),
        format!("--storage-addr=127.0.0.1:{ARTIFACT_PORT}"),
        format!("--storage-adv-addr=source-controller.{FLUX_SYSTEM}.svc.cluster.local."),
    ];
    [
        start(SOURCE_CONTROLLER, &storage),
        start(KUSTOMIZE_CONTROLLER, &[]),
        start(
            HELM_CONTROLLER,
            &[format!("--watch-label-selector={NOT_HELM_DELIVERY}")],
        ),
    ]
}
