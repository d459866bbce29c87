//! What people do with a release that follows a Kustomization, with Flux's real controllers and its
//! CLI.

use e2e::docs::transcript::{code_blocks, shell};
use e2e::flux::{self, APPS};
use e2e::kubernetes::cluster::{condition, secret_entry};
use e2e::kubernetes::control_plane::ControlPlane;
use e2e::process::run;
use e2e::repositories::gitops::{Chart, Content, FILE, GitOps};
use e2e::tenant::{AgeKey, SECRETS, SHOP, with_password};
use e2e::{Trial, assert_contains, json, skip_if, trials, wait_until};

use crate::helm::helm_delivery::BREAKS;

pub fn trials() -> Vec<Trial> {
    let all = trials![
        suspend_resume_and_reconcile_in_flux_delivery,
        suspend_resume_and_reconcile_in_helm_delivery,
        a_failed_upgrade_is_rolled_back_and_drift_is_corrected,
        a_red_release_can_be_deleted,
        a_rename_uninstalls_nothing_until_the_values_decrypt,
        an_override_releases_with_the_last_good_values,
        an_override_releases_a_new_post_renderer,
        a_force_outlives_a_hold,
        a_migration_from_the_recipe_changes_nothing_and_sends_no_warning,
        a_file_in_a_chart_that_keeps_its_version_is_reported,
        a_chart_that_changes_without_its_version_gets_no_new_files,
    ];
    skip_if(flux::missing(), all)
}

fn installed(delivery: &'static str, chart: Chart) -> GitOps {
    let mut shop = GitOps::start(ControlPlane::shared(), delivery, chart);
    shop.install(&json!({}));
    shop
}

fn push_for_lost_key(shop: &mut GitOps, content: Content) {
    shop.write(content);
    shop.team
        .write(FILE, AgeKey::generate().encrypt(&with_password("CANARY")));
    shop.team
        .wait_for_kustomization(&shop.team.git_push(), "ReconciliationSucceeded", "");
    shop.team.wait_for(SHOP, "Ready", "DecryptionFailed");
}

fn suspend_resume_and_reconcile_in_flux_delivery() {
    suspend_resume_and_reconcile("flux");
}

fn suspend_resume_and_reconcile_in_helm_delivery() {
    suspend_resume_and_reconcile("helm");
}

fn suspend_resume_and_reconcile(delivery: &'static str) {
    let mut shop = installed(delivery, Chart::Registry);
    for (number, object) in [(1, "helmrelease shop"), (2, "kustomization apps")] {
        shop.must(&format!("flux reconcile {object} --timeout=1m"));
        shop.must(&format!("flux suspend {object}"));
        let commit = shop.push(Content::all(number));
        if object.starts_with("helmrelease") {
            shop.team
                .wait_for_kustomization(&commit, "ReconciliationSucceeded", "");
        } else {
            shop.wait_until_seen(&commit);
        }
        assert_eq!(shop.released().len() as u64, number);
        shop.must(&format!("flux resume {object} --timeout=1m"));
        shop.wait_for(Content::all(number));
    }
    assert_eq!(shop.released(), [0, 1, 2].map(Content::all));
    assert_eq!(shop.team.warnings(), [""; 0]);

    push_for_lost_key(&mut shop, Content::all(3));
    assert!(!shop.run("flux reconcile helmrelease shop --timeout=5s").0);
    // What the CLI waits for, from Flux 2.9 on, to end with our message.
    shop.team.notify("HelmRelease", SHOP);
    shop.team
        .wait_for_message(SHOP, "Stalled", "DecryptionFailed", "no key can decrypt");
    let release = shop.team.release(SHOP);
    let observed = &release["status"]["observedGeneration"];
    assert!(
        observed.is_null() || *observed == release["metadata"]["generation"],
        "{observed}"
    );
    wait_until("Stalled to go", || {
        condition(&shop.team.release(SHOP), "Stalled").is_null()
    });
    assert_eq!(
        condition(&shop.team.release(SHOP), "Ready")["reason"],
        "DecryptionFailed"
    );
}

fn a_failed_upgrade_is_rolled_back_and_drift_is_corrected() {
    let mut shop = GitOps::start(ControlPlane::shared(), "flux", Chart::Registry);
    shop.team.write("charts/shop/templates/broken.yaml", BREAKS);
    shop.changes = json!({"driftDetection": {"mode": "enabled"}, "upgrade": {"remediation": {"remediateLastFailure": true}}});
    shop.install(&json!({"wait": true}));
    let password = |shop: &GitOps| {
        shop.team
            .get("Secret", "shop-db")
            .and_then(|secret| secret_entry(&secret, "password"))
    };
    shop.team.delete("Secret", "shop-db");
    shop.must("flux reconcile helmrelease shop --timeout=1m");
    assert_eq!(password(&shop).unwrap(), "CANARY-0");

    shop.write(Content::all(1));
    shop.team
        .write_encrypted(FILE, &(with_password("CANARY-1") + "broken: true\n"));
    shop.team
        .wait_for_kustomization(&shop.team.git_push(), "HealthCheckFailed", "");
    shop.team.wait_for(SHOP, "Remediated", "RollbackSucceeded");
    assert_eq!(password(&shop).unwrap(), "CANARY-0");
    // helm-controller's Stalled must not fail the health check of the commit that mends only the
    // file.
    let mended = Content {
        secret: 2,
        ..Content::all(1)
    };
    shop.release_commit(mended);
    assert_eq!(
        shop.released(),
        [Content::all(0), Content::all(1), Content::all(0), mended]
    );
}

fn a_red_release_can_be_deleted() {
    for delivery in ["flux", "helm"] {
        let mut shop = installed(delivery, Chart::Registry);
        push_for_lost_key(&mut shop, Content::all(1));
        shop.team.delete("Kustomization", APPS);
        wait_until("the uninstall", || {
            shop.team.get("HelmRelease", SHOP).is_none() && shop.released().is_empty()
        });
    }
}

fn a_rename_uninstalls_nothing_until_the_values_decrypt() {
    let mut shop = installed("flux", Chart::Registry);
    shop.changes = json!({"releaseName": "store"});
    push_for_lost_key(&mut shop, Content::all(1));
    wait_until("helm-controller to be held", || {
        shop.helm_controller
            .as_ref()
            .unwrap()
            .log()
            .contains("held: ")
    });
    shop.run("flux reconcile helmrelease shop --timeout=8s");
    assert_eq!(shop.team.revision_states(SHOP), ["deployed"]);

    shop.push(Content::all(2));
    wait_until("the rename", || {
        shop.team.revision_states("store") == ["deployed"] && shop.released().is_empty()
    });
}

fn an_override_releases_with_the_last_good_values() {
    let mut shop = installed("flux", Chart::Registry);
    shop.world.controller.kill();
    let commit = shop.push(Content::all(1));
    shop.team
        .wait_for_kustomization(&commit, "ReconciliationSucceeded", "");
    wait_until("helm-controller to be held", || {
        shop.helm_controller
            .as_ref()
            .unwrap()
            .log()
            .contains("held: ")
    });
    assert!(!shop.must("flux get helmreleases").contains("Running '"));
    use_last_values(&shop);
    shop.wait_for(Content {
        secret: 0,
        ..Content::all(1)
    });
    shop.world.controller.start();
    shop.wait_for(Content::all(1));

    // The annotation is still there, and has lapsed.
    push_for_lost_key(&mut shop, Content::all(2));
    assert_eq!(shop.released().len(), 3);
    use_last_values(&shop);
    shop.wait_for(Content {
        secret: 1,
        ..Content::all(2)
    });
    shop.team.wait_for_message(
        SHOP,
        "ValuesDecrypted",
        "DecryptionFailed",
        "use-last-values is in force",
    );
    assert_contains(
        &shop.team.wait_for_event("ValuesWarning"),
        &["use-last-values is in force"],
    );
}

fn an_override_releases_a_new_post_renderer() {
    let mut shop = installed("flux", Chart::Registry);
    let patch =
        json!([{"op": "add", "path": "/metadata/labels/patched", "value": "yes"}]).to_string();
    shop.changes = json!({"postRenderers": [{"kustomize": {"patches": [{"target": {"kind": "Secret"}, "patch": patch}]}}]});
    push_for_lost_key(
        &mut shop,
        Content {
            secret: 1,
            ..Content::all(0)
        },
    );
    shop.team.notify("HelmRelease", SHOP);
    shop.team.wait_for(SHOP, "Stalled", "DecryptionFailed");
    use_last_values(&shop);
    wait_until("the patch", || {
        shop.team.get("Secret", "shop-db").unwrap()["metadata"]["labels"]["patched"] == "yes"
    });
}

/// Runs the commands of the docs.
fn use_last_values(shop: &GitOps) {
    let page = std::fs::read_to_string(e2e::repository("docs/pairing.md")).unwrap();
    let script = code_blocks(&page, "sh")[0].replace("team-a", &shop.team.namespace);
    run(shell(&shop.team.folder, &script).env("KUBECONFIG", &shop.team.cluster().kubeconfig));
}

fn a_force_outlives_a_hold() {
    let shop = installed("flux", Chart::Registry);
    shop.team
        .patch("HelmRelease", SHOP, &json!({"spec": {"suspend": true}}));
    let force =
        json!({"reconcile.fluxcd.io/requestedAt": "now", "reconcile.fluxcd.io/forceAt": "now"});
    // With a new spec helm-controller is held, until our own request wakes it.
    shop.team.patch(
        "HelmRelease",
        SHOP,
        &json!({"metadata": {"annotations": force}, "spec": {"suspend": false}}),
    );
    wait_until("the forced upgrade", || shop.released().len() == 2);
}

fn a_migration_from_the_recipe_changes_nothing_and_sends_no_warning() {
    let mut shop = GitOps::start(ControlPlane::shared(), "flux", Chart::Registry);
    shop.team.set_secret(
        "generated",
        &json!({"values.yaml": with_password("CANARY-0")}),
    );
    let entries =
        json!([{"kind": "ConfigMap", "name": "values"}, {"kind": "Secret", "name": "generated"}]);
    shop.changes = json!({"valuesFilesEncrypted": null, "valuesFilesSourceRef": null, "decryption": null, "valuesFrom": entries});
    shop.install(&json!({"wait": true}));
    shop.changes = json!({});
    shop.release_commit(Content::all(0));
    shop.team.wait_for(SHOP, "ValuesDecrypted", "Decrypted");
    assert_eq!(shop.released(), [Content::all(0)]);
    let events = shop.team.cluster().list("Event", &shop.team.namespace);
    let warnings = events.iter().filter(|event| {
        event["type"] == "Warning" && event["involvedObject"]["kind"] == "HelmRelease"
    });
    assert_eq!(
        warnings
            .map(|event| event["message"].to_string())
            .collect::<Vec<_>>(),
        [""; 0]
    );
}

fn a_chart_that_changes_without_its_version_gets_no_new_files() {
    let mut shop = installed("flux", Chart::Git);
    shop.release_commit(Content {
        secret: 1,
        ..Content::all(0)
    });
    assert_eq!(shop.team.warnings(), [""; 0]);
    shop.team
        .write("charts/shop/values.yaml", "db: {user: another}\n");
    shop.git_push();
    shop.team
        .wait_for_message(SHOP, "ValuesDecrypted", "Decrypted", "not its version");
    shop.push(Content {
        secret: 2,
        ..Content::all(0)
    });
    shop.team.wait_for_message(
        SHOP,
        "Ready",
        "ArtifactFailed",
        "change the version in Chart.yaml",
    );
    shop.release_commit(Content::all(3));
    assert!(shop.team.release(SHOP)["status"]["encryptedValues"]["warnings"].is_null());
    assert_eq!(shop.team.warnings(), ["ValuesWarning", "ArtifactFailed"]);
    assert_eq!(
        shop.released(),
        [
            Content::all(0),
            Content {
                secret: 1,
                ..Content::all(0)
            },
            Content::all(3)
        ]
    );
}

fn a_file_in_a_chart_that_keeps_its_version_is_reported() {
    let mut shop = GitOps::start(ControlPlane::shared(), "flux", Chart::Git);
    shop.changes = json!({"valuesFilesSourceRef": null, "valuesFilesEncrypted": [SECRETS]});
    shop.team
        .write_encrypted(SECRETS, &with_password("CANARY-0"));
    shop.install(&json!({}));
    shop.team
        .write_encrypted(SECRETS, &with_password("CANARY-1"));
    shop.git_push();
    shop.team.wait_for_message(
        SHOP,
        "ValuesDecrypted",
        "Decrypted",
        "that change is not released",
    );
    shop.release_commit(Content {
        inline: 1,
        ..Content::all(0)
    });
    assert_eq!(
        shop.team
            .wait_for_event("ValuesWarning")
            .matches("that change is not released")
            .count(),
        1
    );
    shop.release_commit(Content::all(1));
}
