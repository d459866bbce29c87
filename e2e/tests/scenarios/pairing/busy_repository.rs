//! Commits that come fast, or concern others, with Flux's real controllers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use e2e::flux::{self, APPS};
use e2e::kubernetes::cluster::condition;
use e2e::kubernetes::control_plane::ControlPlane;
use e2e::repositories::gitops::{Chart, Content, FILE, GitOps};
use e2e::tenant::{SHOP, with_password};
use e2e::{Json, Trial, assert_contains, json, skip_if, trials, wait_until};

use crate::helm::helm_delivery::BREAKS;

pub fn trials() -> Vec<Trial> {
    let all = trials![
        each_rotation_is_released_and_others_stay_ready,
        a_commit_to_the_readme_retries_no_failed_upgrade,
        a_commit_that_was_applied_while_we_were_down_is_reported,
    ];
    skip_if(flux::missing(), all)
}

fn each_rotation_is_released_and_others_stay_ready() {
    let mut shop = GitOps::start(ControlPlane::shared(), "flux", Chart::Git);
    // These make each run take longer than a commit.
    shop.more_objects = (0..150)
        .map(|number| {
            shop.team
                .object("v1", "ConfigMap", &format!("filler-{number}"), &json!({}))
        })
        .collect();
    let files = json!({"kind": "GitRepository", "name": SHOP});
    let untouched = json!({"chart": {"spec": {"reconcileStrategy": null}}, "valuesFilesSourceRef": files, "valuesFilesEncrypted": ["web.enc.yaml"]});
    shop.more_objects
        .push(shop.team.release_manifest("web", &untouched));
    shop.team
        .write_encrypted("web.enc.yaml", &with_password("CANARY-web"));
    shop.install(&json!({}));
    shop.team.wait_for_release("web", "CANARY-web");
    let web_version =
        |shop: &GitOps| shop.team.release("web")["metadata"]["resourceVersion"].clone();
    // helm-controller's own last write may be still to come.
    shop.must("flux reconcile helmrelease web");
    let before = web_version(&shop);

    let (folder, cluster, namespace) = (
        shop.team.folder.clone(),
        shop.team.cluster().clone(),
        shop.team.namespace.clone(),
    );
    let is_busy = Arc::new(AtomicBool::new(true));
    let rotation = Arc::new(parking_lot::Mutex::new(shop.team.read(FILE)));
    let (keeps_on, file) = (is_busy.clone(), rotation.clone());
    let committer = std::thread::spawn(move || {
        while keeps_on.load(Ordering::Relaxed) {
            std::fs::write(folder.join(FILE), &*file.lock()).unwrap();
            let request = json!({"reconcile.fluxcd.io/requestedAt": e2e::repositories::git::commit_all(&folder)});
            cluster
                .patch(
                    "GitRepository",
                    &namespace,
                    SHOP,
                    &json!({"metadata": {"annotations": request}}),
                )
                .unwrap();
            std::thread::sleep(Duration::from_millis(200));
        }
    });
    let status = || shop.team.get("Kustomization", APPS).unwrap()["status"].clone();
    let has_file = |revision: &Json, file: &str| {
        let commit = revision.as_str().unwrap().rsplit(':').next().unwrap();
        e2e::repositories::git::git(&shop.team.folder, &["show", &format!("{commit}:{FILE}")])
            == file
    };
    let mut times_behind = 0;
    for secret in 1..=4 {
        let content = Content {
            secret,
            ..Content::all(0)
        };
        let file = shop.team.key.encrypt(&with_password(&content.password()));
        *rotation.lock() = file.clone();
        wait_until("the rotation to be applied", || {
            has_file(&status()["lastAppliedRevision"], &file)
        });
        let mut runs = std::collections::HashSet::new();
        wait_until("the rotation to be published", || {
            runs.insert(status()["lastAppliedRevision"].to_string());
            shop.team.published_values(SHOP).unwrap()["db"]["password"] == content.password()
        });
        assert!(runs.len() <= 2, "it took {} runs", runs.len());
        shop.wait_for(content);
        times_behind +=
            usize::from(status()["lastAppliedRevision"] != format!("main@sha1:{}", shop.head()));
    }
    is_busy.store(false, Ordering::Relaxed);
    committer.join().unwrap();
    assert_eq!(
        times_behind, 4,
        "the Kustomization caught up, so the repository was not busy"
    );
    assert_eq!(
        web_version(&shop),
        before,
        "{}",
        shop.team.release("web")["status"]
    );
}

fn a_commit_to_the_readme_retries_no_failed_upgrade() {
    let mut shop = GitOps::start(ControlPlane::shared(), "flux", Chart::Git);
    shop.team.write("charts/shop/templates/broken.yaml", BREAKS);
    shop.changes = json!({"upgrade": {"remediation": {"remediateLastFailure": true}}});
    shop.install(&json!({}));
    shop.team
        .write_encrypted(FILE, &(with_password("CANARY-1") + "broken: true\n"));
    shop.git_push();
    shop.team.wait_for(SHOP, "Stalled", "RetriesExceeded");
    for number in 0..3 {
        shop.team.write("README.md", number.to_string());
        let commit = shop.git_push();
        shop.team
            .wait_for_kustomization(&commit, "ReconciliationSucceeded", "");
        shop.wait_until_seen(&commit);
    }

    // Nor does a hold, after which the failure shows again.
    let keys = json!({"age.agekey": shop.team.key.identity});
    shop.team.delete("Secret", "sops-keys");
    shop.team.wait_for(SHOP, "Ready", "KeysInvalid");
    shop.team.set_secret("sops-keys", &keys);
    shop.team.wait_for(SHOP, "Stalled", "RetriesExceeded");
    assert_eq!(
        condition(&shop.team.release(SHOP), "Ready")["reason"],
        "RollbackSucceeded"
    );
    assert_eq!(shop.released().len(), 3);
}

fn a_commit_that_was_applied_while_we_were_down_is_reported() {
    let mut shop = GitOps::start(ControlPlane::shared(), "flux", Chart::Registry);
    shop.install(&json!({}));
    shop.world.controller.kill();
    let rotated = Content {
        secret: 1,
        ..Content::all(0)
    };
    let applied = shop.push(rotated);
    shop.team
        .wait_for_kustomization(&applied, "ReconciliationSucceeded", "");
    shop.team
        .write("apps/kustomization.yaml", "resources: [missing.yaml]");
    shop.team
        .wait_for_kustomization(&shop.git_push(), "BuildFailed", "");
    shop.world.controller.start();
    assert_contains(
        &shop.team.wait_for(SHOP, "Ready", "RevisionSuperseded"),
        &[&applied, "BuildFailed"],
    );
    shop.release_commit(rotated);
}
