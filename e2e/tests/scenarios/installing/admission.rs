//! The CRD patch and the policies, on clusters with and without MutatingAdmissionPolicy.

use e2e::kubernetes::cluster::{Cluster, object_path};
use e2e::kubernetes::control_plane::{ControlPlane, RUNTIME_NAMESPACE, flux_crds};
use e2e::process::{flux_sops, run, scratch, write_file};
use e2e::tenant::{SECRETS, SHOP, with_password};
use e2e::world::World;
use e2e::{
    Json, Trial, assert_contains, eventually, json, parse_yaml, repository, trials, wait_until,
};

pub fn trials() -> Vec<Trial> {
    trials![
        wrong_fields_are_refused,
        a_wrong_sops_secret_is_forbidden,
        a_fresh_cluster_refuses_a_release_without_its_entry,
        a_cluster_that_adds_the_entry_is_told_to_require_it,
        beta_versions_keep_our_fields,
        the_patch_applies_twice_and_as_a_component,
        without_the_mutating_policy_and_with_a_stripped_crd,
        the_chart_installs,
        the_chart_takes_over_the_operators_crd
    ]
}

const CRD: &str = "helmreleases.helm.toolkit.fluxcd.io";

pub fn stock_crd() -> Json {
    flux_crds()
        .into_iter()
        .find(|crd| crd["metadata"]["name"] == CRD)
        .unwrap()
}

/// Changes to a good spec, and what the refusal must say.
pub fn wrong_fields() -> Vec<(Json, &'static str)> {
    let references = |files: Json| json!({"valuesReferences": {"files": files, "secretRef": {"name": "settings"}}});
    let long = |length: usize| "a".repeat(length);
    vec![
        (json!({"decryption": null}), "needs spec.decryption"),
        (
            json!({"decryption": {"provider": "vault"}}),
            "Unsupported value",
        ),
        (json!({"decryption": {"provider": null}}), "spec.decryption"),
        (
            json!({"decryption": {"secretRef": {"name": ""}}}),
            "spec.decryption.secretRef.name",
        ),
        (
            json!({"decryption": {"secretRef": {"name": long(254)}}}),
            "spec.decryption.secretRef.name",
        ),
        (
            json!({"decryption": {"serviceAccountName": ""}}),
            "spec.decryption.serviceAccountName",
        ),
        (json!({"valuesFilesEncrypted": []}), "at least 1"),
        (json!({"valuesFilesEncrypted": [""]}), "at least 1"),
        (
            json!({"valuesFilesEncrypted": [null]}),
            "spec.valuesFilesEncrypted",
        ),
        (
            json!({"valuesFilesEncrypted": vec!["a.yaml"; 65]}),
            "at most 64",
        ),
        (
            json!({"valuesFilesEncrypted": [long(1025)]}),
            "at most 1024",
        ),
        (
            json!({"valuesFilesEncrypted": ["../secrets.yaml"]}),
            "relative path",
        ),
        (
            json!({"valuesFilesEncrypted": ["a/../../b.yaml"]}),
            "relative path",
        ),
        (
            json!({"valuesFilesEncrypted": ["/etc/passwd"]}),
            "relative path",
        ),
        (json!({"valuesFilesEncrypted": ["./"]}), "relative path"),
        (references(json!(["../a.yaml"])), "relative path"),
        (references(json!([])), "at least 1"),
        (
            json!({"valuesReferences": {"files": ["a.yaml"]}}),
            "spec.valuesReferences",
        ),
        (
            json!({"valuesReferences": {"secretRef": {"name": "settings"}}}),
            "spec.valuesReferences",
        ),
        (
            json!({"valuesFilesSourceRef": {"kind": "HelmChart", "name": "a"}}),
            "Unsupported value",
        ),
        (
            json!({"valuesFilesSourceRef": {"kind": "Repository", "name": "a"}}),
            "spec.valuesFilesSourceRef",
        ),
        (
            json!({"valuesFilesSourceRef": {"kind": "Bucket"}}),
            "spec.valuesFilesSourceRef",
        ),
        (
            json!({"valuesFilesSourceRef": {"kind": "Bucket", "name": "a", "namespace": long(64)}}),
            "at most 63",
        ),
        (json!({"upgrade": {"preserveValues": true}}), "old secrets"),
    ]
}

/// Flux's `force` deletes an object whose update is answered with 409, 422 or a word on immutable
/// fields.
#[track_caller]
fn assert_forbidden(outcome: Result<Json, String>, cause: &str) {
    let refusal = outcome.expect_err(cause);
    assert!(
        refusal.starts_with("403 ") && !refusal.contains("immutable"),
        "{refusal}"
    );
    assert_contains(&refusal, &[cause]);
}

fn wrong_fields_are_refused() {
    for delivery in ["flux", "helm"] {
        let world = World::new(ControlPlane::shared(), delivery, &[]);
        let team = world.tenant();
        let apply = |name: &str, changes: &Json| {
            world
                .cluster()
                .try_apply(&team.release_manifest(name, changes))
        };
        team.apply_release(SHOP, &json!({}));
        for (changes, cause) in wrong_fields() {
            assert_contains(&apply("new", &changes).expect_err(cause), &[cause]);
            assert_forbidden(apply(SHOP, &changes), cause);
        }
        // An empty `name:`, as an unset variable leaves it.
        let with_null = |pointer: &str| {
            let source = json!({"kind": "Bucket", "name": "a", "namespace": "a"});
            let mut release = team.release_manifest(SHOP, &json!({"valuesFilesSourceRef": source}));
            *release.pointer_mut(pointer).unwrap() = Json::Null;
            world.cluster().try_apply(&release)
        };
        assert_forbidden(with_null("/spec/decryption"), "needs spec.decryption");
        assert_forbidden(
            with_null("/spec/decryption/secretRef/name"),
            "spec.decryption.secretRef.name",
        );
        assert_forbidden(
            with_null("/spec/valuesFilesSourceRef/kind"),
            "Unsupported value",
        );
        for optional in [
            "valuesFilesSourceRef/namespace",
            "valuesFilesSourceRef",
            "valuesFilesEncrypted",
        ] {
            with_null(&format!("/spec/{optional}")).unwrap();
        }
        let wrong_type = apply(SHOP, &json!({"valuesFilesEncrypted": "a.yaml"})).unwrap_err();
        assert!(wrong_type.starts_with("500 "), "{wrong_type}");

        let long_name = "a".repeat(237);
        assert_contains(
            &apply(&long_name, &json!({})).unwrap_err(),
            &["236 characters"],
        );
        apply(&long_name, &json!({"valuesFilesEncrypted": null})).unwrap();
        assert_forbidden(apply(&long_name, &json!({})), "-decrypted-values");

        let ours = |optional: bool| json!([{"kind": "Secret", "name": "shop-decrypted-values", "optional": optional}]);
        if delivery == "flux" {
            assert_forbidden(
                apply(SHOP, &json!({"valuesFrom": ours(true)})),
                "the decrypted values",
            );
        }
        team.apply_release(
            SHOP,
            &json!({"valuesFilesEncrypted": ["..a/b..yaml"], "valuesFrom": ours(false)}),
        );
    }
}

fn a_wrong_sops_secret_is_forbidden() {
    let world = World::new(ControlPlane::shared(), "flux", &[]);
    let team = world.tenant();
    let apply = |spec: Json| {
        let object = team.object(
            "isindir.github.com/v1alpha3",
            "SopsSecret",
            "db",
            &json!({"spec": spec}),
        );
        world.cluster().try_apply(&object)
    };
    apply(json!({"secretTemplates": [{"name": "db"}]})).unwrap();
    assert_forbidden(apply(json!({"suspend": false})), "at least 1");
    assert_forbidden(apply(json!({"secretTemplates": []})), "at least 1");
    assert_forbidden(
        apply(json!({"secretTemplates": [{"type": "Opaque"}]})),
        "needs a name",
    );
    assert_forbidden(apply(json!({"secretTemplates": [null]})), "needs a name");
}

/// The CRD is there, and the policies are not yet.
fn a_fresh_cluster_refuses_a_release_without_its_entry() {
    let plane = ControlPlane::start_bare(false);
    plane.install_flux_crds();
    run(plane
        .cluster
        .command(flux_sops())
        .args(["crd", "apply", "--require-reference"]));
    let release = |name: &str, more: Json| {
        let mut spec = json!({"interval": "1h", "chartRef": {"kind": "HelmChart", "name": "a"}});
        e2e::merge(&mut spec, &more);
        let metadata = json!({"name": name, "namespace": "default"});
        json!({"apiVersion": "helm.toolkit.fluxcd.io/v2", "kind": "HelmRelease", "metadata": metadata, "spec": spec})
    };
    let bare = json!({"valuesFilesEncrypted": ["a.yaml"], "decryption": {"provider": "sops"}});
    let mut whole = bare.clone();
    whole["valuesFrom"] = json!([{"kind": "Secret", "name": "whole-decrypted-values"}]);
    eventually("the patched CRD", || {
        plane.cluster.try_apply(&release("whole", whole.clone()))
    });
    let refusal = plane
        .cluster
        .try_apply(&release("bare", bare.clone()))
        .unwrap_err();
    assert_contains(&refusal, &["NAME-decrypted-values"]);

    // The CRD refuses no update, whatever it holds.
    plane.cluster.apply(&release("plain", json!({})));
    plane.cluster.apply(&release("plain", bare));
    for (changes, _) in wrong_fields() {
        let mut spec = whole.clone();
        e2e::merge(&mut spec, &changes);
        plane.cluster.apply(&release("whole", spec));
    }
}

fn a_cluster_that_adds_the_entry_is_told_to_require_it() {
    let mut world = World::new(ControlPlane::start(true), "flux", &[]);
    world.controller.start();
    assert_eq!(world.controller.metric("setup_problems"), 1);
    assert_contains(
        &world.controller.log(),
        &["default passwords", "--require-reference"],
    );
    run(world
        .cluster()
        .command(flux_sops())
        .args(["crd", "apply", "--require-reference"]));
    world.controller.start();
    assert_eq!(world.controller.metric("setup_problems"), 0);
    world.tenant().deploy_password("CANARY", &json!({}));
}

/// Flux 2.6 serves two beta versions. Where the CRD under test has none, they are made from its
/// `v2`.
fn beta_versions_keep_our_fields() {
    let mut stock = stock_crd();
    let versions = stock["spec"]["versions"].as_array_mut().unwrap();
    if versions.len() == 1 {
        for name in ["v2beta1", "v2beta2"] {
            let mut beta = versions[0].clone();
            e2e::merge(&mut beta, &json!({"name": name, "storage": false}));
            versions.push(beta);
        }
    }
    let plane = ControlPlane::start_bare(false);
    plane.cluster.apply(&stock);
    plane.install();
    let world = World::new(plane.into(), "flux", &[]);
    let team = world.tenant();
    let reference = json!({"valuesFrom": [{"kind": "Secret", "name": "shop-decrypted-values"}]});
    let mut beta = team.release_manifest(
        SHOP,
        &json!({"valuesFilesEncrypted": null, "decryption": null}),
    );
    beta["apiVersion"] = "helm.toolkit.fluxcd.io/v2beta2".into();
    let path = object_path(&beta);
    world
        .cluster()
        .request("POST", path.trim_end_matches("/shop"), &beta)
        .unwrap();

    team.apply_release(SHOP, &reference);
    world
        .cluster()
        .request(
            "PATCH",
            &path,
            &json!({"metadata": {"annotations": {"through": "beta"}}}),
        )
        .unwrap();
    assert_eq!(
        team.release(SHOP)["spec"]["valuesFilesEncrypted"],
        json!(["secrets.enc.yaml"])
    );
    let through_beta = world.cluster().request(
        "PATCH",
        &path,
        &json!({"spec": {"valuesFilesEncrypted": []}}),
    );
    assert_forbidden(through_beta, "at least 1");

    // The component gives the same CRD, and the guard covers each version until Flux drops it.
    let mut patched = build_component(&stock, "deploy/kustomize");
    let live = world
        .cluster()
        .get("CustomResourceDefinition", "", CRD)
        .unwrap();
    assert_eq!(
        dry_run(world.cluster(), &patched).unwrap()["spec"],
        live["spec"]
    );
    patched["spec"]["versions"][1] = stock["spec"]["versions"][1].clone();
    assert_forbidden(dry_run(world.cluster(), &patched), "drops the fields");
    patched["spec"]["versions"]
        .as_array_mut()
        .unwrap()
        .truncate(1);
    dry_run(world.cluster(), &patched).unwrap();
}

fn build_component(crd: &Json, component: &str) -> Json {
    let folder = scratch("flux-system");
    write_file(&folder.join("crd.json"), crd.to_string());
    e2e::process::copy_folder(&repository(component), &folder.join("flux-sops"));
    write_file(
        &folder.join("kustomization.yaml"),
        "resources: [crd.json]\ncomponents: [flux-sops]\n",
    );
    parse_yaml(&run(e2e::process::command("kustomize")
        .arg("build")
        .arg(&folder)))
    .remove(0)
}

fn dry_run(cluster: &Cluster, crd: &Json) -> Result<Json, String> {
    let path = format!(
        "{}?fieldManager=gitops&force=true&dryRun=All",
        object_path(crd)
    );
    e2e::RUNTIME.block_on(cluster.send("PATCH", &path, "application/apply-patch+yaml", crd))
}

fn the_patch_applies_twice_and_as_a_component() {
    let plane = ControlPlane::shared();
    let read = || {
        plane
            .cluster
            .get("CustomResourceDefinition", "", CRD)
            .unwrap()["spec"]
            .clone()
    };
    let patched = read();
    run(plane.cluster.command(flux_sops()).args(["crd", "apply"]));
    assert_eq!(read(), patched);

    let built = build_component(&stock_crd(), "deploy/kustomize");
    assert!(api_has_field(&built) && !api_has_field(&stock_crd()));
    assert_eq!(dry_run(&plane.cluster, &built).unwrap()["spec"], patched);
    dry_run(
        &plane.cluster,
        &build_component(&stock_crd(), "deploy/require-reference"),
    )
    .unwrap();
    assert_forbidden(dry_run(&plane.cluster, &stock_crd()), "flux-sops-crd-guard");
    assert_forbidden(
        dry_run(&plane.cluster, &stock_crd()),
        "flux-sops crd patch -o kustomize",
    );
}

fn api_has_field(crd: &Json) -> bool {
    crd.pointer(
        "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/valuesFilesEncrypted",
    )
    .is_some()
}

fn without_the_mutating_policy_and_with_a_stripped_crd() {
    let mut world = World::new(ControlPlane::start(false), "flux", &[]);
    let (team, cluster) = (world.tenant(), world.cluster().clone());
    world.controller.start();
    assert_eq!(world.controller.metric("setup_problems"), 0);
    let refusal = cluster
        .try_apply(&team.release_manifest(SHOP, &json!({})))
        .unwrap_err();
    assert_contains(
        &refusal,
        &["valuesFrom: [{kind: Secret, name: shop-decrypted-values}]"],
    );
    let reference = json!({"valuesFrom": [{"kind": "Secret", "name": "shop-decrypted-values"}]});
    team.deploy_password("CANARY-1", &reference);
    assert_forbidden(
        cluster.try_apply(&team.release_manifest(SHOP, &json!({}))),
        "shop-decrypted-values",
    );

    cluster.delete(
        "ValidatingAdmissionPolicyBinding",
        "",
        "flux-sops-crd-guard",
    );
    eventually("the stock CRD to be taken", || {
        cluster.try_apply(&stock_crd())
    });
    wait_until("the fields to vanish", || {
        team.release(SHOP)["spec"]["valuesFilesEncrypted"].is_null()
    });
    team.patch(
        "HelmRelease",
        SHOP,
        &json!({"metadata": {"annotations": {"written": "while stripped"}}}),
    );
    team.wait_for_message(SHOP, "Ready", "InvalidField", "see that the CRD is patched");
    let assert_nothing_is_deleted = || {
        assert_eq!(
            team.published_values(SHOP).unwrap()["db"]["password"],
            "CANARY-1"
        );
        assert_eq!(
            team.release(SHOP)["spec"]["valuesFrom"],
            reference["valuesFrom"]
        );
    };
    assert_nothing_is_deleted();

    let helm_controller = json!({"name": "manager", "image": "helm-controller", "args": ["--feature-gates=CacheSecretsAndConfigMaps=true"]});
    let labels = json!({"app": "helm-controller"});
    cluster.apply(&json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "helm-controller", "namespace": RUNTIME_NAMESPACE},
        "spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": {"containers": [helm_controller]}}},
    }));
    world.controller.spawn();
    wait_until("the start-up checks", || {
        world.controller.log().contains("CacheSecretsAndConfigMaps")
    });

    // The fields are gone from the stored object too. Until GitOps brings them back, nothing may be
    // cleaned up.
    run(cluster.command(flux_sops()).args(["crd", "apply"]));
    wait_until("the controller to start", || {
        world.controller.log().matches("controller started").count() == 2
    });
    team.reconcile(&world.controller, SHOP);
    assert_nothing_is_deleted();
    team.write_encrypted(SECRETS, &with_password("CANARY-2"));
    team.push();
    eventually("the patched CRD", || {
        cluster.try_apply(&team.release_manifest(SHOP, &reference))
    });
    team.wait_for_password(SHOP, "CANARY-2");
}

/// With the real helm, so the API server validates every object, the Deployment too.
fn the_chart_installs() {
    let plane = ControlPlane::start_bare(true);
    let helm = |arguments: &[&str]| {
        let mut helm = plane.cluster.command("helm");
        helm.args(["upgrade", "--install", "flux-sops"])
            .arg(repository("charts/flux-sops"));
        helm.args(["--namespace=flux-system", "--create-namespace"])
            .args(arguments);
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
    let arguments: Vec<&str> = container["args"]
        .as_array()
        .unwrap()
        .iter()
        .map(|argument| argument.as_str().unwrap())
        .collect();
    assert_contains(
        &arguments.join(" "),
        &[
            "--allow-endpoint=https://vault.example",
            "--no-cross-namespace-refs=true",
        ],
    );
    assert_contains(
        &e2e::process::run_failing(e2e::process::command(flux_sops()).args(arguments)),
        &["no cluster"],
    );
    assert_eq!(container["securityContext"]["readOnlyRootFilesystem"], true);

    run(&mut helm(&["--set=delivery=helm,watchAllNamespaces=false"]));
    assert!(
        exists(mutating).is_err()
            && plane
                .cluster
                .get("ValidatingAdmissionPolicy", "", "flux-sops-gate")
                .is_none()
    );
    assert_contains(
        &e2e::process::run_failing(&mut helm(&["--set=delivry=helm"])),
        &["delivry"],
    );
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
    helm.args([
        "install",
        "flux-sops",
        "--set=sopsSecrets.enabled=true",
        "--take-ownership",
    ])
    .arg(repository("charts/flux-sops"));
    let is_helm_4 =
        run(e2e::process::command("helm").args(["version", "--short"])).starts_with("v4");
    run(helm.args(is_helm_4.then_some("--force-conflicts")));
    let crd = plane
        .cluster
        .get("CustomResourceDefinition", "", name)
        .unwrap();
    assert!(crd["spec"]["versions"][0]["subresources"]["status"].is_object());
    assert!(plane.cluster.get("SopsSecret", "default", "kept").is_some());
}
