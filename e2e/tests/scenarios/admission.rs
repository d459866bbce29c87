//! The CRD patch and the policies, on clusters with and without MutatingAdmissionPolicy.

use e2e::cluster::object_path;
use e2e::control_plane::{ControlPlane, RUNTIME_NAMESPACE, flux_crds};
use e2e::process::{flux_sops, run, scratch, write_file};
use e2e::tenant::{SECRETS, SHOP, with_password};
use e2e::world::World;
use e2e::{Json, Trial, assert_contains, eventually, json, parse_yaml, repository, trials, wait_until};

pub fn trials() -> Vec<Trial> {
    trials![
        wrong_fields_are_refused,
        the_patch_applies_twice_and_as_a_component,
        without_the_mutating_policy_and_with_a_stripped_crd,
        the_chart_installs,
        the_chart_takes_over_the_operators_crd
    ]
}

const CRD: &str = "helmreleases.helm.toolkit.fluxcd.io";

fn stock_crd() -> Json {
    flux_crds().into_iter().find(|crd| crd["metadata"]["name"] == CRD).unwrap()
}

fn wrong_fields_are_refused() {
    let world = World::new(ControlPlane::shared(), "flux", &[]);
    let team = world.tenant();
    let ours = |more: Json| json!([{"kind": "Secret", "name": "shop-decrypted-values", "optional": more}]);
    for (changes, cause) in [
        (json!({"decryption": null}), "needs spec.decryption"),
        (json!({"decryption": {"provider": "vault"}}), "Unsupported value"),
        (json!({"valuesFilesEncrypted": []}), "at least 1"),
        (json!({"valuesFilesEncrypted": [""]}), "at least 1"),
        (json!({"valuesFilesEncrypted": ["../secrets.yaml"]}), "relative path"),
        (json!({"valuesFilesEncrypted": ["a/../../b.yaml"]}), "relative path"),
        (json!({"valuesFilesEncrypted": ["/etc/passwd"]}), "relative path"),
        (json!({"valuesFilesEncrypted": ["./"]}), "relative path"),
        (json!({"valuesReferences": {"files": ["../a.yaml"], "secretRef": {"name": "settings"}}}), "relative path"),
        (json!({"valuesFilesSourceRef": {"kind": "HelmChart", "name": "a"}}), "Unsupported value"),
        (json!({"upgrade": {"preserveValues": true}}), "old secrets"),
        (json!({"valuesFrom": ours(true.into())}), "must start with the decrypted values"),
    ] {
        assert_contains(&world.cluster().try_apply(&team.release_manifest(SHOP, &changes)).unwrap_err(), &[cause]);
    }
    team.apply_release(SHOP, &json!({"valuesFilesEncrypted": ["..a/b..yaml"], "valuesFrom": ours(false.into())}));
}

fn the_patch_applies_twice_and_as_a_component() {
    let plane = ControlPlane::shared();
    let read = || plane.cluster.get("CustomResourceDefinition", "", CRD).unwrap()["spec"].clone();
    let patched = read();
    run(plane.cluster.command(flux_sops()).args(["crd", "apply"]));
    assert_eq!(read(), patched);

    let folder = scratch("flux-system");
    write_file(&folder.join("crd.json"), stock_crd().to_string());
    e2e::process::copy_folder(&repository("deploy/kustomize"), &folder.join("flux-sops"));
    write_file(&folder.join("kustomization.yaml"), "resources: [crd.json]\ncomponents: [flux-sops]\n");
    let built = parse_yaml(&run(e2e::process::command("kustomize").arg("build").arg(&folder))).remove(0);
    assert!(api_has_field(&built) && !api_has_field(&stock_crd()));

    let apply = |crd: &Json| {
        let path = format!("{}?fieldManager=gitops&force=true&dryRun=All", object_path(crd));
        e2e::RUNTIME.block_on(plane.cluster.send("PATCH", &path, "application/apply-patch+yaml", crd))
    };
    assert_eq!(apply(&built).unwrap()["spec"], patched);
    assert_contains(&apply(&stock_crd()).unwrap_err(), &["flux-sops-crd-guard", "flux-sops crd patch -o kustomize"]);
}

fn api_has_field(crd: &Json) -> bool {
    crd.pointer("/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/valuesBinding").is_some()
}

fn without_the_mutating_policy_and_with_a_stripped_crd() {
    let mut world = World::new(ControlPlane::start(false), "flux", &[]);
    let (team, cluster) = (world.tenant(), world.cluster().clone());
    world.controller.start();
    assert_eq!(world.controller.metric("setup_problems"), 0);
    let refusal = cluster.try_apply(&team.release_manifest(SHOP, &json!({}))).unwrap_err();
    assert_contains(&refusal, &["valuesFrom: [{kind: Secret, name: shop-decrypted-values}]"]);
    let reference = json!({"valuesFrom": [{"kind": "Secret", "name": "shop-decrypted-values"}]});
    team.deploy_password("CANARY-1", &reference);

    cluster.delete("ValidatingAdmissionPolicyBinding", "", "flux-sops-crd-guard");
    eventually("the stock CRD to be taken", || cluster.try_apply(&stock_crd()));
    wait_until("the fields to vanish", || team.release(SHOP)["spec"]["valuesFilesEncrypted"].is_null());
    team.patch("HelmRelease", SHOP, &json!({"metadata": {"annotations": {"written": "while stripped"}}}));
    wait_until("the controller to see that", || world.controller.metric("releases") == 0);
    let assert_nothing_is_deleted = || {
        assert_eq!(team.published_values(SHOP).unwrap()["db"]["password"], "CANARY-1");
        assert_eq!(team.release(SHOP)["spec"]["valuesFrom"], reference["valuesFrom"]);
    };
    assert_nothing_is_deleted();

    let helm_controller = json!({"name": "manager", "image": "helm-controller", "args": ["--feature-gates=CacheSecretsAndConfigMaps=true"]});
    let labels = json!({"app": "helm-controller"});
    cluster.apply(&json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "helm-controller", "namespace": RUNTIME_NAMESPACE},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": {"containers": [helm_controller]}}},
    }));
    world.controller.spawn();
    wait_until("the start-up checks", || world.controller.log().contains("CacheSecretsAndConfigMaps"));
    assert_contains(
        &world.controller.log(),
        &["the HelmRelease CRD lacks", "flux-sops crd apply", "flux-sops-crd-guard is missing"],
    );
    assert_eq!((world.controller.health("healthz"), world.controller.health("readyz")), (Some(200), Some(503)));

    // The fields are gone from the stored object too. Until GitOps brings them back, nothing may be cleaned up.
    run(cluster.command(flux_sops()).args(["crd", "apply"]));
    wait_until("the controller to start", || world.controller.log().matches("controller started").count() == 2);
    assert_nothing_is_deleted();
    team.write_encrypted(SECRETS, &with_password("CANARY-2"));
    team.push();
    team.apply_release(SHOP, &reference);
    team.wait_for_password(SHOP, "CANARY-2");
}

/// With the real helm, so the API server validates every object, the Deployment too.
fn the_chart_installs() {
    let plane = ControlPlane::start_bare(true);
    let helm = |arguments: &[&str]| {
        let mut helm = plane.cluster.command("helm");
        helm.args(["upgrade", "--install", "flux-sops"]).arg(repository("charts/flux-sops"));
        helm.args(["--namespace=flux-system", "--create-namespace"]).args(arguments);
        helm
    };
    let exists = |path: &str| plane.cluster.request("GET", path, &Json::Null);
    let mutating = "/apis/admissionregistration.k8s.io/v1beta1/mutatingadmissionpolicies/flux-sops-add-reference";
    run(&mut helm(&[
        "--set=allowEndpoints={https://vault.example},noCrossNamespaceRefs=true,sopsAgeSecret=keys,sopsSecrets.enabled=true",
    ]));
    exists(mutating).unwrap();

    // The binary takes the Deployment's arguments, and gets as far as looking for a cluster.
    let deployment = exists("/apis/apps/v1/namespaces/flux-system/deployments/flux-sops").unwrap();
    let container = &deployment["spec"]["template"]["spec"]["containers"][0];
    let arguments: Vec<&str> =
        container["args"].as_array().unwrap().iter().map(|argument| argument.as_str().unwrap()).collect();
    assert_contains(
        &arguments.join(" "),
        &["--allow-endpoint=https://vault.example", "--no-cross-namespace-refs=true"],
    );
    assert_contains(&e2e::process::run_failing(e2e::process::command(flux_sops()).args(arguments)), &["no cluster"]);
    assert_eq!(container["securityContext"]["readOnlyRootFilesystem"], true);

    run(&mut helm(&["--set=delivery=helm,rbac.clusterAdmin=true,watchAllNamespaces=false"]));
    assert!(
        exists(mutating).is_err() && plane.cluster.get("ValidatingAdmissionPolicy", "", "flux-sops-gate").is_none()
    );
    assert_contains(&e2e::process::run_failing(&mut helm(&["--set=delivry=helm"])), &["delivry"]);
}

fn the_chart_takes_over_the_operators_crd() {
    let plane = ControlPlane::start_bare(false);
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let versions = ["v1alpha2", "v1alpha3"]
        .map(|name| json!({"name": name, "served": true, "storage": name == "v1alpha3", "schema": schema}));
    let name = "sopssecrets.isindir.github.com";
    plane.cluster.apply(&json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": name},
        "spec": {"group": "isindir.github.com", "scope": "Namespaced", "names": {"kind": "SopsSecret", "plural": "sopssecrets"}, "versions": versions},
    }));
    let object = json!({"apiVersion": "isindir.github.com/v1alpha3", "kind": "SopsSecret", "metadata": {"name": "kept", "namespace": "default"}});
    eventually("the CRD", || plane.cluster.try_apply(&object));
    let mut helm = plane.cluster.command("helm");
    helm.args(["install", "flux-sops", "--set=sopsSecrets.enabled=true", "--take-ownership"])
        .arg(repository("charts/flux-sops"));
    let is_helm_4 = run(e2e::process::command("helm").args(["version", "--short"])).starts_with("v4");
    run(helm.args(is_helm_4.then_some("--force-conflicts")));
    let crd = plane.cluster.get("CustomResourceDefinition", "", name).unwrap();
    assert!(crd["spec"]["versions"][0]["subresources"]["status"].is_object());
    assert!(plane.cluster.get("SopsSecret", "default", "kept").is_some());
}
