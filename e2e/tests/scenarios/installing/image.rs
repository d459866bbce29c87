//! The image, started in a sandbox as the chart's Deployment says. There is no kubelet to do it.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use e2e::kubernetes::control_plane::{ControlPlane, RUNTIME_NAMESPACE};
use e2e::process::{Process, command, files_under, flux_sops, free_port, run, scratch, write_file};
use e2e::stand_ins::server::request;
use e2e::tenant::{SECRETS, SHOP};
use e2e::world::World;
use e2e::{
    Json, Trial, assert_contains, eventually, json, parse_yaml, repository, skip_if, trials,
};

const ACCOUNT: &str = "var/run/secrets/kubernetes.io/serviceaccount";

pub fn trials() -> Vec<Trial> {
    let works = |program: &str, arguments: &[&str]| {
        command(program)
            .args(arguments)
            .output()
            .is_ok_and(|output| output.status.success())
    };
    let can_run = works("umoci", &["--version"])
        && works("bwrap", &["--unshare-user", "--ro-bind", "/", "/", "true"]);
    let all = trials![
        the_small_image_runs_flux_delivery,
        the_full_image_runs_helm_delivery,
        each_layer_is_a_whole_tar_file
    ];
    let mut all = skip_if(
        (!can_run).then(|| "install umoci, and let bwrap use user namespaces".into()),
        all,
    );

    let can_emulate =
        can_run && cfg!(target_arch = "x86_64") && works("qemu-x86_64", &["--version"]);
    let reason = (!can_emulate).then(|| "needs x86-64, umoci, bwrap and qemu-user".into());
    all.extend(skip_if(
        reason,
        trials![the_programs_start_on_the_oldest_x86_64],
    ));
    all
}

fn each_layer_is_a_whole_tar_file() {
    let mut layers = 0;
    for (name, blob) in files_under(&LAYOUT.join("blobs")) {
        let mut decoder = flate2::read::GzDecoder::new(blob.as_slice());
        if decoder.header().is_none() {
            continue;
        }
        let mut archive = Vec::new();
        decoder.read_to_end(&mut archive).unwrap();
        assert!(
            archive.len() % 512 == 0 && archive.ends_with(&[0; 1024]),
            "the layer {name} is cut short"
        );
        layers += 1;
    }
    assert_eq!(layers, 2);
}

fn the_programs_start_on_the_oldest_x86_64() {
    let root = unpack("full").join("rootfs");
    // qemu-user is linked dynamically, so it runs outside the image, and the image's loader is told
    // where its files are.
    let libc = files_under(&root)
        .into_iter()
        .map(|(name, _)| root.join(name))
        .find(|file| file.ends_with("libc.so.6"));
    let libraries = libc.unwrap().with_file_name("");
    let emulator = || {
        let mut qemu = command("qemu-x86_64");
        qemu.args(["-cpu", "qemu64,-pni,-cx16,-lahf-lm"]);
        qemu
    };
    let mut loader = emulator();
    loader
        .arg(root.join("lib64/ld-linux-x86-64.so.2"))
        .args(["--inhibit-cache", "--library-path"])
        .arg(libraries);
    loader
        .arg(root.join("usr/local/bin/flux-sops"))
        .args(["values", "--key"])
        .arg(repository("fixtures/keys/team-b.agekey"));
    assert_contains(
        &run(loader.arg(repository("fixtures/fleet/charts/blog/secrets.enc.yaml"))),
        &["battery-staple"],
    );
    for program in ["helm", "kustomize"] {
        run(emulator()
            .arg(root.join("usr/local/bin").join(program))
            .arg("version"));
    }
}

fn the_small_image_runs_flux_delivery() {
    releases_a_pgp_file("small", "flux");
}

fn the_full_image_runs_helm_delivery() {
    releases_a_pgp_file("full", "helm");
}

static LAYOUT: LazyLock<PathBuf> = LazyLock::new(|| {
    let layout = scratch("image").join("layout");
    let pinned = ["FLUX_SOPS_CA_ROOTS", "FLUX_SOPS_LIBRARIES"].map(|name| {
        (
            name,
            std::env::var_os(name).unwrap_or_else(|| panic!("`make test` sets {name}")),
        )
    });
    run(command(repository("image/build"))
        .arg(flux_sops())
        .arg(&layout)
        .envs(pinned));
    layout
});

fn unpack(variant: &str) -> PathBuf {
    let bundle = scratch("bundle").join("image");
    run(command("umoci")
        .args([
            "unpack",
            "--rootless",
            "--image",
            &format!("{}:{variant}", LAYOUT.display()),
        ])
        .arg(&bundle));
    bundle
}

fn releases_a_pgp_file(variant: &str, delivery: &'static str) {
    let bundle = unpack(variant);
    assert_eq!(
        bundle.join("rootfs/usr/local/bin/helm").exists(),
        variant == "full"
    );
    let world = World::new(ControlPlane::shared(), delivery, &[]);
    let _pod = start_pod(&world, &bundle);

    let team = world.tenant();
    let read =
        |path: &str| std::fs::read_to_string(repository("fixtures/cases").join(path)).unwrap();
    team.set_secret("sops-keys", &json!({"team.asc": read("keys/test.asc")}));
    team.write(SECRETS, read("pgp-rsa/1.enc.yaml"));
    team.write(
        "charts/shop/values.yaml",
        "db: {user: shop, password: default}",
    );
    team.deploy(SHOP, &json!({}));
    let expected: Json = serde_json::from_str(&read("pgp-rsa/expected.json")).unwrap();
    eventually("the values", || {
        let delivered = team
            .delivered_values(SHOP)
            .ok_or_else(|| team.release(SHOP)["status"].to_string())?;
        let mut merged = delivered.clone();
        e2e::merge(&mut merged, &expected);
        if merged == delivered {
            Ok(())
        } else {
            Err(delivered.to_string())
        }
    });
}

/// Only the listening addresses differ from the Deployment's.
fn start_pod(world: &World, bundle: &Path) -> Process {
    let (stage, root, ports) = (
        &world.stage,
        bundle.join("rootfs"),
        [free_port(), free_port()],
    );
    let mut helm = command("helm");
    helm.args([
        "template",
        stage.delivery,
        "--show-only=templates/deployment.yaml",
        "--kube-version=1.34.0",
    ])
    .arg(repository("charts/flux-sops"));
    helm.arg(format!(
        "--set=delivery={},eventsAddr=,extraArgs={{{}}}",
        stage.delivery,
        stage.selector_flag()
    ));
    let pod = parse_yaml(&run(&mut helm))[0]["spec"]["template"]["spec"].clone();
    let container = &pod["containers"][0];
    let image: Json =
        serde_json::from_slice(&std::fs::read(bundle.join("config.json")).unwrap()).unwrap();
    let texts = |list: &Json| -> Vec<String> { serde_json::from_value(list.clone()).unwrap() };

    let kubeconfig =
        parse_yaml(&std::fs::read_to_string(&world.controller.kubeconfig).unwrap()).remove(0);
    let cluster = &kubeconfig["clusters"][0]["cluster"];
    write_file(
        &root.join(ACCOUNT).join("token"),
        kubeconfig["users"][0]["user"]["token"].as_str().unwrap(),
    );
    write_file(&root.join(ACCOUNT).join("namespace"), RUNTIME_NAMESPACE);
    let authority = match cluster["certificate-authority"].as_str() {
        Some(path) => std::fs::read(path).unwrap(),
        None => base64::Engine::decode(
            &base64::prelude::BASE64_STANDARD,
            cluster["certificate-authority-data"].as_str().unwrap(),
        )
        .unwrap(),
    };
    write_file(&root.join(ACCOUNT).join("ca.crt"), authority);
    ["proc", "dev"]
        .iter()
        .for_each(|name| std::fs::create_dir(root.join(name)).unwrap());
    let (host, port) = cluster["server"]
        .as_str()
        .unwrap()
        .trim_start_matches("https://")
        .rsplit_once(':')
        .unwrap();

    assert_eq!(container["securityContext"]["readOnlyRootFilesystem"], true);
    let mut sandbox = command("bwrap");
    sandbox
        .args([
            "--unshare-user",
            "--die-with-parent",
            "--clearenv",
            "--cap-drop",
            "ALL",
            "--ro-bind",
        ])
        .arg(&root);
    sandbox.args(["/", "--ro-bind", "/proc", "/proc", "--dev", "/dev"]);
    sandbox.args([
        "--uid",
        &pod["securityContext"]["runAsUser"].to_string(),
        "--gid",
        &pod["securityContext"]["runAsGroup"].to_string(),
    ]);
    for mount in container["volumeMounts"].as_array().unwrap() {
        sandbox.args(["--tmpfs", mount["mountPath"].as_str().unwrap()]);
    }
    let from_image = texts(&image["process"]["env"]);
    let from_pod = container["env"].as_array().unwrap().iter().map(|variable| {
        assert_eq!(
            variable["valueFrom"]["fieldRef"]["fieldPath"],
            "metadata.namespace"
        );
        (variable["name"].as_str().unwrap(), RUNTIME_NAMESPACE)
    });
    let from_kubelet = [
        ("KUBERNETES_SERVICE_HOST", host),
        ("KUBERNETES_SERVICE_PORT", port),
    ];
    for (name, value) in from_image
        .iter()
        .filter_map(|pair| pair.split_once('='))
        .chain(from_pod)
        .chain(from_kubelet)
    {
        sandbox.args(["--setenv", name, value]);
    }
    let on_loopback = |argument: String| {
        argument
            .replace("=:8080", &format!("=127.0.0.1:{}", ports[0]))
            .replace("=:9440", &format!("=127.0.0.1:{}", ports[1]))
    };
    let arguments: Vec<String> = texts(&container["args"])
        .into_iter()
        .map(on_loopback)
        .collect();
    assert!(
        !arguments.iter().any(|argument| argument.contains("=:")),
        "{arguments:?}"
    );
    let process = Process::start(
        sandbox
            .arg("--")
            .args(texts(&image["process"]["args"]))
            .args(arguments),
        &bundle.join("log"),
    );
    for probe in ["startupProbe", "livenessProbe", "readinessProbe"] {
        let url = format!(
            "http://127.0.0.1:{}{}",
            ports[1],
            container[probe]["httpGet"]["path"].as_str().unwrap()
        );
        eventually(probe, || {
            request("GET", &url, &[], None)
                .filter(|(status, _)| *status == 200)
                .ok_or_else(|| process.log())
        });
    }
    process
}
