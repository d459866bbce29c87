//! `setup`, `doctor`, and the chart for real clusters.

use std::sync::Arc;

use e2e::flux;
use e2e::kubernetes::cluster::{Cluster, condition, object_path};
use e2e::kubernetes::control_plane::{ControlPlane, flux_crds};
use e2e::process::{command, flux_sops, output, run, write_file};
use e2e::repositories::git::commit_all;
use e2e::repositories::monorepo::Monorepo;
use e2e::tenant::{SECRETS, SHOP};
use e2e::world::World;
use e2e::{
    Json, Trial, assert_contains, eventually, json, parse_yaml, repository, skip_if, trials,
    wait_until,
};

pub fn trials() -> Vec<Trial> {
    let mut all = trials![
        doctor_names_each_part_that_is_missing,
        the_chart_suits_openshift_and_two_replicas
    ];
    all.extend(skip_if(
        flux::missing(),
        trials![one_commit_installs_and_two_uninstall],
    ));
    all
}

/// What it finds wrong.
fn doctor(cluster: &Cluster) -> String {
    let result = output(cluster.command(flux_sops()).arg("doctor"), "");
    let printed = String::from_utf8(result.stdout).unwrap();
    let problems: String = printed
        .lines()
        .filter(|line| line.starts_with('✗'))
        .collect();
    assert_eq!(
        result.status.success(),
        problems.is_empty(),
        "{printed}{}",
        String::from_utf8_lossy(&result.stderr)
    );
    problems
}

fn deployment(name: &str, label: &Json, arguments: &[&str]) -> Json {
    let pod = json!({"metadata": {"labels": label}, "spec": {"containers": [{"name": "main", "image": format!("{name}:v1.6.2"), "args": arguments}]}});
    let metadata = json!({"name": name, "namespace": "default", "labels": label});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": {"selector": {"matchLabels": label}, "template": pod}})
}

fn doctor_names_each_part_that_is_missing() {
    let mut world = World::new(ControlPlane::start(false), "flux", &[]);
    world.controller.start();
    let (cluster, team) = (&world.cluster().clone(), world.tenant());
    team.deploy_password(
        "CANARY",
        &json!({"valuesFrom": [{"kind": "Secret", "name": "shop-decrypted-values"}]}),
    );
    assert_contains(
        &doctor(cluster),
        &[
            "no Deployment runs helm-controller",
            "no Deployment runs flux-sops",
        ],
    );
    let theirs = |arguments: &[&str]| {
        cluster.apply(&deployment(
            "helm-controller",
            &json!({"app.kubernetes.io/part-of": "flux"}),
            arguments,
        ))
    };
    theirs(&[]);
    let ours = cluster.apply(&deployment(
        "flux-sops",
        &json!({"app.kubernetes.io/name": "flux-sops"}),
        &[],
    ));
    assert_contains(&doctor(cluster), &["no available pod"]);
    let available = json!({"status": {"replicas": 1, "readyReplicas": 1, "availableReplicas": 1}});
    cluster
        .request("PATCH", &(object_path(&ours) + "/status"), &available)
        .unwrap();
    assert_eq!(doctor(cluster), "");
    assert_contains(
        &run(cluster.command(flux_sops()).arg("doctor")),
        &["shop is not paired: no Kustomization applies"],
    );

    theirs(&[
        "--no-cross-namespace-refs",
        "--default-service-account=tenant",
        "--feature-gates=CacheSecretsAndConfigMaps=true",
    ]);
    assert_contains(
        &doctor(cluster),
        &[
            "--no-cross-namespace-refs=true",
            "--default-service-account=tenant",
            "feature gate off",
        ],
    );
    team.write(SECRETS, "a: b");
    team.push();
    team.wait_for(SHOP, "Ready", "DecryptionFailed");
    assert_contains(&doctor(cluster), &["shop is held", "not SOPS-encrypted"]);
    for name in [
        "flux-sops-gate",
        "flux-sops-binding",
        "flux-sops-reference",
        "flux-sops-crd-guard",
    ] {
        for kind in [
            "ValidatingAdmissionPolicyBinding",
            "ValidatingAdmissionPolicy",
        ] {
            cluster.delete(kind, "", name);
            assert_contains(&doctor(cluster), &[&format!("{kind} {name} is missing")]);
        }
    }
    for crd in flux_crds() {
        eventually("the guard to go", || cluster.try_apply(&crd));
    }
    assert_contains(&doctor(cluster), &["shop has lost our fields"]);
}

fn the_chart_suits_openshift_and_two_replicas() {
    let values = "replicas=2,metrics.prometheusRule.enabled=true,podSecurityContext.runAsUser=null,podSecurityContext.runAsGroup=null,podSecurityContext.fsGroup=null";
    let mut helm = command("helm");
    let objects = parse_yaml(&run(helm
        .args(["template", "--kube-version=1.34.0", "--set", values])
        .arg(repository("charts/flux-sops"))));
    let of_kind = |kind: &str| {
        objects
            .iter()
            .find(|object| object["kind"] == kind)
            .unwrap()
    };
    let spec = &of_kind("Deployment")["spec"];
    assert_eq!(
        spec["template"]["spec"]["securityContext"],
        json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}})
    );
    assert_eq!(
        of_kind("PodDisruptionBudget")["spec"]["selector"],
        spec["selector"]
    );

    let metrics = World::start("flux", &[]).controller.metrics();
    for rule in of_kind("PrometheusRule")["spec"]["groups"][0]["rules"]
        .as_array()
        .unwrap()
    {
        let series = rule["expr"]
            .as_str()
            .unwrap()
            .trim_start_matches("absent(")
            .split([' ', ')'])
            .next()
            .unwrap();
        assert_contains(&metrics, &[&format!("\n{series} ")]);
    }
}

fn one_commit_installs_and_two_uninstall() {
    let plane = Arc::new(ControlPlane::start_bare(false));
    plane.install_flux_crds();
    let cluster = &plane.cluster.clone();
    // The harness wants an account of its own to exist. The controller then gets the one that
    // `setup` wrote.
    cluster.create_namespace(e2e::kubernetes::control_plane::RUNTIME_NAMESPACE);
    cluster.apply(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "flux", "namespace": e2e::kubernetes::control_plane::RUNTIME_NAMESPACE}}));
    let mut world = World::unsharded(plane, "flux");
    let stage = &world.stage;
    let flux = [
        flux::start_source_controller(stage),
        flux::start_kustomize_controller(stage),
        flux::start_helm_controller(stage),
    ];
    let [system, staging] = ["flux-system", "staging"].map(|name| world.tenant_in(name));
    staging.set_secret("sops-keys", &json!({"age.agekey": Monorepo::key()}));

    let monorepo = Monorepo::serve();
    let folder = monorepo.folder.join("clusters/staging/flux-system");
    write_file(
        &folder.join("gotk-components.yaml"),
        flux_crds()
            .iter()
            .map(|crd| format!("---\n{crd}\n"))
            .collect::<String>(),
    );
    let without_us = "resources: [gotk-components.yaml, gotk-sync.yaml]\n";
    write_file(&folder.join("kustomization.yaml"), without_us);
    run(&mut monorepo.cli("setup clusters/staging --image example.com/flux-sops:1"));
    commit_all(&monorepo.folder);
    monorepo
        .manifests("clusters/staging/flux-system/gotk-sync.yaml")
        .iter()
        .for_each(|object| drop(cluster.apply(object)));

    // Our controller is a minute late: helm-controller has the chart, and has tried.
    eventually("the HelmRelease", || {
        staging.get("HelmRelease", SHOP).ok_or_else(|| {
            system.get("Kustomization", "flux-system").unwrap()["status"].to_string()
        })
    });
    wait_until("helm-controller to try", || {
        flux[2].log().contains("held: ") || flux[2].log().contains("shop-decrypted-values")
    });
    std::thread::sleep(std::time::Duration::from_secs(60));
    assert!(staging.revisions(SHOP).is_empty());
    world.controller.kubeconfig = cluster.kubeconfig_for("flux-system", "flux-sops");
    world.controller.start();
    staging.wait_for_release(SHOP, "staging-horse");
    assert_eq!(staging.revisions(SHOP).len(), 1);

    let push = || {
        let revision = format!("main@sha1:{}", commit_all(&monorepo.folder));
        system.notify("GitRepository", "flux-system");
        eventually("the commit", || {
            let applier = system.get("Kustomization", "flux-system").unwrap();
            let is_applied = applier["status"]["lastAppliedRevision"] == revision;
            if is_applied {
                Ok(())
            } else {
                Err(condition(&applier, "Ready").to_string())
            }
        });
    };
    std::fs::remove_file(monorepo.folder.join("clusters/staging/shop.yaml")).unwrap();
    push();
    wait_until("the release to go", || {
        staging.get("HelmRelease", SHOP).is_none()
    });
    monorepo.replace("resources: [manifests.yaml]\n", "");
    push();
    world.controller.kill();
    write_file(&folder.join("kustomization.yaml"), without_us);
    std::fs::remove_dir_all(folder.join("flux-sops")).unwrap();
    push();
    let _collector = world.stage.plane.collect_garbage();
    let kinds = "deploy,sa,svc,netpol,role,rolebinding,clusterrole,clusterrolebinding,validatingadmissionpolicy,validatingadmissionpolicybinding";
    eventually("all of ours to go", || {
        let left = run(cluster.command("kubectl").args([
            "get",
            kinds,
            "--all-namespaces",
            "--output=name",
        ]));
        if left.contains("flux-sops") {
            Err(left)
        } else {
            Ok(())
        }
    });
    assert_contains(&doctor(cluster), &["no Deployment runs flux-sops"]);
}
