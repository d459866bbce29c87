//! The five guarantees, with Flux's real controllers: in both deliveries, with and without
//! MutatingAdmissionPolicy.

use e2e::flux::{self, APPS};
use e2e::kubernetes::cluster::condition;
use e2e::kubernetes::control_plane::ControlPlane;
use e2e::repositories::gitops::{Chart, Content, FILE, GitOps};
use e2e::tenant::{AgeKey, SHOP, with_password};
use e2e::{Trial, assert_contains, json, skip_if, wait_until};

type Guarantee = fn(GitOps);
type Damage = fn(&GitOps);

pub fn trials() -> Vec<Trial> {
    let guarantees: [(&str, Guarantee); 5] = [
        ("whole", whole),
        ("nothing_early", nothing_early),
        ("nothing_on_failure", nothing_on_failure),
        ("red", red),
        ("no_false_alarm", no_false_alarm),
    ];
    let settings = [
        ("flux", true, Chart::Registry),
        ("flux", false, Chart::Oci),
        ("helm", true, Chart::Oci),
        ("helm", false, Chart::Registry),
    ];
    let mut trials = Vec::new();
    for (name, guarantee) in guarantees {
        for (delivery, mutates, chart) in settings {
            let name = format!(
                "guarantees::{name}_in_{delivery}_delivery_{}_mutation",
                if mutates { "with" } else { "without" }
            );
            trials.push(Trial::test(name, move || {
                let plane = if mutates {
                    ControlPlane::shared()
                } else {
                    ControlPlane::shared_without_mutation()
                };
                guarantee(GitOps::start(plane, delivery, chart));
                Ok(())
            }));
        }
    }
    skip_if(flux::missing(), trials)
}

fn whole(mut shop: GitOps) {
    shop.install(&json!({}));
    let mut expected = vec![Content::all(0)];
    for mix in 1..16 {
        expected.push(expected.last().unwrap().changed(mix, mix.into()));
        shop.release_commit(*expected.last().unwrap());
    }
    // Neither an unrelated commit nor a file that moves with its path changes the release.
    shop.team.write("README.md", "unrelated");
    shop.release_commit(Content::all(15));
    e2e::repositories::git::git(&shop.team.folder, &["mv", FILE, "apps/moved.enc.yaml"]);
    shop.changes = json!({"valuesFilesEncrypted": ["apps/moved.enc.yaml"]});
    let commit = shop.release_commit(Content::all(15));
    let ours = &shop.team.release(SHOP)["status"]["encryptedValues"];
    assert_eq!(ours["publishedRevision"], format!("main@sha1:{commit}"));
    assert_eq!(
        ours["kustomization"],
        format!("{}/{APPS}", shop.team.namespace)
    );
    assert_eq!(shop.released(), expected);
    assert_eq!(shop.team.warnings(), [""; 0]);
}

fn nothing_early(mut shop: GitOps) {
    shop.install(&json!({}));
    let mut expected = vec![Content::all(0)];
    let mut edit_by_hand = |shop: &GitOps, inline: u64| {
        shop.team.patch(
            "HelmRelease",
            SHOP,
            &json!({"spec": {"values": {"inline": inline.to_string()}}}),
        );
        expected.push(Content {
            inline,
            ..Content::all(0)
        });
        shop.wait_for(*expected.last().unwrap());
    };

    shop.must("flux suspend kustomization apps");
    let commit = shop.push(Content::all(1));
    shop.wait_until_seen(&commit);
    edit_by_hand(&shop, 101);
    // After a restart, nothing but the cluster knows which files were applied last.
    shop.world.controller.start();
    edit_by_hand(&shop, 102);

    shop.write(Content::all(2));
    shop.team
        .write("apps/kustomization.yaml", "resources: [missing.yaml]");
    let commit = shop.team.git_push();
    shop.wait_until_seen(&commit);
    shop.team
        .patch("Kustomization", APPS, &json!({"spec": {"suspend": false}}));
    shop.team.wait_for_kustomization(&commit, "BuildFailed", "");
    edit_by_hand(&shop, 103);

    shop.team.patch(
        "Kustomization",
        APPS,
        &json!({"spec": {"dependsOn": [{"name": "absent"}]}}),
    );
    let commit = shop.push(Content::all(3));
    shop.wait_until_seen(&commit);
    edit_by_hand(&shop, 104);

    shop.team
        .patch("Kustomization", APPS, &json!({"spec": {"dependsOn": null}}));
    expected.push(Content::all(3));
    shop.wait_for(Content::all(3));
    assert_eq!(shop.released(), expected);
    assert_eq!(shop.team.warnings(), [""; 0]);
}

fn nothing_on_failure(mut shop: GitOps) {
    shop.install(&json!({}));
    let faults: [(&str, &str, Damage); 3] = [
        ("DecryptionFailed", "no key can decrypt", |shop| {
            shop.team
                .write(FILE, AgeKey::generate().encrypt(&with_password("CANARY")))
        }),
        ("DecryptionFailed", "MAC mismatch", |shop| {
            shop.team
                .write(FILE, shop.team.read(FILE) + "added_unencrypted: 1\n")
        }),
        ("FileNotFound", FILE, |shop| {
            std::fs::remove_file(shop.team.folder.join(FILE)).unwrap()
        }),
    ];
    for (number, (reason, message, damage)) in (1..).zip(faults) {
        shop.write(Content::all(number));
        damage(&shop);
        let commit = shop.team.git_push();
        shop.team
            .wait_for_kustomization(&commit, "ReconciliationSucceeded", "");
        shop.team.wait_for_message(SHOP, "Ready", reason, message);
        (0..3).for_each(|_| shop.team.reconcile(&shop.world.controller, SHOP));
    }
    shop.release_commit(Content::all(4));
    assert_eq!(shop.released(), [Content::all(0), Content::all(4)]);
    assert_eq!(
        shop.team.warnings(),
        ["DecryptionFailed", "DecryptionFailed", "FileNotFound"]
    );
    assert_contains(
        &shop.team.wait_for_event("DecryptionFailed"),
        &["from main@sha1:", "/sops-keys"],
    );
}

fn red(mut shop: GitOps) {
    shop.install(&json!({"wait": true}));
    let new_key = AgeKey::generate();
    let push_for_new_key = |shop: &mut GitOps, content: Content| {
        shop.write(content);
        shop.team
            .write(FILE, new_key.encrypt(&with_password(&content.password())));
        // The Kustomization's timeout is far longer than a test waits.
        shop.team
            .wait_for_kustomization(&shop.team.git_push(), "HealthCheckFailed", "HelmRelease");
    };
    // Only the file changes, so the HelmRelease gets no new generation.
    push_for_new_key(
        &mut shop,
        Content {
            secret: 1,
            ..Content::all(0)
        },
    );
    assert_contains(
        &shop.must("flux get helmreleases"),
        &["False", "no key can decrypt"],
    );
    assert!(
        !shop
            .run("kubectl wait helmrelease/shop --for=condition=Ready --timeout=1s")
            .0
    );
    let mut dependent = json!({"dependsOn": [{"name": SHOP}], "valuesFilesSourceRef": {"kind": "GitRepository", "name": SHOP}});
    dependent["valuesFilesEncrypted"] = json!(["web.enc.yaml"]);
    dependent["valuesFrom"] = json!([{"kind": "Secret", "name": "web-decrypted-values"}]);
    shop.team
        .write_encrypted("web.enc.yaml", &with_password("CANARY-web"));
    push_for_new_key(&mut shop, Content::all(2));
    shop.team.apply_release("web", &dependent);
    wait_until("the dependency to hold", || {
        condition(&shop.team.release("web"), "Ready")["reason"] == "DependencyNotReady"
    });
    assert!(shop.team.revisions("web").is_empty());

    shop.release_commit(Content::all(3));
    shop.team.wait_for_release("web", "CANARY-web");
    push_for_new_key(&mut shop, Content::all(4));
    shop.team.set_secret(
        "sops-keys",
        &json!({"old.agekey": shop.team.key.identity, "new.agekey": new_key.identity}),
    );
    shop.wait_for(Content::all(4));
    shop.must("flux reconcile kustomization apps");
    assert_eq!(shop.released(), [0, 3, 4].map(Content::all));
}

fn no_false_alarm(mut shop: GitOps) {
    shop.install(&json!({}));
    shop.git = None;
    shop.team.notify("GitRepository", SHOP);
    wait_until("the fetch to fail", || {
        condition(&shop.team.get("GitRepository", SHOP).unwrap(), "Ready")["status"] == "False"
    });
    shop.world.controller.start();
    shop.team.reconcile(&shop.world.controller, SHOP);
    assert_eq!(
        condition(&shop.team.release(SHOP), "Ready")["status"],
        "True"
    );
    shop.team.patch(
        "HelmRelease",
        SHOP,
        &json!({"spec": {"values": {"inline": "1"}}}),
    );
    shop.wait_for(Content {
        inline: 1,
        ..Content::all(0)
    });
    assert_eq!(shop.team.warnings(), [""; 0]);
}
