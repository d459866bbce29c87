//! What must not harm a cluster: a restore from backup, a wrong field that no policy refused, and
//! Flux's `force`.

use e2e::flux::{self, start_helm_controller, start_kustomize_controller, start_source_controller};
use e2e::kubernetes::control_plane::ControlPlane;
use e2e::tenant::{SECRETS, SHOP, Tenant, with_password};
use e2e::world::World;
use e2e::{Json, Trial, assert_contains, json, skip_if, trials, wait_until};

use crate::installing::admission::{stock_crd, wrong_fields};

pub fn trials() -> Vec<Trial> {
    let mut all = trials![
        a_restore_in_flux_delivery,
        a_restore_in_helm_delivery,
        a_labelled_secret_of_another_controller_is_left_alone,
        wrong_fields_are_reported_without_the_policy,
        an_unreadable_release_is_reported_and_can_be_deleted,
    ];
    all.extend(skip_if(
        flux::missing(),
        trials![under_force_a_refusal_deletes_nothing],
    ));
    all
}

/// Deletes objects and creates them again as Velero does: with no uid, status or owner.
fn restore(team: &Tenant, objects: &[(&str, &str)]) {
    for (kind, name) in objects {
        let mut saved = team.get(kind, name).unwrap();
        team.patch(kind, name, &json!({"metadata": {"finalizers": null}}));
        team.delete(kind, name);
        let dropped = json!({"uid": null, "resourceVersion": null, "ownerReferences": null, "managedFields": null});
        e2e::merge(&mut saved, &json!({"metadata": dropped, "status": null}));
        team.cluster()
            .request(
                "POST",
                &e2e::kubernetes::cluster::path(kind, &team.namespace, ""),
                &saved,
            )
            .unwrap();
    }
}

fn assert_restore(delivery: &'static str, secret: &str) {
    let mut world = World::start(delivery, &[]);
    let team = world.tenant();
    team.deploy_password("CANARY", &json!({}));
    let (data, revisions) = (
        team.get("Secret", secret).unwrap()["data"].clone(),
        team.revisions(SHOP).len(),
    );
    world.controller.kill();
    restore(&team, &[("Secret", secret), ("HelmRelease", SHOP)]);
    world.controller.start();
    team.wait_for_password(SHOP, "CANARY");
    let adopted = team.get("Secret", secret).unwrap();
    assert_eq!(
        adopted["metadata"]["ownerReferences"][0]["uid"],
        team.release(SHOP)["metadata"]["uid"]
    );
    assert_eq!(
        (&adopted["data"], team.revisions(SHOP).len()),
        (&data, revisions)
    );
}

fn a_restore_in_flux_delivery() {
    assert_restore("flux", "shop-decrypted-values");
}

fn a_restore_in_helm_delivery() {
    assert_restore("helm", "shop-values-state");
}

fn a_labelled_secret_of_another_controller_is_left_alone() {
    let world = World::start("flux", &[]);
    let team = world.tenant();
    let uid = &team.get("ServiceAccount", "deployer").unwrap()["metadata"]["uid"];
    let owner = json!({"apiVersion": "v1", "kind": "ServiceAccount", "name": "deployer", "uid": uid, "controller": true});
    let metadata = json!({"labels": {"app.kubernetes.io/managed-by": "flux-sops"}, "ownerReferences": [owner]});
    let theirs = team.apply(
        "v1",
        "Secret",
        "shop-decrypted-values",
        &json!({"metadata": metadata}),
    );
    team.write_encrypted(SECRETS, &with_password("CANARY"));
    team.deploy(SHOP, &json!({}));
    team.wait_for(SHOP, "ValuesDecrypted", "SecretConflict");
    assert_eq!(team.get("Secret", "shop-decrypted-values"), Some(theirs));
}

fn without_the_fields_policy() -> std::sync::Arc<ControlPlane> {
    let plane = ControlPlane::start(true);
    for binding in plane.cluster.list("ValidatingAdmissionPolicyBinding", "") {
        let name = binding["metadata"]["name"].as_str().unwrap();
        if name.starts_with("flux-sops-fields") {
            plane
                .cluster
                .delete("ValidatingAdmissionPolicyBinding", "", name);
        }
    }
    plane
}

fn wrong_fields_are_reported_without_the_policy() {
    let plane = without_the_fields_policy();
    for delivery in ["flux", "helm"] {
        let mut world = World::new(plane.clone(), delivery, &[]);
        world.controller.start();
        let team = world.tenant();
        team.deploy_password("CANARY", &json!({}));
        for (changes, cause) in wrong_fields() {
            e2e::eventually("the update", || {
                world
                    .cluster()
                    .try_apply(&team.release_manifest(SHOP, &changes))
            });
            team.wait_for_message(SHOP, "ValuesDecrypted", "InvalidField", cause);
            assert_eq!(
                team.delivered_values(SHOP).unwrap()["db"]["password"],
                "CANARY"
            );
        }
        team.apply_release(SHOP, &json!({}));
        team.wait_for_password(SHOP, "CANARY");
    }
}

fn an_unreadable_release_is_reported_and_can_be_deleted() {
    let mut world = World::new(without_the_fields_policy(), "helm", &[]);
    world.controller.start();
    let team = world.tenant();
    team.deploy_password("CANARY", &json!({}));
    let unreadable = team.release_manifest(SHOP, &json!({"valuesFilesEncrypted": [null]}));
    e2e::eventually("the update", || world.cluster().try_apply(&unreadable));
    assert_contains(
        &team.wait_for(SHOP, "Ready", "InvalidField"),
        &["cannot read spec.valuesFilesEncrypted"],
    );
    team.wait_for_event("InvalidField");
    team.delete("HelmRelease", SHOP);
    wait_until("the uninstall", || {
        team.get("HelmRelease", SHOP).is_none() && team.revisions(SHOP).is_empty()
    });
}

fn under_force_a_refusal_deletes_nothing() {
    let mut world = World::new(ControlPlane::start(false), "flux", &[]);
    let stage = &world.stage;
    let _flux = [
        start_source_controller(stage),
        start_helm_controller(stage),
        start_kustomize_controller(stage),
    ];
    world.controller.start();
    let team = world.tenant();
    let write_release = |changes: &Json| {
        let mut spec = json!({"valuesFrom": [{"kind": "Secret", "name": "shop-decrypted-values"}]});
        spec.as_object_mut()
            .unwrap()
            .extend(changes.as_object().unwrap().clone());
        team.write(
            "apps/release.yaml",
            team.release_manifest(SHOP, &spec).to_string(),
        );
    };
    team.write_encrypted(SECRETS, &with_password("CANARY"));
    write_release(&json!({}));
    let _git = team.serve_repository();
    team.apply_kustomization(&json!({"force": true}));
    team.wait_for_release(SHOP, "CANARY");

    let identities = || {
        let crd = world
            .cluster()
            .get(
                "CustomResourceDefinition",
                "",
                "helmreleases.helm.toolkit.fluxcd.io",
            )
            .unwrap();
        [crd, team.release(SHOP)].map(|object| {
            (
                object["metadata"]["uid"].clone(),
                object["metadata"]["deletionTimestamp"].clone(),
            )
        })
    };
    let before = identities();
    let assert_fails = |cause: &str| {
        team.wait_for_kustomization(&team.git_push(), "ReconciliationFailed", cause);
        assert_eq!(identities(), before, "{cause}");
    };
    for (changes, cause) in wrong_fields() {
        write_release(&changes);
        assert_fails(cause);
    }
    write_release(&json!({"valuesFrom": null}));
    assert_fails("the decrypted values");
    write_release(&json!({"valuesFilesEncrypted": "secrets.enc.yaml"}));
    assert_fails("expected list");
    write_release(&json!({}));
    team.write("apps/crd.yaml", stock_crd().to_string());
    assert_fails("flux-sops-crd-guard");
    assert_eq!(
        team.installed_values(SHOP).unwrap()["db"]["password"],
        "CANARY"
    );
}
